"""A row that sums up each model: its embedding, its purity beside the hardest controls, and its slow modes.

A series of the results (a `View`) is one model under one training strategy. Purity is the share of a slot's nearest
slots with its label, and a control, or `variant`, repeats it with one cause taken away, such as training or twins
(objects alike in every factor). Slow modes are the dimensions that the GRU's update gate changes least, and rho is the
rank correlation of two slots' gates.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from slotlens.analyses.columns import (
    EACH_TASK_ONCE,
    LAST_ITERATION,
    NO_TWINS,
    OTHER_IMAGES,
    PAPER,
    PURITY,
    SLOW_MODE_RHO,
)
from slotlens.analyses.controls import baseline_variants, variant_name
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, Panel, choose_panels
from slotlens.reports.figures.embedding import bind_map, colour_slots, describe_fit, method_name
from slotlens.reports.figures.homogeneity import purity_estimate
from slotlens.reports.figures.plotting.axis import set_fraction_axis
from slotlens.reports.figures.plotting.dot_plot import COLUMNS, ROW_FILL, series_offsets
from slotlens.reports.figures.plotting.embedding_map import map_extent
from slotlens.reports.figures.plotting.fitting import even_columns, label_width, wrap, wrap_small
from slotlens.reports.figures.plotting.legends import NO_LEGEND, Legend, chance_key
from slotlens.reports.figures.slow_modes import (
    IDENTICAL_MEANING,
    PAIRING_LABELS,
    RHO_MEANING,
    histogram_keys,
    plot_rho_histograms,
    rho_histograms,
    rho_range,
)
from slotlens.reports.series import Series
from slotlens.reports.style.palette import CHANCE_STYLE, INK
from slotlens.reports.style.style import Style
from slotlens.reports.text import RHO, sentence_case
from slotlens.reports.view import View
from slotlens.store.schema import UNTRAINED

TITLES = {"embedding": "Embedded slots", "purity": "Neighbours' labels", "slow_modes": "Slow modes"}
WIDTH_RATIOS = {"embedding": 2.45, "purity": 1.9, "slow_modes": 1.15}
PANEL_HEIGHT = 1.65
MAX_LABELS = 5
BAR_STYLES: dict[str, dict[str, Any]] = {
    "headline": {"facecolor": "#332288"},
    NO_TWINS: {"facecolor": "#a79fd6"},
    EACH_TASK_ONCE: {"facecolor": "#777777"},
    "baseline": {"facecolor": "white", "edgecolor": "#777777", "linewidth": 0.5},
}
MAX_ROWS = 3
MEAN_RHO_VARIANTS = (PAPER, LAST_ITERATION, UNTRAINED)
SLOW_MODES_CAPTION = sentences("Rank correlation of two slots' update gates.", RHO_MEANING, IDENTICAL_MEANING)


@dataclass(frozen=True)
class SummaryGrid:
    """One or two rows of panels, each panel with its legend in a cell below it."""

    rows: list[list[str]]
    """The names of each row's panels."""
    widths: Mapping[str, float]
    """In inches."""
    n_models: int = 1
    """How often the rows are repeated. Only the last model's panels get their legends."""

    def create(self, style: Style, panels: Sequence[Panel], legend: Legend) -> tuple[Figure, list[Axes]]:
        legends = {name: panel.legend or NO_LEGEND for name, panel in zip(self.widths, panels, strict=False)}
        # The legend of many task pairs would leave a hole under the other panels, so it runs under all of them.
        if len(self.rows[0]) > 1 and legends.get("embedding", NO_LEGEND).height > 0.5:
            legend = replace(legends["embedding"], width=style.width)
            legends["embedding"] = NO_LEGEND
        rows = [dict.fromkeys(row, NO_LEGEND) for row in self.rows * (self.n_models - 1)]
        rows += [{name: legends[name] for name in row} for row in self.rows]
        heights = [max(map(self._height, row)) + max(entry.height for entry in row.values()) for row in rows]
        figure = style.canvas(sum(heights) + legend.height)
        # Subfigures ignore a legend of the whole figure, so that gets a row of its own.
        cells = figure.add_gridspec(len(rows) + 1, 1, height_ratios=[*heights, legend.height or 1e-3], hspace=0)
        if legend.keys:
            legend.hang_in_cell(figure.add_subfigure(cells[-1]).add_axes((0, 0, 1, 1)))

        axes = []
        for index, (row, height) in enumerate(zip(rows, heights, strict=True)):
            columns = cells[index].subgridspec(1, len(row), width_ratios=[self.widths[name] for name in row])
            for column, name in enumerate(row):
                # A map has no axis labels, so it is taller and its legend starts higher.
                is_map = name == "embedding"
                legend_height = max(row[other].height for other in row if (other == "embedding") == is_map)
                ratios = [height - legend_height - (0.15 if is_map else 0.45), max(legend_height - 0.04, 1e-3)]
                ax, legend_cell = figure.add_subfigure(columns[column]).subplots(2, height_ratios=ratios)
                row[name].hang_in_cell(legend_cell)
                axes.append(ax)
        return figure, axes

    def _height(self, name: str) -> float:
        return _map_side(self.widths[name]) + 0.2 if name == "embedding" else PANEL_HEIGHT


def summary(view: View) -> Iterator[Display]:
    """Draw a row for each method or, with tasks, for each model's first series. Too many for a page are split up."""
    if not view.series or not view.labels:
        return
    first_series = {series.model: series for series in reversed(view.series)}
    shown = [series for series in view.series if not view.has_tasks or first_series[series.model] is series]
    n_rows = even_columns(len(shown), 1 if view.style.is_narrow or view.style.max_panels else MAX_ROWS)
    for number, start in enumerate(range(0, len(shown), n_rows), 1):
        for display in _summarise(view, shown[start : start + n_rows]):
            yield replace(display, suffix=str(number) if number > 1 else "")


def _summarise(view: View, shown: Sequence[Series]) -> Iterator[Display]:
    """Yield one figure, with the panels for which all these series have values."""
    points = [view.rows("embedding", series) for series in shown]
    purities = [purity_bars(view, series) for series in shown]
    histograms = [rho_histograms(view, series) for series in shown]
    histograms = [bins[bins["panel"] == PAPER] for bins in histograms]
    has_values = {
        "embedding": all(map(len, points)),
        "purity": all(map(len, purities)),
        "slow_modes": all(bins["pairs"].sum() for bins in histograms),
    }
    names = choose_panels(view.style, [name for name in TITLES if has_values[name]])
    if not names:
        return
    rows = [names[:1], names[1:]] if view.style.is_narrow and len(names) > 1 else [names]
    widths = {
        name: view.style.width * WIDTH_RATIOS[name] / sum(WIDTH_RATIOS[other] for other in row)
        for row in rows
        for name in row
    }

    tables, columns, descriptions = list(purities), [], []
    for letter, name in zip("abc", names, strict=False):
        if name == "embedding":
            panels, description = _embedding_panels(view, points, widths[name])
        elif name == "purity":
            panels, description = _purity_panels(view, purities, widths[name]), _describe_purity(view, purities)
        else:
            tables += [mean_rho(view, series) for series in shown]
            panels, description = _slow_modes_panels(histograms, widths[name]), SLOW_MODES_CAPTION
        prefix = f"({letter})" if len(names) > 1 else ""
        titles = [series.label for series in shown] if len(shown) > 1 else [TITLES[name] if prefix else ""]
        titles = [wrap(f"{prefix} {title}".strip(), widths[name] - 0.15) for title in titles]
        columns.append([replace(panel, grid_title=title) for panel, title in zip(panels, titles, strict=True)])
        descriptions.append(sentences(prefix, description))
    data = pd.concat(tables)[[*COLUMNS, "chance"]]
    panels = [panel for row_panels in zip(*columns, strict=True) for panel in row_panels]
    caption = _summary_caption(view, shown, descriptions)
    yield Display(view.style, data, panels, SummaryGrid(rows, widths, len(shown)), caption)


def purity_bars(view: View, series: Series) -> pd.DataFrame:
    """Return a row for each bar. `panel` is the label, `row` the variant, and `bar` a key of `BAR_STYLES`."""
    records = []
    for by in view.labels[:MAX_LABELS]:
        purity = partial(purity_estimate, view, series, by)
        variants = {"headline": view.compared(view.headline(by)), NO_TWINS: view.compared(NO_TWINS)}
        rivals = [view.beside_headline(baseline, by) for baseline in baseline_variants()]
        baselines = [(purity(variant).value, variant) for variant in rivals if purity(variant).exists]
        if baselines:  # the highest gets the bar
            variants |= {EACH_TASK_ONCE: view.beside_headline(EACH_TASK_ONCE, by), "baseline": max(baselines)[1]}
        for bar, variant in variants.items():
            result = purity(variant)
            if result.exists:
                chance = view.chance(series, PURITY, variant, by, view.k).value
                records.append(
                    (by, variant, series.csv_label, result.value, result.low, result.high, result.n, bar, chance)
                )
    return pd.DataFrame(records, columns=[*COLUMNS, "bar", "chance"])


def mean_rho(view: View, series: Series) -> pd.DataFrame:
    """Return mean rho in the first task pair, which the findings and the figure `rho-controls` quote too."""
    records = []
    for variant, by in itertools.product(MEAN_RHO_VARIANTS, PAIRING_LABELS):
        rho = view.estimate(series, SLOW_MODE_RHO, variant, series.pairs[0], by)
        if rho.exists:
            records.append((by, variant, series.csv_label, rho.value, rho.low, rho.high, rho.n))
    return pd.DataFrame(records, columns=COLUMNS)


def plot_purity_bars(data: pd.DataFrame, ax: Axes, *, labels: Mapping[str, str], width: float) -> None:
    """Draw `purity_bars` in a group for each of `labels`, on a panel that is `width` inches wide."""
    bar_width = ROW_FILL / data["bar"].nunique()
    for index, by in enumerate(labels):
        bars = data[data["panel"] == by]
        centres = index + series_offsets(len(bars)) * len(bars) * bar_width / ROW_FILL
        for x, (_, bar) in zip(centres, bars.iterrows(), strict=True):
            ax.bar(x, bar["value"], 0.92 * bar_width, **BAR_STYLES[bar["bar"]])
            interval = [bar["low"], bar["high"]]
            ax.plot([x, x], interval, "_-", color=INK, linewidth=0.6, markersize=2.5, markeredgewidth=0.5)
            ends, chance = [x - bar_width / 2, x + bar_width / 2], [bar["chance"]] * 2
            ax.plot(ends, chance, color="white", linewidth=1.2, solid_capstyle="butt")  # so that dots show on dark bars
            ax.plot(ends, chance, color=INK, **CHANCE_STYLE)
    group_width = (width - 0.45) / len(labels)
    if all(label_width(word) < group_width for label in labels.values() for word in label.split()):
        ax.set_xticks(range(len(labels)), [wrap_small(label, group_width) for label in labels.values()])
    else:
        ax.set_xticks(range(len(labels)), [wrap_small(label, 0.7) for label in labels.values()], rotation=90)
    ax.tick_params(axis="x", length=0)
    ax.set_ylabel("Purity")
    set_fraction_axis(ax)


def _embedding_panels(view: View, points: Sequence[pd.DataFrame], width: float) -> tuple[list[Panel], str]:
    """Return each series' map, coloured by the first label that all have, and their part of the caption."""
    by = next(by for by in [*view.labels, "task_pair"] if all(by in rows and rows[by].notna().any() for rows in points))
    shared = colour_slots(view, pd.concat(points), by, width - 0.05)
    options = {"map_inches": _map_side(width)}
    panels = [
        Panel(bind_map(rows, colour_slots(view, rows, by, width)), legend=shared.legend, grid_options=options)
        for rows in points
    ]
    opening = f"{method_name(view)} by {view.names.factor(by)}, with random insets."
    return panels, sentences(opening, shared.note, describe_fit(view))


def _map_side(width: float) -> float:
    return min(width / map_extent("right")[0], 2)


def _purity_panels(view: View, purities: Sequence[pd.DataFrame], width: float) -> list[Panel]:
    bars = pd.concat(purities)
    # The appendix says where the neighbours come from.
    baselines = {row.removesuffix(f"_{OTHER_IMAGES}") for row in bars.loc[bars["bar"] == "baseline", "row"]}
    bar_labels = {
        "headline": "Trained slots",
        NO_TWINS: variant_name(NO_TWINS),
        EACH_TASK_ONCE: variant_name(EACH_TASK_ONCE),
        "baseline": variant_name(baselines.pop()) if len(baselines) == 1 else "Pixels or untrained",
    }
    keys = [(Patch(**BAR_STYLES[bar]), label) for bar, label in bar_labels.items() if bar in set(bars["bar"])]
    legend = Legend([*keys, chance_key()], width - 0.05, handle_length=1.2, lone_position="above")
    labels = {by: sentence_case(view.names.factor(by)) for by in bars["panel"]}
    return [Panel(partial(plot_purity_bars, rows, labels=labels, width=width), legend=legend) for rows in purities]


def _slow_modes_panels(histograms: Sequence[pd.DataFrame], width: float) -> list[Panel]:
    legend = Legend(histogram_keys(pd.concat(histograms)), width - 0.02, handle_length=1.2)
    plot = partial(plot_rho_histograms, xlabel=f"Gate correlation, {RHO}", xlim=rho_range(*histograms))
    return [Panel(partial(plot, bins), legend=legend) for bins in histograms]


def _summary_caption(view: View, shown: Sequence[Series], descriptions: Sequence[str]) -> str:
    has_seeds = any(len(series.seeds) > 1 for series in shown)
    return sentences(
        f"Slots of {shown[0].label}." if len(shown) == 1 else "The slots of each method.",
        *descriptions,
        captions.task_pairs(view),
        captions.details("Embeddings and histograms show each method's first seed.") if has_seeds else "",
        captions.equal_n(view),
        captions.uncertainty(view, "error bars"),
        captions.checkpoint_warning(view),
        captions.setting(view),
    )


def _describe_purity(view: View, purities: Sequence[pd.DataFrame]) -> str:
    bars = set(pd.concat(purities)["bar"])
    baseline = "The summary's white bars give the highest purity among the baselines that were measured."
    each_task_once = (
        "These see each image once, so compare them with the grey bars: the slots at each task's earliest checkpoint."
    )
    return sentences(
        f"Share of the {view.k} nearest slots with the same label.",
        captions.PURITY_EXPLAINED,
        captions.neighbours(view),
        f"The first {MAX_LABELS} labels are shown." if len(view.labels) > MAX_LABELS else "",
        sentences(IDENTICAL_MEANING, captions.factors(view)) if NO_TWINS in bars else "",
        captions.details(baseline, each_task_once if EACH_TASK_ONCE in bars else "") if "baseline" in bars else "",
    )
