"""Write the picture of `slotlens inspect --preview`, from data, a checkpoint or a store.

The images are read, and any model is run, by the functions of `extract` and with its `ExtractionOptions`. So the
picture shows what `extract` would score. A task pair, Ei/Tj, is task i's images under the checkpoint after task j.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

from slotlens._utils.files import atomic_file
from slotlens._utils.front_end import option
from slotlens._utils.seeds import derive_seed
from slotlens.analyses.figure_data.preview import (
    N_CANDIDATES,
    ReadImages,
    preview_tables,
    stored_preview_tables,
)
from slotlens.errors import SlotlensError
from slotlens.extraction.checkpoint import LoadedCheckpoint
from slotlens.extraction.given_data import read_evaluation_sets
from slotlens.extraction.manifest import ModelInfo
from slotlens.extraction.options import ExtractionOptions
from slotlens.extraction.planning import PlannedExtraction, plan_extractions
from slotlens.inspection.facts import Facts
from slotlens.interop.portable.torch_utils import global_seed
from slotlens.models.base import resize_masks
from slotlens.models.inference import exact_inference, observe_batch, scene_batches
from slotlens.reports.page.preview import draw_preview
from slotlens.runs.checkpoint_file import find_checkpoint
from slotlens.runs.extraction import choose_evaluation_sets
from slotlens.runs.loading import open_checkpoints
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.lineage import find_lineages
from slotlens.store.schema import BY_ATTENTION, SEQUENTIAL


def preview_data(path: Path, options: ExtractionOptions, out: Path) -> Facts:
    """Draw a data set alone."""
    _check_destination(out, path)
    # Like a stranger's checkpoint, this says nothing about the data, so the options decide it all.
    info = ModelInfo(name="", strategy=SEQUENTIAL, seed=0, checkpoint_id="")
    no_model = LoadedCheckpoint(path=path, info=info, trained=nn.Identity)
    options = replace(options, data=path)
    with global_seed(0):
        sets = read_evaluation_sets(no_model, options)
    return _write_sets(
        [ReadImages.from_scenes(read.title if read.has_tasks else "", read.scenes) for read in sets], out
    )


def preview_checkpoint(path: Path, options: ExtractionOptions, out: Path) -> Facts:
    """Draw a checkpoint's images with the masks that it predicts."""
    _check_destination(out, options.data)
    with global_seed(0), open_checkpoints([find_checkpoint(path)], options) as checkpoints:
        if not checkpoints:
            raise SlotlensError(f"{path} is from the middle of a task. Give the checkpoint that ends it.")
        checkpoint = checkpoints[0]
        recipe_path = getattr(checkpoint.training_data, "path", None)
        _check_destination(out, recipe_path and Path(recipe_path))
        # Another interpreter uses the device itself, and sends its outputs to this one's CPU.
        options = replace(options, device="cpu" if options.python else options.device, controls=False)
        jobs = plan_extractions(checkpoint, choose_evaluation_sets(checkpoint, options), out.parent, options)
        sets = [
            ReadImages.from_scenes(job.manifest.shown_pair, job.evaluation_set.scenes, _predict(job)) for job in jobs
        ]
    return _write_sets(sets, out)


def preview_store(extractions: list[Extraction], out: Path) -> Facts:
    """Draw the first lineage of a store that has images."""
    _check_destination(out)
    for lineage in find_lineages(extractions):
        if tables := stored_preview_tables(lineage.extractions):
            return [("Lineage", str(lineage)), *_write(tables, out)]
    raise SlotlensError(f"This store holds no images to draw. Leave out {option('preview')}.")


def _predict(job: PlannedExtraction) -> list[np.ndarray]:
    """Return the slot that wins each pixel of the first images, under the noise and the masks that `extract` uses."""
    if job.model is None:
        return []
    manifest, scenes = job.manifest, job.evaluation_set.scenes
    is_by_attention = manifest.matching in BY_ATTENTION
    seed = derive_seed(manifest.seed, "evaluation", manifest.pair.evaluated)
    model = job.runtime.to_device(job.model)
    winners: list[np.ndarray] = []
    with exact_inference():
        for batch, images, noise in scene_batches(scenes, model.noise_shape, job.runtime, seed):
            observation = observe_batch(model, images, noise).for_scoring()
            masks = observation.attention if is_by_attention else observation.masks
            if masks is not None:
                winners += list(resize_masks(masks, scenes.images.shape[1:3]).argmax(dim=1).cpu().numpy())
            if batch.stop >= N_CANDIDATES:
                break
    return winners


def _check_destination(out: Path, data: Path | None = None) -> None:
    """Refuse, before any work, a path where the picture would replace something else or become part of the data."""
    hint = f"Name another file, such as {option('preview', 'preview.png')}."
    if out.suffix.lower() != ".png":
        raise SlotlensError(f"The preview is a PNG file, and {out} does not end in .png. {hint}")
    if data and out.resolve().is_relative_to(data.resolve()):
        raise SlotlensError(f"{out} would lie among the data. Give {option('preview')} a file outside {data}.")
    if out.exists():
        try:
            Image.open(out).close()
        except OSError:
            raise SlotlensError(f"{out} exists and is not a picture, so it is left as it is. {hint}") from None


def _write_sets(sets: list[ReadImages], out: Path) -> Facts:
    counts = ", ".join(f"{len(read.images):,}" + (read.name and f" of {read.name}") for read in sets)
    return [("Images", counts), *_write(preview_tables(sets), out)]


def _write(tables: Tables, out: Path) -> Facts:
    picture = draw_preview(tables)
    with atomic_file(out) as partial:
        picture.save(partial, "png")
    return [("Preview", str(out))]
