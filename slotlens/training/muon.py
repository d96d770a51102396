"""Muon (Jordan et al., 2024).

torch's own needs release 2.9, takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
# Their quintic, which takes every singular value in (0, 1] to near 1 within five rounds.
QUINTIC = (3.4445, -4.775, 2.0315)
ROUNDS = 5


class Muon(torch.optim.Adam):
    """Vectors take Adam's step. A matrix or kernel, as W (rows, columns), takes the step

    W -= rate * scale * sqrt(max(rows, columns)) * orthogonalised(Nesterov momentum),

    whose entries have a root mean square of about rate * scale.
    """

    def __init__(self, groups: list[dict[str, Any]], scale: float, **adam: Any) -> None:
        super().__init__(groups, **adam)
        self.scale = scale

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.ndim > 1 and weight.grad is not None:
                    self._step_matrix(weight, weight.grad, group["lr"])
                    weight.grad = None  # so that Adam passes over it
        super().step()

    def _step_matrix(self, weight: Tensor, gradient: Tensor, rate: float) -> None:
        state = self.state[weight]
        if not state:
            # Adam expects a step count in every state that it loads.
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        update = orthogonalised(gradient.lerp(momentum, MOMENTUM).flatten(1))
        weight.sub_(update.reshape(weight.shape), alpha=rate * self.scale * max(update.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return roughly U V' for a matrix U S V', by a Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
