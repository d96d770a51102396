"""Image, reconstruction, masks and each slot, at each checkpoint that saw the first task's images."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb

from slotlens.reports.figures.parts import LINE_HEIGHT, Plate, wrap
from slotlens.reports.style import SMALLEST_TEXT, nth_colour
from slotlens.reports.view import Series, View, sentences
from slotlens.store.results import unpack_picture
from slotlens.store.schema import file_safe
from slotlens.task_pairs import TaskPair

GAP = 0.06
"""Between tiles, as a share of a tile."""
LABEL_WIDTH = 0.7
UNOWNED = 0.85
"""The grey of pixels outside a slot's mask."""


def draw(view: View) -> Iterator[Plate]:
    for model in dict.fromkeys(series.model for series in view.series):
        lines = [series for series in view.series if series.model == model]
        lines = [series for series in lines if series.seeds[0] == lines[0].seeds[0]]  # rows must show one run
        if stages := _stages(view, lines):
            yield _plate(view, stages, lines)


def _stages(view: View, lines: list[Series]) -> dict[str, pd.DataFrame]:
    """The first and last checkpoint of each strategy, by the row's label. A shared one appears once."""
    stages: dict[str, tuple[str, pd.DataFrame]] = {}
    for series in lines:
        examples = view.rows("examples", series)
        pairs = sorted(map(TaskPair.parse, set(examples.get("task_pair", ()))))
        same_images = [str(pair) for pair in pairs if pair.evaluated == min(each.evaluated for each in pairs)]
        for pair in same_images[:1] + same_images[-1:]:
            rows = examples[examples["task_pair"] == pair]
            checkpoint = rows["checkpoint"].iloc[0]
            stages[checkpoint] = (
                pair if checkpoint in stages or len(lines) == 1 else f"{pair}, {series.strategy_label}",
                rows,
            )
    return dict(stages.values())


def _plate(view: View, stages: dict[str, pd.DataFrame], series: list[Series]) -> Plate:
    first = next(iter(stages.values()))
    images = list(first["image"][: max(1, min(*(len(rows) for rows in stages.values()), 6 // len(stages), 3))])
    lines = [(label, rows[rows["image"] == image].iloc[0]) for image in images for label, rows in stages.items()]
    tiles = [_tiles(example, lines[0][1]["objects"]) for _, example in lines]
    headers, columns = list(tiles[0]), len(tiles[0])

    width = view.style.width
    side = min((width - LABEL_WIDTH - 0.05) / (columns * (1 + GAP)), 0.62)
    tops = [row * (1 + GAP) + 2 * GAP * (row // len(stages)) for row in range(len(lines))]
    height = (tops[-1] + 1) * side + LINE_HEIGHT + 0.08
    figure = view.style.canvas(height)
    figure.set_layout_engine("none")
    # One unit of data is one tile, over the whole page.
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    for top, (label, _), row in zip(tops, lines, tiles, strict=True):
        axes.text(
            -2 * GAP,
            top + 0.5,
            wrap(label, LABEL_WIDTH - 0.1, SMALLEST_TEXT),
            ha="right",
            va="center",
            size=SMALLEST_TEXT,
        )
        for column, tile in enumerate(row.get(header, np.ones((1, 1, 3))) for header in headers):
            left = column * (1 + GAP)
            axes.imshow(tile, extent=(left, left + 1, top + 1, top), interpolation="nearest", aspect="auto")
    for column, header in enumerate(headers):
        axes.text(column * (1 + GAP) + 0.5, -GAP, header, ha="center", va="bottom", size=SMALLEST_TEXT)
    left = -(width + LABEL_WIDTH - columns * (1 + GAP) * side) / 2 / side
    bottom = tops[-1] + 1 + 0.03 / side
    axes.set(xlim=(left, left + width / side), ylim=(bottom, bottom - height / side))

    data = pd.DataFrame([example for _, example in lines])[["model", "strategy", "seed", "task_pair", "image"]]
    caption = sentences(
        f"{'; '.join(each.label for each in series)}.",
        "The first evaluation images"
        + ", with the reconstruction" * ("Output" in headers)
        + f", the winning slot at each pixel, and the {'reconstruction' if 'Output' in headers else 'image'} under "
        "each slot's soft mask" * ("Masks" in headers) + ".",
        "Slots are ordered by their matched object." * ("Obj. 1" in headers),
        f"Seed {data['seed'].iloc[0]}.",
        view.setting,
    )
    return Plate(figure, data, caption, file_safe(series[0].model))


def _tiles(example: pd.Series, objects: int) -> dict[str, np.ndarray]:
    """By column header; each (height, width, 3) in [0, 1]. The first `objects` slots are headed as objects."""
    names = ("pixels", "reconstruction", "masks")
    pictures = {name: unpack_picture(example[name]) / 255 for name in names if isinstance(example[name], bytes)}
    tiles = {"Image": pictures["pixels"]} | (
        {"Output": pictures["reconstruction"]} if "reconstruction" in pictures else {}
    )
    if (masks := pictures.get("masks")) is None:
        return tiles
    coloured = example["objects"] or len(masks)
    colours = [to_rgb(nth_colour(slot)) if slot < coloured else (UNOWNED,) * 3 for slot in range(len(masks))]
    shown = tiles.get("Output", tiles["Image"])
    tiles["Masks"] = np.array(colours)[masks.argmax(axis=0)]
    for slot, mask in enumerate(masks):
        header = f"{'Obj.' if slot < objects else 'Slot'} {slot + 1}"
        tiles[header] = mask[..., None] * shown + (1 - mask[..., None]) * UNOWNED
    return tiles
