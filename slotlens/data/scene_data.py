"""What training and extraction need of a recipe's `[data]` table."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from slotlens.data.scenes import Scenes
from slotlens.settings import Settings

Split = Literal["train", "validation", "evaluation"]


class SceneData(Settings):
    """Each kind also has a `name`, a `scenario`, a `size` and a number of `evaluation_images`."""

    PATHS: ClassVar[tuple[str, ...]] = ()
    """The keys that say where files are. Work is known by what they hold, and never by these."""

    @property
    @abstractmethod
    def tasks(self) -> int: ...

    @abstractmethod
    def description(self) -> dict[str, int | str]:
        """For manifests and captions."""

    @abstractmethod
    def identity(self, task: int) -> dict[str, Any]:
        """What decides a task's training images."""

    @abstractmethod
    def split_size(self, task: int, split: Split) -> int: ...

    @abstractmethod
    def scenes(self, task: int, split: Split, count: int | None = None) -> Scenes:
        """A split's first `count` scenes, or all of them. The training split may lack masks and labels."""

    def first_scenes(self, task: int, split: Split, most: int) -> Scenes:
        return self.scenes(task, split, most)

    def preview(self, task: int, most: int) -> Scenes:
        return self.first_scenes(task, "evaluation", most)

    def training_images(self, task: int, count: int | None = None) -> np.ndarray:
        """All of them, or a random sample of up to `count`. By default scenes are taken to be in random order."""
        return (self.first_scenes(task, "train", count) if count else self.scenes(task, "train")).images

    def identify(self) -> dict[str, Any]:
        """Where its files are and what they hold, as changes to the table."""
        return {key: str(Path(getattr(self, key)).resolve()) for key in self.PATHS}

    def check(self) -> None:
        """Refuse, before any training, data that would fail later."""
