"""What lies on disk between the stages: extractions, their lineages, and analysed results."""

from pathlib import Path

DEFAULT_STORE = Path("slots")
