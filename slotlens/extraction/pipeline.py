"""Run planned extractions: each one's main pass and its controls, written to a store.

An extraction is one checkpoint run on one task's images, and the store is the folder that holds the results. The main
pass runs the trained model. Controls run again with untrained weights, with fresh noise, or with decoders swapped
between two checkpoints (stitching). A job's manifest records its inputs, and so shows whether the store already has it.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from slotlens._utils.front_end import option
from slotlens._utils.machine import keep_freed_memory
from slotlens._utils.messages import note
from slotlens._utils.progress import progress_bar, say
from slotlens._utils.seeds import derive_seed
from slotlens.errors import SlotlensError
from slotlens.extraction.interventions.edits import run_edits
from slotlens.extraction.interventions.shifted_passes import run_shifts
from slotlens.extraction.options import ExtractionOptions
from slotlens.extraction.passes.checks import mask_warnings, range_warnings, try_input_ranges
from slotlens.extraction.passes.runner import GatesLostError, PassRunner
from slotlens.extraction.planning import PlannedExtraction
from slotlens.extraction.seeds import check_stored_seeds
from slotlens.models.base import Model
from slotlens.models.external.base import ExternalModel
from slotlens.store.datasets import settle_datasets
from slotlens.store.extraction import Extraction, readable_extractions
from slotlens.store.identity import Use, compare
from slotlens.store.interventions import EDITS
from slotlens.store.schema import EARLIER_DECODER, EARLIER_SLOTS, FRESH_NOISE, UNTRAINED
from slotlens.store.writing import ExtractionWriter, extraction_folder, is_current, is_needed, write_extraction

MAX_SMALL_BATCH_VALUES = 2**22
"""Keeping freed memory speeds up batches to this size. For larger ones, it would keep hundreds of megabytes."""


def run_missing(jobs: Iterable[PlannedExtraction], store: Path, options: ExtractionOptions) -> list[Path]:
    """Run the extractions that the store lacks, and return the folders of all. Conflicts are refused first."""
    force = options.force
    by_key: dict[tuple[object, ...], PlannedExtraction] = {}
    for job in _fit_into_store(list(jobs), store, options):
        first = by_key.setdefault(job.manifest.key, job)
        if compare(first.manifest, job.manifest, Use.INPUT):
            raise SlotlensError(
                f"{first.checkpoint.path} and {job.checkpoint.path} are different models with the same name, strategy "
                f"and seed. Extract them one at a time, each with its own {option('name')} or {option('dataset')}."
            )
    missing = [key for key, job in by_key.items() if is_needed(job.manifest, store, force)]
    for key in missing:
        run_extraction(by_key[key], store, force)
    folders = {key: extraction_folder(job.manifest, store) for key, job in by_key.items()}
    kept = [key for key in by_key if key not in missing]
    n_current = sum(is_current(Extraction.open(folders[key]).manifest, by_key[key].manifest) for key in kept)
    noun = "task pairs" if any(job.manifest.has_tasks for job in by_key.values()) else "checkpoints"
    if n_current:
        say(f"{n_current} of {len(by_key)} {noun} were already extracted")
    if n_current < len(kept):
        note(
            f"{len(kept) - n_current} {noun} are kept as another version of slotlens, device or batch size "
            "gave them, so some values, such as the chance level, may not be today's. To extract them again, add "
            f"{option('force', True)}."
        )
    return list(folders.values())


def _fit_into_store(jobs: list[PlannedExtraction], store: Path, options: ExtractionOptions) -> list[PlannedExtraction]:
    """Return the jobs under the store's names for their data sets, once their seeds agree with those that it has."""
    stored = readable_extractions(store)
    manifests = settle_datasets([job.manifest for job in jobs], stored, options.dataset is not None, options.force)
    jobs = [replace(job, manifest=manifest) for job, manifest in zip(jobs, manifests, strict=True)]
    numbered = [
        job.manifest for job in jobs if job.manifest.history is None and job.manifest.pair == jobs[0].manifest.pair
    ]
    if numbered and not options.seed and (len(numbered) > 1 or not options.task_pair):
        check_stored_seeds(numbered, [extraction.manifest for extraction in stored], options.force)
    return jobs


def run_extraction(job: PlannedExtraction, store: Path, force: bool) -> None:
    """Write one extraction to the store, and show its warnings and notes."""
    evaluation_set = job.evaluation_set
    try:
        with write_extraction(store, job.manifest, force) as writer:
            for name, table in evaluation_set.tables.items():
                writer.put_table(name, table)
            if job.checkpoint.write_outputs:
                job.checkpoint.write_outputs(evaluation_set.scenes, evaluation_set.pair, job.runtime, writer)
            else:
                _run_passes(job, writer)
    except GatesLostError as error:  # start again, now without gates
        job.model.omissions["gates"] = str(error)
        run_extraction(job, store, force)
        return
    for message in dict.fromkeys(writer.messages):
        if message not in evaluation_set.scenes.messages:  # which were shown when the data was read
            message.about(f"{job.manifest.model} (seed {job.manifest.seed})").show()


def _label(job: PlannedExtraction) -> str:
    """Name a job in the terminal. The files of several seeds often have one name, such as `last.pt`."""
    manifest = job.manifest
    if manifest.has_tasks:
        return f"{job.checkpoint.path.name} {manifest.task_pair}"
    return f"{manifest.model}, seed {manifest.seed}"


def _run_passes(job: PlannedExtraction, writer: ExtractionWriter) -> None:
    """Run a slot model's main pass, and then each control that its manifest lists."""
    checkpoint, manifest, scenes = job.checkpoint, job.manifest, job.evaluation_set.scenes
    model = job.runtime.to_device(job.model)
    if job.runtime.device.type == "cpu" and job.runtime.chunk * scenes.images[0].size <= MAX_SMALL_BATCH_VALUES:
        keep_freed_memory()

    def prepare_control(other: Model) -> Model:
        other.adopt_output_names(model)
        return job.runtime.to_device(other).eval()

    # The checkpoint plays no part in the noise, so that slots differ between checkpoints only through the weights.
    seed = derive_seed(manifest.seed, "evaluation", manifest.pair.evaluated)
    n_passes = 1 + len(set(manifest.controls) - {EARLIER_SLOTS})  # one pass does both ways of stitching
    with progress_bar(_label(job), n_passes * len(scenes)) as bar:
        runner = PassRunner(scenes, job.runtime, manifest.matching, writer, bar, manifest.shown_pair)
        scores = runner.extract(model, seed)
        if model.input_range:
            # A module that slotlens trained has its input range on record.
            is_range_unknown = job.tries_ranges and checkpoint.training_data is None
            trials = try_input_ranges(model, scenes, job.runtime, seed, scores) if is_range_unknown else None
            better_ranges = range_warnings(scores, manifest.shown_pair, trials, model.input_range)
            writer.messages += better_ranges
            # Poor masks on another task than the last one learned are a result, and so are those of slotlens's own
            # models, which cannot be run wrongly.
            if isinstance(model, ExternalModel) and manifest.pair.evaluated == manifest.pair.trained:
                writer.messages += mask_warnings(
                    scores,
                    manifest.shown_pair,
                    no_range_helps=trials is not None and not better_ranges,
                    has_photographs="mask_size" in manifest.data,
                )
            writer.messages += model.messages
        run_shifts(runner, model, seed, manifest)
        if EDITS in manifest.controls:
            run_edits(runner, model, seed)
        if FRESH_NOISE in manifest.controls:
            runner.extract(model, derive_seed(seed, FRESH_NOISE), FRESH_NOISE)
        if UNTRAINED in manifest.controls and checkpoint.untrained:
            runner.extract(prepare_control(checkpoint.untrained()), seed, UNTRAINED)
        for name, baseline in model.baselines().items():
            if name in manifest.controls:
                replace(runner, matching="attention").extract(baseline, seed, name)
        if EARLIER_DECODER in manifest.controls:
            runner.stitch(prepare_control(checkpoint.ancestors[manifest.pair.evaluated]()), model, seed)
