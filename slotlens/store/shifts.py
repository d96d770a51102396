"""An extraction may hold further passes over shifted images. These are their names and their columns.

Each pass is listed among the manifest's `controls`, and has `slots`, `scores` and, with true masks, `objects`.
"""

from collections.abc import Iterable

from slotlens.errors import SlotlensError, suggest

OCCLUSION, CROP, COLOUR, NOISE, MORE_OBJECTS = SHIFTS = ("occlusion", "crop", "colour", "noise", "more-objects")
EVERY_SHIFT = "all"
UNSHIFTED = "unshifted"
"""This pass has the main one's images and noise. It gives each object the values that the shifts are compared with."""
LABEL = "label."
"""This starts the name of a factor's column in `objects`. A label that the shift may have made false is missing."""
NO_SLOT = -1

ROBUSTNESS = "robustness"
"""This `metric` is a shifted value less the unshifted one."""
SHIFTED_VALUE, UNSHIFTED_VALUE, PROBE_CHANCE = (f"{ROBUSTNESS}_{each}" for each in ("shifted", UNSHIFTED, "chance"))
BEST_IOU, PROBE = "best_iou", "probe_"
"""The `by` of these metrics is `fg_ari`, `mse`, `best_iou`, or `probe_` and a factor's name."""
CHANGED, UNCHANGED = "changed", "unchanged"


def pass_name(shift: str) -> str:
    return shift if shift == UNSHIFTED else f"shift_{shift.replace('-', '_')}"


def shift_variant(shift: str, objects: str = "") -> str:
    """Return the `variant` for a shift's whole images, or for its `changed` or `unchanged` objects."""
    return f"{shift.replace('-', '_')}_{objects}".rstrip("_")


def shifts_among(passes: Iterable[str]) -> list[str]:
    return [shift for shift in SHIFTS if pass_name(shift) in passes]


def parse_shifts(text: str | None) -> tuple[str, ...]:
    """Return the names in their usual order and spelling, followed by `all` if that is among them.

    >>> parse_shifts("Noise, color,more_objects")
    ('colour', 'noise', 'more-objects')
    """
    if text is None:
        return ()
    known = (*SHIFTS, EVERY_SHIFT)
    words = [word.strip().lower().replace("_", "-").replace("color", COLOUR) for word in text.split(",")]
    for word in [word for word in words if word] or [""]:
        if word not in known:
            raise SlotlensError(f"--shifts names no shift {word!r}. {suggest(word, known)}")
    return tuple(name for name in known if name in words)
