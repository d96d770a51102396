"""What one analysis looks at: a lineage's chosen task pairs, under the user's settings."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from slotlens.analyses.pool import Pool, contradiction, load_gates, load_pool
from slotlens.analyses.sampling import query_share
from slotlens.store.extraction import Extraction
from slotlens.store.factors import common_factors
from slotlens.store.lineage import Lineage
from slotlens.store.schema import GIVEN, MAIN, FactorInfo
from slotlens.task_pairs import TaskPair

EmbeddingMethod = Literal["tsne", "umap", "pca"]


@dataclass(frozen=True)
class EmbeddingSettings:
    method: EmbeddingMethod = "tsne"
    points: int = 4_000
    perplexity: float = 30
    with_background: bool = False


@dataclass(frozen=True)
class Subject:
    lineage: Lineage
    pairs: list[TaskPair]
    ks: list[int]
    headline_k: int
    embedding: EmbeddingSettings
    exact: bool = False
    equal_n: int | None = None
    """The number of slots at which the report's models are compared, where their pools differ in size."""

    @property
    def extractions(self) -> dict[TaskPair, Extraction]:
        return {pair: self.lineage.extractions[pair] for pair in self.pairs}

    @property
    def inputs(self) -> dict[TaskPair, Extraction]:
        """All that an analysis may read: the chosen checkpoints on any task, and each chosen task as first learned."""
        checkpoints, tasks = {pair.trained for pair in self.pairs}, {pair.evaluated for pair in self.pairs}
        return {
            pair: extraction
            for pair, extraction in self.lineage.extractions.items()
            if pair.trained in checkpoints
            or (pair.trained == pair.evaluated < max(checkpoints) and pair.trained in tasks)
        }

    @cached_property
    def factors(self) -> dict[str, FactorInfo]:
        return common_factors(extraction.manifest for extraction in self.extractions.values())

    @cached_property
    def pool(self) -> Pool:
        return load_pool(self.extractions)

    @cached_property
    def query_share(self) -> float:
        """Of the slots, that ask for their neighbours."""
        return 1 if self.exact else query_share(len(self.pool))

    @cached_property
    def gate_iterations(self) -> int:
        """0 unless every task pair has gates, and of one shape."""
        extractions = self.extractions.values()
        if not all(each.has("update_gate") for each in extractions):
            return 0
        shapes = {each.array("update_gate").shape[1:] for each in extractions}
        return shapes.pop()[0] if len(shapes) == 1 else 0

    def gates(self, control: str = MAIN, iteration: int | None = None) -> np.ndarray:
        return load_gates(self.extractions.values(), control, iteration)

    def control_pool(self, control: str) -> Pool | None:
        """The slots of one of `extract`'s control passes, if every task pair has them."""
        gathered = all(extraction.has("slots", control) for extraction in self.extractions.values())
        return load_pool(self.extractions, control) if gathered else None

    @cached_property
    def contradictions(self) -> dict[tuple[TaskPair, TaskPair], str]:
        """For imported task pairs of one task: why their image numbers cannot mean the same images."""
        if self.lineage.latest.matching != GIVEN:
            return {}
        found = {pairs: contradiction(*map(self.pool.only, pairs)) for pairs in self._same_task()}
        return {pairs: cause for pairs, cause in found.items() if cause}

    def successions(self) -> list[tuple[TaskPair, TaskPair]]:
        """The same images at one chosen checkpoint and at the next."""
        return [pairs for pairs in self._same_task() if pairs not in self.contradictions]

    def _same_task(self) -> list[tuple[TaskPair, TaskPair]]:
        by_data = sorted(self.pairs, key=lambda pair: (pair.evaluated, pair.trained))
        return [(first, second) for first, second in pairwise(by_data) if first.evaluated == second.evaluated]
