"""Single panels for `Results.plot`. Each is the function that draws that panel in the report's own figure."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

from slotlens import plugins
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.added import added_panels
from slotlens.reports.figures import controls, embedding, gates, homogeneity, sample_size, scores
from slotlens.reports.view import View

PANELS: dict[str, Callable[..., Any]] = {
    "embedding": embedding.panel,
    "similarity": homogeneity.density_panel,
    "purity": homogeneity.purity_panel,
    "purity-controls": controls.purity_panel,
    "sample-size": sample_size.panel,
    "gates": gates.map_panel,
    "scores": scores.panel,
}
"""Each is `function(axes, view, **choices)`, and labels what it draws for a legend."""


def draw_panel(view: View, name: str, axes: Axes | None, choices: Mapping[str, Any]) -> Axes:
    panels, choices = PANELS | added_panels(view), dict(choices)
    if name not in panels:
        raise SlotlensError(f"There is no panel {name!r}. {suggest(name, panels)}")
    view = view.only(choices.pop("model", None), choices.pop("strategy", None))
    known = list(inspect.signature(panels[name]).parameters)[2:]
    for choice in choices:
        if choice not in known:
            raise SlotlensError(
                f"The panel {name!r} has no `{choice}`. {suggest(choice, [*known, 'model', 'strategy'])}"
            )
    if not view.series and not plugins.owner("figures", name):
        raise SlotlensError("These results hold no slots, and so no panel. `slotlens.report` draws what they have.")
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(layout="constrained")[1]
    with mpl.rc_context({"text.parse_math": bool(plugins.owner("figures", name))}):  # a model may be called $x$
        panels[name](axes, view, **choices)
    return axes
