"""Figures of example images and how the slots divide them: reconstructions, clips and attention.

Each is a sheet of tiles for one model. Its CSV file says which images it shows.

The pictures come packed in tables of the results, a `View`. A series is one model under one training strategy, and a
task pair, Ei/Tj, is task i's images under the checkpoint after task j. Each figure is yielded as a `Display`, which
holds its panels, its rows of data and its caption.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb

from slotlens.analyses.results import unpack_picture
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, choose_panels
from slotlens.reports.figures.plotting.image_sheet import BLANK_TILE, ImageRow, pad_to_square, sheet_panels
from slotlens.reports.figures.plotting.tinting import (
    UNOWNED_GREY,
    overlay,
    tint_attention,
)
from slotlens.reports.methods.columns import is_scored_on_attention
from slotlens.reports.series import Series
from slotlens.reports.style.palette import nth_colour
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair

MAX_IMAGES = 7
TILE_INCHES = 0.66
CLIP_TILE_INCHES = 0.8
MIN_ATTENTION_TILE_INCHES, MAX_ATTENTION_TILE_INCHES = 0.45, 1.7
ATTENTION_HEIGHT = 2.8
ID_COLUMNS = ["model", "strategy", "seed", "task_pair", "image"]
RECONSTRUCTION_PANELS = {"Image": "image", "Reconstruction": "reconstruction", "Masks": "masks"}
"""A style file picks columns by these names, and all the slots' by `slots`."""


def first_seed_series(view: View) -> Iterator[list[Series]]:
    """Yield, for each model, the series that have its first seed."""
    for model in dict.fromkeys(series.model for series in view.series):
        group = [series for series in view.series if series.model == model]
        yield [series for series in group if series.seeds[0] == group[0].seeds[0]]


def shown_examples(examples: pd.DataFrame) -> pd.DataFrame:
    """Keep the examples that figures show: the first images of the first and last task, at the end checkpoints."""
    pairs = [TaskPair.parse(pair) for pair in examples["task_pair"]]
    task = pd.Series([pair.evaluated for pair in pairs], examples.index)
    trained = pd.Series([pair.trained for pair in pairs], examples.index)
    series = [examples["model"], examples["strategy"]]
    is_end_task = (task == task.groupby(series).transform("min")) | (task == task.max())
    same_images = trained.groupby([*series, task])
    is_end_checkpoint = (trained == same_images.transform("min")) | (trained == same_images.transform("max"))
    return examples[is_end_task & is_end_checkpoint & (examples["image"] < MAX_IMAGES)]


def _examples_by_checkpoint(view: View, group: list[Series]) -> dict[str, pd.DataFrame]:
    """Return the examples of each strategy's first and last checkpoint on the first task.

    The key is the row's label. A checkpoint that strategies share appears once.
    """
    labelled: dict[str, tuple[str, pd.DataFrame]] = {}
    for series in group:
        examples = view.rows("examples", series)
        pairs = sorted(map(TaskPair.parse, set(examples.get("task_pair", ()))))
        evaluated = min((pair.evaluated for pair in pairs), default=0)
        same_images = [pair for pair in pairs if pair.evaluated == evaluated]
        for pair in same_images[:1] + same_images[-1:]:
            rows = examples[examples["task_pair"] == str(pair)]
            if not view.has_tasks:  # methods may share their weights
                labelled[series.label] = series.label, rows
                continue
            checkpoint = rows["checkpoint"].iloc[0]
            label = view.names.custom_values("task_pair").get(str(pair)) or f"After task {pair.trained}"
            if checkpoint not in labelled and len(group) > 1:
                label += f", {series.strategy_label}"
            labelled[checkpoint] = label, rows
    return dict(labelled.values())


def _not_shown(view: View, group: list[Series], shown: dict[str, pd.DataFrame]) -> str:
    """Return the sentence that names the model's series of which the figure has no row."""
    strategies = {rows["strategy"].iloc[0] for rows in shown.values()}
    others = [series for series in view.series if series.model == group[0].model and series.strategy not in strategies]
    return f"Not shown: {'; '.join(series.label for series in others)}." if others else ""


def reconstructions(view: View) -> Iterator[Display]:
    """Draw the image, reconstruction, masks and each slot, for checkpoints run on the first task's images."""
    for group in first_seed_series(view):
        checkpoints = _examples_by_checkpoint(view, group)
        if not checkpoints:
            continue
        n_images = max(1, min(*map(len, checkpoints.values()), 6 // len(checkpoints), 3))
        labels, examples = [], []
        for image in next(iter(checkpoints.values()))["image"][:n_images]:
            for label, rows in checkpoints.items():
                labels.append(label if len(checkpoints) > 1 else f"Image {image}")
                examples.append(rows[rows["image"] == image].iloc[0])
        data = pd.DataFrame(examples)[ID_COLUMNS]

        tiles = [_reconstruction_tiles(example, examples[0]["objects"]) for example in examples]
        all_headers = list(tiles[0])
        # The chosen columns all lie on one Axes, so `Results.plot` draws them all.
        chosen = choose_panels(replace(view.style, max_panels=None), [*RECONSTRUCTION_PANELS.values(), "slots"])
        headers = [header for name in chosen for header in all_headers if _panel_of(header) == name] or all_headers
        sheet = [
            ImageRow(label, {header: row[header] for header in headers if header in row})
            for label, row in zip(labels, tiles, strict=True)
        ]
        panels, grid = sheet_panels(view.style, sheet, TILE_INCHES, group_size=len(checkpoints))
        caption = _reconstructions_caption(view, group[0], data, headers, "Reconstruction" in all_headers)
        caption = sentences(caption, _not_shown(view, group, checkpoints))
        yield Display(view.style, data, panels, grid, caption, suffix=group[0].model_slug)


def _panel_of(header: str) -> str:
    return RECONSTRUCTION_PANELS.get(header, "slots")


def _reconstruction_tiles(example: pd.Series, n_objects: int) -> dict[str, np.ndarray]:
    """Return an example's tiles by their headers. The first `n_objects` slots are headed as objects."""
    tiles = {"Image": unpack_picture(example["pixels"]) / 255}
    if isinstance(example["reconstruction"], bytes):
        tiles["Reconstruction"] = unpack_picture(example["reconstruction"]) / 255
    if not isinstance(example["masks"], bytes):
        return tiles
    masks = unpack_picture(example["masks"]) / 255
    n_coloured = example["objects"] or len(masks)
    colours = [to_rgb(nth_colour(slot)) if slot < n_coloured else (UNOWNED_GREY,) * 3 for slot in range(len(masks))]
    image = tiles.get("Reconstruction", tiles["Image"])
    tiles["Masks"] = np.array(colours)[masks.argmax(axis=0)]
    for slot, mask in enumerate(masks):
        header = f"{'Object' if slot < n_objects else 'Slot'} {slot + 1}"
        tiles[header] = mask[..., None] * image + (1 - mask[..., None]) * UNOWNED_GREY
    return tiles


def _reconstructions_caption(
    view: View, series: Series, data: pd.DataFrame, headers: list[str], has_reconstruction: bool
) -> str:
    task = TaskPair.parse(data["task_pair"].iloc[0]).evaluated
    panels = set(map(_panel_of, headers))
    masks_are_attention = is_scored_on_attention(view, series)
    slots = f"A slot's column shows the {'reconstruction' if has_reconstruction else 'image'} under its soft mask."
    order = captions.details("In pictures of single slots, they are ordered by their matched object, the rest last.")
    return sentences(
        f"What {view.names.model(series.model)} makes of the first evaluation images{_of_task(view, task)}.",
        "The model's masks are its attention." if masks_are_attention and panels & {"masks", "slots"} else "",
        "Masks: the winning slot at each pixel." if "masks" in panels else "",
        slots if "slots" in panels else "",
        order if "Object 1" in headers else "",
        captions.seed(data),
        captions.setting(view, slots=False),
    )


def _of_task(view: View, task: int) -> str:
    return f" of task {task}" if view.has_tasks else ""


def clips(view: View) -> Iterator[Display]:
    """Draw strips of frames, from the last checkpoint on the first task, to show if a slot stays with one thing."""
    if "video" not in view.results.table("clip_examples"):
        return
    for series, *_ in first_seed_series(view):
        examples = view.rows("clip_examples", series)
        if examples.empty:
            continue
        choose_panels(view.style, ["clips"])  # refuses any other name
        pair = min(map(TaskPair.parse, examples["task_pair"]), key=lambda pair: (pair.evaluated, -pair.trained))
        examples = examples[examples["task_pair"] == str(pair)]
        data = examples[["model", "strategy", "seed", "task_pair", "video", "frame"]]
        sheet = _clip_rows(examples)
        panels, grid = sheet_panels(view.style, sheet, CLIP_TILE_INCHES, group_size=2, has_headers=False)
        caption = sentences(_clips_caption(view, series, data), _not_shown(view, [series], {"": examples}))
        yield Display(view.style, data, panels, grid, caption, suffix=series.model_slug)


def _clip_rows(examples: pd.DataFrame) -> list[ImageRow]:
    """Return two rows for each clip: its frames, and the same frames tinted by slot."""
    by_clip = examples.groupby("video", sort=False)
    columns = [str(column) for column in range(by_clip.size().max())]
    sheet = []
    for video, frames in by_clip:
        images, tinted = dict.fromkeys(columns, BLANK_TILE), dict.fromkeys(columns, BLANK_TILE)
        for column, (pixels, slots) in zip(columns, frames[["pixels", "slots"]].to_numpy(), strict=False):
            image = unpack_picture(pixels) / 255
            images[column] = pad_to_square(image)
            tinted[column] = pad_to_square(overlay(image, unpack_picture(slots).astype(int) + 1))
        sheet += [
            ImageRow(f"Clip {video}" if str(video).isdecimal() else str(video), images),
            ImageRow("Slots", tinted),
        ]
    return sheet


def _clips_caption(view: View, series: Series, data: pd.DataFrame) -> str:
    return sentences(
        f"What {view.names.model(series.model)} makes of the first clips{view.at(data['task_pair'].iloc[0])}.",
        "Below evenly spaced frames, each pixel has the colour of its winning slot, which keeps it throughout.",
        captions.seed(data),
        captions.setting(view, slots=False),
    )


def attention_iterations(view: View) -> Iterator[Display]:
    """Draw the slots' attention at each iteration, for each model's first series. Its one panel is a task pair."""
    examples = view.results.table("examples")
    if "attention" not in examples:
        return
    examples = shown_examples(examples.reset_index(drop=True)).dropna(subset="attention")
    for series, *_ in first_seed_series(view):
        rows = examples[(examples["model"] == series.model) & (examples["strategy"] == series.strategy)]
        if rows.empty:
            continue
        pair = choose_panels(view.style, list(rows["task_pair"].unique()))[0]
        rows = rows[rows["task_pair"] == pair]
        n_iterations = unpack_picture(rows["attention"].iloc[0]).shape[1]
        n_shown = min(n_iterations, max(int(view.style.width / MIN_ATTENTION_TILE_INCHES) - 1, 2))
        iterations = np.linspace(0, n_iterations - 1, n_shown).round().astype(int)
        # Few iterations get large tiles that fill the width, and so fewer images.
        side = min(view.style.width / (n_shown + 1), MAX_ATTENTION_TILE_INCHES)
        rows = rows.head(max(2, int(ATTENTION_HEIGHT / side)))
        sheet = [ImageRow("", _attention_tiles(example, iterations)) for _, example in rows.iterrows()]
        panels, grid = sheet_panels(view.style, sheet, side)
        data = rows[ID_COLUMNS]
        caption = _attention_caption(view, series, data, n_shown, n_iterations)
        yield Display(view.style, data, panels, grid, caption, suffix=series.model_slug)


def _attention_tiles(example: pd.Series, iterations: np.ndarray) -> dict[str, np.ndarray]:
    winners, margins = unpack_picture(example["attention"])
    tiles = {"Image": unpack_picture(example["pixels"]) / 255}
    for iteration in iterations:
        tiles[f"Iteration {iteration + 1}"] = tint_attention(winners[iteration], margins[iteration], example["objects"])
    return tiles


def _attention_caption(view: View, series: Series, data: pd.DataFrame, n_shown: int, n_iterations: int) -> str:
    pair = captions.in_brackets(view, data["task_pair"].iloc[0])
    return sentences(
        f"{series.label}: attention on the first evaluation images{pair},",
        f"at {'each' if n_shown == n_iterations else n_shown} of its {n_iterations} iterations.",
        "A pixel has the colour of the slot that attends to it most, and is white where all slots attend alike.",
        captions.seed(data),
        captions.setting(view, slots=False),
    )
