"""The hashes that identify inputs."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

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
