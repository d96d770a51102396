"""Running a grid: each job as soon as its parent has finished. A failure costs only what descends from it."""

import time
from collections.abc import Hashable

from slotlens.progress import note, progress_bar
from slotlens.studies.executors import Executor, Running
from slotlens.studies.grid import Grid
from slotlens.studies.jobs import Job, Training

POLL_SECONDS = 0.1
EXTRACTION_STEPS = 50
"""What an extraction counts for in the progress bar."""


def run_grid(grid: Grid, executor: Executor) -> dict[Hashable, str]:
    """Return why each failed job failed."""
    waiting = {name: job for name, job in grid.jobs.items() if not job.is_finished()}
    running: dict[Hashable, Running] = {}
    failures: dict[Hashable, str] = {}
    total = sum(map(_weight, grid.jobs.values()))
    shown = total - sum(map(_weight, waiting.values()))
    with progress_bar("Study", total, shown) as bar:
        while waiting or running:
            for name in [name for name, job in running.items() if job.is_over()]:
                if (failure := running.pop(name).failure()) is not None:
                    failures[name] = failure
                    note(f"Failed: {grid.jobs[name].title}: {failure} Its log is {grid.jobs[name].log}")
                    waiting = {each: job for each, job in waiting.items() if name not in grid.ancestry(each)}
            for name in list(waiting):
                parent = grid.parents.get(name)
                if parent not in waiting and parent not in running and len(running) < executor.capacity:
                    running[name] = executor.submit(waiting.pop(name))
            left = sum(map(_weight, waiting.values())) + sum(_left(grid.jobs[name]) for name in running)
            status = f"{len(running)} running, {len(waiting)} waiting" + f", {len(failures)} failed" * bool(failures)
            bar.advance(total - left - shown, status)
            shown = total - left
            time.sleep(POLL_SECONDS * bool(running))
    return failures


def _weight(job: Job) -> int:
    return max(1, job.steps) if isinstance(job, Training) else EXTRACTION_STEPS


def _left(job: Job) -> int:
    return max(1, _weight(job) - (job.work.steps_taken(job.key) if isinstance(job, Training) else 0))
