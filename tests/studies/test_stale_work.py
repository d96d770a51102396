"""A study reuses only what today's code and inputs would give, and averages only what is alike."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

from slotlens._utils.files import lock_folder
from slotlens.studies.grid import build_grid
from slotlens.studies.stage_cache import StageCache
from slotlens.studies.study import load_study
from tests.own_project import edit, perform, project_fixture  # noqa: F401
from tests.support import read_metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]


def test_an_edit_retrains_and_undoing_it_does_not():
    perform(out="out")
    before = read_metrics(Path("out/report"))
    edit("own_layers.py", "ITERATIONS = 2", "ITERATIONS = 3")
    assert len(perform(out="out").trained) == 2
    assert not read_metrics(Path("out/report")).equals(before)
    edit("own_layers.py", "ITERATIONS = 3", "ITERATIONS = 2")
    assert perform(out="out").trained == []
    pd.testing.assert_frame_equal(read_metrics(Path("out/report")), before)


def test_an_edit_while_the_study_runs_is_not_stored_under_the_earlier_key(here):
    job = next(iter(build_grid(load_study("study.toml"), here / "out", StageCache(here / "work")).jobs.values()))
    edit("own_loss.py", "square()", "exp()")
    assert "edited while the study ran" in job()
    assert not list(Path("work").glob("*.pt"))


def test_each_damaged_file_is_made_again():
    perform(out="out")
    before = read_metrics(Path("out/report"))
    patterns = ["study.json", "work/*.json", "work/*.pt", "runs/*/*/*.json", "runs/*/*/*.pt"]
    for pattern in [*patterns, "slots/*/manifest.json", "slots/*/slots.npy", "slots/.cache/*/*"]:
        files = list(Path("out").glob(pattern))
        assert files
        for file in files:
            file.write_bytes(b"")
        assert perform(out="out").succeeded, pattern
        assert all(file.stat().st_size for file in files), pattern
        pd.testing.assert_frame_equal(read_metrics(Path("out/report")), before)


def test_a_seed_from_another_machine_is_named_and_not_averaged(capsys):
    first = next(job for job in perform(out="out", seeds=[0, 1, 2]).jobs if job.seed == 1)
    file = first.work.file(first.key, ".pt")
    torch.save(torch.load(file) | {"trained_on": {"device": "cuda", "precision": "bfloat16"}}, file)
    assert perform(out="out", seeds=[0, 1, 2]).trained == []
    printed = capsys.readouterr().err
    assert all(
        words in printed for words in ("Seed 1 of custom, sequential", "bfloat16 on cuda", f"delete {file.name}")
    )
    assert set(read_metrics(Path("out/report"))["seed"]) == {0, 2}
    file.unlink()
    perform(out="out", seeds=[0, 1, 2])
    assert set(read_metrics(Path("out/report"))["seed"]) == {0, 1, 2}


def test_two_studies_cannot_share_a_folder_at_once(capsys):
    with lock_folder(Path("out"), "study"):
        assert run("study", "study.toml", "--out", "out") == 2
    assert "Another study is writing" in capsys.readouterr().err


def test_a_users_own_study_json_is_kept():
    Path("out").mkdir()
    Path("out/study.json").write_text('{"mine": 1}')
    assert run("study", "study.toml", "--out", "out") == 2
    assert json.loads(Path("out/study.json").read_text()) == {"mine": 1}
