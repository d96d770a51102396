"""Checkpoints to a store: every task's evaluation images, seen by every checkpoint."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from slotlens import __version__
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.extraction.passes import Matching, Passes
from slotlens.files import digest
from slotlens.progress import note, progress_bar
from slotlens.seeds import derive_seed
from slotlens.store.extraction import Extraction, write_extraction
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS, FRESH_NOISE, MANIFEST, UNTRAINED, FactorInfo, Manifest
from slotlens.task_pairs import TaskPair
from slotlens.training.checkpoint import Checkpoint, find_checkpoint, initial_model, load_checkpoint
from slotlens.training.runtime import Runtime, RuntimeSettings

DEFAULT_IMAGES = 1_000


@dataclass(frozen=True)
class ExtractionOptions:
    images: int | None = None
    name: str | None = None
    matching: Matching = "decoder"
    controls: bool = True
    device: str = "auto"
    batch_size: int = 0
    force: bool = False

    def as_arguments(self) -> str:
        """The options that a further extraction needs, to be comparable with this one."""
        given = {"--images": self.images, "--name": self.name}
        words = [str(word) for flag, value in given.items() if value is not None for word in (flag, value)]
        return shlex.join(words + (["--matching", self.matching] if self.matching != "decoder" else []))


@dataclass(frozen=True)
class _Job:
    path: Path
    checkpoint: Checkpoint
    earlier: Checkpoint | None
    """The ancestor that learned the evaluated task, for decoder stitching."""
    scenes: Scenes
    manifest: Manifest
    runtime: Runtime


def extract(paths: Sequence[Path], store: Path, options: ExtractionOptions) -> list[Path]:
    """Extract what the store lacks, and return the folders. Every input is checked before anything is written."""
    if options.name is not None and not options.name.strip():
        raise SlotlensError("--name is empty. Give the name that reports should show, or leave the option out.")
    checkpoints = {path: load_checkpoint(path) for path in map(find_checkpoint, paths)}
    jobs: dict[str, _Job] = {}
    for path in checkpoints:
        for job in _plan(path, checkpoints, store, options):
            rival = jobs.setdefault(job.manifest.folder_name, job)
            if rival.manifest.inputs != job.manifest.inputs:
                raise SlotlensError(
                    f"{rival.path} and {path} are different models with the same name, strategy, seed and task. "
                    "Extract them one at a time, each with its own --name."
                )
    pending = [job for job in jobs.values() if _is_needed(job.manifest, store, options.force)]
    for job in pending:
        _run(job, store, options.matching)
    if len(pending) < len(jobs):
        note(f"{len(jobs) - len(pending)} of {len(jobs)} task pairs were already extracted")
    return [store / folder for folder in jobs]


def _plan(path: Path, checkpoints: dict[Path, Checkpoint], store: Path, options: ExtractionOptions) -> list[_Job]:
    checkpoint = checkpoints[path]
    recipe = checkpoint.recipe
    settings = RuntimeSettings(device=options.device, precision="float32", chunk=options.batch_size)
    runtime = Runtime.choose(settings, recipe.data.size)
    ancestors = _find_ancestors(path, checkpoints) if options.controls else {}
    jobs = []
    for task in range(recipe.data.tasks):
        scenes = recipe.data.scenes(
            task, "evaluation", options.images or min(DEFAULT_IMAGES, recipe.data.evaluation_images)
        )
        stitching = [EARLIER_DECODER, EARLIER_SLOTS] if task in ancestors else []
        manifest = Manifest(
            slotlens_version=__version__,
            model=options.name or recipe.model.name,
            strategy=checkpoint.strategy,
            seed=checkpoint.seed,
            task_pair=str(TaskPair(evaluated=task, trained=checkpoint.task)),
            tasks=recipe.data.tasks,
            checkpoint=checkpoint.id,
            parent=checkpoint.parent,
            history=checkpoint.history,
            checkpoint_file=_relative(path, store),
            options=options.as_arguments(),
            data=recipe.data.model_dump(include={"name", "scenario", "size", "positions", "seed"}),
            recipe=digest(recipe.experiment()),
            images=len(scenes),
            matching=options.matching,
            aids=recipe.aids.in_use(),
            factors={
                name: FactorInfo.model_validate(asdict(factor), strict=False) for name, factor in scenes.factors.items()
            },
            controls=[UNTRAINED, FRESH_NOISE, *stitching] if options.controls else [],
        )
        jobs.append(_Job(path, checkpoint, ancestors.get(task), scenes, manifest, runtime))
    return jobs


def _find_ancestors(path: Path, given: dict[Path, Checkpoint]) -> dict[int, Checkpoint]:
    """By task: the checkpoints of this one's history that were named too, or lie beside it."""
    history = given[path].history
    candidates = list(given.values())
    for task in range(len(history)):
        for neighbour in (*path.parent.glob(f"T{task}.pt"), *path.parent.glob(f"T{task}-*.pt")):
            with suppress(SlotlensError):
                candidates.append(load_checkpoint(neighbour))
    return {candidate.task: candidate for candidate in candidates if candidate.id in history}


def _is_needed(manifest: Manifest, store: Path, force: bool) -> bool:
    folder = store / manifest.folder_name
    if force or not (folder / MANIFEST).exists():
        return True
    existing = Extraction.open(folder)
    found = existing.manifest
    if found.inputs != manifest.inputs:
        same_model = found.checkpoint == manifest.checkpoint
        source = f"{found.images} images and {found.matching} masks" if same_model else "another checkpoint"
        raise SlotlensError(
            f"{folder} already holds {manifest.task_pair} from {source}. "
            "Keep both with --name or another --store, or replace it with --force."
        )
    existing.verify()
    return not set(manifest.controls) <= set(found.controls)


def _run(job: _Job, store: Path, matching: Matching) -> None:
    checkpoint, manifest, place = job.checkpoint, job.manifest, job.runtime.place
    model = place(checkpoint.model()).eval()
    # The checkpoint plays no part in the noise, so that slots differ between checkpoints only through the weights.
    seed = derive_seed(checkpoint.seed, "evaluation", manifest.pair.evaluated)
    count = 1 + 2 * bool(manifest.controls) + bool(job.earlier)
    with (
        write_extraction(store, manifest) as writer,
        progress_bar(f"{job.path.name} {manifest.task_pair}", count * len(job.scenes)) as bar,
    ):
        passes = Passes(job.scenes, job.runtime, matching, writer, bar)
        passes.extract(model, seed)
        if manifest.controls:
            passes.extract(model, derive_seed(seed, FRESH_NOISE), FRESH_NOISE)
            passes.extract(place(initial_model(checkpoint.recipe, checkpoint.seed)).eval(), seed, UNTRAINED)
        if job.earlier:
            passes.stitch(place(job.earlier.model()).eval(), model, seed)


def _relative(path: Path, store: Path) -> str:
    try:
        return Path(os.path.relpath(path, store)).as_posix()
    except ValueError:  # another drive on Windows
        return path.name
