"""The concept module's own measures, taken for each snapshot on all the images that it was run on.

A snapshot is one checkpoint of the module. It gives each image slots, and a primitive: one vector, from a weighted
selection of those slots. On a grid benchmark, each cell of an image shows one concept, pasted from a source crop.

Purity is the share of a vector's k nearest neighbours that have its label. In go the saved outputs of one run, an
`Extraction` for each checkpoint and task (a task pair). Out come tables for the report, in which `variant` tells the
standard definition (`PAPER`) from its chance level and from controls, such as an untrained module.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from slotlens.analyses.columns import CHANCE, PAPER, PLAIN, versus
from slotlens.analyses.context import Analysis, AnalysisContext
from slotlens.analyses.measurements import Measurement, as_table
from slotlens.analyses.results import pack_picture
from slotlens.compslot import BINDING_CONTROLS, CONCEPT_FACTOR, OTHER_SOURCES
from slotlens.compslot.analyses.similarity import class_cosines, share_a_source
from slotlens.measures.homogeneity import Neighbourhoods, chance_purity
from slotlens.measures.search.neighbours import most_excluded, search_within, unit_rows
from slotlens.store.cache import Tables
from slotlens.store.extraction import Extraction
from slotlens.store.pictures import N_EXAMPLES, Pictures
from slotlens.store.schema import CONCEPTS
from slotlens.store.slot_files import SlotFiles
from slotlens.store.slot_set import SlotSet
from slotlens.task_pairs import TaskPair

Snapshot = dict[TaskPair, Extraction]
"""The extractions of one checkpoint of the concept module."""


def analyse_concepts(context: AnalysisContext) -> Tables:
    """Measure each snapshot of a concept module. Any other lineage gives no tables."""
    if context.lineage.latest.kind != CONCEPTS:
        return {}
    snapshots: dict[str, Snapshot] = {}
    for pair, extraction in context.lineage.extractions.items():
        snapshots.setdefault(f"T{pair.trained}", {})[pair] = extraction
    last, k = list(snapshots.values())[-1], context.headline_k
    rows = [row for name, snapshot in snapshots.items() for row in _primitive_purity(name, snapshot, k)]
    tables = {"class_cosines": class_cosines(list(last.values()), "primitives"), "selections": _selections(last)}
    if CONCEPT_FACTOR in context.factors:
        pools = {name: SlotSet.read(SlotFiles.pooled(snapshot.values())) for name, snapshot in snapshots.items()}
        rows += [row for name, pool in pools.items() for row in _concept_purity(name, snapshots[name], pool, k)]
        rows += [row for name, snapshot in snapshots.items() for row in _binding_controls(name, snapshot, k)]
        tables["stability"] = stability(pools)
        rows += _mean_stability(tables["stability"])
    return {"metrics": as_table(rows), **tables}


CONCEPT_ANALYSIS = Analysis("concepts", analyse_concepts, ("headline_k",), reads_all=True)


def stability(pools: dict[str, SlotSet]) -> pd.DataFrame:
    """Tabulate how far each concept's mean slot stays the same from the first snapshot to each snapshot.

    `same_concept` is its cosine to the same concept's mean, and `other_concepts` the mean cosine to the others'.
    What all slots share makes any two means alike, so `centred` first takes away the mean of a snapshot's means.
    """
    means = {
        name: pd.DataFrame(pool.slots, dtype=np.float64).groupby(pool.rows[CONCEPT_FACTOR].to_numpy()).mean()
        for name, pool in pools.items()
    }
    concepts = sorted(set.intersection(*(set(concept_means.index) for concept_means in means.values())))
    first, tables = next(iter(means)), []
    for variant in (PAPER, "centred") if len(concepts) > 1 else ():
        shared = {name: concept_means.loc[concepts] for name, concept_means in means.items()}
        unit = {
            name: unit_rows(concept_means if variant == PAPER else concept_means - concept_means.mean())
            for name, concept_means in shared.items()
        }
        for name in unit:
            cosines = unit[first] @ unit[name].T
            same, others = cosines.diagonal(), (cosines.sum(axis=1) - cosines.diagonal()) / (len(concepts) - 1)
            table = pd.DataFrame({"concept": concepts, "same_concept": same, "other_concepts": others})
            tables.append(table.assign(variant=variant, first=first, snapshot=name))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["variant", "first", "snapshot"])


def _mean_stability(table: pd.DataFrame) -> Iterator[Measurement]:
    later = table[table["first"] != table["snapshot"]]
    for (variant, first, name), rows in later.groupby(["variant", "first", "snapshot"]):
        for by in ("same_concept", "other_concepts"):
            yield Measurement("concept_stability", str(variant), versus(first, name), rows[by].mean(), len(rows), by)


def _concept_purity(name: str, snapshot: Snapshot, pool: SlotSet, k: int) -> Iterator[Measurement]:
    labels, variants = pool.factor_codes[CONCEPT_FACTOR], {PAPER: None, OTHER_SOURCES: _sources(snapshot, pool)}
    yield from _purity("concept_purity", name, pool.unit, labels, k, variants)
    yield from _chance("concept_purity", name, labels, k)
    yield _iou(PAPER, name, snapshot, pool)
    weights = np.abs(np.concatenate([extraction.array("selection_weights") for extraction in snapshot.values()]))
    is_matched = ~pd.concat(extraction.table("rows") for extraction in snapshot.values())["background"].to_numpy()
    shares = (weights * is_matched.reshape(weights.shape)).sum(axis=1) / weights.sum(axis=1)
    yield Measurement("selected_share", PLAIN, name, float(shares.mean()), len(shares))
    yield Measurement("selected_share", CHANCE, name, is_matched.mean(), len(shares))


def _binding_controls(name: str, snapshot: Snapshot, k: int) -> Iterator[Measurement]:
    for control in BINDING_CONTROLS:
        if all(extraction.has("slots", control) for extraction in snapshot.values()):
            pool = SlotSet.read(SlotFiles.pooled(snapshot.values(), control))
            variants = {f"{control}_{OTHER_SOURCES}": _sources(snapshot, pool)}
            yield from _purity("concept_purity", name, pool.unit, pool.factor_codes[CONCEPT_FACTOR], k, variants)
            yield _iou(control, name, snapshot, pool)


def _sources(snapshot: Snapshot, pool: SlotSet) -> np.ndarray:
    """Number each slot's source crop. A grid benchmark pastes one into many images, and a slot would find it first."""
    cells = pd.concat(extraction.table("cells").assign(task_pair=str(pair)) for pair, extraction in snapshot.items())
    keys = ["task_pair", "image", "object"]
    return pd.factorize(pool.rows[keys].merge(cells, on=keys, how="left")["source"])[0]


def _iou(variant: str, name: str, snapshot: Snapshot, pool: SlotSet) -> Measurement:
    """Average the IoU of each used cell with the slot that is matched to it. A cell without a slot has 0."""
    cells = sum(len(extraction.table("cells")) for extraction in snapshot.values())
    return Measurement("concept_iou", variant, name, pool.rows["iou"].sum() / cells, cells)


def _primitive_purity(name: str, snapshot: Snapshot, k: int) -> Iterator[Measurement]:
    unit = unit_rows(np.concatenate([extraction.array("primitives") for extraction in snapshot.values()]), "primitives")
    labels = pd.concat(extraction.table("classes") for extraction in snapshot.values())["label"].to_numpy()
    yield from _purity("primitive_purity", name, unit, labels, k, {PAPER: None})
    yield from _chance("primitive_purity", name, labels, k)
    if all(extraction.has("cells") for extraction in snapshot.values()):
        starts = np.cumsum([0, *(extraction.manifest.images for extraction in snapshot.values())])
        cells = [extraction.table("cells") for extraction in snapshot.values()]
        images = np.concatenate([table["image"] + start for table, start in zip(cells, starts, strict=False)])
        copies = share_a_source(images, pd.concat(cells)["source"].to_numpy(), len(unit))
        # An image has several sources, so no one key can exclude them: search deeper, and drop the copies.
        if (depth := k + int(copies.sum(axis=1).max()) - 1) < len(unit):
            neighbours = search_within(unit, depth).rows
            kept = ~copies[np.indices(neighbours.shape)[0].ravel(), neighbours.ravel()].reshape(neighbours.shape)
            kept &= kept.cumsum(axis=1) <= k
            value = (labels[neighbours] == labels[:, None])[kept].mean()
            yield Measurement("primitive_purity", OTHER_SOURCES, name, value, len(unit), k=k)


def _purity(
    metric: str, name: str, unit: np.ndarray, labels: np.ndarray, k: int, variants: Mapping[str, np.ndarray | None]
) -> Iterator[Measurement]:
    """Yield purity. In each variant, rows with the same key are not each other's neighbours."""
    for variant, keys in variants.items():
        if k <= len(unit) - (1 if keys is None else most_excluded(keys, keys)):
            value = float(Neighbourhoods.of_all(unit, k, keys).agreement(labels).mean(dtype=np.float64))
            yield Measurement(metric, variant, name, value, len(unit), k=k)


def _chance(metric: str, name: str, labels: np.ndarray, k: int) -> Iterator[Measurement]:
    if len(labels) > 1:
        yield Measurement(metric, CHANCE, name, float(chance_purity(labels).mean()), len(labels), k=k)


def _selections(snapshot: Snapshot) -> pd.DataFrame:
    """Tabulate the first images of each task, with each slot's attention and selection weight."""
    rows = []
    for pair, extraction in snapshot.items():
        names = extraction.table("classes")["name"]
        stored, all_weights = Pictures(extraction), extraction.array("selection_weights")
        for image, (name, weights) in enumerate(zip(names[:N_EXAMPLES], all_weights, strict=False)):
            pixels, masks = stored.pixels(image), stored.soft_masks(image)
            assert masks is not None
            rows.append(
                {
                    "task_pair": str(pair),
                    "image": image,
                    "name": name,
                    "pixels": pack_picture(pixels),
                    "masks": pack_picture(masks),
                    "weights": pack_picture(weights),
                }
            )
    return pd.DataFrame(rows)
