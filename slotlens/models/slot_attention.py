"""Slot Attention (Locatello et al., 2020)."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from slotlens.models.base import Grouping
from slotlens.settings import Settings

EPSILON = 1e-8
Update = Literal["gru", "replace", "add"]


class SlotSettings(Settings):
    count: int = Field(default=4, ge=2, le=64)
    width: int = Field(default=64, ge=2, le=2048)
    iterations: int = Field(default=3, gt=0, le=64)
    mlp_width: int = Field(default=128, gt=0, le=8192)
    start: Literal["xavier", "unit"] = "xavier"
    """The first values of the Gaussian start's mu and log sigma: Xavier-uniform, or both zero."""


class SlotAttention(nn.Module):
    """Slots compete for features, and a GRU updates each slot with what it won.

    In the ablations, what a slot won replaces it, or is added to it.

    With `tracked_iterations`, only that many last iterations are differentiated, and their gradient passes
    straight through to the start. The output does not depend on it.
    """

    def __init__(
        self, settings: SlotSettings, feature_width: int, tracked_iterations: int | None = None, update: Update = "gru"
    ) -> None:
        super().__init__()
        width = settings.width
        self.iterations = settings.iterations
        self.tracked_iterations = min(tracked_iterations or self.iterations, self.iterations)
        self.feature_norm = nn.LayerNorm(feature_width)
        self.slot_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(feature_width, width, bias=False)
        self.value = nn.Linear(feature_width, width, bias=False)
        self.update = update
        if update == "gru":
            self.gru = nn.GRUCell(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, settings.mlp_width), nn.ReLU(), nn.Linear(settings.mlp_width, width)
        )

    def forward(self, features: Tensor, start: Tensor) -> Grouping:
        """Features (images, positions, channels) and a start (images, slots, width) to final slots."""
        features = self.feature_norm(features)
        slots = start
        if self.tracked_iterations < self.iterations:
            with torch.no_grad():
                for _ in range(self.iterations - self.tracked_iterations):
                    slots = self.step(features, slots).slots
            slots = slots + (start - start.detach())
        for _ in range(self.tracked_iterations - 1):
            slots = self.step(features, slots).slots
        return self.step(features, slots)

    def step(self, features: Tensor, slots: Tensor) -> Grouping:
        """attention = softmax over slots of q k / sqrt(width); update = its weighted mean of v."""
        # The key and value maps are linear, so they act on the few slots instead of the many positions.
        queries = self.query(self.slot_norm(slots)) @ self.key.weight / slots.shape[-1] ** 0.5
        logits = queries @ features.transpose(1, 2)
        attention = logits.softmax(dim=1)
        weights = attention + EPSILON
        updates = self.value(weights @ features / weights.sum(dim=2, keepdim=True))
        if self.update == "gru":
            slots = self.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
        else:
            slots = slots + updates if self.update == "add" else updates
        return Grouping(slots + self.mlp(slots), attention, logits)
