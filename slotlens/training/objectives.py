"""The two objectives that the strategies vary: of the whole model, and of its decoder alone."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from slotlens.models.base import Autoencoder, StepOutput
from slotlens.training.aids import aid_losses
from slotlens.training.evaluation import keep_values
from slotlens.training.images import Images
from slotlens.training.loop import Batch, Objective
from slotlens.training.phase import PhaseContext

Penalty = Callable[[Tensor, Tensor, StepOutput], dict[str, Tensor]]
"""Further terms, from a batch's images, its noise and the model's attempt at it."""


def whole_model(
    context: PhaseContext, parts: Sequence[np.ndarray], *, replayed: int = 0, penalty: Penalty | None = None
) -> Objective:
    """The model's own loss on the images, with the aids that it takes."""
    model, aids, pixels = context.model.train(), context.recipe.aids_in_effect, Images(parts, context.runtime)

    def losses(batch: Batch) -> dict[str, Tensor]:
        images = pixels[batch.indices]
        output = model.training_step(images, batch.noise, 1 if context.task else batch.progress)
        further = penalty(images, batch.noise, output) if penalty else {}
        return output.losses | aid_losses(aids, images, output) | further

    return Objective(len(pixels), trainable(model), model.noise_shape, losses, replayed, model.mixes_images)


def decoder_only(context: PhaseContext, parts: Sequence[np.ndarray]) -> Objective:
    """The model's own loss with all but the decoder frozen, down to the running statistics of BatchNorm."""
    model, pixels = context.model.train(), Images(parts, context.runtime)
    decoders = nn.ModuleList(model.decoders())
    parameters = trainable(decoders)
    restore_frozen = keep_values(set(model.parameters()) - set(parameters))
    model.eval()
    decoders.train()
    model.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
    features = _frozen_features(context, model, pixels) if isinstance(model, Autoencoder) else None

    def losses(batch: Batch) -> dict[str, Tensor]:
        images = pixels[batch.indices]
        if isinstance(model, Autoencoder) and features is not None:
            return model.training_step_from(features[batch.indices], images, batch.noise).losses
        return model.training_step(images, batch.noise).losses

    def finish() -> None:
        """A layer may fold an update into its weight in evaluation mode, and a checkpoint holds it unfolded."""
        model.train()
        restore_frozen()

    return Objective(len(pixels), parameters, model.noise_shape, losses, mixes_images=model.mixes_images, finish=finish)


def trainable(network: nn.Module) -> list[nn.Parameter]:
    """What its builder froze, such as a pretrained backbone, stays frozen."""
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def _frozen_features(context: PhaseContext, model: Autoencoder, pixels: Images) -> Tensor | None:
    """Every image's features, if they fit in memory. Unlike slots they hold no noise, so keeping them is exact."""
    everything = torch.arange(len(pixels), device=context.runtime.device)
    with context.runtime.autocast():
        one = model.encoder(pixels[everything[:1]])
        if one.nbytes * len(pixels) > context.runtime.room_for_data:
            return None
        features = one.new_empty(len(pixels), *one.shape[1:])
        for indices in everything.split(context.runtime.chunk):
            features[indices] = model.encoder(pixels[indices])
    return features
