"""Train the whole model on each task in turn, with nothing against forgetting. Every strategy starts so."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.optimisers import Pace
from slotlens.training.phase import Phase, Situation
from slotlens.training.recipe import Recipe


def learn_task(situation: Situation) -> Objective:
    return whole_model(situation, [situation.training_images(situation.task)])


def task_pace(recipe: Recipe, task: int) -> Pace:
    schedule = recipe.later_tasks if task else recipe.first_task
    return schedule.pace(recipe.data.split_size(task, "train"), recipe.optimiser)


TASK_TRAINING = Phase("task", "task", learn_task, task_pace)
PHASES = (TASK_TRAINING,)
