"""Controls. Each repeats a measure with one thing changed, which tells a reader whether the number means anything.

`table` has one row for each. The analyses compute the rows that have `excludes` or `pool`, and reports list them
through `queries`. Since reports import this package, it imports no code that computes a metric.
"""

from slotlens.analyses.controls.queries import (
    at_equal_n,
    baseline_variants,
    beside_headline,
    chance_variant,
    controls_in_findings,
    drawn_variants,
    explain_variants,
    get_control,
    headline_variant,
    pooled_controls,
    under_control,
    variant_name,
    variants_of,
)
from slotlens.analyses.controls.table import ATTRIBUTION, CONTROLS, PROBE_TRANSFER, Control, Role

__all__ = [
    "ATTRIBUTION",
    "CONTROLS",
    "PROBE_TRANSFER",
    "Control",
    "Role",
    "at_equal_n",
    "baseline_variants",
    "beside_headline",
    "chance_variant",
    "controls_in_findings",
    "drawn_variants",
    "explain_variants",
    "get_control",
    "headline_variant",
    "pooled_controls",
    "under_control",
    "variant_name",
    "variants_of",
]
