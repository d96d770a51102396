"""The description of a factor, which data sets and stores share, and how several descriptions are merged."""

from collections.abc import Mapping, Sequence

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass


@dataclass(frozen=True, config=ConfigDict(extra="forbid", strict=False))
class Factor:
    """A property of objects, such as shape. Without `values` it is continuous, and cannot be used as a label."""

    values: tuple[int | str, ...] | None = None
    """All the values that the factor takes in the data set, so that each keeps one colour in figures."""
    colours: tuple[str, ...] | None = None
    """The colour of each value, as `#rrggbb`, if the factor is itself a colour."""


def common_factors(factor_tables: Sequence[Mapping[str, Factor]]) -> dict[str, Factor]:
    """Return the factors that all tables have, each merged over them.

    A factor that is continuous in one table and has text values in another is left out.
    """
    common = {}
    for name in factor_tables[0]:
        if all(name in table for table in factor_tables):
            versions = [table[name] for table in factor_tables]
            merged = merge_factor(versions)
            if merged.values or not any(map(_has_text_values, versions)):
                common[name] = merged
    return common


def merge_factor(factors: Sequence[Factor]) -> Factor:
    """Merge several descriptions of one factor. It has all their values, or is continuous if any of them is."""
    if all(factor == factors[0] for factor in factors):
        return factors[0]
    if not all(factor.values for factor in factors):
        return Factor()
    as_text = any(map(_has_text_values, factors))
    colours: dict[int | str, str] = {}
    for factor in factors:
        assert factor.values
        for value, colour in zip(factor.values, factor.colours or [""] * len(factor.values), strict=True):
            colours[str(value) if as_text else value] = colour
    values = tuple(sorted(colours))
    return Factor(values, tuple(colours[value] for value in values) if all(colours.values()) else None)


def _has_text_values(factor: Factor) -> bool:
    return any(isinstance(value, str) for value in factor.values or [])
