"""Whether a recipe's model can go through its strategies. Asked before any training."""

import torch

from slotlens.errors import SlotlensError
from slotlens.interop.foreign import ForeignModel
from slotlens.training.checkpoint import initial_model
from slotlens.training.evaluation import evaluating
from slotlens.training.objectives import trainable
from slotlens.training.recipe import Recipe
from slotlens.training.runtime import as_input
from slotlens.training.strategies import STRATEGIES

CURES = {
    "decoder": "Give its path as model.custom.decoder.",
    "reconstruction": (
        'Name the output in model.custom.reconstruction. For replay, replay.images = "real" does without one.'
    ),
}


def check_fitness(recipe: Recipe) -> None:
    """slotlens's own models take every strategy. A user's module is tried on two images."""
    if not recipe.model.custom:
        return
    model = initial_model(recipe, 0)
    assert isinstance(model, ForeignModel)
    images = as_input(torch.from_numpy(recipe.data.scenes(0, "validation").images[:2].copy()))
    noise = torch.zeros(len(images), *model.noise_shape)
    with evaluating(model):
        has = {"reconstruction": model(images, noise)[1].reconstruction is not None}
        model.attempt(images, noise)
    has["decoder"] = any(map(trainable, model.decoders()))
    for strategy in recipe.strategies:
        for need in sorted(need for phase in STRATEGIES[strategy] for need in phase.needs(recipe)):
            if not has[need]:
                raise SlotlensError(f"{strategy} has no meaning for a model without a {need}. {CURES[need]}")
