"""index.html in headless Chromium, alone in its folder."""

import shutil

import numpy as np
import pandas as pd
import pytest

from slotlens.data.tetrominoes import PALETTE
from slotlens.reports.folder import write_report
from slotlens.reports.layout import STORE_LAYOUT
from slotlens.reports.style import Style
from slotlens.reports.view import View
from tests.support import AWKWARD_NAMES, program

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TRACE = "document.getElementById('plot').data[0]"


@pytest.fixture
def open_page(tmp_path_factory):
    executable = program("chromium")
    from playwright.sync_api import sync_playwright

    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable, args=FLAGS).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)

        def visit(path):
            alone = tmp_path_factory.mktemp("alone") / "index.html"
            shutil.copy(path, alone)
            page.goto(alone.as_uri())
            page.wait_for_selector("#plot .point")
            return page

        yield visit
    assert errors == []
    assert [url.partition(":")[0] for url in requests if not url.startswith("data:")] == ["file"]


def test_the_explorer_recolours_filters_and_shows_the_object_pointed_at(open_page, report):
    page = open_page(report / "index.html")
    points = pd.read_csv(report / "figures/embedding-task-pairs.csv").query("strategy == 'dpr'")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    page.select_option("#series", "Slot Attention, DPR")

    page.select_option("#colouring", "color")
    assert page.evaluate(f"{TRACE}.marker.color") == [f"#{PALETTE[each].tobytes().hex()}" for each in points["color"]]
    page.select_option("#colouring", "IoU")
    np.testing.assert_allclose(page.evaluate(f"{TRACE}.marker.color"), points["iou"], atol=1e-3)

    page.get_by_label("E0/T0").uncheck()
    page.locator("#least-iou").fill("0.9")
    kept = points.query("task_pair != 'E0/T0' and iou >= 0.8995")
    assert 0 < len(kept) == page.locator("#plot .point").count() < 300

    places = kept[["dimension_1", "dimension_2"]].to_numpy()
    loneliest = np.sort(np.linalg.norm(places[:, None] - places, axis=2))[:, 1].argmax()
    page.locator("#plot .point").nth(loneliest).hover(force=True)
    slot = kept.iloc[loneliest]
    page.get_by_text(f"image {slot['image']}, slot {slot['slot']}").wait_for()
    assert f"shape: {slot['shape']}" in page.inner_text("#details")
    pixels = page.evaluate("[...document.getElementById('picture').getContext('2d').getImageData(0, 0, 32, 32).data]")
    own_colour = (np.reshape(pixels, (-1, 4))[:, :3] == PALETTE[slot["color"]]).all(axis=1)
    assert 14 <= own_colour.sum() <= 20


def test_names_stay_text(open_page, crowded, tmp_path):
    write_report(View(crowded, Style(5.5)), tmp_path, STORE_LAYOUT, figures=False, explorer=True, force=False)
    page = open_page(tmp_path / "index.html")
    for selector in ("#reading h3", "#series option", "td"):
        assert {*AWKWARD_NAMES, "</script>\\"} <= set(page.locator(selector).all_text_contents())
    assert page.locator("i").count() == 0
