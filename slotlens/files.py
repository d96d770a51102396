"""Writes that either finish or leave nothing, and the hashes that identify inputs."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from slotlens.errors import SlotlensError

SAMPLED_BLOCKS, BLOCK_BYTES = 64, 2**16


def digest(value: Any) -> str:
    """A short, stable hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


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


@cache
def source_digest(*patterns: str) -> str:
    """A hash of the package's files that match, so that what corrected code gives is never read from a cache."""
    package = Path(__file__).parent
    return digest([file_digest(path) for pattern in patterns for path in sorted(package.glob(pattern))])


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SlotlensError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another place for the output."
        ) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    make_folder(path.parent)
    partial = _hidden_sibling(path, "partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder that replaces `path` only if the block succeeds."""
    with scratch_folder(path) as partial:
        yield partial
        replaced = _hidden_sibling(path, "replaced")
        if path.exists():
            path.rename(replaced)
        partial.rename(path)
        shutil.rmtree(replaced, ignore_errors=True)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yield a hidden folder on the file system of `beside`. It goes at the end, with any parent left empty."""
    folder = _hidden_sibling(beside, "partial")
    new_parents = [parent for parent in folder.parents if not parent.exists()]
    make_folder(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for parent in new_parents:
                parent.rmdir()


def _hidden_sibling(path: Path, state: str) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.{state}")
