"""Signs that someone's model is being run wrongly."""

import pandas as pd
from torch import Tensor
from torch.nn import functional as F

from slotlens.interop.foreign import ForeignModel
from slotlens.interop.outputs import NONE
from slotlens.interop.ranges import RANGES, from_unit, to_unit

CHANCE_MARGIN = 0.1
BETTER_FIT = 0.5


def chance_warnings(scores: pd.DataFrame, pair: str, input_range: str) -> list[str]:
    if "chance_fg_ari" not in scores:
        return []
    score, chance = scores["fg_ari"].mean(), scores["chance_fg_ari"].mean()
    if not score < chance + CHANCE_MARGIN:
        return []
    others = ", ".join(each for each in RANGES if each != input_range)
    return [
        f"At {pair} the masks score no better than chance: FG-ARI is {score:.2f}, and {chance:.2f} against the objects "
        f"of other images. The usual cause is a wrong input range. It was {input_range}: try --input-range with "
        f"{others}, and --force. Also check --size, and that the module computes what it did in training."
    ]


def range_warnings(model: ForeignModel, reconstruction: Tensor | None, images: Tensor) -> list[str]:
    """If the reconstruction's range was only assumed, and another fits far better, the model goes without one."""
    assumed = model.interface.input_range
    if reconstruction is None or model.interface.output_range:
        return []
    errors = {each: F.mse_loss(to_unit(from_unit(reconstruction, assumed), each), images).item() for each in RANGES}
    best = min(errors, key=errors.__getitem__)
    if errors[best] >= BETTER_FIT * errors[assumed]:
        return []
    model.names["reconstruction"] = NONE
    return [
        f"MSE is left out, because the reconstruction's range is in doubt: read as {best} its MSE is "
        f"{errors[best]:.2g}, and read as {assumed}, like the input, {errors[assumed]:.2g}. State it with "
        "--output-range, or correct --input-range."
    ]
