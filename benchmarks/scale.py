"""Time and peak memory of whole commands, at the paper's size and at ten times that. Writes scale.json."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from slotlens.files import write_json

RESULTS = Path(__file__).with_name("scale.json")
IMAGES = {"1x": 5_000, "10x": 50_000}
# The shipped checkpoints' recipe stops at 5,000 evaluation images. A child edits it, as a child inherits its
# parent's peak memory, and so this process must not load torch.
WIDEN = """
import sys, pathlib
from benchmarks.inputs import widen_checkpoints
widen_checkpoints(pathlib.Path(sys.argv[1]), int(sys.argv[2]))
"""


def measure(*arguments: object) -> dict[str, float]:
    start = perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "slotlens", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"slotlens {arguments[0]} failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": round(perf_counter() - start, 2), "gigabytes": round(peak_bytes / 1e9, 2)}


def main() -> None:
    results = {"help": {"seconds": median(measure("--help")["seconds"] for _ in range(9))}}
    for scale, images in IMAGES.items():
        with TemporaryDirectory() as scratch:
            store, checkpoints = Path(scratch) / "slots", [Path(scratch) / name for name in ("T0.pt", "T1.pt")]
            subprocess.run([sys.executable, "-c", WIDEN, scratch, str(images)], check=True)
            results[f"extract_{scale}"] = measure("extract", *checkpoints, "--images", images, "--store", store)
            results[f"report_{scale}"] = measure("report", "--store", store, "--out", Path(scratch) / "report")
    for name, row in results.items():
        print(f"{name:<12}{row['seconds']:>8} s" + (f"{row['gigabytes']:>6} GB" if "gigabytes" in row else ""))
    write_json(RESULTS, results)


if __name__ == "__main__":
    main()
