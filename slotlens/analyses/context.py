"""What an analysis is, and the context that it is given: one lineage's chosen task pairs, and the user's settings.

A task pair, Ei/Tj, is the images of task i seen by the checkpoint trained up to task j. Its slots are stored in a
folder, an `Extraction`, once for each pass over the images: the main one, and controls such as an untrained network.
The context reads them as a `SlotSet`, vectors with a table of labels. Its pool holds the slots that are not background,
and a query is one whose neighbours are sought.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from slotlens._utils.factors import Factor, common_factors
from slotlens.analyses.controls import CONTROLS, Control
from slotlens.analyses.pairing import contradiction, image_folds, same_objects
from slotlens.measures.alignment import rotate_held_out
from slotlens.measures.embedding import EmbeddingMethod
from slotlens.measures.search.sampling import query_share
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.lineage import Lineage
from slotlens.store.schema import GIVEN, MAIN
from slotlens.store.slot_files import SlotFiles
from slotlens.store.slot_set import SlotSet
from slotlens.task_pairs import TaskPair


@dataclass(frozen=True)
class EmbeddingSettings:
    method: EmbeddingMethod = "tsne"
    points: int = 4_000
    perplexity: float = 30
    with_background: bool = False


@dataclass(frozen=True)
class AnalysisContext:
    """The input of every analysis: one lineage (a run's checkpoints), its chosen task pairs, and the settings."""

    lineage: Lineage
    pairs: list[TaskPair]
    ks: list[int]
    """Every k to compute, including those that only curves need."""
    headline_k: int
    embedding: EmbeddingSettings
    exact: bool = False
    """Whether every slot of a large pool is a query."""
    equal_n: int | None = None
    """The number of slots at which the report's models are compared, where their pools differ in size."""
    brief: bool = False
    """Whether to report fewer controls and every score, as in a study, whose intervals are over seeds."""
    peers: tuple[Lineage, ...] = ()
    """The other seeds and models that this lineage's slots are compared with."""

    @property
    def extractions(self) -> dict[TaskPair, Extraction]:
        return {pair: self.lineage.extractions[pair] for pair in self.pairs}

    @property
    def inputs(self) -> dict[TaskPair, Extraction]:
        """The extractions that an analysis may read: chosen checkpoints on any task, and each chosen task's Ei/Ti."""
        checkpoints, tasks = {pair.trained for pair in self.pairs}, {pair.evaluated for pair in self.pairs}
        return {
            pair: extraction
            for pair, extraction in self.lineage.extractions.items()
            if pair.trained in checkpoints
            or (pair.trained == pair.evaluated < max(checkpoints) and pair.trained in tasks)
        }

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return common_factors([extraction.manifest.factors for extraction in self.extractions.values()])

    @cached_property
    def pool(self) -> SlotSet:
        """The foreground slots of all chosen task pairs."""
        return self.read()

    @cached_property
    def query_share(self) -> float:
        """The share of the slots that serve as queries."""
        return 1 if self.exact else query_share(len(self.pool))

    def slots_of(self, pair: TaskPair) -> SlotSet:
        return self.pool.where(task_pair=pair)

    def read(self, control: str = MAIN, *, background: bool = False) -> SlotSet:
        """Read the slots of one pass, for all chosen task pairs."""
        return SlotSet.read(SlotFiles.pooled(self.extractions.values(), control, background))

    def stored_pass(self, control: str) -> SlotSet | None:
        """Return the slots of one of `extract`'s control passes, or None unless every task pair has them."""
        is_stored = all(extraction.has("slots", control) for extraction in self.extractions.values())
        return self.read(control) if is_stored else None

    def control_pool(self, control: Control) -> SlotSet | None:
        """Return the slots that a control measures in place of the pool, or None if it does not apply."""
        return control.pool(self) if control.pool and self.supports(control) else None

    def aligned_pool(self) -> SlotSet | None:
        """Rotate every later checkpoint's slots into the first one's space, using the objects that both saw."""
        pool = self.pool
        first, *later = np.unique(pool.checkpoints)
        if not later:
            return None

        def seen_by(checkpoint: int) -> SlotSet:
            extractions = [extraction for pair, extraction in self.inputs.items() if pair.trained == checkpoint]
            return SlotSet.read(SlotFiles.pooled(extractions))

        slots, reference = pool.unit.copy(), seen_by(first)
        for checkpoint in later:
            seen = seen_by(checkpoint)
            source, target = same_objects(seen, reference)
            if not len(source):
                return None
            rows = pool.checkpoints == checkpoint
            folds, fit_folds = image_folds(pool, seen)
            if contradiction(seen.take(source), reference.take(target)):
                return None
            aligned = rotate_held_out(
                slots[rows], folds[rows], seen.unit[source], reference.unit[target], fit_folds[source]
            )
            if aligned is None:
                return None
            slots[rows] = aligned
        return pool.with_slots(slots)

    @cached_property
    def contradictions(self) -> dict[tuple[TaskPair, TaskPair], str]:
        """The reason, for two imported task pairs of one task, why their image numbers cannot mean the same images."""
        if self.lineage.latest.matching != GIVEN:
            return {}
        causes = {pairs: contradiction(*map(self.slots_of, pairs)) for pairs in self._same_task()}
        return {pairs: cause for pairs, cause in causes.items() if cause}

    def supports(self, control: Control) -> bool:
        """Return whether the slots meet what a control needs."""
        return not (control.matches_objects and self.contradictions)

    @cached_property
    def controls_not_run(self) -> list[str]:
        """The controls that apply to these slots, but have almost no neighbour to exclude."""
        return [control.id for control in CONTROLS if self.supports(control) and control.excludes_too_few(self.pool)]

    def successions(self) -> list[tuple[TaskPair, TaskPair]]:
        """Return each two task pairs that show the same images, at one chosen checkpoint and at the next."""
        return [pairs for pairs in self._same_task() if pairs not in self.contradictions]

    def _same_task(self) -> list[tuple[TaskPair, TaskPair]]:
        by_data = sorted(self.pairs, key=lambda pair: (pair.evaluated, pair.trained))
        return [(first, second) for first, second in pairwise(by_data) if first.evaluated == second.evaluated]


@dataclass(frozen=True)
class Analysis:
    """A computation that gives tables. It can be the function of several measures, and names its own variants."""

    name: str
    run: Callable[[AnalysisContext], Tables]
    settings: tuple[str, ...] = ()
    """The fields of the context that it reads, and that its cache key therefore holds."""
    reads_all: bool = False
    """Whether it looks at every task pair of the lineage, and not only at the chosen ones."""
    in_studies: bool = True
    """Whether a study runs it without being asked."""
    source: str | None = ""
    """A hash of the code that it runs from outside slotlens. None means that it is unknown, and turns the cache off."""
    by_task_pair: bool = False
    """Whether it measures within each task pair, and its measures have no table or figure of their own."""

    def __call__(self, context: AnalysisContext) -> Tables:
        return self.run(context)
