"""Time whole commands, each in a new process: `python -m benchmarks.commands [NAME ...]`. Writes commands.json.

Most tasks run twice, the second time on ten times the input.
A child process inherits its parent's peak memory, so nothing large is imported here.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter
from typing import NamedTuple

from slotlens._utils.files import write_json
from slotlens.errors import suggest

ROOT = Path(__file__).parents[1]
RESULTS = Path(__file__).with_name("commands.json")
T0, T1 = "tetrominoes/T0.pt", "tetrominoes/T1.pt"
# The weights are random, so another input range might score better, and the default would then be refused.
PATCH_MODEL = ("--model", "patch_model.py:with_7_slots", "--input-range", "unit")
ON_PIECES = (*PATCH_MODEL, "--data", "pieces.npz")
FRAMES = 10


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak memory of the largest process."""


Rows = dict[str, Timing]
"""The timings of a task's steps, by the names of their rows in the manual."""


def time_python(folder: Path, *arguments: object) -> Timing:
    """Run Python with this checkout in `folder`, timed from its start to its exit."""
    start = perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"This failed: {process.args}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Timing(seconds, usage.ru_maxrss * bytes_per_unit / 1e9)


def time_command(folder: Path, *arguments: object) -> Timing:
    return time_python(folder, "-m", "slotlens", *arguments)


def call(folder: Path, function: str, *arguments: object) -> Timing:
    """Call one of the benchmarks' functions, named as `module.function`, on the folder and in a new process."""
    module, _, name = function.partition(".")
    code = f"from pathlib import Path; from benchmarks.{module} import {name}; {name}(Path(), *{arguments!r})"
    return time_python(folder, "-c", code)


def write_user_files(folder: Path, images: int, checkpoints: int = 1, frames: int = 0) -> None:
    call(folder, "inputs.write_model", checkpoints)
    call(folder, "inputs.write_pieces", images, frames)


def median_timing(run: Callable[[], Timing], rounds: int) -> Timing:
    """Return the median time of several runs, and their highest memory."""
    timings = [run() for _ in range(rounds)]
    return Timing(median(timing.seconds for timing in timings), max(timing.gigabytes for timing in timings))


def help_text(folder: Path, rounds: int = 9) -> Timing:
    return median_timing(lambda: time_command(folder, "--help"), rounds)


def main_job(folder: Path, images: int = 1_000, rounds: int = 3) -> Rows:
    """Time `extract` of one shipped checkpoint and then `report`, as in the README, and then its redrawing."""

    def run() -> Timing:
        empty = Path(mkdtemp(dir=folder))
        extract = time_command(empty, "extract", T0, "--images", images)
        report = time_command(empty, "report", "--task-pairs", "E0/T0,E1/T0")
        return Timing(extract.seconds + report.seconds, max(extract.gigabytes, report.gigabytes))

    def redraw() -> Timing:
        saved = next(folder.glob("*/report"))
        return time_command(Path(mkdtemp(dir=folder)), "report", "--from", saved, "--out", "redrawn")

    return {"main_job": median_timing(run, rounds), "redraw": median_timing(redraw, rounds)}


def extract_and_report(folder: Path, images: int) -> Rows:
    """Time `extract` of two shipped checkpoints on this many images per task, and the report on its four task pairs."""
    return {
        "extract": time_command(folder, "extract", T0, T1, "--images", images),
        "report": time_command(folder, "report"),
    }


def large_images(folder: Path, images: int, kind: str, size: int, slots: int) -> Timing:
    """Time the extraction of a model that costs almost nothing, with the controls, on a `kind` of `scenes.py`."""
    call(folder, "inputs.write_model", 1)
    call(folder, "scenes.write_scenes", kind, images)
    model = ["step_1.pt", "--model", f"patch_model.py:with_{slots}_slots", "--input-range", "unit"]
    return time_command(folder, "extract", *model, "--data", kind, "--size", size, "--images", images)


coco_extraction = partial(large_images, kind="coco", size=224, slots=7)
square_extraction = partial(large_images, kind="squares", size=512, slots=24)


def user_model(folder: Path, images: int) -> Rows:
    """Time each way to measure a user's model on the same images, and the shifts."""
    write_user_files(folder, images)
    extract = partial(time_command, folder, "extract", "step_1.pt", *ON_PIECES, "--images", images, "--store")
    return {
        "user_model": extract("plain"),
        "other_python": extract("other", "--python", sys.executable),
        "shifts": extract("shifted", "--shifts", "all"),
        "recorder": call(folder, "user_scripts.record"),
        "recording": time_command(folder, "import", "recording", "--store", "recorded"),
    }


def clips(folder: Path, count: int) -> Rows:
    write_user_files(folder, count, frames=FRAMES)
    extract = time_command(folder, "extract", "step_1.pt", *ON_PIECES, "--images", count * FRAMES)
    return {"clips": extract, "clips_report": time_command(folder, "report", "--no-figures")}


def tracking(folder: Path, checkpoints: int, images: int = 500) -> Rows:
    write_user_files(folder, images, checkpoints)
    files = sorted(folder.glob("step_*.pt"))
    return {
        "track": time_command(folder, "extract", *files, *ON_PIECES, "--track", "run.csv"),
        "tracker": call(folder, "user_scripts.track"),
    }


def imported_slots(folder: Path, images: int) -> Rows:
    """Time `import` and `report` of made-up slots of two tasks, each with this many images of four objects."""
    call(folder, "made_up_slots.write_slots", images, 64, 3, 6)
    imported = time_command(folder, "import", "slots.npy", "--labels", "labels.csv", "--name", "made-up")
    return {"import": imported, "import_report": time_command(folder, "report", "--no-figures")}


def main_table(folder: Path, seeds: int, images: int = 200) -> Rows:
    """Time the comparison of two methods, by the commands and then from Python, each with an empty cache."""
    write_user_files(folder, images, 2 * seeds)
    files = sorted(folder.glob("step_*.pt"))
    for name, checkpoints in {"Ours": files[:seeds], "Baseline": files[seeds:]}.items():
        extract = time_command(folder, "extract", *checkpoints, *ON_PIECES, "--name", name, "--seed", _numbers(seeds))
    report = time_command(folder, "report", "--baseline", "Baseline")
    shutil.rmtree(folder / "slots/.cache")
    code = "import slotlens; slotlens.report(out='from-python', baseline='Baseline')"
    return {"seeds": extract, "table": report, "table_python": time_python(folder, "-c", code)}


def study(folder: Path, seeds: int, images: int = 100) -> Rows:
    """Time all that a study does but train: each stage has one step."""
    arguments = ["study", "forgetting", "--scale", "quick", "--seeds", _numbers(seeds)]
    changes = [f"{table}.steps=1" for table in ("first_task", "later_tasks", "replay")]
    changes += [f"data.{split}_images={images}" for split in ("first_task", "later_task", "validation", "evaluation")]
    for change in (*changes, f"replay.buffer={images}"):
        arguments += ["--set", change]
    run = partial(time_command, folder, *arguments)
    return {"dry_run": run("--dry-run"), "study": run(), "study_again": run()}


def _numbers(count: int) -> str:
    return ",".join(map(str, range(count)))


def imported_measures(folder: Path, images: int = 300, width: int = 64, factors: int = 3, classes: int = 6) -> Timing:
    """Time `report --measures all` on made-up slots of two tasks, each with this many images of four objects."""
    call(folder, "made_up_slots.write_slots", images, width, factors, classes)
    time_command(folder, "import", "slots.npy", "--labels", "labels.csv", "--name", "made-up")
    return time_command(folder, "report", "--measures", "all")


def plain_training(folder: Path, steps: int = 1_500, rounds: int = 3) -> Timing:
    """Time this many steps on the first task of `tetrominoes-plain`."""
    arguments = ["train", "tetrominoes-plain"]
    for change in (f"first_task.steps={steps}", "later_tasks.steps=1", "strategies=[sequential]"):
        arguments += ["--set", change]
    return median_timing(lambda: time_command(Path(mkdtemp(dir=folder)), *arguments), rounds)


TASKS: dict[str, Callable[[Path], Timing | Rows]] = {
    "help": help_text,
    "main_job": main_job,
    "train_plain": plain_training,
    "measures_base": imported_measures,
    "width_768": partial(imported_measures, width=768),
    "factors_30": partial(imported_measures, factors=30),
    "classes_1200": partial(imported_measures, classes=1_200),
}
"""Each task takes an empty folder to work in."""
SCALED_TASKS: dict[str, tuple[Callable[[Path, int], Timing | Rows], int]] = {
    "extract": (extract_and_report, 500),
    "coco": (coco_extraction, 500),
    "512px": (square_extraction, 48),
    "user_model": (user_model, 500),
    "clips": (clips, 50),
    "track": (tracking, 3),
    "import": (imported_slots, 3_750),
    "seeds": (main_table, 2),
    "study": (study, 2),
}
"""These also take a size, and run at this one and at ten times it."""


def run_task(name: str) -> Iterator[tuple[str, Timing]]:
    """Yield a task's timings by the names of their rows, which end in _1x or _10x if it is scaled."""
    if name in TASKS:
        sizes: dict[str, tuple[int, ...]] = {"": ()}
        task: Callable[..., Timing | Rows] = TASKS[name]
    else:
        task, size = SCALED_TASKS[name]
        sizes = {"_1x": (size,), "_10x": (10 * size,)}
    for suffix, arguments in sizes.items():
        with TemporaryDirectory() as folder:
            timed = task(Path(folder), *arguments)
        for row, timing in (timed if isinstance(timed, dict) else {name: timed}).items():
            yield row + suffix, timing


def main(names: list[str]) -> None:
    """Run the named tasks, or all. Named tasks replace their own results, and leave the others."""
    known = [*TASKS, *SCALED_TASKS]
    for name in names:
        if name not in known:
            sys.exit(f"There is no task {name!r}. {suggest(name, known)}")
    results = json.loads(RESULTS.read_text(encoding="utf-8")) if names and RESULTS.exists() else {}
    for name in names or known:
        for row, timing in run_task(name):
            print(f"{row:<20}{timing.seconds:>8.2f} s{timing.gigabytes:>6.2f} GB", flush=True)
            results[row] = {"seconds": round(timing.seconds, 2), "gigabytes": round(timing.gigabytes, 2)}
            write_json(RESULTS, results)  # a later task may fail


if __name__ == "__main__":
    main(sys.argv[1:])
