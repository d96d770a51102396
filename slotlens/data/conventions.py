"""Conventions are what image and mask files cannot say about themselves, such as which mask value is background."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from slotlens.errors import SlotlensError

Input = Literal["images", "clips"]
"""A model takes (images, 3, height, width), or (clips, frames, 3, height, width)."""
Exif = Literal["apply", "ignore"]
Resize = Literal["crop", "stretch", "pad"]
"""An image of other proportions than the model takes is cut at its centre, stretched, or padded with black."""
KEYS = ("background", "void", "white", "exif")
"""Each convention is an option of `extract`, and a key of a recipe's `[data]`."""


@dataclass(frozen=True)
class Conventions:
    """How to read images and masks. A field of None takes the usual value, with a warning if the data disagrees."""

    background: frozenset[int] | None = None
    """The mask values that are no object, and still count against a slot that covers them. Usually 0."""
    void: frozenset[int] | None = None
    """The mask values that no score counts. Negative ones are void too, unless they are the background."""
    white: float | None = None
    """The pixel value of full brightness."""
    exif: Exif | None = None
    """Whether pictures are turned by their EXIF orientation. Usually they are."""

    def __post_init__(self) -> None:
        if both := (self.background or frozenset()) & (self.void or frozenset()):
            raise SlotlensError(f"The mask value {min(both)} is given as background and as void. Choose one.")
        if self.white is not None and not 0 < self.white < math.inf:
            raise SlotlensError(f"White cannot be {self.white:g}. Give a positive value, such as 4095 for 12 bits.")

    @classmethod
    def parse(cls, background: str | None, void: str | None, white: float | None, exif: Exif | None) -> "Conventions":
        return cls(parse_ids(background), parse_ids(void), white, exif)

    def is_background(self, value: int) -> bool:
        if self.background is None:
            return value == 0 and 0 not in (self.void or ())
        return value in self.background

    def is_object(self, value: int) -> bool:
        return value >= 0 and not self.is_background(value) and value not in (self.void or ())

    def description(self) -> dict[str, int | str]:
        """Return the stated conventions, each in one spelling, for manifests."""
        stated = {
            "background": None if self.background is None else spell_ids(self.background),
            "void": None if self.void is None else spell_ids(self.void),
            "white": None if self.white is None else repr(float(self.white)).removesuffix(".0"),
            "exif": self.exif,
        }
        return {key: value for key, value in stated.items() if value is not None}


USUAL = Conventions()


def parse_ids(text: str | None) -> frozenset[int] | None:
    """Read a list of mask values.

    >>> sorted(parse_ids("-1, 0-2,255")), parse_ids("none")
    ([-1, 0, 1, 2, 255], frozenset())
    """
    if text is None:
        return None
    ids: set[int] = set()
    for part in [] if text.strip().lower() == "none" else text.split(","):
        if re.fullmatch(r"\s*-?\d+\s*", part):
            ids.add(int(part))
        elif (span := re.fullmatch(r"\s*(\d{1,5})\s*-\s*(\d{1,5})\s*", part)) and int(span[1]) <= int(span[2]):
            ids.update(range(int(span[1]), int(span[2]) + 1))
        else:
            raise SlotlensError(f"{text!r} is no list of mask values. Write 255, or 0,1, or 0-3, or none.")
    return frozenset(ids)


def spell_ids(ids: frozenset[int]) -> str:
    return ",".join(map(str, sorted(ids))) or "none"


def option(key: str, value: object) -> str:
    """Spell a convention for a message, both as an option of `extract` and as a key of a recipe.

    >>> option("void", 255)
    '--void 255 (data.void in a recipe)'
    """
    return f"--{key} {value} (data.{key} in a recipe)"
