"""The terms that a report's HTML page explains where they appear. The manual's glossary is made from them too.

The page's script finds each `Term` by its pattern, and shows its meaning. A `View` holds the report's results.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from slotlens.analyses.controls import CONTROLS
from slotlens.reports.tables import diagnosis
from slotlens.reports.tables.cells import Table
from slotlens.reports.text import RHO, capitalise
from slotlens.reports.view import View


class Term(NamedTuple):
    name: str
    pattern: str
    """A regular expression, in JavaScript's syntax, that finds the term as a whole word in any letter case."""
    meaning: str
    needs_tasks: bool = False


TERMS = (
    Term(
        "Task pair",
        r"task pairs?|E[\di]+/T[\dij]+",
        "Ei/Tj stands for the images of task i, seen by the model that was trained up to task j. So E0/T1 is the first "
        "task after the second was learned.",
        needs_tasks=True,
    ),
    Term("T0, T1", r"(?<!/)T\d+", "Tj is the checkpoint after training on task j, counted from 0.", needs_tasks=True),
    Term("Factor", "factors?", "A factor is a labelled property of an object, such as its shape, colour or position."),
    Term(
        "Purity",
        "purity",
        "Purity is the share of a slot's k nearest neighbours, by cosine, that have its label, averaged over slots. It "
        "grows with the number of slots, n, so compare it only at equal n.",
    ),
    Term(
        "Inter-task similarity",
        "inter-task similarity|^similarity",
        "This is a slot's mean cosine to its k nearest slots of other task pairs. Lower means further apart.",
        needs_tasks=True,
    ),
    Term(
        "Control",
        "controls?",
        "A control repeats a measurement with one possible cause taken away, to see whether the result depends on it.",
    ),
    Term(
        "Copies",
        "copies",
        "A slot's copies are the slots of the very same object at other checkpoints. They agree in every factor, so "
        "purity by factor leaves them out, with all other slots of the same image.",
    ),
    Term(
        "Twins",
        "twins|identical objects",
        "Twins, or identical objects, agree in every factor. Purity that lasts without them shows that slots group by "
        "the one factor, and do not merely recognise the whole object.",
    ),
    Term(
        "Untrained network",
        "untrained(?: network)?",
        "This is the same network before its first step. A result that it also gives needs no training.",
    ),
    Term(
        "Raw pixels",
        "raw pixels|objects' pixels",
        "Each slot is replaced by its object's pixels, left where they lie in the image. A result that they also give "
        "needs no model.",
    ),
    Term(
        "Centring",
        "centring|centred",
        "Each checkpoint's mean slot is subtracted, since a shared offset alone can set checkpoints apart.",
        needs_tasks=True,
    ),
    Term(
        "Procrustes",
        "Procrustes",
        "Later checkpoints' slots are rotated onto the first one's, by a rotation fitted on other images. What "
        "disappears was a mere rotation.",
        needs_tasks=True,
    ),
    Term(
        "Slow modes",
        f"slow[- ]modes?(?: {RHO})?|{RHO}",
        "A slot's slow modes are the dimensions that the GRU's update gate changes least. Slow-mode "
        f"{RHO} is Spearman's correlation between the gates of two slots.",
    ),
    Term(
        "Standardised",
        "standardised|standardising",
        "Each gate dimension is z-scored over one checkpoint's slots on one set of images, which removes the bias "
        "that all slots share.",
    ),
    Term(
        "FG-ARI",
        "FG-ARI",
        "This is the adjusted Rand index between the slots' masks and the true objects, over foreground pixels. "
        "It is 1 for a perfect segmentation, and about 0 for random pixels. Smooth masks in the wrong places score "
        "more, and that is its chance level.",
    ),
    Term("ARI", "ARI", "This is the adjusted Rand index over all pixels, with the background as one more object."),
    Term(
        "mSC",
        "mSC",
        "Mean segmentation covering is each true object's overlap (IoU) with the mask that fits it best, averaged over "
        "objects. It is 1 for perfect masks. Unlike FG-ARI, it falls when masks spill into the background.",
    ),
    Term(
        "SC",
        "SC",
        "Segmentation covering is each true object's overlap (IoU) with its best mask, weighted by the object's area.",
    ),
    Term(
        "mBO",
        "mBO(?:-[ic])?",
        "Mean best overlap is each true object's overlap (IoU) with the mask that fits it best, averaged over objects "
        "(mBO-i, the same as mSC). mBO-c takes all objects of a category as one. It is 1 for perfect masks.",
    ),
    Term(
        "mIoU",
        "mIoU",
        "This is the mean intersection over union of true objects and masks, after each object is matched to a slot of "
        "its own. It is 1 for perfect masks.",
    ),
    Term(
        "CKA",
        "(?:linear )?CKA",
        "Centred kernel alignment says whether two sets of slots of the same objects have the same geometry, up to "
        "rotation and scale. It is 1 if they do, and lies a little above 0 for unrelated ones.",
    ),
    Term("Mutual k-NN", "mutual k-NN", "This is the share of an object's k nearest neighbours that stay the same."),
    Term("Paired cosine", "paired cosine", "This is the mean cosine between two slots of the same object."),
    Term("Chance", "chance", "This is what the measure gives without any effect, as with neighbours drawn at random."),
    Term("Ceiling", "^ceiling$", "This is the highest possible purity, which labels with too few objects lower."),
    Term("Probe", "probes?", "A probe is a small model that is fitted to predict an object's factor from its slot."),
    Term(
        "t-SNE, UMAP, PCA",
        "t-SNE|UMAP|PCA",
        "Each maps slots to a plane, so that similar ones tend to lie close. No measure is computed on that map.",
    ),
    Term("GRU", "GRU", "The gated recurrent unit updates each slot at every iteration of Slot Attention."),
    Term("MSE", "MSE", "This is the mean squared error of the reconstruction. Lower is better."),
    Term("IoU", "IoU", "This is the overlap of a slot's mask with its object, as a share of their union."),
    Term(
        "Foreground slot",
        "foreground slots?",
        "A foreground slot is one that was matched to a true object, whose labels it gets. The measures use no others.",
    ),
    Term(
        "Sequential training",
        "sequential",
        "The model learns each task in turn, with nothing against forgetting.",
        needs_tasks=True,
    ),
    Term(
        "DPR",
        "DPR",
        "In Decoder-only Post Replay, the decoder alone is trained again after a task, on a set of replayed images.",
        needs_tasks=True,
    ),
    Term(
        "PR",
        "PR",
        "In Post Replay, the whole model is trained again after a task, on replayed images.",
        needs_tasks=True,
    ),
    Term(
        "DRwT", "DRwT", "Only the decoder is trained, on replayed images, so the slots never change.", needs_tasks=True
    ),
    Term("ER", "ER", "In Experience Replay, half of each batch is images kept from earlier tasks.", needs_tasks=True),
    Term(
        "LwF",
        "LwF",
        "Learning without Forgetting keeps the decoder's output near that of the task before.",
        needs_tasks=True,
    ),
    Term(
        "EWC",
        "EWC",
        "Elastic Weight Consolidation holds back the weights that mattered to earlier tasks.",
        needs_tasks=True,
    ),
    Term(
        "Recovered",
        "recovered",
        "This is a strategy's gain over sequential training, as a share of what that forgot. At 1 it wins all back.",
        needs_tasks=True,
    ),
    Term(
        "Scenario",
        "SST|SSM|MST",
        "After the first task, SST has one task with two new shapes, SSM one with five, and MST five with two each.",
        needs_tasks=True,
    ),
    Term("AA", "AA", "Average accuracy is that on all classes, after the last task.", needs_tasks=True),
    Term("CA", "CA", "This is the accuracy on the classes seen so far, averaged over tasks.", needs_tasks=True),
    Term(
        "FF",
        "FF",
        "This is the mean fall of an earlier task's accuracy from its best. Lower is better.",
        needs_tasks=True,
    ),
    Term(
        "Hn, Hr, Ha, R",
        "H[nra]|^R$",
        "Hn is the harmonic mean of the few-shot suites with novel combinations, Hr that of the references, and Ha "
        "that of all. R is Hn over Hr.",
        needs_tasks=True,
    ),
    Term(
        "Training aids",
        "training aids|mask losses",
        "These are additions to the plain training recipe that help a short run to find the objects.",
    ),
    Term("Arm", "arms?", "An arm is one setting of a study, such as one model, which is run under each strategy."),
    Term(
        "Paired seeds",
        "paired seeds|paired by seed",
        "Two series are compared seed by seed, and the interval is that of the mean of those differences.",
    ),
)


def page_terms(view: View, tables: Iterable[Table]) -> list[Term]:
    """Return the terms above, and those of the measures and controls that the tables name."""
    terms = [term for term in TERMS if not term.needs_tasks or view.any_has_tasks]
    labels: set[str] = set()
    for table in tables:
        labels.update(text for column in table.columns for text in (column.heading, column.group))
        labels.update(cell for row in table.rows for cell in row[: table.label_columns])
    measures = {key: measure for part in view.datasets.values() for key, measure in part.results.measures.items()}
    meanings = {control.label: f"{capitalise(control.description)}." for control in CONTROLS if control.description}
    # The table of why a score is low heads its columns by group, and not by each measure's label.
    meanings |= {column.group: measures[column.key].caption for column in diagnosis.COLUMNS if column.key in measures}
    meanings |= {measure.label: measure.caption for measure in measures.values()}
    described = [
        Term(label, f"^{re.escape(label)}$", meaning)
        for label, meaning in meanings.items()
        if meaning and label in labels and not any(re.fullmatch(term.pattern, label, re.IGNORECASE) for term in terms)
    ]
    return [*described, *terms]  # a whole label comes before the terms within it
