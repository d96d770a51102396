"""The report folder. It is built aside and moved in at the end, and only files of an earlier report are replaced."""

import io
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from PIL import Image

from slotlens import plugins
from slotlens.errors import SlotlensError
from slotlens.files import make_folder, scratch_folder, write_json
from slotlens.hashes import file_digest
from slotlens.progress import note, progress_bar
from slotlens.reports.explorer import data_uri
from slotlens.reports.figures import gallery
from slotlens.reports.layout import Layout
from slotlens.reports.page import Preview, write_page
from slotlens.reports.saved import save_results
from slotlens.reports.style import figure_style
from slotlens.reports.style_file import FigureChoices
from slotlens.reports.text import write_csv
from slotlens.reports.typesetting import figure_snippet, write_table
from slotlens.reports.view import View

PAGE, PROVENANCE = "index.html", "provenance.json"
FORMATS = ("pdf", "svg", "png")
"""The file formats of every figure. The PNG is made from an uncompressed TIFF."""


def check_destination(out: Path, force: bool) -> None:
    """Refuse, before any work, a place that cannot take a report."""
    if out.exists() and not out.is_dir():
        raise SlotlensError(f"{out} is a file. Name a folder with --out.")
    _refuse_foreign(out, [PAGE, "metrics.csv", PROVENANCE], force)


def write_report(view: View, out: Path, layout: Layout, *, figures: bool, explorer: bool, force: bool) -> None:
    with scratch_folder(out / "report") as folder:
        write_csv(view.results.metrics, folder / "metrics.csv")
        for name in layout.data:
            write_csv(view.results.table(name), folder / f"{name}.csv")
        chosen = view.style.names.figures.get(gallery.KIND, FigureChoices()).panels
        save_results(view.results, folder, layout.title, all_pictures=explorer, gallery=chosen)
        tables = layout.build_tables(view)
        make_folder(folder / "tables")
        for name, table in tables.items():
            write_table(table, folder / "tables" / name, view.style)
        previews = _write_figures(view, layout, folder / "figures") if figures else []
        write_page(view, layout, previews, tables, folder / PAGE, explorer=explorer)
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): file_digest(path) for path in written}
        write_json(
            folder / PROVENANCE,
            {**view.results.provenance, **plugins.provenance(), "width_inches": view.style.width, "files": files},
        )
        _move_in(folder, out, list(files), force)


def _write_figures(view: View, layout: Layout, folder: Path) -> list[Preview]:
    """A second thread compresses each picture while the next figure is drawn."""
    make_folder(folder)
    pending = []
    with (
        figure_style(view.style.rc),
        progress_bar("Drawing", len(layout.figures)) as bar,
        ThreadPoolExecutor(1) as pool,
    ):
        for kind in layout.figures:
            for drawn in layout.draw(kind, view):
                name = drawn.name(kind)
                _fix_layout(drawn.figure)
                for suffix in FORMATS[:-1]:
                    drawn.figure.savefig(folder / f"{name}.{suffix}")
                plain = io.BytesIO()
                drawn.figure.savefig(plain, format="tiff")
                pending.append((kind, name, pool.submit(_write_png, plain, folder / f"{name}.png"), drawn.caption))
                write_csv(drawn.data, folder / f"{name}.csv")
                (folder / f"{name}.tex").write_text(figure_snippet(name, drawn.caption, view.style), encoding="utf-8")
            bar.advance()
    return [Preview(kind, name, uri.result(), caption) for kind, name, uri, caption in pending]


def _fix_layout(figure: Figure) -> None:
    """Compute the figure's layout once and freeze it, so that all formats share it. That is also faster."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)


def _write_png(plain: io.BytesIO, path: Path) -> str:
    """Return the page's preview, at two thirds of the print resolution, which is enough for a screen."""
    with Image.open(plain) as image:
        image.save(path, dpi=tuple(map(float, image.info["dpi"])))
        smaller = image.convert("RGB").resize((image.width * 2 // 3, image.height * 2 // 3), Image.Resampling.LANCZOS)
    return data_uri(smaller, "webp", quality=80)


def _move_in(folder: Path, out: Path, files: list[str], force: bool) -> None:
    _refuse_foreign(out, files, force)
    earlier = _earlier_files(out)
    # If this is cut short, the list still names every file that is ours, so the same command can finish the job.
    write_json(out / PROVENANCE, {"slotlens": "unfinished", "files": dict.fromkeys([*earlier, *files])})
    # The page goes first and comes last, so that a folder with one is whole.
    for name in sorted(earlier, key=lambda name: name != PAGE):
        (out / name).unlink(missing_ok=True)
    for name in [*sorted(files, key=lambda name: name == PAGE), PROVENANCE]:
        make_folder((out / name).parent)
        (folder / name).replace(out / name)
    if gone := set(earlier) - set(files):
        note(f"Removed {len(gone)} files of the earlier report in {out} that this one does not have.")


def _earlier_files(out: Path) -> dict[str, str | None]:
    """Return the files of the report that is now in `out`, each with its hash. Without a report there are none."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        provenance = json.loads((out / PROVENANCE).read_text(encoding="utf-8"))
        if "slotlens" in provenance:
            files = provenance["files"].items()
            return {name: hashed for name, hashed in files if (out / name).resolve().is_relative_to(out.resolve())}
    return {}


def _refuse_foreign(out: Path, names: Sequence[str], force: bool) -> None:
    """Only `force` replaces a file that slotlens did not write, or that was edited since."""
    if force:
        return
    earlier = _earlier_files(out)
    ours = {**earlier, PROVENANCE: None} if earlier else {}
    for name in dict.fromkeys([*names, *earlier]):
        path = out / name
        if path.exists() and (name not in ours or ours[name] not in (None, file_digest(path))):
            cause = "was edited since slotlens wrote it" if name in ours else "exists, and no slotlens report wrote it"
            raise SlotlensError(f"{path} {cause}. Choose another folder with --out, or replace it with --force.")
