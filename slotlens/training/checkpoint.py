"""slotlens's own checkpoints: tensors and plain values, which `torch.load(weights_only=True)` opens."""

import hashlib
import pickle
import warnings
import zipfile
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slotlens.errors import SlotlensError, require_format
from slotlens.files import atomic_file, digest
from slotlens.models.autoencoder import SlotAutoencoder
from slotlens.settings import validate
from slotlens.shipped import shipped_checkpoints
from slotlens.training.recipe import Recipe

FORMAT = "slotlens-checkpoint"
FORMAT_VERSION = 1
# Spelt out, because stored checkpoints name each other by id: a new setting must not change the old ids.
DATA_KEYS_IN_ID = {
    *("name", "scenario", "size", "positions", "seed"),
    *("first_task_images", "later_task_images", "validation_images", "evaluation_images"),
}


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    seed: int
    strategy: str
    task: int
    phase: str
    steps: int
    """Since the start of the first task."""
    parent: str | None
    """The id of the checkpoint that this phase started from."""
    history: list[str]
    """The id of the checkpoint that ended each earlier task."""
    trained_on: dict[str, str]
    """Device type and precision."""
    weights: dict[str, Tensor]

    @cached_property
    def id(self) -> str:
        """A hash of the weights and of the experiment that gave them."""
        weights = hashlib.sha256()
        for name, tensor in sorted(self.weights.items()):
            weights.update(name.encode() + tensor.numpy().tobytes())
        data = self.recipe.data.model_dump(include=DATA_KEYS_IN_ID)
        return digest([weights.hexdigest(), self.seed, self.strategy, self.task, data])

    def model(self) -> SlotAutoencoder:
        model = initial_model(self.recipe, self.seed)
        model.load_state_dict(self.weights)
        return model

    def save(self, path: Path) -> None:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "scenario": self.recipe.data.scenario}
        save_tensors({**header, **content, "recipe": self.recipe.model_dump()}, path)


def initial_model(recipe: Recipe, seed: int) -> SlotAutoencoder:
    """The model before its first step. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return recipe.build_model()


def weights_of(model: torch.nn.Module) -> dict[str, Tensor]:
    """A copy on the CPU, in the default memory layout."""
    layout = torch.contiguous_format
    return {name: tensor.to("cpu", copy=True, memory_format=layout) for name, tensor in model.state_dict().items()}


def save_tensors(content: dict[str, Any], path: Path) -> None:
    # Given a path, torch would write the temporary name into the archive.
    with atomic_file(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


def find_checkpoint(name: Path) -> Path:
    """A file, or else a shipped checkpoint such as `tetrominoes-quick/T0.pt`."""
    if name.is_file():
        return name
    if name.is_dir():
        raise SlotlensError(f"{name} is a folder. Name the checkpoints in it: {name / '*.pt'}")
    shipped = shipped_checkpoints()
    if name.as_posix() in shipped:
        return shipped[name.as_posix()]
    raise SlotlensError(
        f"There is no checkpoint at {name}. Check the path, make one with `slotlens train tetrominoes-quick`, "
        f"or name a shipped one: {', '.join(shipped)}."
    )


def load_checkpoint(path: Path) -> Checkpoint:
    content = load_tensors(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise _foreign(path)
    require_format(content.get("format_version"), FORMAT_VERSION, str(path))
    try:
        values = {field.name: content[field.name] for field in fields(Checkpoint)}
        checkpoint = Checkpoint(**{**values, "recipe": validate(Recipe, values["recipe"], f"The recipe in {path}")})
        checkpoint.model()
    except (KeyError, RuntimeError, TypeError) as error:
        raise SlotlensError(
            f"{path} is incomplete, or its weights do not fit its recipe ({' '.join(str(error).split())[:200]}). "
            "Use the file as `slotlens train` wrote it."
        ) from error
    return checkpoint


def load_tensors(path: Path) -> Any:
    """Open a torch file without running anything in it."""
    try:
        with path.open("rb") as file:
            start = file.read(2)
    except OSError as error:
        raise SlotlensError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error
    if not b"PK".startswith(start):
        raise _foreign(path)
    damaged = SlotlensError(f"{path} is truncated or damaged. Copy it again from its source, or train it again.")
    try:
        # torch does not check the archive's checksums, and would load altered weights without a word.
        with zipfile.ZipFile(path) as archive:
            intact = archive.testzip() is None
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, EOFError) as error:
        raise damaged from error
    if not intact:
        raise damaged
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise _foreign(path) from error


def _foreign(path: Path) -> SlotlensError:
    return SlotlensError(
        f"{path} is not a slotlens checkpoint. Give a .pt file written by `slotlens train`. To get slots and "
        "gates from a model of your own, run it inside `with slotlens.record(model)` in Python."
    )
