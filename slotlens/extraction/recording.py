"""Slots and update gates from any module, by forward hooks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from slotlens.errors import SlotlensError
from slotlens.extraction.gates import update_gate


class Recording:
    """What the slot module computed, over all of its calls in order, as float32 tensors on the CPU."""

    def __init__(self) -> None:
        self._slots: list[Tensor] = []
        self._gates: list[Tensor] = []
        self._iterations: list[Tensor] = []

    @property
    def slots(self) -> Tensor:
        """(images, slots, width): the slot module's output."""
        return self._join(self._slots)

    @property
    def update_gate(self) -> Tensor:
        """(images, slots, iterations, width): the paper's z, the share given to the new candidate."""
        return self._join(self._gates)

    def _on_start(self, module: nn.Module, arguments: tuple) -> None:
        self._iterations = []

    def _on_cell(self, cell: nn.GRUCell, arguments: tuple, keywords: dict[str, Any], output: Tensor) -> None:
        given = dict(zip(("input", "hx"), arguments, strict=False)) | keywords
        state = torch.zeros_like(output) if given.get("hx") is None else given["hx"]
        self._iterations.append(update_gate(cell, given["input"], state, output))

    def _on_end(self, module: nn.Module, arguments: tuple, output: Any) -> None:
        if not self._iterations:
            raise SlotlensError(
                f"{type(module).__name__} ran, but the hook on its GRU never fired. "
                "Call the cell as `gru(updates, slots)`: `gru.forward(...)` skips hooks."
            )
        gates = torch.stack(self._iterations, dim=1)
        slots = _find_slots(output, type(module).__name__, rows=gates.shape[0], width=gates.shape[2])
        self._slots.append(slots.detach().to("cpu", torch.float32, copy=True))
        self._gates.append(gates.unflatten(0, slots.shape[:2]).cpu())

    @staticmethod
    def _join(calls: list[Tensor]) -> Tensor:
        if not calls:
            raise SlotlensError(
                "Nothing was recorded: the slot module never ran. Call `model(images)` inside the `with` block, "
                "and call modules themselves, since `.forward()` skips hooks."
            )
        if len({call.shape[1:] for call in calls}) > 1:
            raise SlotlensError(
                "The calls differ in their number of slots or iterations. Record each in its own `with` block."
            )
        return torch.cat(calls)


@contextmanager
def record(model: nn.Module) -> Iterator[Recording]:
    """Record the slots and GRU update gates of every call to `model` inside the block.

    The slot module is the parent of the model's one `nn.GRUCell`. The hooks go when the block ends.
    """
    slot_module, cell = _find_slot_module(model)
    recording = Recording()
    with (
        slot_module.register_forward_pre_hook(recording._on_start),
        cell.register_forward_hook(recording._on_cell, with_kwargs=True),
        slot_module.register_forward_hook(recording._on_end),
    ):
        yield recording


def _find_slot_module(model: nn.Module) -> tuple[nn.Module, nn.GRUCell]:
    cells = {path: module for path, module in model.named_modules() if path and isinstance(module, nn.GRUCell)}
    if not cells:
        raise SlotlensError(
            f"{type(model).__name__} contains no nn.GRUCell, by which a slot module is found. "
            "Record a model that contains one."
        )
    if len(cells) > 1:
        raise SlotlensError(
            f"{type(model).__name__} contains several GRU cells: {', '.join(cells)}. "
            "Pass the slot module itself to `record`, and still call the whole model."
        )
    ((path, cell),) = cells.items()
    return model.get_submodule(path.rpartition(".")[0]), cell


def _find_slots(output: Any, owner: str, rows: int, width: int) -> Tensor:
    """The one tensor of shape (images, slots, width) in an output; among several, the one named `slots`."""
    candidates = {
        name: tensor
        for name, tensor in _tensors(output, "output")
        if tensor.ndim == 3 and tensor.shape[0] * tensor.shape[1] == rows and tensor.shape[2] == width
    }
    named = [tensor for name, tensor in candidates.items() if name.endswith(".slots")]
    if len(named) == 1:
        return named[0]
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    raise SlotlensError(
        f"Cannot tell which output of {owner} holds the slots: {', '.join(candidates) or 'none'} has the shape "
        f"(images, slots, {width}). Return them alone, or under the name `slots`."
    )


def _tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
        return
    children: Mapping[Any, Any] = {}
    if isinstance(value, Mapping):
        children = value
    elif isinstance(value, tuple | list):
        children = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif is_dataclass(value):
        children = {field.name: getattr(value, field.name) for field in fields(value)}
    for key, child in children.items():
        yield from _tensors(child, f"{name}.{key}")
