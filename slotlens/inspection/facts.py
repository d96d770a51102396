"""A description is a list of named facts."""

import shlex
from collections.abc import Iterable, Sequence

Facts = list[tuple[str, str]]
"""A fact is a name and a line of text. Further lines have no name."""


def several(name: str, lines: Iterable[str]) -> Facts:
    return [("" if place else name, line) for place, line in enumerate(lines)]


def command(*words: object) -> str:
    return shlex.join(["slotlens", *map(str, words)])


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"


def first_few(values: Sequence[object], most: int) -> str:
    return ", ".join(map(str, [*values[:most], "..."] if len(values) > most else values))
