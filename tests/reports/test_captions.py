"""Captions are short, and what they leave out is in the appendix, once."""

import pickle
import re
from collections import Counter
from dataclasses import replace

import pytest

from slotlens.reports import captions
from slotlens.reports.appendix import appendix_paragraphs
from slotlens.reports.layout import SECTIONS, build_layout
from slotlens.reports.style.style import Style
from slotlens.reports.text import escape_latex
from slotlens.reports.view import View
from tests.reports.made_up import study_view
from tests.reports.tables.test_comparison import models_view

MAX_CAPTION_WORDS = 65


def count_words(text):
    return len(re.findall(r"\S*\w\S*", text))


@pytest.fixture
def views(results):
    study = study_view({"sequential": [0.6, 0.62, 0.61], "dpr": [0.9, 0.93]})
    return [View(results, Style(5.5)), study, models_view({"good": [0.9, 0.91], "bad": [0.5, 0.51]})]


def test_a_tables_caption_is_short_and_states_n_and_the_uncertainty(views):
    for view in views:
        for name, table in build_layout(view).build_tables(view).items():
            assert count_words(table.caption) <= MAX_CAPTION_WORDS, name
            assert re.search("[Oo]ne seed|over .*seeds", table.caption), name
            assert re.search(r"\d images", table.caption), name
            if any("±" in cell for row in table.rows for cell in row):
                assert "± standard deviation" in table.caption, name


def test_the_appendix_has_each_detail_once_and_no_caption_has_it(views):
    view = views[0]
    tables = build_layout(view).build_tables(view)
    paragraphs = appendix_paragraphs(view, SECTIONS, [(name, table.caption) for name, table in tables.items()])
    assert "Purity is the share" in paragraphs["Homogeneity"]
    assert "Centred: each" in paragraphs["Controls"]
    assert "own object at another checkpoint may be its neighbour" in " ".join(paragraphs.values())
    assert "An object is found" in paragraphs["Why a score is low"]
    appendix = " ".join(paragraphs.values())
    for fact in ("share of a slot's k nearest", "matched by decoder masks", "Centred: each", "rotation between"):
        assert appendix.count(fact) == 1
        assert not any(fact in table.caption for table in tables.values())
    assert Counter(appendix.split(". ")).most_common(1)[0][1] == 1


def test_a_detail_names_its_data_set_unless_it_holds_for_all(views):
    view = views[1]
    parts = {name: replace(view.results, dataset=name) for name in ("coco", "voc")}
    both = View(parts["coco"], view.style, whole=replace(view.results, parts=tuple(parts.values())))
    on_coco = captions.on_dataset("coco", captions.details("Crowds are ignored.", "Shared."))
    on_voc = captions.on_dataset("voc", captions.details("Shared."))
    # A figure's caption comes back from the process that drew it.
    returned = pickle.loads(pickle.dumps([on_coco, on_voc, captions.details("Everywhere.")]))
    paragraphs = appendix_paragraphs(both, SECTIONS, [("masks", caption) for caption in returned])
    assert paragraphs["Scores"] == "On coco: Crowds are ignored. Shared. Everywhere."


def test_the_report_writes_the_appendix_for_latex_markdown_and_the_page(report):
    sentence = "Foreground slots are matched by decoder masks, and n counts them per model."
    assert (report / "appendix.md").read_text().startswith(f"**Evaluation details.** {sentence}")
    assert escape_latex(sentence) in (report / "appendix.tex").read_text()
    assert "Centred: each checkpoint" in (report / "index.html").read_text()
