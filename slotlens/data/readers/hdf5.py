"""The HDF5 files of object-centric-library. The `-metadata.npy` beside them is a pickle, and is not read."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from slotlens.data.conventions import Conventions
from slotlens.data.libraries import optional_library
from slotlens.data.readers.array_clips import images_or_frames
from slotlens.data.readers.record import Record
from slotlens.errors import SlotlensError

BYTES_A_READ = 2**20


def read(path: Path, conventions: Conventions) -> Iterator[Record]:
    h5py = optional_library("h5py", "Reading HDF5")
    try:
        with h5py.File(path, "r") as file:

            def rows_of(name: str) -> Iterator[np.ndarray]:
                step = max(1, BYTES_A_READ * len(file[name]) // max(file[name].nbytes, 1))
                for start in range(0, len(file[name]), step):
                    yield from file[name][start : start + step]

            arrays = [name for name in file if getattr(file[name], "shape", None)]
            yield from images_or_frames({name: file[name].shape for name in arrays}, rows_of, conventions, str(path))
    except OSError as error:
        raise SlotlensError(f"{path} is truncated or damaged ({error}). Copy it again from its source.") from error
