"""What is asked of a recipe before any training: what its files hold, and whether its model fits its strategies."""

from pathlib import Path
from typing import Any

import torch

from slotlens.errors import SlotlensError
from slotlens.hashes import file_digest
from slotlens.models.backbone import Backbone
from slotlens.models.foreign import source_hash
from slotlens.progress import note
from slotlens.training.checkpoint import initial_model
from slotlens.training.evaluation import evaluating
from slotlens.training.objectives import trainable
from slotlens.training.recipe import BaseRecipe, Recipe
from slotlens.training.runtime import as_input
from slotlens.training.strategies import STRATEGIES

CURES = {
    "decoder": "Give its path as model.custom.decoder.",
    "reconstruction": (
        'Name the output in model.custom.reconstruction. For replay, replay.images = "real" does without one.'
    ),
}


def identify_files(recipe: Recipe) -> dict[str, Any]:
    """As changes to the recipe."""
    found: dict[str, Any] = {"data": recipe.data.identify()}
    if recipe.model.has_backbone:
        backbone = recipe.model.backbone.model_copy(update={"fingerprint": ""})
        found["model"] = {"backbone": {"fingerprint": Backbone(backbone, recipe.data.size).fingerprint}}
    if custom := recipe.model.custom:
        hashes = {"source_hash": source_hash(custom.build, custom.loss, custom.adapter)}
        if custom.weights:
            if not Path(custom.weights).is_file():
                raise SlotlensError(f"There is no file {custom.weights}. Correct model.custom.weights.")
            hashes["weights_hash"] = file_digest(Path(custom.weights))
        found["model"] = {"custom": hashes}
    return found


def require_unedited_code(recipe: BaseRecipe) -> None:
    """A study's worker imports the user's code long after the study hashed it."""
    custom = recipe.model.custom if isinstance(recipe, Recipe) else None
    if custom and source_hash(custom.build, custom.loss, custom.adapter) != custom.source_hash:
        raise SlotlensError("Your model's code was edited while the study ran. Undo the edit, or run the study again.")


def check_recipe(recipe: Recipe) -> None:
    """slotlens's own models take every strategy. A user's module is tried on two images."""
    recipe.data.check()
    if not recipe.model.custom:
        return
    model = initial_model(recipe, 0)
    for remark in model.doubts.values():
        note(f"Warning: {remark}")
    if others := [name for name, value in model.network.state_dict().items() if not torch.is_tensor(value)]:
        raise SlotlensError(f"The module's state {others[0]} is no tensor, so it cannot be saved. Make it a buffer.")
    images = as_input(torch.from_numpy(recipe.data.scenes(0, "validation").images[:2].copy()))
    noise = torch.zeros(len(images), *model.noise_shape)
    with evaluating(model):
        has = {"reconstruction": model(images, noise)[1].reconstruction is not None}
        model.training_step(images, noise)
    has["decoder"] = any(map(trainable, model.decoders()))
    for strategy in recipe.strategies:
        for need in sorted(need for phase in STRATEGIES[strategy] for need in phase.needs(recipe)):
            if not has[need]:
                raise SlotlensError(f"{strategy} has no meaning for a model without a {need}. {CURES[need]}")
