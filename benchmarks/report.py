"""Benchmark the command `report` against the script that an author would write. Each starts its own Python."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.commands import time_command
from benchmarks.timing import Benchmark

SCRIPT = Path(__file__).with_name("plain_report.py")


def report(folder: Path, images: int = 1_000) -> Benchmark:
    """Both sides return the path of their `metrics.csv`."""
    folder.mkdir(exist_ok=True)
    time_command(folder, "extract", "tetrominoes/T0.pt", "--images", images)

    def baseline() -> Path:
        subprocess.run([sys.executable, SCRIPT, "slots", "plain"], cwd=folder, check=True)
        return folder / "plain/metrics.csv"

    def ours() -> Path:
        for name in ("slots/.cache", "report"):
            shutil.rmtree(folder / name, ignore_errors=True)
        time_command(folder, "report", "--task-pairs", "E0/T0,E1/T0")
        return folder / "report/metrics.csv"

    return Benchmark(baseline, ours, rounds=3, warm_up=False)
