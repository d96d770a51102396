"""Add the results of a store's classifiers to those of its slots.

A store is the folder of saved outputs that a report reads, with one `Extraction` for each checkpoint and task. Those of
the classifiers, or learners, are grouped into lineages, each one run's checkpoints under one strategy, and scored.
Series (a learner and strategy, over seeds) with the same `experiment` hash differ only in their teaching.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from slotlens._utils.hashes import digest
from slotlens._utils.messages import as_messages, name_seeds
from slotlens._utils.version import __version__
from slotlens.analyses.description import lineage_labels, lineage_provenance
from slotlens.analyses.results import ResultTables
from slotlens.compslot import PLAIN_LEARNER
from slotlens.compslot.analyses.continual import analyse_classifier, learner_differences
from slotlens.store.extraction import Extraction, split_by_kind
from slotlens.store.lineage import Lineage, check_lineage, find_lineages
from slotlens.store.repeats import drop_repeated_seeds, pooling_messages


def with_learners(
    results: ResultTables,
    extractions: Sequence[Extraction],
    order: Sequence[tuple[str, str]] = (),
    baselines: Sequence[str] = (PLAIN_LEARNER,),
) -> ResultTables:
    """Add the learners' metrics, and the table `learners` in place of `lineages`. `order` lists (model, strategy)."""
    lineages = sorted(find_lineages(split_by_kind(extractions)[1]), key=lambda lineage: _sort_key(lineage, order))
    if not lineages:
        return results
    lineages, copies = drop_repeated_seeds(lineages)
    parts, warnings = defaultdict(list, {name: [table] for name, table in results.tables.items()}), []
    for lineage in lineages:
        check_lineage(lineage)
        labels = lineage_labels(lineage)
        parts["learners"].append(labels.assign(**_describe(lineage)))
        for name, table in analyse_classifier(lineage).items():
            parts[name].append(labels.merge(table, how="cross"))
        if missing := sorted(set(range(lineage.latest.tasks)) - {pair.trained for pair in lineage.extractions}):
            listed = ", ".join(f"T{task}" for task in missing)
            warnings.append(f"{lineage} lacks {listed}, so the scores that need them are left out. Extract them too.")
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    for _, rows in tables["learners"].groupby("learner"):
        if rows["scoring"].nunique() > 1:
            runs = ", ".join(f"{model} ({name_seeds(seeds)})" for model, seeds in rows.groupby("model")["seed"])
            warnings.append(
                f"{runs}: Some runs were scored on other images or episodes than the rest, so they do not compare, "
                "and series that differ so are not paired. Extract them all alike."
            )
    messages = [*results.messages, *copies, *pooling_messages(lineages)]
    messages += as_messages(warnings)
    tables["differences"] = learner_differences(tables["metrics"], tables["learners"], baselines)
    learners = [lineage_provenance(lineage, list(lineage.extractions)) for lineage in lineages]
    provenance = {"slotlens": __version__, **results.provenance, "learners": learners}
    return replace(results, tables=tables, messages=messages, provenance=provenance)


def _sort_key(lineage: Lineage, order: Sequence[tuple[str, str]]) -> tuple[int, str, bool]:
    series = (lineage.model, lineage.strategy)
    return [*order, series].index(series) if order else 0, lineage.model, lineage.strategy != PLAIN_LEARNER


def _describe(lineage: Lineage) -> dict[str, str | int]:
    """Return the columns of a lineage's row in the table `learners`."""
    manifests, latest = [extraction.manifest for extraction in lineage.extractions.values()], lineage.latest
    scored_images = sum(manifest.images for manifest in manifests if manifest.pair.trained == latest.pair.trained)
    return {
        "task_pairs": ",".join(map(str, lineage.extractions)),
        "checkpoints": latest.checkpoint,
        "last_task": latest.pair.trained,
        "measured_strategy": latest.strategy,
        "kind": latest.kind,
        "data": "{name} {scenario}, {size} px".format(**latest.data),
        "experiment": digest([latest.model, latest.recipe]),
        "scoring": digest([latest.data, latest.interface, scored_images]),
        **{key: latest.interface[key] for key in ("learner", "backbone", "episodes")},
        "fewest_images": min(manifest.images for manifest in manifests),
        "most_images": max(manifest.images for manifest in manifests),
    }
