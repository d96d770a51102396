"""A store's classifiers, as results beside those of its slots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from slotlens import __version__
from slotlens.analyses.continual import analyse_classifier, learner_differences
from slotlens.analyses.description import describe_learner, lineage_labels, lineage_provenance
from slotlens.store.caveats import caveats
from slotlens.store.extraction import Extraction
from slotlens.store.lineage import Lineage, check_lineage, find_lineages
from slotlens.store.results import ResultTables
from slotlens.store.schema import PLAIN_LEARNER


def with_learners(
    results: ResultTables,
    extractions: Sequence[Extraction],
    order: Sequence[tuple[str, str]] = (),
    baselines: Sequence[str] = (PLAIN_LEARNER,),
) -> ResultTables:
    """Adds their metrics, and the table `learners` in place of `lineages`. `order` is of (model, strategy)."""
    lineages = sorted(find_lineages(extractions), key=lambda each: _place(each, order))
    if not lineages:
        return results
    parts, notes = defaultdict(list, {name: [table] for name, table in results.tables.items()}), list(results.notes)
    for lineage in lineages:
        check_lineage(lineage)
        labels = lineage_labels(lineage)
        parts["learners"].append(labels.assign(**describe_learner(lineage)))
        for name, table in analyse_classifier(lineage).items():
            parts[name].append(labels.merge(table, how="cross"))
        if missing := sorted(set(range(lineage.latest.tasks)) - {pair.trained for pair in lineage.extractions}):
            listed = ", ".join(f"T{task}" for task in missing)
            notes.append(f"{lineage} lacks {listed}, so the scores that need them are left out. Extract them too.")
    notes += caveats(lineages)
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    if tables["learners"].groupby("learner")["scoring"].nunique().max() > 1:
        notes.append(
            "Some runs of one learner were scored on other images or episodes than the rest, so they do not compare, "
            "and lines that differ so are not paired. Extract them all alike."
        )
    tables["differences"] = learner_differences(tables["metrics"], tables["learners"], baselines)
    own = [lineage_provenance(each, list(each.extractions)) for each in lineages]
    provenance = {"slotlens": __version__, **results.provenance, "learners": own}
    return replace(results, tables=tables, notes=notes, provenance=provenance)


def _place(lineage: Lineage, order: Sequence[tuple[str, str]]) -> tuple[int, str, bool]:
    line = (lineage.model, lineage.strategy)
    return [*order, line].index(line) if order else 0, lineage.model, lineage.strategy != PLAIN_LEARNER
