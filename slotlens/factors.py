"""A factor has one type, in data sets and in stores."""

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass


@dataclass(frozen=True, config=ConfigDict(extra="forbid", strict=False))
class Factor:
    """A factor is a property of objects. Without `values` it is continuous, and serves as no label."""

    values: tuple[int | str, ...] | None = None
    """These are all the values of the benchmark, so that each keeps one colour."""
    colours: tuple[str, ...] | None = None
    """A factor that is itself a colour has each value's own here, as `#rrggbb`."""
