"""A training run: each stage of a recipe's plan that its folder still lacks."""

from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.files import make_folder
from slotlens.progress import note, silenced
from slotlens.store.tracking import TRACKING_FILE, forget_tracked
from slotlens.training.checkpoint import Checkpoint, load_checkpoint
from slotlens.training.fitness import check_fitness
from slotlens.training.plan import Stage, plan
from slotlens.training.processes import joined, wait_for_all
from slotlens.training.recipe import Recipe
from slotlens.training.stage import StageFiles, WatcherFactory, train_stage


def train(
    recipe: Recipe, out: Path, seed: int, *, force: bool = False, watch: WatcherFactory | None = None
) -> list[Path]:
    """Return every checkpoint of the run. Of several processes, only the first returns them."""
    files = {stage: StageFiles(out / f"{stage.name}.pt", out / "logs" / f"{stage.name}.csv") for stage in plan(recipe)}
    check_fitness(recipe)
    with joined(recipe.choose_runtime()) as runtime, silenced(runtime.rank > 0):
        finished: dict[Stage, Checkpoint] = {}
        for stage, own in files.items():
            if found := _earlier_result(recipe, seed, stage, finished, own.checkpoint, force):
                finished[stage] = found
        wait_for_all(runtime)
        make_folder(out)
        if refused := recipe.aids_not_taken:
            note(f"{recipe.model.name} cannot take these aids, and trains without them: {', '.join(refused)}")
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
    recipe: Recipe, seed: int, stage: Stage, finished: dict[Stage, Checkpoint], path: Path, force: bool
) -> Checkpoint | None:
    """The checkpoint at `path`, if this stage would train the same. Only `force` may replace another."""
    if not path.exists():
        return None
    try:
        found = load_checkpoint(path)
        if (
            (found.strategy, found.task, found.recipe.data) == (stage.strategy, stage.task, recipe.data)
            and stage.key(found.recipe, found.seed) == stage.key(recipe, seed)
            and found.parent == (finished[stage.parent].id if stage.parent in finished else None)
        ):
            return found
    except SlotlensError:
        pass
    if not force:
        raise SlotlensError(
            f"{path} exists, but is not a checkpoint of this recipe, seed and parent. "
            "Choose another folder with --out, or replace it with --force."
        )
    return None
