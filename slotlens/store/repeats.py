"""Find one file that was given several times, as seeds or as tasks, and write the messages on what a report pools.

A lineage is one run's checkpoints (model, strategy, seed), and a series is a model and strategy over its seeds. The
task pair Ei/Tj is the images of task i, seen by the model that was trained up to task j. Where a function takes
`pairs`, it looks at those alone, or at all if there are none.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from slotlens._utils.front_end import option
from slotlens._utils.messages import Message, as_messages
from slotlens.store.extraction import Extraction
from slotlens.store.lineage import Lineage
from slotlens.store.schema import GIVEN
from slotlens.task_pairs import TaskPair

MAX_LISTED_NAMES = 3


def drop_repeated_seeds(
    lineages: Sequence[Lineage], pairs: Sequence[TaskPair] = ()
) -> tuple[list[Lineage], list[Message]]:
    """Leave out each seed whose every file is also another seed's. Return the rest, and a warning on each of those."""
    warnings = {}
    for seeds in _by_series(lineages).values():
        originals: dict[int, dict[TaskPair, str]] = {}
        for lineage in sorted(seeds, key=lambda lineage: -len(lineage.extractions)):
            sources = {pair: _source(extraction) for pair, extraction in _chosen(lineage, pairs).items()}
            original = next((seed for seed, files in originals.items() if sources.items() <= files.items()), None)
            if original is None:
                originals[lineage.seed] = sources
            else:
                warnings[id(lineage)] = Message(
                    f"{lineage} is left out: it has the same {_source_noun(lineage)} as seed {original}, so it is no "
                    "further run. Give each seed its own run's file.",
                    is_warning=True,
                )
    return [lineage for lineage in lineages if id(lineage) not in warnings], list(warnings.values())


def repeated_tasks(lineage: Lineage, pairs: Sequence[TaskPair] = ()) -> Iterator[str]:
    """Describe two tasks that hold the same images or imported slots, among which each slot would find its own copy."""
    for (first, one), (second, other) in combinations(_chosen(lineage, pairs).items(), 2):
        if first.evaluated == second.evaluated:
            continue
        if one.manifest.matching == GIVEN and _source(one) == _source(other):
            yield f"{first} and {second} of {lineage.model} hold the same slots, so each slot finds its own copy."
        elif one.shape("images") and other.shape("images"):
            image_pairs = zip(one.array("images"), other.array("images"), strict=False)
            if all(np.array_equal(*images) for images in image_pairs):
                yield f"{first} and {second} of {lineage.model} show the same images, so they are not two tasks."


def pooling_messages(lineages: Sequence[Lineage], pairs: Sequence[TaskPair] = ()) -> list[Message]:
    """Return the messages on runs that got a suffix, that share files, or that were trained on unlike machines."""
    mismatched: dict[tuple[str, str], list[str]] = defaultdict(list)
    warnings, notes = [], []
    for lineage in lineages:
        for mismatch in lineage.mismatches:
            mismatched[lineage.latest.model, mismatch].append(str(lineage))
        sources = {pair.trained: _source(extraction) for pair, extraction in _chosen(lineage, pairs).items()}
        warnings += [
            f"T{first} and T{second} of {lineage} are the same {_source_noun(lineage)}, so nothing is forgotten. "
            "Give each task the file that was saved after it."
            for first, second in combinations(sources, 2)
            if sources[first] == sources[second]
        ]
    warnings += [
        f"Runs named {name} are not averaged, and have suffixes, as in {_list_first(runs)}: they differ in {mismatch} "
        f"Make them alike, or extract each with its own {option('name')}."
        for (name, mismatch), runs in mismatched.items()
    ]
    warnings += _precision_warnings(lineages, pairs)
    for seeds in _by_series(lineages).values():
        for pair in _chosen(seeds[0], pairs):
            extractions = [lineage.extractions[pair] for lineage in seeds if pair in lineage.extractions]
            if len(set(map(_source, extractions))) < len(extractions):
                shared = f"T{pair.trained}" if seeds[0].has_tasks else _source_noun(seeds[0])
                series = seeds[0].series_name
                notes.append(f"Seeds of {series} share their {shared}, so its spread is not that of training.")
    return list(dict.fromkeys(as_messages(warnings, notes)))


def describe_precision(trained_on: Mapping[str, str]) -> str:
    """Describe a checkpoint's `trained_on`, as in "float32 on cpu"."""
    return f"{trained_on.get('precision')} on {trained_on.get('device')}"


def _precision_warnings(lineages: Sequence[Lineage], pairs: Sequence[TaskPair]) -> Iterator[str]:
    """Warn of tasks or series that were trained with different precisions or devices, since they are still compared."""
    checkpoints: dict[str, dict[str, None]] = defaultdict(dict)
    for lineage in lineages:
        for pair, extraction in _chosen(lineage, pairs).items():
            if trained_on := extraction.manifest.trained_on:
                name = f"{lineage.model} ({extraction.manifest.strategy}, seed {lineage.seed}) T{pair.trained}"
                checkpoints[describe_precision(trained_on)][name if lineage.has_tasks else str(lineage)] = None
    if len(checkpoints) > 1:
        sides = "; ".join(f"{precision} for {_list_first(list(names))}" for precision, names in checkpoints.items())
        yield (
            f"The checkpoints were trained with another precision or device: {sides}. A difference between them may "
            "come from that. Train them with one runtime.precision, on one kind of device."
        )


def _list_first(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + more


def _by_series(lineages: Sequence[Lineage]) -> dict[tuple[str, str, str], list[Lineage]]:
    series = defaultdict(list)
    for lineage in lineages:
        series[lineage.latest.dataset, lineage.model, lineage.strategy].append(lineage)
    return series


def _chosen(lineage: Lineage, pairs: Sequence[TaskPair]) -> dict[TaskPair, Extraction]:
    return {pair: extraction for pair, extraction in lineage.extractions.items() if not pairs or pair in pairs}


def _source(extraction: Extraction) -> str:
    """Return the hash of the file that the user gave: the slots if they were imported, and else the checkpoint."""
    manifest = extraction.manifest
    return manifest.files.get("slots.npy", manifest.checkpoint) if manifest.matching == GIVEN else manifest.checkpoint


def _source_noun(lineage: Lineage) -> str:
    return "slots" if lineage.latest.matching == GIVEN else "checkpoint"
