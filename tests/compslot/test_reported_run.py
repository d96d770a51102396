"""What is extracted and reported of one CompSLOT run, against independent answers."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist

import slotlens
from slotlens.compslot.learners.foster import Foster
from slotlens.compslot.networks import concept_model, learner_model
from slotlens.models.runtime import as_input
from slotlens.reports.saved import load_results
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.results import Results
from slotlens.store.extraction import Extraction
from tests.compslot.stand_ins import WIDTH, as_options
from tests.support import draw_drafts, examples, pick, read_metrics, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reported_run(tiny_compslot, tmp_path_factory):
    """Train, extract and report FOSTER, which has checkpoints in the middle of a task."""
    folder = tmp_path_factory.mktemp("commands")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        draw_drafts(patch, "pdf")
        assert (
            run("train", "compslot-quick", "--out", "run", "--set", "learner=foster", *as_options(tiny_compslot)) == 0
        )
        assert run("extract", *Path("run").glob("*.pt")) == 0
        assert run("report", "--embedding", "pca", "-k", 3, "--task-pairs", "E0/T0,E1/T0") == 0
    return folder


def snapshot(reported_run, model, trained):
    return [Extraction.open(path) for path in sorted(reported_run.glob(f"slots/{model}_seed0_E?-T{trained}"))]


def test_the_reported_accuracy_is_that_of_the_checkpoint(reported_run):
    saved = load_checkpoint(reported_run / "run/T2-compslot.pt")
    images = saved.recipe.data.split("test", 0)
    predicted = (
        learner_model(saved.recipe, 0, 2, saved)
        .eval()(as_input(torch.from_numpy(images.pixels(range(24)))))
        .argmax(dim=1)
    )
    metrics = read_metrics(reported_run / "report").query("strategy == 'compslot'")
    assert pick(metrics, metric="aa", variant="paper") == pytest.approx((predicted.numpy() == images.labels).mean())
    assert pick(metrics, metric="accuracy", task_pair="E0/T2") == pytest.approx(
        (predicted.numpy() == images.labels)[images.labels < 2].mean()
    )
    assert list(metrics.loc[metrics["metric"] == "few_shot", "by"]) == ["sys", "pro", "non", "noc"]
    assert {"ca", "ff", "hn", "r"} <= set(metrics["metric"])


def test_a_concept_extraction_holds_slots_gates_primitives_and_weights_that_agree(reported_run):
    saved, extraction = (
        load_checkpoint(reported_run / "run/T1-concepts.pt"),
        snapshot(reported_run, "concept-module_sequential", 1)[2],
    )
    assert extraction.array("update_gate").shape == (8 * 4, 5, 8)
    selection = concept_model(saved.recipe, 0, 1, saved).selector(torch.tensor(extraction.array("slots")).view(8, 4, 8))
    for name, expected in zip(("primitives", "selection_weights"), selection, strict=True):
        assert np.allclose(extraction.array(name), expected.detach(), atol=1e-6)
    matched = extraction.table("rows").dropna().groupby("image")["concept"].agg(lambda names: "+".join(sorted(names)))
    assert matched.tolist() == extraction.table("classes")["name"].tolist()


def test_concept_purity_against_a_literal_search_with_and_without_shared_sources(reported_run):
    parts = snapshot(reported_run, "concept-module_sequential", 2)
    # A row's own `source` names its image, and a cell's the crop that was pasted there.
    rows = pd.concat(part.table("rows").drop(columns="source").merge(part.table("cells"), how="left") for part in parts)
    kept = ~rows["background"].to_numpy()
    slots, concepts, sources = (
        np.concatenate([part.array("slots") for part in parts])[kept],
        *rows[kept][["concept", "source"]].to_numpy().T,
    )
    assert len(set(sources)) < len(sources)
    metrics = read_metrics(reported_run / "report").query("metric == 'concept_purity' and task_pair == 'T2'")
    for variant, barred in (("paper", np.eye(len(slots), dtype=bool)), ("other_sources", sources[:, None] == sources)):
        nearest = np.where(barred, np.inf, cdist(slots, slots, "cosine")).argsort(axis=1)[:, :3]
        assert pick(metrics, variant=variant) == pytest.approx((concepts[nearest] == concepts[:, None]).mean())


def test_the_true_cells_and_simplecil_against_the_frozen_features(reported_run):
    recipe, metrics = load_checkpoint(reported_run / "run/T2-plain.pt").recipe, read_metrics(reported_run / "report")
    backbone, (train_set, test_set) = recipe.open_backbone(), (recipe.data.split(name, 0) for name in ("train", "test"))
    seen, unseen = (as_input(torch.from_numpy(split.pixels(range(len(split))))) for split in (train_set, test_set))
    means = pd.DataFrame(backbone.class_token(seen)).groupby(train_set.labels).mean()
    hits = cdist(backbone.class_token(unseen), means, "cosine").argmin(axis=1) == test_set.labels
    assert pick(metrics, metric="aa", variant="simplecil", strategy="plain") == pytest.approx(hits.mean())

    by_cell = backbone.patches(unseen).view(-1, 2, 2, 2, 2, WIDTH).mean(dim=(2, 4)).flatten(1, 2).numpy()
    cells = [
        (by_cell[image, cell.number - 1], *cell[1:]) for image, item in enumerate(test_set.items) for cell in item.cells
    ]
    vectors, concepts, sources = map(np.array, zip(*cells, strict=True))
    nearest = np.where(sources[:, None] == sources, np.inf, cdist(vectors, vectors, "cosine")).argsort(axis=1)[:, :3]
    last = metrics.query("task_pair == 'T2'")
    assert pick(last, variant="true_cells_other_sources") == pytest.approx(
        (concepts[nearest] == concepts[:, None]).mean()
    )
    assert (
        pick(last, metric="concept_iou", variant="true_cells") == 1 > pick(last, metric="concept_iou", variant="paper")
    )
    assert all(
        name in (reported_run / "report/tables/binding.md").read_text()
        for name in ("Untrained", "k-means", "True cells")
    )


@pytest.mark.parametrize(("purity", "accuracy"), [(0.49, 0.41), (0.51, 0.39)])
def test_slots_that_did_not_bind_get_a_warning_and_a_learner_far_below_simplecil_a_note(
    reported_run, here, capsys, purity, accuracy
):
    results = load_results(reported_run / "report")[0]
    rows = results.tables["metrics"].copy()
    for metric, variant, value in (
        ("concept_purity", "other_sources", purity),
        ("concept_purity", "true_cells_other_sources", 0.6),
        ("aa", "paper", accuracy),
        ("aa", "simplecil", 0.5),
    ):
        rows.loc[(rows["metric"] == metric) & (rows["variant"] == variant), "value"] = value
    slotlens.report(
        Results.of(replace(results, tables=results.tables | {"metrics": rows})), figures=False, explorer=False
    )
    printed = capsys.readouterr().err
    assert bool(re.search(r"Warning: .*\(seeds? 0.*\): The slots did not bind to concepts", printed)) == (purity < 0.5)
    assert ("Note: Final accuracy is far below that of SimpleCIL" in printed) == (accuracy < 0.4)


def test_primitive_purity_leaves_out_images_with_a_shared_crop(reported_run):
    parts = snapshot(reported_run, "concept-module_sequential", 2)
    crops = [set(sources) for part in parts for _, sources in part.table("cells").groupby("image")["source"]]
    primitives = np.concatenate([part.array("primitives") for part in parts])
    labels = pd.concat(part.table("classes") for part in parts)["label"].to_numpy()
    barred = [[bool(one & other) for other in crops] for one in crops]
    nearest = np.where(barred, np.inf, cdist(primitives, primitives, "cosine")).argsort(axis=1)[:, :3]
    reported = pick(
        read_metrics(reported_run / "report"), metric="primitive_purity", variant="other_sources", task_pair="T2"
    )
    assert reported == pytest.approx((labels[nearest] == labels[:, None]).mean())


def test_the_class_similarities_against_scipy(reported_run):
    parts, drawn = (
        snapshot(reported_run, "foster_plain", 2),
        pd.read_csv(reported_run / "report/figures/class-similarity.csv"),
    )
    logits, names = (
        np.concatenate([part.array("logits") for part in parts]),
        pd.concat(part.table("classes") for part in parts)["name"],
    )
    one, other = names.unique()[[0, 3]]
    across, within = (1 - cdist(logits[names == one], logits[names == name], "cosine") for name in (other, one))
    assert pick(drawn, "cosine", strategy="plain", first=one, second=other) == pytest.approx(across.mean())
    assert pick(drawn, "cosine", strategy="plain", first=one, second=one) == pytest.approx((within.sum() - 4) / 12)
    assert (
        len(
            list(reported_run.glob("report/figures/concept-stability-*.pdf"))
            + list(reported_run.glob("report/figures/selection-*.pdf"))
        )
        == 2
    )


def test_one_learner_checkpoint_alone_is_reported_with_what_it_lacks(reported_run, here, capsys):
    assert (
        run("extract", reported_run / "run/T2-plain.pt"),
        run("report"),
        run("inspect", "slots"),
        run("inspect", reported_run / "run"),
    ) == (0,) * 4
    assert "lacks T0, T1" in capsys.readouterr().err
    assert not {"ca", "ff"} & set(read_metrics(Path("report"))["metric"])
    assert "lacks T0, T1" in Path("report/index.html").read_text()


def test_the_batch_size_reaches_a_learner_and_leaves_its_logits(reported_run, here, monkeypatch):
    sizes, forward = [], Foster.forward
    monkeypatch.setattr(Foster, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images))
    assert run("extract", reported_run / "run/T0-plain.pt", "--batch-size", 2) == 0
    assert max(sizes) == 2
    (folder,) = (path.parent for path in Path("slots").glob("*/logits.npy"))
    np.testing.assert_allclose(np.load(folder / "logits.npy"), np.load(reported_run / folder / "logits.npy"), atol=1e-5)


def test_moved_data_is_found_by_option_and_other_data_is_refused(reported_run, tiny_compslot, here, capsys):
    shutil.copytree(tiny_compslot["data"]["path"], "moved")
    assert run("extract", reported_run / "run/T0-plain.pt", "--data", "moved") == 0
    shutil.copytree("moved", "changed")
    shutil.copy("changed/continual/test/23.jpg", "changed/continual/test/0.jpg")
    assert run("extract", reported_run / "run/T0-plain.pt", "--data", "changed") == 2
    assert "not those of the run" in capsys.readouterr().err


def test_the_documented_lines_train_a_users_model(reported_run, here):
    shutil.copytree(reported_run / "run", "runs/compslot-quick-seed0")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 20 * 20, 4))
    namespace = {"model": model, "optimiser": torch.optim.SGD(model.parameters(), 0.1), "F": torch.nn.functional}
    images, labels = torch.rand(6, 3, 20, 20), torch.arange(6) % 4
    bare, state = namespace["F"].cross_entropy(model(images), labels), torch.get_rng_state()
    exec(examples("docs/guides/compslot.md", "python")[0], namespace | {"loader": [(images, labels)]}, namespace)
    assert namespace["loss"] > bare
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(slotlens.SlotlensError, match="before your own normalisation"):
        namespace["teacher"](4 * images - 2)
