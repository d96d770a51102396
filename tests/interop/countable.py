"""A user's module that keeps its numbers of slots and iterations in attributes. It runs on torch 1.10 too."""

import torch
from torch import nn

WIDTH = 6


class Binder(nn.Module):
    def __init__(self, num_slots, iters, flaw):
        super().__init__()
        self.num_slots, self.iters, self.flaw = num_slots, iters, flaw
        self.gru = None if flaw == "no gru" else nn.GRUCell(WIDTH, WIDTH)

    def forward(self, features):
        slots = torch.randn(len(features), self.num_slots, WIDTH)
        if self.flaw == "queries":
            slots = slots + torch.eye(4, WIDTH)
        for _ in range(self.iters + (self.flaw == "extra step")):
            attention = (slots @ features.transpose(1, 2)).softmax(dim=1)
            updates = attention / attention.sum(dim=2, keepdim=True) @ features
            if self.gru is None:
                slots = slots + updates
            else:
                slots = self.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
        return slots


class Repeated(nn.Linear):
    """Its `iters` are not those of the slots."""

    def __init__(self):
        super().__init__(3, WIDTH)
        self.iters = 1

    def forward(self, pixels):
        return self.iters * super().forward(pixels)


class Model(nn.Module):
    def __init__(self, slots=4, iters=3, flaw=None):
        super().__init__()
        self.n_slots, self.other, self.binder = slots, Repeated(), Binder(slots, iters, flaw)

    def forward(self, images):
        return self.binder(self.other(images.flatten(2).transpose(1, 2))).view(len(images), self.n_slots, WIDTH)


def larger():
    return Model(7, 5)
