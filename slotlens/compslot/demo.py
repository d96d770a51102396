"""`slotlens demo compslot` composes its benchmark here, and gets the recipe's settings that go with it."""

from collections.abc import Sequence
from pathlib import Path

from slotlens.compslot import COMPSLOT, LABELS, PLAIN_LEARNER
from slotlens.compslot.data.compose import Composition, compose, unseen_concepts
from slotlens.compslot.data.objects import write_objects
from slotlens.compslot.data.sources import read_sources
from slotlens.errors import SlotlensError
from slotlens.runs.recipe_file import load_recipe

RECIPE = "compslot-quick"
SIZES = ((10, 20, 5), (8, 12, 3), (6, 6, 2))
"""The benchmark has the first of these numbers of concepts, classes and classes a task that its source allows."""
FEWEST_IMAGES = 10


def prepare(source: Path | None, out: Path, assignments: Sequence[str], force: bool) -> list[str]:
    """Compose `out/composed` from a folder of classes, or from drawn objects. Return the changes to `RECIPE`."""
    load_recipe(RECIPE, assignments, identified=False).open_backbone()  # which says how to get it, before any work
    if source is None:
        write_objects(source := out / "objects")
    concepts, classes, each_task = _largest_size(source)
    compose(source, out / "composed", Composition(concepts, classes, 40, 2, 20, 2, cell=98, seed=0), force)
    return [
        *(f"data.path={out / 'composed'}", f"data.first_classes={each_task}", f"data.later_classes={each_task}"),
        *(f"strategies=[{PLAIN_LEARNER},{COMPSLOT},{LABELS}]", "few_shot.episodes=0", *assignments),
    ]


def _largest_size(source: Path) -> tuple[int, int, int]:
    counts = {name: len(images) for name, images in read_sources(source).items()}
    if small := [name for name, count in counts.items() if count < FEWEST_IMAGES]:
        raise SlotlensError(
            f"The class {small[0]!r} has {counts[small[0]]} images, and the demo needs {FEWEST_IMAGES}. "
            "Add images, or remove the class."
        )
    needs = {size: size[0] + unseen_concepts(size[1]) for size in SIZES}
    if not (fitting := [size for size in SIZES if needs[size] <= len(counts)]):
        raise SlotlensError(
            f"{source} has {len(counts)} classes, and the demo needs {min(needs.values())}. Add classes, or leave out "
            "the folder to use drawn objects."
        )
    return fitting[0]
