"""Lineages: the extractions that may be pooled, because one model grew through their checkpoints."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.files import digest
from slotlens.store.extraction import Extraction
from slotlens.store.schema import MID_TASK, Manifest
from slotlens.task_pairs import TaskPair

DEFAULT_STORE = Path("slots")


@dataclass(frozen=True)
class Lineage:
    model: str
    strategy: str
    seed: int
    extractions: dict[TaskPair, Extraction]
    """In order of checkpoint, then data."""

    @property
    def latest(self) -> Manifest:
        return self.extractions[max(self.extractions)].manifest

    def __str__(self) -> str:
        return f"{self.model} ({self.strategy}, seed {self.seed})"


def find_lineages(extractions: Sequence[Extraction]) -> list[Lineage]:
    """One for each checkpoint that no other extracted one descends from. A shared ancestor belongs to each.

    A checkpoint from the middle of a task, before its replay, counts only if the one after it is absent.
    """
    tips = {(each.manifest.model, each.manifest.checkpoint): each.manifest for each in extractions}
    ancestors = {(tip.model, earlier) for tip in tips.values() for earlier in tip.history}
    parents = {(tip.model, tip.parent) for tip in tips.values()}
    lineages = []
    for key, tip in tips.items():
        mid_task = MID_TASK in tip.strategy
        if key not in (parents if mid_task else ancestors):
            chain = {(tip.model, checkpoint) for checkpoint in (*tip.history, tip.checkpoint)}
            members = {e.manifest.pair: e for e in extractions if (e.manifest.model, e.manifest.checkpoint) in chain}
            strategy = f"{tip.strategy}-t{tip.pair.trained}" if mid_task else tip.strategy
            lineages.append(Lineage(tip.model, strategy, tip.seed, dict(sorted(members.items()))))
    # Different experiments under one name get a suffix, so that no table averages or confuses them.
    lineages = _tell_apart(lineages, lambda each: each.model, lambda each: digest([each.recipe, each.matching]))
    lineages = _tell_apart(lineages, lambda each: (each.model, each.strategy, each.seed), lambda each: each.checkpoint)
    return sorted(lineages, key=lambda each: (each.model, each.strategy != "sequential", each.strategy, each.seed))


def _tell_apart(
    lineages: list[Lineage], name: Callable[[Lineage], Hashable], identity: Callable[[Manifest], str]
) -> list[Lineage]:
    identities = defaultdict(set)
    for each in lineages:
        identities[name(each)].add(identity(each.latest))
    return [
        replace(each, model=f"{each.model} [{identity(each.latest)[:6]}]") if len(identities[name(each)]) > 1 else each
        for each in lineages
    ]


def shared_pairs(lineage: Lineage, lineages: list[Lineage]) -> set[TaskPair]:
    """The task pairs that all seeds of this model and strategy have: values from different pools do not average."""
    seeds = [each for each in lineages if (each.model, each.strategy) == (lineage.model, lineage.strategy)]
    shared = set.intersection(*(set(each.extractions) for each in seeds))
    if not shared:
        raise SlotlensError(
            f"The seeds of {lineage.model} ({lineage.strategy}) have no task pair in common. "
            "Extract the same checkpoints for each, or choose some seeds through --task-pairs."
        )
    return shared


def remarks(lineage: Lineage, pairs: list[TaskPair], by_default: bool) -> Iterator[str]:
    """What a reader should know about a lineage's name and its task pairs."""
    if lineage.model != lineage.latest.model:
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
    """The lineages that have all of `pairs`, and a note on each that is left out."""
    missing = [[pair for pair in pairs if pair not in lineage.extractions] for lineage in lineages]
    complete = [lineage for lineage, lacks in zip(lineages, missing, strict=True) if not lacks]
    gaps = [(lineage, lacks) for lineage, lacks in zip(lineages, missing, strict=True) if lacks]
    if not complete:
        raise SlotlensError(_explain_gap(*min(gaps, key=lambda gap: len(gap[1])), store))
    return complete, [f"{lineage} is left out: it lacks {_listed(lacks)}." for lineage, lacks in gaps]


def _explain_gap(lineage: Lineage, lacks: list[TaskPair], store: Path) -> str:
    latest = lineage.latest
    has = f"The store has {_listed(list(lineage.extractions))} for {lineage}."
    for pair in lacks:
        if max(pair.evaluated, pair.trained) >= latest.tasks:
            return f"There is no task pair {pair}: the scenario has tasks 0 to {latest.tasks - 1}. {has}"
    files = [str(_likely_file(lineage, task, store)) for task in sorted({pair.trained for pair in lacks})]
    options = [] if store == DEFAULT_STORE else ["--store", str(store)]
    first = next(iter(lineage.extractions.values())).manifest
    command = ["slotlens", "extract", *files, *options, *shlex.split(first.options)]
    return f"{_listed(lacks)} has not been extracted. {has} Make it with:\n  {shlex.join(command)}"


def _likely_file(lineage: Lineage, task: int, store: Path) -> Path:
    """The lineage's checkpoint of that task, going by the names that `slotlens train` gives."""
    known = [each.manifest for pair, each in lineage.extractions.items() if pair.trained == task]
    file = Path(os.path.normpath(store / (known[0] if known else lineage.latest).checkpoint_file))
    if known:
        return file
    own = file.with_name(f"T{task}-{lineage.strategy.partition(MID_TASK)[0]}.pt")
    return own if own.exists() else file.with_name(f"T{task}.pt")


def _listed(pairs: Sequence[TaskPair]) -> str:
    return ", ".join(map(str, pairs))
