"""The keys of a style file, through which an author names, picks and restyles what the figures show.

It is TOML, and is checked against the analysed results, `ResultTables`. A series, or line, is one model under one
training strategy, and a factor is a labelled property of objects. A control repeats a measure with one possible cause
taken away.
"""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.colors import is_color_like, to_hex
from matplotlib.font_manager import fontManager
from pydantic import Field, field_validator

from slotlens._utils.arguments import split_names
from slotlens._utils.front_end import option
from slotlens.analyses.results import MASKS, ResultTables
from slotlens.errors import SlotlensError, check_format_version, suggest
from slotlens.settings import Settings, read_toml, validate

STYLE_FORMAT_VERSION = 1
HEIGHT_RANGE = (1, 20)
IMAGE_PICKS = ("sample", "best", "worst", "differ")


class Appearance(Settings):
    name: str | None = None
    """The name to print."""
    color: str | None = None
    """A colour that matplotlib knows. A model's colour goes to its first series."""

    @field_validator("color")
    @classmethod
    def _validate_colour(cls, colour: str | None) -> str | None:
        return None if colour is None else _as_hex(colour)


class FactorNames(Settings):
    name: str | None = None
    """The name to print."""
    values: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """A name to print for each value."""

    @field_validator("values", mode="before")
    @classmethod
    def _convert_keys(cls, values: Any) -> Any:
        """Make the keys text, as in TOML. A caller in Python may give numbers."""
        return {str(key): name for key, name in values.items()} if isinstance(values, Mapping) else values


def parse_images(images: Any) -> str | list[str]:
    """Return one of `IMAGE_PICKS`, or else a list of names.

    >>> parse_images("worst"), parse_images("a.jpg, 17"), parse_images([139, "best"])
    ('worst', ['a.jpg', '17'], ['139', 'best'])
    """
    if isinstance(images, str):
        if images in IMAGE_PICKS:
            return images
        images = split_names(images)
    return [str(name) for name in (images if isinstance(images, Iterable) else [images])] or "sample"


def parse_seeds(seeds: Any) -> int | dict[str, int]:
    """Return one seed for all methods, or a seed for each method that is named.

    >>> parse_seeds("2"), parse_seeds("Ours=2, vae, MST=0"), parse_seeds({"Ours": 1})
    (2, {'Ours': 2, 'vae, MST': 0}, {'Ours': 1})
    """
    entry = r"\s*(.+?)\s*=\s*(\d+)\s*(?:,|$)"
    if isinstance(seeds, str) and re.fullmatch(f"(?:{entry})+", seeds):
        seeds = dict(re.findall(entry, seeds))
    if isinstance(seeds, Mapping):
        return {str(name): _as_seed(seed) for name, seed in seeds.items()}
    return _as_seed(seeds)


def _as_seed(seed: Any) -> int:
    if not (isinstance(seed, str | Integral) and str(seed).strip().isdecimal()):
        raise ValueError(f"{seed!r} is no seed. Give one number for all methods, or one for each, as in Ours=2,Base=0.")
    return int(seed)


class FigureChoices(Settings):
    """The author's choices for one kind of figure. An empty list leaves the choice to the figure."""

    panels: list[str] = []  # noqa: RUF012
    """The panels to draw, in order."""
    lines: list[str] = []  # noqa: RUF012
    """The series to draw, each as a model, a strategy, or `model/strategy`."""
    controls: list[str] = []  # noqa: RUF012
    """Variants of `metrics.csv`, as the rows or further curves of a figure."""
    height: float | None = Field(default=None, ge=HEIGHT_RANGE[0], le=HEIGHT_RANGE[1])
    """The figure's height in inches."""
    images: str | list[str] = "sample"
    """For `masks`: file names or ids; or `sample`, `best`, `worst`, or `differ` for where the methods differ most."""
    seeds: int | dict[str, int] = {}  # noqa: RUF012
    """For `masks`: one seed for all series, or a seed for each that is named. The others show their median seed."""

    _parse_images = field_validator("images", mode="before")(parse_images)
    _parse_seeds = field_validator("seeds", mode="before")(parse_seeds)


class TableChoices(Settings):
    """The author's choices for the main table. The options of `report` with these names win over them."""

    columns: list[str] = []  # noqa: RUF012
    """The columns, in order, such as `fg_ari`, `fg_ari:attention` or `purity:shape`. By default, scores and purity."""
    percent: bool = False
    """Whether to give shares, such as FG-ARI, in percent."""
    baseline: str | None = None
    """The method to subtract from the others: a model, a strategy, or `model/strategy`."""

    @field_validator("columns", mode="before")
    @classmethod
    def _split_columns(cls, columns: Any) -> Any:
        """Accept one text with commas, as on the command line."""
        if isinstance(columns, str):
            return split_names(columns)
        return list(columns) if isinstance(columns, tuple) else columns


class StyleFile(Settings):
    """A user's style file. Entries are drawn in the order in which they are written."""

    format_version: int = STYLE_FORMAT_VERSION
    """The version of this file format."""
    models: dict[str, Appearance] = {}  # noqa: RUF012
    """The look of a model. With the name `model/strategy`, it is that of one series alone."""
    strategies: dict[str, Appearance] = {}  # noqa: RUF012
    """The look of a strategy."""
    factors: dict[str, FactorNames] = {}  # noqa: RUF012
    """The names of a factor, or of `task_pair`."""
    figures: dict[str, FigureChoices] = {}  # noqa: RUF012
    """The choices for one kind of figure, which is named without its suffix."""
    table: TableChoices = TableChoices()
    """The choices for the main table."""
    lines: list[str] = []  # noqa: RUF012
    """The series of every figure that has no `lines` of its own. Tables and `recovery` keep all."""
    font: str | None = None
    """A font that matplotlib can find."""
    palette: list[str] = []  # noqa: RUF012
    """Colours, or the name of a seaborn palette. A factor that has colours of its own keeps them."""
    own_rc: bool = False
    """Whether the rcParams that your matplotlibrc, style sheet or code has changed win over those of slotlens."""
    rc: dict[str, Any] = {}  # noqa: RUF012
    """rcParams that win over all else."""

    @classmethod
    def read(cls, source: Path | Mapping[str, Any]) -> "StyleFile":
        """Read a style from a TOML file, or from its table as a dict."""
        table = read_toml(source) if isinstance(source, Path) else dict(source)
        origin = str(source) if isinstance(source, Path) else "`style`"
        check_format_version(table.get("format_version", 1), STYLE_FORMAT_VERSION, origin)
        return validate(cls, table, origin)

    def check_against(self, results: ResultTables) -> None:
        """Refuse a name that the results lack, since a typing mistake would otherwise change nothing in silence."""
        lineages = results.table("lineages")
        series = [
            tuple(row)
            for table in (lineages, results.table("learners"))
            for row in table[["model", "strategy"]].to_numpy()
        ]
        if not series:
            return
        models = [key for model, strategy in series for key in (model, f"{model}/{strategy}")]
        strategies = [strategy for _, strategy in series]
        values = {by: list(map(str, factor.values or [])) for by, factor in results.factors.items()}
        values["task_pair"] = [pair for text in lineages.get("task_pairs", ()) for pair in text.split(",")]
        # A continuous factor is no label, but probes have rows for it.
        factors = [*values, *results.measurements.loc[results.measurements["metric"] == "probe_r2", "by"]]
        chosen_series = self.lines + [name for choices in self.figures.values() for name in choices.lines]

        _check_names("model", self.models, models)
        _check_names("strategy", self.strategies, strategies)
        _check_names("line", chosen_series, models + strategies)
        _check_names("factor", self.factors, factors)
        for by, names in self.factors.items():
            _check_names(f"{by} value", names.values, values.get(by, []))

    def with_mask_choices(self, **changes: Any) -> "StyleFile":
        """Return the style with these `images` or `seeds` for the figure `masks`, on every data set. None keeps one."""
        given = {}
        for key, value in changes.items():
            if value is not None:
                given[key] = getattr(validate(FigureChoices, {key: value}, option(f"mask_{key}")), key)
        if not given:
            return self
        figures = {MASKS: FigureChoices(), **self.figures}
        changed = {kind: choices.model_copy(update=given) for kind, choices in figures.items() if _is_masks(kind)}
        return self.model_copy(update={"figures": figures | changed})

    @field_validator("figures")
    @classmethod
    def _validate_figures(cls, figures: dict[str, FigureChoices]) -> dict[str, FigureChoices]:
        for kind, choices in figures.items():
            if not _is_masks(kind) and (keys := choices.model_fields_set & {"images", "seeds"}):
                raise ValueError(f"{kind} takes no `{min(keys)}`. Only the figure {MASKS} does.")
        return figures

    @field_validator("font")
    @classmethod
    def _validate_font(cls, font: str | None) -> str | None:
        installed = sorted(fontManager.get_font_names())
        if font is not None and font.lower() not in (*map(str.lower, installed), "serif", "sans-serif", "monospace"):
            raise ValueError(f"matplotlib finds no font {font!r}. {suggest(font, installed)}")
        return font

    @field_validator("palette", mode="before")
    @classmethod
    def _validate_palette(cls, palette: Any) -> Any:
        if isinstance(palette, str):
            import seaborn  # here, since it takes a second to import

            try:
                palette = seaborn.color_palette(palette)
            except ValueError:
                raise ValueError(
                    f"seaborn has no palette {palette!r}. Name one, such as 'colorblind' or 'Dark2', or list colours."
                ) from None
        return [_as_hex(colour) for colour in palette] if isinstance(palette, list | tuple) else palette

    @field_validator("rc", mode="before")
    @classmethod
    def _validate_rc(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        flat = _flatten(table)
        for key in flat:
            if key not in mpl.rcParams:
                raise ValueError(f"matplotlib has no setting {key!r}. {suggest(key, mpl.rcParams)}")
        checked = dict(mpl.RcParams(flat))  # its ValueError names the key
        if not 0 < checked.get("font.size", 1) < math.inf:
            raise ValueError("font.size is in points. Give a number above 0.")
        return checked


def _is_masks(kind: str) -> bool:
    return kind.partition("-")[0] == MASKS


def _check_names(kind: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            hint = suggest(name, dict.fromkeys(known))
            raise SlotlensError(f"The style file names the {kind} {name!r}, which the report lacks. {hint}")


def _as_hex(colour: Any) -> str:
    if not is_color_like(colour):
        raise ValueError(f"{colour!r} is no colour. Write one as '#0072b2', or by a matplotlib name.")
    return to_hex(colour)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[Any, Any]:
    """Join nested keys with dots, since TOML reads `font.size = 9` as a table within a table."""
    flat: dict[Any, Any] = {}
    for key, value in table.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
