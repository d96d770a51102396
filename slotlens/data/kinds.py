"""The kinds of `[data]` table that a slot model's recipe can have."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from slotlens.data.benchmark import Benchmark
from slotlens.data.clevr.clevr_data import ClevrData
from slotlens.data.file_data import FileData
from slotlens.data.photographs.photo_data import PhotoData
from slotlens.data.scene_data import SceneData
from slotlens.errors import SlotlensError, suggest

KINDS: dict[str, type[SceneData]] = {
    "tetrominoes": Benchmark,
    "clevr": ClevrData,
    "coco": PhotoData,
    "voc": PhotoData,
    "files": FileData,
}


def changed_kind(before: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """What is left of a table when the changes name other data: the size, and counts that mean the same there."""
    name = changes.get("name", "files" if "path" in changes and before["name"] == "tetrominoes" else before["name"])
    if not isinstance(name, str) or name not in KINDS:
        raise SlotlensError(f"There is no data.name {name!r}. {suggest(str(name), KINDS)}")
    if name == before["name"]:
        return before
    kept = ("size", "seed", "validation_images", "evaluation_images")
    return {"name": name, **{key: before[key] for key in kept}}


def _tag(table: Any) -> str:
    if isinstance(table, SceneData):
        return type(table).__name__
    return KINDS.get(str(table.get("name")) if isinstance(table, dict) else "", Benchmark).__name__


Data = Annotated[
    Annotated[Benchmark, Tag(Benchmark.__name__)]
    | Annotated[ClevrData, Tag(ClevrData.__name__)]
    | Annotated[PhotoData, Tag(PhotoData.__name__)]
    | Annotated[FileData, Tag(FileData.__name__)],
    Discriminator(_tag),
]
