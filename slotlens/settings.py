"""Typed settings over TOML: unknown keys are refused, and each mistake gets one message."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from slotlens.errors import SlotlensError, suggest


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


SettingsT = TypeVar("SettingsT", bound=Settings)


def chosen(value: Any) -> Any:
    """Return settings without their defaults, for hashing: a key that a later release adds then changes no hash."""
    return value.model_dump(exclude_defaults=True) if isinstance(value, Settings) else value


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # Windows editors and PowerShell add byte-order marks, which tomllib refuses.
        text = path.read_text(json.detect_encoding(path.read_bytes()))
        table = tomllib.loads(text)
    except OSError as error:
        raise SlotlensError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise SlotlensError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise SlotlensError(f"{path} is not valid TOML: {error}. Correct that line: {line[:100]!r}") from error
    if not table:
        raise SlotlensError(f"{path} holds no settings. Check that it was saved.")
    return table


def parse_assignment(assignment: str) -> dict[str, Any]:
    """Read `KEY=VALUE` as a nested table. The value is TOML, or else a bare string.

    >>> parse_assignment("data.scenario=mst"), parse_assignment("optimiser.learning_rate=1e-3")
    ({'data': {'scenario': 'mst'}}, {'optimiser': {'learning_rate': 0.001}})
    """
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not (equals and text and all(key.split("."))):
        raise SlotlensError(f"--set {assignment!r} is not KEY=VALUE. For example: --set data.scenario=mst")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        # A shell strips the quotes from ["a","b"].
        is_list = text.startswith("[") and text.endswith("]")
        value = [item.strip() for item in text[1:-1].split(",")] if is_list else text
    return nested(key.split("."), value)


def nested(keys: Sequence[str], value: Any) -> dict[str, Any]:
    """Return a nested table that holds only `value`, under these keys."""
    for key in reversed(keys):
        value = {key: value}
    return value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def validate(kind: type[SettingsT], table: Mapping[str, Any], source: str) -> SettingsT:
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        # A mistyped key also makes the real one missing: report the typing mistake.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise SlotlensError(f"{source}: {_explain(kind, problem)}") from error


def _explain(kind: type[Settings], problem: Mapping[str, Any]) -> str:
    location = [str(part) for part in problem["loc"]]
    key = ".".join(_walk(kind, location)[1])
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}. {suggest(location[-1], _keys_of(kind, location[:-1]))}"
    if problem["type"] == "missing":
        return f"the key {key!r} is missing. Add it."
    if problem["type"] == "model_type":
        return f"{key} is a table. Set one of its keys: {', '.join(_keys_of(kind, location))}."
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key} cannot be {problem['input']!r}. {problem['msg'].replace('Input', 'It', 1)}."


def _keys_of(kind: Any, location: list[str]) -> list[str]:
    return list(tables_in(_walk(kind, location)[0])[0].model_fields)


def _walk(kind: Any, location: list[str]) -> tuple[Any, list[str]]:
    """Return the type at an error's location, and the keys that lead there, less pydantic's names of union members."""
    keys = []
    for part in location:
        tables = tables_in(kind)
        if len(tables) > 1:
            kind = next((table for table in tables if table.__name__ == part), None)
            continue
        keys.append(part)
        if get_origin(kind) in (dict, list):  # the part is the user's own key, or an index
            kind = get_args(kind)[-1]
        else:
            kind = tables[0].model_fields[part].annotation if tables and part in tables[0].model_fields else None
    return kind, keys


def tables_in(kind: Any) -> list[type[Settings]]:
    """Return the tables that a key of this type can hold."""
    if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Settings):
        return [kind]
    return [table for argument in get_args(kind) for table in tables_in(argument)]
