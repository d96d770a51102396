"""Finding the weights in someone's checkpoint, and loading them strictly into their module."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from slotlens.errors import SlotlensError, suggest

Weights = Mapping[str, Any]
TOP = "."
USUAL_PLACES = ("state_dict", "model_state_dict", "model", "weights", TOP)
WRAPPERS = ("module.", "model.", "_orig_mod.")
DEEPEST = 3
SHOWN_KEYS = 4


def weight_tables(content: Any) -> dict[str, Weights]:
    """Every state dict in a checkpoint, by its dotted place."""
    return dict(_tables(content, ()))


def likely_places(places: Collection[str]) -> list[str]:
    return [each for each in places if each in USUAL_PLACES] or list(places)


def choose_weights(content: Any, place: str | None, source: str) -> tuple[str, Weights]:
    """The state dict at `place`, or the only one, or the only one in a usual place."""
    tables = weight_tables(content)
    if not tables:
        holds = f"the keys {_some(list(map(str, content)))}" if isinstance(content, Mapping) else type(content).__name__
        raise SlotlensError(f"{source} holds no state dict, only {holds}. Give a file with a model's weights.")
    if place is not None:
        for key, table in tables.items():  # the place may go on into a table, as in state_dict.net
            prefix = f"{place}.".removeprefix(f"{key}." if key != TOP else "")
            part = {name.removeprefix(prefix): each for name, each in table.items() if name.startswith(prefix)}
            if part and place not in tables and (key == TOP or place.startswith(f"{key}.")):
                return place, part
        if place not in tables:
            raise SlotlensError(f"{source} has no weights under {place!r}. {suggest(place, tables)}")
        return place, tables[place]
    usual = likely_places(tables)
    if len(usual) > 1:
        raise SlotlensError(f"{source} holds several state dicts: {', '.join(tables)}. Choose one with --weights.")
    return usual[0], tables[usual[0]]


def load_strictly(module: nn.Module, weights: Weights, source: str, place: str | None = None) -> None:
    """Every weight must find its place and fill it. Only the wrappers at the start of the keys may differ."""
    expected = module.state_dict()
    renamed = max(_renamings(weights, expected), key=lambda each: len(each.keys() & expected.keys()))
    owner = type(module).__name__
    try:
        result = module.load_state_dict(renamed, strict=False)
    except RuntimeError as error:
        reasons = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
        more = f" ({len(reasons) - 1} more differ.)" if len(reasons) > 1 else ""
        raise SlotlensError(
            f"{source} does not fit {owner}: {reasons[0]}{more} Build the module with the settings it was trained with."
        ) from error
    # safetensors keeps one name for tied weights.
    loaded = {_memory(expected[key]) for key in renamed if key in expected} - {None}
    missing = [key for key in result.missing_keys if _memory(expected.get(key)) not in loaded]
    problems = [f"it lacks {_some(missing)}"] * bool(missing)
    problems += [f"the module has no place for {_some(result.unexpected_keys)}"] * bool(result.unexpected_keys)
    if problems:
        cure = "Build the module that was saved, with the settings it was trained with."
        first = next(iter(expected), "")
        for prefix in (key.removesuffix(first) for key in weights if key.endswith(f".{first}")):
            if place and all(prefix + key in weights for key in expected):
                inner = f"{place}.{prefix}".strip(".")
                cure = f"Its keys are there after {prefix!r}. Build the module around it, or give --weights {inner}"
        raise SlotlensError(f"The keys of {source} do not match {owner}: {'; and '.join(problems)}. {cure}")


def weights_digest(*tables: Weights) -> str:
    hashed = hashlib.sha256()
    for table in tables:
        for name, tensor in sorted(table.items()):
            if isinstance(tensor, Tensor):
                hashed.update(name.encode() + tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    return hashed.hexdigest()


def _tables(value: Any, place: tuple[str, ...]) -> Iterator[tuple[str, Weights]]:
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if not isinstance(value, Mapping) or len(place) > DEEPEST or not all(isinstance(key, str) for key in value):
        return
    inner = [found for key, child in value.items() for found in _tables(child, (*place, key))]
    tensors = [child for child in value.values() if isinstance(child, Tensor)]
    # Callbacks and schedulers keep single numbers as tensors, and trainers a random state beside the weights.
    if not inner and 2 * len(tensors) > len(value) and any(tensor.numel() > 1 for tensor in tensors):
        yield ".".join(place) or TOP, value
    yield from inner


def _renamings(weights: Weights, expected: Collection[str]) -> Iterator[Weights]:
    """With wrappers taken off the start of the file's keys, and the module's own put on. The least change first."""
    yield weights
    for removed, added in product(_wrappers(weights), _wrappers(expected)):
        renamed = {added + key.removeprefix(removed): value for key, value in weights.items()}
        if len(renamed) == len(weights):
            yield renamed


def _wrappers(keys: Collection[str]) -> list[str]:
    chains = ("".join(chain) for depth in range(DEEPEST + 1) for chain in product(WRAPPERS, repeat=depth))
    return [chain for chain in chains if any(key.startswith(chain) for key in keys)]


def _memory(value: Any) -> tuple[int, torch.Size] | None:
    return (value.data_ptr(), value.shape) if isinstance(value, Tensor) and value.numel() else None


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:SHOWN_KEYS]) + (f" and {len(keys) - SHOWN_KEYS} more" if len(keys) > SHOWN_KEYS else "")
