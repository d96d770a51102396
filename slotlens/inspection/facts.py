"""The form of a description."""

import shlex
from collections.abc import Iterable

Facts = list[tuple[str, str]]
"""A name and a line of text. Further lines have no name."""


def several(name: str, lines: Iterable[str]) -> Facts:
    return [("" if place else name, line) for place, line in enumerate(lines)]


def command(*words: object) -> str:
    return shlex.join(["slotlens", *map(str, words)])
