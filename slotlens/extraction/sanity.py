"""Signs that someone's model is being run wrongly."""

import pandas as pd
from torch import Tensor

from slotlens.interop.foreign import ForeignModel
from slotlens.interop.outputs import NONE
from slotlens.interop.ranges import RANGES

CHANCE_MARGIN = 0.1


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
    if reconstruction is None or (doubt := model.range_doubt(reconstruction, images)) is None:
        return []
    model.names["reconstruction"] = NONE
    return [f"MSE is left out, because {doubt}. State its range with --output-range, or correct --input-range."]
