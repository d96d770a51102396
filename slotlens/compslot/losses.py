"""CompSLOT has two losses over the pairs of a batch. Both keep the diagonal, and are means over images."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from slotlens.errors import SlotlensError

Similarity = Literal["dot", "cosine"]


def primitive_loss(primitives: Tensor, labels: Tensor, tau: float) -> Tensor:
    """L_p = mean over i of KL(Y_i || softmax_j(tau cos(s_i, s_j))), with Y_i uniform over the images of i's class.

    `primitives` is (images, width) and `labels` (images,).
    """
    with torch.autocast(primitives.device.type, enabled=False):
        same = (labels[:, None] == labels).float()
        return _divergence(same / same.sum(dim=1, keepdim=True), tau * _cosines(primitives))


def alignment_loss(
    primitives: Tensor, logits: Tensor, tau: float, *, similarity: Similarity = "dot", target_tau: float | None = None
) -> Tensor:
    """CompSLOT's L_a pulls the similarities of a batch's logits towards those of its primitives.

    L_a = mean over i of KL(P_i || softmax_j(tau l_i . l_j / sqrt(classes))). P_i is the row cos(s_i, s_j), scaled to
    run from 0 to 1 and then to sum to 1; a row of equal cosines becomes uniform.

    `primitives` is (images, width) and gets no gradient; `logits` is (images, classes). With `similarity="cosine"`
    the logits are compared by tau cos(l_i, l_j). With `target_tau`, P_i = softmax_j(target_tau cos(s_i, s_j)).

    >>> alignment_loss(torch.eye(2), torch.zeros(2, 5), tau=0.5)  # log 2
    tensor(0.6931)
    """
    _check(primitives, logits, similarity)
    with torch.autocast(logits.device.type, enabled=False):
        cosines, logits = _cosines(primitives.detach().to(logits.device)), logits.float()
        targets = _min_max(cosines) if target_tau is None else (target_tau * cosines).softmax(dim=1)
        pattern = _cosines(logits) if similarity == "cosine" else logits @ logits.T / math.sqrt(logits.shape[1])
        return _divergence(targets, tau * pattern)


def _cosines(rows: Tensor) -> Tensor:
    unit = F.normalize(rows.float(), dim=1)
    return unit @ unit.T


def _min_max(cosines: Tensor) -> Tensor:
    # Dividing by the range would cancel in the next step. A range of rounding errors alone counts as none.
    raised = cosines - cosines.amin(dim=1, keepdim=True)
    raised = torch.where(raised.amax(dim=1, keepdim=True) > 1e-6, raised, 1)
    return raised / raised.sum(dim=1, keepdim=True)


def _divergence(targets: Tensor, scores: Tensor) -> Tensor:
    return F.kl_div(scores.log_softmax(dim=1), targets, reduction="batchmean")


def _check(primitives: Tensor, logits: Tensor, similarity: str) -> None:
    if primitives.ndim != 2 or logits.ndim != 2 or len(primitives) != len(logits) or not logits.numel():
        raise SlotlensError(
            f"The primitives have shape {tuple(primitives.shape)} and the logits {tuple(logits.shape)}. "
            "Give (images, width) and (images, classes), for the same batch."
        )
    if similarity not in ("dot", "cosine"):
        raise SlotlensError(f"There is no similarity {similarity!r}. Choose from: dot, cosine.")
    if not (logits.isfinite().all() and primitives.isfinite().all()):
        raise SlotlensError(
            "The logits or primitives hold NaN or infinity. If classes are masked with -inf, slice their columns "
            "away instead. If training diverged, lower the learning rate or beta."
        )
