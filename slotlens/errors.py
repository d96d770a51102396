"""One exception stands for every mistake that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class SlotlensError(ValueError):
    """An error in the user's input. Its message names the cause and the cure; commands print it and exit with 2."""


class Terminated(SystemExit):
    """A command that is told to end raises this, which is no failure of whatever code was running."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return the advice for a mistyped name: the nearest choice, if one is near, and the whole list."""
    choices = list(choices)
    nearest = get_close_matches(wrong, choices, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}Choose from: {', '.join(choices)}."


def missing_extra(purpose: str, library: str, extra: str) -> SlotlensError:
    return SlotlensError(f'{purpose} needs {library}. In a clone of slotlens, run: pip install ".[{extra}]"')


def require_format(found: object, newest: int, what: str) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise SlotlensError(f"{what} has no valid format version ({found!r}). The newest one is {newest}.")
    if found > newest:
        raise SlotlensError(
            f"{what} has format version {found}, and this slotlens reads up to {newest}. Upgrade slotlens."
        )
