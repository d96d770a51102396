"""Check for signs that a user's model is being run wrongly: masks at chance, a wrong input range, or too few slots.

`scores` has one row per image. FG-ARI is the adjusted Rand index between the slots' masks and the true objects, over
foreground pixels; from `LEARNED` up, the model counts as having found the objects. mSC is the mean, over objects, of
the best mask's IoU. A `task_pair` such as E0/T1 names the images' task and the checkpoint, and is
empty without tasks.
"""

from contextlib import suppress

import numpy as np
import pandas as pd

from slotlens._utils.front_end import option
from slotlens._utils.messages import Message
from slotlens.analyses.columns import CHANCE, FG_ARI_SEVERAL_OBJECTS
from slotlens.analyses.results import LEARNED
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.interop.portable.ranges import RANGES, Range
from slotlens.models.base import Model
from slotlens.models.external.base import ExternalModel
from slotlens.models.inference import exact_inference, image_scores, observe_batch, scene_batches
from slotlens.models.runtime import Runtime

MARGIN = 0.1
"""FG-ARI must beat chance by this margin, and so must another input range beat the default to put it in doubt."""
CHANCE_FG_ARI = f"{CHANCE}_{FG_ARI_SEVERAL_OBJECTS}"
GOOD_MSC = 0.5
N_TRIAL_IMAGES = 64


def range_warnings(
    scores: pd.DataFrame, task_pair: str, trials: dict[Range, pd.DataFrame] | None, input_range: Range
) -> list[Message]:
    """Refuse an input range if another is clearly better, since every number would then be wrong.

    `trials` is the result of `try_input_ranges`. No model was trained both on bytes and on values a hundred times
    smaller. If both help, it gains from any contrast, as a noisy model does, and that gives only a warning.
    """
    gains = _clear_gains(scores, trials or {})
    if not gains:
        return []
    best = max(gains, key=lambda name: gains[name].mean())
    before = _quality(scores)[gains[best].index].mean()
    images = f"images of {task_pair}" if task_pair else "images"
    text = (
        f"The input range is in doubt: on {len(gains[best])} {images}, the masks score {before:.2f} "
        f"with {input_range} and {before + gains[best].mean():.2f} with {best}. Give {option('input_range', best)}"
        f", or {option('input_range', input_range)} if the model was trained with that."
    )
    if "byte" in gains and len(gains) > 1:
        return [Message(text, is_warning=True)]
    raise SlotlensError(text)


def mask_warnings(
    scores: pd.DataFrame, task_pair: str, *, no_range_helps: bool = False, has_photographs: bool = False
) -> list[Message]:
    """Return a warning if the masks are so poor that the module is probably not run as it was in training.

    Good models beat chance by little on photographs, so there any gain passes that is clear of the sampling error.
    """
    if CHANCE_FG_ARI not in scores:
        return []
    several_objects = scores.loc[scores["n_objects"] > 1, ["fg_ari", CHANCE_FG_ARI]]
    msc = scores["msc"].mean()
    fg_ari, chance = several_objects.mean()
    gains = several_objects["fg_ari"] - several_objects[CHANCE_FG_ARI]
    margin = np.fmin(2 * gains.std() / np.sqrt(max(gains.count(), 1)), MARGIN) if has_photographs else MARGIN
    if fg_ari < min(LEARNED, chance + margin):
        # No number is quoted: it would not be the report's, which also counts images of one object.
        problem = "score little or no better than chance, by FG-ARI."
    elif msc < GOOD_MSC and not fg_ari >= chance + margin:
        # One object per image, or one layout in all, lets wrong masks have a high FG-ARI.
        problem = f"miss the objects: mSC is only {msc:.2f}, and FG-ARI says little of these scenes."
    else:
        return []
    opening = f"At {task_pair} the" if task_pair else "The"
    tried = "Other scalings of the pixels were tried, and none helps. " if no_range_helps else ""
    advice = (
        f"Check {option('masks')}, {option('size')}, and that the module gets and computes what it did in training."
    )
    return [Message(f"{opening} masks {problem} {tried}{advice}", is_warning=True)]


def _quality(scores: pd.DataFrame) -> pd.Series:
    """Return each image's FG-ARI, or with one object its mSC: FG-ARI is then 0 for a pixel less, and 1 for one mask."""
    return scores["fg_ari"].where(scores["n_objects"] > 1, scores["msc"])


def _clear_gains(scores: pd.DataFrame, trials: dict[Range, pd.DataFrame]) -> dict[Range, pd.Series]:
    """Return the gain in quality per image, for each input range that clearly helps."""
    gains = {}
    for input_range, trial in trials.items():
        quality = _quality(trial.assign(n_objects=scores["n_objects"]))
        gain = (quality - _quality(scores)).dropna()
        is_clear = len(gain) > 1 and gain.mean() > max(MARGIN, 3 * gain.std() / len(gain) ** 0.5)
        # Masks that merely tile the image can raise a poor FG-ARI, so mSC must agree unless the objects were found.
        if is_clear and (quality.mean() >= LEARNED or (trial["msc"] - scores["msc"]).mean() >= 0):
            gains[input_range] = gain
    return gains


def try_input_ranges(
    model: Model, scenes: Scenes, runtime: Runtime, seed: int, scores: pd.DataFrame
) -> dict[Range, pd.DataFrame] | None:
    """Return the scores of the first images in each other input range, with the same noise.

    The result is None if the user gave the range, if `scores` are good, and if the model runs in no other range.
    """
    is_given = isinstance(model, ExternalModel) and "input_range" in model.interface.model_fields_set
    if is_given or "fg_ari" not in scores or not _quality(scores).mean() < LEARNED:
        return None
    original_range, original_omissions = model.input_range, dict(model.omissions)
    trials = {}
    for input_range in RANGES:
        if input_range != original_range:
            model.input_range = input_range
            with exact_inference(), suppress(SlotlensError):  # a range in which the model fails does not help
                trials[input_range] = _score_first_images(model, scenes, runtime, seed)
    model.input_range, model.omissions = original_range, original_omissions
    return trials or None


def _score_first_images(model: Model, scenes: Scenes, runtime: Runtime, seed: int) -> pd.DataFrame:
    tables = []
    for batch, images, noise in scene_batches(scenes, model.noise_shape, runtime, seed):
        if batch.start >= N_TRIAL_IMAGES:
            break
        observation = observe_batch(model, images, noise).for_scoring()
        tables.append(pd.DataFrame(image_scores(observation, images, scenes, batch)))
    return pd.concat(tables, ignore_index=True)


def crowding_notes(object_counts: np.ndarray, matched: np.ndarray, task_pair: str) -> list[Message]:
    """Count the objects without a slot. `object_counts` is (images,), and `matched` (images, slots) holds their ids."""
    left_over = object_counts - (matched > 0).sum(axis=1)
    if not left_over.any():
        return []
    opening = f"At {task_pair}, " if task_pair else ""
    text = (
        f"{opening}{np.count_nonzero(left_over):,} of {len(object_counts):,} images have more objects than slots, so "
        f"{left_over.sum():,} of {object_counts.sum():,} objects have no slot. There even a slot of the background "
        "gets an object's label."
    )
    return [Message(text)]
