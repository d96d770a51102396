"""The value ranges in which models take and give images."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # the commands read `Range`, and must start without torch
    from torch import Tensor

Range = Literal["unit", "signed", "imagenet", "byte"]
# (value in [0, 1] - offset) / scale, by channel.
RANGES: dict[Range, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "unit": ((0,), (1,)),
    "signed": ((0.5,), (0.5,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "byte": ((0,), (1 / 255,)),
}


def from_unit(images: Tensor, to: Range) -> Tensor:
    offset, scale = (images.new_tensor(values)[:, None, None] for values in RANGES[to])
    return (images - offset) / scale


def to_unit(images: Tensor, source: Range) -> Tensor:
    offset, scale = (images.new_tensor(values)[:, None, None] for values in RANGES[source])
    return images * scale + offset


def better_range(reconstruction: Tensor, images: Tensor, assumed: Range) -> Range | None:
    """Return a range in which the reconstruction has under half the MSE that it has in `assumed`, if there is one."""
    raw = from_unit(reconstruction, assumed)
    errors = {each: (to_unit(raw, each) - images).square().mean().item() for each in RANGES}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < errors[assumed] / 2 else None
