"""A recipe: everything that decides a training run, apart from its seed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from slotlens.data.benchmark import Benchmark
from slotlens.errors import SlotlensError, require_format, suggest
from slotlens.models.autoencoder import ModelSettings, SlotAutoencoder
from slotlens.settings import Settings, merge, parse_assignment, read_toml, validate
from slotlens.shipped import shipped_recipes
from slotlens.training.aids import Aids
from slotlens.training.runtime import RuntimeSettings

FORMAT_VERSION = 1


class OptimiserSettings(Settings):
    """Adam. Each phase starts a new one, with a new schedule."""

    learning_rate: PositiveFloat = 4e-4
    beta2: float = Field(default=0.999, gt=0, lt=1)
    batch_size: PositiveInt = 64
    clip_norm: NonNegativeFloat = 0
    """0 leaves gradients unclipped."""
    warm_up: float = Field(default=0.02, ge=0, le=1)
    decay: float = Field(default=0, ge=0, le=1)
    """The shares of a phase over which the learning rate rises from 0, and falls to 0."""


class Schedule(Settings):
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    """In place of the optimiser's, for this phase."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs, and not both.")
        return self

    def in_steps(self, steps_an_epoch: int) -> int:
        return self.steps or (self.epochs or 0) * steps_an_epoch


class ReplaySettings(Schedule):
    buffer: PositiveInt = 2_000
    """Images from each task."""


class LogSettings(Settings):
    losses_every: PositiveInt = 50
    scores_every: PositiveInt = 500
    """Also how often the state to resume from is saved."""


class Recipe(Settings):
    format_version: int = FORMAT_VERSION
    strategies: list[str] = Field(default=["sequential", "dpr"], min_length=1)
    data: Benchmark = Benchmark()
    model: ModelSettings = ModelSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    first_task: Schedule = Schedule(epochs=200)
    later_tasks: Schedule = Schedule(epochs=100)
    replay: ReplaySettings = ReplaySettings(epochs=50)
    aids: Aids = Aids()
    runtime: RuntimeSettings = RuntimeSettings()
    log: LogSettings = LogSettings()

    def build_model(self) -> SlotAutoencoder:
        return SlotAutoencoder(self.model, self.data.size, self.aids.implicit_gradient or None)

    def experiment(self) -> dict[str, Any]:
        """The settings that make two checkpoints the same experiment, on whatever machine they ran."""
        return self.model_dump(exclude={"format_version", "strategies", "runtime", "log"})


def load_recipe(name: str, assignments: Sequence[str] = ()) -> Recipe:
    """Read a shipped recipe or a TOML file, then apply `KEY=VALUE` changes."""
    shipped = shipped_recipes()
    if name not in shipped and not Path(name).is_file():
        raise SlotlensError(f"{name!r} is neither a TOML file nor a shipped recipe. {suggest(name, shipped)}")
    table = read_toml(shipped.get(name, Path(name)))
    require_format(table.get("format_version", 1), FORMAT_VERSION, f"The recipe {name}")

    base = table.pop("extends", None)
    if base is not None and str(base) not in shipped:
        raise SlotlensError(f"{name} extends {base!r}, which is no shipped recipe. {suggest(str(base), shipped)}")
    table = _change((load_recipe(base) if base else Recipe()).model_dump(), table)
    for assignment in assignments:
        table = _change(table, parse_assignment(assignment))
    return validate(Recipe, table, f"Recipe {name}")


def _change(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge, with a length in steps replacing one in epochs, and the reverse."""
    for section, values in changes.items():
        if isinstance(values, dict) and isinstance(table.get(section), dict) and {"steps", "epochs"} & set(values):
            kept = {key: value for key, value in table[section].items() if key not in ("steps", "epochs")}
            table = {**table, section: kept}
    return merge(table, changes)
