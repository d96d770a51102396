"""Join the results on several data sets, each of which was analysed on its own.

The joined results keep each data set's as a part. Their own tables only list the parts' rows, with a column `dataset`:
no value is ever pooled or averaged over data sets.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from slotlens._utils.factors import merge_factor
from slotlens._utils.messages import Message, as_messages, notes_in, warnings_in
from slotlens._utils.version import __version__
from slotlens.analyses.results import DATASET, ResultTables

JOINED_TABLES = ("metrics", "lineages", "learners", "differences")


def join_datasets(parts: Sequence[ResultTables]) -> ResultTables:
    """Return the results that hold these, one for each data set. A single one is returned as it is."""
    if len(parts) == 1:
        return parts[0]
    tables = {}
    for name in JOINED_TABLES:
        if rows := [part.tables[name].assign(**{DATASET: part.dataset}) for part in parts if len(part.table(name))]:
            tables[name] = pd.concat(rows, ignore_index=True)
    factors = {
        name: merge_factor([part.factors[name] for part in parts if name in part.factors])
        for name in dict.fromkeys(name for part in parts for name in part.factors)
    }
    return ResultTables(
        tables,
        factors=factors,
        messages=join_messages({part.dataset: part.messages for part in parts}),
        provenance=_join_provenance(parts),
        measures={name: measure for part in parts for name, measure in part.measures.items()},
        plugins=parts[0].plugins,
        parts=tuple(parts),
    )


def replace_in_datasets(results: ResultTables, changes: Callable[[ResultTables], dict[str, Any]]) -> ResultTables:
    """Return the results with the fields that `changes` gives for each data set's."""
    return join_datasets([replace(part, **changes(part)) for part in results.datasets.values()])


def merge_texts(texts: Mapping[str, Sequence[str]]) -> list[str]:
    """Return each data set's texts, once each. One that does not hold for all starts with the names of its data sets.

    >>> merge_texts({"coco": ["Few slots.", "No gates."], "voc": ["No gates."]})
    ['On coco: Few slots.', 'No gates.']
    """
    merged = []
    for text in dict.fromkeys(text for listed in texts.values() for text in listed):
        names = [name for name, listed in texts.items() if text in listed]
        merged.append(text if len(names) == len(texts) else f"On {', '.join(names)}: {text}")
    return merged


def join_messages(messages: Mapping[str, Sequence[Message]]) -> list[Message]:
    """Merge the data sets' warnings, and then their notes, as `merge_texts` does."""
    warnings = merge_texts({name: warnings_in(listed) for name, listed in messages.items()})
    notes = merge_texts({name: notes_in(listed) for name, listed in messages.items()})
    return as_messages(warnings, notes)


def _join_provenance(parts: Sequence[ResultTables]) -> dict[str, Any]:
    """Keep what all data sets share, and list all their runs. The rest goes under `datasets`, by name."""
    runs = {
        key: [run for part in parts for run in part.provenance.get(key, ())]
        for key in ("lineages", "learners")
        if any(key in part.provenance for part in parts)
    }
    shared = {
        key: value
        for key, value in parts[0].provenance.items()
        if all(key in part.provenance and part.provenance[key] == value for part in parts)
    }
    by_dataset = {
        part.dataset: {key: value for key, value in part.provenance.items() if key not in shared | runs}
        for part in parts
    }
    return {"slotlens": __version__, **shared, **runs, "datasets": by_dataset}
