"""Estimate for a dry run: what is left to do, and how long its training would take on this machine.

A study trains several models under several strategies and seeds; each combination is a run. A run is a chain of stages,
each one phase of training (such as a task or a replay) that ends in a checkpoint. The study's `Grid` has one job to
train each distinct stage, and jobs to extract the checkpoints' slots. A training job's `weight_done` is the number of
steps that it has taken.
"""

import time
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from slotlens._utils.hashes import digest
from slotlens._utils.progress import progress_bar, silenced
from slotlens.plugins import using
from slotlens.studies.grid import Grid
from slotlens.studies.jobs import TrainingJob
from slotlens.studies.rendering import count_missing_scenes
from slotlens.studies.study import Study
from slotlens.training.checkpoint import Checkpoint, cpu_state_dict
from slotlens.training.loop import Loop
from slotlens.training.optimisers import Budget
from slotlens.training.phase import PhaseContext
from slotlens.training.recipe import Recipe

TIMED_STEPS = 3


def describe_work(grid: Grid, workers: int, threads: int) -> list[str]:
    """Return the lines of a dry run: each stage that is left with its estimated time, and the totals."""
    trainings = {name: job for name, job in grid.jobs.items() if isinstance(job, TrainingJob)}
    unfinished = {name: job for name, job in trainings.items() if not job.is_finished()}
    n_stages = sum(len(run.series.stages) for run in grid.runs)
    extractions = [job for job in grid.jobs.values() if not isinstance(job, TrainingJob)]
    counts = [
        f"{len(grid.runs)} runs have {n_stages} stages. They share some, which leaves {len(trainings)}; "
        f"{len(trainings) - len(unfinished)} of those are trained.",
        f"{sum(not job.is_finished() for job in extractions)} of {len(extractions)} checkpoints are to be extracted.",
    ]
    if not unfinished:
        return counts
    seconds = _estimate_seconds(unfinished, threads, seconds_per_step={})
    stages = [
        f"{_format_duration(seconds[name]):>11}  {job.steps:>9,} steps  {job.title}" for name, job in unfinished.items()
    ]
    total = _describe_total(sum(seconds.values()), _wall_seconds(grid, seconds, workers), workers)
    return [*stages, *counts, total]


def describe_studies(grids: Mapping[str, tuple[Study, Grid]], workers: int, threads: int) -> list[str]:
    """Return a line for each study, by its title, and the total if they run in turn.

    A shared stage counts for the first study that needs it.
    """
    lines = []
    counted: set[Hashable] = set()
    seconds_per_step: dict[str, float] = {}
    total = wall = 0.0
    for title, (study, grid) in grids.items():
        if n_scenes := count_missing_scenes(study):
            lines.append(f"{'not timed':>11}  {n_scenes:>5,} scenes to render first, for {title}")
            continue
        with using(study.plugins):
            new = {name: job for name, job in grid.jobs.items() if isinstance(job, TrainingJob) and name not in counted}
            unfinished = {name: job for name, job in new.items() if not job.is_finished()}
            seconds = _estimate_seconds(unfinished, threads, seconds_per_step)
        counted.update(new)
        total += sum(seconds.values())
        wall += _wall_seconds(grid, seconds, workers)
        lines.append(f"{_format_duration(sum(seconds.values())):>11}  {len(seconds):>5,} stages  {title}")
    return [*lines, _describe_total(total, wall, workers)]


def _wall_seconds(grid: Grid, seconds: dict[Hashable, float], workers: int) -> float:
    """Return the elapsed time: the work divided among the workers, or the longest chain of stages if that is more."""
    chains = (sum(seconds.get(ancestor, 0) for ancestor in grid.ancestry(name)) for name in seconds)
    return max(sum(seconds.values()) / workers, max(chains, default=0))


def _describe_total(seconds: float, wall: float, workers: int) -> str:
    return (
        f"Training would take about {_format_duration(seconds)} in all, or {_format_duration(wall)} with {workers} "
        "at once, going by a few steps of each kind on this machine."
    )


def _estimate_seconds(
    jobs: dict[Hashable, TrainingJob], threads: int, seconds_per_step: dict[str, float]
) -> dict[Hashable, float]:
    """Return the time that each job still needs. Each kind of step is timed once, and added to `seconds_per_step`."""
    kinds = {name: _step_kind(job) for name, job in jobs.items()}
    untimed = {kinds[name]: job for name, job in jobs.items() if kinds[name] not in seconds_per_step}
    previous_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with progress_bar("Timing", len(untimed)) as bar:
            for kind, job in untimed.items():
                with silenced():
                    seconds_per_step[kind] = _time_step(job)
                bar.advance()
    finally:
        torch.set_num_threads(previous_threads)
    return {name: seconds_per_step[kinds[name]] * (job.steps - job.weight_done()) for name, job in jobs.items()}


def _step_kind(job: TrainingJob) -> str:
    """Return a hash that is equal for jobs whose steps take the same time."""
    recipe = job.recipe
    return digest([recipe.model_name, recipe.common_settings(), recipe.experiment(), job.stage.phase.name])


def _time_step(job: TrainingJob) -> float:
    """Return the seconds per training step, timed on untrained weights.

    Work that is done only once is not counted: solving in closed form, and caching a frozen backbone's features.
    """
    if not job.steps:
        return 0
    recipe, stage = _shrink_buffers(job.recipe), job.stage
    runtime = recipe.choose_runtime()
    first_phase = stage.path[0].phase
    weights = cpu_state_dict(first_phase.model(recipe, 0, 0, None))
    # Untrained stand-ins for the checkpoints that the phase starts from.
    earlier = [
        Checkpoint(recipe, 0, "", task, first_phase.kind, 0, None, [], {}, weights) for task in range(stage.task + 1)
    ]
    model = runtime.to_device(stage.phase.model(recipe, 0, stage.task, None))
    objective = stage.phase.objective(PhaseContext(recipe, runtime, 0, stage.task, model, earlier[:-1], {}, earlier))
    loop = Loop(objective, stage.budget(recipe), stage.phase.optimiser(recipe, stage.task), runtime, 0)
    loop.budget = Budget(1 + TIMED_STEPS, 1e-6)
    _step_times(loop)  # caches these batches' features, as the first epoch does for all later ones
    loop.reset()
    times = _step_times(loop)
    return (times[-1] - times[0]) / TIMED_STEPS


def _step_times(loop: Loop) -> list[float]:
    """Run the loop, and return the time at which each step ended."""
    times = []
    for losses in loop.run():
        next(iter(losses.values())).item()  # waits for the device
        times.append(time.perf_counter())
    return times


def _shrink_buffers(recipe: Any) -> Any:
    """Return the recipe with its replay buffer and its Fisher sample no larger than a few steps need."""
    if not isinstance(recipe, Recipe):
        return recipe
    replay = recipe.replay.model_copy(update={"buffer": min(recipe.replay.buffer, recipe.optimiser.batch_size)})
    return recipe.model_copy(update={"replay": replay, "ewc": {"images": 1}})


def _format_duration(seconds: float) -> str:
    """Round a duration for a dry run.

    >>> _format_duration(20), _format_duration(100), _format_duration(9000)
    ('20 s', '2 min', '2 h 30 min')
    """
    hours, minutes = divmod(round(seconds / 60), 60)
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
