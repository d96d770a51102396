"""A user's module that runs in this process, and can be trained as well as extracted.

To extract a model is to run it on images and store each `Observation`: its slots, and any masks, attention, gates and
reconstruction. An `Interface` names the user's functions: `build` makes the module, and an optional `adapter` calls it.
`CustomSettings` adds what training needs, such as the loss and the decoder's path. The base class gives the `reader`,
which finds those tensors among the module's outputs. `noise` only seeds the module, which draws its own.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self

from torch import Tensor, nn

from slotlens._utils.user_code import CodeHashes, catch_user_errors, hash_code, load_function
from slotlens.errors import SlotlensError, suggest
from slotlens.interop.interface import CustomSettings, Interface
from slotlens.interop.portable.observation import Observation
from slotlens.interop.portable.running import build_at_another_seed, build_module, call_module, observe_module
from slotlens.interop.portable.slot_module import set_count_attributes
from slotlens.interop.portable.torch_utils import global_seed
from slotlens.interop.portable.weights import LoadResult, Weights, load_strictly, load_trained
from slotlens.models.base import Decoded, StepOutput
from slotlens.models.external.base import RunnableModel, seed_from_noise


def hash_model_code(build: str, *others: str | None, built: nn.Module | None = None) -> CodeHashes:
    """Hash the code of the functions, and that of the layers, which a registry may choose without an import.

    `build` and `others` are `file.py:function` references. A module that is `built` already spares building one.
    """
    references = [build, *filter(None, others)]

    def modules_of_layers() -> set[str]:
        for reference in references:
            load_function(reference)
        with global_seed(0):
            module = build_module(build) if built is None else built
        return {base.__module__ for layer in module.modules() for base in type(layer).__mro__}

    return hash_code(references, modules_of_layers)


class LocalModel(RunnableModel):
    """A user's module in this process. It is built from the interface, unless `module` is given."""

    def __init__(self, interface: Interface, module: nn.Module | None = None) -> None:
        super().__init__(interface)
        self.module = build_module(interface.build) if module is None else module
        self._adapter = load_function(interface.adapter) if interface.adapter else None

    @property
    def network(self) -> nn.Module:
        return self.module

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.train()  # the mode that they were saved in: some layers hold other weights in evaluation mode
        load_strictly(self.module, weights, "the checkpoint")

    def load_trained(self, weights: Weights, source: str, location: str) -> LoadResult:
        rebuild = partial(build_at_another_seed, self.interface.build)
        return load_trained(self.module, weights, source, location, rebuild)

    def code_hashes(self) -> CodeHashes:
        return hash_model_code(self.interface.build, self.interface.adapter, built=self.module)

    def set_attributes(self, setting: str, value: int) -> list[str]:
        return set_count_attributes(self.module, self.slot_module_path, setting, value)

    @property
    def mixes_images(self) -> bool:
        """Whether an image's output may depend on the rest of its batch, which only the user can rule out."""
        return not (isinstance(self.interface, CustomSettings) and self.interface.independent_images)

    def run(self, images: Tensor, seed: int | None) -> Observation:
        return observe_module(self.module, self._adapter, self.reader, images, seed)

    def training_step(self, images: Tensor, noise: Tensor, progress: float | Tensor = 1) -> StepOutput:
        inputs, output = call_module(self.module, self._adapter, images, self.input_range, seed_from_noise(noise))
        with catch_user_errors("The loss function", "It is called as loss(output, images)."):
            loss = self._loss(output, inputs)
        terms = dict(loss) if isinstance(loss, Mapping) else {"loss": loss}
        if not terms or not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise SlotlensError("The loss function must return a tensor of one number, or a dict of such terms to add.")
        losses = {str(name): term.float().reshape(()) for name, term in terms.items()}
        return StepOutput(losses, Decoded(self.reader.read_reconstruction(output, inputs)))

    def redraw(self, other: Self, images: Tensor, noise: Tensor, slots: Tensor | None = None) -> Decoded:
        """Run the whole module again with the same noise, since only its owner knows how to call the decoder."""
        with self._with_decoders_of(other):
            return self.forward(images, noise)[1]

    def decoders(self) -> list[nn.Module]:
        return [self.module.get_submodule(path) for path in self._decoder_paths]

    @cached_property
    def _decoder_paths(self) -> list[str]:
        named = self.interface.decoder if isinstance(self.interface, CustomSettings) else None
        paths = [path.strip() for path in named.split(",")] if named else []
        known = [path for path, _ in self.module.named_modules() if path]
        for path in paths:
            if path not in known:
                shallow = [other for other in known if other.count(".") <= path.count(".")]
                raise SlotlensError(f"model.custom.decoder: there is no module {path!r}. {suggest(path, shallow)}")
        return paths

    @cached_property
    def _loss(self) -> Callable[..., Any]:
        assert isinstance(self.interface, CustomSettings)
        return load_function(self.interface.loss)

    @contextmanager
    def _with_decoders_of(self, other: Self) -> Iterator[None]:
        """Use the other model's decoder in place of this one's, inside the block."""
        originals = self.decoders()
        try:
            for path, decoder in zip(self._decoder_paths, other.decoders(), strict=True):
                self.module.set_submodule(path, decoder)
            yield
        finally:
            for path, decoder in zip(self._decoder_paths, originals, strict=True):
                self.module.set_submodule(path, decoder)
