"""Where and how a model runs: device, precision, memory layout and chunk size."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from slotlens.errors import SlotlensError
from slotlens.interop.portable.torch_utils import full_precision
from slotlens.settings import Settings

# About eight 64 px images: their activations stay in a CPU's cache.
CPU_CHUNK_PIXELS = 8 * 64 * 64
GPU_CHUNK_PIXELS = 32 * CPU_CHUNK_PIXELS
MAX_HOST_RESIDENT_BYTES = 2**31
MAX_PINNED_BYTES = 2**27

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class RuntimeSettings(Settings):
    """The `[runtime]` table of a recipe."""

    device: str = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on CUDA from Ampere on and on CPUs with AVX-512 BF16, and float32 elsewhere."""
    chunk: NonNegativeInt = 0
    """The number of images in a forward pass. Gradients accumulate over the batch. 0 chooses by device."""
    compile: bool = False
    """Pass the losses through `torch.compile`, with CUDA graphs where a batch goes through whole."""


@dataclass(frozen=True)
class Runtime:
    """`RuntimeSettings` with every `auto` resolved for this machine, and this process's part in a torchrun job."""

    device: torch.device
    precision: Literal["float32", "bfloat16"]
    chunk: int
    """The number of images in a forward pass."""
    rank: int = 0
    processes: int = 1
    compile: bool = False

    @classmethod
    def choose(cls, settings: RuntimeSettings, image_size: int) -> "Runtime":
        device = find_device(settings.device)
        precision = settings.precision
        if precision == "auto":
            precision = "bfloat16" if has_bfloat16(device) else "float32"
        chunk_pixels = CPU_CHUNK_PIXELS if device.type == "cpu" else GPU_CHUNK_PIXELS
        # A power of two divides the usual batch sizes, and so leaves no short pass at the cost of a whole one.
        chunk = settings.chunk or 2 ** max(0, round(math.log2(chunk_pixels / image_size**2)))
        return cls(device, precision, chunk, compile=settings.compile)

    def arithmetic(self) -> AbstractContextManager:
        """Keep a float32 run in float32, backward passes included. By default, cuDNN would round to TF32."""
        return full_precision() if self.precision == "float32" else nullcontext()

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.precision == "bfloat16")

    def to_device(self, model: ModuleT) -> ModuleT:
        """Move the model to the device, in the channels-last layout if it asks for that."""
        if not getattr(model, "channels_last", False):
            return model.to(self.device)
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def upload(self, array: np.ndarray) -> Tensor:
        """Return the array as a tensor on the device. On the CPU the two may share memory."""
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self.device.type == "cuda" and array.nbytes <= MAX_PINNED_BYTES:
            # From ordinary memory, a copy would first wait for all work on the GPU.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def keep_resident(self, tensor: Tensor) -> Tensor:
        """Mark a tensor that compiled steps only read, or a CUDA graph would copy all of it at each step."""
        if self.compile:
            torch._dynamo.mark_static_address(tensor, guard=False)
        return tensor

    @property
    def max_resident_bytes(self) -> int:
        """The bytes that one array may take on the device for a whole phase."""
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0] // 4  # of what is free: others may share the GPU
        return MAX_HOST_RESIDENT_BYTES


@contextmanager
def flush_subnormals() -> Iterator[None]:
    """Round numbers under 1e-38 to 0 on the CPU. Sharp masks give such gradients, which are slow on Intel's CPUs."""
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


def allow_rnn_backward_in_eval(model: ModuleT) -> ModuleT:
    """Patch the model's recurrent layers on a CUDA device so that gradients pass in evaluation mode. Return the model.

    cuDNN refuses such gradients through an `nn.GRU` or `nn.LSTM`, so those layers run without it then. Strategies do
    take them: EWC of an earlier model, LwF through its decoder, and DPR through frozen layers.
    """
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase) and next(layer.parameters()).is_cuda:
            layer.forward = partial(_rnn_forward, layer, layer.forward)
    return model


def _rnn_forward(layer: nn.RNNBase, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # cudnn.flags would also reset the caller's other switches, such as TF32.
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = was_enabled and (layer.training or not torch.is_grad_enabled())
    try:
        return forward(*args, **kwargs)
    finally:
        torch.backends.cudnn.enabled = was_enabled


def as_input(pixels: Tensor) -> Tensor:
    """Convert uint8 (images, height, width, 3) to channels-last float (images, 3, height, width) in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).to(torch.get_default_dtype(), copy=True).div_(255)


def as_pixels(images: Tensor) -> Tensor:
    """Convert float (images, 3, height, width) to uint8 (images, height, width, 3), clipping to [0, 1]."""
    return (images.clamp(0, 1) * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def available_devices() -> list[str]:
    """Return the names of this machine's devices, fastest first."""
    devices = []
    if torch.cuda.is_available():
        devices += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return [*devices, "cpu"]


def find_device(name: str) -> torch.device:
    """Resolve `auto`, `cuda` or a full name to a device that this machine has."""
    available = available_devices()
    resolved = {"auto": available[0], "cuda": "cuda:0"}.get(name, name)
    if resolved not in available:
        raise SlotlensError(f"This machine has no device {name!r}. Choose from: auto, {', '.join(available)}.")
    return torch.device(resolved)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware computes in bfloat16. Emulating it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # torch has no public test for this in every supported release.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
