"""Running a study: shared work, its report, failures, and mistakes in its file."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import slotlens
from slotlens.reports.figure_choice import choose_figures
from slotlens.reports.style.style import Style, figure_style
from slotlens.reports.text import escape_latex
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.results import report_layout
from slotlens.runs.run import train
from slotlens.studies.executors.cluster import ClusterExecutor
from slotlens.studies.executors.local import LocalExecutor
from slotlens.studies.grid import build_grid
from slotlens.studies.jobs import TrainingJob
from slotlens.studies.run import StudyPaths, run_study
from slotlens.studies.stage_cache import StageCache
from slotlens.studies.study import load_study
from tests.reports.checks import faults
from tests.reports.findings.audit import audit
from tests.support import TINY, TINY_OPTIONS, Inline, draw_drafts, pick, read_metrics, run, tiny_recipe

pytestmark = pytest.mark.slow

SCALE = """
[scales.small]
recipe = "tetrominoes-quick"
seeds = [0, 1]
images = 12
set.model.slots.iterations = 2
"""
STUDY = f"""
title = "<Mine> & more"
{SCALE}
[[arms]]
name = "first"

[[arms]]
name = "second"
set.data.scenario = "ssm"

[[arms]]
name = "=third_%"
set.model.name = "no-gru"

[[sweeps]]
strategy = "dpr"
key = "replay.buffer"
values = [4, 8]
scales = ["small"]
"""


def write_study(text=SCALE):
    Path("mine.toml").write_text(text)
    return "mine.toml"


def run_small_study(text, *changes, out="out", executor=None, figures=False, seeds=None):
    study, executor = load_study(write_study(text), None, seeds, [*TINY, *changes]), executor or Inline()
    paths = StudyPaths.choose(study, Path(out), Path("work"), None)
    executor.succeeded = run_study(study, paths, executor, Style(5.5), figures=figures)
    return executor


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        draw_drafts(patch, "pdf")
        return folder, run_small_study(STUDY, figures=True)


def test_every_number_in_a_finding_is_in_the_studys_metrics(finished):
    assert {"Does the model forget?", "Do slots group by task pair?"} < set(audit(finished[0] / "out/report"))


def test_shared_work_is_done_once(finished):
    # Two T0s; three arms' T1; and their replay at two buffer sizes, one of which is plain DPR's.
    assert len(finished[1].trained) == 2 * (2 + 3 + 3 * 2)


def test_a_studys_checkpoints_are_those_that_train_gives(finished, tmp_path):
    expected = train(tiny_recipe("model.slots.iterations=2", "data.scenario=ssm"), tmp_path, seed=1)[-1]
    actual, expected = load_checkpoint(finished[0] / "out/runs/second/seed1/T1-dpr.pt"), load_checkpoint(expected)
    assert (actual.id, actual.history, actual.recipe.data) == (expected.id, expected.history, expected.recipe.data)


def test_the_tables_are_the_mean_and_deviation_of_each_seeds_own_scores(finished):
    out = finished[0] / "out"
    means = {
        strategy: pd.Series(
            [
                pd.read_parquet(out / f"slots/second_{strategy}_seed{seed}_E0-T1/scores.parquet")["mse"].mean()
                for seed in (0, 1)
            ]
        )
        for strategy in ("sequential", "dpr")
    }
    table = pd.read_csv(out / "report/tables/mse.csv")
    assert (
        pick(table, "E0/T1", Arm="second*", Strategy="DPR") == f"{means['dpr'].mean():.5f} ± {means['dpr'].std():.5f}"
    )
    assert list(table["Arm"].unique()) == ["first*", "second*", "'=third_%*"]  # four steps learn nothing
    where = {
        "model": "second",
        "strategy": "dpr",
        "versus_strategy": "sequential",
        "metric": "mse",
        "task_pair": "E0/T1",
    }
    assert pick(pd.read_csv(out / "report/differences.csv"), **where) == pytest.approx(
        (means["dpr"] - means["sequential"]).mean()
    )


def test_the_report_has_each_figure_and_keeps_names_as_text(finished):
    report = finished[0] / "out/report"
    drawn = {path.stem for path in report.glob("figures/*.pdf")}
    assert {"curves-fg-ari", "curves-mse", "sweeps-first", "differences-from-dpr", "homogeneity", "embeddings"} <= drawn
    assert "&lt;Mine&gt; &amp; more" in (report / "index.html").read_text()
    assert r"=third\_\%" in (report / "tables/fg-ari.tex").read_text()


def test_each_figure_is_drawn_again_from_the_folder_alone_and_has_no_fault(finished):
    report = finished[0] / "out/report"
    results = slotlens.analyse(report)
    view, layout = report_layout(results, Style(5.5))
    with figure_style():
        layout = choose_figures(view, layout, defaults=True)
        drawn = {figure.name(kind): figure for kind in layout.figures for figure in layout.draw(kind, view)}
        assert set(drawn) == {path.stem for path in report.glob("figures/*.pdf")}
        assert {name: problems for name, figure in drawn.items() if (problems := faults(figure, ["=third_%,"]))} == {}
    for name, figure in drawn.items():
        assert escape_latex(figure.caption) in (report / f"figures/{name}.tex").read_text()
    assert results.plot("curves", Figure().add_subplot(), score="mse", model="second").get_ylabel().startswith("MSE")


def test_finished_work_is_known_by_its_inputs(here):
    assert len(run_small_study(SCALE, seeds=[0]).trained) == 3
    assert run_small_study(SCALE, seeds=[0]).jobs == []
    assert run_small_study(SCALE, seeds=[0], out="elsewhere").trained == []
    before = read_metrics(Path("out/report"))
    assert run_small_study(SCALE, "replay.steps=5", seeds=[0]).trained == [
        "slot-attention, dpr, seed 0, T1 (decoder replay)"
    ]
    changed = read_metrics(Path("out/report")).compare(before).index
    assert set(before.loc[changed, "strategy"]) == {"dpr"}


def test_the_children_of_a_stage_that_came_out_differently_are_trained_again(here):
    first = run_small_study(SCALE, seeds=[0]).jobs[0]
    first.work.file(first.key, ".pt").unlink()
    assert len(run_small_study(SCALE, "runtime.chunk=3", seeds=[0]).trained) == 3
    ids = [load_checkpoint(Path(f"out/runs/slot-attention/seed0/{name}.pt")) for name in ("T0", "T1-dpr")]
    assert ids[1].history == [ids[0].id]
    assert run_small_study(SCALE, seeds=[0]).jobs == []


def test_a_failed_run_is_reported_and_the_rest_is_kept(here, capsys):
    arms = '[[arms]]\nname = "good"\n[[arms]]\nname = "bad"\nset.later_tasks.learning_rate = 1e30\n'
    assert run("study", write_study(SCALE + arms), *TINY_OPTIONS, "--seeds", 0, "--workers", 1, "--no-figures") == 1
    assert "Failed: bad, sequential, seed 0, T1 (task): Training diverged" in capsys.readouterr().err
    report = Path("studies/mine-small/report")
    assert set(read_metrics(report)["model"]) == {"good"}
    assert "Seed 0 of bad, dpr is missing from every number here" in (report / "index.html").read_text()


class Crash(TrainingJob):
    def run(self):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_that_dies_fails_its_job_alone(here):
    job = next(iter(build_grid(load_study(write_study(), None, [0], TINY), here, StageCache(here)).jobs.values()))
    executor, outcomes = LocalExecutor(1, "cpu"), []
    for attempt in (Crash(**vars(job)), job):
        running = executor.submit(attempt)
        while not running.is_over():
            time.sleep(0.05)
        outcomes.append(running.failure())
    executor.close()
    assert "died with status -9" in outcomes[0]
    assert outcomes[1] is None
    assert job.is_finished()


def test_a_killed_study_resumes_and_ends_with_the_same_weights(here):
    changes = ["first_task.steps=60", "log.scores_every=5", "data.validation_images=2"]
    options = [
        *TINY_OPTIONS,
        *(word for change in changes for word in ("--set", change)),
        "--seeds",
        "0",
        "--no-figures",
    ]
    command = [sys.executable, "-m", "slotlens", "study", write_study(), *options, "--workers", "99", "--out"]
    study = subprocess.Popen([*command, "killed"], stderr=subprocess.PIPE)
    while not list(Path("killed/work").glob(".*.resume")):
        assert study.poll() is None
        time.sleep(0.02)
    study.kill()
    study.communicate()  # returns once its worker, which shares the pipe, has gone too
    assert not list(Path("killed/work").glob("*.json"))

    for out in ("killed", "whole"):
        subprocess.run([*command, out], check=True, capture_output=True)
    assert any("resuming at step" in log.read_text() for log in Path("killed/work").glob("*.log"))
    assert Path("killed/report/metrics.csv").read_text() == Path("whole/report/metrics.csv").read_text()


def test_through_submitit(here):
    text = f'strategies = ["drwt"]\n{SCALE}'
    assert run_small_study(text, executor=ClusterExecutor(here / "jobs", 2, ["time=5"], "local"), seeds=[0]).succeeded
    assert len(list(Path("work").glob("*.log"))) >= 2
    assert list(Path("jobs").iterdir()) == []  # the scripts and pickles name the user's folders
    assert set(read_metrics(Path("out/report"))["strategy"]) == {"drwt"}


def test_the_folder_of_another_study_is_taken_only_by_force(here, capsys):
    run_small_study(SCALE, seeds=[0])
    Path("mine.toml").rename("other.toml")
    before = read_metrics(Path("out/report"))
    assert run("study", "other.toml", *TINY_OPTIONS, "--out", "out") == 2
    assert "holds the study mine at small scale" in capsys.readouterr().err
    pd.testing.assert_frame_equal(read_metrics(Path("out/report")), before)


def test_a_dry_run_lists_what_is_left_and_writes_nothing(here, capsys):
    assert run("study", write_study(), *TINY_OPTIONS, "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "4 runs have 10 stages. They share some, which leaves 6; 0 of those are trained" in printed
    assert "4 steps  slot-attention, sequential, seed 1, T0" in printed
    assert "Training would take about" in printed
    assert [path.name for path in here.iterdir()] == ["mine.toml"]


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("title", "titel", (), "Did you mean 'title'"),
        ('name = "first"', 'nam = "first"', (), "unknown key 'arms.0.nam'"),
        ('"second"', '"first"', (), "the series first, sequential twice"),
        ("no-gru", "no-guru", (), "arm =third_%: Recipe tetrominoes-quick: model: there is no model 'no-guru'"),
        ("replay.buffer", "lwf.weight", (), "give dpr the same training"),
        ("replay.buffer", "model.slots.count", (), "Give each value an arm"),
        ('scales = ["small"]', 'scales = ["smal"]', (), "no scale 'smal'"),
        ("title", 'task_pairs = ["E2/T2"]\ntitle', (), "pools E2/T2"),
        ("", "", ("--scale", "paper"), "no scale 'paper'"),
        ("", "", ("--seeds", "1,1"), "seed 1 twice"),
        ("", "", ("--slurm", "time=5"), "Add --executor slurm"),
        ("", "", ("--out", "."), "no study made it"),
    ],
)
def test_each_mistake_gets_one_message_before_any_work(here, capsys, old, new, options, message):
    Path("slots").mkdir()
    assert run("study", write_study(STUDY.replace(old, new, 1)), *options) == 2
    assert message in capsys.readouterr().err
    assert not list(here.rglob("*.pt"))
