"""Joint training, the upper reference: at each task the model goes on with the images of all tasks so far."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.optimisers import Budget
from slotlens.training.phase import Phase, PhaseContext
from slotlens.training.recipe import Recipe


def learn_all_tasks(context: PhaseContext) -> Objective:
    return whole_model(context, [context.training_images(task) for task in range(context.task + 1)])


def _budget(recipe: Recipe, task: int) -> Budget:
    sizes = (recipe.data.split_size(each, "train") for each in range(task + 1))
    return recipe.later_tasks.budget(lambda: sum(sizes), recipe.optimiser)


PHASE = Phase("joint", "task", learn_all_tasks, _budget)
