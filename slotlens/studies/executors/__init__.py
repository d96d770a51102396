"""Where jobs run."""

from typing import Protocol

from slotlens.studies.job import Job


class Running(Protocol):
    def is_over(self) -> bool: ...

    def failure(self) -> str | None:
        """Once it is over: why it failed, if it did."""


class Executor(Protocol):
    capacity: int
    """How many jobs may run at once."""

    def submit(self, job: Job) -> Running: ...

    def close(self) -> None:
        """Stop whatever still runs."""
