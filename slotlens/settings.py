"""Typed settings over TOML: unknown keys are refused, and each mistake gets one message."""

import codecs
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from slotlens.errors import SlotlensError, suggest


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(_decode(path.read_bytes()))
    except OSError as error:
        raise SlotlensError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise SlotlensError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SlotlensError(f"{path} is not valid TOML: {error}. Correct that line.") from error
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
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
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
    key = ".".join(location)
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
    for part in location:
        # Below a mapping or a list, the part is the user's own key or an index.
        kind = kind.model_fields[part].annotation if hasattr(kind, "model_fields") else get_args(kind)[-1]
    return list(kind.model_fields)


def _decode(content: bytes) -> str:
    # Windows editors and PowerShell add byte-order marks, which tomllib refuses.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig")
