"""A training run: each stage of the plan through the loop, to a checkpoint. A stopped run carries on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.files import digest, make_folder
from slotlens.progress import note, progress_bar
from slotlens.seeds import derive_seed
from slotlens.store.tracking import TRACKING_FILE, forget_tracked
from slotlens.training.checkpoint import (
    Checkpoint,
    initial_model,
    load_checkpoint,
    load_tensors,
    save_tensors,
    weights_of,
)
from slotlens.training.log import PhaseLog
from slotlens.training.loop import Loop
from slotlens.training.phase import Situation
from slotlens.training.plan import Stage, plan
from slotlens.training.recipe import Recipe
from slotlens.training.runtime import Runtime

Watcher = Callable[[int], None]
"""Called before a stage's first step and after each, with the number of steps since the start of the first task."""
WatcherFactory = Callable[[Situation, str], Watcher]


def train(
    recipe: Recipe, out: Path, seed: int, *, force: bool = False, watch: WatcherFactory | None = None
) -> list[Path]:
    """Train what `out` still lacks, and return every checkpoint of the run."""
    stages = plan(recipe)
    run = _Run(recipe, out, seed, Runtime.choose(recipe.runtime, recipe.data.size), watch)
    for stage in stages:
        run.adopt(stage, force)
    make_folder(out)
    for stage in stages:
        if stage in run.finished:
            note(
                f"{stage.name}: already trained"
                + (", so not tracked now. To track it, use a new --out" if watch else "")
            )
        else:
            run.train(stage)
    return [run.path(stage) for stage in stages]


@dataclass
class _Run:
    recipe: Recipe
    out: Path
    seed: int
    runtime: Runtime
    watch: WatcherFactory | None
    finished: dict[Stage, Checkpoint] = field(default_factory=dict)

    def path(self, stage: Stage) -> Path:
        return self.out / f"{stage.name}.pt"

    def adopt(self, stage: Stage, force: bool) -> None:
        """Take an existing checkpoint as finished if this very run wrote it. Only `force` may replace another."""
        path = self.path(stage)
        if not path.exists():
            return
        try:
            found = load_checkpoint(path)
        except SlotlensError:
            found = None
        if (
            found
            and (found.recipe.experiment(), found.seed) == (self.recipe.experiment(), self.seed)
            and (found.strategy, found.task) == (stage.strategy, stage.task)
            and found.parent == self._parent_id(stage)
        ):
            self.finished[stage] = found
        elif not force:
            raise SlotlensError(
                f"{path} exists, but is not a checkpoint of this recipe, seed and parent. "
                "Choose another folder with --out, or replace it with --force."
            )

    def train(self, stage: Stage) -> None:
        start = self.finished[stage.parent].model() if stage.parent else initial_model(self.recipe, self.seed)
        history = [self.finished[earlier] for earlier in stage.history]
        situation = Situation(self.recipe, self.runtime, self.seed, stage.task, self.runtime.place(start), history)
        state_path = self.out / f".{stage.name}.resume"
        steps = self._optimise(stage, situation, state_path)
        self.finished[stage] = Checkpoint(
            recipe=self.recipe,
            seed=self.seed,
            strategy=stage.strategy,
            task=stage.task,
            phase=stage.phase.name,
            steps=steps,
            parent=self._parent_id(stage),
            history=[checkpoint.id for checkpoint in history],
            trained_on={"device": self.runtime.device.type, "precision": self.runtime.precision},
            weights=weights_of(situation.model),
        )
        self.finished[stage].save(self.path(stage))
        state_path.unlink(missing_ok=True)

    def _optimise(self, stage: Stage, situation: Situation, state_path: Path) -> int:
        """Run the loop to its end, and return the number of steps since the start of the first task."""
        seed = derive_seed(self.seed, stage.task, stage.phase.name)
        loop = Loop(stage.phase.objective(situation), self.recipe.optimiser, self.runtime, seed)
        log = PhaseLog(situation)
        key = digest([self.recipe.experiment(), self.seed, self._parent_id(stage)])
        if state_path.exists() and (state := load_tensors(state_path))["key"] == key:
            situation.model.load_state_dict(state["weights"])
            loop.restore(state["loop"])
            log.rows = state["log"]
            note(f"{stage.name}: resuming at step {loop.step}")
        else:
            forget_tracked(self.out / TRACKING_FILE, stage.name)

        earlier_steps = self.finished[stage.parent].steps if stage.parent else 0
        watcher = self.watch(situation, stage.name) if self.watch else lambda step: None
        watcher(earlier_steps + loop.step)
        with progress_bar(stage.name, loop.total_steps, loop.step) as bar:
            for losses in loop.run():
                log.add_losses(losses)
                milestone = loop.step % self.recipe.log.scores_every == 0 or loop.step == loop.total_steps
                if milestone or loop.step % self.recipe.log.losses_every == 0:
                    _require_finite(log.average_losses(loop.step), stage, loop.step)
                if milestone:
                    log.score(loop.step)
                    log.write(self.out / "logs" / f"{stage.name}.csv")
                    weights = weights_of(situation.model)
                    _require_finite(sum(tensor.sum().item() for tensor in weights.values()), stage, loop.step)
                    save_tensors({"key": key, "weights": weights, "loop": loop.state(), "log": log.rows}, state_path)
                watcher(earlier_steps + loop.step)
                bar.advance(status=log.status)
        return earlier_steps + loop.step

    def _parent_id(self, stage: Stage) -> str | None:
        return self.finished[stage.parent].id if stage.parent in self.finished else None


def _require_finite(value: float, stage: Stage, step: int) -> None:
    if not math.isfinite(value):
        raise SlotlensError(
            f"Training diverged by step {step} of {stage.name}: the loss or a weight is not finite. Finished "
            "checkpoints are kept. Lower optimiser.learning_rate, or set optimiser.clip_norm."
        )
