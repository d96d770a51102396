"""The phases of a run, with those that strategies have in common listed once."""

from dataclasses import dataclass, field

from slotlens.errors import SlotlensError, suggest
from slotlens.store.schema import MID_TASK
from slotlens.training.phase import Phase
from slotlens.training.recipe import Recipe
from slotlens.training.strategies import STRATEGIES


@dataclass(frozen=True)
class Stage:
    """A phase at its place in a run. Two stages are equal when the same phases lead to them."""

    task: int
    phase: Phase
    parent: "Stage | None"
    strategy: str = field(compare=False)
    history: tuple["Stage", ...] = field(compare=False)
    """The stage that ended each earlier task."""

    @property
    def name(self) -> str:
        return f"T{self.task}" if self.strategy == "sequential" else f"T{self.task}-{self.strategy}"


def plan(recipe: Recipe) -> list[Stage]:
    """Every stage that the recipe's strategies need, parents first."""
    for strategy in recipe.strategies:
        if strategy not in STRATEGIES:
            raise SlotlensError(f"There is no strategy {strategy!r}. {suggest(strategy, STRATEGIES)}")
    known: dict[Stage, Stage] = {}
    paths = {strategy: _path(strategy, recipe.data.tasks, known) for strategy in STRATEGIES}
    return [stage for stage in known if any(stage in paths[strategy] for strategy in recipe.strategies)]


def _path(strategy: str, tasks: int, known: dict[Stage, Stage]) -> list[Stage]:
    """A stage that is already `known` keeps the name that it has. New ones are added."""
    path: list[Stage] = []
    history: tuple[Stage, ...] = ()
    for task in range(tasks):
        phases = STRATEGIES[strategy](task)
        for phase, following in zip(phases, [*phases[1:], None], strict=True):
            # A model in the middle of a task must not be reported as the strategy's result.
            label = f"{strategy}{MID_TASK}{following.name}" if following else strategy
            stage = Stage(task, phase, path[-1] if path else None, label, history)
            path.append(known.setdefault(stage, stage))
        history = (*history, path[-1])
    return path
