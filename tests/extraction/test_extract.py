"""The store holds what the models compute, and an extraction is reused, extended or refused as it should be."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from slotlens._utils.seeds import derive_seed
from slotlens.errors import SlotlensError
from slotlens.extraction.options import ExtractionOptions
from slotlens.models.inference import scene_batches
from slotlens.models.runtime import Runtime
from slotlens.runs.checkpoint_file import find_checkpoint, load_checkpoint
from slotlens.runs.extraction import extract_files
from slotlens.store.extraction import Extraction
from slotlens.training.checkpoint import initial_model
from tests.support import SHIPPED

FIRST, SECOND, REPLAYED = (find_checkpoint(Path(name)) for name in SHIPPED)


def extracted(paths, store, **options):
    settings = ExtractionOptions(**{"images": 12, "device": "cpu"} | options)
    return [Extraction.open(folder) for folder in extract_files(paths, store, settings)]


def assert_close(first, second, tolerance):
    """In a scene where two slots contend for an object, the iterations amplify rounding."""
    errors = np.abs(first - np.asarray(second)).reshape(len(first), -1).max(axis=1)
    assert np.median(errors) <= tolerance
    assert errors.max() <= 1000 * tolerance


def assert_agree(first, second, tolerance):
    rows = len(first.array("slots"))
    for name in ("slots", "update_gate"):
        assert_close(first.array(name), second.array(name)[:rows], tolerance)
    assert first.table("rows")["object"].equals(second.table("rows")["object"][:rows])


def test_extraction_agrees_across_batch_sizes_and_image_counts(tmp_path):
    single = extracted([FIRST], tmp_path / "a", batch_size=1, controls=False)
    torch.manual_seed(99)
    batched = extracted([FIRST], tmp_path / "b", batch_size=7, images=20, controls=False)
    for first, second in zip(single, batched, strict=True):
        assert_agree(first, second, 5e-5)


@pytest.mark.gpu
def test_extraction_on_cuda_agrees_with_the_cpu(tmp_path):
    on_cpu, on_card = (extracted([FIRST], tmp_path / device, device=device)[0] for device in ("cpu", "cuda"))
    assert_agree(on_cpu, on_card, 1e-4)


def test_the_store_holds_what_the_models_compute(tmp_path):
    stored = extracted([SECOND], tmp_path)[0]
    earlier, later = load_checkpoint(FIRST), load_checkpoint(SECOND)
    scenes = later.recipe.data.scenes(0, "evaluation", 12)
    runtime = Runtime(torch.device("cpu"), "float32", 12)
    ((_, images, noise),) = scene_batches(scenes, (4, 64), runtime, derive_seed(0, "evaluation", 0))
    models = {"old": earlier.model(), "new": later.model(), "untrained": initial_model(later.recipe, 0)}
    slots = {name: model(images, noise)[0].slots.detach() for name, model in models.items()}

    assert_close(stored.array("slots"), slots["new"].flatten(0, 1), 5e-5)
    np.testing.assert_allclose(stored.array("slots", "untrained"), slots["untrained"].flatten(0, 1), atol=1e-3)
    assert not np.allclose(stored.array("slots", "fresh_noise"), stored.array("slots"), atol=0.1)
    swaps = {"": ("new", "new"), "earlier_decoder": ("new", "old"), "earlier_slots": ("old", "new")}
    for control, (encoding, decoding) in swaps.items():
        reconstruction, masks = (tensor.detach().numpy() for tensor in models[decoding].decode(slots[encoding])[:2])
        scores = stored.table("scores", control)
        ari = [adjusted_rand_score(t[t > 0], m.argmax(0)[t > 0]) for t, m in zip(scenes.masks, masks, strict=True)]
        np.testing.assert_allclose(scores["fg_ari"], ari, atol=1e-9)
        errors = (reconstruction.transpose(0, 2, 3, 1) - scenes.images / 255) ** 2
        np.testing.assert_allclose(scores["mse"], errors.mean(axis=(1, 2, 3)), rtol=1e-3)

    rows = stored.table("rows").query("~background")
    assert rows["shape"].tolist() == scenes.labels["shape"][rows["image"], rows["object"] - 1].tolist()
    assert len(rows) == 36


def test_replay_changes_neither_slots_nor_labels_by_attention(tmp_path):
    plain, _, replayed, _ = extracted([SECOND, REPLAYED], tmp_path, matching="attention", controls=False)
    assert_agree(plain, replayed, 0)
    assert plain.table("scores")["attention_fg_ari"].equals(replayed.table("scores")["attention_fg_ari"])
    assert plain.table("scores")["mse"].mean() > 2 * replayed.table("scores")["mse"].mean()


def test_finished_work_is_kept_and_missing_controls_are_added(tmp_path):
    alone = Path(shutil.copy(SECOND, tmp_path / "ckpt.pt"))
    first = extracted([alone], tmp_path / "slots")
    written = [extraction.folder.stat().st_mtime_ns for extraction in first]
    assert not first[0].has("scores", "earlier_decoder")
    old_task, new_task = extracted([SECOND], tmp_path / "slots")
    assert old_task.has("scores", "earlier_decoder")
    assert new_task.folder.stat().st_mtime_ns == written[1]


def test_other_results_under_the_same_name_need_force(tmp_path, tiny_run):
    before = extracted([FIRST], tmp_path)[0].manifest
    for paths, options in (([tiny_run / "T0.pt"], {}), ([FIRST], {"images": 13})):
        with pytest.raises(SlotlensError, match="--force"):
            extracted(paths, tmp_path, **options)
    with pytest.raises(SlotlensError, match="--name"):
        extracted([FIRST, tiny_run / "T0.pt"], tmp_path, force=True)
    assert extracted([FIRST], tmp_path)[0].manifest == before
    assert extracted([tiny_run / "T0.pt"], tmp_path, force=True)[0].manifest.checkpoint != before.checkpoint


def test_a_name_cannot_leave_the_store(tmp_path):
    for extraction in extracted([FIRST], tmp_path / "slots", name="../../up", controls=False):
        assert extraction.folder.resolve().parent == (tmp_path / "slots").resolve()
        assert extraction.manifest.model == "../../up"


def test_an_interrupted_extraction_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("slotlens.extraction.passes.runner.PictureWriter.add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        extracted([FIRST], tmp_path / "slots")
    assert not list(tmp_path.iterdir())
