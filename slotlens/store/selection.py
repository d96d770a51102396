"""These functions choose a report's lineages and task pairs, and write the notes on those that are left out."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.store import DEFAULT_STORE
from slotlens.store.caveats import caveats
from slotlens.store.lineage import Lineage
from slotlens.store.schema import MID_TASK
from slotlens.task_pairs import TaskPair


def shared_pairs(lineage: Lineage, lineages: list[Lineage]) -> set[TaskPair]:
    """Return the task pairs that all seeds of this model and strategy have, since unlike pools cannot be averaged."""
    seeds = [each for each in lineages if (each.model, each.strategy) == (lineage.model, lineage.strategy)]
    shared = set.intersection(*(set(each.extractions) for each in seeds))
    if not shared:
        raise SlotlensError(
            f"The seeds of {lineage.model} ({lineage.strategy}) have no task pair in common. "
            "Extract the same checkpoints for each, or choose some seeds through --task-pairs."
        )
    return shared


def remarks(lineage: Lineage, pairs: list[TaskPair], by_default: bool) -> Iterator[str]:
    """Yield notes on a lineage's name, and on task pairs that it lacks or that are left out."""
    if lineage.model != lineage.latest.model and not lineage.kept_apart:
        yield (
            f"Different runs or settings share the name {lineage.latest.model}, so each has a suffix. "
            "Extract each with its own --name."
        )
    if by_default and (unused := [pair for pair in lineage.extractions if pair not in pairs]):
        yield f"{_listed(unused)} of {lineage} is left out, because another seed lacks it."
    for task in sorted({pair.evaluated for pair in pairs if pair.evaluated < pair.trained}):
        if (learned := TaskPair(evaluated=task, trained=task)) not in lineage.extractions:
            yield f"{lineage} lacks {learned}, so its forgetting is unknown. Extract its T{task} checkpoint too."


def select(lineages: list[Lineage], pairs: Sequence[TaskPair], store: Path) -> tuple[list[Lineage], list[str]]:
    """Return the lineages that have all of `pairs`, with notes on those left out and on how the rest differ."""
    missing = [[pair for pair in pairs if pair not in lineage.extractions] for lineage in lineages]
    complete = [lineage for lineage, lacks in zip(lineages, missing, strict=True) if not lacks]
    gaps = [(lineage, lacks) for lineage, lacks in zip(lineages, missing, strict=True) if lacks]
    if not complete:
        raise SlotlensError(_explain_gap(*min(gaps, key=lambda gap: len(gap[1])), store))
    notes = [f"{lineage} is left out: it lacks {_listed(lacks)}." for lineage, lacks in gaps]
    return complete, [*notes, *caveats(complete, pairs)]


def _explain_gap(lineage: Lineage, lacks: list[TaskPair], store: Path) -> str:
    latest = lineage.latest
    has = f"The store has {_listed(list(lineage.extractions))} for {lineage}."
    if latest.history is None:
        return f"{_listed(lacks)} has not been extracted or imported. {has} Add it with that --task-pair."
    for pair in lacks:
        if max(pair.evaluated, pair.trained) >= latest.tasks:
            return f"There is no task pair {pair}: the scenario has tasks 0 to {latest.tasks - 1}. {has}"
    files = [str(_likely_file(lineage, task, store)) for task in sorted({pair.trained for pair in lacks})]
    options = [] if store == DEFAULT_STORE else ["--store", str(store)]
    first = next(iter(lineage.extractions.values())).manifest
    command = ["slotlens", "extract", *files, *options, *shlex.split(first.options)]
    return f"{_listed(lacks)} has not been extracted. {has} Make it with:\n  {shlex.join(command)}"


def _likely_file(lineage: Lineage, task: int, store: Path) -> Path:
    """Guess the path of the lineage's checkpoint of that task, from the names that `slotlens train` gives."""
    known = [each.manifest for pair, each in lineage.extractions.items() if pair.trained == task]
    file = Path(os.path.normpath(store / (known[0] if known else lineage.latest).checkpoint_file))
    if known:
        return file
    own = file.with_name(f"T{task}-{lineage.strategy.partition(MID_TASK)[0]}.pt")
    return own if own.exists() else file.with_name(f"T{task}.pt")


def _listed(pairs: Sequence[TaskPair]) -> str:
    return ", ".join(map(str, pairs))
