"""A GRU's update gate, recomputed from what went into the cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slotlens.errors import SlotlensError

# Allowed error of the rebuilt state, as a share of the state's scale.
FULL_PRECISION_TOLERANCE = 5e-3  # TF32 matrix products need this much
HALF_PRECISION_TOLERANCE = 0.1


def update_gate(cell: nn.GRUCell, inputs: Tensor, state: Tensor, output: Tensor) -> Tensor:
    """The paper's z, (rows, width) float32, in  new state = (1 - z) * state + z * candidate.

    torch gives its z to the old state, so this is one minus torch's. The state rebuilt from z must equal the
    cell's `output`, which catches a subclass that computes something else.
    """
    device = inputs.device.type
    is_half = torch.is_autocast_enabled(device) or output.dtype in (torch.float16, torch.bfloat16)
    with torch.no_grad(), torch.autocast(device, enabled=False):
        state = state.float()
        input_r, input_z, input_n = _project(inputs.float(), cell.weight_ih, cell.bias_ih)
        state_r, state_z, state_n = _project(state, cell.weight_hh, cell.bias_hh)
        # Not 1 - sigmoid(a), which rounds the slowest dimensions to one tied rank.
        gate = torch.sigmoid(-(input_z + state_z))
        candidate = torch.tanh(input_n + torch.sigmoid(input_r + state_r) * state_n)
        error = (torch.lerp(state, candidate, gate) - output.float()).abs() / state.abs().clamp(min=1)
    if error.max() > (HALF_PRECISION_TOLERANCE if is_half else FULL_PRECISION_TOLERANCE):
        raise SlotlensError(
            f"The state rebuilt from the gates of {type(cell).__name__} differs from its output by "
            f"{error.max():.2g}, so it does not compute a standard GRU. Record a model with a stock nn.GRUCell."
        )
    return gate


def _project(values: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    """The reset, update and candidate parts, in torch's row order."""
    return F.linear(values, weight.float(), None if bias is None else bias.float()).chunk(3, dim=-1)
