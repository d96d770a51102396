"""Draw one panel of any figure on the caller's Axes, for `Results.plot`.

The `View` holds the analysed results and the style. A `FigureFactory` turns it into displays, which are figures not yet
drawn. This file narrows the view to the caller's model, strategy and panel, and draws the first display's panel.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from slotlens._utils.arguments import one_of
from slotlens._utils.front_end import option
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.figures.display import FigureFactory
from slotlens.reports.figures.homogeneity import DENSITY_PANEL
from slotlens.reports.figures.registry import DETAIL_FIGURES
from slotlens.reports.figures.scores import scores
from slotlens.reports.style.style import small_panel_rc
from slotlens.reports.view import View, choose

PANEL_KEYWORDS = ("panel", "by", "score")
"""These are one choice, under the word that suits the figure."""
KEYWORDS = (*PANEL_KEYWORDS, "model", "strategy", "controls", "dataset")
MIN_ROOMY_WIDTH = 3.0
"""In inches. A narrower panel has no room for matplotlib's default sizes, nor for a legend inside it."""
SIMILARITY_HINT = "Inter-task similarity needs two task pairs or more."
PURITY_HINT = "Purity needs a factor, or two task pairs."


class ShortName(NamedTuple):
    """A panel that any results of slots have, a study's too, and that shows all models together."""

    hint: str
    """What to do if the results have nothing for it. `{images}` and `{no_figures}` stand for those options."""
    resolve: Callable[[View, str | None], tuple[str, str | None]] | None = None
    """Maps the caller's choice of panel to a kind of figure and its panel, if the name is no kind itself."""


def _embedding(view: View, by: str | None) -> tuple[str, str]:
    if not view.has_tasks and not view.results.factors:
        return "embedding-slots", choose(by, ["task_pair"], "label")
    by = choose(by, ["task_pair", *view.results.factors] if view.has_tasks else list(view.results.factors), "label")
    return "embedding-task-pairs" if by == "task_pair" else "embedding-factors", by


def _similarity(view: View, _: str | None) -> tuple[str, str]:
    if not len(view.results.table("similarity_histogram")):
        raise SlotlensError(SIMILARITY_HINT)
    return "homogeneity", DENSITY_PANEL


def _purity(view: View, by: str | None) -> tuple[str, str]:
    return "homogeneity", choose(by, view.labels, "label")


SHORT_NAMES = {
    "embedding": ShortName("Analyse without {no_figures}, and with 5 slots or more.", _embedding),
    "similarity": ShortName(SIMILARITY_HINT, _similarity),
    "purity": ShortName(PURITY_HINT, _purity),
    "purity-controls": ShortName(PURITY_HINT),
    "sample-size": ShortName("There are too few slots. Extract more {images}."),
    "gates": ShortName("It needs update gates, and factors to sort them by."),
    "scores": ShortName("It needs masks or reconstructions."),
}
# A report leaves out curves of a single point, but a caller who asks for one gets it.
SHORT_NAME_FIGURES = DETAIL_FIGURES | {"scores": partial(scores, min_tasks=1)}


def plot_panel(
    view: View, figures: Mapping[str, FigureFactory], name: str, ax: Axes | None, choices: Mapping[str, Any]
) -> Axes:
    """Draw one panel on `ax`, or on a new figure of pyplot's, and return the Axes.

    `name` is a short name or one of the report's `figures`, and `choices` holds any of the `KEYWORDS`.
    """
    _check_request(figures, name, choices)
    kind, hint = name, "Extract or choose more task pairs." if view.has_tasks else ""
    panel = next((choices[keyword] for keyword in PANEL_KEYWORDS if choices.get(keyword) is not None), None)
    if name in SHORT_NAMES:
        hint, resolve = SHORT_NAMES[name]
        if resolve:
            kind, panel = resolve(view, panel)
        view, figures = replace(view, colour_by_strategy=False), SHORT_NAME_FIGURES

    view = view.for_figure(kind).only(choices.get("model"), choices.get("strategy"))
    if panel is not None:
        view = _with_choices(view, panels=[panel])
    if controls := choices.get("controls"):
        view = _with_choices(view, controls=[controls] if isinstance(controls, str) else list(controls))
    if ax is not None:
        _plot(view, figures[kind], ax, name, hint)
        return ax

    import matplotlib.pyplot as plt  # only here, since it chooses a back end

    figure, new_ax = plt.subplots(layout="constrained")
    try:
        _plot(view, figures[kind], new_ax, name, hint)
    except SlotlensError:
        plt.close(figure)
        raise
    return new_ax


def _check_request(figures: Mapping[str, FigureFactory], name: str, choices: Mapping[str, Any]) -> None:
    one_of(name, "panel", dict.fromkeys([*SHORT_NAMES, *figures]))
    for keyword in choices:
        if keyword not in KEYWORDS:
            raise SlotlensError(f"The panel {name!r} has no `{keyword}`. {suggest(keyword, KEYWORDS)}")


def _plot(view: View, figure: FigureFactory, ax: Axes, name: str, hint: str) -> None:
    width = ax.bbox.width / ax.figure.dpi + 0.5  # with room for the axis labels
    view = replace(view, style=replace(view.style, width=width, max_panels=1))
    is_small = width < MIN_ROOMY_WIDTH
    sizes = small_panel_rc() if is_small else {}
    with mpl.rc_context({"text.parse_math": False, **sizes, **view.style.rc}):  # a model may be called $x$
        display = next(figure(view), None)
        if display is None:
            hint = hint.format(images=option("images"), no_figures=option("figures", False))
            raise SlotlensError(f"These results have nothing for the panel {name!r}. {hint}")
        earlier_axes = set(ax.figure.axes) - {ax}
        if is_small:
            _apply_sizes(ax)
        display.plot(ax, is_small=is_small)
        for added in set(ax.figure.axes) - earlier_axes - {ax} if is_small else ():  # a colour bar
            _apply_sizes(added)


def _apply_sizes(ax: Axes) -> None:
    """Give an Axes the sizes of the rcParams in force. It took others when it was made, or would when it is drawn."""
    rc: Any = mpl.rcParams
    for name, axis in (("x", ax.xaxis), ("y", ax.yaxis)):
        axis.label.set_fontsize(rc["axes.labelsize"])
        axis.labelpad = rc["axes.labelpad"]
        axis.set_tick_params(
            labelsize=FontProperties(size=rc[f"{name}tick.labelsize"]).get_size_in_points(),
            length=rc[f"{name}tick.major.size"],
            pad=rc[f"{name}tick.major.pad"],
            grid_color=rc["grid.color"],
            grid_linewidth=rc["grid.linewidth"],
        )


def _with_choices(view: View, **choices: list[str]) -> View:
    return replace(view, style=replace(view.style, choices=view.style.choices.model_copy(update=choices)))
