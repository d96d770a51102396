"""This function summarises a store."""

from pathlib import Path

import pandas as pd

from slotlens.inspection.facts import Facts, command, counted, several
from slotlens.store import DEFAULT_STORE
from slotlens.store.extraction import Extraction
from slotlens.store.factors import common_factors
from slotlens.store.lineage import find_lineages


def describe_store(extractions: list[Extraction], store: Path) -> Facts:
    facts = [("Store", counted(len(extractions), "extraction"))]
    for lineage in find_lineages(extractions):
        lines = [str(lineage)]
        for pair, each in lineage.extractions.items():
            if each.has("logits"):
                lines.append("  {}: {:,} images, logits of {:,} classes".format(pair, *each.array("logits").shape))
                continue
            rows, width = each.array("slots").shape
            gates = f"{each.array('update_gate').shape[1]} GRU steps" if each.has("update_gate") else "no gates"
            scores = each.table("scores") if each.has("scores") else pd.DataFrame()
            means = [
                f"{name} {scores[key].mean():.4f}"
                for key, name in (("fg_ari", "FG-ARI"), ("mbo_i", "mBO-i"), ("mbo_c", "mBO-c"), ("mse", "MSE"))
                if key in scores
            ]
            lines.append(
                f"  {pair}: "
                + ", ".join([f"{each.manifest.images:,} images", f"{rows:,} slots of width {width}", gates, *means])
            )
        factors = common_factors(each.manifest for each in lineage.extractions.values())
        facts += several("Lineage", [*lines, f"  factors: {', '.join(factors) or 'none'}"])
    return [*facts, ("Try", command("report") if store == DEFAULT_STORE else command("report", "--store", store))]
