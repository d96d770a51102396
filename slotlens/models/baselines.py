"""These models group a frozen backbone's patches without any training. Learned slots should do better."""

import math
import warnings
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from slotlens.models.base import Autoencoder, Decoded, Grouping

KMEANS_STARTS = 3


class Partition(Autoencoder):
    """A slot is the mean feature of its patches. There is no decoder, so those patches are its mask."""

    channels_last = False
    noise_shape = (0,)

    def __init__(self, encoder: nn.Module, count: int) -> None:
        super().__init__()
        self.encoder, self.count = encoder, count

    @abstractmethod
    def shares(self, features: Tensor) -> Tensor:
        """Map features (images, patches, channels) to each slot's share of each patch, (images, slots, patches)."""

    def group(self, features: Tensor, noise: Tensor) -> Grouping:
        shares = self.shares(features).to(features)
        return Grouping(shares @ features / shares.sum(dim=2, keepdim=True).clamp(min=1e-12), shares)

    def decode(self, slots: Tensor) -> Decoded:
        return Decoded(None)


class Blocks(Partition):
    """Every image is cut into the same equal rectangles: the squarest grid of at most `count`, such as 2 by 3 for 7."""

    def shares(self, features: Tensor) -> Tensor:
        side, rows = math.isqrt(features.shape[1]), math.isqrt(self.count)
        return torch.kron(_bands(rows, side), _bands(self.count // rows, side)).expand(len(features), -1, -1)


class KMeans(Partition):
    """Each image's patches are clustered by k-means, on their own."""

    def shares(self, features: Tensor) -> Tensor:
        from sklearn import cluster, exceptions  # here, since other extractions can spare the import

        count = min(self.count, features.shape[1])
        clustering = cluster.KMeans(count, n_init=KMEANS_STARTS, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", exceptions.ConvergenceWarning)  # a flat image has too few distinct patches
            clusters = np.stack([clustering.fit_predict(patches) for patches in features.cpu().numpy()])
        return torch.from_numpy(clusters[:, None] == np.arange(count)[:, None])


def _bands(count: int, side: int) -> Tensor:
    """Return (count, side): the share of each of a line's patches that lies in each of `count` equal bands."""
    edges = torch.linspace(0, side, count + 1)[:, None]
    return (edges - torch.arange(side)).clamp(0, 1).diff(dim=0)
