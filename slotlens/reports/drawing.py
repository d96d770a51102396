"""Save a report's figures, each with its CSV file and caption, on several cores where that is safe.

The `View` holds the analysed results, and the `Layout` maps each kind of figure to the function that makes its displays
(numbers, panels and caption). Each is saved as PDF, SVG and PNG, and returned as a `Preview`, the small image that the
report's HTML page embeds.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from slotlens import plugins
from slotlens._utils.files import make_folder
from slotlens._utils.forking import can_fork, forked_pool
from slotlens._utils.machine import infrequent_gc, usable_cores
from slotlens._utils.progress import progress_bar, silenced
from slotlens.analyses.results import MASKS
from slotlens.reports.layout import Layout
from slotlens.reports.page.explorer import data_uri
from slotlens.reports.page.page import Preview
from slotlens.reports.style.fonts import MISSING_GLYPHS, note_missing_glyph
from slotlens.reports.style.style import ALL_FIGURES, figure_style
from slotlens.reports.tables.typesetting import figure_snippet
from slotlens.reports.text import write_csv
from slotlens.reports.view import View
from slotlens.store.schema import SEQUENTIAL

FORMATS = ("pdf", "svg", "png")
Writer = Callable[[str], list[Preview]]
"""A function that saves the figures of one kind."""
_WRITER: list[Writer] = []
"""A forked process keeps its function here, since the layout's functions cannot be pickled."""


@contextmanager
def start_figures(view: View, layout: Layout, folder: Path) -> Iterator[Callable[[], list[Preview]]]:
    """Start to write every figure of the layout into `folder`, so that the block can do other work meanwhile.

    Yields the function that finishes them, and returns their previews for the page.
    """

    def finish() -> list[Preview]:
        if not layout.figures:
            return []
        previews = []
        with progress_bar("Drawing", len(layout.figures)) as bar:
            for kind_previews in written:
                previews += kind_previews
                bar.advance()
        if view.whole is not None:
            _join_snippets(MASKS, [preview.name for preview in previews if preview.kind == MASKS], folder)
        return previews

    if layout.figures:
        make_folder(folder)
    with _map_kinds(partial(_write_kind, view, layout, folder), layout.figures) as written:
        yield finish


def _join_snippets(kind: str, names: list[str], folder: Path) -> None:
    """Write one LaTeX file with every data set's figure, so that a paper needs no edit when a data set is added."""
    if names:
        snippets = "".join((folder / f"{name}.tex").read_text(encoding="utf-8") for name in names)
        first_label = rf"\label{{fig:{names[0]}}}"
        joined = snippets.replace(first_label, rf"{first_label}\label{{fig:{kind}}}")
        (folder / f"{kind}.tex").write_text(joined, encoding="utf-8")


@contextmanager
def _map_kinds(write: Writer, kinds: Iterable[str]) -> Iterator[Iterator[list[Preview]]]:
    """Map `write` over the kinds of figure, in forked processes where that is safe, and otherwise lazily.

    A plug-in's figure may need threads that a fork loses.
    """
    if usable_cores() == 1 or not can_fork() or plugins.extended("figures", {}):
        yield map(write, kinds)
        return

    def pass_on_note(result: tuple[list[Preview], list[str]]) -> list[Preview]:
        previews, missing_glyphs = result
        for character in missing_glyphs:
            note_missing_glyph(character)
        return previews

    with forked_pool(usable_cores(), partial(_WRITER.append, write)) as pool:
        yield map(pass_on_note, pool.map(_write_in_worker, kinds))


def _write_in_worker(kind: str) -> tuple[list[Preview], list[str]]:
    with silenced():
        return _WRITER[0](kind), MISSING_GLYPHS


def _write_kind(view: View, layout: Layout, folder: Path, kind: str) -> list[Preview]:
    previews = []
    with figure_style(view.style.rc), infrequent_gc():
        for display in layout.draw(kind, view):
            if display.is_repeat and not {kind, ALL_FIGURES} & set(view.style.draw):
                continue
            name = display.name(kind)
            _freeze_layout(display.figure)
            for suffix in FORMATS[:-1]:
                display.figure.savefig(folder / f"{name}.{suffix}")
            previews.append(Preview(kind, name, _write_png(display.figure, folder / f"{name}.png"), display.caption))
            write_csv(_without_tasks(display.data, view), folder / f"{name}.csv")
            (folder / f"{name}.tex").write_text(figure_snippet(name, display.caption, view.style), encoding="utf-8")
    return previews


def _without_tasks(data: pd.DataFrame, view: View) -> pd.DataFrame:
    """Drop the columns that only hold the names which results without tasks get by default."""
    if view.any_has_tasks:
        return data
    defaults = {"task_pair": "E0/T0", "strategy": SEQUENTIAL}
    return data.drop(columns=[name for name, value in defaults.items() if name in data and (data[name] == value).all()])


def _freeze_layout(figure: Figure) -> None:
    """Compute the figure's layout once and freeze it, so that all formats share it. That is also faster."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)


def _write_png(figure: Figure, path: Path) -> str:
    """Write the PNG file, and return the page's preview, at two thirds of its resolution: enough for a screen."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="tiff")  # uncompressed, so that the preview needs no decoding
    with Image.open(buffer) as image:
        image.save(path, compress_level=3, dpi=tuple(map(float, image.info["dpi"])))
        smaller = image.convert("RGB").resize((image.width * 2 // 3, image.height * 2 // 3), Image.Resampling.HAMMING)
    return data_uri(smaller, "webp", quality=80, method=2)
