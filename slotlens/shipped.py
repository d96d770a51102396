"""The recipes, studies and checkpoints that come with slotlens."""

from pathlib import Path


def shipped_folder(name: str) -> Path:
    """The repository's `models/` or `analyses/`: copied into a wheel, and beside the package in a checkout."""
    package = Path(__file__).resolve().parent
    in_wheel = package / "_shipped" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder("analyses").glob("*.toml"))}


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder("models").glob("*.toml"))}


def shipped_checkpoints() -> dict[str, Path]:
    """Keyed as a user types them: `tetrominoes-quick/T0.pt`."""
    return {f"{path.parent.name}/{path.name}": path for path in sorted(shipped_folder("models").glob("*/*.pt"))}
