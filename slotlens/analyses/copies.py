"""Which images show the same source crop."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse


def share_a_source(
    images: Sequence[int] | np.ndarray, sources: Sequence[str] | np.ndarray, count: int
) -> sparse.csr_array:
    """(count, count) booleans, from the image and the source of each cell."""
    codes, names = pd.factorize(np.asarray(sources, dtype=object))
    shown = sparse.csr_array((np.ones(len(codes)), (np.asarray(images, dtype=int), codes)), shape=(count, len(names)))
    return shown @ shown.T > 0
