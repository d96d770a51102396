"""Learning without Forgetting (Eq. 5): the decoder is held to what the old one draws from the same slots."""

from torch import Tensor
from torch.nn import functional as F

from slotlens.models.base import Attempt
from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.phase import Phase, Situation
from slotlens.training.strategies.sequential import task_pace


def learn_with_distillation(situation: Situation) -> Objective:
    """loss + weight * MSE(decoder(slots), old decoder(slots)). Eq. 5 weights the first term instead.

    The gradient reaches the slots through both decoders. Through the new one alone, the slots chase a target that
    moves with them, and training diverges at large weights.
    """
    earlier, weight = situation.earlier_model(situation.task - 1).requires_grad_(False), situation.recipe.lwf.weight

    def distillation(images: Tensor, noise: Tensor, attempt: Attempt) -> dict[str, Tensor]:
        slots = attempt.grouping.slots if attempt.grouping else None
        target = situation.model.redraw(earlier, images, noise, slots)
        return {"lwf": weight * F.mse_loss(attempt.decoded.output, target.output)}

    return whole_model(situation, [situation.training_images(situation.task)], penalty=distillation)


PHASES = (Phase("lwf", "task", learn_with_distillation, task_pace, ("lwf",), lambda _: {"decoder", "reconstruction"}),)
