"""The figure of the images that show each failure most plainly: objects that are merged, split, loose or missed.

Each series (a model under a strategy) gets a sheet with a row for each failure that it has.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from slotlens._utils.outcomes import FAILURES
from slotlens.analyses.columns import LINEAGE
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display
from slotlens.reports.figures.plotting.image_sheet import ImageRow, pad_to_square, sheet_panels
from slotlens.reports.figures.plotting.tinting import match_regions, tint_regions
from slotlens.reports.series import Series
from slotlens.reports.text import capitalise
from slotlens.reports.view import View
from slotlens.store.pictures import decode_image, decode_mask

TILE_INCHES = 0.9
OTHER_OBJECTS = -2
"""The region that `tint_regions` draws in light grey."""
CSV_COLUMNS = [*LINEAGE, "task_pair", "outcome", "image", "source", "failed_objects", "objects"]


def worst_cases(view: View) -> Iterator[Display]:
    """Show the worst images for each failure: the true objects that failed, beside the model's masks."""
    for series in view.series:
        cases = view.rows("worst_cases", series)
        if cases.empty:
            continue
        cases = cases.groupby("outcome").head(2) if view.style.is_narrow else cases
        sheet = [_row(str(failure), rows) for failure, rows in cases.groupby("outcome", sort=False)]
        sheet.sort(key=lambda row: -len(row.tiles))  # the first row sets the columns
        panels, grid = sheet_panels(view.style, sheet, TILE_INCHES)
        suffix = series.slug if series.strategy_label else series.model_slug
        yield Display(view.style, cases[CSV_COLUMNS], panels, grid, _caption(view, series, cases), suffix=suffix)


def _row(failure: str, cases: pd.DataFrame) -> ImageRow:
    tiles, notes = {}, {}
    for rank, case in enumerate(cases.to_dict("records"), start=1):
        left, right, source = f"Truth {rank}", f"Slots {rank}", case["source"]
        image, truth = decode_image(case["pixels"]) / 255, decode_mask(case["truth"])
        failed = np.where(decode_mask(case["has_failed"]), truth, np.where(truth > 0, OTHER_OBJECTS, 0))
        predicted = match_regions(decode_mask(case["predicted"]), truth)
        tiles[left] = pad_to_square(tint_regions(image, failed, is_void=truth < 0))
        tiles[right] = pad_to_square(tint_regions(image, predicted))
        notes[left] = [f"Image {source}" if source.isdigit() else source]
        notes[right] = [f"{case['failed_objects']} of {case['objects']} {failure}"]
    return ImageRow(capitalise(failure), tiles, notes)


def _caption(view: View, series: Series, cases: pd.DataFrame) -> str:
    pair = captions.in_brackets(view, cases["task_pair"].iloc[0])
    return sentences(
        f"The worst cases of each failure of {series.label}{pair}. True objects are in colour if they failed in "
        "that way. A slot has the colour of its matched object, or else a grey.",
        captions.details(
            "The worst cases of a failure are the images in which it costs the most area.",
            view.results.measures[f"objects_{FAILURES[0]}"].caption,
        ),
        captions.seed(cases),
        captions.setting(view, slots=False),
    )
