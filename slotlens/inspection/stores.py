"""Describe a store, lineage by lineage.

A store is the folder that `extract` writes. Each `Extraction` in it holds the slots, GRU update gates and scores of one
task pair: Ei/Tj is task i's images, seen by the model after task j. A lineage groups those of one model, strategy and
seed. Factors are the objects' labelled properties. The result is the rows that `slotlens inspect` prints.
"""

from pathlib import Path

import pandas as pd

from slotlens._utils.factors import common_factors
from slotlens.inspection.facts import Facts, command, multiline_fact
from slotlens.reports.text import format_count
from slotlens.store import DEFAULT_STORE
from slotlens.store.datasets import split_by_dataset
from slotlens.store.extraction import Extraction
from slotlens.store.lineage import Lineage, find_lineages
from slotlens.store.schema import SEQUENTIAL

SCORE_LABELS = {"fg_ari": "FG-ARI", "mbo_i": "mBO-i", "mbo_c": "mBO-c", "mse": "MSE"}


def describe_store(extractions: list[Extraction], store: Path) -> Facts:
    facts = [("Store", format_count(len(extractions), "extraction"))]
    datasets = split_by_dataset(extractions)
    for name, members in datasets.items():
        if len(datasets) > 1 or members[0].manifest.dataset:
            facts.append(("Data set", name))
        for lineage in find_lineages(members):
            facts += _describe_lineage(lineage)
    store_option = [] if store == DEFAULT_STORE else ["--store", store]
    return [*facts, ("Try", command("report", *store_option))]


def _describe_lineage(lineage: Lineage) -> Facts:
    extractions = lineage.extractions
    factors = common_factors([extraction.manifest.factors for extraction in extractions.values()])
    last_line = f"  factors: {', '.join(factors) or 'none'}"
    if len(extractions) > 1 or lineage.latest.has_tasks:
        lines = [f"  {pair}: {_describe_extraction(extraction)}" for pair, extraction in extractions.items()]
        return multiline_fact("Lineage", [str(lineage), *lines, last_line])
    (extraction,) = extractions.values()
    strategy = "" if lineage.strategy == SEQUENTIAL else f" ({lineage.strategy})"
    heading = f"{lineage.model}{strategy}, seed {lineage.seed}"
    return multiline_fact("Run", [heading, f"  {_describe_extraction(extraction)}", last_line])


def _describe_extraction(extraction: Extraction) -> str:
    if extraction.has("logits"):
        n_images, n_classes = extraction.array("logits").shape
        return f"{n_images:,} images, logits of {n_classes:,} classes"
    n_slots, width = extraction.array("slots").shape
    gates = f"{extraction.array('update_gate').shape[1]} GRU steps" if extraction.has("update_gate") else "no gates"
    scores = extraction.table("scores") if extraction.has("scores") else pd.DataFrame()
    means = [f"{label} {scores[column].mean():.4f}" for column, label in SCORE_LABELS.items() if column in scores]
    return ", ".join([f"{extraction.manifest.images:,} images", f"{n_slots:,} slots of width {width}", gates, *means])
