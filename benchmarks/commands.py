"""Whole commands, each in a new process, against the same commands of an earlier commit."""

import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from benchmarks.contest import Contest
from benchmarks.inputs import CHECKPOINTS, SLOTS_AN_IMAGE
from benchmarks.process import ROOT, Outcome, command, widen_with

RELEASE = "8a86e14"
FIRST_PLAIN_RECIPE = "721ebff"
ROW = ["model", "strategy", "seed", "metric", "variant", "task_pair", "by", "k"]


def has_history() -> bool:
    known = ["git", "-C", ROOT, "cat-file", "-e", RELEASE]
    return bool(shutil.which("git")) and subprocess.run(known, capture_output=True).returncode == 0


def checked_out(commit: str, scratch: Path) -> Path:
    folder = new_folder(scratch)
    subprocess.run(["git", "-C", ROOT, "archive", "--output", folder / "code.tar", commit], check=True)
    shutil.unpack_archive(folder / "code.tar", folder, filter="data")
    return folder


def new_folder(scratch: Path) -> Path:
    scratch.mkdir(parents=True, exist_ok=True)
    return Path(mkdtemp(dir=scratch))


def report_facts(baseline: Outcome, ours: Outcome) -> dict[str, float]:
    """Return both peaks of memory, and how far the values that the paper defines differ between the two reports."""
    earlier, now = (pd.read_csv(each.folder / "report/metrics.csv") for each in (baseline, ours))
    both = earlier.query("variant == 'paper'").merge(now, on=ROW)
    return {
        "baseline_gigabytes": baseline.gigabytes,
        "our_gigabytes": ours.gigabytes,
        "values_compared": len(both),
        "largest_difference": (both["value_x"] - both["value_y"]).abs().max(),
    }


def main_job(scratch: Path, images: int = 1_000) -> Contest:
    """The README's two commands, from an empty folder. Both commits ship this checkpoint."""

    def job(code: Path) -> Outcome:
        command(code, folder := new_folder(scratch), "extract", CHECKPOINTS[0], "--images", images)
        return command(code, folder, "report", "--task-pairs", "E0/T0,E1/T0")

    released = checked_out(RELEASE, scratch)
    return Contest(lambda: job(released), lambda: job(ROOT), rounds=3, facts=report_facts)


def large_report(scratch: Path, slots: int) -> Contest:
    """A whole report on one store of four task pairs, with an empty cache."""
    released, inputs, images = checked_out(RELEASE, scratch), new_folder(scratch), slots // SLOTS_AN_IMAGE
    widen_with(released, inputs, images)
    command(released, inputs, "extract", *(each.name for each in CHECKPOINTS), "--images", images)

    def job(code: Path) -> Outcome:
        shutil.rmtree(inputs / "slots/.cache", ignore_errors=True)
        return command(code, new_folder(scratch), "report", "--store", inputs / "slots")

    return Contest(lambda: job(released), lambda: job(ROOT), rounds=1, warm_up=False, facts=report_facts)


def plain_training(scratch: Path, steps: int = 1_500) -> Contest:
    """Steps on the first task of `tetrominoes-plain`, each commit with its own recipe. Start-up is included."""
    changes = (f"first_task.steps={steps}", "later_tasks.steps=1", "strategies=[sequential]")
    arguments = ["train", "tetrominoes-plain", *(word for each in changes for word in ("--set", each))]
    first = checked_out(FIRST_PLAIN_RECIPE, scratch)
    return Contest(
        lambda: command(first, new_folder(scratch), *arguments),
        lambda: command(ROOT, new_folder(scratch), *arguments),
        rounds=3,
        warm_up=False,
    )
