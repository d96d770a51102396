"""Write a report's folder. It is built aside and moved in at the end, and replaces only an earlier report's files.

This is the last step after analysis. The `View` holds the results and the user's style, and the `Layout` says which
figures and tables to make of them. Out come `index.html`, CSV files, `figures/`, `tables/`, the appendix's text
and the saved results.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from slotlens import plugins
from slotlens._utils.files import lock_folder, make_folder, scratch_folder, write_json
from slotlens._utils.front_end import option
from slotlens._utils.hashes import file_digest
from slotlens._utils.machine import infrequent_gc
from slotlens._utils.progress import say
from slotlens.errors import SlotlensError
from slotlens.reports.appendix import appendix_paragraphs, write_appendix
from slotlens.reports.drawing import start_figures
from slotlens.reports.earlier import keep_earlier_report
from slotlens.reports.figure_choice import choose_figures
from slotlens.reports.figures.sheets.mask_selection import with_saved_masks
from slotlens.reports.figures.sheets.slot_pictures import NEAREST_NEIGHBOURS
from slotlens.reports.layout import Layout
from slotlens.reports.methods.comparison import compares_methods, comparison_frame
from slotlens.reports.page.page import illustrate, write_page
from slotlens.reports.saved import FOLDER, INDEX, PROVENANCE, is_report, save_results
from slotlens.reports.tables.typesetting import write_table
from slotlens.reports.text import write_csv
from slotlens.reports.view import View

PAGE = "index.html"


def check_destination(out: Path, force: bool) -> None:
    """Refuse, before any work, a path that cannot take a report."""
    if out.exists() and not out.is_dir():
        raise SlotlensError(f"{out} is a file. Name a folder with {option('out')}.")
    _check_overwrite(out, [PAGE, "metrics.csv", PROVENANCE], force)


def write_report(
    view: View, out: Path, layout: Layout, *, figures: bool, explorer: bool, force: bool, source: Path | None = None
) -> None:
    """Write all files of the report into `out`, and list them with their hashes in `provenance.json`.

    `source` is the store or the report that the results come from.
    """
    results = view.whole or view.results  # on all data sets
    is_in_place = source is not None and source.resolve() == out.resolve() and is_report(out)
    data = {"metrics.csv": results.metrics}
    if view.is_brief or len(results.table("differences")):
        data["differences.csv"] = results.with_dataset(results.table("differences"))
    if compares_methods(view):
        data["comparison.csv"] = comparison_frame(view)
    with scratch_folder(out / "report") as folder:
        # Of the many pictures, the saved results keep those that the style chose, so that they can be drawn again.
        galleries = {name: part.figure_choices(NEAREST_NEIGHBOURS).panels for name, part in view.datasets.items()}
        saved = results if is_in_place else with_saved_masks(view)
        tables = layout.build_tables(view)
        layout = choose_figures(view, layout, defaults=figures)
        with start_figures(view, layout, folder / "figures") as finish_figures:
            with infrequent_gc():
                for name, rows in data.items():
                    write_csv(rows, folder / name)
                save_results(saved, folder, layout.title, all_pictures=explorer or is_in_place, galleries=galleries)
                make_folder(folder / "tables")
                for name, table in tables.items():
                    write_table(table, folder / "tables" / name, view.style)
                illustrations = illustrate(view, explorer=explorer)
            previews = finish_figures()
        captions = [(preview.kind, preview.caption) for preview in previews]
        captions += [(layout.table_kinds.get(name, name), table.caption) for name, table in tables.items()]
        appendix = appendix_paragraphs(view, layout.sections, captions)
        write_appendix(appendix, folder)
        write_page(
            view,
            layout,
            previews,
            tables,
            folder / PAGE,
            appendix=appendix,
            data_files=list(data),
            illustrations=illustrations,
        )
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): file_digest(path) for path in written}
        write_json(
            folder / PROVENANCE,
            {**results.provenance, **plugins.provenance(), "width_inches": view.style.width, "files": files},
        )
        with lock_folder(out, "command"):
            _check_overwrite(out, list(files), force)
            earlier = list(_earlier_files(out))
            if earlier and not force:
                keep_earlier_report(out, earlier, results, source)
            _move_in(folder, out, list(files), earlier, is_in_place)


def _move_in(folder: Path, out: Path, files: list[str], earlier: list[str], is_in_place: bool) -> None:
    """Replace the `earlier` files in `out` by the `files` in `folder`. If cut short, the same command can finish."""
    write_json(out / PROVENANCE, {"slotlens": "unfinished", "files": dict.fromkeys([*earlier, *files])})
    # The page and the results' index are removed first and moved in last, so that neither stands beside another
    # report's files. Results that are only drawn again stay readable throughout, since they may be the only copy.
    last = [f"{FOLDER}/{INDEX}", PAGE]
    for name in [PAGE] if is_in_place else reversed(last):
        (out / name).unlink(missing_ok=True)
    for name in [name for name in files if name not in last]:
        make_folder((out / name).parent)
        (folder / name).replace(out / name)
    removed = set(earlier) - set(files)
    for name in removed:
        (out / name).unlink(missing_ok=True)
    for name in [*last, PROVENANCE]:
        make_folder((out / name).parent)
        (folder / name).replace(out / name)
    if removed:
        say(f"Removed {len(removed)} files of the earlier report in {out} that this one does not have.")


def _earlier_files(out: Path) -> dict[str, str | None]:
    """Return the files of the report that is now in `out`, each with its hash. Without a report there are none."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        provenance = json.loads((out / PROVENANCE).read_text(encoding="utf-8"))
        if "slotlens" in provenance:
            files = provenance["files"].items()
            return {name: digest for name, digest in files if (out / name).resolve().is_relative_to(out.resolve())}
    return {}


def _check_overwrite(out: Path, names: Sequence[str], force: bool) -> None:
    """Refuse, unless `force`, to replace a file that slotlens did not write, or that was edited since."""
    if force:
        return
    earlier = _earlier_files(out)
    written = {**earlier, PROVENANCE: None} if earlier else {}
    for name in dict.fromkeys([*names, *earlier]):
        path = out / name
        if path.exists() and (name not in written or written[name] not in (None, file_digest(path))):
            cause = (
                "was edited since slotlens wrote it" if name in written else "exists, and no slotlens report wrote it"
            )
            hint = f"Choose another folder with {option('out')}, or replace it with {option('force', True)}."
            raise SlotlensError(f"{path} {cause}. {hint}")
