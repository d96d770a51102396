"""The report of a study."""

from functools import partial

from slotlens.reports import tables as store_tables
from slotlens.reports.comparison import curves, differences, overlays, recovery, tables
from slotlens.reports.layout import Layout
from slotlens.reports.reading import SCORE_RULES


def comparison_layout(title: str) -> Layout:
    return Layout(
        title,
        {
            "curves": curves.over_tasks,
            "sweeps": curves.over_values,
            "differences": differences.draw,
            "homogeneity": overlays.measures,
            "embeddings": overlays.embeddings,
            "recovery": recovery.draw,
        },
        {
            "fg-ari": partial(tables.at_the_end, "fg_ari"),
            "msc": partial(tables.at_the_end, "msc"),
            "mse": partial(tables.at_the_end, "mse"),
            "differences": differences.between_strategies,
            "arm-differences": differences.between_arms,
            "homogeneity": tables.homogeneity,
            "controls": store_tables.controls,
            "forgetting": store_tables.forgetting,
            "scores": store_tables.e_by_t,
        },
        {
            "Scores": ("fg-ari", "msc", "mse", "curves", "sweeps"),
            "Paired differences": ("differences", "arm-differences"),
            "Homogeneity": ("homogeneity", "embeddings", "recovery"),
            "In full": ("controls", "forgetting", "scores"),
        },
        SCORE_RULES,
        ("fg-ari", "mse"),
        ("differences",),
    )
