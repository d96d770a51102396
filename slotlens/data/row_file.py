"""An array that grows a row at a time in a temporary file, so that memory does not grow with the data."""

import mmap
import tempfile
import weakref

import numpy as np


class RowFile:
    def __init__(self) -> None:
        self.count = 0
        self.shape: tuple[int, ...] = ()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # in case it is never finished

    def extend(self, rows: np.ndarray) -> None:
        self.count, self.shape, self._type = self.count + len(rows), rows.shape[1:], rows.dtype
        self._file.write(rows.tobytes())

    def finish(self) -> np.ndarray:
        with self._file as file:
            file.flush()
            return np.memmap(file, self._type, "r", shape=(self.count, *self.shape)) if self.count else np.empty(0)


def release(*arrays: np.ndarray | None) -> None:
    """Give back the pages that were read of arrays in a `RowFile`. They stay readable. Other arrays are left alone."""
    for array in arrays:
        if isinstance(array, np.memmap) and array.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
            owner: object = array
            while isinstance(owner, np.ndarray):
                owner = owner.base
            if isinstance(owner, mmap.mmap):
                owner.madvise(mmap.MADV_DONTNEED)
