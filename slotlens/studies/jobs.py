"""A study's jobs: training a stage, and extracting it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slotlens.extraction.candidates import own_candidate
from slotlens.extraction.evaluation_sets import evaluation_sets, recipe_set
from slotlens.extraction.extract import plan_extractions, run_extraction
from slotlens.extraction.options import DataOptions, ExtractionOptions
from slotlens.files import write_json
from slotlens.hashes import digest, source_digest
from slotlens.runs.kinds import kind_of
from slotlens.store.schema import MANIFEST, file_safe
from slotlens.studies.job import Job
from slotlens.studies.work import Work
from slotlens.training.plan import Stage
from slotlens.training.recipe import Recipe

EXTRACTION_STEPS = 50
EXTRACTING_CODE = (
    "extraction/*.py",
    "interop/*.py",
    "models/*.py",
    "data/**/*.py",
    "training/runtime.py",
    "training/evaluation.py",
    "analyses/segmentation.py",
    "compslot/**/*.py",
)


@dataclass(frozen=True)
class StageJob(Job):
    """About one stage of a recipe with one strategy."""

    work: Work
    recipe: Any
    seed: int
    place: int
    """Of the stage in the recipe's plan. A stage itself holds functions, which do not pickle."""

    @property
    def stage(self) -> Stage:
        return kind_of(self.recipe).plan(self.recipe)[self.place]


@dataclass(frozen=True)
class Training(StageJob):
    key: str
    steps: int

    @property
    def log(self) -> Path:
        return self.work.file(self.key, ".log")

    @property
    def weight(self) -> int:
        return max(1, self.steps)

    def weight_done(self) -> int:
        return self.work.steps_taken(self.key)

    def is_finished(self) -> bool:
        return self.work.is_finished(self.recipe, self.seed, self.stage)

    def run(self) -> None:
        self.work.train(self.recipe, self.seed, self.stage)


@dataclass(frozen=True)
class Extracting(StageJob):
    """Write the stage's checkpoint under its arm's name, and extract it."""

    out: Path
    arm: str
    label: str
    tasks: tuple[int, ...]
    """For a slot model. A concept module gets every task, and a classifier all images of those that it has seen."""
    images: int

    @property
    def file(self) -> Path:
        name = stage.name if (stage := self.stage).is_common else f"T{stage.task}-{file_safe(self.label)}"
        return self.out / "runs" / file_safe(self.arm) / f"seed{self.seed}" / f"{name}.pt"

    @property
    def log(self) -> Path:
        return self.file.with_suffix(".log")

    @property
    def weight(self) -> int:
        return EXTRACTION_STEPS

    def folders(self) -> list[Path]:
        """In the store. Empty unless these very weights, settings and code gave them."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(self.file.with_suffix(".json").read_text(encoding="utf-8"))
            folders = [self.out / "slots" / name for name in record["folders"]]
            if record["inputs"] == self._inputs() and all((folder / MANIFEST).exists() for folder in folders):
                return folders
        return []

    def is_finished(self) -> bool:
        return self.work.is_finished(self.recipe, self.seed, self.stage) and bool(self.folders())

    def run(self) -> None:
        stage, store = self.stage, self.out / "slots"
        self.file.with_suffix(".json").unlink(missing_ok=True)
        checkpoint = self.work.checkpoints(self.recipe, self.seed, stage.path, self.label)[stage]
        checkpoint.save(self.file)
        candidate, data, images = own_candidate(self.file, checkpoint, [], self.arm), self.recipe.data, self.images
        if isinstance(self.recipe, Recipe):
            images = min(images, data.evaluation_images)
            sets = [recipe_set(data, task, stage.task, images) for task in self.tasks]
        else:
            sets = evaluation_sets(candidate, DataOptions(), images if stage.is_common else None)
        options = ExtractionOptions(images=images, name=self.arm, controls=False, device=self.recipe.runtime.device)
        jobs = plan_extractions(candidate, sets, store, options)
        for job in jobs:
            run_extraction(job, store, force=True)
        record = {"inputs": self._inputs(), "folders": [job.manifest.folder_name for job in jobs]}
        write_json(self.file.with_suffix(".json"), record)

    def _inputs(self) -> str:
        weights = [self.work.weights_digest(stage.key(self.recipe, self.seed)) for stage in self.stage.path]
        key = self.stage.key(self.recipe, self.seed)
        return digest(
            [
                source_digest(*EXTRACTING_CODE),
                key,
                weights,
                self.recipe.experiment(),
                self.recipe.evaluation(),
                self.tasks,
                self.images,
            ]
        )
