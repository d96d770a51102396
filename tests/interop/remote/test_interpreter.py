"""`extract --python` gives what extraction in this process gives, and fails cleanly."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import slotlens
from slotlens.interop.portable.worker import receive, send
from tests.interop import binders, strangers
from tests.interop.environments import any_python_fixture, old_python_fixture  # noqa: F401
from tests.support import ROOT, run

pytestmark = pytest.mark.slow

DATA = ("--data", "scenes.npz", "--task-pair", "E0/T0")
USUAL = ("extract", "model.pt", "--model", "binders.py:autoencoder", "--input-range", "signed", *DATA)


@pytest.fixture(autouse=True)
def _project(here, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copy(binders.__file__, "binders.py")
    np.savez("scenes.npz", **strangers.scenes(17))
    torch.manual_seed(1)
    weights = {f"module.{key}": value for key, value in binders.autoencoder().state_dict().items()}
    torch.save({"state_dict": weights, "log": Path("runs")}, "model.pt")


def assert_alike(one, other, tolerance):
    """Compare every array and table of two extractions, and return their manifests."""
    assert sorted(file.name for file in one.iterdir()) == sorted(file.name for file in other.iterdir())
    for file in one.glob("*.npy"):
        local, remote = np.load(file), np.load(other / file.name)
        integer_tolerance = 1 if tolerance else 0
        np.testing.assert_allclose(1.0 * local, remote, 0, tolerance if local.dtype.kind == "f" else integer_tolerance)
    for file in one.glob("*.parquet"):
        pd.testing.assert_frame_equal(pd.read_parquet(file), pd.read_parquet(other / file.name), atol=tolerance, rtol=0)
    return [json.loads((folder / "manifest.json").read_text()) for folder in (one, other)]


def test_the_same_environment_gives_the_same_store_through_a_chatty_adapter(capsys):
    options = {"model": "binders.py:autoencoder", "input_range": "signed", "data": "scenes.npz", "task_pair": "E0/T0"}
    options |= {"seed": 3, "batch_size": 8, "matching": "attention"}
    (remote_folder,) = slotlens.extract(
        "model.pt", "there", python=sys.executable, adapter="binders.py:chatty_adapter", **options
    )
    printed = capsys.readouterr()
    assert "Loud words" in printed.err
    assert not printed.out
    local, remote = assert_alike(slotlens.extract("model.pt", "here", **options)[0], remote_folder, 0)
    assert {key for key in local if local[key] != remote[key]} == {"extracted_with", "functions"}  # its adapter
    assert remote["controls"] == ["untrained", "fresh_noise"]


def test_python_3_8_with_torch_1_10_gives_our_slots_and_gates(old_python):
    adapter = ("--adapter", "binders.py:chatty_adapter")
    assert run(*USUAL, *adapter, "--store", "there", "--python", old_python) == run(*USUAL, "--store", "here") == 0
    local, remote = assert_alike(*Path("here").glob("*"), *Path("there").glob("*"), 1e-4)
    assert remote["extracted_with"]["python"].startswith("3.8.")
    assert remote["extracted_with"]["torch"].startswith("1.10.")
    assert local["checkpoint"] == remote["checkpoint"]
    assert slotlens.open_store("there").update_gate.shape == (68, 3, 6)


def test_other_input_ranges_are_tried_there(any_python, capsys):
    command = (*USUAL[:4], *DATA, "--no-controls", "--adapter", "binders.py:from_bytes", "--python", any_python)
    assert run(*command) == 2
    assert "Give --input-range byte" in capsys.readouterr().err
    assert run(*command, "--input-range", "byte") == 0
    assert slotlens.open_store().scores["fg_ari"].mean() == pytest.approx(1)


def test_a_pickle_runs_only_with_trust_and_only_there(any_python, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "binders", binders)
    monkeypatch.setattr(binders.leave_a_mark, "__module__", "binders")
    torch.save({"state_dict": binders.autoencoder().state_dict(), "extra": binders.Payload()}, "model.pt")
    assert run(*USUAL, "--python", any_python) == 2
    assert "add --trust" in capsys.readouterr().err
    assert not Path("mark").exists()
    assert run(*USUAL, "--python", any_python, "--trust", "--no-controls") == 0
    assert Path("mark").read_text() != str(os.getpid())
    assert slotlens.open_store().scores["fg_ari"].min() == 1


def script(text):
    Path("python").write_text(f"#!/bin/sh\n{text}\n")
    Path("python").chmod(0o755)
    return "./python"


def with_torch(source):
    Path("fake").mkdir()
    Path("fake/torch.py").write_text(source)
    return script(f'echo Welcome to the cluster; PYTHONPATH=fake exec {sys.executable} "$@"')


def pretending_to_be_3_7():
    return script(f'exec {sys.executable} -c "import sys; sys.version_info = (3, 7, 9)\n$3"')


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (lambda: "env/bin/python", "env/bin/python does not exist"),
        (lambda: ".", ". is a folder"),
        (lambda: "./scenes.npz", "cannot be run"),
        (lambda: script("echo no such module >&2; exit 3"), "did not start as a Python interpreter (exit status 3)"),
        (lambda: script("echo no such module >&2"), "It last said:\n  no such module"),
        (pretending_to_be_3_7, "has Python 3.7.9, and slotlens needs 3.8"),
        (lambda: with_torch("__version__ = '1.7.1+cu110'"), "has torch 1.7.1+cu110, and slotlens needs 1.10"),
        (lambda: with_torch("raise ImportError('no libtorch')"), "cannot import torch: ImportError: no libtorch"),
    ],
)
def test_an_unfit_interpreter_gets_one_message(python, message, capsys):
    assert run(*USUAL, "--python", python()) == 2
    printed = capsys.readouterr().err
    assert printed.startswith("Error: ")
    assert message in printed
    assert not Path("slots").exists()


def test_what_cannot_run_elsewhere_is_refused():
    options = {"data": "scenes.npz", "task_pair": "E0/T0", "python": sys.executable}
    for checkpoint, model, message in [
        ("model.pt", None, "how to build it"),
        ("model.pt", binders.autoencoder, "A function cannot pass"),
        (binders.autoencoder(), None, "A live module"),
        ("tetrominoes-quick/T0.pt", "binders.py:autoencoder", "slotlens has trained"),
    ]:
        with pytest.raises(slotlens.SlotlensError, match=message):
            slotlens.extract(checkpoint, model=model, **options)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def have_ended():
    """Return whether the processes that `fails_later` names are gone, or only wait for their parent."""

    def has_ended(process):
        try:
            return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    return all(map(has_ended, Path("pids").read_text().split()))


needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="no /proc to look for processes in")
FAILING = (*USUAL, "--adapter", "binders.py:fails_later", "--force")


@needs_proc
@pytest.mark.parametrize(
    ("failure", "messages"),
    [
        ("error", ["binders.py, line", "KeyError: 'no such layer'"]),
        ("SIGSEGV", ["signal 11", "My last words", "in fails_later"]),
        ("SIGKILL", ["signal 9", "My last words", "--batch-size"]),
    ],
)
def test_a_failure_there_leaves_the_store_whole_and_no_process(any_python, monkeypatch, capsys, failure, messages):
    assert run(*USUAL, "--no-controls") == 0
    before = {file: file.is_file() and file.read_bytes() for file in Path("slots").rglob("*")}
    monkeypatch.setenv("FAILURE", failure)
    assert run(*FAILING, "--python", any_python) == 2
    _, message = capsys.readouterr().err.split("Error: ", 1)
    assert all(part in message for part in messages), message
    assert {file: file.is_file() and file.read_bytes() for file in Path("slots").rglob("*")} == before
    assert wait_until(have_ended)


@needs_proc
def test_a_hanging_model_ends_when_slotlens_is_killed(any_python):
    environment = os.environ | {"FAILURE": "hang", "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "-m", "slotlens", *FAILING, "--python", any_python], env=environment
    ) as process:
        is_hanging = wait_until(lambda: Path("pids").exists() or process.poll()) and not have_ended()
        process.kill()
    assert is_hanging
    assert wait_until(have_ended)


def test_weights_of_any_type_and_layout_cross_unchanged():
    weights = torch.nn.BatchNorm1d(2).state_dict()
    weights |= {
        str(dtype): torch.randn(3, 2).to(dtype).T for dtype in (torch.bfloat16, torch.half, torch.bool, torch.cfloat)
    }
    weights |= {"empty": torch.ones(0, 3), "_extra_state": {1: (2.5, [None, "x"]), "kinds": {"a"}}}
    with Path("pipe").open("w+b") as pipe:
        send(pipe, weights, None)
        pipe.seek(0)
        received = receive(pipe)
    assert received._metadata == weights._metadata
    assert received.pop("_extra_state") == weights.pop("_extra_state")
    torch.testing.assert_close(received, weights, rtol=0, atol=0)


def test_checkpoints_are_tracked_alike_in_both_interpreters():
    for step in (1, 2):
        torch.manual_seed(step)
        torch.save(binders.autoencoder().state_dict(), f"step_{step}.pt")
    command = ("extract", "step_1.pt", "step_2.pt", *USUAL[2:], "--track")
    assert run(*command, "here.csv") == run(*command, "there.csv", "--python", sys.executable) == 0
    local = pd.read_csv("here.csv")
    assert set(local["step"]) == {1, 2}
    pd.testing.assert_frame_equal(local, pd.read_csv("there.csv"))


def test_ending_the_command_is_not_blamed_on_the_users_code():
    Path("ended.py").write_text("import os, signal\n\nos.kill(os.getpid(), signal.SIGTERM)\n")
    assert run("extract", "model.pt", "--model", "ended.py:build", *DATA) == 143


def test_the_worker_spells_options_for_the_front_end_that_started_it(any_python, capsys):
    assert run(*USUAL, "--masks", "drawn", "--python", any_python) == 2
    assert "from an --adapter" in capsys.readouterr().err
    options = {"model": "binders.py:undecided", "data": "scenes.npz", "task_pair": "E0/T0", "controls": False}
    torch.save(binders.undecided().state_dict(), "model.pt")
    with pytest.raises(slotlens.SlotlensError, match='Choose with attention="NAME"'):
        slotlens.extract("model.pt", python=any_python, **options)


def test_code_in_the_folder_that_holds_slotlens_counts_as_the_users(any_python, capsys):
    Path("binders.py").unlink()
    # The adapter fails, since this model returns no dict.
    model = ("--model", f"{binders.__file__}:predictor", "--adapter", f"{binders.__file__}:chatty_adapter")
    assert run("extract", "model.pt", *model, *DATA, "--python", any_python) == 2
    assert f"failed at {binders.__file__}, line" in capsys.readouterr().err
