"""slotlens's own checkpoints: tensors and plain values, which `torch.load(weights_only=True)` opens."""

import shlex
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from slotlens.errors import SlotlensError, require_format
from slotlens.files import atomic_file, digest
from slotlens.interop.foreign import ForeignModel
from slotlens.interop.loading import UntrustedError, read_checkpoint_file
from slotlens.interop.noise import global_seed
from slotlens.interop.weights import choose_weights, load_strictly, weights_digest
from slotlens.models.base import Model
from slotlens.settings import validate
from slotlens.shipped import shipped_checkpoints
from slotlens.training.recipe import Recipe

FORMAT = "slotlens-checkpoint"
FORMAT_VERSION = 1
# Spelt out, because stored checkpoints name each other by id: a new setting must not change the old ids.
DATA_KEYS_IN_ID = {
    *("name", "scenario", "size", "positions", "seed", "fingerprint", "split", "crop"),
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
    helper: dict[str, Tensor] = field(default_factory=dict)
    """The weights of a strategy's second network: Generative Replay's VAE."""

    @cached_property
    def weights_digest(self) -> str:
        return weights_digest(self.weights, self.helper)

    @cached_property
    def id(self) -> str:
        """A hash of the weights and of the experiment that gave them."""
        data = self.recipe.data.model_dump(include=DATA_KEYS_IN_ID)
        return digest([self.weights_digest, self.seed, self.strategy, self.task, data])

    def model(self, recipe: Recipe | None = None) -> Model:
        """Built from its own recipe, or from another with the same network."""
        model = untrained_model(recipe or self.recipe, self.seed)
        if isinstance(model, ForeignModel):
            load_strictly(model.module, self.weights, "the checkpoint")
        else:
            model.load_state_dict(self.weights)
        return model

    def save(self, path: Path) -> None:
        content = {each.name: getattr(self, each.name) for each in fields(self)}
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "scenario": self.recipe.data.scenario}
        save_tensors({**header, **content, "recipe": self.recipe.model_dump()}, path)


def untrained_model(recipe: Recipe, seed: int) -> Model:
    with global_seed(seed):
        return recipe.build_model()


def initial_model(recipe: Recipe, seed: int) -> Model:
    """The model before its first step: untrained, or with the weights that the recipe starts from."""
    model = untrained_model(recipe, seed)
    if isinstance(model, ForeignModel) and recipe.model.custom and (file := recipe.model.custom.weights):
        try:
            content = read_checkpoint_file(Path(file))
        except UntrustedError as error:
            raise SlotlensError(f"{file} holds more than weights. Save its state dict in a file of its own.") from error
        load_strictly(model.module, choose_weights(content, None, file)[1], file)
    return model


def weights_of(model: torch.nn.Module) -> dict[str, Tensor]:
    """A copy on the CPU, in the default memory layout. A user's module keeps its own keys."""
    model = model.module if isinstance(model, ForeignModel) else model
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
    try:
        checkpoint = as_checkpoint(read_checkpoint_file(path), path)
    except UntrustedError:
        checkpoint = None
    if checkpoint is None:
        raise SlotlensError(
            f"{path} is not a slotlens checkpoint. For a model of your own, add --model, --data and --task-pair: "
            f"`slotlens inspect {shlex.quote(str(path))}` shows the command."
        )
    return checkpoint


def as_checkpoint(content: Any, path: Path) -> Checkpoint | None:
    """None for anyone else's file. Code that a recipe names is not imported."""
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        return None
    require_format(content.get("format_version"), FORMAT_VERSION, str(path))
    try:
        values: dict[str, Any] = {each.name: ({"helper": {}} | content)[each.name] for each in fields(Checkpoint)}
        checkpoint = Checkpoint(**{**values, "recipe": validate(Recipe, values["recipe"], f"The recipe in {path}")})
        if not checkpoint.recipe.model.custom:
            checkpoint.model()
    except (KeyError, RuntimeError, TypeError) as error:
        raise SlotlensError(
            f"{path} is incomplete, or its weights do not fit its recipe ({' '.join(str(error).split())[:200]}). "
            "Use the file as `slotlens train` wrote it."
        ) from error
    return checkpoint
