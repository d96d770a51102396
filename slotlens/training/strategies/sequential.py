"""Train the whole model on each task in turn, with nothing against forgetting."""

from torch import Tensor
from torch.nn import functional as F

from slotlens.training.aids import aid_losses
from slotlens.training.loop import Batch, Objective
from slotlens.training.phase import Phase, Situation
from slotlens.training.runtime import as_input


def reconstruct_task(situation: Situation) -> Objective:
    model, recipe = situation.model, situation.recipe
    pixels = situation.training_images(situation.task)

    def losses(batch: Batch) -> dict[str, Tensor]:
        images = as_input(pixels[batch.indices])
        grouping, decoded = model(images, batch.noise)
        aids = aid_losses(recipe.aids, images, grouping, decoded)
        return {"mse": F.mse_loss(decoded.reconstruction, images), **aids}

    schedule = recipe.later_tasks if situation.task else recipe.first_task
    return Objective(len(pixels), schedule, list(model.parameters()), model.noise_shape, losses)


TASK_TRAINING = Phase("task", reconstruct_task)


def phases(task: int) -> list[Phase]:
    return [TASK_TRAINING]
