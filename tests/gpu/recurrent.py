"""A user's module and plug-in with `nn.GRU`, which cuDNN runs, wherever a strategy may take a gradient through it."""

from torch import nn

import slotlens
from tests.interop.strangers import WIDTH, Trainable


class OneStep(nn.Module):
    """An `nn.GRU` that is called like a cell."""

    def __init__(self, width):
        super().__init__()
        self.gru = nn.GRU(width, width)

    def forward(self, updates, slots):
        return self.gru(updates[None], slots[None].contiguous())[0][0]


class AcrossSlots(nn.GRU):
    def forward(self, slots):
        return super().forward(slots)[0]


def build():
    """It has one GRU that updates the slots, one in its decoder, and one between the decoder's two parts."""
    model = Trainable()
    model.grouper.gru = OneStep(WIDTH)
    model.position = nn.Sequential(*(AcrossSlots(WIDTH, WIDTH, batch_first=True) for _ in range(2)))
    return model


PLUGIN = slotlens.Plugin(updates={"one-step": OneStep})
