"""One stage through the loop, from its parent's checkpoint to its own. A stopped stage carries on."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from slotlens.errors import SlotlensError
from slotlens.hashes import digest
from slotlens.interop.loading import read_checkpoint_file
from slotlens.progress import note, progress_bar
from slotlens.seeds import derive_seed
from slotlens.training.checkpoint import Checkpoint, save_tensors, weights_of
from slotlens.training.log import PhaseLog
from slotlens.training.loop import Loop
from slotlens.training.phase import Situation
from slotlens.training.plan import Stage
from slotlens.training.processes import wait_for_all
from slotlens.training.recipe import BaseRecipe
from slotlens.training.runtime import Runtime

Watcher = Callable[[int], None]
"""Called after each step, with the number of steps since the start of the first task."""
WatcherFactory = Callable[[Situation[Any, Any], str, int], Watcher]
"""Called before a stage's first step, with the stage's name and that number."""


@dataclass(frozen=True)
class StageFiles:
    checkpoint: Path
    log: Path

    @property
    def state(self) -> Path:
        return self.checkpoint.with_name(f".{self.checkpoint.stem}.resume")


def train_stage(
    recipe: BaseRecipe,
    seed: int,
    stage: Stage,
    finished: Mapping[Stage, Checkpoint[Any]],
    files: StageFiles,
    runtime: Runtime,
    watch: WatcherFactory | None = None,
) -> Checkpoint[Any]:
    """`finished` holds the stage's ancestors. Of several processes, the first one writes and watches."""
    parent = finished[stage.parent] if stage.parent else None
    history = [finished[earlier] for earlier in stage.history]
    model = runtime.place(stage.phase.model(recipe, seed, stage.task, parent))
    ancestors = [finished[earlier] for earlier in stage.path[:-1]]
    situation = Situation(recipe, runtime, seed, stage.task, model, history, parent.helper if parent else {}, ancestors)
    objective = stage.phase.objective(situation)
    if objective.mixes_images and runtime.processes > 1:
        raise SlotlensError(
            f"The images of a batch may interact in {stage.name}, as through BatchNorm or a contrastive loss, so "
            "it cannot be split over processes. Train it without torchrun."
        )
    networks = nn.ModuleList([model] if objective.helper is None else [model, objective.helper])
    key = digest([stage.key(recipe, seed), parent and parent.weights_digest])
    steps = parent.steps if parent else 0
    if objective.parameters:
        settings, order = stage.phase.optimiser(recipe, stage.task), derive_seed(seed, stage.task, stage.phase.kind)
        loop = Loop(objective, stage.pace(recipe), settings, runtime, order)
        _optimise(loop, networks, situation, stage, key, files, steps, watch)
        steps += loop.step
    objective.finish()
    _require_finite(_total(networks.state_dict()), stage.name, steps - (parent.steps if parent else 0))

    checkpoint = Checkpoint(
        recipe=recipe,
        seed=seed,
        strategy=stage.strategy,
        task=stage.task,
        phase=stage.phase.kind,
        steps=steps,
        parent=parent.id if parent else None,
        history=[each.id for each in history],
        trained_on={"device": runtime.device.type, "precision": runtime.precision},
        weights=weights_of(model),
        helper=dict(situation.helper) if objective.helper is None else weights_of(objective.helper),
    )
    if runtime.rank == 0:
        checkpoint.save(files.checkpoint)
        files.state.unlink(missing_ok=True)
    return checkpoint


def _optimise(
    loop: Loop,
    networks: nn.Module,
    situation: Situation[Any, Any],
    stage: Stage,
    key: str,
    files: StageFiles,
    earlier_steps: int,
    watch: WatcherFactory | None,
) -> None:
    name, log = stage.name, PhaseLog(stage.phase.scorers(situation))
    every, leads = situation.recipe.log, situation.runtime.rank == 0
    if files.state.exists() and (state := read_checkpoint_file(files.state))["key"] == key:
        networks.load_state_dict(state["weights"])
        loop.restore(state["loop"])
        log.rows = state["log"]
        note(f"{name}: resuming at step {loop.step}")
    wait_for_all(situation.runtime)  # or the first process could replace the state before another has read it

    watcher = watch(situation, name, earlier_steps + loop.step) if watch and leads else lambda step: None
    with progress_bar(name, loop.pace.steps, loop.step) as bar:
        for losses in loop.run():
            log.add_losses(losses)
            milestone = loop.step % every.scores_every == 0 or loop.step == loop.pace.steps
            if milestone or loop.step % every.losses_every == 0:
                _require_finite(log.average_losses(loop.step), name, loop.step)
            if milestone:
                weights = weights_of(networks)
                _require_finite(_total(weights), name, loop.step)
                if leads:
                    log.score(loop.step)
                    log.write(files.log)
                    save_tensors({"key": key, "weights": weights, "loop": loop.state(), "log": log.rows}, files.state)
            watcher(earlier_steps + loop.step)
            bar.advance(status=log.status)


def _total(weights: Mapping[str, Tensor]) -> float:
    return sum(tensor.sum().item() for tensor in weights.values())


def _require_finite(value: float, stage: str, step: int) -> None:
    if not math.isfinite(value):
        raise SlotlensError(
            f"Training diverged by step {step} of {stage}: the loss or a weight is not finite. Finished "
            "checkpoints are kept. Lower the learning_rate, or set a clip_norm."
        )
