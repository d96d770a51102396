"""The tables that `extract --edits` stores beside the slots.

`edits` has a row for each edited object, `factor` and `move`. Its columns `true.NAME` and `judged.NAME` hold the
object's label and the judge's verdict for every factor, and `target` the value that the edit aims at. All three are
places in the manifest's list of the factor's values. `edit_examples` has a few of these rows, with a `picture`.
"""

EDITS = "edits"
"""This names the table, and marks the pass among a manifest's `controls`."""
EDIT_EXAMPLES = "edit_examples"
UNEDITED, EDITED, RANDOM = "unedited", "edited", "random"
"""These are the `move` of a row. An unedited object has one row, whose `factor` is empty."""
TRUE, JUDGED = "true.", "judged."
VANISHED = -1
"""This is the verdict on an object that the decoder no longer draws."""
