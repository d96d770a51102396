"""Captions, and the sentences that they share: the data, n, uncertainty and warnings.

A caption is what an author would write, in about 60 words. Definitions and the method go into its `details`, which the
report gathers for the appendix.

Most functions read a `View`, the analysed results of a report, and return "" where their sentence does not apply. A
series is one model under one training strategy, and the table `lineages` has a row for each of its seeds. A pool is the
slots among which neighbours are found. Training aids are additions that help a short run to find objects.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

from slotlens.analyses.columns import ALL, OTHER_IMAGES, PAPER, PLAIN, PURITY_CEILING
from slotlens.analyses.controls import explain_variants
from slotlens.analyses.results import ResultTables, sampling_errors
from slotlens.reports.names import data_name
from slotlens.reports.series import Series
from slotlens.reports.text import DAGGER, capitalise, format_range, join_words
from slotlens.reports.view import View
from slotlens.store.schema import GIVEN

MASK_LOSSES = {"soft masks", "flat masks"}
MATCHINGS = {
    "decoder": "matched by decoder masks",
    "attention": "matched by attention masks",
    "none": "matched to no objects",
    "position": "matched by the positions of decoder masks",
    "attention-position": "matched by the positions of attention masks",
    "image": "labelled by their whole images, with neighbours only from other images",
    GIVEN: "labelled as imported",
}


class Caption(str):
    """A caption's text, which carries the details that it leaves to the appendix.

    Only `sentences` and `on_dataset` pass the details on. An f-string or `str.join` would lose them.
    """

    details: tuple[tuple[str, str], ...]
    """Each is a data set's name, or "" for any, and a text that can be read without the caption."""

    def __new__(cls, text: str = "", details: Iterable[tuple[str, str]] = ()) -> "Caption":
        caption = super().__new__(cls, text)
        caption.details = tuple(details)
        return caption


def sentences(*parts: str) -> Caption:
    """Join sentences, and skip the empty ones. The details of all are kept.

    >>> caption = sentences("Purity.", details("It counts neighbours."), "", "One seed.")
    >>> caption, caption.details
    ('Purity. One seed.', (('', 'It counts neighbours.'),))
    """
    carried = (detail for part in parts if isinstance(part, Caption) for detail in part.details)
    return Caption(" ".join(part for part in parts if part), carried)


def details(*texts: str) -> Caption:
    """Return a part of a caption that prints nothing, and sends `texts` to the appendix."""
    return Caption("", [("", text) for text in texts if text])


def on_dataset(dataset: str, caption: str, opening: str = "") -> Caption:
    """Return the caption after an `opening`, with its details marked as those of one data set."""
    joined = sentences(opening, caption)
    return Caption(joined, [(dataset, text) for _, text in joined.details])


ROTATION = details("A mere rotation between checkpoints would change any value that compares their slots.")
CROSS_CHECKPOINT = sentences(f"{DAGGER} Compares different checkpoints.", ROTATION)
ARROWS = "Arrows point to better values."
PAIRED_INTERVALS = "Means over paired seeds, with Student's 95% intervals."
TASK_PAIR_MEANING = details("A task pair is a task's images together with the checkpoint that encodes them.")
NOTATION = "Ei/Tj: task i's images after training on task j."
SIMILARITY_EXPLAINED = details(
    "Inter-task similarity is a slot's mean cosine to its k nearest slots of other task pairs."
)
PURITY_EXPLAINED = details("Purity is the share of a slot's k nearest neighbours, by cosine, that have its label.")
CEILING_EXPLAINED = details(
    "The ceiling is the highest possible purity, which is under 1 if a label has fewer than k objects in other images."
)


def controls(variants: Iterable[str]) -> Caption:
    """Return the details that say what each of these controls changes."""
    # The table of purity and that of controls name the ceiling differently, and the appendix explains it once.
    parts = [
        CEILING_EXPLAINED if variant == PURITY_CEILING else details(explain_variants([variant])) for variant in variants
    ]
    return sentences(details("A control repeats a measure with one thing changed.") if parts else "", *parts)


def setting(view: View, *, slots: bool = True) -> str:
    """Return the sentence that ends a caption: the data and n. Scores of masks need no number of `slots`."""
    lineages = view.results.table("lineages")
    data, dataset = join_words(list(map(data_name, lineages["data"].unique()))), view.results.dataset
    if not data.casefold().startswith(dataset.casefold()):
        data = f"{dataset} ({data})"
    text = f"Data: {data}, {count_images(view)}"
    if not slots:
        return f"{text}."
    counts = [row[0] for series in view.series for row in view.by_seed(series, "foreground_slots", PLAIN)]
    return f"{text}; n = {format_range(counts)} {_slot_noun(view)}."


def count_images(view: View) -> str:
    """Return the words for the number of images that were scored, such as "500 images per task"."""
    lineages = view.results.table("lineages")
    n_images = format_range([*lineages["fewest_images"], *lineages["most_images"]])
    return f"{n_images} images{' per task' if view.has_tasks else ''}"


def setup(view: View) -> Caption:
    """Return the details that hold for every figure and table: matching, sampling, backbone and training aids."""
    lineages = view.results.table("lineages")
    backbones = [name for name in dict.fromkeys(lineages.get("backbone", ())) if name]
    matchings = " or ".join(MATCHINGS[matching] for matching in lineages["matching"].unique())
    return details(
        f"{capitalise(_slot_noun(view))} are {matchings}, and n counts them per model.",
        _sampling(view.results),
        f"Backbone: {join_words(backbones)}." if backbones else "",
        training_aids(view),
    )


def full_setting(view: View) -> str:
    """Return the setting with all its details, for a summary that has no appendix."""
    return " ".join([setting(view), *(text for _, text in setup(view).details)])


def _slot_noun(view: View) -> str:
    return "foreground slots" if {"none", "image"}.isdisjoint(view.results.table("lineages")["matching"]) else "slots"


def training_aids(view: View) -> str:
    """Return the sentence that names the training aids, if there were any."""
    lineages = view.results.table("lineages")
    aids = list(dict.fromkeys(aid for text in lineages["aids"] for aid in text.split(", ") if aid))
    # A model without attention, say, takes fewer than the others.
    exception = " (where a model can take them)" if (lineages["aids_not_taken"] != "").any() else ""
    if aids and set(aids) <= MASK_LOSSES:
        return f"Training added mask losses ({join_words(aids)}) to the published loss, the MSE{exception}."
    return f"Training aids, which the published model lacks{exception}: {join_words(aids)}." if aids else ""


def uncertainty(view: View, drawn_as: str | None = None) -> str:
    """Return the sentence that explains a figure's intervals, `drawn_as` "bands" say, or else a table's numbers."""
    counts = [len(series.seeds) for series in view.series]
    over_images = f"{drawn_as or 'brackets'} are 95% intervals over {view.results.units}"
    if max(counts) == 1:
        return f"One seed; {over_images}."
    over_seeds = f"Mean ± standard deviation over {format_range(counts)} seeds"
    if drawn_as:
        over_seeds = f"Means of {format_range(counts)} seeds; {drawn_as} span the seeds"
    return over_seeds + (f"; for a single seed, {over_images}." if 1 in counts else ".")


def explain_seeds(view: View) -> str:
    """Return the caption's sentence for a table whose cells have no interval over images."""
    counts = [len(series.seeds) for series in view.series]
    return f"Mean ± standard deviation over {format_range(counts)} seeds." if max(counts) > 1 else "One seed."


def explain_unequal_seeds(view: View) -> str:
    """Return the caption's sentence for a table that has both means and paired comparisons, if seeds differ."""
    if len({frozenset(series.seeds) for series in view.series}) == 1:
        return ""
    rule = "Where seeds differ, a mean is over all of a row's seeds, and a comparison over those that both rows have."
    return sentences("The seeds differ between rows.", details(rule))


def model(view: View) -> str:
    """Return the sentence that names the model, if there is only one."""
    models = {series.model for series in view.series}
    return f"Model: {view.names.model(models.pop())}." if len(models) == 1 else ""


def seed(rows: pd.DataFrame) -> str:
    """Return the sentence that names the one seed that the rows come from."""
    return f"Seed {rows['seed'].iloc[0]}."


def notation(view: View) -> str:
    """Return the sentence that explains Ei/Tj, if there are tasks."""
    return NOTATION if view.has_tasks else ""


def in_brackets(view: View, pair: str) -> str:
    """Return a task pair in words and brackets, to follow a noun. Without tasks there is nothing to say."""
    return f" ({view.names.task_pair(pair)})" if view.has_tasks else ""


def without_values(absent: Sequence[Series]) -> str:
    """Return the sentence that names the series which a table or figure leaves out, if there are any."""
    return f"Left out, for lack of these values: {'; '.join(series.label for series in absent)}." if absent else ""


def task_pairs(view: View) -> str:
    """Return the detail that says what a task pair is, if there are several."""
    return TASK_PAIR_MEANING if len(view.pairs) > 1 else ""


def pools_checkpoints(view: View) -> bool:
    """Return whether any series pools the slots of several checkpoints."""
    return any(series.pools_checkpoints for series in view.series)


def marks(view: View) -> str:
    """Return the sentence that explains a table's daggers, if it has any."""
    return CROSS_CHECKPOINT if pools_checkpoints(view) else ""


def checkpoint_warning(view: View) -> str:
    """Return the sentence that warns of pooled checkpoints in a figure's caption, where a table would use daggers."""
    if not pools_checkpoints(view):
        return ""
    return sentences("Slots of different checkpoints are pooled.", ROTATION)


def factors(view: View) -> str:
    """Return the detail that names the factors, since objects count as identical by those alone."""
    names = [view.names.factor(by) for by in view.results.factors]
    return details(f"The factors are {join_words(names)}.") if len(names) > 1 else ""


def neighbours(view: View) -> str:
    """Return the details that say among which slots the headline purities find their neighbours."""
    by_task_pair = (
        "For purity by task pair, a slot's own object at another checkpoint may be its neighbour, as in the paper on "
        "factor-wise homogeneity."
    )
    return details(_neighbours_by_factor(view), by_task_pair if pools_checkpoints(view) else "")


def _neighbours_by_factor(view: View) -> str:
    if not view.results.factors:
        return ""
    if view.headline(next(iter(view.results.factors))) == OTHER_IMAGES:
        return f"For purity by a factor, neighbours come from other {view.results.units}."
    return "For purity by a factor, a slot's own object is never its neighbour."


def equal_n(view: View) -> str:
    """Return the sentence that gives the n of compared values, if pools were cut for them."""
    if not view.has_unequal_pools:
        return ""
    sizes = view.results.table("lineages")["equal_n"]
    return sentences(
        f"Models are compared at n = {format_range(sizes)} slots.",
        details("To compare models at equal n, their slots are cut to those of a random sample of the images."),
    )


def _sampling(results: ResultTables) -> str:
    """Return the sentence on sampled queries."""
    errors = sampling_errors(results.measurements)
    errors = errors[(errors["variant"] == PAPER) & (errors["task_pair"] == ALL)]
    return "" if errors.empty else f"Neighbour measures use a sample of {format_range(errors['n'])} of them as queries."
