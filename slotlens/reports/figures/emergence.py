"""The measures against training steps: when they emerge."""

from collections.abc import Iterator

from slotlens.reports.figures.parts import Legend, Plate, even_columns, line_key, panel_grid
from slotlens.reports.style import GREY, INK, PALETTE
from slotlens.reports.text import RHO, listed, span
from slotlens.reports.view import View, label_name, sentences
from slotlens.store.results import PAPER
from slotlens.store.schema import file_safe

PANELS = {
    "fg_ari": "FG-ARI",
    "purity": "Purity",
    "inter_task_similarity": "Inter-task similarity",
    "slow_mode_rho": f"Slow-mode {RHO}",
}
CONTROL_LINE = "--"
LABELS = {"task_pair": "task", "same_factors": "same factors", "different_factors": "different factors"}


def draw(view: View) -> Iterator[Plate]:
    tracking = view.results.table("tracking")
    for name, rows in tracking.groupby("run", sort=False) if len(tracking) else ():
        rows = rows[rows["metric"].isin(list(PANELS))].dropna(subset="value")
        metrics = [metric for metric in PANELS if metric in set(rows["metric"])]
        if not metrics:
            continue
        # Eq. 1 has no label to tell apart, and FG-ARI has a line for each task.
        rows = rows.assign(line=rows["by"].where(rows["metric"] != "fg_ari", rows["task_pair"]))
        colours = {line: PALETTE[place % len(PALETTE)] for place, line in enumerate(dict.fromkeys(rows["line"]))}
        entries = [(line_key(colour), LABELS.get(line, label_name(line))) for line, colour in colours.items()]
        legend = Legend([*entries, (line_key(INK, CONTROL_LINE), "control")], view.style.width, 2.2)
        figure, panels = panel_grid(view.style, len(metrics), even_columns(len(metrics), 2), 1.35, legend)
        starts = rows.groupby("stage", sort=False)["step"].min()
        for axes, metric in zip(panels, metrics, strict=True):
            for (line, variant, _), curve in rows[rows["metric"] == metric].groupby(
                ["line", "variant", "stage"], sort=False
            ):
                style = "-" if variant == PAPER else CONTROL_LINE
                marker = "o" if len(curve) == 1 else None
                axes.plot(curve["step"], curve["value"], color=colours[line], linestyle=style, marker=marker)
            for start in starts.iloc[1:]:
                axes.axvline(start, color=GREY, linewidth=0.5, zorder=0)
            axes.set(xlabel="Step", ylabel=PANELS[metric])
            axes.locator_params(axis="x", nbins=4, integer=True)
        purity = rows[rows["metric"] == "purity"]
        caption = sentences(
            f"The measures on a fixed probe set during the training of {name}.",
            f"Vertical lines part the phases {listed(list(starts.index))}." if len(starts) > 1 else "",
            f"Controls: purity and similarity without twins, and {RHO} of standardised gates.",
            f"k = {span(purity['k'])}; n = {span(purity['n'])} foreground slots." if len(purity) else "",
        )
        yield Plate(figure, rows.drop(columns="line"), caption, file_safe(str(name)))
