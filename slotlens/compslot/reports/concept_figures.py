"""These figures look into the concept module. Each shows one seed, since seeds differ in their class order."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Series
from slotlens.reports.figures.curves import task_axis
from slotlens.reports.figures.parts import Legend, ReportFigure, even_columns, line_key, panel_grid, wrap
from slotlens.reports.style import SMALLEST_TEXT, nth_colour, nth_marker
from slotlens.reports.view import View
from slotlens.store.results import PAPER, unpack_picture
from slotlens.store.schema import file_safe

MOST_MATRICES = 6
STABILITY_PANELS = {PAPER: "Mean slots", "centred": "Centred mean slots"}
PAIRS = {"same_concept": "Same concept", "other_concepts": "Other concepts"}
PRIMITIVE = "An image's primitive is the weighted sum of its slots that the concept module selects."
UNSELECTED_BRIGHTNESS = 0.15


def stability(view: View) -> Iterator[ReportFigure]:
    """Draw whether a concept's mean slot stays nearer to its first self than to the other concepts'."""
    for series, table in _first_seeds(view, "stability"):
        snapshots = list(table["snapshot"].unique())
        if len(snapshots) < 2:
            continue
        variants = view.panels(list(STABILITY_PANELS))
        looks = {by: {"color": view.style.colour(place), "marker": nth_marker(place)} for place, by in enumerate(PAIRS)}
        keys = [(line_key(looks[by]["color"], marker=looks[by]["marker"]), name) for by, name in PAIRS.items()]
        legend = Legend(keys, view.style.width)
        figure, panels = panel_grid(view.style, len(variants), len(variants), 1.7, legend, sharey=True)
        tasks = [int(snapshot.removeprefix("T")) for snapshot in snapshots]
        for axes, variant in zip(panels, variants, strict=True):
            for by, look in looks.items():
                cosines = table[table["variant"] == variant].pivot(index="snapshot", columns="concept", values=by)
                cosines = cosines.loc[snapshots].astype(float)
                axes.plot(tasks, cosines.to_numpy(), color=look["color"], alpha=0.3, linewidth=0.4)
                axes.plot(tasks, cosines.mean(axis=1).to_numpy(), color=look["color"], marker=look["marker"])
            task_axis(axes, tasks)
            axes.set_title(STABILITY_PANELS[variant])
            axes.grid(axis="y")
        panels[0].set_ylabel("Cosine")
        caption = sentences(
            f"{series.label}: the cosine of each concept's mean slot after task {tasks[0]} to its own mean slot after "
            "each task, and on average to those of the other concepts.",
            f"Thin lines are the {table['concept'].nunique()} concepts, and thick lines their mean.",
            "Centred: after the mean over concepts is subtracted." if "centred" in variants else "",
        )
        yield ReportFigure(
            figure, table, sentences(caption, _seed(table), captions.setting(view)), file_safe(series.model)
        )


def class_similarity(view: View) -> Iterator[ReportFigure]:
    """Primitives are drawn beside the first learners' logits."""
    found = [
        (f"Primitives: {series.label}" if owner is view else f"Logits: {series.label}", table)
        for owner in (view, view.learners)
        for series, table in list(_first_seeds(owner, "class_cosines"))[: 1 if owner is view else None]
    ]
    found = [(title, table) for title, table in found if table["seed"].iloc[0] == found[0][1]["seed"].iloc[0]]
    if not (found := found[:MOST_MATRICES]):
        return
    columns = even_columns(len(found), 2 if view.style.is_narrow else 3)
    side = min(view.style.width / columns, 2.6)
    figure, panels = panel_grid(view.style, len(found), columns, side - 0.1)
    for axes, (title, table) in zip(panels, found, strict=True):
        matrix = table.pivot(index="first", columns="second", values="cosine").to_numpy(dtype=float)
        picture = axes.imshow(matrix, cmap="viridis", interpolation="nearest")
        figure.colorbar(picture, ax=axes, shrink=0.7, pad=0.03, ticks=MaxNLocator(4))
        axes.set(xticks=[], yticks=[], title=wrap(title, side - 0.3), xlabel="Class", ylabel="Class")
    opening = (
        "Colour gives the mean cosine between the images of each two classes, after the last task. Classes are "
        "in the order of their names, so those with the same first concept are adjacent. Each panel has its own scale."
    )
    data = pd.concat(table for _, table in found)
    yield ReportFigure(figure, data, sentences(opening, PRIMITIVE if view.series else "", _seed(data)))


def selection(view: View) -> Iterator[ReportFigure]:
    for series, table in _first_seeds(view, "selections"):
        shown = table.sort_values("image", kind="stable").head(4 if view.style.is_narrow else 8)
        side = (view.style.width - 0.2) / max(len(shown), 4)
        figure, panels = panel_grid(view.style, 3 * len(shown), len(shown), side + 0.1)
        for column, (_, example) in enumerate(shown.iterrows()):
            tiles = _tiles(*(unpack_picture(example[name]) for name in ("pixels", "masks", "weights")))
            for axes, (name, tile) in zip(panels[column :: len(shown)], tiles.items(), strict=True):
                axes.imshow(tile, interpolation="nearest")
                axes.set(xticks=[], yticks=[], frame_on=False, ylabel="" if column else name)
            title = "\n".join(wrap(part, side, SMALLEST_TEXT) for part in example["name"].split("+"))
            panels[column].set_title(title, size=SMALLEST_TEXT)
        opening = (
            f"{series.label}, after the last task: the first evaluation images, the slot that wins each place, and "
            "what the primitive is made of. A place is as bright as the attention on it times the size of each slot's "
            "selection weight, relative to the brightest."
        )
        data = shown[["model", "seed", "task_pair", "image", "name"]]
        yield ReportFigure(
            figure, data, sentences(opening, PRIMITIVE, _seed(table), captions.setting(view)), file_safe(series.model)
        )


def _tiles(pixels: np.ndarray, masks: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    image, colours = pixels / 255, np.array([to_rgb(nth_colour(slot)) for slot in range(len(masks))])
    selected = np.tensordot(np.abs(weights), masks, axes=1)[..., None]
    light = selected / max(selected.max(), 1e-12)
    # An empty cell is black, so a tint shows where one is selected.
    lit = image * (UNSELECTED_BRIGHTNESS + (1 - UNSELECTED_BRIGHTNESS) * light) * (1 - 0.25 * light) + 0.25 * light
    return {"Image": image, "Slots": 0.35 * image + 0.65 * colours[masks.argmax(axis=0)], "Selected": lit.clip(0, 1)}


def _first_seeds(view: View, name: str) -> Iterator[tuple[Series, pd.DataFrame]]:
    for series in view.series:
        if len(rows := view.rows(name, series)):
            yield series, rows[rows["seed"] == rows["seed"].iloc[0]]


def _seed(table: pd.DataFrame) -> str:
    return f"Seed {table['seed'].iloc[0]}."
