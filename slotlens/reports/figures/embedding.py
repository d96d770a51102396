"""The joint embedding, coloured by task pair or by each factor."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.markers import MarkerStyle

from slotlens.errors import SlotlensError
from slotlens.reports.figures.parts import LINE_HEIGHT, Legend, ReportFigure, even_columns, panel_grid, point_key, wrap
from slotlens.reports.style import GREY, as_keys, factor_colours, nth_colour, pair_colour, pair_marker
from slotlens.reports.text import listed, span
from slotlens.reports.view import Series, View, label_name, sentences
from slotlens.task_pairs import TaskPair

METHOD_NAMES = {"tsne": "t-SNE", "umap": "UMAP", "pca": "PCA"}
LARGEST_PANEL = 2.6
MOST_KEYS = 32
RARE = "#d9d9d9"


def by_task_pair(view: View) -> Iterator[ReportFigure]:
    points = {series: rows for series in view.series if len(rows := view.rows("embedding", series))}
    if not points:
        return
    width = view.style.width
    columns = even_columns(len(points), 2 if view.style.is_narrow else 3)
    side = min(width / columns, LARGEST_PANEL)
    titles = [wrap(series.label + series.mark, side - 0.1) for series in points]
    legend = Legend([(point_key(pair_colour(pair), pair_marker(pair)), pair) for pair in view.pairs], width, 0.8)
    title_height = LINE_HEIGHT * max(title.count("\n") + 1 for title in titles)
    figure, panels = panel_grid(view.style, len(points), columns, side + title_height, legend)
    for axes, title, rows in zip(panels, titles, points.values(), strict=True):
        _scatter(axes, rows, list(rows["task_pair"].map(pair_colour)), side)
        axes.set_title(title)
    caption = sentences("Slots coloured by task pair.", _method(view, list(points)), view.marks, view.setting)
    yield ReportFigure(figure, pd.concat(points.values()).drop(columns="picture"), caption)


def by_factor(view: View) -> Iterator[ReportFigure]:
    for series in view.series:
        rows = view.rows("embedding", series)
        factors = {
            name: info for name, info in view.results.factors.items() if name in rows and rows[name].notna().any()
        }
        if not factors:
            continue
        width = view.style.width
        columns = even_columns(len(factors), 3)
        side = min(width / columns, LARGEST_PANEL)
        colours = {name: factor_colours(info) for name, info in factors.items()}
        labels = {name: as_keys(rows[name], colours[name]) for name in factors}
        colours = {name: _distinct(colours[name], labels[name]) for name in factors}
        keys = [_key(labels[name], colours[name], side) for name in factors]
        pairs = sorted(set(rows["task_pair"]), key=TaskPair.parse)
        markers = Legend([(point_key(GREY, pair_marker(pair)), pair) for pair in pairs], width, 0.8)
        height = side + LINE_HEIGHT + max(key.height for key in keys)
        figure, panels = panel_grid(view.style, len(factors), columns, height, markers)
        for axes, name, key in zip(panels, factors, keys, strict=True):
            _scatter(axes, rows, [colours[name].get(label, RARE) for label in labels[name]], side)
            axes.set_title(wrap(name, side - 0.1))
            if key.entries:
                key.under(axes)
        caption = sentences(
            f"Slots of {series.label}{series.mark}, coloured by the {listed(list(factors))} of their objects; "
            "markers give the task pair.",
            f"Grey: values other than the {MOST_KEYS} most frequent."
            * any(set(labels[name]) - set(colours[name]) for name in factors),
            _method(view, [series]),
            view.marks if series.mark else "",
            view.setting,
        )
        yield ReportFigure(figure, rows.drop(columns="picture"), caption, series.slug)


def panel(axes: Axes, view: View, by: str = "task_pair") -> None:
    """The slots of the first series, coloured by task pair or by a factor."""
    rows = view.rows("embedding", view.series[0])
    if not len(rows):
        raise SlotlensError("These results have no embedding. Analyse without figures=False, and with 5 slots or more.")
    colours: dict[Any, str] = {pair: pair_colour(pair) for pair in view.pairs}
    if view.choose(by, ["task_pair", *(name for name in view.results.factors if name in rows)], "label") != "task_pair":
        colours = factor_colours(view.results.factors[by])
    labels = as_keys(rows[by], colours)
    colours, side = _distinct(colours, labels), axes.bbox.height / axes.figure.dpi
    _scatter(axes, rows, [colours.get(label, RARE) for label in labels], side)
    axes.set_title(label_name(by))
    _key(labels, colours, side).under(axes)


def _distinct(colours: dict[int | str, str], labels: pd.Series) -> dict[int | str, str]:
    """Where a factor has more values than there are colours to tell apart, they go to its most frequent ones."""
    if len(colours) <= MOST_KEYS:
        return colours
    frequent = set(labels.value_counts().index[:MOST_KEYS])
    return {value: nth_colour(place) for place, value in enumerate(each for each in colours if each in frequent)}


def _key(labels: pd.Series, colours: dict[int | str, str], width: float) -> Legend:
    present = set(labels)
    entries = [(point_key(colour), str(value)) for value, colour in colours.items() if value in present]
    return Legend(entries, width, 0.5)


def _scatter(axes: Axes, rows: pd.DataFrame, colours: Sequence[str], side: float) -> None:
    """One collection in the rows' shuffled order, so that no task pair is drawn over the others."""
    area = min(12, max(2.0, 1800 * side**2 / len(rows)))
    drawn = axes.scatter(rows["dimension_1"], rows["dimension_2"], s=area, c=colours, linewidths=0, rasterized=True)
    markers = {pair: MarkerStyle(pair_marker(pair)) for pair in set(rows["task_pair"])}
    paths = {pair: marker.get_path().transformed(marker.get_transform()) for pair, marker in markers.items()}
    drawn.set_paths([paths[pair] for pair in rows["task_pair"]])
    axes.set(xticks=[], yticks=[], box_aspect=1, anchor="N")
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.03)
    axes.spines[:].set(visible=True, color="#cccccc")


def _method(view: View, drawn: list[Series]) -> str:
    fits = pd.concat(view.rows("embedding_fit", series) for series in drawn)
    first = fits.iloc[0]
    settings = {
        "tsne": f"cosine, PCA start, perplexity {span(fits['perplexity'], '.3g')}",
        "umap": "cosine, PCA start",
        "pca": "of unit vectors",
    }[first["method"]]
    sample = "" if (fits["fitted"] == fits["available"]).all() else f", a random sample of {span(fits['available'])}"
    if fits["unplaced"].any():
        sample += f", of which {span(fits['unplaced'])} got no place and are left out"
    return (
        f"One joint {METHOD_NAMES[first['method']]} fit for each model ({settings}) "
        f"on {span(fits['fitted'])} slots{sample}"
        f"{', with background slots fitted and hidden' if first['with_background'] else ''}; "
        f"seed {span(fits['seed'], 'd')}; "
        f"neighbour recall {span(fits['recall'], '.2f')} at k = {span(fits['recall_k'])}."
    )
