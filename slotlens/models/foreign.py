"""A user's module behind the interface of slotlens's own models."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from slotlens.errors import SlotlensError, suggest
from slotlens.interop.discovery import ROOT, grus_in
from slotlens.interop.interface import CustomSettings, Interface, Output
from slotlens.interop.noise import global_seed
from slotlens.interop.outputs import (
    NONE,
    find_masks,
    find_masks_by_head,
    find_reconstructions,
    named_masks,
    named_reconstruction,
    only,
    unread_maps,
)
from slotlens.interop.ranges import Range, better_range, from_unit, to_unit
from slotlens.interop.recording import UNTRACED, SlotHooks
from slotlens.interop.slot_reading import in_order, read_slots
from slotlens.interop.tensors import named_tensors, same, with_shapes
from slotlens.interop.weights import load_strictly
from slotlens.models.base import Decoded, Grouping, Model, Observation, StepOutput, resized
from slotlens.progress import note
from slotlens.user_code import hash_files, load_function, users_code

CALL_CURE = (
    "slotlens calls model(images) with images of shape (images, 3, height, width). Check --size; "
    "for any other call, give an --adapter."
)
GATES_LEFT_OUT = f"{UNTRACED} They are left out, and so are the measures of slow modes."
_BUILT: WeakValueDictionary[int, nn.Parameter] = WeakValueDictionary()


def build_module(reference: str) -> nn.Module:
    build = load_function(reference)
    with users_code(f"Calling {reference}", "It must take no arguments, and return your module."):
        module = build()
    if not isinstance(module, nn.Module):
        raise SlotlensError(f"{reference} returned a {type(module).__name__}. It must return a torch.nn.Module.")
    # Controls, teachers and buffers each load other weights into a module of their own.
    if any(_BUILT.get(id(parameter)) is parameter for parameter in module.parameters()):
        raise SlotlensError(
            f"{reference} returned the same weights twice, and slotlens needs separate modules. Construct the module "
            "inside the function, or return copy.deepcopy of it."
        )
    _BUILT.update({id(parameter): parameter for parameter in module.parameters() if parameter.requires_grad})
    return module


def source_hash(build: str, *others: str | None, built: nn.Module | None = None) -> str:
    """A hash of the functions' source, and of that of the layers, which a registry may choose without an import."""
    references = [build, *filter(None, others)]

    def modules_of_layers() -> set[str]:
        for reference in references:
            load_function(reference)
        with global_seed(0):
            module = build_module(build) if built is None else built
        return {kind.__module__ for layer in module.modules() for kind in type(layer).__mro__}

    return hash_files(references, modules_of_layers)


def module_at_another_seed(interface: Interface) -> nn.Module:
    """Whatever this shares with a module built from any run's seed is not drawn at random."""
    with global_seed(2**32):
        return build_module(interface.build)


class ForeignModel(Model):
    """The module draws its noise from the global generators, which each call seeds from the first image's noise."""

    noise_shape = (2,)
    input_range: Range
    channels_last = False  # other people's code calls .view() on maps

    def __init__(self, interface: Interface, module: nn.Module | None = None) -> None:
        super().__init__()
        self.interface, self.module = interface, build_module(interface.build) if module is None else module
        self._adapter = load_function(interface.adapter) if interface.adapter else lambda module, given: module(given)
        self.names = {kind: getattr(interface, kind) for kind in ("slots", "masks", "attention", "reconstruction")}
        """Which output is which. The first call settles those that the user left open."""
        self.input_range, self.slot_module_path = interface.input_range, interface.slot_module
        self._by_head: set[str] = set()
        self._takes_pairs = True

    @property
    def network(self) -> nn.Module:
        return self.module

    @property
    def slots_output(self) -> str | None:
        return self.interface.slots

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.train()  # the mode that they were saved in: some layers hold other weights in evaluation mode
        load_strictly(self.module, weights, "the checkpoint")

    def read_like(self, trained: Self) -> None:
        self.names, self.doubts = trained.names, dict(trained.doubts)

    def first_look(self, name: str, observed: Observation, images: Tensor) -> None:
        reconstruction = observed.decoded.reconstruction
        if reconstruction is not None and (doubt := self.range_doubt(reconstruction, images)):
            self.names["reconstruction"] = NONE
            self.doubts["reconstruction"] = (
                f"MSE is left out, because {doubt}. State its range with --output-range, or correct --input-range."
            )
        note(f"{name}: {self._reading(observed.grouping.slots, observed.update_gate)}")

    @property
    def mixes_images(self) -> bool:
        return not (isinstance(self.interface, CustomSettings) and self.interface.independent_images)

    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Grouping, Decoded]:
        return self.observe(images, noise)[:2]

    def observe(self, images: Tensor, noise: Tensor | None = None) -> Observation:
        """A batch of one is scored as two copies, since a squeeze() in the module would take its first axis away."""
        if len(images) > 1 or noise is None or self.training or not self._takes_pairs:
            return self._observe(images, noise)
        try:
            grouping, decoded, gates = self._observe(torch.cat([images, images]), noise)
        except SlotlensError:
            self._takes_pairs = False  # a module may be written for single images
            return self._observe(images, noise)
        return Observation(Grouping(*map(_first, grouping)), Decoded(*map(_first, decoded)), _first(gates))

    def _observe(self, images: Tensor, noise: Tensor | None) -> Observation:
        hooks, returned = self._hooks(), list[Any]()
        hooks.on_output = returned.append
        with hooks.attached():
            given, output = self._call(images, noise)
        if hooks.ignores_output:
            has_slots = isinstance(output, Output) and output.slots is not None
            hooks.take(Output(slots=output.slots) if has_slots else output, type(self.module).__name__)
        is_named = self.interface.slot_module is not None
        slots, gates, own_output, order = read_slots(hooks, returned, output, len(images), is_named)
        slots, self.names["slots"] = slots.to(images.device), hooks.slots_name
        if hooks.grus and gates is None:
            self.doubts["gates"] = GATES_LEFT_OUT
        tensors = dict(named_tensors(output, "output"))
        inner = {} if hooks.path == ROOT else dict(named_tensors(own_output, "slot_module"))
        self._settle_masks(output, tensors, inner, slots, given, None if gates is None else gates.shape[2])

        def maps(name: str) -> Tensor | None:
            if name == NONE:
                return None
            found = named_masks(tensors | inner, name, slots, given)
            return in_order(found, order) if name in inner else found

        masks, attention = maps(self.names["masks"]), maps(self.names["attention"])
        size = images.shape[2:]
        grouping = Grouping(slots, None if attention is None else resized(attention, size).flatten(2))
        decoded = Decoded(self._reconstruction(output, given), None if masks is None else resized(masks, size))
        return Observation(grouping, decoded, None if "gates" in self.doubts else gates)

    def training_step(self, images: Tensor, noise: Tensor, progress: float = 1) -> StepOutput:
        given, output = self._call(images, noise)
        with users_code("The loss function", "It is called as loss(output, images)."):
            loss = self._loss(output, given)
        terms = dict(loss) if isinstance(loss, Mapping) else {"loss": loss}
        if not terms or not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise SlotlensError("The loss function must return a tensor of one number, or a dict of such terms to add.")
        losses = {str(name): term.float().reshape(()) for name, term in terms.items()}
        return StepOutput(losses, Decoded(self._reconstruction(output, given)))

    def redraw(self, other: Self, images: Tensor, noise: Tensor, slots: Tensor | None = None) -> Decoded:
        """Runs the whole module again with the same noise, since only its owner knows how to call the decoder."""
        with self._borrowing(other):
            return self.observe(images, noise).decoded

    def _reading(self, slots: Tensor, gates: Tensor | None) -> str:
        """What was found where, for the user to check."""
        path = self._hooks().path
        owner = "the model" if path == ROOT else path
        steps = "no GRU" if gates is None else f"{gates.shape[2]} GRU steps"
        if "gates" in self.doubts:
            steps = "no gates"
        names = self.names | {kind: f"{self.names[kind]}, averaged over heads" for kind in self._by_head}
        outputs = "; ".join(f"{kind}: {names[kind]}" for kind in ("masks", "attention", "reconstruction"))
        return f"{slots.shape[1]} slots of width {slots.shape[2]} from {owner}, with {steps}; {outputs}"

    def range_doubt(self, reconstruction: Tensor, images: Tensor) -> str | None:
        assumed = self.input_range
        better = None if self.interface.output_range else better_range(reconstruction, images, assumed)
        return better and f"the reconstruction fits far better read as {better} than as {assumed}, like the input"

    def decoders(self) -> list[nn.Module]:
        return [self.module.get_submodule(path) for path in self._decoder_paths]

    @cached_property
    def _decoder_paths(self) -> list[str]:
        named = self.interface.decoder if isinstance(self.interface, CustomSettings) else None
        paths = [path.strip() for path in named.split(",")] if named else []
        known = [path for path, _ in self.module.named_modules() if path]
        for path in paths:
            if path not in known:
                shallow = [each for each in known if each.count(".") <= path.count(".")]
                raise SlotlensError(f"model.custom.decoder: there is no module {path!r}. {suggest(path, shallow)}")
        return paths

    @cached_property
    def _loss(self) -> Callable[..., Any]:
        assert isinstance(self.interface, CustomSettings)
        return load_function(self.interface.loss)

    def _call(self, images: Tensor, noise: Tensor | None) -> tuple[Tensor, Any]:
        """The images as the module takes them, and its output."""
        dtype = next((each.dtype for each in self.module.parameters() if each.is_floating_point()), images.dtype)
        given = from_unit(images, self.input_range).to(dtype).contiguous()
        seed = None if noise is None else int.from_bytes(noise[0].float().cpu().numpy().tobytes()) >> 1
        with (
            nullcontext() if seed is None else global_seed(seed, images.device),
            users_code(f"Running the model on images of shape {tuple(images.shape)}", CALL_CURE),
        ):
            output = self._adapter(
                self.module, given.clone()
            )  # a copy, because some models change their input in place
        for name, value in output._asdict().items() if isinstance(output, Output) else ():
            if not isinstance(value, Tensor | None):
                raise SlotlensError(f"The adapter's Output.{name} is a {type(value).__name__}. Give a torch tensor.")
        return given, output

    def _hooks(self) -> SlotHooks:
        # Without a GRU or a path to go by, the slots are looked for in what the adapter returns.
        searches_output = self.interface.slot_module is None and not grus_in(self.module)
        interface = self.interface
        return SlotHooks(
            self.module, interface.slot_module, self.names["slots"], searches_output, bool(interface.adapter)
        )

    def _settle_masks(
        self,
        output: Any,
        tensors: dict[str, Tensor],
        inner: dict[str, Tensor],
        slots: Tensor,
        images: Tensor,
        iterations: int | None,
    ) -> None:
        """Maps that the slot module returns are its attention; other maps in the output are the decoder's masks."""
        if isinstance(output, Output):
            self.names["masks"] = self.names["masks"] or (NONE if output.masks is None else "output.masks")
            self.names["attention"] = self.names["attention"] or (
                None if output.attention is None else "output.attention"
            )
        if self.names["masks"] is not None and self.names["attention"] is not None:
            return
        attention = find_masks(inner, slots, images)
        attention_by_head = find_masks_by_head(inner, slots, images, iterations)

        def others(found: dict[str, Tensor]) -> dict[str, Tensor]:
            return {
                name: maps
                for name, maps in found.items()
                if not any(same(maps, each) for each in (attention | attention_by_head).values())
                and self.names["attention"] not in (name, name.removeprefix("output."))
            }

        masks = others(find_masks(tensors, slots, images))
        masks_by_head = others(find_masks_by_head(tensors, slots, images, iterations))
        for kind, plain, by_head in (("attention", attention, attention_by_head), ("masks", masks, masks_by_head)):
            if self.names[kind] is None and not plain and len(by_head) == 1:
                self.names[kind] = only(by_head, kind)
                self._by_head.add(kind)
            self.names[kind] = self.names[kind] or only(plain, kind)
        is_maskless = self.names["masks"] == self.names["attention"] == NONE and self.interface.masks != NONE
        if is_maskless and (unread := unread_maps(inner | tensors, slots)):
            self.doubts["masks"] = (
                f"No masks were found, so the slots have no labels. These may be masks in a layout that cannot be told "
                f"from its shape, as with class tokens or a map for each iteration: {with_shapes(unread)}. Return them "
                "as (images, slots, rows, columns) from an --adapter, in Output(masks=...)."
            )

    def _reconstruction(self, output: Any, images: Tensor) -> Tensor | None:
        tensors = dict(named_tensors(output, "output"))
        if self.names["reconstruction"] is None and isinstance(output, Output):
            self.names["reconstruction"] = NONE if output.reconstruction is None else "output.reconstruction"
        if self.names["reconstruction"] is None:
            self.names["reconstruction"] = only(find_reconstructions(tensors, images), "reconstruction")
        if self.names["reconstruction"] == NONE:
            return None
        found = named_reconstruction(tensors, self.names["reconstruction"], images)
        return to_unit(found, self.interface.output_range or self.input_range)

    @contextmanager
    def _borrowing(self, other: Self) -> Iterator[None]:
        """The other model's decoder in place of this one's."""
        own = self.decoders()
        try:
            for path, decoder in zip(self._decoder_paths, other.decoders(), strict=True):
                self.module.set_submodule(path, decoder)
            yield
        finally:
            for path, decoder in zip(self._decoder_paths, own, strict=True):
                self.module.set_submodule(path, decoder)


def _first(values: Any) -> Any:
    return None if values is None else values[:1]
