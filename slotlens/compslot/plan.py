"""The stages of a CompSLOT run.

The concept module does not depend on the learner, so all of its snapshots come first, and every learner shares them.
At task t an aligned learner uses snapshot t, which has seen no later task.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from slotlens.compslot.concepts import ConceptModel
from slotlens.compslot.learners import LEARNERS
from slotlens.compslot.learners.base import Learner, Step
from slotlens.compslot.lesson import Lesson, Teacher
from slotlens.compslot.losses import alignment_loss, primitive_loss
from slotlens.compslot.networks import concept_model, learner_model
from slotlens.compslot.recipe import CompslotRecipe
from slotlens.errors import SlotlensError, suggest
from slotlens.seeds import derive_seed
from slotlens.store.schema import COMPSLOT, CONCEPTS, MID_TASK, PLAIN_LEARNER
from slotlens.training.loop import Batch, Objective
from slotlens.training.optimisers import Fit, Pace
from slotlens.training.phase import Phase, Situation
from slotlens.training.plan import Stage
from slotlens.training.runtime import as_input

STRATEGIES = (PLAIN_LEARNER, COMPSLOT, CONCEPTS)


def plan(recipe: CompslotRecipe) -> list[Stage]:
    """Every stage that the recipe's strategies need, parents first."""
    for strategy in recipe.strategies:
        if strategy not in STRATEGIES:
            raise SlotlensError(f"CompSLOT has no strategy {strategy!r}. {suggest(strategy, STRATEGIES)}")
    tasks = range(recipe.data.tasks)
    steps = [LEARNERS[recipe.learner].steps(recipe.learner_settings, task) for task in tasks]
    taught = [task for task in tasks if any(step.is_aligned for step in steps[task])]
    if COMPSLOT in recipe.strategies and not taught:
        raise SlotlensError(
            f"{recipe.learner} takes no gradient step, so CompSLOT has nothing to align. Set strategies = [plain]."
        )
    snapshots: list[Stage] = []
    for task in tasks:
        parent = snapshots[-1] if snapshots else None
        snapshots.append(Stage(task, CONCEPT_PHASE, parent, CONCEPTS, tuple(snapshots), is_common=True))
    ends = [
        snapshots[-1]
        if strategy == CONCEPTS
        else _last_stage(strategy, steps, snapshots[taught[-1]] if strategy == COMPSLOT else None)
        for strategy in recipe.strategies
    ]
    return list(dict.fromkeys(stage for end in ends for stage in end.path))


def _last_stage(strategy: str, steps: list[list[Step]], last: Stage | None) -> Stage:
    history: tuple[Stage, ...] = ()
    for task, own in enumerate(steps):
        for step, following in zip(own, [*own[1:], None], strict=True):
            label = f"{strategy}{MID_TASK}{following.name}" if following else strategy
            last = Stage(task, _learner_phase(step, step.is_aligned and strategy == COMPSLOT), last, label, history)
        assert last is not None
        history = (*history, last)
    return history[-1]


def learn_concepts(situation: Situation[CompslotRecipe, ConceptModel]) -> Objective:
    """L_re + alpha L_p on the task's training images, with no replay."""
    data, settings, model = situation.recipe.data, situation.recipe.concepts, situation.model.train()
    examples, upload = data.of_task(data.split("train", situation.seed), situation.task), situation.runtime.upload
    labels = upload(examples.labels)

    def losses(batch: Batch) -> dict[str, Tensor]:
        attempt = model.attempt(as_input(upload(examples.pixels(batch.indices.tolist(), batch.seed))), batch.noise)
        assert attempt.grouping is not None
        primitives = model.selector(attempt.grouping.slots).primitives
        contrast = primitive_loss(primitives, labels[batch.indices], settings.tau_p)
        return attempt.losses | {"primitive": settings.alpha * contrast}

    return Objective(len(examples), list(model.parameters()), model.noise_shape, losses, mixes_images=True)


CONCEPT_PHASE = Phase(
    CONCEPTS,
    CONCEPTS,
    learn_concepts,
    lambda recipe, task: recipe.concepts.at(task).pace(recipe.data.expected_images(task)),
    ("concepts",),
    optimiser=lambda recipe, task: recipe.concepts.at(task),
    model=concept_model,
    scorers=lambda situation: [],
)


def _learner_phase(step: Step, is_aligned: bool) -> Phase:
    return Phase(
        step.name,
        step.name,
        partial(_objective, step, is_aligned),
        lambda recipe, task: step.fit.pace(recipe.data.expected_images(task)) if step.fit else Pace(0, 0),
        ("learning", *["teaching"] * is_aligned),
        optimiser=lambda recipe, task: step.fit or Fit(),
        model=learner_model,
        scorers=lambda situation: [],
    )


def _objective(step: Step, is_aligned: bool, situation: Situation[CompslotRecipe, Learner]) -> Objective:
    data, task = situation.recipe.data, situation.task
    training = data.split("train", situation.seed)
    lesson = Lesson(
        situation.model,
        data.of_task(training, task),
        training.take,
        situation.runtime,
        derive_seed(situation.seed, "lesson", task),
        data.sampled_share,
        _teacher(situation) if is_aligned else None,
    )
    return step.objective(situation.model, lesson)


def _teacher(situation: Situation[CompslotRecipe, Learner]) -> Teacher:
    recipe, task = situation.recipe, situation.task
    (snapshot,) = (each for each in situation.ancestors if (each.phase, each.task) == (CONCEPTS, task))
    model = situation.runtime.place(concept_model(recipe, situation.seed, task, snapshot)).eval()
    strength, form = recipe.learner_settings, recipe.alignment
    target_tau = recipe.concepts.tau_p if form.target == "softmax" else None

    def loss(images: Tensor, noise: Tensor, aligned: Sequence[Tensor]) -> Tensor:
        term = partial(
            alignment_loss,
            model.primitives(images, noise),
            tau=strength.tau_a,
            similarity=form.similarity,
            target_tau=target_tau,
        )
        return strength.beta * sum(map(term, aligned[1:]), term(aligned[0]))

    return Teacher(model.noise_shape, loss)
