"""Slots and update gates from any module, by forward hooks."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from slotlens.errors import SlotlensError
from slotlens.interop.discovery import HOW_TO_NAME, ROOT, Gru, find_slot_module, grus_in
from slotlens.interop.gates import update_gate
from slotlens.interop.tensors import by_name, distinct, named_tensors, with_shapes

SLOT_NAMES = ("slots", "representation")
FORWARD_SKIPS_HOOKS = "Call modules themselves, as in `module(x)`: `module.forward(x)` skips hooks."


class Recording:
    """What the slot module computed, over all of its calls in order, as float32 tensors on the CPU."""

    def __init__(self, listener: "Listener") -> None:
        self._listener = listener

    @property
    def slots(self) -> Tensor:
        """(images, slots, width): the slot module's output."""
        return self._join(self._listener.slots)

    @property
    def update_gate(self) -> Tensor | None:
        """(images, slots, iterations, width): the paper's z, the new candidate's share. None without a GRU."""
        return self._join(self._listener.gates) if self._listener.grus else None

    def _join(self, calls: list[Tensor]) -> Tensor:
        listener = self._listener
        if not calls and listener.iterations:
            raise SlotlensError(
                f"The GRU ran, but the hook on its slot module ({listener.path}) never fired. {FORWARD_SKIPS_HOOKS} "
                f"Or name the module that is called {HOW_TO_NAME}."
            )
        if not calls:
            raise SlotlensError(
                f"Nothing was recorded: the hook on the slot module ({listener.path}) never fired. Run the model "
                f"inside the `with` block. {FORWARD_SKIPS_HOOKS}"
            )
        if len({call.shape[1:] for call in calls}) > 1:
            raise SlotlensError(
                "The calls differ in their number of slots or iterations. Record each in its own `with` block."
            )
        return torch.cat(calls)


class Listener:
    """The hooks of one recording. A `deaf` one ignores the slot module's output, and is handed one through `take`."""

    def __init__(self, model: nn.Module, module: str | None, slots: str | None, deaf: bool = False) -> None:
        self.deaf = deaf
        self.path, self._slot_module = find_slot_module(model, module)
        self._model, self._is_named, self.slots_name = model, module is not None, slots
        self.grus = grus_in(self._slot_module)
        self.slots: list[Tensor] = []
        self.gates: list[Tensor] = []
        self.iterations: list[Tensor] = []
        self.output: Any = None
        """Of the slot module's latest call."""
        self._calls_before = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            # A compiled module ignores hooks that were added after it was traced.
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            # Replicas would call the hooks from several threads, in any order.
            for wrapper in self._model.modules():
                if isinstance(wrapper, nn.DataParallel):
                    stack.callback(setattr, wrapper, "device_ids", wrapper.device_ids)
                    wrapper.device_ids = wrapper.device_ids[:1]
            stack.enter_context(self._model.register_forward_pre_hook(self._on_model_start))
            stack.enter_context(self._slot_module.register_forward_pre_hook(self._on_start))
            for gru in self.grus.values():
                stack.enter_context(gru.register_forward_hook(self._on_gru, with_kwargs=True))
            if not self.deaf:
                stack.enter_context(self._slot_module.register_forward_hook(self._on_end))
            stack.enter_context(self._model.register_forward_hook(self._on_model_end))
            yield

    def _on_model_start(self, model: nn.Module, arguments: tuple) -> None:
        self._calls_before = len(self.slots)

    def _on_model_end(self, model: nn.Module, arguments: tuple, output: Any) -> None:
        calls = len(self.slots) - self._calls_before
        if calls > 1 and not self._is_named:
            raise SlotlensError(
                f"{self.path} ran {calls} times in one call of the model. If it is one iteration, name the module "
                f"around it ({self.path.rpartition('.')[0] or ROOT}) {HOW_TO_NAME}. If each call is a frame, name "
                f"{self.path} itself."
            )

    def _on_start(self, module: nn.Module, arguments: tuple) -> None:
        self.iterations = []

    def _on_gru(self, gru: Gru, arguments: tuple, keywords: dict[str, Any], output: Any) -> None:
        given = dict(zip(("input", "hx"), arguments, strict=False)) | keywords
        self.iterations.append(update_gate(gru, given["input"], given.get("hx"), output))

    def _on_end(self, module: nn.Module, arguments: tuple, output: Any) -> None:
        if self.grus and not self.iterations:
            raise SlotlensError(
                f"{type(module).__name__} ran, but the hook on its GRU never fired. {FORWARD_SKIPS_HOOKS}"
            )
        self.take(output, type(module).__name__)

    def take(self, output: Any, owner: str) -> None:
        self.output = output
        self.slots_name, slots = self._find_slots(dict(named_tensors(output, "output")), owner)
        self.slots.append(slots.detach().to("cpu", torch.float32, copy=True))
        if self.grus:
            own = [gate for gate in self.iterations if _fits(slots, gate)]
            self.gates.append(torch.stack(own, dim=1).unflatten(0, slots.shape[:2]).cpu())

    def _find_slots(self, tensors: dict[str, Tensor], owner: str) -> tuple[str, Tensor]:
        """The one tensor shaped like the GRU's state; among several, the one with a name that says so."""
        fitting = {
            name: tensor
            for name, tensor in tensors.items()
            if tensor.ndim == 3 and (not self.grus or any(_fits(tensor, gate) for gate in self.iterations))
        }
        if self.slots_name is not None:
            if (chosen := by_name(fitting, self.slots_name)) is not None:
                return self.slots_name, chosen
            cause = f"{self.slots_name!r} names no output of {owner} that can be its slots."
        else:
            named = {name: tensor for name, tensor in fitting.items() if name.rpartition(".")[2] in SLOT_NAMES}
            if len(candidates := distinct(named or fitting)) == 1:
                return next(iter(candidates.items()))
            cause = f"Cannot tell which output of {owner} holds the slots."
        if fitting:
            raise SlotlensError(f"{cause} Choose with --slots, or `slots=` in Python, from: {with_shapes(fitting)}.")
        raise SlotlensError(
            f"{cause} It returns {with_shapes(tensors)}, and slots are (images, slots, width). Name the module that "
            f"returns them {HOW_TO_NAME}."
        )


@contextmanager
def record(model: nn.Module, module: str | None = None, slots: str | None = None) -> Iterator[Recording]:
    """Record the slots and GRU update gates of every call to `model` inside the block. The hooks go when it ends.

    The slot module is the parent of the model's GRU, or else the one at the path `module`. Where it returns several
    tensors that could be the slots, `slots` names one, as in `output.0`.
    """
    listener = Listener(model, module, slots)
    with listener.listening():
        yield Recording(listener)


def _fits(slots: Tensor, gate: Tensor) -> bool:
    return (slots.shape[0] * slots.shape[1], slots.shape[2]) == gate.shape
