"""`slotlens reproduce`, from a study file to its table of claims."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from slotlens.errors import SlotlensError
from slotlens.studies.claims import reproduction
from slotlens.studies.claims.evidence import open_evidence
from slotlens.studies.claims.reproduction import find_claimed_studies
from slotlens.studies.claims.table import format_markdown
from slotlens.studies.executors import ExecutorOptions
from slotlens.studies.study import load_study
from tests.compslot.stand_ins import as_options
from tests.support import ROOT, TINY, Inline, read_metrics, run

pytestmark = pytest.mark.slow

SETTINGS = "\n".join(f"set.{setting}" for setting in TINY if not setting.startswith("runtime"))
STUDY = f"""
kept_figures = ["curves-mse", "reconstructions"]

[scales.small]
recipe = "tetrominoes-plain"
seeds = [0, 1]
images = 12
set.runtime.device = "cpu"
{SETTINGS}

[[arms]]
name = "=first"

[[arms]]
name = "NA"
set.model.name = "no-gru"

[[claims]]
name = "purer"
says = "The GRU adds purity"
of = {{ metric = "purity", variant = "no_copies", by = "task_pair" }}
minus = [{{ arm = "NA" }}]
at_least = -9

[[claims]]
name = "learns"
says = "It learns"
of = {{ task_pair = "E0/T0" }}
at_least = 0.5
"""
OTHER = STUDY.replace("purer", "other").replace('"learns"', '"another"').replace("no-gru", "residual")
LEARNERS = """
arms = [{ name = "head" }, { name = "lens", strategies = ["concepts"] }]

[[claims]]
name = "gain"
says = "Labels teach"
of = { strategy = "labels", metric = "ca" }
minus = [{ strategy = "plain" }]
at_least = 0

[[claims]]
name = "cells"
says = "The true cells overlap themselves"
of = { arm = "lens", strategy = "concepts", metric = "concept_iou", variant = "true_cells", task_pair = "T2" }
at_least = 0.9

[scales.small]
recipe = "compslot-quick"
seeds = [0, 1]
strategies = ["plain", "labels"]
"""
FILES = ("--study", "mine.toml", "--study", "more.toml")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    (folder / "mine.toml").write_text(STUDY)
    (folder / "more.toml").write_text(OTHER)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(ExecutorOptions, "build", lambda *_: Inline())
        assert run("reproduce", "purer", *FILES) == 0
    return folder


@pytest.fixture
def copied(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


def claims():
    return pd.read_csv("reproduction/claims.csv", index_col="claim")


def test_only_the_claims_study_runs_and_its_verdicts_follow_from_its_report(copied):
    assert sorted(path.name for path in Path("studies").iterdir()) == ["mine-small", "work"]
    metrics = pd.read_csv("studies/mine-small/report/metrics.csv", keep_default_na=False, na_values="")
    rows = metrics.query("metric == 'purity' and variant == 'no_copies' and by == 'task_pair' and k == 10")
    rows = rows.query("task_pair == 'all' and strategy == 'sequential'").pivot(index="seed", columns="model")["value"]
    expected = stats.ttest_rel(rows["'=first"], rows["NA"]).confidence_interval()
    assert tuple(claims().loc["purer", ["low", "high"]]) == pytest.approx(expected, abs=1e-6)
    assert list(claims()["verdict"]) == ["Holds", "Inconclusive", "Not run", "Not run"]
    assert claims().loc["learns", "reason"] == "'=first did not learn T0"
    assert {path.name for path in Path("reproduction/mine-small").iterdir()} == {
        "values.csv",
        "values.json",
        "curves-mse.png",
        *(f"{path.stem}.png" for path in Path("studies/mine-small/report/figures").glob("reconstructions-*.png")),
    }
    assert len(list(Path("reproduction/mine-small").glob("reconstructions-*.png"))) == 2


def test_the_kept_values_alone_give_the_table_again(copied):
    table = Path("reproduction/claims.md").read_text()
    shutil.rmtree("studies")
    Path("reproduction/claims.md").unlink()
    assert run("reproduce", "--no-run", *FILES) == 0
    assert Path("reproduction/claims.md").read_text() == table
    assert not Path("studies").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("mine.toml", "first_task.steps=4", "first_task.steps=5", "has changed since"),
        ("mine.toml", "[0, 1]", "[0]", "has changed since"),
        ("mine.toml", "images = 12", "images = 13", "has changed since"),
        ("reproduction/mine-small/values.csv", "0.", "1.", "was changed after"),
        ("reproduction/mine-small/values.json", "{", "", "are damaged"),
    ],
)
def test_values_that_are_no_longer_the_studys_give_no_verdict(copied, capsys, file, old, new, message):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert run("reproduce", "--no-run", *FILES) == 0
    assert message in capsys.readouterr().err
    assert set(claims()["verdict"]) == {"Not run"}


def test_a_dry_run_counts_what_is_left_once_and_writes_nothing(copied, capsys):
    assert run("reproduce", "--dry-run", "--out", "elsewhere", *FILES) == 0
    assert run("reproduce", "--dry-run", "--work", "fresh", *FILES) == 0
    counts = [line.split("stages")[0].split()[-1] for line in capsys.readouterr().out.splitlines() if "stages" in line]
    assert counts == ["0", "6", "12", "6"]
    assert not Path("elsewhere").exists()
    assert not Path("fresh").exists()


def test_scenes_that_are_missing_are_counted_by_a_dry_run_and_rendered_by_a_real_one(here, capsys, monkeypatch):
    study = STUDY.replace("tetrominoes-plain", "clevr-plain").replace(
        "seeds = [0, 1]", "seeds = [0]\nset.data.samples = 4"
    )
    Path("mine.toml").write_text(study)
    assert run("reproduce", "--study", "mine.toml", "--dry-run") == 0
    assert "300 scenes to render first, for mine" in capsys.readouterr().out
    assert not Path("clevr").exists()
    monkeypatch.setattr(ExecutorOptions, "build", lambda *_: Inline())
    monkeypatch.setattr(ExecutorOptions, "for_rendering", lambda *_: Inline())
    assert run("reproduce", "--study", "mine.toml", "--no-figures") == 0
    assert len(list(Path("clevr").rglob("*.npz"))) == 6
    assert "Not run" not in set(claims()["verdict"])


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("", "", ["purr"], "Did you mean 'purer'"),
        ("", "", ["--scale", "smal"], "Did you mean 'small'"),
        ('arm = "NA"', 'arm = "N"', [], "there is no arm 'N'"),
        ('arm = "NA"', 'strategy = "er"', [], "has no strategy 'er'"),
        ('"learns"', '"purer"', [], "Two claims"),
        ("", "", ["--out", "."], "claims.md exists"),
    ],
)
def test_a_mistake_is_named_before_any_training(here, capsys, old, new, options, message):
    Path("mine.toml").write_text(STUDY.replace(old, new))
    Path("claims.md").write_text("My notes")
    assert run("reproduce", "--study", "mine.toml", *options) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in here.iterdir()) == ["claims.md", "mine.toml"]


@pytest.mark.parametrize("scale", ["quick", "plain", "paper"])
def test_the_shipped_claims_name_series_that_their_studies_have(scale, tiny_compslot, monkeypatch):
    def load(path, scale):
        kept = ROOT / f"reports/{Path(path).stem}-{scale}/values.json"
        if Path(path).stem.startswith("compslot"):
            return load_study(path, scale, None, [tiny_compslot])
        return load_study(path, scale, known_files=json.loads(kept.read_text())["files"] if kept.exists() else None)

    monkeypatch.setattr(reproduction, "load_study", load)
    assert all(claimed.study.claims == tuple(claimed.claims) for claimed in find_claimed_studies((), scale))


def test_claims_on_learners_and_concepts_are_judged_and_need_no_data_afterwards(tiny_compslot, here, monkeypatch):
    shutil.copytree(tiny_compslot["data"]["path"], "composed")
    settings = as_options(tiny_compslot | {"data": tiny_compslot["data"] | {"path": "composed"}})[1::2]
    lines = [re.sub(r"=([a-z/].*)", r'="\1"', f"set.{setting}") for setting in settings]
    Path("mine.toml").write_text(LEARNERS + "\n".join(lines))
    monkeypatch.setattr(ExecutorOptions, "build", lambda *_: Inline())
    assert run("reproduce", "--study", "mine.toml", "--no-figures") == 0
    first, metrics = claims(), read_metrics(Path("studies/mine-small/report"))
    accuracy = metrics.query("metric == 'ca'").groupby("strategy")["value"].mean()
    assert first.loc["gain", "value"] == pytest.approx(accuracy["labels"] - accuracy["plain"], abs=1e-5)
    assert first.loc["cells", ["value", "verdict"]].tolist() == [1, "Holds"]
    shutil.rmtree("composed")
    assert run("reproduce", "--study", "mine.toml", "--no-run") == 0
    assert claims().equals(first)
    assert str(here) not in Path("reproduction/mine-small/values.json").read_text()


def test_a_renamed_arm_is_a_changed_study_even_without_its_data(here):
    text = (ROOT / "analyses/compslot.toml").read_text(encoding="utf-8")
    Path("mine.toml").write_text(text)
    assert "Linear" in open_evidence(Path("mine.toml"), "quick", ROOT / "reports/compslot-quick").arms
    Path("mine.toml").write_text(text.replace('"Linear"', '"Head"'))
    with pytest.raises(SlotlensError, match="mine, its recipe or its data has changed"):
        open_evidence(Path("mine.toml"), "quick", ROOT / "reports/compslot-quick")


def test_a_shipped_study_without_its_data_does_not_hold_up_the_others(here, monkeypatch, capsys):
    Path("mine.toml").write_text(STUDY)
    studies = {"compslot": ROOT / "analyses/compslot.toml", "mine": Path("mine.toml")}
    monkeypatch.setattr(reproduction, "shipped_studies", lambda: studies)
    assert run("reproduce", "--dry-run") == 0
    printed = capsys.readouterr()
    assert "the study compslot is left out" in printed.err
    assert "mine: purer, learns" in printed.out
    assert run("reproduce", "linear-gain", "--dry-run") == 2


def test_the_docs_hold_the_table_that_the_committed_values_give():
    table = format_markdown(
        [row for claimed in find_claimed_studies((), None) for row in claimed.rows(ROOT / "reports")]
    )
    assert table == (ROOT / "reports/claims.md").read_text(encoding="utf-8")
    assert table in (ROOT / "docs/explanations/reproduction.md").read_text(encoding="utf-8")
    assert "cannot be used" not in table
