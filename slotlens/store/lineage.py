"""Lineages: the extractions that may be pooled, because one model grew through their checkpoints."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.store.extraction import Extraction
from slotlens.store.schema import Manifest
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
    """One for each checkpoint that no other extracted one descends from. A shared ancestor belongs to each."""
    ancestors = {(each.manifest.model, earlier) for each in extractions for earlier in each.manifest.history}
    tips = {(each.manifest.model, each.manifest.checkpoint): each.manifest for each in extractions}
    lineages = []
    for key, tip in tips.items():
        if key not in ancestors:
            chain = {(tip.model, checkpoint) for checkpoint in (*tip.history, tip.checkpoint)}
            members = {e.manifest.pair: e for e in extractions if (e.manifest.model, e.manifest.checkpoint) in chain}
            lineages.append(Lineage(tip.model, tip.strategy, tip.seed, dict(sorted(members.items()))))
    lineages = _tell_apart(lineages)
    return sorted(lineages, key=lambda each: (each.model, each.strategy != "sequential", each.strategy, each.seed))


def _tell_apart(lineages: list[Lineage]) -> list[Lineage]:
    """Unrelated runs under one name get a suffix, so that no table averages or confuses them."""
    names = Counter((each.model, each.strategy, each.seed) for each in lineages)
    return [
        replace(each, model=f"{each.model} [{each.latest.checkpoint[:6]}]")
        if names[each.model, each.strategy, each.seed] > 1
        else each
        for each in lineages
    ]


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
    own = file.with_name(f"T{task}-{lineage.strategy.partition('-before-')[0]}.pt")
    return own if own.exists() else file.with_name(f"T{task}.pt")


def _listed(pairs: Sequence[TaskPair]) -> str:
    return ", ".join(map(str, pairs))
