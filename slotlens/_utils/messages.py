"""Warnings and notes, for the terminal, a store's manifests and a report.

A warning says that the user should change something, and what. A note says what was done or left out. A limit of
interpretation is neither: it belongs in the finding or caption that it qualifies.
"""

from collections.abc import Iterable
from typing import NamedTuple

from slotlens._utils.progress import console, fit_terminal, say


class Message(NamedTuple):
    """A warning, or else a note."""

    text: str
    is_warning: bool = False

    @property
    def kind(self) -> str:
        return "Warning" if self.is_warning else "Note"

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"

    def about(self, subject: str) -> "Message":
        """Return the message with what it concerns, such as a model and seed, in front."""
        return self._replace(text=f"{subject}: {self.text}")

    def show(self) -> None:
        """Print the message on standard error."""
        say(fit_terminal(str(self), console))


def note(text: str) -> None:
    """Print a note."""
    Message(text).show()


def warn(text: str) -> None:
    """Print a warning."""
    Message(text, is_warning=True).show()


def as_messages(warnings: Iterable[str], notes: Iterable[str] = ()) -> list[Message]:
    return [*(Message(text, is_warning=True) for text in warnings), *map(Message, notes)]


def warnings_in(messages: Iterable[Message]) -> list[str]:
    return [message.text for message in messages if message.is_warning]


def notes_in(messages: Iterable[Message]) -> list[str]:
    return [message.text for message in messages if not message.is_warning]


def name_seeds(seeds: Iterable[int]) -> str:
    """Name the seeds that a message holds for.

    >>> name_seeds([1]), name_seeds([2, 0])
    ('seed 1', 'seeds 0, 2')
    """
    numbers = sorted(set(seeds))
    return f"{'seeds' if len(numbers) > 1 else 'seed'} {', '.join(map(str, numbers))}"
