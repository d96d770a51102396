"""From cells and arrays to factors: which serve as labels, and with which values."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from slotlens.data.scenes import Factor
from slotlens.errors import SlotlensError, suggest
from slotlens.progress import note

RESERVED = (
    *("image", "slot", "object", "iou", "background", "task_pair", "image_name", "pair", "task", "row"),
    *("model", "strategy", "seed", "picture", "dimension_1", "dimension_2", "panel"),
    *("same_factors", "different_factors"),
)
"""Columns of slotlens's own tables. A factor with such a name gets a suffix."""
MOST_COLOURS = 32
FEWEST_FOR_IDS = 20
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?")
_COLOUR = re.compile(r"#[0-9a-f]{6}")

Value = int | float | str


def parse_column(cells: pd.Series, where: str, spellings: Iterable[Value] = ()) -> list[Value | None]:
    """Numbers if all filled cells are, with a decimal point or comma; else text. Blank cells give None.

    Text that differs only in case or spaces is one label, spelt as in `spellings` or else as it mostly is.
    """
    counts = Counter(" ".join(cell.split()) for cell in cells if cell)
    meanings: Mapping[str, Value]
    numbers = {text: _number(text) for text in counts if _NUMBER.fullmatch(text.replace("\N{MINUS SIGN}", "-"))}
    with_comma = [text for text in numbers if "," in text]
    if 0 < len(with_comma) < len(counts) and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in with_comma):
        raise SlotlensError(
            f"{where} has {with_comma[0]!r}, whose comma may mark thousands or decimals. Write its numbers without "
            "thousands separators, and with a decimal point."
        )
    if len(numbers) == len(counts):
        meanings = numbers
    elif any(isinstance(number, float) for number in numbers.values()):
        line, text = next(
            (line, cell) for line, cell in cells.items() if cell and " ".join(cell.split()) not in numbers
        )
        raise SlotlensError(
            f"{where} holds measurements, but line {line} has {text!r}. Write a plain number, without thousands "
            "separators, or remove the column."
        )
    else:
        letters = sorted(text for text in counts if len(text) == 1 and text.isupper() and text.lower() in counts)
        if letters:
            raise SlotlensError(
                f"{where} has both {letters[0]!r} and {letters[0].lower()!r}, which may be one label or two. "
                "Spell them alike, or apart by more than their case."
            )
        usual = [text for text, _ in counts.most_common()]
        spelt = {text.casefold(): text for text in reversed([*(s for s in spellings if isinstance(s, str)), *usual])}
        meanings = {text: spelt[text.casefold()] for text in counts}
    return [meanings[" ".join(cell.split())] if cell else None for cell in cells]


def choose_factors(
    columns: Mapping[str, Sequence[Value]], chosen: Collection[str] | None, source: str
) -> dict[str, tuple[str, Factor]]:
    """By the name in slotlens: each usable column, and its factor. `columns` has one value an object.

    Text and whole numbers are labels, and other numbers continuous, unless `chosen` names the labels.
    """
    for name in chosen or ():
        if name not in columns:
            raise SlotlensError(f"{source} has no factor {name!r}. {suggest(name, columns)}")
    factors = {}
    for name, values in columns.items():
        distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
        is_numeric = not any(isinstance(value, str) for value in distinct)
        is_colour = all(isinstance(value, str) and _COLOUR.fullmatch(value) for value in distinct)
        is_fractional = any(isinstance(value, float) for value in distinct)
        if chosen is None and not is_fractional and len(distinct) == len(values) >= FEWEST_FOR_IDS:
            note(f"Note: {name!r} in {source} is left out, because no two objects share a value.")
        elif chosen is None and is_colour and len(distinct) > MOST_COLOURS:
            note(f"Note: {name!r} in {source} is left out, because it has over {MOST_COLOURS} colours.")
        elif name in chosen if chosen is not None else not is_fractional:
            labels = tuple(as_label(value, is_fractional) for value in distinct)
            factors[_free_name(name)] = name, Factor(labels, tuple(map(str, distinct)) if is_colour else None)
        elif is_numeric:
            factors[_free_name(name)] = name, Factor()
    return {name: each for name, each in factors.items() if len(columns[each[0]])}


def as_stored(values: Sequence[Value | None], factor: Factor) -> pd.Series:
    """A column with the factor's type, and missing values for None."""
    if factor.values is None:
        return pd.Series(values, dtype="Float64")
    as_text = any(isinstance(value, str) for value in factor.values)
    labels = [None if value is None else as_label(value, as_text) for value in values]
    return pd.Series(labels, dtype="string" if as_text else "Int64")


def as_label(value: Value, as_text: bool) -> int | str:
    return f"{value:.6g}" if isinstance(value, float) else str(value) if as_text else value


def from_array(value: Any) -> Value | None:
    """One object's entry in an array of factors: a number, text, or an RGB triple. None for anything else."""
    value = np.asarray(value)
    if value.shape == (3,) and value.dtype.kind in "fiu":
        channels = value * 255 if value.dtype.kind == "f" and value.max() <= 1 else value
        return "#" + bytes(np.clip(channels, 0, 255).round().astype(np.uint8)).hex()
    if value.size != 1:
        return None
    item = value.item()
    if isinstance(item, bytes | str):
        return item.decode(errors="replace") if isinstance(item, bytes) else item
    return int(item) if float(item).is_integer() else float(item)


def parse_factor_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip().lower() for name in text.split(",") if name.strip()]


def _number(text: str) -> Value:
    text = text.replace("\N{MINUS SIGN}", "-").replace(",", ".")
    value = int(text) if text.lstrip("+-").isdigit() else float(text)
    return text if abs(value) >= 2**63 else int(value) if value == int(value) else value


def _free_name(name: str) -> str:
    return f"{name} label" if name in RESERVED or re.fullmatch(r"z\d+", name) else name
