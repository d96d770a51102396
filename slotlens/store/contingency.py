"""Store and read each image's contingency table: how many pixels each true object shares with each slot.

Most cells are 0, so an extraction keeps one row for each of the others: `image`, `object`, `slot` and `pixels`. As in
the table of rows, `object` is the id in the data set, with 0 for the background. Void pixels have the id -1.
"""

from typing import NamedTuple

import numpy as np

from slotlens.store.extraction import Extraction

CONTINGENCY = "contingency"
"""The table of the masks that are scored: the decoder's, or the attention's if the decoder gives none."""
ATTENTION_CONTINGENCY = "attention_contingency"
ROW_DTYPE = np.dtype([("image", np.int32), ("object", np.int64), ("slot", np.int32), ("pixels", np.int32)])


class ContingencyTables(NamedTuple):
    """The tables of all of an extraction's images, at the size at which its masks were scored."""

    counts: np.ndarray
    """(n_images, 1 + n_objects, n_slots), as `measures.segmentation` takes them. Row 0 is the background. An image's
    visible objects follow in the order of their ids, and then rows of zeros."""
    ids: np.ndarray
    """(n_images, 1 + n_objects): each row's id in the data set. The background and the rows of zeros have 0."""
    void: np.ndarray
    """(n_images, n_slots): the void pixels that each slot wins, which `counts` leaves out."""


def contingency_rows(counts: np.ndarray, void: np.ndarray, ids: np.ndarray, first_image: int = 0) -> np.ndarray:
    """Return the records to store of consecutive images' tables. The arrays are shaped as in `ContingencyTables`."""
    cells = np.concatenate([void[:, None], counts], axis=1)
    image, row, slot = np.nonzero(cells)
    objects = np.pad(ids.astype(np.int64), ((0, 0), (1, 0)), constant_values=-1)[image, row]
    return np.rec.fromarrays([image + first_image, objects, slot, cells[image, row, slot]], dtype=ROW_DTYPE)


def read_contingency(extraction: Extraction, name: str = CONTINGENCY) -> ContingencyTables | None:
    """Return the tables `name`. There are none without both kinds of mask, or in format version 1."""
    if not extraction.has(name):
        return None
    cells = extraction.table(name)
    n_images = extraction.manifest.images
    n_slots = len(extraction.array("slots")) // n_images
    ranks = cells["object"].where(cells["object"] > 0).groupby(cells["image"]).rank(method="dense")
    rows = ranks.fillna(cells["object"]).to_numpy(np.int64) + 1  # void comes first, and then the background
    counts = np.zeros((n_images, max(rows.max(), 1) + 1, n_slots), np.int64)
    counts[cells["image"], rows, cells["slot"]] = cells["pixels"]
    ids = np.zeros(counts.shape[:2], np.int64)
    ids[cells["image"], rows] = cells["object"]
    return ContingencyTables(counts[:, 1:], ids[:, 1:], counts[:, 0])
