"""Time a baseline and slotlens on the same work, in turns."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

Work = Callable[[], Any]


@dataclass(frozen=True)
class Benchmark:
    """Two ways to do the same work. Each returns its result, so that tests can check that they agree."""

    baseline: Work
    ours: Work
    rounds: int = 5
    warm_up: bool = True
    """Whether a first round goes untimed. Work of many seconds needs none."""
    extra_metrics: Callable[[Any, Any], dict[str, float]] = lambda baseline, ours: {}
    """Computes what else to record, from the two results."""

    def run(self) -> dict[str, float]:
        """Return the median seconds of each side, the speed-up, and the extra metrics."""
        sides = {"baseline": self.baseline, "our": self.ours}
        n_untimed = 1 if self.warm_up else 0
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        results = {}
        for _ in range(n_untimed + self.rounds):
            for name, work in sides.items():
                start = perf_counter()
                results[name] = work()
                seconds[name].append(perf_counter() - start)
        medians = {f"{name}_seconds": median(times[n_untimed:]) for name, times in seconds.items()}
        speedup = medians["baseline_seconds"] / medians["our_seconds"]
        extra = self.extra_metrics(results["baseline"], results["our"])
        return {"speedup": speedup, **medians, "rounds": self.rounds, **extra}
