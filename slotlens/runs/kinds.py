"""The kinds of recipe share the loop, the stages, the checkpoints and the studies, and differ in what is here."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from slotlens.errors import SlotlensError
from slotlens.kinds import NAMES, ResultKind, load_part
from slotlens.training import plan, validation
from slotlens.training.checkpoint import Checkpoint
from slotlens.training.plan import Stage
from slotlens.training.recipe import BaseRecipe, Recipe
from slotlens.training.strategies import STRATEGIES

if TYPE_CHECKING:
    from slotlens.extraction.loaded_checkpoints import LoadedCheckpoint


class RecipeKind(NamedTuple):
    recipe: type[Any]
    strategies: Collection[str]
    baselines: list[str]
    """A study compares the other strategies with these baselines, unless it says otherwise."""
    identify: Callable[[Any], dict[str, Any]]
    """This function returns the paths and hashes of a recipe's files, as changes to the recipe."""
    check: Callable[[Any], None]
    """This function refuses, before any training, a recipe that would fail later."""
    plan: Callable[[Any], list[Stage]]
    describe: Callable[[Any], tuple[str, str]]
    """This function returns a heading and a line about a recipe, for `slotlens inspect`."""
    users_code: Callable[[Any], Any] = lambda recipe: None
    """This function returns the recipe's table that names a module of the user's own, if there is one."""
    recorded: Callable[[Any, dict[str, Any]], dict[str, Any]] = lambda recipe, settings: settings
    """This function picks those of a recipe's settings that a study's provenance records."""
    is_scored: Callable[[Checkpoint[Any]], bool] = lambda checkpoint: True
    open: Callable[..., "LoadedCheckpoint"] | None = None
    """This function prepares a checkpoint for extraction. Without it, the checkpoint is treated as a slot model's."""
    name: str | None = None

    @property
    def results(self) -> ResultKind | None:
        """The kind's own analyses. If this is None, a study compares the checkpoints as slot models'."""
        return load_part(self.name, "results").KIND if self.name else None


SLOT_MODELS = RecipeKind(
    Recipe,
    STRATEGIES,
    ["sequential", "dpr"],
    validation.identify_files,
    validation.check_recipe,
    plan.plan,
    describe=lambda recipe: ("Aids", ", ".join(recipe.aids_in_effect.in_use()) or "none"),
    users_code=lambda recipe: recipe.model.custom,
)


def kind_named(name: Any) -> RecipeKind:
    """Return the kind that a recipe's key `kind` names. A slot model's recipe lacks that key, and gives None here."""
    if name is None:
        return SLOT_MODELS
    if name not in NAMES:
        raise SlotlensError(f'There is no kind of recipe {name!r}. Write kind = "{NAMES[0]}", or leave the key out.')
    return load_part(name, "kind").KIND


def kind_of(recipe: BaseRecipe) -> RecipeKind:
    return kind_named(getattr(recipe, "kind", None))
