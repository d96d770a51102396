"""A recipe: everything that decides a training run, apart from its seed."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Discriminator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, Tag, model_validator

from slotlens.data.benchmark import Benchmark
from slotlens.data.file_data import FileData
from slotlens.models.base import Model
from slotlens.settings import Settings, chosen
from slotlens.training.aids import Aids
from slotlens.training.model_settings import ModelSettings
from slotlens.training.runtime import Runtime, RuntimeSettings

FORMAT_VERSION = 1


def _kind_of_data(table: Any) -> str:
    is_files = isinstance(table, FileData) or (isinstance(table, dict) and "path" in table)
    return (FileData if is_files else Benchmark).__name__


Data = Annotated[
    Annotated[Benchmark, Tag(Benchmark.__name__)] | Annotated[FileData, Tag(FileData.__name__)],
    Discriminator(_kind_of_data),
]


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


class Pace(NamedTuple):
    steps: int
    learning_rate: float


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

    def pace(self, images: int, optimiser: OptimiserSettings) -> Pace:
        steps = self.steps or (self.epochs or 0) * -(-images // optimiser.batch_size)
        return Pace(steps, self.learning_rate or optimiser.learning_rate)


class ReplaySettings(Schedule):
    buffer: PositiveInt = 2_000
    """Images from each task."""
    images: Literal["reconstructed", "real"] = "reconstructed"
    pr_learning_rate: PositiveFloat | None = None
    """For Post Replay, which tunes the whole model, in place of `learning_rate`."""


class LwfSettings(Settings):
    weight: NonNegativeFloat = 1


class EwcSettings(Settings):
    weight: NonNegativeFloat = 1e4
    images: PositiveInt = 1_000
    """From each task, for its Fisher information."""


class LogSettings(Settings):
    losses_every: PositiveInt = 50
    scores_every: PositiveInt = 500
    """Also how often the state to resume from is saved."""


class Recipe(Settings):
    format_version: int = FORMAT_VERSION
    strategies: list[str] = Field(default=["sequential", "dpr"], min_length=1)
    data: Data = Benchmark()
    model: ModelSettings = ModelSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    first_task: Schedule = Schedule(epochs=200)
    later_tasks: Schedule = Schedule(epochs=100)
    replay: ReplaySettings = ReplaySettings(epochs=50)
    generator: Schedule = Schedule(epochs=100)
    lwf: LwfSettings = LwfSettings()
    ewc: EwcSettings = EwcSettings()
    aids: Aids = Aids()
    runtime: RuntimeSettings = RuntimeSettings()
    log: LogSettings = LogSettings()

    @model_validator(mode="after")
    def _fitting_size(self) -> Self:
        if self.data.size % (multiple := self.model.size_multiple("gr" in self.strategies)):
            raise ValueError(f"data.size is {self.data.size}, and this model needs a multiple of {multiple}.")
        return self

    @property
    def aids_in_effect(self) -> Aids:
        return self.aids.acting_on(self.model.has)

    @property
    def aids_not_taken(self) -> list[str]:
        return [aid for aid in self.aids.in_use() if aid not in self.aids_in_effect.in_use()]

    def build_model(self) -> Model:
        return self.model.build(self.data.size, self.aids_in_effect.implicit_gradient or None)

    def choose_runtime(self) -> Runtime:
        """A user's module gets bfloat16 only if the recipe asks: it may not be written for it."""
        is_careful = self.model.custom and self.runtime.precision == "auto"
        return Runtime.choose(
            self.runtime.model_copy(update={"precision": "float32"} if is_careful else {}), self.data.size
        )

    def experiment(self) -> list[Any]:
        """The settings that make two runs the same experiment, whatever their strategies and machines."""
        tables = (self.aids_in_effect, self.optimiser, self.first_task, self.later_tasks)
        data = self.data.model_dump(exclude={"path"}, exclude_defaults=True)
        return [data, self.model.identity(), *map(chosen, tables)]
