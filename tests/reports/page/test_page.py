"""index.html in headless Chromium."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import slotlens
from slotlens.data.datasets.tetrominoes import PALETTE
from slotlens.reports.findings.rules import Message, Rule
from slotlens.reports.folder import write_report
from slotlens.reports.layout import build_layout
from slotlens.reports.page.explorer import explorer_data
from slotlens.reports.style.style import Style
from slotlens.reports.view import View
from tests.reports.made_up import study_view
from tests.support import AWKWARD_NAMES, program

pytestmark = pytest.mark.slow

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TRACE = "document.getElementById('plot').data[0]"
MARKS = "#plot .trace:first-child .point"
DPR = "?model=slot-attention-dpr"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def open_page(browser):
    """Every page must load with no error, and ask for nothing but itself."""
    requests, errors, pages = [], [], []

    def visit(path, query="", **device):
        page = browser.new_page(**device)
        pages.append(page)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.goto(path.as_uri() + query)
        return page

    yield visit
    for page in pages:
        page.close()
    assert errors == []
    assert [Path(urlsplit(url).path).name for url in requests if not url.startswith("data:")] == ["index.html"] * len(
        pages
    )


@pytest.fixture
def points(results):
    return results.table("embedding").query("strategy == 'dpr'").reset_index(drop=True)


def keys(rows):
    return (rows["task_pair"] + "_" + rows["image"].astype(str) + "_" + rows["slot"].astype(str)).tolist()


def most_isolated(points):
    positions = points[["dimension_1", "dimension_2"]].to_numpy()
    return np.sort(np.linalg.norm(positions[:, None] - positions, axis=2))[:, 1].argmax()


def held(page):
    return page.evaluate("new URLSearchParams(location.search).get('slot')")


def unfold_all(page):
    page.evaluate("document.querySelectorAll('details').forEach((node) => (node.open = true))")
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def colour_count(canvas, colour):
    canvas.evaluate("() => Promise.all(sheets.map((sheet) => sheet.decode()))")
    pixels = canvas.evaluate("(canvas) => [...canvas.getContext('2d').getImageData(0, 0, 32, 32).data]")
    return (np.reshape(pixels, (-1, 4))[:, :3] == PALETTE[colour]).all(axis=1).sum()


def test_links_lead_somewhere_terms_open_and_latex_is_copied(open_page, report):
    page = open_page(report / "index.html", permissions=["clipboard-read", "clipboard-write"])
    assert page.locator("main > section").first.get_attribute("id") == "findings"  # of forgetting and DPR
    links = page.evaluate("[...document.querySelectorAll('a[href]')].map((a) => [a.getAttribute('href'), a.href])")
    ids = page.evaluate("[...document.querySelectorAll('main [id]')].map((node) => node.id)")
    assert len(ids) == len(set(ids))
    assert {written[1:] for written, _ in links if written.startswith("#")} <= set(ids)
    files = {Path(url2pathname(urlsplit(url).path)) for written, url in links if not written.startswith("#")}
    assert all(path.is_file() for path in files)
    assert files >= {*report.glob("figures/*"), *report.glob("tables/*")}
    assert all(block.locator(".evidence a[href^='#']").count() for block in page.locator(".question").all())

    assert not page.locator("#table-controls table").is_visible()
    page.locator(".evidence a[href='#table-controls']").first.click()
    page.locator("#table-controls table").wait_for()

    page.locator("#tables summary", has_text=re.compile("^purity ")).click()
    page.locator("#table-purity .copy").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == (report / "tables/purity.tex").read_text()

    page.locator("#findings .term", has_text=re.compile("twins|identical objects")).first.press("Enter")
    assert "agree in every factor" in page.inner_text(".meaning:popover-open")


def test_the_page_opens_with_the_answers_and_folds_all_tables_but_the_main_one(open_page, report):
    page = open_page(report / "index.html")
    first_answer = page.locator(".findings li").first.bounding_box()
    assert first_answer["y"] + first_answer["height"] < page.viewport_size["height"]
    assert page.locator("figure:has(table:visible)").evaluate_all("(all) => all.map((node) => node.id)") == [
        "table-main"
    ]
    assert open_page(report / "index.html", "#table-drift").locator("#table-drift table").is_visible()


def test_every_abbreviation_is_explained_in_the_block_where_it_appears(open_page, report):
    page = open_page(report / "index.html", **PHONE)
    unfold_all(page)
    blocks = page.locator(".question, figure").evaluate_all(
        """(blocks) => blocks.map((block) => [
            [...block.querySelectorAll("h3, th, td, p")].map((node) => node.textContent).join(" "),
            [...block.querySelectorAll(".term")].map((term) => term.popoverTargetElement.textContent),
        ])"""
    )
    seen = set()
    for text, meanings in blocks:
        abbreviations = set(re.findall(r"\b(?:[a-z]?[A-Z]{2,}|m?IoU)\b", text))
        assert not {word for word in abbreviations if word not in " ".join(meanings)}, text
        seen |= abbreviations
    assert seen >= {"DPR", "mSC", "mIoU", "mBO", "CKA"}

    for table, word, meaning in (("drift", "CKA", "kernel alignment"), ("controls", "Well matched", "IoU of 0.5")):
        page.locator(f"#table-{table} table .term", has_text=word).tap()
        popover = page.locator(".meaning:popover-open")
        assert meaning in popover.inner_text()
        box = popover.bounding_box()
        assert 0 <= box["x"] <= PHONE["viewport"]["width"] - box["width"]
        page.keyboard.press("Escape")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["1280 px", "phone"])
def test_a_table_that_is_cut_off_says_so(open_page, report, device):
    page = open_page(report / "index.html", **device)
    unfold_all(page)
    is_cut, has_sign = np.transpose(
        page.locator("figure:has(table)").evaluate_all(
            """(figures) => figures.map((figure) => [
                figure.querySelector("table").getBoundingClientRect().right > figure.getBoundingClientRect().right + 1,
                figure.querySelector(".overflow").checkVisibility(),
            ])"""
        )
    )
    assert is_cut.any()
    assert has_sign.tolist() == is_cut.tolist()


def test_the_link_to_the_warnings_lands_on_an_open_list(open_page, tmp_path):
    view = study_view({"sequential": [0.6, 0.62], "dpr": [0.9, 0.93]})
    warn = Rule(
        lambda view: [Message("Change this.", is_warning=True), Message("And that.", is_warning=True)], "messages"
    )
    write_report(view, tmp_path, replace(build_layout(view), rules=[warn]), figures=False, explorer=False, force=False)
    page = open_page(tmp_path / "index.html", **PHONE)
    page.get_by_role("link", name="2 warnings").tap()
    for text in ("Change this.", "And that."):
        expect(page.locator(":target").get_by_text(text)).to_be_in_viewport()


def test_the_explorer_recolours_filters_holds_and_keeps_its_view_in_the_address(open_page, report, points, tmp_path):
    alone = Path(shutil.copy(report / "index.html", tmp_path))
    page = open_page(alone)
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    page.select_option("#series", "slot-attention-dpr")
    page.select_option("#colouring", "color")
    assert page.evaluate(f"{TRACE}.marker.color") == [f"#{PALETTE[code].tobytes().hex()}" for code in points["color"]]
    page.select_option("#colouring", label="IoU")
    np.testing.assert_allclose(page.evaluate(f"{TRACE}.marker.color"), points["iou"], atol=1e-3)

    page.select_option("#colouring", "task_pair")
    page.locator("#legend input").first.uncheck()
    page.locator("#min-iou").fill("0.9")
    kept = points.query("task_pair != 'E0/T0' and iou >= 0.8995")
    assert 0 < len(kept) == page.locator(MARKS).count() < 300

    page.locator(MARKS).nth(most_isolated(kept)).click(force=True)
    page.wait_for_url("**/*slot=*")
    page.locator(MARKS).nth(most_isolated(kept) - 1).hover(force=True)
    shared = open_page(alone, page.url.removeprefix(alone.as_uri()))
    slot = kept.iloc[most_isolated(kept)]
    for tab in (page, shared):
        assert f"image {slot['image']}, slot {slot['slot']}" in tab.inner_text("#details")
        assert tab.locator(MARKS).count() == len(kept)
        assert 14 <= colour_count(tab.locator("#details canvas"), slot["color"]) <= 20

    for _ in range(3):
        page.go_back()
    assert held(page) is None
    assert page.locator(MARKS).count() == len(points)
    assert page.locator("#legend input").first.is_checked()


def test_the_neighbours_shown_are_the_nearest_of_the_whole_pool(open_page, report, store, results, points):
    everything = slotlens.open_store(store).where(background=False)
    rows = everything.rows
    pool = everything.where(((rows["strategy"] == "dpr") | rows["task_pair"].str.endswith("T0")).to_numpy())
    rows, names = pool.rows, keys(pool.rows)
    unit = pool.slots / np.linalg.norm(pool.slots.astype(float), axis=1, keepdims=True)
    objects = rows["task_pair"].str[:2] + rows["image"].astype(str) + "/" + rows["object"].astype(str)

    page, outside = open_page(report / "index.html", DPR), 0
    mapped = keys(points)
    for key, by in zip(mapped, ["task_pair", "shape"] * 3, strict=False):
        page.evaluate("(changes) => go(changes)", {"slot": key, "colour": by})
        row = names.index(key)
        barred = (objects == objects[row]) if by == "shape" else rows.index == row
        cosines = np.where(barred, -1, unit @ unit[row])
        cards = page.locator("#neighbours .card")
        shown = [names.index(name) for name in cards.evaluate_all("(cards) => cards.map((card) => card.dataset.slot)")]
        np.testing.assert_allclose(cosines[shown], np.sort(cosines)[::-1][: results.headline_k], atol=1e-6)
        agreeing = (rows[by][shown] == rows[by][row]).sum()
        assert page.inner_text("#agreement").startswith(f"{agreeing} of its {results.headline_k} ")
        for rank, other in enumerate(shown):
            if names[other] not in mapped and rows["iou"][other] > 0.9 and outside < 2:
                outside += 1
                assert colour_count(cards.nth(rank).locator("canvas"), rows["color"][other]) >= 14
    assert outside


def test_the_keyboard_moves_between_slots_and_zooms(open_page, report, points):
    page = open_page(report / "index.html", DPR)
    page.locator("#legend input").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    first = points.iloc[keys(points).index(held(page))]
    page.keyboard.press("ArrowUp")
    assert points["dimension_2"][keys(points).index(held(page))] > first["dimension_2"]

    width = "plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0]"
    whole = page.evaluate(width)
    page.locator("#zoom-in").press("Enter")
    assert page.evaluate(width) == pytest.approx(whole / 2, rel=0.01)
    page.locator("#plot").press("Escape")
    assert held(page) is None


def test_after_a_click_the_keys_work_and_every_neighbour_opens(open_page, report, points):
    page = open_page(report / "index.html", DPR)
    assert page.inner_text("#count") == "The map shows a random sample of 400 of the 1,200 slots."
    central = ((points[["dimension_1", "dimension_2"]] ** 2).sum(axis=1)).argmin()
    page.locator(MARKS).nth(central).click(force=True)
    page.wait_for_url("**/*slot=*")
    clicked = held(page)
    cards = page.locator("#neighbours .card")
    neighbours = cards.evaluate_all("(cards) => cards.map((card) => card.dataset.slot)")
    unmapped = [key for key in neighbours if key not in keys(points)]
    assert unmapped
    for key in neighbours:
        page.locator(f".card[data-slot='{key}']").click()
        assert "image {}, slot {}".format(*key.split("_")[1:]) in page.inner_text("#details")
        assert ("not in the map's sample" in page.inner_text("#agreement")) == (key in unmapped)
        page.go_back()

    page.locator(f".card[data-slot='{unmapped[0]}']").click()
    page.locator(f".card[data-slot='{clicked}']").click()  # a slot off the map leads back to it
    page.keyboard.press("Escape")
    assert held(page) is None

    page.locator("h1").click()
    page.locator(MARKS).nth(central).click(force=True)
    page.wait_for_url("**/*slot=*")
    page.keyboard.press("ArrowRight")
    across = dict(zip(keys(points), points["dimension_1"], strict=True))
    assert across[held(page)] > across[clicked]
    page.click("#zoom-in")
    page.keyboard.press("Escape")
    assert held(page) is None


def test_no_filter_acts_unseen(open_page, report, points):
    page = open_page(report / "index.html", DPR)
    page.locator("#legend input").first.uncheck()
    assert f"hide {(points['task_pair'] == 'E0/T0').sum()} of them" in page.inner_text("#count")
    page.select_option("#colouring", "shape")
    assert page.locator(MARKS).count() == len(points)

    shared = open_page(report / "index.html", f"{DPR}&colour=shape&hide=task_pair:E0/T0")
    assert shared.locator("#filters input:not(:checked)").is_visible()


def test_a_phone_needs_no_sideways_scrolling_and_a_tap_holds_a_slot(open_page, report, points):
    page = open_page(report / "index.html", f"{DPR}&colour=nothing&slot=none&zoom=a_b", **PHONE)
    page.locator("#plot").scroll_into_view_if_needed()
    page.locator(MARKS).nth(most_isolated(points)).tap(force=True)
    page.locator("#neighbours li").first.wait_for()
    assert held(page) == keys(points)[most_isolated(points)]
    unfold_all(page)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_names_stay_text(open_page, crowded_report):
    page = open_page(crowded_report / "index.html", **PHONE)
    for selector in ("#findings .subject", "#series option", "td"):
        text = " ".join(page.locator(selector).all_text_contents())  # equal answers share one subject
        assert [name for name in (*AWKWARD_NAMES, "</script>\\") if name not in text] == []
    assert page.locator("i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_a_studys_page_opens_with_its_ranking(open_page, tmp_path):
    view = study_view({"sequential": [0.6, 0.62, 0.61], "<i>mine": [0.9, 0.93, 0.91]})
    write_report(view, tmp_path, build_layout(view, "A study"), figures=False, explorer=False, force=False)
    page = open_page(tmp_path / "index.html")
    box = page.locator("#table-ranking table").bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]
    assert page.locator("#ranking .subject").first.inner_text() == f"{view.series[1].label}."
    assert page.locator("#table-ranking td b").all_inner_texts() == ["0.913 ± 0.015"]
    assert page.locator("i").count() == 0
    assert page.locator("#tables table").count() > page.locator("#tables table:visible").count() == 0
    phone = open_page(tmp_path / "index.html", **PHONE)
    phone.locator("#ranking .evidence a[href^='#']").last.tap()
    expect(phone.locator(":target table")).to_be_in_viewport()
    assert phone.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert pd.read_csv(tmp_path / "tables/ranking.csv")["Rank"].tolist() == [1, 2]


def test_a_missing_picture_never_gives_a_slot_anothers(results):
    points = results.table("embedding")
    tables = results.tables | {"embedding": points.assign(picture=points["picture"].where(points.index != 3))}
    lacking, whole = explorer_data(View(replace(results, tables=tables), Style(5.5)))
    assert lacking["sheet"] is None
    assert whole["sheet"]["count"] == len(whole["image"]) > len(whole["x"])
