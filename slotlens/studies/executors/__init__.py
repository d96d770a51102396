"""An executor runs jobs, on this machine or on a cluster."""

from typing import Protocol

from slotlens.studies.job import Job


class Running(Protocol):
    def is_over(self) -> bool: ...

    def failure(self) -> str | None:
        """Return why the job failed, or None if it succeeded. Call this only once the job is over."""


class Executor(Protocol):
    capacity: int
    """How many jobs may run at once."""

    def submit(self, job: Job) -> Running: ...

    def close(self) -> None:
        """Stop whatever still runs."""
