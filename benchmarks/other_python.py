"""The whole command `extract --model` with `--python`, against the same without. Both use this environment.

Its `facts` are each side's CPU seconds, and the peak memory of both processes for a quarter of the images and for all.
"""

import os
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.contest import Contest
from benchmarks.users_model import SIZE, build
from slotlens.data.benchmark import TetrominoData
from slotlens.data.scenes import save_scenes

LENS = Path(__file__).with_name("users_model.py")
# The command, and then its own peak memory and that of the interpreter that it ran, if any.
COMMAND = """
import resource, sys
from slotlens.cli import main
try:
    main(sys.argv[1:])
finally:
    print(*(resource.getrusage(each).ru_maxrss for each in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))
"""
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def other_python(folder: Path, images: int = 1_000, rounds: int = 3) -> Contest:
    """The network has random weights, which its speed does not depend on. The controls run, as by default."""
    folder.mkdir(parents=True, exist_ok=True)
    save_scenes(TetrominoData(size=SIZE).scenes(0, "evaluation", images), folder / "scenes.npz")
    torch.save(build().state_dict(), folder / "model.pt")

    def extract(*options: str, count: int = images) -> dict[str, float]:
        before = os.times()
        done = subprocess.run(
            [
                *(sys.executable, "-c", COMMAND, "extract", folder / "model.pt", "--model", f"{LENS}:build"),
                *("--data", folder / "scenes.npz", "--task-pair", "E0/T0", "--images", str(count), "--device", "cpu"),
                *("--store", folder / "slots", "--force", *options),
            ],
            capture_output=True,
            check=True,
        )
        after = os.times()
        here, there = (int(each) * MAXRSS_BYTES / 1e6 for each in done.stdout.split()[-2:])
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        return {"cpu_seconds": seconds, "slotlens_mb": here, "interpreter_mb": there}

    def facts(baseline: dict[str, float], ours: dict[str, float]) -> dict[str, float]:
        quarter = extract("--python", sys.executable, count=images // 4)
        return {
            **{"baseline_cpu_seconds": baseline["cpu_seconds"], "our_cpu_seconds": ours["cpu_seconds"]},
            **{name: ours[name] for name in ("slotlens_mb", "interpreter_mb")},
            **{f"{name}_at_a_quarter": quarter[name] for name in ("slotlens_mb", "interpreter_mb")},
        }

    return Contest(extract, lambda: extract("--python", sys.executable), rounds, warm_up=False, facts=facts)
