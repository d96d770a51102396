"""Check the arguments of public functions and commands."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from slotlens._utils.front_end import option
from slotlens.errors import SlotlensError, suggest

PathLike = str | os.PathLike[str]


def as_path(value: Any, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, name, "a path")
    return Path(value)


def as_list(value: Any) -> list[Any]:
    """Return one value, several, or None, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def split_names(value: Any) -> list[str]:
    """Return the names in a text with commas, or in several such texts.

    >>> split_names("gates, drift,"), split_names(["gates,drift", "probes"]), split_names(None)
    (['gates', 'drift'], ['gates', 'drift', 'probes'], [])
    """
    return [name.strip() for text in as_list(value) for name in str(text).split(",") if name.strip()]


def whole_number(value: Any, name: str, minimum: int = 1, maximum: int = 2**32 - 1) -> int:
    """Return an argument as an int, if it is a whole number in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise SlotlensError(f"{option(name)} cannot be {value!r}. Give a whole number from {minimum} to {maximum:,}.")
    return int(value)


def one_of(value: Any, noun: str, choices: Iterable[str]) -> Any:
    """Return an argument if it is among the choices, and otherwise suggest the nearest."""
    choices = list(choices)
    if value not in choices:
        raise SlotlensError(f"There is no {noun} {value!r}. {suggest(str(value), choices)}")
    return value


def wrong_type(value: Any, name: str, expected: str) -> SlotlensError:
    """Return the error for an argument of the wrong type, which only a caller in Python can give."""
    return SlotlensError(f"`{name}` is a {type(value).__name__}. Give {expected}.")
