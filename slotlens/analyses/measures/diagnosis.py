"""Why a score is low: the shares of the outcomes of objects and slots, ARI's precision and recall, and mBO by size.

All come from the contingency tables that `extract` stored, which count the pixels that each true object shares with
each slot. `measures.outcomes` has the rules. A share counts objects or slots alike, whatever their image, and its
interval is over images or clips. A task pair is one task's images, seen by one checkpoint.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from slotlens._utils.front_end import option
from slotlens._utils.outcomes import FOUND_IOU, OBJECT_OUTCOMES, SIZES, SLOT_OUTCOMES
from slotlens.analyses.columns import ATTENTION, COLLAPSED, PAPER
from slotlens.analyses.context import Analysis, AnalysisContext
from slotlens.analyses.measurements import LeftOut, Measurement, as_table, left_out_table, mean_over_images
from slotlens.measures.outcomes import (
    duplicate_slots,
    object_outcomes,
    object_sizes,
    rand_precision_recall,
    slot_outcomes,
)
from slotlens.measures.segmentation import overlaps
from slotlens.plugins import Measure
from slotlens.store.cache import Tables
from slotlens.store.contingency import ATTENTION_CONTINGENCY, CONTINGENCY, ContingencyTables, read_contingency
from slotlens.store.extraction import Extraction
from slotlens.store.schema import CONCEPTS
from slotlens.store.slot_files import clip_names


def analyse_diagnosis(context: AnalysisContext) -> Tables:
    """Diagnose each task pair's masks, and its attention's. Like the scores, the former have the variant `paper`."""
    rows: list[Measurement] = []
    tasks = {pair.evaluated for pair in context.pairs}
    for pair, extraction in context.inputs.items():
        if pair not in context.pairs and not (pair.evaluated == pair.trained and pair.evaluated in tasks):
            continue  # like the scores, Ei/Ti stands beside every later Ei/Tj
        for variant, name in ((PAPER, CONTINGENCY), (ATTENTION, ATTENTION_CONTINGENCY)):
            if (tables := diagnosed_tables(extraction, name)) is not None:
                rows += _measurements(tables, extraction, variant, str(pair))
    reason = (
        "It needs the model's masks and true ones of objects. If an older slotlens made the extractions, extract "
        f"again with {option('force', True)}."
    )
    left_out = [] if rows else [LeftOut(name, reason) for name in MEASURES]
    return {"metrics": as_table(rows), "left_out": left_out_table(left_out)}


ANALYSIS = Analysis("diagnosis", analyse_diagnosis, in_studies=False)
_OBJECTS = (
    f"An object is found if its IoU with a slot is above {FOUND_IOU}. Otherwise it is split between slots, merged with "
    "another object, loose in a slot with much background, or missed in the slot that holds the background."
)
_SLOTS = (
    "A slot holds an object, a part of one, the background or next to nothing; a duplicate is nearly the same vector "
    "as another slot of its image."
)
_COLLAPSED = "An image has collapsed if all of its slots but one are duplicates."
_RAND = "Merging lowers FG-ARI's precision, and splitting lowers its recall."
_SIZES = f"Small objects cover under {SIZES['medium']:.1%} of their image, and large ones {SIZES['large']:.0%} or more."


def _measure(label: str, caption: str, higher_is_better: bool | None, floor: float = 0) -> Measure:
    return Measure(ANALYSIS, label, (floor, 1), higher_is_better, caption=caption)


MEASURES = {
    **{f"objects_{name}": _measure(f"Objects {name}", _OBJECTS, name == "found") for name in OBJECT_OUTCOMES},
    **{f"slots_{name}": _measure(f"{name.capitalize()} slots", _SLOTS, None) for name in SLOT_OUTCOMES},
    COLLAPSED: _measure("Collapsed images", _COLLAPSED, False),
    **{f"fg_ari_{name}": _measure(f"FG-ARI {name}", _RAND, True, floor=-1) for name in ("precision", "recall")},
    **{f"mbo_{size}": _measure(f"mBO of {size} objects", _SIZES, True) for size in SIZES},
}


def diagnosed_tables(extraction: Extraction, name: str = CONTINGENCY) -> ContingencyTables | None:
    """Return an extraction's tables, unless it has none with objects. The cells of CompSLOT's grids are no objects."""
    tables = None if extraction.manifest.kind == CONCEPTS else read_contingency(extraction, name)
    return tables if tables is not None and tables.counts[:, 1:].any() else None


def _measurements(tables: ContingencyTables, extraction: Extraction, variant: str, pair: str) -> Iterator[Measurement]:
    scores = extraction.table("scores")
    units = pd.factorize(clip_names(scores))[0] if "video" in scores else np.arange(len(scores))
    slots = extraction.array("slots").reshape(*tables.void.shape, -1)
    for metric, values in _values(tables, slots).items():
        if not np.isnan(values).all():
            row = mean_over_images(metric, variant, pair, values.ravel(), units.repeat(values.size // len(units)))
            floor, ceiling = MEASURES[metric].range
            yield row.within(row.high - row.value, min(floor, row.value), ceiling)


def _values(tables: ContingencyTables, slots: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure's values, for each image or for each of its objects or slots. NaN marks what is left out."""
    counts = tables.counts
    is_duplicate = duplicate_slots(slots, counts.sum(axis=1) + tables.void)
    of_objects, of_slots = object_outcomes(counts), slot_outcomes(counts, is_duplicate, tables.void)
    sizes, best_iou = object_sizes(counts), overlaps(counts).max(axis=2)
    precision, recall = rand_precision_recall(counts[:, 1:])
    n_duplicates = (of_slots == "duplicate").sum(axis=1)
    return {
        **{f"objects_{name}": np.where(of_objects == "", np.nan, of_objects == name) for name in OBJECT_OUTCOMES},
        **{f"slots_{name}": (of_slots == name).astype(float) for name in SLOT_OUTCOMES},
        COLLAPSED: (n_duplicates >= max(slots.shape[1] - 1, 1)).astype(float),
        "fg_ari_precision": precision,
        "fg_ari_recall": recall,
        **{f"mbo_{size}": np.where(sizes == size, best_iou, np.nan) for size in SIZES},
    }
