"""The `[data]` table of a recipe, and the scenes that it stands for."""

from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator

from slotlens.data import tetrominoes
from slotlens.data.scenarios import SCENARIOS
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError, suggest
from slotlens.seeds import derive_seed
from slotlens.settings import Settings

Split = Literal["train", "validation", "evaluation"]
MOST_IMAGES = 1_000_000


class Benchmark(Settings):
    name: Literal["tetrominoes"] = "tetrominoes"
    scenario: str = "sst"
    size: Literal[32, 64] = 64
    positions: Literal["grid", "free"] = "grid"
    first_task_images: int = Field(default=25_000, gt=0, le=MOST_IMAGES)
    later_task_images: int = Field(default=10_000, gt=0, le=MOST_IMAGES)
    validation_images: int = Field(default=256, gt=0, le=MOST_IMAGES)
    evaluation_images: int = Field(default=5_000, gt=0, le=MOST_IMAGES)
    seed: NonNegativeInt = 0
    """Apart from the run's seed, so that all runs are scored on the same images."""

    @field_validator("scenario")
    @classmethod
    def _known_scenario(cls, scenario: str) -> str:
        if scenario.lower() not in SCENARIOS:
            raise ValueError(f"there is no scenario {scenario!r}. {suggest(scenario.lower(), SCENARIOS)}")
        return scenario.lower()

    @property
    def tasks(self) -> int:
        return len(SCENARIOS[self.scenario])

    def split_size(self, task: int, split: Split) -> int:
        training = self.later_task_images if task else self.first_task_images
        sizes = {"train": training, "validation": self.validation_images, "evaluation": self.evaluation_images}
        return sizes[split]

    def description(self) -> dict[str, int | str]:
        return self.model_dump(include={"name", "scenario", "size", "positions", "seed"})

    def identity(self, task: int) -> dict[str, Any]:
        """What decides a task's training images. Scenarios that open with the same tasks agree on those."""
        drawn_from = asdict(SCENARIOS[self.scenario][task])
        images = self.split_size(task, "train")
        return {**drawn_from, "images": images, **self.model_dump(include={"name", "size", "positions", "seed"})}

    def training_images(self, task: int, count: int | None = None) -> np.ndarray:
        """All of them, or a random sample of up to `count`."""
        return self.first_scenes(task, "train", count or MOST_IMAGES).images

    def first_scenes(self, task: int, split: Split, most: int) -> Scenes:
        return self.scenes(task, split, min(most, self.split_size(task, split)))

    def scenes(self, task: int, split: Split, count: int | None = None) -> Scenes:
        """The first `count` scenes of a split, or all of them."""
        available = self.split_size(task, split)
        if count is not None and count > available:
            raise SlotlensError(
                f"The {split} split of task {task} has {available:,} images, not {count:,}. "
                f"Use --images {available} or fewer."
            )
        return tetrominoes.generate(
            SCENARIOS[self.scenario][task],
            available if count is None else count,
            size=self.size,
            free_positions=self.positions == "free",
            seed=derive_seed(self.seed, task, split),
        )
