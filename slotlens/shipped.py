"""The recipes and checkpoints that come with slotlens."""

from pathlib import Path


def models_folder() -> Path:
    """The repository's `models/`: copied into a wheel, and beside the package in a checkout."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "_shipped" / "models"
    return in_wheel if in_wheel.is_dir() else package.parent / "models"


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(models_folder().glob("*.toml"))}


def shipped_checkpoints() -> dict[str, Path]:
    """Keyed as a user types them: `tetrominoes-quick/T0.pt`."""
    return {f"{path.parent.name}/{path.name}": path for path in sorted(models_folder().glob("*/*.pt"))}
