"""A strategy's teacher gives each image of a batch a primitive, whose similarities L_a takes as its target.

Under `compslot` it is the concept module's, and under `shuffled` the module's for another image of the batch. Under
`labels` it is the image's class, one-hot, and under `oracle` its true concepts, many-hot.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from slotlens.compslot import COMPSLOT, ORACLE, SHUFFLED
from slotlens.compslot.learners.base import Learner
from slotlens.compslot.losses import alignment_loss
from slotlens.compslot.networks import concept_model
from slotlens.compslot.recipe import CompslotRecipe
from slotlens.compslot.task_context import LabelledBatch, Teacher
from slotlens.store.schema import CONCEPTS
from slotlens.training.phase import PhaseContext

NEED_CONCEPT_MODULE = (COMPSLOT, SHUFFLED)
Context = PhaseContext[CompslotRecipe, Learner]
Source = tuple[tuple[int, ...], Callable[[LabelledBatch, Tensor], Tensor]]
"""The shape of an image's noise, and a function from a batch and its noise to primitives (images, width)."""


def teacher_for(strategy: str, context: Context) -> Teacher:
    noise_shape, primitives = (_from_module if strategy in NEED_CONCEPT_MODULE else _from_class)(strategy, context)
    strength, form = context.recipe.learner_settings, context.recipe.alignment

    def loss(batch: LabelledBatch, noise: Tensor, aligned: Sequence[Tensor]) -> Tensor:
        term = partial(
            alignment_loss,
            primitives(batch, noise),
            tau=strength.tau_a,
            similarity=form.similarity,
            target_tau=context.recipe.target_tau,
        )
        return strength.beta * sum(map(term, aligned[1:]), term(aligned[0]))

    return Teacher(noise_shape, loss)


def _from_module(strategy: str, context: Context) -> Source:
    (snapshot,) = (each for each in context.ancestors if (each.phase, each.task) == (CONCEPTS, context.task))
    model = context.runtime.place(concept_model(context.recipe, context.seed, context.task, snapshot)).eval()
    # A batch is in random order, so a shift by one gives every image a random other's primitive.
    shift = 1 if strategy == SHUFFLED else 0
    return model.noise_shape, lambda batch, noise: model.primitives(batch.images, noise).roll(shift, dims=0)


def _from_class(strategy: str, context: Context) -> Source:
    data = context.recipe.data
    rows = data.class_concepts(context.seed) if strategy == ORACLE else np.eye(data.classes)
    by_class = context.runtime.upload(rows.astype(np.float32))
    return (0,), lambda batch, noise: by_class[batch.labels]
