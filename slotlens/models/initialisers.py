"""Where the slots start."""

import math
from typing import Literal

import torch
from torch import Tensor, nn


class GaussianStart(nn.Module):
    """start = mu + sigma * noise, with one learned mu and sigma for all slots."""

    def __init__(self, width: int, initialisation: Literal["xavier", "unit"]) -> None:
        super().__init__()
        self.mu = nn.Parameter(torch.zeros(width))
        self.log_sigma = nn.Parameter(torch.zeros(width))
        if initialisation == "xavier":
            limit = math.sqrt(6 / (1 + width))
            nn.init.uniform_(self.mu, -limit, limit)
            nn.init.uniform_(self.log_sigma, -limit, limit)

    def forward(self, noise: Tensor) -> Tensor:
        """Standard normal (images, slots, width) to slots of the same shape."""
        return self.mu + self.log_sigma.exp() * noise
