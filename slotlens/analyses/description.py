"""Describe a lineage for a report: its row of the table `lineages`, and its provenance.

A lineage is one run's checkpoints (model, strategy, seed). It has an extraction, a folder of slots, for each task pair:
one task's images seen by one checkpoint. Nearly all that is said here comes from the extractions' manifests, which
record how each was made.
"""

from typing import Any

import pandas as pd

from slotlens._utils.hashes import digest
from slotlens.analyses.columns import LINEAGE
from slotlens.analyses.context import AnalysisContext
from slotlens.store.lineage import Lineage
from slotlens.store.schema import Manifest
from slotlens.task_pairs import TaskPair


def lineage_labels(lineage: Lineage) -> pd.DataFrame:
    """Return the model, strategy and seed as one row, to put in front of each of the lineage's tables."""
    return pd.DataFrame([(lineage.model, lineage.strategy, lineage.seed)], columns=LINEAGE)


def describe_slots(context: AnalysisContext) -> dict[str, Any]:
    """Return the columns of a lineage's row in the table `lineages`."""
    manifests = [extraction.manifest for extraction in context.extractions.values()]
    latest = context.lineage.latest
    return {
        "task_pairs": ",".join(map(str, context.pairs)),
        "checkpoints": digest(list(map(_slots_source, manifests))),
        "last_task": latest.pair.trained,
        "kind": latest.kind,
        "root": context.lineage.root,
        "measured_strategy": manifests[-1].strategy,
        "data": _describe_data([manifest.data for manifest in manifests]),
        "photographs": latest.has_photographs,
        "backbone": latest.interface.get("backbone", ""),
        "fewest_images": min(manifest.images for manifest in manifests),
        "most_images": max(manifest.images for manifest in manifests),
        "has_clips": context.pool.has_clips,
        "controls_not_run": " ".join(context.controls_not_run),
        "equal_n": context.equal_n or 0,
        "matching": manifests[0].matching,
        "aids": ", ".join(latest.aids),
        "aids_not_taken": ", ".join(latest.aids_not_taken),
        "scored_masks": manifests[0].scored_masks,
    }


def _slots_source(manifest: Manifest) -> str:
    """Identify what made the slots. Other people's methods may share their weights, and still compute other slots."""
    return manifest.checkpoint if manifest.history is not None else f"{manifest.checkpoint} {manifest.strategy}"


def _describe_data(descriptions: list[dict[str, int | str]]) -> str:
    name, scenario, size, mask_size = (
        " and ".join(dict.fromkeys(str(description[key]) for description in descriptions if key in description))
        for key in ("name", "scenario", "size", "mask_size")
    )
    text = f"{name} {scenario.removesuffix(' in 1 task')}".strip()
    if size:
        text += f", {size} px"
    if mask_size:
        text += f" scored at {mask_size} px"
    return text


def lineage_provenance(lineage: Lineage, pairs: list[TaskPair]) -> dict[str, Any]:
    """Return a lineage's entry in provenance.json: its manifests, without local paths and options."""
    local = {"checkpoint_file", "options", "factors"}
    manifests = [lineage.extractions[pair].manifest.model_dump(exclude=local) for pair in pairs]
    return {"model": lineage.model, "strategy": lineage.strategy, "seed": lineage.seed, "extractions": manifests}
