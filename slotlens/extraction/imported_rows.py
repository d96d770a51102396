"""A user's label table as the store's rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from slotlens.data.labels import Value, as_stored, choose_factors, parse_column
from slotlens.data.scenes import Factor
from slotlens.errors import SlotlensError
from slotlens.files import digest
from slotlens.store.schema import UNMATCHED
from slotlens.task_pairs import TaskPair

TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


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
    rows = rows.assign(**_images(table, path, slots_an_image))
    flags = None
    if "background" in table and table["background"].any() and table["background"].str.lower().isin(list(TRUTHS)).all():
        flags = table.pop("background").str.lower().map(TRUTHS).to_numpy(bool)
        # Whatever stands for "no value" in a background slot's factors is no label.
        table.loc[flags, [name for name in table.columns if name != "slot"]] = ""
    columns = {
        name: parse_column(table[name], f"Column {name!r} of {path}", spellings.get(name, ()))
        for name in table.columns
        if name not in ("task_pair", "image") and table[name].any()
    }
    by_image = rows.groupby(["task_pair", "image"], sort=False)

    # These three keep the meaning that they have in a store, if their values allow it. Otherwise they are factors.
    def take(name: str, kinds: tuple[type, ...]) -> pd.Series | None:
        fits = name in columns and all(value is None or isinstance(value, kinds) for value in columns[name])
        return pd.Series(columns.pop(name), dtype=float) if fits else None

    slot, iou = take("slot", (int,)), take("iou", (int, float))
    numbered = rows.assign(object=pd.Series(columns.get("object"), index=rows.index, dtype=object))
    numbered = numbered[numbered["object"].notna() & (numbered["object"] != 0)]
    objects = None if numbered.duplicated(["task_pair", "image", "object"]).any() else take("object", (int,))

    blank = pd.DataFrame(columns, index=rows.index, dtype=object).isna()
    background = blank.all(axis=1).to_numpy() & bool(columns) if flags is None else flags
    if (gaps := blank[~background].stack()).any():
        row, name = gaps.idxmax()  # type: ignore[misc]
        raise SlotlensError(
            f"Line {table.index[row]} of {path} has no {name}. Fill it in; or, for a background slot, leave every "
            "factor blank or add a column `background` with true and false."
        )
    present = {
        name: [each for each, out in zip(values, background, strict=True) if not out]
        for name, values in columns.items()
    }
    factors = choose_factors(present, chosen, str(path))  # type: ignore[arg-type]
    rows = rows.assign(
        slot=by_image.cumcount() if slot is None or slot.isna().any() else slot.astype("int64"),
        object=np.where(
            background, 0, UNMATCHED if objects is None else _object_numbers(objects[~background], len(rows))
        ),
        iou=np.nan if iou is None else iou,
        background=background,
    )
    for name, (column, factor) in factors.items():
        rows[name] = as_stored(
            [None if out else each for each, out in zip(columns[column], background, strict=True)], factor
        )
    return rows, {name: factor for name, (_, factor) in factors.items()}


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


def _images(table: pd.DataFrame, path: Path, slots_an_image: int) -> dict[str, Sequence[Value]]:
    """Names become numbers by a hash, which is the same in every import."""
    if "image" not in table:
        return {"image": (np.arange(len(table)) // slots_an_image).tolist()}
    if not table["image"].all():
        raise SlotlensError(f"Line {table['image'].eq('').idxmax()} of {path} has no image. Fill it in.")
    if table["image"].str.fullmatch(r"\d{1,15}(\.0*)?").all():
        return {"image": [int(float(text)) for text in table["image"]]}
    numbers = {text: int(digest(text.casefold())[:12], 16) for text in table["image"].unique()}
    return {"image": [numbers[text] for text in table["image"]], "image_name": table["image"].tolist()}


def _object_numbers(foreground: pd.Series, rows: int) -> np.ndarray:
    """A slot without one stands for no known object."""
    return foreground.reindex(range(rows)).fillna(UNMATCHED).to_numpy(dtype=np.int64)
