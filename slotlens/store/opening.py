"""A store from Python, as arrays and DataFrames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from slotlens.errors import SlotlensError, suggest
from slotlens.progress import note
from slotlens.store import DEFAULT_STORE
from slotlens.store.caveats import caveats
from slotlens.store.extraction import Extraction, by_kind, list_extractions
from slotlens.store.lineage import find_lineages
from slotlens.task_pairs import parse_task_pairs


@dataclass(frozen=True)
class Stored:
    rows: pd.DataFrame
    """A row a slot: `model`, `strategy`, `seed`, `task_pair`, `image`, and the rest of `rows.parquet`."""
    slots: np.ndarray
    """(rows, width) float32."""
    update_gate: np.ndarray | None
    """(rows, iterations, width), the paper's z. None unless every extraction has gates of one shape."""
    scores: pd.DataFrame
    """A row an image, with the same first five columns."""


def open_store(
    store: str | Path = DEFAULT_STORE,
    *,
    model: str | None = None,
    strategy: str | None = None,
    seed: int | None = None,
    task_pairs: str | Sequence[str] | None = None,
) -> Stored:
    """The extractions that match, one after another. A `strategy` includes the checkpoints that it started from."""
    if not (found := by_kind(list_extractions(Path(store)))[0]):
        raise SlotlensError(f"{store} holds only classifiers' logits. For slots, extract a T0-concepts.pt too.")
    lineages = find_lineages(found) if strategy is not None else []
    _require(strategy, [each.strategy for each in lineages], "strategy")
    members = {each.folder for line in lineages if line.strategy == strategy for each in line.extractions.values()}
    found = [each for each in found if strategy is None or each.folder in members]
    for field, wanted in (("model", model), ("seed", seed)):
        _require(wanted, [getattr(each.manifest, field) for each in found], field)
        found = [each for each in found if wanted in (None, getattr(each.manifest, field))]
    if task_pairs is not None:
        pairs = parse_task_pairs(task_pairs if isinstance(task_pairs, str) else ",".join(task_pairs))
        for pair in pairs:
            _require(pair, [each.manifest.pair for each in found], "task pair")
        found = [each for each in found if each.manifest.pair in pairs]
    found.sort(key=lambda each: (each.manifest.model, each.manifest.seed, each.manifest.pair))
    for each in found:
        each.verify()
    for caveat in caveats(find_lineages(found)):
        note(f"Note: {caveat}")

    slots = [each.array("slots") for each in found]
    if len({array.shape[1] for array in slots}) > 1:
        raise SlotlensError(f"The slots in {store} differ in width, so they make no one array. Choose with model=.")
    gates = [each.array("update_gate") for each in found if each.has("update_gate")]
    all_have_gates = len(gates) == len(found) and len({array.shape[1:] for array in gates}) == 1
    return Stored(
        _joined(found, "rows"),
        np.concatenate(slots),
        np.concatenate(gates) if all_have_gates else None,
        _joined(found, "scores"),
    )


def _require(wanted: object, present: Sequence[object], what: str) -> None:
    if wanted is not None and wanted not in present:
        raise SlotlensError(
            f"The store has no {what} {wanted}. {suggest(str(wanted), dict.fromkeys(map(str, present)))}"
        )


def _joined(extractions: list[Extraction], table: str) -> pd.DataFrame:
    names = ["model", "strategy", "seed", "task_pair"]
    parts = [
        pd.DataFrame([each.manifest.model_dump(include=set(names))])[names].merge(each.table(table), how="cross")
        for each in extractions
        if each.has(table)
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*names, "image"])
