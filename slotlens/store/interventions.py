"""The names under which a store keeps slot edits and image shifts. Extraction writes them, and analyses read them.

Edits are a table, `edits`, with a row for each edited object, `factor` and `move`. Its columns `true.NAME` and
`judged.NAME` hold, for every factor, the object's label and what the factor classifier sees after the edit. `target` is
the value that the edit aims at. All three are indices into the manifest's list of the factor's values. The table
`edit_examples` has a few of these rows, with a `picture`.

A shift is a further pass over altered images. It is listed among the manifest's `controls`, and has `slots`, `scores`
and, with true masks, `objects`.

An edit moves a slot towards another value of a factor, such as its object's colour, and decodes it. A pass is one run
of the model over a task's images, and the manifest describes the folder in which the passes are stored.
"""

from collections.abc import Iterable

from slotlens._utils.arguments import split_names
from slotlens._utils.front_end import option
from slotlens.errors import SlotlensError, suggest

# Edits
EDITS = "edits"
"""The table's name, which also marks the pass among a manifest's `controls`."""
EDIT_EXAMPLES = "edit_examples"
UNEDITED, EDITED, RANDOM = "unedited", "edited", "random"
"""The values of `move`. An unedited object has one row, whose `factor` is empty."""
TRUE, JUDGED = "true.", "judged."
"""The prefixes of a factor's two columns."""
VANISHED = -1
"""The `judged` value of an object that the decoder no longer draws."""

# Shifts
OCCLUSION, CROP, COLOUR, NOISE, MORE_OBJECTS = "occlusion", "crop", "colour", "noise", "more-objects"
SHIFTS = (OCCLUSION, CROP, COLOUR, NOISE, MORE_OBJECTS)
EVERY_SHIFT = "all"
UNSHIFTED = "unshifted"
"""The pass with the main one's images and noise. It gives each object the values that the shifts are compared with."""
LABEL = "label."
"""The prefix of a factor's column in `objects`. A label that the shift may have made false is missing."""
NO_SLOT = -1

# The metrics that analyses compute from shifts
ROBUSTNESS = "robustness"
"""A shifted value minus the unshifted one."""
SHIFTED_VALUE = "robustness_shifted"
UNSHIFTED_VALUE = "robustness_unshifted"
PROBE_CHANCE = "robustness_chance"
BEST_IOU, PROBE = "best_iou", "probe_"
"""The `by` of these metrics is `fg_ari`, `mse`, `best_iou`, or `probe_` and a factor's name."""
CHANGED, UNCHANGED = "changed", "unchanged"
"""The objects that a shift altered, and the rest."""


def pass_name(shift: str) -> str:
    """Return the name of a shift's pass in a manifest's `controls`."""
    return shift if shift == UNSHIFTED else f"shift_{shift.replace('-', '_')}"


def shift_variant(shift: str, objects: str = "") -> str:
    """Return the `variant` for a shift's whole images, or for its `changed` or `unchanged` objects."""
    return f"{shift.replace('-', '_')}_{objects}".rstrip("_")


def shifts_among(passes: Iterable[str]) -> list[str]:
    """Return the shifts whose passes are among a manifest's `controls`."""
    return [shift for shift in SHIFTS if pass_name(shift) in passes]


def parse_shifts(shifts: str | Iterable[str] | None) -> tuple[str, ...]:
    """Read shifts from comma-separated text, or from a list of such texts.

    Return their names in the standard order and spelling, followed by `all` if that is among them.

    >>> parse_shifts("Noise, color,more_objects"), parse_shifts(["noise,crop", "all"])
    (('colour', 'noise', 'more-objects'), ('crop', 'noise', 'all'))
    """
    if shifts is None:
        return ()
    choices = (*SHIFTS, EVERY_SHIFT)
    names = [word.lower().replace("_", "-").replace("color", COLOUR) for word in split_names(shifts)]
    for name in names or [""]:
        if name not in choices:
            raise SlotlensError(f"{option('shifts')} names no shift {name!r}. {suggest(name, choices)}")
    return tuple(name for name in choices if name in names)
