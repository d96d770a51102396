"""The first evaluation images of each task pair with what the model made of them. The data's seed picks them."""

import numpy as np
import pandas as pd

from slotlens.analyses.subject import Subject
from slotlens.store.cache import Tables
from slotlens.store.results import pack_picture


def analyse_examples(subject: Subject) -> Tables:
    examples = []
    for pair, extraction in subject.extractions.items():
        rows = extraction.table("rows")
        arrays = [extraction.array(f"example_{name}") for name in ("images", "reconstructions", "masks")]
        for image, (pixels, reconstruction, masks) in enumerate(zip(*arrays, strict=True)):
            objects = rows.loc[rows["image"] == image, "object"].to_numpy()
            # By object, background slots last, so that a column shows one object at every checkpoint.
            order = np.lexsort((objects, objects == 0))
            examples.append(
                {
                    "task_pair": str(pair),
                    "checkpoint": extraction.manifest.checkpoint,
                    "image": image,
                    "objects": int((objects > 0).sum()),
                    "pixels": pack_picture(pixels),
                    "reconstruction": pack_picture(reconstruction),
                    "masks": pack_picture(masks[order]),
                }
            )
    return {"examples": pd.DataFrame(examples)}
