"""Elastic Weight Consolidation (the paper's Eq. 7): weights that mattered to a task are pulled back to it."""

import torch
from torch import Tensor, nn

from slotlens.models.base import Attempt, Model
from slotlens.progress import progress_bar
from slotlens.seeds import derive_seed
from slotlens.training.images import Images
from slotlens.training.loop import Objective
from slotlens.training.objectives import trainable, whole_model
from slotlens.training.phase import Phase, Situation
from slotlens.training.strategies.sequential import task_pace


def learn_with_anchors(situation: Situation) -> Objective:
    """loss + weight / 2 * sum over earlier tasks and weights of F * (theta - theta at that task's end)^2."""
    anchors, fishers = [], []
    for task in range(situation.task):
        # Only the flags say evaluation: eval() may fold an update into a weight, and so move it and stop its gradient.
        earlier = situation.earlier_model(task)
        for module in earlier.train().modules():
            module.training = False
        anchors.append(_flat(earlier).detach())
        fishers.append(fisher_diagonal(situation, earlier, task))
    anchor, fisher = torch.stack(anchors), torch.stack(fishers)

    def pull(images: Tensor, noise: Tensor, attempt: Attempt) -> dict[str, Tensor]:
        return {"ewc": situation.recipe.ewc.weight / 2 * (fisher * (_flat(situation.model) - anchor).square()).sum()}

    return whole_model(situation, [situation.training_images(situation.task)], penalty=pull)


def fisher_diagonal(situation: Situation, model: Model, task: int) -> Tensor:
    """(weights,): the mean over images of the squared gradient of each image's own loss, without aids."""
    runtime, parameters = situation.runtime, trainable(model)
    pixels = Images([situation.training_images(task, situation.recipe.ewc.images)], runtime)
    stream = torch.Generator().manual_seed(derive_seed(situation.seed, "fisher", task))
    noise = torch.randn(len(pixels), *model.noise_shape, generator=stream).to(runtime.device)
    total = torch.zeros_like(_flat(model))
    with progress_bar(f"Fisher information of task {task}", len(pixels)) as bar:
        for index in torch.arange(len(pixels), device=runtime.device).split(1):
            loss = torch.stack(list(model.attempt(pixels[index], noise[index]).losses.values())).sum()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            total += torch.cat([gradient.flatten() for gradient in gradients]).square()
            bar.advance()
    return total / len(pixels)


def _flat(model: nn.Module) -> Tensor:
    return torch.cat([parameter.flatten() for parameter in trainable(model)])


PHASES = (Phase("ewc", "task", learn_with_anchors, task_pace, ("ewc",)),)
