"""A store is the folder between `extract` and `report`. It holds extractions, and the cached results of analyses."""

from pathlib import Path

DEFAULT_STORE = Path("slots")
