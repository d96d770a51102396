"""The measures and their two main controls, cheap enough to take many times during training."""

import pandas as pd

from slotlens.analyses.gate_measures import gate_ranks, same_and_different
from slotlens.analyses.measurements import as_table
from slotlens.analyses.neighbour_measures import NeighbourMeasures
from slotlens.analyses.pool import Pool
from slotlens.store.results import ALL, PAPER


def snapshot(pool: Pool, k: int) -> pd.DataFrame:
    """Values pooled over the probe set's tasks."""
    rows = [*NeighbourMeasures(pool, [k]).measurements(PAPER)]
    if pool.factors:
        rows += NeighbourMeasures(pool, [k], without_twins=True).measurements("no_twins")
    if pool.factors and pool.gates is not None:
        rows += same_and_different(pool, gate_ranks(pool), PAPER)
        rows += same_and_different(pool, gate_ranks(pool, standardised=True), "standardised")[:1]
    several_tasks = len(pool.pairs) > 1
    return as_table(row for row in rows if row.task_pair == ALL and (several_tasks or row.by != "task_pair"))
