"""Continual-CLEVR, CLEVRTex and photographs, through the same commands as Tetrominoes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

import slotlens
from slotlens._utils.seeds import derive_seed
from slotlens._utils.shipped import shipped_studies
from slotlens.analyses.results import ResultTables
from slotlens.models.inference import scene_batches
from slotlens.reports.figures.plotting.image_sheet import enlarge
from slotlens.reports.style.style import Style
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.recipe_file import load_recipe
from slotlens.runs.run import train
from slotlens.store.extraction import Extraction
from slotlens.store.pictures import Pictures
from slotlens.studies.run import StudyPaths, run_study
from slotlens.studies.study import load_study
from slotlens.training.phase import PhaseContext
from slotlens.training.strategies import STRATEGIES
from slotlens.training.strategies.replay_buffer import buffers
from tests.compslot.stand_ins import as_options
from tests.data.stand_ins import write_clevrtex, write_coco, write_voc
from tests.measures.test_segmentation import literal_best_overlap
from tests.support import Inline, pick, read_metrics, real_input, run

pytestmark = pytest.mark.slow

SHORT = {
    "first_task": {"steps": 2},
    "later_tasks": {"steps": 2},
    "replay": {"steps": 2},
    "generator": {"steps": 2},
    "optimiser": {"batch_size": 2},
    "runtime": {"device": "cpu", "precision": "float32"},
}


@pytest.fixture(scope="module")
def small(tiny_compslot):
    """Changes that put DINOSAUR on a random ViT."""
    sizes = {"slots": {"width": 8, "mlp_width": 8}, "dinosaur": {"mlp_width": 8, "blocks": 1, "heads": 2}}
    return SHORT | {"data": {"size": 16}, "model": {"backbone": tiny_compslot["backbone"], **sizes}}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    return {"coco": write_coco(root / "c", 24, 24), "voc": write_voc(root / "v"), "tex": write_clevrtex(root / "t")}


@pytest.mark.parametrize("decoder", ["mlp", "transformer"])
def test_scores_of_real_photographs_equal_a_literal_version_at_320_px(here, small, decoder):
    changes = [small, f"data.path={real_input('coco')}", "data.scenario=whole", f"model.dinosaur.decoder={decoder}"]
    recipe = load_recipe("dinosaur-quick", [*changes, "data.evaluation_images=12"])
    (path,) = train(recipe, here / "run", 0)
    assert run("extract", path, "--no-controls", "--device", "cpu") == 0
    extraction = Extraction.open(next(Path("slots").iterdir()))
    scores, rows, scenes = extraction.table("scores"), extraction.table("rows"), recipe.data.scenes(0, "evaluation")
    model, runtime = load_checkpoint(path).model().eval(), recipe.choose_runtime()
    ((_, images, noise),) = scene_batches(scenes, model.noise_shape, runtime, derive_seed(0, "evaluation", 0))
    with torch.no_grad():
        winners = F.interpolate(model(images, noise)[1].masks, 320, mode="bilinear").argmax(dim=1).numpy()
    assert (scenes.masks < 0).any()
    for image, (true, won, names) in enumerate(zip(scenes.masks, winners, scenes.labels["category"], strict=True)):
        ari = adjusted_rand_score(true[true > 0], won[true > 0]) if (true > 0).any() else np.nan
        by_class = literal_best_overlap(scenes.class_masks[image], won, range(len(scenes.factors["category"].values)))
        expected = [ari, literal_best_overlap(true, won, range(len(names))), by_class]
        np.testing.assert_allclose(scores.loc[image, ["fg_ari", "mbo_i", "mbo_c"]].to_numpy(float), expected, atol=2e-3)
        matched = rows[(rows["image"] == image) & ~rows["background"]]
        assert matched["category"].tolist() == names[matched["object"] - 1].tolist()
        assert len(matched) == min(7, len(np.unique(true[true > 0])))


def test_dinosaur_takes_every_strategy_and_replays_its_inputs(here, small, folders):
    changes = {"strategies": list(STRATEGIES), "replay": {"images": "reconstructed", "buffer": 4}, "ewc": {"images": 2}}
    vae = {"model": {"vae": {"channels": 4, "hidden": 8, "decoder": {"channels": 4}}}}
    recipe = load_recipe("dinosaur-coco", [small, f"data.path={folders['coco']}", changes, vae])
    trained = {path.stem: load_checkpoint(path) for path in train(recipe, here, 0)}
    assert len({checkpoint.weights_digest for checkpoint in trained.values()}) == len(trained) > len(STRATEGIES)
    before, after = trained["T1"].weights, trained["T1-dpr"].weights
    assert {name.partition(".")[0] for name in after if not after[name].equal(before[name])} == {"decoder"}
    context = PhaseContext(recipe, recipe.choose_runtime(), 0, 1, trained["T1"].model(), [trained["T0"]])
    assert np.array_equal(buffers(context)[0], recipe.data.training_images(0)[:4])


def test_the_quick_recipes_aid_trains_the_decoder_in_replay_too(here, small, folders):
    changes = [small, f"data.path={folders['coco']}"]
    weights = {}
    for name, more in {"recipe": [], "lifted": ["aids.in_replay=false"]}.items():
        paths = train(load_recipe("dinosaur-quick", [*changes, *more]), here / name, 0)
        weights[name] = {path.stem: load_checkpoint(path).weights for path in paths}

    def differing(stage):
        return {
            key for key, value in weights["recipe"][stage].items() if not value.equal(weights["lifted"][stage][key])
        }

    assert differing("T1") == set()
    assert differing("T1-dpr") == {key for key in weights["recipe"]["T1"] if key.startswith("decoder.")}
    assert "flat_masks" in set(pd.read_csv("recipe/logs/T1-dpr.csv")["metric"])


@pytest.mark.usefixtures("draft_figures")
def test_photographs_go_from_training_to_masks_even_after_the_data_moves(here, small, folders, capsys):
    shutil.copytree(folders["voc"], "VOC2012")
    assert run("train", "dinosaur-voc", *as_options(small), "--out", "run", "--track", 1) == 0
    assert run("data", "preview", "dinosaur-voc", *as_options(small)) == 0
    Path("VOC2012").rename("moved")
    assert run("extract", "run/T0.pt") == 2
    assert "Say where it is with --data" in capsys.readouterr().err
    assert run("extract", "run/T0.pt", "run/T1.pt", "run/T1-dpr.pt", "--data", "moved", "--device", "cpu") == 0
    assert run("report", "--embedding", "pca") == 0
    assert "mBO-c" in capsys.readouterr().out
    metrics = read_metrics(here / "report").query("strategy == 'dpr'")
    scores = Extraction.open(here / "slots/dinosaur_dpr_seed0_E0-T1").table("scores")
    assert pick(metrics, metric="mbo_c", variant="paper", task_pair="E0/T1") == pytest.approx(scores["mbo_c"].mean())
    assert "category" in set(metrics.query("metric == 'purity'")["by"])
    assert set(pd.read_csv("report/figures/masks.csv")["strategy"]) == {"sequential", "dpr"}
    tiles = slotlens.figure("masks", "report", mask_images=[scores["source"][0]]).axes[0].images
    first = Pictures(Extraction.open(here / "slots/dinosaur_dpr_seed0_E0-T1")).pixels(0)
    assert np.array_equal(tiles[0].get_array(), enlarge(first) / 255)


def test_dinosaur_stands_beside_its_baselines_even_without_controls(here, small, folders, capsys):
    changes = [small, f"data.path={folders['coco']}", "data.scenario=whole", "model.slots.count=4"]
    recipe = load_recipe("dinosaur-quick", changes)
    assert run("extract", *train(recipe, here / "run", 0), "--no-controls") == run("report", "--no-figures") == 0
    masks, metrics = (
        recipe.data.scenes(0, "evaluation").masks,
        read_metrics(here / "report").query("task_pair == 'E0/T0'"),
    )
    rows, columns = np.indices(masks.shape[1:]) >= masks.shape[1] / 2

    def best_overlap(mask, number):
        quarters = ((2 * rows + columns == quarter) & (mask >= 0) for quarter in range(4))
        return max((quarter & (mask == number)).sum() / (quarter | (mask == number)).sum() for quarter in quarters)

    expected = [
        np.mean([best_overlap(mask, number) for number in np.unique(mask[mask > 0])])
        for mask in masks
        if mask.max() > 0
    ]
    scores = {
        variant: pick(metrics, metric="mbo_i", variant=variant)
        for variant in ("paper", "untrained", "blocks", "kmeans")
    }
    assert scores["blocks"] == pytest.approx(np.mean(expected), abs=1e-5)
    assert all(f"{value:.3f}" in (here / "report/tables/baselines.md").read_text() for value in scores.values())
    is_below = scores["paper"] <= max(scores["untrained"], scores["blocks"])
    assert ("did not find objects" in capsys.readouterr().err) == is_below


def test_a_model_is_not_scored_on_the_images_that_it_was_trained_on(here, small, folders, capsys):
    train(load_recipe("dinosaur-quick", [small, f"data.path={folders['coco']}", "data.scenario=whole"]), here, 0)
    assert run("extract", "T0.pt", "--data", folders["coco"], "--task-pair", "E0/T0") == 2
    assert "was trained on part of val2017" in capsys.readouterr().err


def test_photographs_are_judged_against_chance_and_other_models_beside_them_as_before():
    scores = {"poor": 0.3, "good": 0.9, "coco": 0.3, "collapsed": 0.62}
    chances = {"poor": 0.05, "good": 0.05, "coco": 0.1, "collapsed": 0.6}
    rows = [(model, "fg_ari", "paper", value) for model, value in scores.items()]
    rows += [(model, "fg_ari", "chance", value) for model, value in chances.items()]
    rows += [("coco", "mbo_c", "paper", 0.4), ("coco", "msc", "paper", 0.3), ("poor", "msc", "paper", 0.3)]
    metrics = pd.DataFrame(rows, columns=["model", "metric", "variant", "value"])
    metrics = metrics.assign(strategy="sequential", seed=0, task_pair="E0/T0", low=metrics["value"] - 0.05)
    lineages = pd.DataFrame({"model": list(scores), "photographs": [False, False, True, True]})
    results = ResultTables({"metrics": metrics, "lineages": lineages})
    assert results.not_learned["model"].tolist() == ["poor", "collapsed"]
    assert results.headline_scores("fg_ari", "msc", "mse") == ("fg_ari", "mbo_i", "mbo_c", "msc")


def test_a_checkpoint_finds_clevrtex_after_it_moves(here, rendered, folders):
    textured = ["data.scenario=clevrtex", f"data.clevrtex={shutil.copytree(folders['tex'], 'tex')}"]
    train(load_recipe("clevr-quick", [SHORT, rendered, *textured]), here, 0)
    shutil.rmtree("tex")
    assert run("extract", "T1.pt", "--data", folders["tex"], "--images", 12, "--no-controls") == 0
    assert Extraction.open(here / "slots/slot-attention_sequential_seed0_E1-T1").manifest.images == 2


def test_any_checkpoint_is_scored_on_coco_as_a_recipe_is(here, small, folders, tiny_run, capsys):
    options = ["--data", folders["coco"], "--task-pair", "E0/T0,E1/T0", "--no-controls", "--device", "cpu"]
    assert run("extract", tiny_run / "T0.pt", *options, "--tasks", "category=bus/kite") == 2
    assert "as --tasks one of: whole, ssm, mst" in capsys.readouterr().err
    assert run("extract", tiny_run / "T0.pt", *options, "--tasks", "ssm") == 0
    extraction = Extraction.open(here / "slots/slot-attention_sequential_seed0_E1-T0")
    assert (extraction.manifest.data["mask_size"], extraction.manifest.images) == (320, 12)
    assert set(extraction.table("rows")["category"].dropna()) == {"kite", "Zebra"}
    assert {"mbo_c", "mse"} <= set(extraction.table("scores"))
    assert run("inspect", folders["coco"], "--tasks", "mst") == 0
    assert "mst: T0 6, T1 6, T2 6, T3 6" in capsys.readouterr().out
    assert run("train", "tetrominoes-quick", "--set", f"data.path={folders['coco']}") == 2
    assert 'set data.name = "coco"' in capsys.readouterr().err


STUDIES = [("clevr", "quick"), ("clevrtex", "quick"), ("photographs", "quick"), ("dinosaur", "quick")]
STUDIES += [("photographs-whole", "quick"), ("pasted", "quick")]
LARGE = [(name, "paper") for name in ("clevr", "clevrtex")]
LARGE += [(name, scale) for name in ("photographs", "dinosaur") for scale in ("coco", "voc")]


@pytest.mark.parametrize(("name", "scale"), STUDIES + LARGE)
def test_each_study_runs_to_its_tables(here, small, folders, rendered, name, scale):
    assert name in shipped_studies()
    if name.startswith("clevr"):
        changes, table = [SHORT, rendered, f"data.clevrtex={folders['tex']}"], "msc"
        changes += ["data.scenario=sst"] * (name == "clevr")  # the others would take long to render
    else:
        folder = folders["voc" if scale == "voc" else "coco"]
        changes, table = [small, f"data.path={folder}", "data.mask_size=24"], "mbo-c"
    study = load_study(name, scale, [0], changes)
    assert run_study(
        study, StudyPaths.choose(study, here, None, None), Inline(), Style.choose("iclr", "full", None), figures=False
    )
    assert len((here / f"report/tables/{table}.csv").read_text().splitlines()) == 1 + len(study.series)
    assert (here / "report/tables/mse.csv").exists() == name.startswith("clevr")
    assert str(folders["tex"].parent) not in (here / "report/provenance.json").read_text()


@pytest.mark.parametrize("decoder", ["mlp", "transformer"])
def test_on_real_features_of_real_photographs_the_loss_falls(here, decoder):
    changes = ["data.scenario=whole", "data.size=112", "first_task.steps=60", "log.losses_every=10"]
    changes += ["aids.flat_masks=0"]
    recipe = load_recipe(
        "dinosaur-quick", [f"data.path={real_input('coco')}", f"model.dinosaur.decoder={decoder}", *changes]
    )
    (path,) = train(recipe, here / "run", 0)
    losses = pd.read_csv("run/logs/T0.csv").query("metric == 'feature_mse'")["value"]
    features = (
        load_checkpoint(path).model().encoder(torch.tensor(recipe.data.training_images(0)).permute(0, 3, 1, 2) / 255)
    )
    # Under the variance, so it has learned more than the mean patch.
    assert losses.iloc[-1] < min(losses.iloc[0], features.var(dim=(0, 1)).mean().item())
    assert run("extract", path) == run("report", "--no-figures") == 0
    assert 0 < pick(read_metrics(here / "report"), metric="mbo_i", variant="paper", task_pair="E0/T0") < 1
