"""Figures that look into the concept module. Each shows one seed, since seeds differ in their class order.

The module is CompSLOT's Slot Attention, with a snapshot after each task, and a concept is a kind of object that its
slots should find. It teaches classifiers, the learners. From the analysed results, a `View` with a series for each
model and strategy, each figure's function yields `Display`s: the plotted numbers, the panels and the caption.
"""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from slotlens.analyses.columns import PAPER
from slotlens.analyses.results import unpack_picture
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.axis import set_task_axis
from slotlens.reports.figures.plotting.fitting import even_columns, wrap
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import Legend, line_handle
from slotlens.reports.series import Series
from slotlens.reports.style.palette import nth_marker
from slotlens.reports.style.style import MIN_FONT_SIZE
from slotlens.reports.text import format_number
from slotlens.reports.view import View

STABILITY_TITLES = {PAPER: "Mean slots", "centred": "Centred mean slots"}
STABILITY_CURVES = {"same_concept": "Same concept", "other_concepts": "Other concepts"}
MAX_MATRICES = 6
N_EXAMPLES = 4
MAX_TILE_INCHES = 0.9
PRIMITIVE_MEANING = "An image's primitive is the weighted sum of its slots that the concept module selects."


def stability(view: View) -> Iterator[Display]:
    """Show whether a concept's mean slot stays nearer to its first self than to the other concepts'."""
    for series, data in _first_seed_tables(view, "stability"):
        if data["snapshot"].nunique() < 2:
            continue
        variants = choose_panels(view.style, list(STABILITY_TITLES))
        marks = {curve: (view.style.colour(index), nth_marker(index)) for index, curve in enumerate(STABILITY_CURVES)}
        keys = [
            (line_handle(colour, marker=marker), STABILITY_CURVES[curve]) for curve, (colour, marker) in marks.items()
        ]
        panels = []
        for variant in variants:
            plot = partial(
                plot_stability, data[data["variant"] == variant], marks=marks, title=STABILITY_TITLES[variant]
            )
            panels.append(Panel(plot, shared_ylabel="Cosine"))
        yield Display(
            view.style,
            data,
            panels,
            grid=PanelGrid(len(variants), 1.7, sharey=True),
            caption=_stability_caption(view, series, data, variants),
            legend=Legend(keys, view.style.width),
            suffix=series.model_slug,
        )


def plot_stability(data: pd.DataFrame, ax: Axes, *, marks: Mapping[str, tuple[str, str]], title: str) -> None:
    """Draw a thin line for each concept and a thick one for their mean. `marks` has each curve's colour and marker."""
    snapshots = list(data["snapshot"].unique())
    tasks = [int(snapshot.removeprefix("T")) for snapshot in snapshots]
    for curve, (colour, marker) in marks.items():
        cosines = data.pivot(index="snapshot", columns="concept", values=curve).loc[snapshots].astype(float)
        ax.plot(tasks, cosines.to_numpy(), color=colour, alpha=0.3, linewidth=0.4)
        ax.plot(tasks, cosines.mean(axis=1).to_numpy(), color=colour, marker=marker)
    set_task_axis(ax, tasks)
    ax.set_title(title)
    ax.grid(axis="y")


def _stability_caption(view: View, series: Series, data: pd.DataFrame, variants: list[str]) -> str:
    first_task = data["snapshot"].iloc[0].removeprefix("T")
    return sentences(
        f"{series.label}: the cosine of each concept's mean slot after task {first_task} to its own mean slot after "
        "each task, and on average to those of the other concepts.",
        f"Thin lines are the {data['concept'].nunique()} concepts, and thick lines their mean.",
        captions.details("A centred cosine of concepts is taken after their mean is subtracted.")
        if "centred" in variants
        else "",
        captions.seed(data),
        captions.setting(view),
    )


def class_similarity(view: View) -> Iterator[Display]:
    """Draw the cosines between classes, of the first concept module's primitives and the first learners' logits."""
    matrices = [(f"Primitives: {series.label}", rows) for series, rows in _first_seed_tables(view, "class_cosines")[:1]]
    matrices += [
        (f"Logits: {series.label}", rows) for series, rows in _first_seed_tables(view.learners, "class_cosines")
    ]
    if not matrices:
        return
    seed = matrices[0][1]["seed"].iloc[0]
    matrices = [(title, rows) for title, rows in matrices if rows["seed"].iloc[0] == seed][:MAX_MATRICES]
    data = pd.concat(rows for _, rows in matrices)
    n_columns = even_columns(len(matrices), 2 if view.style.is_narrow else 3)
    side = min(view.style.width / n_columns, 2.6)
    panels = [Panel(partial(plot_class_cosines, rows, title=wrap(title, side - 0.3))) for title, rows in matrices]
    caption = _class_similarity_caption(view, data)
    yield Display(view.style, data, panels, PanelGrid(n_columns, side - 0.1), caption, is_divisible=False)


def plot_class_cosines(data: pd.DataFrame, ax: Axes, *, title: str) -> None:
    matrix = data.pivot(index="first", columns="second", values="cosine").to_numpy(dtype=float)
    image = ax.imshow(matrix, cmap="viridis", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, shrink=0.7, pad=0.03, ticks=MaxNLocator(4))
    ax.set(xticks=[], yticks=[], title=title, xlabel="Class", ylabel="Class")


def _class_similarity_caption(view: View, data: pd.DataFrame) -> str:
    return sentences(
        "Colour gives the mean cosine between the images of each two classes, after the last task. Classes are "
        "in the order of their names, so those with the same first concept are adjacent. Each panel has its own scale.",
        captions.details(PRIMITIVE_MEANING) if view.series else "",
        captions.seed(data),
    )


def selection(view: View) -> Iterator[Display]:
    """Show what each slot covers, with a row for each image, and the slots in the order of their selection weight."""
    for series, table in _first_seed_tables(view, "selections"):
        examples = table.sort_values("image", kind="stable").head(N_EXAMPLES)
        n_columns = 1 + len(unpack_picture(examples["masks"].iloc[0]))
        side = min((view.style.width - 0.1) / n_columns, MAX_TILE_INCHES)
        panels = []
        for _, example in examples.iterrows():
            pixels, masks, weights = (unpack_picture(example[name]) for name in ("pixels", "masks", "weights"))
            title = wrap(example["name"].replace("+", " + ").replace("_", " "), side, MIN_FONT_SIZE)
            panels.append(Panel(partial(plot_image, pixels, title=title)))
            for slot in np.argsort(-np.abs(weights), kind="stable"):
                frame = view.style.colour(1) if abs(weights[slot]) > np.abs(weights).mean() else None
                panels.append(Panel(partial(plot_slot, pixels, mask=masks[slot], weight=weights[slot], frame=frame)))
        data = examples[["model", "seed", "task_pair", "image", "name"]]
        caption = _selection_caption(view, series, data)
        grid = PanelGrid(n_columns, side + 0.1)
        yield Display(view.style, data, panels, grid, caption, suffix=series.model_slug, is_divisible=False)


def plot_image(pixels: np.ndarray, ax: Axes, *, title: str) -> None:
    ax.imshow(pixels, interpolation="nearest")
    ax.set_title(title, size=MIN_FONT_SIZE)
    ax.set_axis_off()


def plot_slot(pixels: np.ndarray, ax: Axes, *, mask: np.ndarray, weight: float, frame: str | None) -> None:
    """Draw the image under a slot's mask, both from 0 to 255. A selected slot has the colour of its `frame`."""
    opacity = mask[..., None] / 255
    ax.imshow(opacity * pixels / 255 + 1 - opacity, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    ax.set_title(format_number(weight, 2), size=MIN_FONT_SIZE)
    ax.spines[:].set(visible=True, color=frame or "0.8", linewidth=2 if frame else 0.5)


def _selection_caption(view: View, series: Series, data: pd.DataFrame) -> str:
    return sentences(
        f"{series.label}, after the last task: the first evaluation images, and what each slot attends to. The "
        "rest is white. The number is the slot's selection weight, and a frame marks those above the mean.",
        captions.details(PRIMITIVE_MEANING),
        captions.seed(data),
        captions.setting(view),
    )


def _first_seed_tables(view: View, table: str) -> list[tuple[Series, pd.DataFrame]]:
    """Return each series that has rows in a table, with those of its first seed."""
    tables = [(series, view.rows(table, series)) for series in view.series]
    return [(series, rows[rows["seed"] == rows["seed"].iloc[0]]) for series, rows in tables if len(rows)]
