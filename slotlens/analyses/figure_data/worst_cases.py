"""The images that show each kind of failure most plainly: objects that are merged, split, loose or missed.

They come from the task pair (one task's images, seen by one checkpoint) in which the fewest objects are found. Each
becomes a row of the table `worst_cases`, with its picture and masks in cells as image files.
"""

import numpy as np
import pandas as pd

from slotlens._utils.outcomes import FAILURES
from slotlens.analyses.context import AnalysisContext
from slotlens.analyses.measures.diagnosis import diagnosed_tables
from slotlens.measures.outcomes import object_outcomes
from slotlens.measures.segmentation import overlaps
from slotlens.store.cache import Tables
from slotlens.store.pictures import Pictures, encode_image, encode_mask, number_objects

N_CASES = 3


def analyse_worst_cases(context: AnalysisContext) -> Tables:
    """Rank the images, for each failure, by the sum over its objects of area times (1 - best IoU)."""
    tables = {pair: diagnosed_tables(extraction) for pair, extraction in context.extractions.items()}
    diagnosed = [(pair, table, object_outcomes(table.counts)) for pair, table in tables.items() if table is not None]
    if not diagnosed:
        return {}
    pair, table, outcomes = min(diagnosed, key=lambda entry: (entry[2] == "found").sum() / (entry[2] != "").sum())
    if (pictures := Pictures.of(context.extractions[pair])) is None:
        return {}
    areas = table.counts[:, 1:].sum(axis=2) / table.counts.sum(axis=(1, 2))[:, None].clip(1)
    losses = areas * (1 - overlaps(table.counts).max(axis=2))
    cases = []
    for failure in FAILURES:
        has_failed = outcomes == failure
        loss = (losses * has_failed).sum(axis=1)
        for image in np.argsort(-loss, kind="stable")[: min(N_CASES, np.count_nonzero(loss))].tolist():
            truth, predicted = pictures.truth(image), pictures.predicted(image)
            assert truth is not None  # the tables were counted from these masks
            assert predicted is not None
            cases.append(
                {
                    "task_pair": str(pair),
                    "outcome": failure,
                    "image": image,
                    "source": pictures.sources[image],
                    "failed_objects": int(has_failed[image].sum()),
                    "objects": int((outcomes[image] != "").sum()),
                    "pixels": encode_image(pictures.pixels(image)),
                    "truth": encode_mask(number_objects(truth)),
                    "has_failed": encode_mask(np.isin(truth, table.ids[image, 1:][has_failed[image]]).astype(int)),
                    "predicted": encode_mask(predicted),
                }
            )
    return {"worst_cases": pd.DataFrame(cases)} if cases else {}
