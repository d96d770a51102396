"""A training run: each stage of a recipe's plan that its folder still lacks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from slotlens.errors import SlotlensError
from slotlens.files import make_folder
from slotlens.progress import note, silenced
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.kinds import kind_of
from slotlens.store.tracking import TRACKING_FILE, forget_tracked
from slotlens.training.checkpoint import Checkpoint
from slotlens.training.plan import Stage
from slotlens.training.processes import joined, wait_for_all
from slotlens.training.recipe import BaseRecipe
from slotlens.training.stage import StageFiles, WatcherFactory, train_stage


def train(
    recipe: BaseRecipe, out: Path, seed: int, *, force: bool = False, watch: WatcherFactory | None = None
) -> list[Path]:
    """Return every checkpoint of the run. Of several processes, only the first returns them."""
    kind = kind_of(recipe)
    files = {
        stage: StageFiles(out / f"{stage.name}.pt", out / "logs" / f"{stage.name}.csv") for stage in kind.plan(recipe)
    }
    kind.check(recipe)
    with joined(recipe.choose_runtime()) as runtime, silenced(runtime.rank > 0):
        finished: dict[Stage, Checkpoint[Any]] = {}
        for stage, own in files.items():
            if found := _earlier_result(recipe, seed, stage, finished, own.checkpoint, force):
                finished[stage] = found
        wait_for_all(runtime)
        make_folder(out)
        for remark in recipe.remarks():
            note(remark)
        for stage, own in files.items():
            if stage in finished:
                untracked = ", so not tracked now. To track it, use a new --out" if watch else ""
                note(f"{stage.name}: already trained{untracked}")
                continue
            if runtime.rank == 0 and not own.state.exists():
                forget_tracked(out / TRACKING_FILE, stage.name)
            finished[stage] = train_stage(recipe, seed, stage, finished, own, runtime, watch)
        return [own.checkpoint for own in files.values() if runtime.rank == 0]


def _earlier_result(
    recipe: BaseRecipe, seed: int, stage: Stage, finished: dict[Stage, Checkpoint[Any]], path: Path, force: bool
) -> Checkpoint[Any] | None:
    """The checkpoint at `path`, if this stage would train the same. Only `force` may replace another."""
    if not path.exists():
        return None
    try:
        found = load_checkpoint(path)
        adopted = replace(found, recipe=recipe)
        if (
            (found.strategy, found.task, found.id) == (stage.strategy, stage.task, adopted.id)
            and stage.key(found.recipe, found.seed) == stage.key(recipe, seed)
            and found.parent == (finished[stage.parent].id if stage.parent in finished else None)
        ):
            if (found.recipe.data, found.recipe.evaluation()) != (recipe.data, recipe.evaluation()):
                adopted.save(path)  # the same weights, but `extract` reads from it where and how to score them
            return adopted
    except SlotlensError:
        pass
    if not force:
        raise SlotlensError(
            f"{path} exists, but is not a checkpoint of this recipe, seed and parent. "
            "Choose another folder with --out, or replace it with --force."
        )
    return None
