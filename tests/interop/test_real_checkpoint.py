"""A stranger's Lightning checkpoint on DeepMind's Tetrominoes."""

from pathlib import Path

import pytest

import slotlens
from tests.support import pick, read_metrics, real_input, run

OWNER = Path(__file__).with_name("tetrominoes_owner.py")


@pytest.fixture
def checkpoint():
    return real_input("tetrominoes/lightning-autoencoder.ckpt")


def extract(checkpoint, function, *options):
    data = real_input("tetrominoes/tetrominoes10.npz")
    return run(
        "extract", checkpoint, "--model", f"{OWNER}:{function}", "--data", data, "--task-pair", "E0/T0", *options
    )


def test_it_opens_without_trust_segments_and_is_reported(checkpoint, here, capsys):
    assert extract(checkpoint, "Autoencoder") == 0
    assert "Warning" not in capsys.readouterr().err
    assert run("report") == 0
    assert pick(read_metrics(Path("report")), metric="fg_ari", variant="paper", task_pair="E0/T0") >= 0.85
    assert list(Path("report/figures").glob("recon*"))
    gates = slotlens.open_store().update_gate
    assert ((gates < 0.01) | (gates > 0.99)).mean() > 0.8


@pytest.mark.parametrize("mistake", [("Autoencoder", "--input-range", "signed"), ("with_the_usual_mean",)])
def test_a_wrong_input_range_or_module_is_warned_of(checkpoint, here, capsys, mistake):
    assert extract(checkpoint, *mistake) == 0
    assert "no better than chance" in capsys.readouterr().err


def test_inspect_finds_its_gru(checkpoint, capsys):
    assert run("inspect", checkpoint) == 0
    printed = capsys.readouterr().out
    for fact in (
        "Lightning 1.7.6, step 477,870",
        "under state_dict",
        "slot_attention.gru: nn.GRUCell, slots of width 64",
    ):
        assert fact in printed
