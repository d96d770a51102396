"""A model with a known right answer: each of its slots takes the pixels of one colour."""

import torch
from torch import nn

import slotlens


class ByColour(nn.Module):
    def __init__(self):
        super().__init__()
        self.colours = nn.Parameter(torch.tensor([[0.35, 0.35, 0.35], [0, 0, 1], [1, 0, 0], [0, 1, 0]]))

    def forward(self, images):
        masks = (-50 * (images[:, None] - self.colours[..., None, None]).square().sum(dim=2)).softmax(dim=1)
        slots = torch.cat([self.colours.expand(len(images), -1, -1), masks.mean(dim=(2, 3))[..., None]], dim=2)
        return slotlens.Output(
            slots=slots, masks=masks, reconstruction=torch.einsum("bkhw,kc->bchw", masks, self.colours)
        )


class ByImage(nn.Module):
    """All slots of an image are nearly one vector, which says nothing but which image it is."""

    def forward(self, images):
        return slotlens.Output(slots=images[:, None, 0, 0] - 0.5 + 0.001 * images[:, 1, :6])
