"""Run the named benchmarks, or all that this machine can, against their baselines. Writes results.json."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import measures
from benchmarks.extraction import extraction
from benchmarks.report import report
from benchmarks.timing import Benchmark
from benchmarks.training import training_step
from slotlens._utils.files import write_json
from slotlens.errors import suggest
from slotlens.measures.search.neighbours import best_backend
from slotlens.models.runtime import has_bfloat16

RESULTS = Path(__file__).with_name("results.json")
TARGETS = {
    "segmentation": 50,
    "neighbours": 5,
    "slow_modes": 10,
    "extract": 1 / 1.15,
    "embedding": 2,
    "report": 2,
}
"""The lowest acceptable speed-ups. One below 1 limits an overhead."""


def available_benchmarks(scratch: Path) -> dict[str, Callable[[], Benchmark]]:
    """Return the functions that build the benchmarks which this machine can run, by name."""
    bfloat16 = has_bfloat16(torch.device("cpu"))
    backend = best_backend()
    rows: dict[str, tuple[bool, Callable[[], Benchmark]]] = {
        "train_fp32": (True, lambda: training_step("runtime.precision=float32")),
        "train_bf16": (bfloat16, lambda: training_step("runtime.precision=bfloat16")),
        "dpr": (True, lambda: training_step(replay=True)),
        "segmentation": (True, measures.segmentation),
        "neighbours": (backend != "numpy", measures.homogeneity),
        "slow_modes": (True, measures.slow_modes),
        "extract": (True, lambda: extraction(scratch / "cpu")),
        "embedding": (True, measures.embedding),
        "report": (True, lambda: report(scratch / "report")),
        "neighbours_gpu": (backend == "faiss-gpu", lambda: measures.homogeneity(backend="faiss-gpu")),
    }
    return {name: build for name, (can_run, build) in rows.items() if can_run}


def main(names: list[str]) -> None:
    """Run the named benchmarks, or all. Named ones replace their own results, and leave the others."""
    results = json.loads(RESULTS.read_text(encoding="utf-8")) if names and RESULTS.exists() else {}
    with TemporaryDirectory() as scratch:
        available = available_benchmarks(Path(scratch))
        for name in set(names) - set(available):
            sys.exit(f"This machine has no benchmark {name!r}. {suggest(name, available)}")
        print(f"{'':<20}{'baseline':>12}{'slotlens':>12}{'speed-up':>10}{'target':>8}")
        for name in names or available:
            row, target = available[name]().run(), TARGETS.get(name)
            verdict = "" if target is None else f"{target:>7.3g}x{'  missed' if row['speedup'] < target else ''}"
            times = f"{row['baseline_seconds']:>10.4g} s{row['our_seconds']:>10.4g} s"
            print(f"{name:<20}{times}{row['speedup']:>9.3g}x{verdict}", flush=True)
            results[name] = {key: float(f"{value:.4g}") for key, value in row.items()}
            write_json(RESULTS, results)  # a later row may fail


if __name__ == "__main__":
    main(sys.argv[1:])
