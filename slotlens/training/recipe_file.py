"""Reading a recipe: a shipped one or a TOML file, with changes laid over it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slotlens.data.file_data import FileData
from slotlens.data.readers import fingerprint
from slotlens.errors import SlotlensError, require_format, suggest
from slotlens.files import file_digest
from slotlens.settings import merge, parse_assignment, read_toml, validate
from slotlens.shipped import shipped_recipes
from slotlens.training.recipe import FORMAT_VERSION, Recipe

Table = dict[str, Any]
PATHS = (("data", "path"), ("model", "custom", "weights"))
FUNCTIONS = tuple(("model", "custom", key) for key in ("build", "loss", "adapter"))


def load_recipe(name: str, assignments: Sequence[str | Table] = ()) -> Recipe:
    """Each change is `KEY=VALUE`, or a nested table. Paths in a file start from that file's folder."""
    shipped = shipped_recipes()
    if name not in shipped and not Path(name).is_file():
        raise SlotlensError(f"{name!r} is neither a TOML file nor a shipped recipe. {suggest(name, shipped)}")
    path = shipped.get(name, Path(name))
    table = with_full_paths(read_toml(path), path.parent)
    require_format(table.get("format_version", 1), FORMAT_VERSION, f"The recipe {name}")

    base = table.pop("extends", None)
    if base is not None and str(base) not in shipped:
        raise SlotlensError(f"{name} extends {base!r}, which is no shipped recipe. {suggest(str(base), shipped)}")
    table = _change((load_recipe(base) if base else Recipe()).model_dump(), table)
    for assignment in assignments:
        changes = parse_assignment(assignment) if isinstance(assignment, str) else assignment
        table = _change(table, with_full_paths(changes, Path()))
    recipe = validate(Recipe, table, f"Recipe {name}")
    # Work is known by what these files hold, and not by their names.
    if isinstance(recipe.data, FileData):
        table = merge(table, {"data": {"fingerprint": fingerprint(Path(recipe.data.path))}})
    if recipe.model.custom and (weights := recipe.model.custom.weights):
        if not Path(weights).is_file():
            raise SlotlensError(f"Recipe {name}: there is no file {weights}. Correct model.custom.weights.")
        table = merge(table, {"model": {"custom": {"weights_hash": file_digest(Path(weights))}}})
    return validate(Recipe, table, f"Recipe {name}")


def with_full_paths(table: Table, folder: Path) -> Table:
    """So that a checkpoint finds its data and code from any working folder."""
    for *parents, key in (*PATHS, *FUNCTIONS):
        inner: Any = table
        for parent in parents:
            inner = inner.get(parent) if isinstance(inner, dict) else None
        if isinstance(inner, dict) and isinstance(value := inner.get(key), str):
            file, colon, function = value.rpartition(":") if (*parents, key) in FUNCTIONS else (value, "", "")
            if (*parents, key) in PATHS or file.endswith(".py"):
                changed: Any = f"{(folder / Path(file).expanduser()).resolve()}{colon}{function}"
                for part in (key, *reversed(parents)):
                    changed = {part: changed}
                table = merge(table, changed)
    return table


def _change(table: Table, changes: Table) -> Table:
    """Merge. A length in steps replaces one in epochs and the reverse, and a user's data replaces a benchmark."""
    for section, values in changes.items():
        if not (isinstance(values, dict) and isinstance(before := table.get(section), dict)):
            continue
        if {"steps", "epochs"} & set(values):
            table = {**table, section: {key: value for key, value in before.items() if key not in ("steps", "epochs")}}
        if section == "data" and "path" in values and "path" not in before:
            shared = before.keys() & FileData.model_fields.keys() - {"name"}
            table = {**table, section: {key: before[key] for key in shared}}
    return merge(table, changes)
