"""The time and peak memory of one slotlens command.

A child inherits its parent's peak memory, so this module loads nothing large.
"""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

ROOT = Path(__file__).parents[1]
WIDEN = """
import sys, pathlib
from benchmarks.inputs import widen_checkpoints
widen_checkpoints(pathlib.Path(sys.argv[1]), int(sys.argv[2]))
"""


@dataclass(frozen=True)
class Outcome:
    folder: Path
    seconds: float
    gigabytes: float
    """The peak memory of the command's largest process."""

    @property
    def figures(self) -> dict[str, float]:
        return {"seconds": round(self.seconds, 2), "gigabytes": round(self.gigabytes, 2)}


def command(code: Path, folder: Path, *arguments: object) -> Outcome:
    """Run slotlens from the source in `code`, with `folder` as its working folder."""
    start = perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "slotlens", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(code)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"slotlens {arguments[0]} failed.")
    return Outcome(folder, perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def widen_with(code: Path, folder: Path, images: int) -> None:
    """Write the shipped checkpoints into `folder`, with more evaluation images than their recipe's 5,000.

    The source in `code` writes them, since an earlier commit cannot read a later one's. It runs in a child, so that
    this process need not load torch.
    """
    subprocess.run([sys.executable, "-c", WIDEN, folder, str(images)], cwd=code, check=True)
