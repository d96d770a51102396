"""Make up slots that encode their labels, as slots.npy and labels.csv for `slotlens import`.

One checkpoint has seen the images of two tasks.
"""

from pathlib import Path

import numpy as np
import pandas as pd

OBJECTS_PER_IMAGE, TASKS = 4, 2
FEW_CLASSES = 6


def write_slots(folder: Path, images: int, width: int, factors: int, classes: int) -> None:
    """Write the slots of `images` images per task. Each is noise plus one random vector for each factor's value.

    The first factor has `classes` values. Of the others, every second is continuous, and the rest have six values.
    """
    stream, count = np.random.default_rng(0), TASKS * images * OBJECTS_PER_IMAGE
    image, objects = np.divmod(np.arange(count), OBJECTS_PER_IMAGE)
    labels = pd.DataFrame({"task_pair": [f"E{task}/T0" for task in image // images], "image": image, "object": objects})
    slots = stream.normal(size=(count, width))
    for factor in range(factors):
        if factor % 2:
            values = stream.normal(size=count)
            slots += values[:, None] * stream.normal(size=width)
            labels[f"amount_{factor}"] = values
        else:
            n_values = FEW_CLASSES if factor else classes
            codes = stream.permutation(count) % n_values
            slots += stream.normal(size=(n_values, width))[codes]
            labels[f"kind_{factor}"] = [f"class {code}" for code in codes]
    np.save(folder / "slots.npy", slots.astype(np.float32))
    labels.to_csv(folder / "labels.csv", index=False)
