"""From a store to what is shown: the path that `slotlens report` and `slotlens.figure` share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from matplotlib.figure import Figure

from slotlens.analyses.analyse import analyse
from slotlens.analyses.embedding import METHODS
from slotlens.analyses.learners import with_learners
from slotlens.analyses.subject import EmbeddingMethod, EmbeddingSettings
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.layout import STORE_LAYOUT
from slotlens.reports.study_layouts import comparison_layout
from slotlens.reports.style import Style, figure_style
from slotlens.reports.view import View
from slotlens.store import DEFAULT_STORE
from slotlens.store.extraction import by_kind, list_extractions
from slotlens.store.results import Results
from slotlens.store.tracking import read_tracking
from slotlens.task_pairs import parse_task_pairs


def load_view(
    store: Path | None,
    task_pairs: str | None,
    ks: Sequence[int] | None,
    embedding: EmbeddingSettings,
    style: Style,
    tracking: Sequence[Path] = (),
    *,
    pictures: bool = True,
    exact: bool = False,
) -> View:
    """With `tracking`, and no store named or at hand, the view holds the tracked measures alone."""
    pairs = None if task_pairs is None else parse_task_pairs(task_pairs)
    tracked = {"tracking": read_tracking(tracking)} if tracking else {}
    if tracked and store is None and not DEFAULT_STORE.exists():
        return View(Results(tracked), style)
    store = store or DEFAULT_STORE
    slots, classifiers = by_kind(list_extractions(store))
    results = (
        analyse(store, pairs, ks, embedding, lambda lineage: pictures, extractions=slots, exact=exact)
        if slots
        else Results({})
    )
    results = with_learners(results, classifiers)
    return View(replace(results, tables=results.tables | tracked), style)


def figure(
    name: str,
    store: str | Path | None = None,
    *,
    task_pairs: str | Sequence[str] | None = None,
    k: int | Sequence[int] | None = None,
    venue: str = "iclr",
    width: str | float = "full",
    style: str | Path | None = None,
    embedding: EmbeddingMethod = "tsne",
    tracking: str | Path | None = None,
    exact: bool = False,
) -> Figure:
    """One of the report's figures, as a matplotlib figure at its printed size.

    `name` is its file name without the suffix, such as `homogeneity`. The other arguments are the options of
    `slotlens report`, whose cached analyses this shares.
    """
    kind = _kind_of(name, STORE_LAYOUT.figures)
    if kind is None and _kind_of(name, comparison_layout("").figures):
        raise SlotlensError(
            f"{name!r} is a study's figure, and this draws only those of `slotlens report`. Run the study again with "
            "--venue, --width or --style, which trains nothing, or plot the CSV file beside the figure."
        )
    if kind is None:
        raise SlotlensError(f"There is no figure {name!r}. {suggest(name, STORE_LAYOUT.figures)}")
    if embedding not in METHODS:
        raise SlotlensError(f"There is no embedding {embedding!r}. {suggest(embedding, METHODS)}")
    view = load_view(
        None if store is None else Path(store),
        task_pairs if task_pairs is None or isinstance(task_pairs, str) else ",".join(task_pairs),
        [int(k)] if isinstance(k, Integral) else k,  # type: ignore[arg-type]
        EmbeddingSettings(embedding),
        Style.choose(venue, width, None if style is None else Path(style)),
        [] if tracking is None else [Path(tracking)],
        pictures=kind.startswith(("embedding", "reconstructions", "overlays")),
        exact=exact,
    )
    with figure_style():
        drawn = {plate.name(kind): plate.figure for plate in STORE_LAYOUT.figures[kind](view)}
    if not drawn:
        raise SlotlensError(f"These task pairs have nothing for the figure {name!r}. Extract or choose more of them.")
    if name in drawn or (name == kind and len(drawn) == 1):
        return drawn.get(name) or next(iter(drawn.values()))
    raise SlotlensError(f"{name!r} does not name one figure. {suggest(name, drawn)}")


def _kind_of(name: str, kinds: Iterable[str]) -> str | None:
    """A figure's name is its kind, alone or with a suffix after a hyphen."""
    return next((kind for kind in kinds if f"{name}-".startswith(f"{kind}-")), None)
