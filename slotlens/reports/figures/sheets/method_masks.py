"""The figure `masks`: images, their true objects, and each method's slots in the colours of those objects.

A method is a series: one model under one training strategy. `mask_selection` chooses the seeds and the images from a
`View`, the analysed results, and each `Display` holds one sheet of tiles with its rows of data and its caption.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from slotlens.analyses.results import MASKS
from slotlens.errors import SlotlensError
from slotlens.reports.captions import details, sentences
from slotlens.reports.figures.display import Display, choose_panels
from slotlens.reports.figures.plotting.fitting import even_columns
from slotlens.reports.figures.plotting.image_sheet import GAP, ImageRow, pad_to_square, sheet_panels
from slotlens.reports.figures.plotting.tinting import match_regions, tint_regions
from slotlens.reports.figures.sheets.mask_selection import NAMED, Selection, select_masks
from slotlens.reports.methods.columns import is_scored_on_attention
from slotlens.reports.names import data_name
from slotlens.reports.series import Series
from slotlens.reports.text import join_words
from slotlens.reports.view import View
from slotlens.store.pictures import decode_image, decode_mask, number_objects, resize_nearest
from slotlens.task_pairs import TaskPair

TILE_INCHES = 0.64
MIN_TILE_INCHES, MAX_TILE_INCHES = 0.36, 1.1
LABEL_INCHES = 0.6
MAX_HEIGHT_INCHES = 7
"""Many methods get smaller tiles, and more of them, so that the figure and its caption fit a page."""
MAX_LISTED_SEEDS = 3
"""The seeds of more methods go to the appendix."""
SCORE_NAMES = {"mbo": "mBO", "mse": "MSE"}
DATA_COLUMNS = ["model", "strategy", "seed", "task_pair", "image", "source", "mbo", "mse"]


def masks(view: View) -> Iterator[Display]:
    """Draw a row for each method and a column for each image. Methods that saw other images get another figure."""
    selections = list(select_masks(view))
    for number, selection in enumerate(selections, 1):
        choose_panels(view.style, [MASKS])  # refuses any other name
        room = (view.style.width - LABEL_INCHES) / (1 + GAP)
        height = view.style.choices.height or MAX_HEIGHT_INCHES
        side = np.clip(height / (1 + GAP) / (len(selection.rows) + 2), MIN_TILE_INCHES, TILE_INCHES)
        keys = selection.shown(max(1, round(room / side)))
        _check_saved(selection, keys)
        if selection.pick == "sample":
            keys = sorted(keys, key=lambda key: _pair(selection, key).evaluated)
        n_columns = even_columns(len(keys), max(round(room / side), int(room / MIN_TILE_INCHES)))
        blocks = [_rows(view, selection, keys[start : start + n_columns]) for start in range(0, len(keys), n_columns)]
        sheet = [row for block in blocks for row in block]
        panels, grid = sheet_panels(view.style, sheet, MAX_TILE_INCHES, group_size=len(blocks[0]), has_headers=False)
        data = pd.concat([rows.loc[keys, DATA_COLUMNS] for rows in selection.rows.values()], ignore_index=True)
        caption = _caption(view, selection, keys, selections)
        yield Display(view.style, data, panels, grid, caption, suffix=str(number) if number > 1 else "")


def _check_saved(selection: Selection, keys: Sequence[str]) -> None:
    for key in keys:
        masks_are_missing = (pd.isna(rows["predicted"][key]) for rows in selection.rows.values())
        if key not in selection.images.index or any(masks_are_missing):
            source = next(iter(selection.rows.values()))["source"][key]
            raise SlotlensError(
                f"This report's folder keeps the pictures of only a few images, and not of {source}. Draw this choice "
                "from the store."
            )


def _pair(selection: Selection, key: str) -> TaskPair:
    return TaskPair.parse(next(iter(selection.rows.values()))["task_pair"][key])


def _checkpoints(selection: Selection) -> dict[Series, int]:
    return {series: TaskPair.parse(rows["task_pair"].iloc[0]).trained for series, rows in selection.rows.items()}


def _rows(view: View, selection: Selection, keys: Sequence[str]) -> list[ImageRow]:
    """Return the rows of tiles for some images. Their columns are numbered, so that blocks of them line up."""
    checkpoints = _checkpoints(selection)
    labels = ["Image", *(["Ground truth"] if _has_truth(selection) else [])]
    for series, trained in checkpoints.items():
        labels.append(series.label + (f", after task {trained}" if len(set(checkpoints.values())) > 1 else ""))
    columns = {str(index): _tiles(selection, key) for index, key in enumerate(keys)}
    rows = [
        ImageRow(label, {column: pad_to_square(tiles[row]) for column, tiles in columns.items()})
        for row, label in enumerate(labels)
    ]
    if view.has_tasks and next(iter(selection.rows.values()))["task_pair"].nunique() > 1:
        notes = {str(index): [f"Task {_pair(selection, key).evaluated}"] for index, key in enumerate(keys)}
        rows[-1] = rows[-1]._replace(notes=notes)
    return rows


def _has_truth(selection: Selection) -> bool:
    return bool(selection.images["truth"].notna().any())


def _tiles(selection: Selection, key: str) -> list[np.ndarray]:
    """Return one image, its true objects if there are any, and each method's slots."""
    image = decode_image(selection.images["pixels"][key]) / 255
    predicted = [
        resize_nearest(decode_mask(rows["predicted"][key]), image.shape[:2]) for rows in selection.rows.values()
    ]
    if not _has_truth(selection):
        reference = number_objects(predicted[0] + 1)
        return [
            image,
            *(tint_regions(image, _all_coloured(match_regions(slots, reference), reference)) for slots in predicted),
        ]
    truth = decode_mask(selection.images["truth"][key])
    if not selection.images["clip"][key]:  # in a clip, an object keeps its number, and so its colour
        truth = number_objects(truth)
    regions = [truth.clip(0), *(match_regions(slots, truth) for slots in predicted)]
    return [image, tint_regions(image, regions[0], truth < 0), *(tint_regions(image, ids) for ids in regions[1:])]


def _all_coloured(regions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Give the unmatched slots numbers beyond those of the reference."""
    return np.where(regions < 0, reference.max() - regions, regions)


def _caption(view: View, selection: Selection, keys: Sequence[str], selections: Sequence[Selection]) -> str:
    lineages = pd.concat([view.rows("lineages", series) for series in selection.rows])
    data = view.results.dataset or join_words(list(map(data_name, lineages["data"].unique())))
    checkpoints = set(_checkpoints(selection).values())
    when = f", after task {checkpoints.pop()}" if view.has_tasks and len(checkpoints) == 1 else ""
    by_attention = [series.label for series in selection.rows if is_scored_on_attention(view, series)]
    elsewhere = [series.label for other in selections if other is not selection for series in other.rows]
    lacking = [series.label for series in view.series if not any(series in other.rows for other in selections)]
    return sentences(
        f"Predicted masks{'' if view.whole else f' on {data}'}{when}.",
        *_colour_sentences(selection, keys),
        _images_sentence(selection),
        _seeds_sentence(selection),
        f"The masks of {join_words(by_attention)} are those of the attention." if by_attention else "",
        f"Not shown, for lack of masks: {join_words(lacking)}." if lacking else "",
        f"Shown in another figure, for other images or true masks: {join_words(elsewhere)}." if elsewhere else "",
    )


def _colour_sentences(selection: Selection, keys: Sequence[str]) -> list[str]:
    if not _has_truth(selection):
        matching = " Slots that overlap most between methods share one." if len(selection.rows) > 1 else ""
        return [f"There are no true masks, and each slot has a colour.{matching}"]
    has_void = any((decode_mask(selection.images["truth"][key]) < 0).any() for key in keys)
    return [
        "A slot has the colour of the true object that it is matched to, and unmatched slots are grey.",
        "Hatched pixels are unlabelled." if has_void else "",
    ]


def _images_sentence(selection: Selection) -> str:
    rows = next(iter(selection.rows.values()))
    has_clips = bool((rows["clip"] != "").any())
    noun, score = "frames" if has_clips else "images", SCORE_NAMES.get(selection.score or "", "")
    average = "mean " if len(selection.rows) > 1 else ""
    among = f" of {len(rows):,}" + (", at most one per clip" if has_clips else "")
    rule = {
        NAMED: "were chosen by hand",
        "sample": f"are a seeded random sample from {len(rows):,}",
        "best": f"have the best {average}{score}{among}",
        "worst": f"have the worst {average}{score}{among}",
        "differ": f"are those where the methods' {score} differs most, out{among}",
    }[selection.pick]
    return f"The {noun} {rule}{', and each is matched on its own' if has_clips else ''}."


def _seeds_sentence(selection: Selection) -> str:
    score = SCORE_NAMES.get(selection.score or "", "")
    words = {"median": f"Median seed by {score}", NAMED: "Chosen seed", "first": "First seed", "only": "Only seed"}
    by_rule: dict[str, list[str]] = {}
    for series, rows in selection.rows.items():
        by_rule.setdefault(selection.seed_rules[series], []).append(f"{rows['seed'].iloc[0]} for {series.label}")
    if set(by_rule) == {"only"}:
        return "One seed."
    listed = [f"{words[rule]}: {'; '.join(seeds)}." for rule, seeds in by_rule.items()]
    if len(selection.rows) <= MAX_LISTED_SEEDS:
        return sentences(*listed)
    rules = f"{'; '.join(words[rule] for rule in by_rule)}."
    return sentences(rules, details(" ".join(["The seeds of the pictured masks are these.", *listed])))
