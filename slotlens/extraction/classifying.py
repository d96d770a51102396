"""A continual classifier's logits on one task's images, and after its last task the few-shot test."""

import pandas as pd
import torch

from slotlens.analyses.copies import share_a_source
from slotlens.compslot.few_shot import draw_episodes, episode_accuracies
from slotlens.compslot.learners.base import Learner
from slotlens.compslot.recipe import CompslotRecipe
from slotlens.compslot.task_context import encode
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.progress import progress_bar
from slotlens.store.writing import ExtractionWriter
from slotlens.training.evaluation import evaluating, scene_batches
from slotlens.training.runtime import Runtime


def write_logits(learner: Learner, scenes: Scenes, runtime: Runtime, writer: ExtractionWriter, title: str) -> None:
    """(images, classes seen)."""
    with evaluating(learner), progress_bar(title, len(scenes)) as bar:
        for _, images, _ in scene_batches(scenes, (0,), runtime, seed=0):
            logits = _finite(learner(images))
            writer.append("logits", logits.cpu().numpy(), len(scenes))
            bar.advance(len(logits))


def write_few_shot(learner: Learner, recipe: CompslotRecipe, runtime: Runtime, writer: ExtractionWriter) -> None:
    """A row an episode of each suite."""
    settings, tables = recipe.few_shot, []
    for suite, images in recipe.data.suites().items() if settings.episodes else ():
        features = _finite(
            encode(learner, learner.features, images, runtime, f"Few-shot {suite}", runtime.chunk)
        ).numpy()
        # A composed suite repeats a crop only in other classes, where its copy would draw the query away.
        cells = [(place, cell.source) for place, item in enumerate(images.items) for cell in item.cells]
        is_composed = recipe.data.catalogue.is_composed
        copies = (
            share_a_source([each[0] for each in cells], [each[1] for each in cells], len(images))
            if is_composed
            else None
        )
        accuracies = episode_accuracies(features, draw_episodes(images.labels, settings), settings.shots, copies)
        tables.append(pd.DataFrame({"suite": suite, "episode": range(len(accuracies)), "accuracy": accuracies}))
    if tables:
        writer.put_table("few_shot", pd.concat(tables))


def _finite(values: torch.Tensor) -> torch.Tensor:
    if not values.isfinite().all():
        raise SlotlensError("The learner's output holds NaN or infinity. Train it again, at a lower learning_rate.")
    return values
