"""Label tables as people save them: CSV or TSV in any common dialect, or Parquet."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from slotlens.errors import SlotlensError

SEPARATORS: tuple[str, ...] = ("\t", ";", ",", "|")
Row = tuple[int, list[str]]
"""A line number and its cells."""


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as stripped text, empty where blank; headers in lower case; indexed by line, or by Parquet row."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SlotlensError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    header, rows = _read_parquet(content, path) if content.startswith(b"PAR1") else _read_text(content, path)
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
        table = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
    except (OSError, ValueError) as error:
        raise SlotlensError(f"{path} is a damaged Parquet file. Write it again.") from error
    table = table.reset_index([name for name in table.index.names if name is not None])
    cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    return list(map(str, table.columns)), [
        (row + 1, [str(cell).strip() for cell in each]) for row, each in enumerate(cells)
    ]


def _read_text(content: bytes, path: Path) -> tuple[list[str], list[Row]]:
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
    if len(rows) < 2:
        raise SlotlensError(f"{path} holds no table. It needs a header, and rows below it.")
    return _from_header(rows, path)


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _regularity(rows: list[Row]) -> int:
    """How many rows a separator parts into the same number of cells. Decimal commas miss the header's."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    most = max(widths.values(), default=0)
    return most if 2 * most > len(rows) else 0


def _from_header(rows: list[Row], path: Path) -> tuple[list[str], list[Row]]:
    """Titles above the header fill fewer cells than the table is wide."""
    width = Counter(len(cells) for _, cells in rows[1:]).most_common(1)[0][0]
    used = len({place for _, cells in rows if len(cells) == width for place, cell in enumerate(cells) if cell})

    def is_header(cells: list[str]) -> bool:
        # The name of an index column may be blank, and R leaves out its cell.
        filled = sum(map(bool, cells))
        return filled >= used or (filled == used - 1 and (filled > 1 or not cells[0]))

    start = next((place for place, (_, cells) in enumerate(rows) if is_header(cells)), 0)
    if width == 1:  # only a blank line can set a title apart
        start = next((place for place in range(1, min(4, len(rows))) if rows[place][0] > rows[place - 1][0] + 1), 0)
        start = start if [cells for _, cells in rows].count(rows[start][1]) == 1 else 0
    header, body = rows[start][1], rows[start + 1 :]
    if len(header) == width - 1:
        header = ["", *header] if any(cells[-1] for _, cells in body) else [*header, ""]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise SlotlensError(
                f"Line {line} of {path} has {len(cells)} cells, and its header (line {rows[start][0]}) has "
                f"{len(header)}. Put quotation marks around values that hold the separator."
            )
    return header, [(line, [*cells, *[""] * len(header)][: len(header)]) for line, cells in body]
