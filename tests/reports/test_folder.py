"""A report's folder is reproducible, complete, and keeps the user's files."""

import csv
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import slotlens
from slotlens.analyses import runner
from slotlens.reports import drawing, folder
from slotlens.reports.layout import build_layout
from slotlens.reports.style.style import Style
from slotlens.reports.view import View
from slotlens.store.cache import cached
from tests.support import SHIPPED, read_metrics, run


def contents(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_the_same_inputs_give_the_same_bytes_without_the_store_and_with_no_trace_of_the_machine(
    report, here, monkeypatch
):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    assert run("extract", *reversed(SHIPPED), "--images", 100, "--device", "cpu") == 0
    # The figures come from the saved results alone, and must equal those that were drawn from the store.
    slotlens.report(slotlens.analyse("slots", points=400), "sent", figures=False)
    shutil.rmtree("slots")
    assert run("report", "--from", "sent") == 0
    again, first = contents(here / "report"), contents(report)
    assert [name for name in first if first[name] != again[name]] == []
    for trace in (str(here), str(Path(folder.__file__).parents[2]), "CreationDate", "dc:date"):
        assert not [name for name, content in again.items() if trace.encode() in content]


def test_another_venue_or_colour_recomputes_nothing_and_another_k_does(store, report, here, monkeypatch):
    def refuse():
        raise RuntimeError("recomputed")

    monkeypatch.setattr(runner, "cached", lambda store, key, compute: cached(store, key, refuse))
    monkeypatch.setattr(drawing, "_write_kind", lambda *_: [])
    Path("style.toml").write_text("[strategies.dpr]\ncolor = 'black'")
    assert run("report", "--store", store, "--points", 400, "--venue", "cvpr", "--style", "style.toml") == 0
    assert read_metrics(here / "report").equals(read_metrics(report))
    assert json.loads(Path("report/provenance.json").read_text())["width_inches"] == 6.875
    with pytest.raises(RuntimeError, match="recomputed"):
        run("report", "--store", store, "-k", 7)


def test_a_replaced_extraction_never_gets_cached_results(tiny_run, here):
    values = []
    for checkpoint in (SHIPPED[0], tiny_run / "T0.pt"):
        assert run("extract", checkpoint, "--images", 10, "--force", "--no-controls") == 0
        assert run("report", "--no-figures") == 0
        values.append(read_metrics(here / "report").query("metric == 'fg_ari'")["value"].iloc[0])
    assert values[0] > 0.9 > values[1]


def test_a_new_report_replaces_the_old_one_whole_and_keeps_the_users_files(results, report, tmp_path, monkeypatch):
    out = Path(shutil.copytree(report, tmp_path / "report"))
    (out / "figures/mine.pdf").write_text("mine")
    before, view = contents(out), View(results, Style(3.25))
    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_page", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            folder.write_report(view, out, build_layout(view), figures=False, explorer=False, force=False)
    assert contents(out) == before
    folder.write_report(view, out, build_layout(view), figures=False, explorer=False, force=False)
    assert [path.name for path in out.glob("figures/*")] == ["mine.pdf"]


def test_no_csv_of_a_report_starts_a_cell_with_a_formula(crowded_report):
    for path in crowded_report.rglob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


def test_an_edited_caption_is_not_lost_without_force(store, report, here, capsys):
    shutil.copytree(report, "report")
    Path("report/figures/scores.tex").write_text("my caption")
    assert run("report", "--store", store, "--no-figures") == 2
    assert "scores.tex was edited" in capsys.readouterr().err
    assert run("report", "--store", store, "--no-figures", "--force") == 0


def test_figures_from_the_commands_processes_have_the_bytes_of_those_drawn_in_one(report, here):
    view = View(slotlens.analyse(report), Style.choose("iclr", "full"))
    layout = build_layout(view)
    layout = replace(layout, figures={"purity-controls": layout.figures["purity-controls"]})
    with drawing.start_figures(view, layout, here / "serial") as finish:
        finish()
    serial = contents(here / "serial")
    assert len(serial) == 5
    assert serial == {name: (report / "figures" / name).read_bytes() for name in serial}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_killed_drawing_process_gets_one_message_and_leaves_no_report(report, here, monkeypatch, capsys):
    monkeypatch.setattr(drawing, "usable_cores", lambda: 2)
    monkeypatch.setattr(drawing, "_write_kind", lambda *_: os._exit(1))
    assert run("report", "--from", report) == 2
    assert "was killed" in capsys.readouterr().err
    assert not (here / "report/index.html").exists()
