"""The one figure style: sizes, fonts, and the colour and marker that each thing keeps everywhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.colors import is_color_like, to_hex, to_rgb
from matplotlib.figure import Figure
from pydantic import field_validator

from slotlens.errors import SlotlensError, require_format, suggest
from slotlens.reports.fonts import font_families, one_note_on_missing_glyphs
from slotlens.settings import Settings, read_toml, validate
from slotlens.store.schema import FactorInfo
from slotlens.task_pairs import TaskPair

# Inches: (one column, full width).
VENUES = {"iclr": (5.5, 5.5), "neurips": (5.5, 5.5), "icml": (3.25, 6.75), "cvpr": (3.25, 6.875)}
WIDTH_RANGE = (3.0, 20.0)
STYLE_FORMAT_VERSION = 1

# Okabe and Ito's colours, then from Paul Tol's schemes: both are made for colour-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933"),
    *("#882255", "#44aa99", "#222222", "#ddcc77", "#aa4499", "#117733", "#999999", "#ee8866"),
)
INK, GREY = "#222222", "#888888"
# The paper's four come first: a circle, a plus, a cross and a square for E0/T0, E1/T0, E0/T1 and E1/T1.
# Then come turned polygons and stars, as (corners, is a star, angle), for the 36 pairs of six tasks.
MARKERS: tuple[Any, ...] = (
    *("o", "P", "X", "s", "^", "v", "D", "<", ">", "p", "*", "h", "d"),
    *((corners, 1, turn * 180 / corners) for turn in (0, 1) for corners in (3, 4, 6, 7, 8)),
    *((3, 0, angle) for angle in (15, 45, 75, 105)),
    *((corners, star, angle) for corners, star in ((4, 0), (3, 1), (4, 1), (5, 0)) for angle in (22, 68)),
    (5, 1, 36),
)
SERIES_MARKERS = "os^DvPX<>p*h"
SMALLEST_TEXT = 6

RC: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "axes.labelsize": 7,
    "axes.labelpad": 2,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.fontsize": SMALLEST_TEXT,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0.1,
    **{f"{axis}tick.labelsize": SMALLEST_TEXT for axis in "xy"},
    **{f"{axis}tick.major.{key}": value for axis in "xy" for key, value in (("size", 2), ("width", 0.5), ("pad", 2))},
    "text.parse_math": False,  # a model may be called $x$
    "pdf.fonttype": 42,  # venues refuse the default, Type 3
    "ps.fonttype": 42,
    "svg.hashsalt": "slotlens",
    "savefig.dpi": 300,
}
_UNDATED = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


@contextmanager
def figure_style() -> Iterator[None]:
    """Matplotlib's defaults under ours, whatever the user's matplotlibrc says."""
    defaults: dict[Any, Any] = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context({**defaults, **RC, "font.family": font_families()}), one_note_on_missing_glyphs():
        yield


class PaperFigure(Figure):
    """A figure that is saved in the style, with no date, wherever `savefig` is called."""

    def savefig(self, fname: Any, **options: Any) -> None:
        suffix = f".{options['format']}" if options.get("format") else Path(str(fname)).suffix.lower()
        if suffix in _UNDATED:
            options.setdefault("metadata", _UNDATED[suffix])
        with figure_style():
            super().savefig(fname, **options)


class Appearance(Settings):
    name: str | None = None
    color: str | None = None

    @field_validator("color")
    @classmethod
    def _known_colour(cls, colour: str | None) -> str | None:
        if colour is not None and not is_color_like(colour):
            raise ValueError(f"{colour!r} is no colour. Write one as '#0072b2', or by a matplotlib name.")
        return colour and to_hex(colour)


class Names(Settings):
    """A user's style file. Entries are drawn in the order in which they are written."""

    format_version: int = STYLE_FORMAT_VERSION
    models: dict[str, Appearance] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Keyed by `model`, or by `model/strategy` for one line alone."""
    strategies: dict[str, Appearance] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Style:
    width: float
    column_width: float | None = None
    """Of a venue with two columns."""
    names: Names = field(default_factory=Names)

    @classmethod
    def choose(cls, venue: str = "iclr", width: str | float = "full", file: Path | None = None) -> "Style":
        """`width` is `full`, `column` or a number of inches."""
        if venue.lower() not in VENUES:
            raise SlotlensError(f"There is no venue {venue!r}. {suggest(venue.lower(), VENUES)}")
        column, full = VENUES[venue.lower()]
        inches = {"column": column, "full": full}.get(str(width)) or _inches(width)
        names = Names()
        if file is not None:
            table = read_toml(file)
            require_format(table.get("format_version", 1), STYLE_FORMAT_VERSION, str(file))
            names = validate(Names, table, str(file))
        return cls(inches, column if column < full else None, names)

    @property
    def spans_columns(self) -> bool:
        return self.column_width is not None and self.width > self.column_width

    @property
    def is_narrow(self) -> bool:
        return self.width < 4.5

    def canvas(self, height: float) -> PaperFigure:
        figure = PaperFigure(figsize=(self.width, height), dpi=150)
        figure.set_layout_engine("constrained", w_pad=0.03, h_pad=0.03, wspace=0.02, hspace=0.02)
        return figure


def nth_colour(place: int) -> str:
    """The palette, then lighter, then darker, and round again."""
    lap, index = divmod(place, len(PALETTE))
    kept, added = ((1, 0), (0.45, 0.5), (0.55, 0))[lap % 3]
    red, green, blue = (kept * channel + added for channel in to_rgb(PALETTE[index]))
    return to_hex((red, green, blue))


def nth_marker(place: int) -> str:
    return SERIES_MARKERS[place % len(SERIES_MARKERS)]


def pair_colour(pair: str) -> str:
    return nth_colour(_pair_number(pair))


def pair_marker(pair: str) -> Any:
    return MARKERS[_pair_number(pair) % len(MARKERS)]


def factor_colours(info: FactorInfo) -> dict[int | str, str]:
    return {
        value: info.colours[place] if info.colours else nth_colour(place)
        for place, value in enumerate(info.values or [])
    }


def as_keys(labels: pd.Series, colours: dict[Any, str]) -> pd.Series:
    """A factor that is a number in one model and text in another has its colours under text."""
    return labels.astype(str) if isinstance(next(iter(colours)), str) else labels


def _pair_number(text: str) -> int:
    """Numbers the E-by-T matrix outwards from its corner, so that a pair's look does not depend on the others."""
    pair = TaskPair.parse(text)
    ring = max(pair.evaluated, pair.trained)
    return ring**2 + (pair.trained if pair.trained < ring else ring + pair.evaluated)


def _inches(width: str | float) -> float:
    try:
        inches = float(str(width).removesuffix("in"))
    except ValueError:
        inches = 0
    if not WIDTH_RANGE[0] <= inches <= WIDTH_RANGE[1]:
        raise SlotlensError(
            f"--width {width} is not usable. Give full, column, or inches "
            f"from {WIDTH_RANGE[0]:g} to {WIDTH_RANGE[1]:g}."
        )
    return inches
