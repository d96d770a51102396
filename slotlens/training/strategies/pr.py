"""Post Replay (Algorithm 2): after each task, tune the whole model on old and current images."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.optimisers import Pace
from slotlens.training.phase import Phase, Situation
from slotlens.training.recipe import Recipe
from slotlens.training.replay import buffer_needs, replay_pace, replay_set
from slotlens.training.strategies.sequential import TASK_TRAINING


def replay_model(situation: Situation) -> Objective:
    return whole_model(situation, replay_set(situation))


def _pace(recipe: Recipe, task: int) -> Pace:
    pace = replay_pace(recipe, task)
    return pace._replace(learning_rate=recipe.replay.pr_learning_rate or pace.learning_rate)


PHASES = (
    TASK_TRAINING,
    Phase("post replay", "replay", replay_model, _pace, ("replay.buffer", "replay.images"), buffer_needs),
)
