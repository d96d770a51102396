"""Data sets on disk. Each reader yields one record at a time, so no file is ever in memory whole."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from slotlens.data.readers import folder, hdf5, npz, tfrecords
from slotlens.data.readers.record import Record
from slotlens.errors import SlotlensError

READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    "image folder": folder.read,
    "npz": npz.read,
    "HDF5": hdf5.read,
    "TFRecords": tfrecords.read,
}
SAMPLED_BLOCKS, BLOCK_BYTES = 64, 2**16


def data_format(path: Path) -> str | None:
    """By content, since TFRecord files often have no suffix."""
    if path.is_dir():
        return "image folder"
    with path.open("rb") as file:
        start = file.read(8)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return "npz" if all(name.endswith(".npy") for name in archive.namelist()) else None
    if start.startswith(b"PK") and path.suffix == ".npz":
        return "npz"
    if start == b"\x89HDF\r\n\x1a\n":
        return "HDF5"
    return "TFRecords" if start.startswith(b"\x1f\x8b") or ".tfrecord" in path.name else None


def read_records(path: Path) -> Iterator[Record]:
    _require(path)
    if (kind := data_format(path)) is None:
        raise SlotlensError(f"{path} is in no data format that slotlens reads. Give one of: {', '.join(READERS)}.")
    return READERS[kind](path)


def fingerprint(path: Path) -> str:
    _require(path)
    return files_fingerprint(folder.files_of(path) if path.is_dir() else [path], path)


def files_fingerprint(files: list[Path], path: Path) -> str:
    """A hash of their names below `path`, their sizes and samples from them, which is quick at any size."""
    hashed, step = hashlib.sha256(), -(-len(files) // SAMPLED_BLOCKS)
    for place, file in enumerate(files):
        size = file.stat().st_size
        hashed.update(f"{file.relative_to(path).as_posix()} {size}".encode(errors="replace"))
        if (len(files) - 1 - place) % step == 0:
            with file.open("rb") as content:
                for end in range(size, 0, -max(BLOCK_BYTES, size // SAMPLED_BLOCKS)):
                    content.seek(max(0, end - BLOCK_BYTES))
                    hashed.update(content.read(BLOCK_BYTES))
    return hashed.hexdigest()[:16]


def _require(path: Path) -> None:
    if not path.exists():
        raise SlotlensError(f"There is no data at {path}. Check the path.")
