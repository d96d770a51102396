"""Run a graph of jobs on an executor, each once its parent has finished. A failure stops only its descendants."""

import io
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from slotlens._utils.files import make_folder
from slotlens._utils.paths import without_folders
from slotlens._utils.progress import progress_bar, say
from slotlens.errors import SlotlensError

POLL_SECONDS = 0.1


class _Log(io.TextIOWrapper):
    """A job's log. It lies beside the checkpoints, so its tracebacks and notes name no folders."""

    def write(self, text: str) -> int:
        super().write(without_folders(text))
        return len(text)


@dataclass(frozen=True)
class Job(ABC):
    """A unit of work. It can be pickled to another process, and run again after a kill."""

    title: str

    @property
    @abstractmethod
    def weight(self) -> int:
        """The job's size in the progress bar, which is at least 1."""

    def weight_done(self) -> int:
        """Return how much of `weight` the unfinished job has done so far, also before a kill."""
        return 0

    def weight_left(self) -> int:
        return max(1, self.weight - self.weight_done())

    @property
    @abstractmethod
    def log(self) -> Path: ...

    @abstractmethod
    def is_finished(self) -> bool: ...

    @abstractmethod
    def run(self) -> None: ...

    def __call__(self) -> str | None:
        """Run with the output in the log, and return why it failed, if it did."""
        make_folder(self.log.parent)
        log = _Log(self.log.open("ab"), encoding="utf-8", line_buffering=True)
        with log, redirect_stderr(log), redirect_stdout(log):
            try:
                self.run()
            except Exception as error:  # whatever it is, the other jobs go on
                traceback.print_exc()
                return str(error) if isinstance(error, SlotlensError) else f"{type(error).__name__}: {error}"
        return None

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or at the time limit, and requeues what it returns."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


@dataclass
class JobGraph:
    jobs: dict[Hashable, Job] = field(default_factory=dict)
    """The jobs by name. A parent comes before its children."""
    parents: dict[Hashable, Hashable] = field(default_factory=dict)
    """The name of the job that each job waits for, if it has one."""

    def ancestry(self, name: Hashable) -> list[Hashable]:
        """Return the names of the job, its parent, and so on back to the first."""
        names = [name]
        while names[-1] in self.parents:
            names.append(self.parents[names[-1]])
        return names


class RunningJob(Protocol):
    def is_over(self) -> bool: ...

    def failure(self) -> str | None:
        """Return why the job failed, or None if it succeeded. Call this only once the job is over."""


class Executor(Protocol):
    """Runs jobs, on this machine or on a cluster."""

    capacity: int
    """How many jobs may run at once."""

    def submit(self, job: Job) -> RunningJob: ...

    def close(self) -> None:
        """Stop whatever still runs."""


def run_jobs(graph: JobGraph, executor: Executor, title: str = "Study") -> dict[Hashable, str]:
    """Run the unfinished jobs, and return the reason for each failure, by the job's name."""
    waiting = {name: job for name, job in graph.jobs.items() if not job.is_finished()}
    running: dict[Hashable, RunningJob] = {}
    failures: dict[Hashable, str] = {}
    total = sum(job.weight for job in graph.jobs.values())
    left_at_start = {name: job.weight_left() for name, job in waiting.items()}
    done = total - sum(left_at_start.values())
    with progress_bar(title, total, done) as bar:
        while waiting or running:
            for name in [name for name, job in running.items() if job.is_over()]:
                failure = running.pop(name).failure()
                if failure is not None:
                    failures[name] = failure
                    say(f"Failed: {graph.jobs[name].title}: {failure} Its log is {graph.jobs[name].log}")
                    waiting = {other: job for other, job in waiting.items() if name not in graph.ancestry(other)}

            for name in list(waiting):
                parent = graph.parents.get(name)
                if parent not in waiting and parent not in running and len(running) < executor.capacity:
                    running[name] = executor.submit(waiting.pop(name))

            remaining = sum(left_at_start[name] for name in waiting)
            remaining += sum(graph.jobs[name].weight_left() for name in running)
            status = f"{len(running)} running, {len(waiting)} waiting"
            if failures:
                status += f", {len(failures)} failed"
            bar.advance(total - remaining - done, status)
            done = total - remaining
            if running:
                time.sleep(POLL_SECONDS)
    return failures
