"""No command destroys its own input, or the only copy of a result."""

import shutil
from pathlib import Path
from signal import SIGINT

import numpy as np
import pandas as pd
import pytest

import slotlens
from slotlens._utils.files import lock_folder
from tests.own_project import project_fixture  # noqa: F401
from tests.safety.children import Kill, contents, run_apart
from tests.support import run

pytestmark = pytest.mark.slow

REPORT = ("report", "--no-figures", "-k", 3)
REDRAW = ("report", "--from", "report", "--no-figures", "--venue", "icml")


@pytest.fixture
def stores(here, rng):
    """Two stores of two task pairs, whose models have one name, and the report of `theirs`."""
    table = {"task_pair": np.repeat(["E0/T0", "E1/T0"], 30), "image": np.arange(60) // 3, "shape": np.arange(60) % 2}
    pd.DataFrame(table).to_csv("labels.csv", index=False)
    for store in ("theirs", "mine"):
        np.save("slots.npy", rng.normal(size=(60, 4)))
        assert run("import", "slots.npy", "--labels", "labels.csv", "--store", store) == 0
    assert run(*REPORT, "--store", "theirs") == 0
    return contents("report")


def test_a_report_of_other_slots_is_kept_whole_unless_forced(stores, capsys):
    assert run(*REPORT, "--store", "mine") == 0
    assert "report-earlier-1" in capsys.readouterr().err
    assert contents("report-earlier-1") == stores != contents("report")
    assert run(*REPORT, "--store", "theirs", "--force") == 0
    assert not Path("report-earlier-2").exists()


def test_a_report_that_its_store_can_give_again_is_simply_replaced(stores):
    assert run(*REPORT, "--store", shutil.move("theirs", "moved"), "--task-pairs", "E0/T0") == 0
    assert run(*REDRAW) == 0
    assert not list(Path().glob("report-*"))


@pytest.mark.parametrize(
    "kill", [Kill("rename", "metrics.csv", 1, SIGINT), Kill("rename", "metrics.parquet"), Kill("rename", "index.html")]
)
def test_a_stopped_redrawing_carries_on_without_the_store(stores, kill):
    shutil.rmtree("theirs")
    assert run(*REDRAW, "--out", "whole") == 0
    assert run_apart(*REDRAW, kill=kill).status == kill.status
    assert run_apart(*REDRAW).status == 0
    assert contents("report") == contents("whole")


def test_the_mixed_results_of_a_stopped_report_are_not_drawn(stores):
    kill = Kill("rename", "metrics.parquet")
    assert run_apart(*REPORT, "--store", "mine", kill=kill).status == kill.status
    assert run(*REDRAW) == 2
    assert contents("report-earlier-1") == stores


def test_a_second_report_into_one_folder_is_refused_and_changes_nothing(stores, capsys):
    with lock_folder(Path("report"), "report"):
        assert run(*REPORT, "--store", "mine") == 2
    assert "is writing to report" in capsys.readouterr().err
    assert contents("report") == stores


def test_redrawing_in_place_keeps_the_pictures_that_it_does_not_show(report, here):
    shutil.copytree(report, "report")
    assert run(*REDRAW, "--no-explorer") == 0
    pictures = [slotlens.analyse(folder).table("embedding")["picture"] for folder in ("report", report)]
    assert pictures[0].equals(pictures[1])


def test_training_does_not_replace_the_weights_that_it_starts_from(project, capsys):
    Path("new").mkdir()
    before = Path(shutil.copy("run/T0.pt", "new/T0.pt")).read_bytes()
    assert run("train", "own.toml", "--out", "new", "--set", "model.custom.weights=new/T0.pt", "--force") == 2
    assert "would destroy the input" in capsys.readouterr().err
    assert Path("new/T0.pt").read_bytes() == before
