"""One run on two processes."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support import TINY_OPTIONS, run

pytestmark = pytest.mark.slow

# The command itself, with the gradient of each step written down before Adam rescales it.
SPY = """
import os, sys, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from slotlens.cli import main

steps = []
register_optimizer_step_pre_hook(
    lambda adam, *_: steps.append(torch.cat([weight.grad.flatten() for weight in adam.param_groups[0]["params"]]))
)
try:
    main(sys.argv[2:])
finally:
    torch.save(steps, f"{sys.argv[1]}{os.environ.get('RANK', '')}.pt")
"""
# Batches of 5, 5 and 1 split unevenly, and leave one process with no image. At this rate the weights stay alike.
UNEVEN = ("optimiser.batch_size=5", "data.first_task_images=11", "optimiser.clip_norm=0", "model.slots.iterations=3")
SLOW = ("optimiser.learning_rate=1e-7", "replay.learning_rate=1e-7")


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    return subprocess.run([sys.executable, *launcher, *arguments], capture_output=True, text=True, check=False)


def test_two_processes_give_the_gradients_of_one_also_across_the_freeze(here):
    Path("spy.py").write_text(SPY)
    command = [
        "train",
        "tetrominoes-quick",
        *TINY_OPTIONS,
        *(word for setting in (*UNEVEN, *SLOW) for word in ("--set", setting)),
    ]
    subprocess.run([sys.executable, "spy.py", "alone", *command, "--out", "one"], check=True, capture_output=True)
    result = torchrun("spy.py", "rank", *command, "--out", "two")
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["two/T0.pt", "two/T1.pt", "two/T1-dpr.pt"]

    alone, first, second = (torch.load(f"{name}.pt") for name in ("alone", "rank0", "rank1"))
    assert len(alone) == 10
    assert len(alone[-1]) < len(alone[0]) / 2
    for expected, actual, other in zip(alone, first, second, strict=True):
        assert torch.equal(actual, other)
        assert (actual - expected).norm() < 1e-3 * expected.norm()
    assert run(*command, "--out", "two") == 0  # and one process takes the run as finished


def test_a_batch_whose_images_interact_is_not_split(here):
    result = torchrun("-m", "slotlens", "train", "tetrominoes-quick", *TINY_OPTIONS, "--set", "model.name=vae")
    assert result.returncode
    assert "Train it without torchrun" in result.stderr
