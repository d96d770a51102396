"""Time the restyling of the default report from its folder alone: `python -m benchmarks.restyling [REPORT]`.

Without a folder, the report is first made from the shipped checkpoints, with every option at its default.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

TARGET_SECONDS, REPEATS = 10, 3
CHECKPOINTS = [f"tetrominoes-quick/{name}.pt" for name in ("T0", "T1", "T1-dpr")]
STYLE = """
palette = ["#332288", "#cc6677", "#117733", "#ddcc77"]

[strategies.sequential]
name = "no replay"

[figures.homogeneity]
height = 1.8
"""


def seconds(*arguments: str | Path) -> float:
    """The time is that of the whole command, from the start of Python to its exit."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "slotlens", *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(given: list[str]) -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        report, style = Path(given[0]) if given else scratch / "report", scratch / "style.toml"
        if not given:
            seconds("extract", *CHECKPOINTS, "--store", scratch / "slots")
            seconds("report", "--store", scratch / "slots", "--out", report)
        style.write_text(STYLE, encoding="utf-8")
        options: list[str | Path] = ["--from", report, "--style", style, "--venue", "icml"]
        times = [seconds("report", *options, "--out", scratch / f"restyled{turn}") for turn in range(REPEATS)]
    median = statistics.median(times)
    print(f"Restyling takes {median:.1f} s, the median of {REPEATS} runs. The target is {TARGET_SECONDS} s.")
    if median >= TARGET_SECONDS:
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1:])
