"""A user's label table as the store's rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from slotlens.data.labels import Value, as_stored, choose_factors, parse_column
from slotlens.data.scenes import Factor
from slotlens.errors import SlotlensError
from slotlens.hashes import digest
from slotlens.store.schema import UNMATCHED
from slotlens.task_pairs import TaskPair

TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0", ""), False),
}
NUMBERED = {"slot": (int,), "object": (int,), "iou": (int, float)}
"""These keep the meaning that they have in a store, if their values allow it. Otherwise they are factors."""
Column = list[Value | None]


def imported_rows(
    table: pd.DataFrame,
    path: Path,
    pair: TaskPair | None,
    slots_an_image: int,
    chosen: Collection[str] | None,
    spellings: Mapping[str, Sequence[Value]],
) -> tuple[pd.DataFrame, dict[str, Factor]]:
    """From `read_table`'s cells: rows with a `task_pair` column, and their factors."""
    table = table.rename(columns=lambda name: "task_pair" if re.fullmatch(r"task[ _-]?pair", name) else name)
    rows = pd.DataFrame({"task_pair": _task_pairs(table, path, pair)})
    rows = rows.assign(**_images(table, path, rows.groupby("task_pair").cumcount() // slots_an_image))
    if (flags := _background_flags(table, path)) is not None:
        # Whatever stands for "no value" in a background slot's factors is no label.
        table.loc[flags, [name for name in table.columns if name != "slot"]] = ""
    columns = {
        name: parse_column(table[name], f"Column {name!r} of {path}", spellings.get(name, ()))
        for name in table.columns
        if name not in ("task_pair", "image", "background") and table[name].any()
    }
    numbered = {
        name: columns.pop(name)
        for name, kinds in NUMBERED.items()
        if name in columns and all(value is None or isinstance(value, kinds) for value in columns[name])
    }
    background = _blanks(columns, rows).all(axis=1).to_numpy() & bool(columns) if flags is None else flags
    slot, objects, iou = (pd.Series(numbered.get(name), rows.index, float) for name in NUMBERED)
    if (
        rows.assign(object=objects)[~background]
        .dropna(subset="object")
        .duplicated(["task_pair", "image", "object"])
        .any()
    ):
        columns["object"], objects = numbered["object"], objects * np.nan  # a class, then, and no identity
    if (gaps := _blanks(columns, rows)[~background].stack()).any():
        row, name = gaps.idxmax()  # type: ignore[misc]
        raise SlotlensError(
            f"Line {table.index[row]} of {path} has no {name}. Fill it in; or, for a background slot, leave every "
            "factor blank or add a column `background` with true and false."
        )
    rows = rows.assign(
        slot=rows.groupby(["task_pair", "image"]).cumcount() if slot.isna().any() else slot.astype("int64"),
        object=objects.fillna(UNMATCHED).mask(background, 0).astype("int64"),
        iou=iou,
        background=background,
    )
    shown = {
        name: [None if out else each for each, out in zip(values, background, strict=True)]
        for name, values in columns.items()
    }
    factors = choose_factors(
        {name: [each for each in values if each is not None] for name, values in shown.items()}, chosen, str(path)
    )
    for name, (column, factor) in factors.items():
        rows[name] = as_stored(shown[column], factor)
    return rows, {name: factor for name, (_, factor) in factors.items()}


def _blanks(columns: Mapping[str, Column], rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(dict(columns), index=rows.index, dtype=object).isna()


def _background_flags(table: pd.DataFrame, path: Path) -> np.ndarray | None:
    if "background" not in table or not table["background"].any():
        return None
    flags = table["background"].str.lower().map(TRUTHS)
    if flags.isna().any():
        line, text = next(iter(table["background"][flags.isna()].items()))
        raise SlotlensError(
            f"Line {line} of {path} has {text!r} under `background`. Write true or false; or, "
            "if that column is a factor, rename it."
        )
    return flags.to_numpy(bool)


def _task_pairs(table: pd.DataFrame, path: Path, pair: TaskPair | None) -> list[str]:
    if "task_pair" not in table:
        if pair is None:
            raise SlotlensError(f"{path} has no task_pair column. Add one, or give --task-pair, such as E0/T0.")
        return [str(pair)] * len(table)
    parsed = {}
    for line, text in table["task_pair"].drop_duplicates().items():
        try:
            parsed[text] = TaskPair.parse(text)
        except SlotlensError as error:
            raise SlotlensError(f"Line {line} of {path}: {text!r} is not a task pair. Write it as E0/T0.") from error
    if pair is not None and set(parsed.values()) != {pair}:
        raise SlotlensError(f"The task_pair column of {path} disagrees with --task-pair {pair}. Leave the option out.")
    return [str(parsed[text]) for text in table["task_pair"]]


def _images(table: pd.DataFrame, path: Path, by_order: pd.Series) -> dict[str, Sequence[Value]]:
    """Names become numbers by a hash, which is the same in every import."""
    if "image" not in table:
        return {"image": by_order.tolist()}
    if not table["image"].all():
        raise SlotlensError(f"Line {table['image'].eq('').idxmax()} of {path} has no image. Fill it in.")
    if table["image"].str.fullmatch(r"\d{1,15}(\.0*)?").all():
        return {"image": [int(float(text)) for text in table["image"]]}
    numbers = {text: int(digest(text.casefold())[:12], 16) for text in table["image"].unique()}
    return {"image": [numbers[text] for text in table["image"]], "image_name": table["image"].tolist()}
