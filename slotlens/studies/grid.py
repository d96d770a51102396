"""A study as a graph of jobs, in which work that lines share appears once."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from slotlens.store.schema import file_safe
from slotlens.studies.job import Job
from slotlens.studies.jobs import Extracting, Training
from slotlens.studies.stage_cache import StageCache
from slotlens.studies.study import Line, Study


@dataclass
class Grid:
    jobs: dict[Hashable, Job] = field(default_factory=dict)
    """The jobs by name. A parent comes before its children."""
    parents: dict[Hashable, Hashable] = field(default_factory=dict)
    results: list[tuple[Line, int, list[Hashable]]] = field(default_factory=list)
    """Each line and seed, with the names of its extraction jobs."""

    def ancestry(self, name: Hashable) -> list[Hashable]:
        """Return the names of the job, its parent, and so on back to the first."""
        return [name, *(self.ancestry(self.parents[name]) if name in self.parents else [])]


def build_grid(study: Study, out: Path, work: StageCache) -> Grid:
    grid = Grid()
    for seed in study.seeds:
        for line in (each for each in study.lines if seed in each.seeds):
            recipe, last = line.recipe, line.stages[-1]
            keys, extracting = [stage.key(recipe, seed) for stage in line.stages], []
            for place, (stage, key) in enumerate(zip(line.stages, keys, strict=True)):
                label = stage.label(line.label)
                title = f"{line.arm}, {label}, seed {seed}, T{stage.task}"
                common = (work, recipe, seed, place)
                grid.jobs.setdefault(
                    key, Training(f"{title} ({stage.phase.name})", *common, key, stage.budget(recipe).steps)
                )
                if place:
                    grid.parents[key] = keys[place - 1]
                if stage in (*last.history, last):
                    pooled = (pair.evaluated for pair in study.pairs if pair.trained == stage.task)
                    tasks = tuple(sorted({*range(stage.task + 1), *pooled}))
                    name = (line.arm, label, seed, stage.task)
                    stem = stage.name if stage.is_common else f"T{stage.task}-{file_safe(label)}"
                    job = Extracting(f"{title} (extraction)", *common, out, line.arm, label, tasks, study.images, stem)
                    grid.jobs.setdefault(name, job)
                    grid.parents[name] = key
                    extracting.append(name)
            grid.results.append((line, seed, list(extracting)))
    return grid
