"""The examples in the docs run."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import torch

import slotlens
from slotlens.data.benchmark import TetrominoData
from slotlens.runs.recipe_file import load_recipe
from slotlens.studies.reproduction import claimed_studies
from slotlens.studies.study import load_study
from tests.support import ROOT, examples, run


def test_the_python_examples_run(store, here):
    shutil.copytree(store, "slots")
    scenes = TetrominoData(size=32).scenes(0, "validation", 20)
    given = {
        "model": load_recipe("tetrominoes-quick").build_model(),
        "images": torch.from_numpy(scenes.images).permute(0, 3, 1, 2) / 255,
        **{"true_masks": scenes.masks, "shapes": scenes.labels["shape"], "tasks": torch.arange(20) % 2},
    }
    for example in [*examples("docs/python.md", "python"), *examples("README.md", "python")]:
        exec(example, given)
    assert given["recording"].update_gate.shape == (20, 4, 9, 64)
    assert slotlens.figure("emergence", tracking="homogeneity.csv").axes[0].lines[0].get_xdata().tolist() == [
        0,
        100,
        200,
    ]


def test_the_report_examples_run(store, here):
    shutil.copytree(store, "slots")
    exec(*examples("docs/reports.md", "python"), {})
    assert Path("homogeneity.pdf").read_bytes().startswith(b"%PDF")
    Path("style.toml").write_text(*examples("docs/reports.md", "toml"))
    assert run("report", "--style", "style.toml", "--no-figures") == 0
    assert re.search(r"SA \+ DPR \(ours\).*SA, no replay", Path("report/tables/scores.md").read_text(), re.DOTALL)


def test_the_recipe_example_loads(here):
    Path("mine.toml").write_text(*examples("docs/training.md", "toml"))
    assert load_recipe("mine.toml").data.scenario == "mst"


def test_the_study_example_loads(here):
    Path("mine.toml").write_text(*examples("docs/studies.md", "toml"))
    assert str(load_study("mine.toml").lines[-1]) == "queries, dpr (replay.buffer 500)"


def test_the_claim_example_fits_the_study_example(here):
    Path("mine.toml").write_text("\n".join([*examples("docs/studies.md", "toml"), *examples("docs/claims.md", "toml")]))
    (claimed,) = claimed_studies([Path("mine.toml")], None)
    assert [each.arm for each in claimed.study.claims[0].quantities] == ["Gaussian", "queries"]


def run_commands(page):
    for line in "".join(examples(page, "sh")).splitlines():
        assert run(*shlex.split(line)[1:]) == 0, line


def test_the_way_from_a_users_checkpoint_to_a_figure(here):
    Path("mypackage").mkdir()
    Path("mypackage/nets.py").write_text(
        "from slotlens.runs.recipe_file import load_recipe\nAutoencoder = load_recipe('tetrominoes-quick').build_model"
    )
    for name, shipped in (("model.ckpt", "T0.pt"), ("later.ckpt", "T1.pt")):
        weights = torch.load(ROOT / "models/tetrominoes-quick" / shipped)["weights"]
        torch.save({"state_dict": {f"model.{key}": each for key, each in weights.items()}, "log": Path("x")}, name)
    tasks = [TetrominoData(size=32).scenes(task, "validation", 30) for task in (0, 1)]
    arrays = [{"image": each.images, "mask": each.masks, **each.labels} for each in tasks]
    np.savez("scenes.npz", **{name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]})
    Path("lens.py").write_text("\n".join(examples("docs/your-model.md", "python")))
    Path("mine.toml").write_text(*examples("docs/your-model.md", "toml"))

    run_commands("docs/your-model.md")
    assert Path("report/figures/homogeneity.pdf").read_bytes().startswith(b"%PDF")
    scores = slotlens.open_store(model="continual").scores.groupby("task_pair")["fg_ari"].mean()
    assert scores["E0/T0"] > 0.9 > 0.6 > scores["E0/T1"]
    assert set(slotlens.open_store("trained").rows["strategy"]) == {"sequential", "dpr"}
    Path("mine.toml").write_text(*examples("docs/data.md", "toml"))
    assert load_recipe("mine.toml").data.split_size(1, "train") == 24
