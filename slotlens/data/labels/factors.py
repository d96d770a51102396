"""Decide which columns of object properties are factors, and which values each factor takes.

A factor is either a *label*, with a fixed set of values such as shapes, or *continuous*, such as a position.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from slotlens._utils.arguments import split_names
from slotlens._utils.factors import Factor
from slotlens._utils.front_end import option
from slotlens._utils.messages import note
from slotlens.data.labels.cells import NotANumberError, Value, normalise_label, parse_cells, parse_number
from slotlens.data.labels.column_names import is_id_column, is_missing_marker
from slotlens.errors import SlotlensError, suggest

RESERVED_NAMES = (
    "image", "slot", "object", "iou", "background", "task_pair", "source", "pair", "task", "row", "model",
    "strategy", "seed", "picture", "dimension_1", "dimension_2", "panel", "same_factors", "different_factors",
)  # fmt: skip
"""The columns of slotlens's own tables. A factor with such a name gets a suffix."""
MAX_COLOURS = 32
MIN_VALUES_OF_ID = 20
"""A column with fewer distinct values than this is never suspected of being an id."""
_HEX_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


def parse_factor_names(names: str | Sequence[str] | None) -> list[str] | None:
    """Read the names of factors, from a list or from text with commas, in lower case. None stays None.

    >>> parse_factor_names("Shape, scale"), parse_factor_names(["Shape"])
    (['shape', 'scale'], ['shape'])
    """
    return None if names is None else [name.lower() for name in split_names(names)]


def choose_factors(
    columns: Mapping[str, Sequence[Value]], label_names: Collection[str] | None, source: str
) -> dict[str, tuple[str, Factor]]:
    """Choose the columns that serve as factors. Return each one's column and `Factor`, by its name in slotlens.

    `columns` hold one value per object. The labels are those in `label_names`, or by default text and whole numbers
    that do not look like ids. Other numeric columns are continuous.
    """
    for name in label_names or ():
        if name not in columns:
            raise SlotlensError(f"{source} has no factor {name!r}. {suggest(name, columns)}")
    factors = {}
    for name, values in columns.items():
        factor = _infer_factor(name, values, label_names, f"{name!r} in {source}")
        if factor is not None:
            is_reserved = name in RESERVED_NAMES or re.fullmatch(r"z\d+", name)
            factors[f"{name} label" if is_reserved else name] = name, factor
    return factors


def to_factor_column(values: Sequence[Value | None], factor: Factor) -> pd.Series:
    """Return values as a column with the factor's dtype and spellings. None becomes a missing value."""
    is_text = any(isinstance(label, str) for label in factor.values or ())
    label_by_spelling = {normalise_label(str(label)): label for label in factor.values or ()}
    label_by_spelling |= {str(label): label for label in factor.values or ()}

    def convert(value: Value) -> Value | None:
        number = parse_number(value) if isinstance(value, str) else value
        if not is_text:
            return number
        spellings = [_to_text(value), normalise_label(_to_text(value))]
        if number is not None:
            spellings += [_to_text(number), str(to_label(number, as_text=True))]
        return next(label_by_spelling[spelling] for spelling in spellings if spelling in label_by_spelling)

    if factor.values is None:
        dtype = "Float64"
    elif is_text:
        dtype = "string"
    else:
        dtype = "Int64"
    converted = {value: convert(value) for value in set(values) if value is not None}
    return pd.Series([None if value is None else converted[value] for value in values], dtype=dtype)


def to_label(value: Value, *, as_text: bool) -> int | str:
    """Return a value as a label. A fraction becomes text of six digits, and with `as_text` so does a whole number."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value) if as_text else value


def value_from_array(entry: Any) -> Value | None:
    """Convert one object's entry in an array of factors: a number, text, or an RGB triple, which becomes "#rrggbb".

    Anything else, and NaN or empty text, gives None.
    """
    entry = np.asarray(entry)
    if entry.shape == (3,) and entry.dtype.kind in "fiu":
        if not np.isfinite(entry).all():
            return None
        channels = entry * 255 if entry.dtype.kind == "f" and entry.max() <= 1 else entry
        return "#" + bytes(np.clip(channels, 0, 255).round().astype(np.uint8)).hex()
    if entry.size != 1:
        return None
    value = entry.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")  # the escapes keep apart labels that are not UTF-8
    if isinstance(value, str):
        return value.strip() or None
    if not np.isfinite(value):
        return None
    return int(value) if float(value).is_integer() else float(value)


def find_missing_markers(labels: Collection[Value]) -> list[str]:
    """Return the labels that may mark a missing value. -1 does not, beside other negatives or as one of ±1."""
    is_signed = set(labels) == {-1, 1} or sum(str(label).startswith("-") for label in labels) > 1
    return [
        str(label) for label in labels if is_missing_marker(str(label)) and not (is_signed and isinstance(label, int))
    ]


def _infer_factor(
    name: str, values: Sequence[Value], label_names: Collection[str] | None, source: str
) -> Factor | None:
    """Return a column as a label or as a continuous factor, or None to leave it out."""
    distinct = _distinct_values(values, source)
    if not distinct:
        return None
    has_fractions = any(isinstance(value, float) for value in distinct)
    is_label = not has_fractions if label_names is None else name in label_names
    if not is_label:
        is_continuous = not isinstance(distinct[0], str) and (has_fractions or not is_id_column(name))
        return Factor() if is_continuous else None

    is_colour = all(isinstance(value, str) and _HEX_COLOUR.fullmatch(value) for value in distinct)
    if label_names is None and (reason := _reason_to_drop(name, len(distinct), len(values), is_colour)):
        note(f"{source} is left out, because {reason}. To keep it, name it among the {option('factors')}.")
        return None
    if label_names is None:
        _check_default_labels(distinct, source)
    return Factor(_to_labels(distinct), tuple(map(str, distinct)) if is_colour else None)


def _distinct_values(values: Sequence[Value], source: str) -> list[Value]:
    """Return the distinct values, sorted. Text from an array is parsed as it would be from a table."""
    if not any(isinstance(value, str) for value in values):
        return sorted(set(values))
    parsed = parse_cells(map(_to_text, values), source)
    if blanks := sorted(text for text, value in parsed.items() if value is None):
        raise NotANumberError(source, blanks[0])
    return sorted({value for value in parsed.values() if value is not None})


def _to_text(value: Value) -> str:
    return unicodedata.normalize("NFC", f"{value:.15g}" if isinstance(value, float) else str(value))


def _to_labels(distinct: Sequence[Value]) -> tuple[int | str, ...]:
    """Convert values to labels. Fractions get six digits, or more where six would make two of them equal."""
    has_fractions = any(isinstance(value, float) for value in distinct)
    short = [to_label(value, as_text=has_fractions) for value in distinct]
    counts = Counter(short)
    labels = (_to_text(value) if counts[label] > 1 else label for value, label in zip(distinct, short, strict=True))
    return tuple(dict.fromkeys(labels))


def _reason_to_drop(name: str, n_distinct: int, n_objects: int, is_colour: bool) -> str | None:
    """Return why a column of text or whole numbers is not a label by default, or None if it is one."""
    if n_distinct == n_objects >= MIN_VALUES_OF_ID:
        return "no two objects share a value"
    if is_id_column(name):
        return "it is named like an index or id"
    if is_colour and n_distinct > MAX_COLOURS:
        return f"it has over {MAX_COLOURS} colours"
    return None


def _check_default_labels(labels: Sequence[Value], source: str) -> None:
    """Refuse a label that is also written with a stop, and say where a label may be a missing value."""
    texts = {label for label in labels if isinstance(label, str)}
    if stopped := sorted(text for text in texts if text.endswith((".", ",", ";")) and text[:-1] in texts):
        raise SlotlensError(
            f"{source} has both {stopped[0][:-1]!r} and {stopped[0]!r}. If they are one label, write them alike. If "
            f"they are two, name the column among the {option('factors')}."
        )
    if markers := find_missing_markers(labels):
        note(
            f"{source} has {', '.join(map(repr, markers))}, which counts as a label like any other. If it marks "
            "background or padding, leave those cells blank."
        )
