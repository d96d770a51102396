"""CompSLOT through train, demo and study, and the mistakes that they refuse."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import slotlens
from slotlens._utils.shipped import shipped_recipes
from slotlens.compslot.learners.linear import Linear
from slotlens.reports.style.style import Style
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.run import train
from slotlens.studies.run import StudyPaths, run_study
from slotlens.studies.stage_cache import StageCache
from slotlens.studies.study import load_study
from tests.compslot.stand_ins import as_options, recipe_of, save_classes
from tests.support import Inline, pick, read_metrics, real_input, run

pytestmark = pytest.mark.slow


def test_other_episodes_need_no_training_and_are_never_averaged_with_the_first(tiny_compslot, here, capsys):
    def last(seed, *changes):
        return train(recipe_of(tiny_compslot, "simplecil", "strategies=[plain]", *changes), here / str(seed), seed)[-1]

    first, _, again = last(0), last(1), last(1, "few_shot.ways=5")
    assert "T2-plain: already trained" in capsys.readouterr().err
    assert run("extract", first, again) == run("report", "--no-figures") == 0
    assert read_metrics(Path("report"))["model"].nunique() == 2
    assert "5-way 2-shot" in Path("report/tables/few-shot.md").read_text()


@pytest.mark.usefixtures("draft_figures")
def test_class_folders_have_primitives_by_class_and_no_concepts(tiny_compslot, here):
    folders = Path(tiny_compslot["data"]["path"]).with_name("sources")
    changes = (f"data.path={folders}", "data.augmentation=crop", "data.first_classes=6", "data.later_classes=4")
    assert run("extract", *train(recipe_of(tiny_compslot, "linear", *changes), Path("run"), 0), "--no-controls") == 0
    assert run("report", "--embedding", "pca", "--task-pairs", "E0/T0") == 0
    metrics = set(read_metrics(Path("report"))["metric"])
    assert {"primitive_purity", "aa", "ff"} <= metrics
    assert not {"concept_purity", "hn"} & metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("learner=simplecil", "nothing to align"),
        ("learner=ranpack", "Did you mean 'ranpac'"),
        ("strategies=[dpr]", "no strategy 'dpr'"),
        ("learners.ranpac.bottlenek=3", "Did you mean 'bottleneck'"),
        ("few_shot.shots=3", "has 4 images, and an episode needs 5"),
        ("data.first_classes=6", "would take them all"),
        ("data.path=nowhere", "slotlens data compose"),
    ],
)
def test_a_mistake_is_named_before_any_training(tiny_compslot, here, capsys, change, message):
    assert run("train", "compslot-quick", *as_options(tiny_compslot), "--set", change) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_an_unreadable_image_is_named_before_any_training(tiny_compslot, here, capsys):
    file = Path(shutil.copytree(tiny_compslot["data"]["path"], "composed"), "fewshot/pro/3.jpg")
    file.write_bytes(file.read_bytes()[:-80])
    assert run("train", "compslot-quick", *as_options(tiny_compslot), "--set", "data.path=composed") == 2
    assert f"{file} is missing or damaged" in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.parametrize("strategy", ["plain", "compslot"])
def test_no_nan_reaches_a_checkpoint(tiny_compslot, here, monkeypatch, strategy):
    monkeypatch.setattr(Linear, "features", lambda self, images: self.backbone.class_token(images) / (1 - self.task))
    with pytest.raises(slotlens.SlotlensError, match="diverged"):
        train(recipe_of(tiny_compslot, "linear", f"strategies=[{strategy}]"), here, 0)
    assert [path.name for path in here.glob(f"*{strategy}*")] == [f"T0-{strategy}.pt"]


def test_a_stopped_run_ends_bit_identical_to_an_unbroken_one(tiny_compslot, here):
    recipe = recipe_of(
        tiny_compslot, "cofima", "strategies=[compslot]", "log.scores_every=1", "data.augmentation=flips"
    )
    expected, stopped = load_checkpoint(train(recipe, here / "whole", 0)[-1]).id, set()

    def watch(context, name, first_step):
        def stop_once(step):
            if name not in stopped:
                stopped.add(name)
                raise KeyboardInterrupt

        return stop_once

    for _ in range(8):
        with pytest.raises(KeyboardInterrupt):
            train(recipe, here / "broken", 0, watch=watch)
    assert load_checkpoint(train(recipe, here / "broken", 0, watch=watch)[-1]).id == expected


@pytest.mark.usefixtures("draft_figures")
def test_the_demo_goes_from_a_folder_of_classes_to_the_slots_and_the_gains(tiny_compslot, here):
    settings = {key: value for key, value in tiny_compslot.items() if key not in ("data", "few_shot")}
    sources = Path(tiny_compslot["data"]["path"]).with_name("sources")
    assert run("demo", "compslot", sources, *as_options(settings), "--set", "data.size=16") == 0
    figures = Path("demo/compslot/report/figures")
    assert list(figures.glob("selection-*.png"))
    assert pd.read_csv(figures / "teachers.csv")["strategy"].tolist() == ["compslot", "labels"]
    assert "class labels" in Path("demo/compslot/report/tables/gains.md").read_text()
    assert "Hn" not in Path("demo/compslot/report/tables/learners.md").read_text()  # no few-shot suite ran


@pytest.mark.parametrize(
    ("classes", "images", "backbone", "message"),
    [
        (9, 10, "vit", "has 9 classes, and the demo needs 10"),
        (10, 9, "vit", "has 9 images"),
        (0, 0, "sources", "sources"),
    ],
)
def test_the_demo_refuses_before_it_writes(tiny_compslot, here, capsys, classes, images, backbone, message):
    folders = [save_classes(here / "mine", classes, images)] if classes else []
    name = Path(tiny_compslot["backbone"]["name"]).with_name(backbone)
    assert run("demo", "compslot", *folders, "--set", f"backbone.name={name}") == 2
    assert message in capsys.readouterr().err
    assert not Path("demo").exists()


def study_of(tiny, name, scale, seeds, here, *changes):
    study, executor = load_study(name, scale, seeds, [tiny, *changes]), Inline()
    assert run_study(
        study,
        StudyPaths(here / name, StageCache(here / "work"), here / name / "report"),
        executor,
        Style(5.5),
        figures=scale == "quick",
    )
    return executor.trained


@pytest.mark.usefixtures("draft_figures")
def test_a_study_shares_its_snapshots_and_pairs_its_differences_by_seed(tiny_compslot, here, capsys):
    Path("mine.toml").write_text(
        'scales.quick = { recipe = "compslot-quick", seeds = [0, 1, 2] }\n'
        'arms = [{ name = "head" }, { name = "lens", strategies = ["concepts"], seeds_at.quick = [1] },\n'
        '  { name = "costly", set.learner = "ranpac", seeds_at.quick = [0] }]'
    )
    assert run("study", "mine.toml", "--dry-run", *as_options(tiny_compslot)) == 0
    assert "which leaves 33" in capsys.readouterr().out
    study, executor = load_study("mine.toml", None, None, [tiny_compslot, "learners.linear.beta=50"]), Inline()
    assert run_study(study, StudyPaths(here / "out", StageCache(here / "work"), here / "report"), executor, Style(5.5))
    assert (len(executor.trained), sum("(concepts)" in title for title in executor.trained)) == (33, 9)
    by_seed = (
        read_metrics(here / "report")
        .query("model == 'head' and metric == 'ca'")
        .pivot(index="seed", columns="strategy", values="value")
    )
    interval = ttest_rel(by_seed["compslot"], by_seed["plain"]).confidence_interval()
    differences = pd.read_csv("report/differences.csv")
    assert [pick(differences, end, model="head", metric="ca") for end in ("low", "high")] == pytest.approx(
        list(interval), abs=1e-6
    )
    assert pick(differences, "seeds", model="costly", metric="ca") == 1
    assert str(here.parent) not in json.dumps(json.loads(Path("report/provenance.json").read_text()))


@pytest.mark.parametrize(
    ("name", "scale", "n_series"),
    [
        ("compslot", "quick", 10 * 5 + 1),
        ("compslot", "paper", 10 * 2 + 1),
        ("compslot-ablations", "quick", 7),
        ("compslot-ablations", "paper", 8),
        ("compslot-adapter", "quick", 5 + 1),
    ],
)
def test_the_shipped_studies_run_on_stand_ins(tiny_compslot, here, name, scale, n_series):
    study_of(tiny_compslot, name, scale, [0], here, "data.first_classes=4")
    metrics = read_metrics(here / name / "report")
    assert len(metrics.query("metric == 'aa' and variant == 'paper'")) == (metrics["metric"] == "hn").sum() == n_series


@pytest.mark.parametrize("name", [name for name in shipped_recipes() if name.startswith("compslot")])
def test_every_shipped_recipe_trains_on_stand_ins(tiny_compslot, here, name):
    paths = train(recipe_of(tiny_compslot, "ranpac", "data.first_classes=4", name=name), here, 0)
    assert len({load_checkpoint(path).weights_digest for path in paths}) == 5


def test_real_dinov2_on_real_photographs(here):
    with tarfile.open(real_input("cifar100-subset.tar.gz")) as archive:
        archive.extractall(filter="data")
    sizes = ("--concepts", 5, "--classes", 4, "--train", 10, "--test", 10, "--few-shot", 4)
    assert run("data", "compose", "cifar100", *sizes) == 0
    changes = {
        "learner": "adam-adapter",
        "strategies": "[compslot]",
        "learners": {"adam-adapter": {"epochs": 1}},
        "data": {"first_classes": 2},
        "concepts": {"epochs": 10},
        "few_shot": {"episodes": 0},
    }
    assert run("train", "compslot-quick", "--out", "run", *as_options(changes)) == 0
    assert run("extract", "run/T1-compslot.pt") == run("report", "--no-figures") == 0
    assert pick(read_metrics(Path("report")), "low", metric="aa", variant="paper") > 0.25
