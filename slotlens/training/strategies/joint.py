"""Joint training, the upper reference: at each task the model goes on with the images of all tasks so far."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.optimisers import Pace
from slotlens.training.phase import Phase, Situation
from slotlens.training.recipe import Recipe


def learn_all_tasks(situation: Situation) -> Objective:
    return whole_model(situation, [situation.training_images(task) for task in range(situation.task + 1)])


def _pace(recipe: Recipe, task: int) -> Pace:
    images = sum(recipe.data.split_size(each, "train") for each in range(task + 1))
    return recipe.later_tasks.pace(images, recipe.optimiser)


PHASES = (Phase("joint", "task", learn_all_tasks, _pace),)
