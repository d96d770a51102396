"""Compose the benchmark of `slotlens demo compslot`, and choose the recipe's settings that go with it.

The benchmark's images are 2x2 grids, and each of its classes is a pair of concepts, which are classes of the source
folder. A recipe is a TOML file of training settings. The changes to it are `KEY=VALUE` strings, which train a
classifier without a teacher, with CompSLOT's slots as its teacher, and with the class labels as a control.
"""

from collections.abc import Sequence
from pathlib import Path

from slotlens.compslot import COMPSLOT, LABELS, PLAIN_LEARNER
from slotlens.compslot.data.compose import Composition, compose, count_unseen_concepts
from slotlens.compslot.data.demo_objects import write_objects
from slotlens.compslot.data.sources import read_sources
from slotlens.errors import SlotlensError

RECIPE = "compslot-quick"
LEARNER = "ease"
"""It is taught on every task, and does not forget as the recipe's linear head does."""
SIZES = ((10, 20, 5), (8, 12, 3), (6, 6, 2))
"""The numbers of concepts, classes and classes per task. The benchmark gets the first that its source allows."""
MIN_IMAGES = 10


def prepare(source: Path | None, out: Path, assignments: Sequence[str], force: bool) -> list[str]:
    """Compose `out/composed` from a folder of classes, or from drawn objects. Return the changes to `RECIPE`."""
    if source is None:
        source = out / "objects"
        write_objects(source)
    concepts, classes, classes_per_task = _largest_size(source)
    composition = Composition(concepts, classes, train=40, validation=2, test=20, few_shot=2, cell=98, seed=0)
    compose(source, out / "composed", composition, force)
    return [
        f"learner={LEARNER}",
        f"data.path={out / 'composed'}",
        f"data.first_classes={classes_per_task}",
        f"data.later_classes={classes_per_task}",
        f"strategies=[{PLAIN_LEARNER},{COMPSLOT},{LABELS}]",
        "few_shot.episodes=0",
        *assignments,
    ]


def _largest_size(source: Path) -> tuple[int, int, int]:
    """Return the first of `SIZES` for which the folder has enough classes."""
    counts = {name: len(images) for name, images in read_sources(source).items()}
    if small := [name for name, count in counts.items() if count < MIN_IMAGES]:
        raise SlotlensError(
            f"The class {small[0]!r} has {counts[small[0]]} images, and the demo needs {MIN_IMAGES}. "
            "Add images, or remove the class."
        )
    n_needed = {size: size[0] + count_unseen_concepts(size[1]) for size in SIZES}
    fitting = [size for size in SIZES if n_needed[size] <= len(counts)]
    if not fitting:
        raise SlotlensError(
            f"{source} has {len(counts)} classes, and the demo needs {min(n_needed.values())}. "
            "Add classes, or leave out the folder to use drawn objects."
        )
    return fitting[0]
