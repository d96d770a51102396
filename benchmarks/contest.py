"""Two ways to do the same work, timed in turns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter
from typing import Any

Work = Callable[[], Any]


@dataclass(frozen=True)
class Contest:
    baseline: Work
    ours: Work
    rounds: int = 5
    warm_up: bool = True
    """Whether a first round goes untimed. Work of many seconds needs none."""
    others: Mapping[str, Work] = field(default_factory=dict)
    """Further work to time in the same turns."""
    facts: Callable[[Any, Any], dict[str, float]] = lambda baseline, ours: {}
    """What else to record, from the two results."""

    def run(self) -> dict[str, float]:
        """Median seconds of each, and the baseline's over ours."""
        works = {"baseline": self.baseline, "our": self.ours, **self.others}
        seconds: dict[str, list[float]] = {name: [] for name in works}
        results = {}
        for _ in range(self.warm_up + self.rounds):
            for name, work in works.items():
                start = perf_counter()
                results[name] = work()
                seconds[name].append(perf_counter() - start)
        medians = {f"{name}_seconds": median(each[self.warm_up :]) for name, each in seconds.items()}
        speedup = medians["baseline_seconds"] / medians["our_seconds"]
        return {"speedup": speedup, **medians, "rounds": self.rounds, **self.facts(results["baseline"], results["our"])}
