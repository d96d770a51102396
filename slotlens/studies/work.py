"""Trained stages, kept under the hash of their inputs, so that arms, strategies and studies share them."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from slotlens.files import atomic_file, make_folder, write_json
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.training.checkpoint import Checkpoint
from slotlens.training.phase import Situation
from slotlens.training.plan import Stage
from slotlens.training.recipe import BaseRecipe
from slotlens.training.stage import StageFiles, Watcher, train_stage

PROGRESS_SECONDS = 5


@dataclass(frozen=True)
class Work:
    """For each key: `.pt`, the checkpoint; `.csv`, its log; and `.json`, written last, which marks it finished."""

    folder: Path

    def file(self, key: str, suffix: str) -> Path:
        return self.folder / f"{key}{suffix}"

    def is_finished(self, recipe: BaseRecipe, seed: int, stage: Stage) -> bool:
        """With all of its ancestors, each from the very weights that its parent now has."""
        weights = None
        for each in stage.path:
            key = each.key(recipe, seed)
            record = self._record(key)
            if not record or record.get("parent") != weights or not self.file(key, ".pt").exists():
                return False
            weights = record.get("weights")
        return True

    def weights_digest(self, key: str) -> str | None:
        return self._record(key).get("weights")

    def steps_taken(self, key: str) -> int:
        """By a stage that is being trained."""
        with suppress(OSError, ValueError):
            return int(self.file(key, ".progress").read_text(encoding="utf-8"))
        return 0

    def checkpoints(
        self, recipe: BaseRecipe, seed: int, stages: list[Stage], label: str = ""
    ) -> dict[Stage, Checkpoint[Any]]:
        """Finished stages, parents first, as if this recipe had trained them. `label` renames the strategy."""
        adopted: dict[Stage, Checkpoint[Any]] = {}
        for stage in stages:
            adopted[stage] = replace(
                load_checkpoint(self.file(stage.key(recipe, seed), ".pt")),
                recipe=recipe,
                strategy=stage.label(label) if label else stage.strategy,
                parent=adopted[stage.parent].id if stage.parent else None,
                history=[adopted[earlier].id for earlier in stage.history],
            )
        return adopted

    def train(self, recipe: BaseRecipe, seed: int, stage: Stage) -> None:
        """If another study is training the same stage, wait for it."""
        key = stage.key(recipe, seed)
        make_folder(self.folder)
        with FileLock(self.file(key, ".lock")):
            if self.is_finished(recipe, seed, stage):
                return
            self.file(key, ".json").unlink(missing_ok=True)
            ancestors = self.checkpoints(recipe, seed, stage.path[:-1])
            files = StageFiles(self.file(key, ".pt"), self.file(key, ".csv"))
            watch = _ProgressFile(self.file(key, ".progress"), ancestors[stage.parent].steps if stage.parent else 0)
            trained = train_stage(recipe, seed, stage, ancestors, files, recipe.choose_runtime(), watch.start)
            record = {
                "weights": trained.weights_digest,
                "parent": ancestors[stage.parent].weights_digest if stage.parent else None,
            }
            write_json(self.file(key, ".json"), record)
            watch.path.unlink(missing_ok=True)

    def _record(self, key: str) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.file(key, ".json").read_text(encoding="utf-8")))
        return {}


@dataclass
class _ProgressFile:
    """How the study sees the steps of a job, which may run on another machine."""

    path: Path
    earlier_steps: int
    written: float = 0

    def start(self, situation: Situation, name: str, step: int) -> Watcher:
        return self._write

    def _write(self, step: int) -> None:
        if time.monotonic() - self.written > PROGRESS_SECONDS:
            self.written = time.monotonic()
            with atomic_file(self.path) as partial:
                partial.write_text(str(step - self.earlier_steps), encoding="utf-8")
