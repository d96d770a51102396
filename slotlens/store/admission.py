"""Whether a new extraction may enter a store."""

from pathlib import Path

from slotlens.errors import SlotlensError
from slotlens.store.extraction import Extraction
from slotlens.store.schema import GIVEN, MANIFEST, Manifest


def is_needed(manifest: Manifest, store: Path, force: bool) -> bool:
    """False if the store has the same already. Only `force` may replace a different one."""
    folder = store / manifest.folder_name
    if force or not (folder / MANIFEST).exists():
        return True
    existing = Extraction.open(folder)
    if existing.manifest.inputs != manifest.inputs:
        raise SlotlensError(
            f"{folder} already holds {manifest.task_pair} from {_difference(existing.manifest, manifest)}. "
            "Keep both with --name or another --store, or replace it with --force."
        )
    if manifest.runs_users_code:  # which may have changed since
        return True
    existing.verify()
    return not set(manifest.controls) <= set(existing.manifest.controls)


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
