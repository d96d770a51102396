"""Figures of the joint embedding of slots, coloured by task pair or by each factor.

The embedding is a two-dimensional map, such as t-SNE's, already fitted and kept in the results (a `View`). Each series,
a model under a training strategy, has one. A task pair is one task's images under one checkpoint, and a factor is a
labelled property of a slot's object. Each figure is yielded as a `Display`, with its numbers and caption.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from slotlens.analyses.columns import ALL, PAPER, PURITY
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.plotting.embedding_map import Arrangement, Mark, map_extent, plot_map
from slotlens.reports.figures.plotting.fitting import even_columns, max_label_height, wrap
from slotlens.reports.figures.plotting.grids import PanelGrid
from slotlens.reports.figures.plotting.legends import NO_LEGEND, Legend, point_handle, value_key
from slotlens.reports.figures.plotting.overlap import merge_coinciding
from slotlens.reports.series import Series
from slotlens.reports.style.palette import GREY, PALETTE, nth_marker, pair_marker, to_colour_keys
from slotlens.reports.style.style import Style
from slotlens.reports.text import format_range, join_words, sentence_case
from slotlens.reports.view import View

METHOD_NAMES = {"tsne": "t-SNE", "umap": "UMAP", "pca": "PCA"}
MAX_HEIGHT = 5.4
"""Of all maps together, in inches."""
MAX_COLOURS = 14
"""The palette has no more colours than this that stand apart from `RARE_COLOUR`."""
RARE_COLOUR = "#d9d9d9"
INSETS = "Insets magnify regions picked at random."


class Colouring(NamedTuple):
    """How a map shows one label."""

    marks: list[Mark]
    legend: Legend
    note: str
    """A caption's detail, if some values have no colour."""


class MapSize(NamedTuple):
    """How a figure's maps fit its width."""

    n_columns: int
    arrangement: Arrangement
    side: float
    """In inches."""

    @property
    def height(self) -> float:
        return self.side * map_extent(self.arrangement)[1] + 0.08

    @property
    def options(self) -> dict[str, object]:
        """The arguments of `plot_map`."""
        return {"arrangement": self.arrangement, "map_inches": self.side}


def embedding_by_task_pair(view: View) -> Iterator[Display]:
    """Draw a map for each series, coloured by task pair."""
    if view.has_tasks:
        yield from _map_of_each_series(view)


def unlabelled_embedding(view: View) -> Iterator[Display]:
    """Draw a map for each series, where there is neither a task nor a factor to colour it by."""
    if not view.has_tasks and not view.results.factors:
        yield from (replace(display, legend=NO_LEGEND) for display in _map_of_each_series(view))


def _map_of_each_series(view: View) -> Iterator[Display]:
    points = {series: view.rows("embedding", series) for series in view.series}
    points = {series: rows for series, rows in points.items() if len(rows)}
    if not points:
        return
    choose_panels(view.style, ["task_pair"])  # refuses any other name
    all_points = pd.concat(points.values())
    shown, merge_note = _distinct_series(view, list(points))
    size = _fit_maps(view.style, len(shown))
    titles = [wrap(series.label, view.style.width / size.n_columns - 0.1) if len(shown) > 1 else "" for series in shown]
    panels = []
    for series, title in zip(shown, titles, strict=True):
        rows = view.rows("embedding", series)
        plot = bind_map(rows, colour_slots(view, rows, "task_pair", view.style.width))
        panels.append(Panel(plot, grid_options=size.options | {"title": title}))
    title_height = 1.2 * max_label_height(titles) if len(shown) > 1 else 0
    yield Display(
        view.style,
        embedding_table(all_points),
        panels,
        grid=PanelGrid(size.n_columns, size.height + title_height),
        caption=_task_pair_caption(view, shown, size, merge_note),
        legend=colour_slots(view, all_points, "task_pair", view.style.width).legend,
    )


def embedding_by_factor(view: View) -> Iterator[Display]:
    """Draw each series' map once for each factor, in that factor's colours."""
    embedded = [series for series in view.series if len(view.rows("embedding", series))]
    distinct = {series.key for series in _distinct_series(view, embedded)[0]} if embedded else set()
    for series in embedded:
        points = view.rows("embedding", series)
        factors = [name for name in view.results.factors if name in points and points[name].notna().any()]
        if not factors:
            continue
        labels = choose_panels(view.style, [*view.results.factors, "task_pair"], factors)
        labels = [by for by in labels if by in factors or by == "task_pair"]
        if not labels:
            continue
        size = _fit_maps(view.style, len(labels))
        panel_width = view.style.width / size.n_columns
        colourings = [colour_slots(view, points, by, panel_width - 0.15) for by in labels]
        titles = [wrap(sentence_case(view.names.factor(by)), panel_width - 0.1) for by in labels]
        panels = [
            Panel(bind_map(points, colouring, title), legend=colouring.legend, grid_options=size.options)
            for colouring, title in zip(colourings, titles, strict=True)
        ]
        marker_keys = []
        if len(series.pairs) > 1 and "task_pair" not in labels:
            marker_keys = [(point_handle(GREY, pair_marker(pair)), view.names.task_pair(pair)) for pair in series.pairs]
        legend_height = max(colouring.legend.height for colouring in colourings)
        yield Display(
            view.style,
            embedding_table(points),
            panels,
            grid=PanelGrid(size.n_columns, size.height + 1.2 * max_label_height(titles) + legend_height),
            caption=_factor_caption(view, series, labels, size, colourings),
            legend=Legend(marker_keys, view.style.width, handle_length=0.8),
            suffix=series.slug,
            is_repeat=series.key not in distinct,
        )


def embedding_table(points: pd.DataFrame) -> pd.DataFrame:
    """Return the columns up to the coordinates. The later ones serve only pictures and the explorer."""
    return points.loc[:, :"dimension_2"]


def bind_map(points: pd.DataFrame, colouring: Colouring, title: str = "") -> partial[None]:
    """Return `plot_map` for these rows of the table `embedding`."""
    return partial(plot_map, embedding_table(points), marks=colouring.marks, pictures=points["picture"], title=title)


def colour_slots(view: View, points: pd.DataFrame, by: str, legend_width: float) -> Colouring:
    """Colour the slots by a label. If it has more values than there are distinct colours, the commonest get them."""
    colours = view.names.colours(by)
    labels = to_colour_keys(points[by], colours)
    counts = labels.value_counts()
    values = [value for value in colours if value in counts.index]
    if by != "task_pair" and len(colours) > len(PALETTE):
        # All series count, so that a value has the same colour in each one's figure.
        all_labels = to_colour_keys(view.results.table("embedding")[by].dropna(), colours)
        frequent = all_labels.value_counts().index[:MAX_COLOURS]
        coloured = [value for value in colours if value in frequent]
        colours = {value: view.style.colour(index) for index, value in enumerate(coloured)}

    # Markers give the task pair. Where there is only one, they keep the values apart when printed in grey.
    pair_markers = {pair: pair_marker(pair) for pair in set(points["task_pair"])}
    value_markers = {}
    if by != "task_pair" and len(view.pairs) == 1:
        value_markers = {value: nth_marker(index) for index, value in enumerate(colours)}
    marks = [
        (colours.get(label, RARE_COLOUR), value_markers.get(label, pair_markers[pair]))
        for label, pair in zip(labels.tolist(), points["task_pair"].tolist(), strict=True)
    ]

    keys = [
        value_key(view, by, value, colours[value], value_markers.get(value, "o"))
        for value in values
        if value in colours
    ]
    note = ""
    if len(keys) < len(values):
        keys.append((point_handle(RARE_COLOUR), "other"))
        note = captions.details(
            f"Only the {MAX_COLOURS} most frequent values of {view.names.factor(by)} have a colour."
        )
    return Colouring(marks, Legend(keys, legend_width, handle_length=0.7, lone_position="below"), note)


def method_name(view: View) -> str:
    return METHOD_NAMES[view.results.table("embedding_fit")["method"].iloc[0]]


def describe_fit(view: View) -> str:
    """Return the detail that says how each series' embedding was fitted. It is the same for every figure."""
    shown = [series for series in replace(view, chosen=None).series if len(view.rows("embedding_fit", series))]
    fits = pd.concat(view.rows("embedding_fit", series) for series in shown)
    first = fits.iloc[0]
    settings = {
        "tsne": f"cosine, PCA start, perplexity {format_range(fits['perplexity'], '.3g')}",
        "umap": "cosine, PCA start",
        "pca": "of unit vectors",
    }[first["method"]]
    sample = (
        "" if (fits["fitted"] == fits["available"]).all() else f", a random sample of {format_range(fits['available'])}"
    )
    if fits["unplaced"].any():
        sample += f", of which {format_range(fits['unplaced'])} got no place and are left out"
    if first["with_background"]:
        sample += ", with background slots fitted and hidden"
    return captions.details(
        f"An embedding is one joint {method_name(view)} fit for each model ({settings}) "
        f"on {format_range(fits['fitted'])} slots{sample}; seed {format_range(fits['seed'], 'd')}; "
        f"neighbour recall {format_range(fits['recall'], '.2f')} at k = {format_range(fits['recall_k'])}."
    )


def _task_pair_caption(view: View, shown: list[Series], size: MapSize, merge_note: str) -> str:
    owner = "" if len(shown) > 1 else f" of {shown[0].label}"
    checkpoint = " and checkpoint" if captions.pools_checkpoints(view) else ""
    colouring = f", coloured by task{checkpoint}" if view.has_tasks else ""
    return sentences(
        f"{method_name(view)} of the slots{owner}{colouring}.",
        INSETS if size.arrangement != "none" else "",
        merge_note,
        describe_fit(view),
        captions.checkpoint_warning(view),
        captions.setting(view),
    )


def _factor_caption(view: View, series: Series, labels: list[str], size: MapSize, colourings: list[Colouring]) -> str:
    factors = join_words([view.names.factor(by) for by in labels])
    return sentences(
        f"One {method_name(view)} of the slots of {series.label}, coloured by the {factors} of their objects.",
        INSETS if size.arrangement != "none" else "",
        *(colouring.note for colouring in colourings),
        describe_fit(view),
        captions.checkpoint_warning(view) if series.pools_checkpoints else "",
        captions.setting(view),
    )


def _fit_maps(style: Style, n_maps: int) -> MapSize:
    """Put insets beside a few maps and below more. They are left out only if the figure would outgrow a page."""
    candidates: list[tuple[int, Arrangement]] = []
    if n_maps == 1 and not style.is_narrow:
        candidates.append((1, "row"))
    elif n_maps <= 2:
        candidates.append((1 if style.is_narrow else n_maps, "right"))
    n_columns = even_columns(n_maps, 3 if style.is_narrow else 4)
    candidates.append((n_columns, "below" if style.width / n_columns > 1.3 else "one below"))

    def largest(n_columns: int, arrangement: Arrangement) -> MapSize:
        width, height = map_extent(arrangement)
        side = min((style.width / n_columns - 0.08) / width, MAX_HEIGHT / math.ceil(n_maps / n_columns) / height)
        return MapSize(n_columns, arrangement, side)

    sizes = (largest(*candidate) for candidate in candidates)
    return next((size for size in sizes if size.side > 0.95), largest(n_columns, "none"))


def _distinct_series(view: View, embedded: list[Series]) -> tuple[list[Series], str]:
    """Return the series that get a map. Two fits of the same slots look different, so equal purities share one."""
    rows = view.results.measurements
    ks = rows.loc[rows["metric"] == PURITY, "k"].unique()
    purities = pd.DataFrame(
        [
            (series.csv_label, by, k, view.estimate(series, PURITY, PAPER, ALL, by, k).value)
            for series in embedded
            for by in view.labels
            for k in ks
        ],
        columns=["series", "by", "k", "value"],
    ).dropna()
    if purities["series"].nunique() < len(embedded):
        return embedded, ""
    return merge_coinciding(view, purities, ["by", "k"])
