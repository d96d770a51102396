"""Rendered scenes on disk, fifty to a file. A scene follows from its series and its number alone."""

import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slotlens.data.clevr.attributes import FACTORS, SHAPES
from slotlens.data.row_file import RowFile
from slotlens.data.scenes import Scenes
from slotlens.errors import SlotlensError
from slotlens.files import atomic_file
from slotlens.seeds import derive_seed

SHARD_IMAGES = 50
LOOK = 1
"""Raised whenever the same settings would give other images, so that old and new ones never mix."""


@dataclass(frozen=True)
class Series:
    """The endless scenes of one split of one task. Scenarios that have the task share them."""

    root: Path
    shapes: tuple[int, ...]
    split: str
    size: int
    samples: int
    seed: int

    @property
    def name(self) -> str:
        return f"shapes{self.shapes[0]}-{self.shapes[-1]}-{self.split}"

    def file(self, shard: int) -> Path:
        settings = f"v{LOOK}-{self.size}px-{self.samples}samples-seed{self.seed}"
        return self.root / settings / self.name / f"{shard:05}.npz"

    def missing(self, count: int) -> list[int]:
        """The shards that the first `count` scenes still need."""
        return [shard for shard in _shards(count) if not self.file(shard).is_file()]

    def render(self, shard: int) -> None:
        from slotlens.data.clevr.renderer import render  # reading needs no Mitsuba

        arrays, names = defaultdict(list), [SHAPES[shape - 1] for shape in self.shapes]
        for number in range(shard * SHARD_IMAGES, (shard + 1) * SHARD_IMAGES):
            seed = derive_seed(self.seed, *self.shapes, self.split, number)
            image, mask, layout = render(names, seed, self.size, self.samples)
            labels = {factor: [getattr(thing, factor) for thing in layout.things] for factor in FACTORS}
            for name, values in {"image": image, "mask": mask, **labels}.items():
                arrays[name].append(values)
        with atomic_file(self.file(shard)) as partial, partial.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **{name: np.array(rows) for name, rows in arrays.items()})

    def read(self, count: int) -> Scenes:
        images, masks, labels = RowFile(), RowFile(), defaultdict(list)
        for file in map(self.file, _shards(count)):
            try:
                with np.load(file) as shard:
                    images.extend(shard["image"])
                    masks.extend(shard["mask"])
                    for factor in FACTORS:
                        labels[factor].append(shard[factor])
            except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
                raise SlotlensError(f"{file} is damaged. Delete it, and run `slotlens data render` again.") from error
        joined = {factor: np.concatenate(parts)[:count] for factor, parts in labels.items()}
        return Scenes(images.finish()[:count], masks.finish()[:count], joined, FACTORS)


def _shards(count: int) -> range:
    return range(-(-count // SHARD_IMAGES))
