"""The kinds of recipe. They share the loop, the stages, the checkpoints and the studies."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from slotlens.compslot import plan as compslot_plan
from slotlens.compslot import validation as compslot_validation
from slotlens.compslot.recipe import CompslotRecipe
from slotlens.errors import SlotlensError
from slotlens.training import plan
from slotlens.training import validation as validation
from slotlens.training.plan import Stage
from slotlens.training.recipe import BaseRecipe, Recipe
from slotlens.training.strategies import STRATEGIES


class RecipeKind(NamedTuple):
    recipe: type[Any]
    strategies: Collection[str]
    baselines: list[str]
    """What a study compares the other strategies with, unless it says otherwise."""
    identify: Callable[[Any], dict[str, Any]]
    """What a recipe's files hold, as changes to it."""
    check: Callable[[Any], None]
    """Refuses, before any training, a recipe that would fail later."""
    plan: Callable[[Any], list[Stage]]


KINDS: dict[str | None, RecipeKind] = {
    None: RecipeKind(
        Recipe, STRATEGIES, ["sequential", "dpr"], validation.identify_files, validation.check_recipe, plan.plan
    ),
    "compslot": RecipeKind(
        CompslotRecipe,
        compslot_plan.STRATEGIES,
        ["plain"],
        compslot_validation.identify_files,
        compslot_validation.check_recipe,
        compslot_plan.plan,
    ),
}


def kind_named(name: Any) -> RecipeKind:
    """By a recipe's key `kind`, which a slot model's lacks."""
    if not isinstance(name, str | None) or name not in KINDS:
        raise SlotlensError(f'There is no kind of recipe {name!r}. Write kind = "compslot", or leave the key out.')
    return KINDS[name]


def kind_of(recipe: BaseRecipe) -> RecipeKind:
    return kind_named(getattr(recipe, "kind", None))
