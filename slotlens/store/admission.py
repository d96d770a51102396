"""Whether a new extraction may enter a store."""

from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.store.extraction import Extraction
from slotlens.store.schema import GIVEN, MANIFEST, Manifest

FILE_BROWSERS_NOTES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def is_needed(manifest: Manifest, store: Path, force: bool) -> bool:
    """False if the store has the same already. Only `force` may replace a different one."""
    folder = store / manifest.folder_name
    if folder.is_dir() and (force or not (folder / MANIFEST).exists() or _is_outdated(folder, manifest)):
        _refuse_other_files(folder, force)
        return True
    return not folder.is_dir()


def _is_outdated(folder: Path, manifest: Manifest) -> bool:
    """Whether the same inputs would now give more. Other inputs are refused."""
    existing = Extraction.open(folder)
    if existing.manifest.inputs != manifest.inputs:
        raise SlotlensError(
            f"{folder} already holds {manifest.task_pair} from {_difference(existing.manifest, manifest)}. "
            "Keep both with --name or another --store, or replace it with --force."
        )
    if manifest.runs_users_code:  # which may have changed since
        if not set(existing.manifest.controls) <= set(manifest.controls):
            raise SlotlensError(f"{folder} has controls that this would drop. Extract them too, or add --force.")
        return True
    existing.verify()
    return not set(manifest.controls) <= set(existing.manifest.controls)


def _refuse_other_files(folder: Path, force: bool) -> None:
    """Replacing the folder would delete them. Without a manifest, `force` takes arrays and tables for slotlens's."""
    try:
        own = {MANIFEST, *Extraction.open(folder).manifest.files}
    except SlotlensError:
        own = {MANIFEST, *(each.name for each in folder.iterdir() if force and each.suffix in (".npy", ".parquet"))}
    if others := sorted({each.name for each in folder.iterdir()} - own - FILE_BROWSERS_NOTES):
        cure = "" if force or (folder / MANIFEST).exists() else " If the folder is a damaged extraction, add --force."
        raise SlotlensError(f"{folder} holds {others[0]}, which no extraction lists. Move it elsewhere.{cure}")


def _difference(found: Manifest, wanted: Manifest) -> str:
    if GIVEN in (found.matching, wanted.matching):
        return "other slots or labels"
    if found.checkpoint != wanted.checkpoint:
        return "another checkpoint"
    if found.data != wanted.data:
        return "other data"
    return (
        "other options" if found.interface != wanted.interface else f"{found.images} images and {found.matching} masks"
    )
