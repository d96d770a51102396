"""A training run learns, repeats exactly, resumes, and keeps what it has finished."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from slotlens.data.datasets.tetrominoes import TetrominoData
from slotlens.errors import SlotlensError
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.recipe_file import load_recipe
from slotlens.runs.run import train
from tests.support import tiny_recipe

NAMES = ("T0.pt", "T1.pt", "T1-dpr.pt")


def ids(folder):
    return [load_checkpoint(folder / name).id for name in NAMES]


@pytest.mark.slow
def test_a_short_run_really_learns(tmp_path):
    short = ["first_task.steps=500", "later_tasks.steps=1", "strategies=[sequential]", "log.scores_every=500"]
    recipe = load_recipe("tetrominoes-quick", [*short, "data.first_task_images=8000", "runtime.device=cpu"])
    train(recipe, tmp_path, seed=0)
    scores = pd.read_csv(tmp_path / "logs" / "T0.csv").query("data == 'validation-0'").set_index("metric")["value"]
    images = recipe.data.scenes(0, "validation").images / 255
    # No model that ignores its input can beat the mean image, nor group pixels better than chance.
    assert scores["mse"] < 0.85 * images.var(axis=0).mean()
    assert scores["fg_ari"] > 0.5


def test_masks_and_labels_never_touch_training(tiny_run, tmp_path, monkeypatch):
    real_scenes = TetrominoData.scenes

    def scrambled(*arguments):
        scenes = real_scenes(*arguments)
        return replace(scenes, masks=np.flip(scenes.masks, axis=(0, 1)).copy(), labels={})

    monkeypatch.setattr(TetrominoData, "scenes", scrambled)
    train(tiny_recipe(), tmp_path, seed=0)
    assert ids(tmp_path) == ids(tiny_run)
    assert (tmp_path / "logs" / "T0.csv").read_text() != (tiny_run / "logs" / "T0.csv").read_text()


def test_a_seed_gives_the_same_files_and_another_seed_other_weights(tiny_run, tmp_path):
    torch.manual_seed(123)
    train(tiny_recipe(), tmp_path / "same", seed=0)
    train(tiny_recipe(), tmp_path / "other", seed=1)
    assert all((tmp_path / "same" / name).read_bytes() == (tiny_run / name).read_bytes() for name in NAMES)
    first, other = (load_checkpoint(folder / "T0.pt").weights for folder in (tiny_run, tmp_path / "other"))
    assert not torch.equal(first["slot_module.key.weight"], other["slot_module.key.weight"])


@pytest.mark.parametrize("stop_at", [3, 6, 9])
def test_a_run_stopped_in_any_phase_ends_bit_identical(tiny_run, tmp_path, stop_at):
    recipe, steps = tiny_recipe("log.scores_every=2"), []

    def stop(step):
        if step == stop_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path, seed=0, watch=lambda *_: stop)
    train(recipe, tmp_path, seed=0, watch=lambda *_: steps.append)
    assert steps[0] == {3: 3, 6: 7, 9: 10}[stop_at]
    assert ids(tmp_path) == ids(tiny_run)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*NAMES, "logs"])


def test_another_runs_checkpoints_are_replaced_only_by_force(tmp_path):
    train(tiny_recipe(), tmp_path, seed=0)
    before = ids(tmp_path)
    with pytest.raises(SlotlensError, match="--force"):
        train(tiny_recipe("first_task.steps=5"), tmp_path, seed=0)
    assert ids(tmp_path) == before
    train(tiny_recipe("first_task.steps=5"), tmp_path, seed=0, force=True)
    assert not set(ids(tmp_path)) & set(before)


def test_a_diverging_run_stops_and_keeps_its_finished_checkpoints(tmp_path):
    with pytest.raises(SlotlensError, match=r"diverged by step \d of T1"):
        train(tiny_recipe("later_tasks.learning_rate=1e30"), tmp_path, seed=0)
    assert [path.name for path in tmp_path.glob("*.pt")] == ["T0.pt"]


def test_checkpoints_are_plain_and_record_their_lineage(tiny_run):
    first, second, _ = ids(tiny_run)
    content = torch.load(tiny_run / "T1-dpr.pt", weights_only=True)
    expected = {"format_version": 1, "scenario": "sst", "task": 1, "phase": "replay", "seed": 0, "strategy": "dpr"}
    assert content.items() >= (expected | {"parent": second, "history": [first], "steps": 10}).items()
    assert content["recipe"] == tiny_recipe().model_dump()


def test_the_log_has_every_loss_and_scores_for_the_tasks_seen(tiny_run):
    log = pd.read_csv(tiny_run / "logs" / "T1.csv").groupby("data")["metric"].agg(set).to_dict()
    scores = {"fg_ari", "mse", "sc", "msc", "mbo_i", "ari", "miou", "mbo_with_background", "miou_with_background"}
    assert log == {
        "train": {"mse", "grouping", "background_slot", "soft_attention", "soft_masks"},
        "validation-0": scores,
        "validation-1": scores,
    }


def test_the_paper_recipe_trains(tmp_path):
    few = ["optimiser.batch_size=2", "data.validation_images=2", "replay.buffer=2", "first_task.steps=1"]
    paths = train(tiny_recipe(*few, "later_tasks.steps=1", "replay.steps=1", name="tetrominoes-paper"), tmp_path, 0)
    assert len({load_checkpoint(path).weights["decoder.first.bias"].sum().item() for path in paths}) == 3
