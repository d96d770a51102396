"""Muon (Jordan et al., 2024).

torch's own needs release 2.9, takes no convolutions, and computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Sequence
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
            weights = [each for each in group["params"] if each.ndim > 1 and each.grad is not None]
            updates = orthogonalised([self._nesterov_momentum(each).flatten(1) for each in weights])
            for weight, update in zip(weights, updates, strict=True):
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * self.scale * max(update.shape) ** 0.5)
                weight.grad = None  # so that Adam passes over it
        super().step()

    def _nesterov_momentum(self, weight: Tensor) -> Tensor:
        state, gradient = self.state[weight], weight.grad
        assert gradient is not None
        if not state:
            # Adam expects a step count in every state that it loads.
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Return roughly U V' for each matrix M = U S V', as (M M')^(-1/2) M.

    The iteration runs on the smaller of M M' and M' M, and on all of one size at once.
    """
    wide = [each.T if len(each) > each.shape[1] else each for each in matrices]
    roots: dict[int, Tensor] = {}
    for size in {len(each) for each in wide}:
        places = [place for place, each in enumerate(wide) if len(each) == size]
        grams = torch.stack([wide[place] @ wide[place].T for place in places])
        roots.update(zip(places, _inverse_roots(grams), strict=True))
    return [
        each @ roots[place].T if len(each) > each.shape[1] else roots[place] @ each
        for place, each in enumerate(matrices)
    ]


def _inverse_roots(grams: Tensor) -> Tensor:
    """Return roughly G^(-1/2) for each G = M M' of (count, size, size), by a Newton-Schulz iteration.

    A round multiplies M by P = a I + b G + c G^2, which takes G to P G P.
    """
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-24
    grams, identity = grams / squared_norms, torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)

    def polynomial(grams: Tensor) -> Tensor:
        first, third, fifth = QUINTIC
        return torch.baddbmm(grams, grams, grams, beta=third, alpha=fifth).add_(identity, alpha=first)

    roots = factors = polynomial(grams)
    for _ in range(ROUNDS - 1):
        grams = factors @ grams @ factors.mT
        factors = polynomial(grams)
        roots = factors @ roots
    return roots / squared_norms.sqrt()
