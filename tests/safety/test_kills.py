"""After a real signal or a failed write, what was finished opens, and the same command ends as an unbroken one."""

import os
import subprocess
import sys
import time
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM

import numpy as np
import pytest

import slotlens
from slotlens.compslot.learners import LEARNERS
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.training.strategies import STRATEGIES
from tests.compslot.stand_ins import as_options
from tests.safety.children import Kill, contents, run_apart
from tests.support import TINY_OPTIONS, run

pytestmark = pytest.mark.slow
SMALL = {"log": {"scores_every": 2}, "ewc": {"images": 3}, "generator": {"steps": 3}, "data": {"validation_images": 2}}
TRAIN = ["train", "tetrominoes-quick", *TINY_OPTIONS, *as_options(SMALL)]
EXTRACT = ["extract", "tetrominoes-quick/T0.pt", "--images", 12, "--device", "cpu"]


def unbroken(folder, *arguments):
    assert (ended := run_apart(*arguments, folder)).status == 0, ended.errors
    return contents(folder)


def train_in_pieces(*arguments):
    """Each process is killed as it saves its second state, so every stage is resumed in its middle."""
    expected, resumed, kill = unbroken("whole", *arguments), set(), Kill("rename", ".*.resume", 2)
    while True:
        ended = run_apart(*arguments, "broken", kill=kill)
        resumed |= {line.partition(":")[0] for line in ended.errors.splitlines() if "resuming at step" in line}
        if ended.status != kill.status:
            break
    assert ended.status == 0, ended.errors
    assert contents("broken") == expected
    return resumed


def test_every_phase_of_every_strategy_resumes_bit_for_bit(here):
    resumed = train_in_pieces(*TRAIN, "--set", f"strategies=[{','.join(STRATEGIES)}]", "--out")
    assert resumed == {path.stem for path in Path("whole").glob("*.pt")}


@pytest.mark.parametrize("learner", sorted(set(LEARNERS) - {"simplecil"}))
def test_every_learner_resumes_bit_for_bit(tiny_compslot, here, learner):
    changes = {
        **{"learner": learner, "strategies": "[compslot]", "log": {"scores_every": 3}, "concepts": {"epochs": 1}},
        "data": {"first_classes": 3, "later_classes": 3, "augmentation": "flips"},
    }
    assert train_in_pieces("train", "compslot-quick", *as_options(tiny_compslot), *as_options(changes), "--out")


@pytest.mark.parametrize(
    "kill",
    [
        Kill("open", ".T0.pt.*"),
        Kill("rename", "T1.pt"),
        Kill("rename", "T1.csv", 2, SIGTERM),
        Kill("rename", "T1-dpr.pt", 1, SIGINT),
    ],
)
def test_training_stopped_while_it_writes(here, kill):
    ended = run_apart(*TRAIN, "--out", "broken", kill=kill)
    assert (ended.status, "Traceback" in ended.errors) == (kill.status, False)
    assert all(load_checkpoint(path).weights for path in Path("broken").glob("*.pt"))
    assert unbroken("broken", *TRAIN, "--out") == unbroken("whole", *TRAIN, "--out")


@pytest.mark.parametrize(
    ("kill", "finished"),
    [
        (Kill("open", "slots.npy"), 0),
        (Kill("rename", "*_E0-T0"), 0),
        (Kill("rename", "manifest.json", 2), 1),
        (Kill("open", "update_gate.npy", 1, SIGTERM), 0),
        (Kill("rename", "*_E1-T0", 1, SIGINT), 1),
    ],
)
def test_a_stopped_extraction(here, kill, finished):
    assert run_apart(*EXTRACT, "--store", "broken", kill=kill).status == kill.status
    if finished:
        assert len(slotlens.open_store("broken").slots) == 12 * 4
    else:
        with pytest.raises(slotlens.SlotlensError):
            slotlens.open_store("broken")
    assert unbroken("broken", *EXTRACT, "--store") == unbroken("whole", *EXTRACT, "--store")


def test_an_extraction_that_had_stepped_aside_for_its_replacement_comes_back(here):
    before = unbroken("slots", *EXTRACT, "--store")
    assert run_apart(*EXTRACT, "--force", "--images", 5, kill=Kill("rename", "*_E0-T0", 2)).status == -SIGKILL
    assert not list(Path("slots").glob("[!.]*_E0-T0"))
    assert unbroken("slots", *EXTRACT, "--store") == before


@pytest.mark.parametrize(
    "kill",
    [
        Kill("open", "tables.txt", 2),
        Kill("open", "metrics.csv"),
        Kill("rename", "metrics.csv"),
        Kill("rename", "index.html"),
        Kill("rename", "scores.tex", 1, SIGTERM),
        Kill("open", "scores.tex", 1, SIGINT),
    ],
)
def test_a_stopped_report_has_no_page_unless_it_is_the_whole_old_one(here, kill):
    assert run(*EXTRACT, "--no-controls") == 0
    report = ["report", "--no-figures", "--out"]
    old = unbroken("broken", "report", "-k", 2, *report[1:])
    assert run_apart(*report, "broken", kill=kill).status == kill.status
    assert not Path("broken/index.html").exists() or contents("broken") == old
    assert unbroken("broken", *report) == unbroken("whole", *report) != old


@pytest.mark.parametrize(
    ("command", "largest_file"),
    [([*TRAIN, "--out"], 200_000), ([*EXTRACT, "--store"], 100_000)],
    ids=["train", "extract"],
)
def test_a_failed_write_is_named_and_leaves_nothing_half_written(here, command, largest_file):
    ended = run_apart(*command, "broken", largest_file=largest_file)
    assert (ended.status, "Make room" in ended.errors, "Traceback" in ended.errors) == (1, True, False)
    assert not [name for name in contents("broken") if not name.endswith(".csv")]
    assert unbroken("broken", *command) == unbroken("whole", *command)


def test_a_failed_write_keeps_the_old_report(here):
    assert run(*EXTRACT, "--no-controls") == 0
    old = unbroken("report", "report", "--no-figures", "--out")
    ended = run_apart("report", "--no-figures", "--venue", "cvpr", largest_file=2_000)
    assert (ended.status, "Make room" in ended.errors, contents("report")) == (1, True, old)


@pytest.mark.parametrize("signal", [SIGKILL, SIGTERM])
def test_a_stopped_rendering(rendered, here, signal):
    arguments = ["data", "render", "clevr-quick", *as_options(rendered), "--set", "data.path=scenes", "--workers", "1"]
    rendering = subprocess.Popen([sys.executable, "-m", "slotlens", *arguments], stderr=subprocess.PIPE)
    while not list(Path("scenes").rglob("*.npz")):
        assert rendering.poll() is None
        time.sleep(0.02)
    os.kill(rendering.pid, signal)
    rendering.communicate()  # returns once its worker, which shares the pipe, has gone too
    whole = Path(rendered["data"]["path"])
    assert len(list(Path("scenes").rglob("*.npz"))) < len(list(whole.rglob("*.npz")))
    assert run(*arguments) == 0
    for shard in whole.rglob("*.npz"):
        np.testing.assert_equal(dict(np.load("scenes" / shard.relative_to(whole))), dict(np.load(shard)))
