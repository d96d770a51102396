"""A plug-in with a measure, an update rule and a strategy. `study.toml` compares them with the built-in ones."""

import numpy as np
import torch
from torch import nn

import slotlens


def norm(slot_set):
    """Return each slot's length."""
    return np.linalg.norm(slot_set.slots, axis=1)


class LstmUpdate(nn.Module):
    """An LSTM takes the GRU's place. Its cell state lasts through the iterations on one image."""

    def __init__(self, width, forget_bias=1.0):
        super().__init__()
        self.gates = nn.Linear(2 * width, 4 * width)
        self.forget_bias = forget_bias

    def forward(self, updates, slots, state):
        write, forget, candidate, show = self.gates(torch.cat([updates, slots], dim=1)).chunk(4, dim=1)
        kept = torch.sigmoid(forget + self.forget_bias)
        state = kept * (slots if state is None else state) + write.sigmoid() * candidate.tanh()
        # Like the GRU's z, the gate is near 0 for a unit that keeps its value.
        return {"slots": show.sigmoid() * state.tanh(), "state": state, "gate": 1 - kept}


def anchor(context, weight):
    """Learn the task, with the loss weight * sum((theta - theta at the end of the last task)^2) added."""
    earlier = context.earlier_model(context.task - 1)
    pairs = list(zip(context.model.parameters(), earlier.parameters(), strict=True))

    def pull(images, noise, output):
        return weight * sum((now - then).square().sum() for now, then in pairs)

    return context.whole_model(context.training_images(context.task), penalty=pull)


PLUGIN = slotlens.Plugin(
    measures={"norm": slotlens.Measure(norm, label="Slot norm", range=(0, np.inf))},
    updates={"lstm": LstmUpdate},
    strategies={"anchor": slotlens.Strategy([anchor], label="L2 anchor", settings={"weight": 0.01})},
)
