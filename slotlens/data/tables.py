"""Label tables as people save them: CSV or TSV in any common dialect, or Parquet."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes
from pyarrow import parquet

from slotlens import limits
from slotlens.errors import SlotlensError

SEPARATORS: tuple[str, ...] = ("\t", ";", ",", "|")
MOST_TITLE_ROWS = 5
Row = tuple[int, list[str]]
"""A line number and its cells."""


def read_table(path: Path, expected_rows: int | None = None) -> pd.DataFrame:
    """Every cell as stripped text, empty where blank; headers in lower case; indexed by line, or by Parquet row.

    `expected_rows` decides what the file leaves open: which line is the header, and whether rows of empty cells count.
    """
    try:
        limits.TABLE.check(path.stat().st_size, str(path), "Check that it is the label table.")
        content = path.read_bytes()
    except OSError as error:
        raise SlotlensError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    header, rows = (
        _read_parquet(content, path) if content.startswith(b"PAR1") else _read_text(content, path, expected_rows)
    )
    table = pd.DataFrame([cells for _, cells in rows], [line for line, _ in rows], range(len(header)), dtype=object)
    names = [" ".join(name.lower().split()) for name in header]
    kept = []
    for place, name in enumerate(names):
        is_unnamed = re.fullmatch(r"(unnamed: \d+(\.\d+)?)?", name)
        is_index = place == 0 or table[place].str.fullmatch(r"\d*").all()  # as pandas and R write one
        if is_unnamed and not is_index:
            raise SlotlensError(f"Column {place + 1} of {path} has values but no name. Name it, or remove it.")
        if not is_unnamed and names.count(name) > 1:
            raise SlotlensError(f"{path} has two columns called {name!r}. Its first row must name each column once.")
        kept += [] if is_unnamed else [place]
    return table[kept].set_axis([names[place] for place in kept], axis=1)


def _read_parquet(content: bytes, path: Path) -> tuple[list[str], list[Row]]:
    try:
        rows = parquet.read_metadata(io.BytesIO(content)).num_rows
        limits.SLOTS.check(rows, str(path), "Check that it is the label table.")
        table = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
    except SlotlensError:
        raise
    except (OSError, ValueError) as error:
        raise SlotlensError(f"{path} is a damaged Parquet file. Write it again.") from error
    table = table.reset_index([name for name in table.index.names if name is not None])
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    return list(map(str, table.columns)), [
        (row + 1, [str(cell).strip() for cell in each]) for row, each in enumerate(cells)
    ]


def _read_text(content: bytes, path: Path, expected_rows: int | None) -> tuple[list[str], list[Row]]:
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"], threshold=1).best()
    if decoded is None or content.startswith((b"PK\x03\x04", b"\xd0\xcf", b"\x93NUMPY")) or "\0" in str(decoded):
        raise SlotlensError(f"{path} is not a text table. Save it as CSV, TSV or Parquet.")
    text, separators = unicodedata.normalize("NFKC", str(decoded).lstrip("\ufeff")), SEPARATORS
    if declared := re.match(r'\s*"?sep=(.)"?[^\r\n]*', text, re.IGNORECASE):
        text, separators = text[declared.end() :], (declared[1],)
    try:
        rows = max((_split(text, separator) for separator in separators), key=_regularity)
    except csv.Error as error:
        raise SlotlensError(f"{path} is not a valid table: {error}. Check its quotation marks.") from error
    filled = [row for row in rows if any(row[1])]
    if len(filled) < 2:
        raise SlotlensError(f"{path} holds no table. It needs a header, and rows below it.")
    width = Counter(len(cells) for _, cells in filled[1:]).most_common(1)[0][0]
    readings = [
        (filled[start], body)
        for start in _header_places(filled, width)
        for body in (filled[start + 1 :], [row for row in rows if row[0] > filled[start][0]])
    ]
    header, body = next((each for each in readings if len(each[1]) == expected_rows), readings[0])
    return _aligned(header, body, width, path)


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if cells]


def _regularity(rows: list[Row]) -> int:
    """How many rows a separator parts into the same number of cells. Decimal commas miss the header's."""
    rows = [row for row in rows if any(row[1])]
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    most = max(widths.values(), default=0)
    return most if 2 * most > len(rows) else 0


def _header_places(rows: list[Row], width: int) -> list[int]:
    """The likeliest first. A title fills fewer cells than the header, or stands above a row that can only be one."""
    used = len({place for _, cells in rows if len(cells) == width for place, cell in enumerate(cells) if cell})
    counts = Counter((place, cell.casefold()) for _, cells in rows for place, cell in enumerate(cells))

    def fills(cells: list[str]) -> bool:
        # The name of an index column may be blank, and R leaves out its cell.
        filled = sum(map(bool, cells))
        return filled >= used or (filled == used - 1 and (filled > 1 or not cells[0]))

    def has_only_names(cells: list[str]) -> bool:
        return all(
            counts[place, cell.casefold()] == 1 and not re.search(r"\d", cell)
            for place, cell in enumerate(cells)
            if cell
        )

    first = next((place for place, (_, cells) in enumerate(rows) if fills(cells)), 0)
    below = range(first + 1, min(first + MOST_TITLE_ROWS, len(rows) - 1))
    later = [place for place in below if fills(rows[place][1]) and has_only_names(rows[place][1])]
    return [*later, first] if len(rows[first][1]) < width else [first, *later]


def _aligned(header_row: Row, body: list[Row], width: int, path: Path) -> tuple[list[str], list[Row]]:
    header_line, header = header_row
    if len(header) == width - 1:
        header = ["", *header] if any(cells[-1] for _, cells in body) else [*header, ""]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise SlotlensError(
                f"Line {line} of {path} has {len(cells)} cells, and its header (line {header_line}) has "
                f"{len(header)}. Put quotation marks around values that hold the separator."
            )
    return header, [(line, [*cells, *[""] * len(header)][: len(header)]) for line, cells in body]
