"""The commands as a user types them, and their numbers against the store's own files."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

import slotlens
from slotlens._utils.shipped import shipped_checkpoints
from tests.support import TINY_OPTIONS, pick, read_metrics, run

COLUMNS = ["model", "strategy", "seed", "metric", "variant", "task_pair", "by", "k", "value", "low", "high", "n"]


def folder_of(store, pair, strategy="sequential"):
    return store / f"slot-attention_{strategy}_seed0_{pair.replace('/', '-')}"


def test_the_two_lines_of_the_readme_work_from_any_folder_and_report_needs_no_torch(here):
    shutil.copy(shipped_checkpoints()["tetrominoes/T0.pt"], "ckpt.pt")
    command = [sys.executable, "-X", "importtime", str(Path(sys.executable).with_name("slotlens"))]
    extracted = subprocess.run([*command, "extract", "ckpt.pt"], check=True, capture_output=True, text=True)
    done = subprocess.run(
        [*command, "report", "--task-pairs", "E0/T0,E1/T0"], check=True, capture_output=True, text=True
    )

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "matplotlib" in imported
    assert "torch" not in imported
    assert "FG-ARI" in done.stdout
    assert not re.search("^(Warning|Note):", extracted.stderr + done.stderr, re.MULTILINE)
    assert done.stdout.endswith(f"Report: {Path('report/index.html')}\n")
    metrics = read_metrics(here / "report")
    assert list(metrics.columns) == COLUMNS
    assert not metrics.duplicated(COLUMNS[:8]).any()
    assert pick(metrics, metric="fg_ari", variant="paper", task_pair="E0/T0") > 0.97
    assert set(metrics.query("metric == 'inter_task_similarity'")["variant"]) > {"untrained", "pixels"}
    assert (here / "report/index.html").stat().st_size < 15e6


def test_the_shipped_checkpoints_show_the_papers_finding(report):
    metrics = read_metrics(report)
    learned, forgotten, replayed = (
        pick(metrics, metric="fg_ari", variant="paper", strategy=strategy, task_pair=pair)
        for strategy, pair in (("dpr", "E0/T0"), ("sequential", "E0/T1"), ("dpr", "E0/T1"))
    )
    assert learned - forgotten > 0.3
    assert pick(metrics, metric="fg_ari_forgetting", strategy="sequential") == pytest.approx(learned - forgotten)
    recovered = pick(metrics, metric="fg_ari_recovered")
    assert recovered == pytest.approx((replayed - forgotten) / (learned - forgotten))
    assert 0.8 < recovered < 1.1
    assert 0.8 < pick(metrics, metric="mse_recovered") < 1.1
    assert all(path.stat().st_size < 1e6 for path in shipped_checkpoints().values())


def test_no_share_is_recovered_between_scores_of_unlike_images(here, capsys):
    for name, images in (("T0", 30), ("T1", 30), ("T1-dpr", 10)):
        assert run("extract", f"tetrominoes-quick/{name}.pt", "--images", images, "--no-controls") == 0
    assert run("report", "--no-figures", "--task-pairs", "E0/T1") == 0
    assert "scored on more images than others" in capsys.readouterr().err
    metrics = read_metrics(here / "report")
    assert pick(metrics, "low", metric="fg_ari_forgetting", strategy="sequential") > 0
    assert np.isnan(pick(metrics, metric="fg_ari_recovered"))


def test_reported_values_equal_brute_force_on_one_lineages_files(store, report):
    pairs = {"E0/T0": "sequential", "E1/T0": "sequential", "E0/T1": "dpr", "E1/T1": "dpr"}
    folders = {pair: folder_of(store, pair, strategy) for pair, strategy in pairs.items()}
    rows = pd.concat(
        pd.read_parquet(folder / "rows.parquet").assign(task_pair=pair) for pair, folder in folders.items()
    )
    slots = np.concatenate([np.load(folder / "slots.npy") for folder in folders.values()])[~rows["background"]]
    rows = rows[~rows["background"]]
    cosines = 1 - cdist(slots, slots, "cosine")
    np.fill_diagonal(cosines, -np.inf)
    same = {
        by: rows[by].to_numpy()[:, None] == rows[by].to_numpy() for by in ("task_pair", "shape", "color", "position")
    }
    twins = same["shape"] & same["color"] & same["position"]
    metrics = read_metrics(report).query("strategy == 'dpr'")

    for variant, eligible in (("paper", cosines), ("no_twins", np.where(twins, -np.inf, cosines))):
        expected = {
            ("inter_task_similarity", "task_pair"): np.sort(np.where(same["task_pair"], -np.inf, eligible))[:, -10:]
        }
        expected |= {("purity", by): np.take_along_axis(same[by], np.argsort(eligible)[:, -10:], 1) for by in same}
        for (metric, by), values in expected.items():
            where = {"metric": metric, "variant": variant, "by": by, "k": 10}
            assert pick(metrics, task_pair="all", **where) == pytest.approx(values.mean(), abs=5e-4)
            assert pick(metrics, task_pair="E0/T1", **where) == pytest.approx(values[600:900].mean(), abs=2e-3)
            assert pick(metrics, "n", task_pair="all", **where) == 1200

    scores = {pair: pd.read_parquet(folder / "scores.parquet")[["msc"]].mean() for pair, folder in folders.items()}
    seen = pick(metrics, metric="msc", task_pair="seen/T1")
    assert seen == pytest.approx((scores["E0/T1"]["msc"] + scores["E1/T1"]["msc"]) / 2)
    assert pick(metrics, metric="poor_match_share", task_pair="all") == pytest.approx((rows["iou"] < 0.5).mean())
    assert pick(metrics, metric="checkpoints_pooled") == 2


def test_the_pixels_control_is_the_purity_of_masked_objects(store, report, here):
    assert run("data", "generate", "tetrominoes-quick", "--images", 100) == 0
    tasks = [np.load(f"data/sst-task{task}-evaluation.npz") for task in (0, 1)]
    objects = np.concatenate([(task["image"] * (task["mask"] == n)[..., None]) for task in tasks for n in (1, 2, 3)])
    colours = np.concatenate([task["color"][:, n] for task in tasks for n in range(3)])
    expected = slotlens.purity(objects.reshape(600, -1), colours, 10).mean()
    where = {"strategy": "dpr", "metric": "purity", "variant": "pixels", "task_pair": "all", "by": "color", "k": 10}
    assert pick(read_metrics(report), **where) == pytest.approx(expected, abs=0.01)


def test_every_control_has_rows(report):
    metrics = read_metrics(report).dropna(subset="value")
    variants = metrics.groupby("metric")["variant"].agg(set)
    shared = {"paper", "no_twins", "untrained", "pixels", "centred", "balanced", "well_matched", "procrustes"}
    assert variants["purity"] >= shared | {"chance", "adjusted", "shuffled"}
    assert variants["inter_task_similarity"] >= shared - {"untrained", "pixels"} | {"within_task", "noise_ceiling"}
    assert variants["slow_mode_rho"] >= {
        "standardised",
        "shuffled",
        "one_factor",
        "iteration_9",
        "untrained",
        "noise_ceiling",
    }
    assert variants["fg_ari"] >= {"attention", "untrained", "earlier_decoder", "earlier_slots"}
    paper = metrics.query("variant == 'paper'")
    assert (paper["value"].between(paper["low"], paper["high"]) | (paper["n"] < 100)).all()


def test_a_later_pair_comes_with_the_score_that_it_fell_from(store, here):
    assert run("report", "--store", store, "--task-pairs", "E0/T1", "--no-figures") == 0
    metrics = read_metrics(here / "report").query("variant == 'paper'")
    assert set(metrics.query("metric == 'fg_ari'")["task_pair"]) >= {"E0/T0", "E0/T1"}
    assert metrics.query("metric == 'inter_task_similarity'")["value"].isna().all()
    assert not (here / "report/figures").exists()


@pytest.mark.parametrize("images", [1, 4])
@pytest.mark.usefixtures("draft_figures")
def test_a_tiny_store_shrinks_k_and_perplexity_with_a_note(here, capsys, images):
    assert run("extract", "tetrominoes-quick/T0.pt", "--images", images) == 0
    assert run("report", "--no-explorer") == 0
    notes = capsys.readouterr().err
    assert f"k stops at {3 * images}" in notes
    assert "the perplexity is" in notes
    assert read_metrics(here / "report")["k"].max() == 3 * images


@pytest.mark.usefixtures("draft_figures")
@pytest.mark.slow
def test_the_demo_trains_extracts_reports_and_prints_the_table(here, capfd):
    assert run("demo", *TINY_OPTIONS) == 0
    printed = capfd.readouterr().out
    assert all(text in printed for text in ("E0", "T1", "DPR", "mSC", str(Path("demo/report/index.html"))))
    provenance = json.loads((here / "demo/report/provenance.json").read_text())
    assert [lineage["strategy"] for lineage in provenance["lineages"]] == ["sequential", "dpr"]
    assert "Training aids" not in (here / "demo/report/appendix.md").read_text()


def test_a_report_names_the_aids_that_its_model_was_trained_with(here):
    assert run("extract", "tetrominoes-quick/T0.pt", "--images", 4, "--no-controls") == 0
    assert run("report", "--no-figures", "--no-explorer") == 0
    header = (here / "report/index.html").read_text().partition("</header>")[0]
    assert "which the published model lacks: implicit gradient, grouping, background slot" in header


def test_preview_shows_images_and_masks_of_each_task(here):
    assert run("data", "preview", "tetrominoes-paper", "--set", "data.scenario=mst") == 0
    with Image.open("preview.png") as sheet:
        assert sheet.size == (10 * 132, 12 * 132)
    assert run("data", "preview", "tetrominoes-paper") == 2


def test_importing_slotlens_and_its_command_loads_no_heavy_library():
    code = "import sys, slotlens.cli; sys.exit(bool({'torch', 'numpy', 'pandas', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
