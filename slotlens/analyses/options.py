"""Resolve a user's options against a store: which measures to compute, and at which k.

k is the number of nearest neighbours. A pool is the slots that one run's neighbours are sought among. Here it is given
as its `Extraction`s, the stored folders for each task and checkpoint (task pair), since only their sizes matter.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from slotlens._utils import limits
from slotlens._utils.arguments import one_of, split_names
from slotlens._utils.front_end import option
from slotlens.analyses.columns import ALL, PERSISTENCE, VIDEO_SCORES
from slotlens.errors import SlotlensError
from slotlens.plugins import Measure
from slotlens.store.extraction import Extraction
from slotlens.store.interventions import ROBUSTNESS

MEASURED_IF_SUPPORTED = (*VIDEO_SCORES, PERSISTENCE, ROBUSTNESS)
"""The measures that are in every report whose store supports them. `all` also says why they are missing."""
DEFAULT_KS = (1, 10, 100)
HEADLINE_K = 10
CURVE_KS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class MeasureSelection:
    """The measures that a user asked for, besides the default ones."""

    named: tuple[str, ...]
    """The measures that were asked for by name, so that it is an error to lack one."""
    requested: tuple[str, ...]
    """The named measures, those that `all` includes, and any that come from the same fit."""

    @classmethod
    def of(cls, texts: Sequence[str], measures: Mapping[str, Measure]) -> "MeasureSelection":
        """Parse `texts`, of which each is a name, `all`, or several of them with commas between."""
        spellings = {name.lower(): name for name in (ALL, *measures)}
        words = [word if word in measures else spellings.get(word.lower(), word) for word in split_names(texts)]
        for word in words:
            one_of(word, "measure", [ALL, *measures])
        named = tuple(word for word in words if word != ALL)
        if ALL in words:
            implied = [name for name in measures if measures[name].on_request or name in MEASURED_IF_SUPPORTED]
        else:
            functions = [measures[name].function for name in named]
            implied = [name for name in measures if measures[name].on_request and measures[name].function in functions]
        return cls(named, tuple(dict.fromkeys([*named, *implied])))

    def check_measured(self, metrics: pd.DataFrame, left_out: pd.DataFrame, other_causes: Sequence[str]) -> None:
        """Refuse a named measure that no model has a value of. If it gave no reason, `other_causes` are quoted.

        `metrics` has a row per value, and `left_out` a `reason` per `model` and `metric` that got none. Of the other
        causes, those that name the measure are enough, if there are any.
        """
        for name in self.named:
            if metrics.loc[metrics["metric"] == name, "value"].isna().all():
                reasons = list(dict.fromkeys(left_out.loc[left_out["metric"] == name, "reason"]))
                reasons = reasons or [text for text in other_causes if name in text] or list(other_causes)
                hint = f"Leave it out of {option('measures')}."
                raise SlotlensError(" ".join([f"The store does not support the measure {name}.", *reasons, hint]))

    def notes(self, left_out: pd.DataFrame) -> Iterator[str]:
        """Yield a sentence for each reason why values are left out, naming the measures and models affected."""
        for reason, rows in left_out[left_out["metric"].isin(self.requested)].groupby("reason", sort=False):
            models, names = (", ".join(rows[column].unique()) for column in ("model", "metric"))
            yield f"For {models}, values of {names} are left out. {reason}"


class KValues(NamedTuple):
    reported: list[int]
    computed: list[int]
    """The reported values of k, and more below the largest, for curves."""
    headline: int
    """The reported k that is nearest to 10, for text and for figures that show one k."""
    notes: list[str]


def choose_ks(pools: Sequence[Sequence[Extraction]], requested: Sequence[int] | None) -> KValues:
    """Return the `requested` values of k if every pool can meet them, or else defaults that are shrunk to fit."""
    if requested and min(requested) < 1:
        raise SlotlensError(f"{option('k', min(requested))} asks for no neighbours. Use whole numbers from 1 up.")
    limits.NEIGHBOURS.check(max(requested or DEFAULT_KS), option("k"), "Use a smaller one.")
    limit = min(_largest_k(pool) for pool in pools)
    if limit < 1:
        raise SlotlensError(
            f"An extraction has too few foreground slots to find neighbours. Extract more {option('images')}."
        )
    if requested and max(requested) > limit:
        raise SlotlensError(
            f"{option('k', max(requested))} is larger than the pool: some slots have only {limit} possible "
            f"neighbours. Use {option('k', limit)} or less, or extract more {option('images')}."
        )
    reported = sorted({min(k, limit) for k in requested or DEFAULT_KS})
    is_shrunk = not requested and limit < max(DEFAULT_KS)
    return KValues(
        reported,
        computed=sorted({*reported, *(k for k in CURVE_KS if k < max(reported))}),
        headline=min(reported, key=lambda k: max(k / HEADLINE_K, HEADLINE_K / k)),
        notes=[f"There are few slots, so k stops at {limit}."] if is_shrunk else [],
    )


def _largest_k(pool: Sequence[Extraction]) -> int:
    """Return the largest possible k. Inter-task similarity searches only the other task pairs, if there are any."""
    sizes = [extraction.foreground_slots for extraction in pool]
    if not min(sizes):
        return 0
    return sum(sizes) - (max(sizes) if len(sizes) > 1 else 1)
