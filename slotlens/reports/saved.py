"""Save and load the results inside a report's folder, from which it can be drawn again without the store.

The results are `ResultTables`: the data frames that the analysis made from a store, the folder of extracted slots. They
go into `results/`. Some hold pictures of slots, which the two-dimensional maps show in insets, and the gallery shows
beside their nearest neighbours.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from slotlens import plugins
from slotlens._utils.factors import Factor
from slotlens._utils.files import make_folder, write_json
from slotlens._utils.messages import Message
from slotlens.analyses.columns import LINEAGE
from slotlens.analyses.datasets import join_datasets
from slotlens.analyses.results import ResultTables
from slotlens.errors import SlotlensError, check_format_version
from slotlens.plugins import Measure
from slotlens.reports.figures.plotting.embedding_map import choose_windows, unit_coordinates
from slotlens.reports.figures.sheets.masks import shown_examples
from slotlens.reports.figures.sheets.slot_pictures import shown_neighbours
from slotlens.store.migration import RENAMED_SCORES

FOLDER, INDEX, PROVENANCE = "results", "index.json", "provenance.json"
FORMAT_VERSION = 2


def save_results(
    results: ResultTables,
    report: Path,
    title: str,
    *,
    all_pictures: bool,
    galleries: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write each table as Parquet, and all else as JSON. Each of several data sets gets a numbered folder.

    Without `all_pictures`, only the insets' and the gallery's stay. `galleries` names the slots that an author chose,
    for each data set.
    """
    folder = report / FOLDER
    for number, (name, part) in enumerate(results.datasets.items()):
        gallery = (galleries or {}).get(name, ())
        _save_dataset(part, folder / str(number) if results.parts else folder, title, all_pictures, gallery)
    if results.parts:
        index = {"datasets": list(results.datasets), "provenance": results.provenance | plugins.provenance()}
        _write_index(folder, title, index)


def _save_dataset(results: ResultTables, folder: Path, title: str, all_pictures: bool, gallery: Sequence[str]) -> None:
    make_folder(folder)
    tables = results.tables
    if "embedding" in tables and not all_pictures:
        tables = tables | _drop_unused_pictures(results, gallery)
    if "examples" in tables:
        tables = tables | {"examples": shown_examples(tables["examples"].reset_index(drop=True))}
    mixed = {name: list(_mixed_columns(table)) for name, table in tables.items()}
    for name, table in tables.items():
        texts = {column: table[column].map(_as_json) for column in mixed[name]}
        table.assign(**texts).to_parquet(folder / f"{name}.parquet", index=False, compression="zstd")
    converted = {
        "tables": mixed,
        "messages": [message._asdict() for message in results.messages],
        "provenance": results.provenance | plugins.provenance(),
        "factors": {name: asdict(factor) for name, factor in results.factors.items()},
        "measures": {name: _dump_measure(measure) for name, measure in results.measures.items()},
    }
    index = {
        field.name: getattr(results, field.name)
        for field in fields(ResultTables)
        if field.name not in ("plugins", "parts")
    }
    _write_index(folder, title, index | converted)


def _write_index(folder: Path, title: str, index: dict[str, Any]) -> None:
    write_json(folder / INDEX, {"format_version": FORMAT_VERSION, "title": title, **json.loads(_as_json(index))})


def is_report(folder: Path) -> bool:
    """Return whether the folder is a report. One that also holds extractions counts as a store."""
    return (folder / PROVENANCE).is_file() and not any(folder.glob("*/manifest.json"))


def load_results(report: Path) -> tuple[ResultTables, str]:
    """Return the results and the report's title."""
    folder = report / FOLDER
    if not (folder / INDEX).is_file():
        raise SlotlensError(
            f"{report} is a report without its {FOLDER}/ folder, which redrawing needs. Copy that too; or, if the "
            "report was cut short or an earlier release wrote it, write it once more from its store or study."
        )
    return _load_folder(folder, report)


def _load_folder(folder: Path, report: Path) -> tuple[ResultTables, str]:
    try:
        index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
        version = index.pop("format_version")
        check_format_version(version, FORMAT_VERSION, f"The report in {report}")
        title = index.pop("title")
        if "datasets" in index:
            parts = [_load_folder(folder / str(number), report)[0] for number in range(len(index["datasets"]))]
            return join_datasets(parts), title
        index["tables"] = {
            name: _read_table(folder / f"{name}.parquet", mixed) for name, mixed in index["tables"].items()
        }
        index["factors"] = {name: Factor(**factor) for name, factor in index["factors"].items()}
        index["measures"] = {name: _load_measure(saved) for name, saved in index["measures"].items()}
        # Version 1 has notes alone.
        messages = index.get("messages") or [{"text": text} for text in index.pop("notes", ())]
        index["messages"] = [Message(**message) for message in messages]
        if version == 1:
            _rename_scores(index["tables"], index["measures"])
        if "study" in index["provenance"]:  # slotlens 0.1 did not record that a study's analysis is brief
            index["provenance"].setdefault("brief", True)
        tuples = {
            field.name: tuple(index[field.name])
            for field in fields(ResultTables)
            if field.default == () and field.name in index
        }
        return ResultTables(**index | tuples), title
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise SlotlensError(
            f"{folder} is damaged or incomplete ({error}). Copy it again, or write the report anew."
        ) from error


def _rename_scores(tables: dict[str, pd.DataFrame], measures: dict[str, Measure]) -> None:
    """Give today's names to the scores of format version 1, whose mIoU counted the background."""
    names = {old + end: new + end for old, new in RENAMED_SCORES.items() for end in ("", "_forgetting", "_recovered")}
    for table in tables.values():
        if "metric" in table:
            table["metric"] = table["metric"].replace(names)
    for old in RENAMED_SCORES.keys() & measures.keys():
        measure = measures.pop(old)
        measures[RENAMED_SCORES[old]] = replace(measure, label=f"{measure.label} with background")


def _drop_unused_pictures(results: ResultTables, gallery: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Return the tables of embedded slots, with only the pictures that the insets and the gallery show.

    A series' slots are numbered through `embedding`, and then on through `embedding_outside`.
    """
    parts = defaultdict(list)
    for (model, strategy), points in results.table("embedding").groupby(LINEAGE[:2], sort=False):
        outside, neighbours = (
            table[(table["model"] == model) & (table["strategy"] == strategy)]
            for table in map(results.table, ("embedding_outside", "embedding_neighbours"))
        )
        kept = [row for window in choose_windows(unit_coordinates(points)) for row in window.pictured]
        if len(neighbours):
            kept += [*shown_neighbours(points, neighbours, gallery)[["point", "neighbour"]].to_numpy().flat]
        for name, rows, start in (("embedding", points, 0), ("embedding_outside", outside, len(points))):
            if len(rows):
                is_kept = np.isin(start + np.arange(len(rows)), kept)
                parts[name].append(rows.assign(picture=rows["picture"].where(is_kept, None)))
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def _mixed_columns(table: pd.DataFrame) -> Iterator[str]:
    """Yield the columns whose cells may differ in type, as swept values do. Parquet needs those as JSON text."""
    for column, dtype in table.dtypes.items():
        if dtype == np.dtype(object) and not any(isinstance(cell, bytes) for cell in table[column]):
            yield str(column)


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda cell: None if cell is pd.NA else cell.tolist())


def _read_table(path: Path, mixed: list[str]) -> pd.DataFrame:
    table = pd.read_parquet(path)
    return table.assign(**{column: pd.Series(map(json.loads, table[column]), dtype=object) for column in mixed})


def _dump_measure(measure: Measure) -> dict[str, Any]:
    """Return a measure's fields for JSON. That has no infinity, so the range is text."""
    names = [field.name for field in fields(measure) if field.name not in ("function", "settings")]
    return {name: getattr(measure, name) for name in names} | {"range": [str(float(end)) for end in measure.range]}


def _load_measure(saved: dict[str, Any]) -> Measure:
    low, high = map(float, saved["range"])
    return replace(Measure(_not_saved, **saved), range=(low, high))


def _not_saved(*_: Any) -> NoReturn:
    raise SlotlensError("A report's folder holds the values of its measures, and no slots. Analyse the store.")
