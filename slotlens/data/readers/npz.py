"""`.npz` files, read a row at a time: `numpy.load` would decompress each array whole."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from slotlens.data.conventions import Conventions
from slotlens.data.readers.array_clips import images_or_frames
from slotlens.data.readers.record import Record
from slotlens.errors import SlotlensError

LARGEST_TRANSPOSED_BYTES = 2**28


def read(path: Path, conventions: Conventions) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(path) as archive:
            shapes = {}
            for member in archive.namelist():
                with archive.open(member) as file:
                    shapes[member.removesuffix(".npy")] = read_header(file)[0]
            yield from images_or_frames(shapes, partial(_rows, archive, path), conventions, str(path))
    except SlotlensError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise SlotlensError(f"{path} is truncated or damaged. Copy it again from its source.") from error


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return a `.npy` file's shape, whether it is in Fortran order, and its type."""
    return npy.read_array_header_1_0(file) if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0(file)


def _rows(archive: zipfile.ZipFile, path: Path, name: str) -> Iterator[np.ndarray]:
    with archive.open(f"{name}.npy") as file:
        shape, is_transposed, dtype = read_header(file)
        row_bytes = dtype.itemsize * math.prod(shape[1:])
        if dtype.hasobject:
            raise SlotlensError(f"`{name}` in {path} is pickled, so it is not read. Save it as numbers or as `str`.")
        if is_transposed and row_bytes * shape[0] > LARGEST_TRANSPOSED_BYTES:
            raise SlotlensError(f"`{name}` in {path} is in Fortran order. Save it through numpy.ascontiguousarray.")
        if is_transposed:
            yield from np.frombuffer(file.read(), dtype).reshape(shape, order="F")
            return
        for _ in range(shape[0]):
            yield np.frombuffer(file.read(row_bytes), dtype).reshape(shape[1:])
