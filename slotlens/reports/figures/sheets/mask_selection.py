"""Choose the seeds and images that the figure `masks` shows, from the results' table `MASKS` and the author's style.

That table has a row for each seed of each series (a method) and each image. Rows with the same `image_set` and `key`
show one image. A `View` holds the results and the style.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from slotlens._utils.seeds import derive_seed
from slotlens.analyses.results import MASKS, ResultTables
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.series import Series, select_series
from slotlens.reports.style.style_file import IMAGE_PICKS, FigureChoices
from slotlens.reports.view import View

NAMED = "named"
PICTURE_COLUMNS = ["pixels", "truth", "predicted"]
FRAMES_PER_CLIP = 6
MAX_LISTED_IMAGES = 8
MAX_SAVED_BYTES = 2_000_000
"""A report's folder keeps all pictures up to this size. Beyond it, it keeps so many images for each way to pick:"""
N_SAVED = 18
SAVED_WIDTH = 7
"""The inches that so many of the smallest tiles fill."""


@dataclass(frozen=True)
class Selection:
    """The methods that saw one set of images, each with one seed, and the images to show."""

    rows: dict[Series, pd.DataFrame]
    """Each method's rows for its seed, indexed by `key`."""
    images: pd.DataFrame
    """The `pixels` and `truth` of the set's images, indexed by `key`."""
    seed_rules: dict[Series, str]
    """How each method's seed was chosen: it is `NAMED`, the `median`, the `first`, or the `only` one."""
    score: str | None
    """The column that ranks seeds and images, if there is one."""
    pick: str
    """How the images were chosen: `NAMED`, or one of `IMAGE_PICKS`."""
    keys: list[str]
    """The named images, or else all candidates from the most to the least wanted."""

    def shown(self, count: int) -> list[str]:
        """Return all the named images, or else the first `count`."""
        return self.keys if self.pick == NAMED else self.keys[:count]


def select_masks(view: View) -> Iterator[Selection]:
    """Yield a selection for each set of images. Usually all methods saw the same one."""
    table, choices = view.results.table(MASKS), view.style.choices
    if table.empty:
        return
    named_seeds = _named_seeds(view)
    if not isinstance(choices.images, str):
        _check_image_names(view, choices.images)
    groups: dict[int, dict[Series, pd.DataFrame]] = {}
    for series in view.series:
        if len(rows := view.rows(MASKS, series)):
            image_set = rows["image_set"].iloc[0]
            groups.setdefault(image_set, {})[series] = rows[rows["image_set"] == image_set]
    for image_set, methods in groups.items():
        images = table[(table["image_set"] == image_set) & table["pixels"].notna()]
        images = images.drop_duplicates("key").set_index("key")
        scores = (name for name in ("mbo", "mse") if all(rows[name].notna().any() for rows in methods.values()))
        score = next(scores, None)
        seeds = {series: _choose_seed(series, rows, named_seeds.get(series), score) for series, rows in methods.items()}
        by_key = {series: rows[rows["seed"] == seeds[series][0]].set_index("key") for series, rows in methods.items()}
        rules = {series: rule for series, (_, rule) in seeds.items()}
        for group in _with_common_images(by_key):
            _check_common(by_key, group, choices.images)
            yield Selection(group, images, rules, score, *_choose_images(group, choices.images, score))


def with_saved_masks(view: View) -> ResultTables:
    """Return the results on all data sets for a report's folder, with only the likely pictures of a large `MASKS`."""
    parts = tuple(
        replace(part.results, tables=part.results.tables | {MASKS: _saved_masks(part)})
        if MASKS in part.results.tables
        else part.results
        for part in view.datasets.values()
    )
    return parts[0] if view.whole is None else replace(view.whole, parts=parts)


def _saved_masks(view: View) -> pd.DataFrame:
    table = view.results.table(MASKS)
    if sum(len(cell) for name in PICTURE_COLUMNS for cell in table[name].dropna()) <= MAX_SAVED_BYTES:
        return table
    chosen = view.for_figure(MASKS)
    n_saved = N_SAVED * math.ceil(view.style.width / SAVED_WIDTH)
    keys = {key for selection in select_masks(chosen) for key in selection.shown(n_saved)}
    for pick in IMAGE_PICKS:
        picking = replace(view, style=replace(view.style, choices=FigureChoices(images=pick)))
        try:
            keys.update(key for selection in select_masks(picking) for key in selection.shown(N_SAVED))
        except SlotlensError:  # there are no scores to pick by, or no second method
            continue
    return table.assign(**{name: table[name].where(table["key"].isin(keys), None) for name in PICTURE_COLUMNS})


def _with_common_images(methods: dict[Series, pd.DataFrame]) -> list[dict[Series, pd.DataFrame]]:
    """Group the methods so that each group has images in common, and keep only their rows for those."""
    groups: list[dict[Series, pd.DataFrame]] = []
    for series, rows in methods.items():
        for group in groups:
            if len(common := next(iter(group.values())).index.intersection(rows.index, sort=False)):
                group.update({other: table.loc[common] for other, table in {**group, series: rows}.items()})
                break
        else:
            groups.append({series: rows})
    return groups


def _check_common(
    methods: dict[Series, pd.DataFrame], group: dict[Series, pd.DataFrame], request: str | Sequence[str]
) -> None:
    """Refuse a named image that only some methods of a group were run on. `methods` has all of their rows."""
    for name in () if isinstance(request, str) else request:
        lacking = [series.label for series in group if not _keys_named(methods[series], name)]
        if 0 < len(lacking) < len(group):
            common = next(iter(group.values()))["source"]
            raise SlotlensError(
                f"The image {name!r} was not extracted for {', '.join(lacking)}. Choose from those that all methods "
                f"have, such as {', '.join(common[:MAX_LISTED_IMAGES])}."
            )


def _named_seeds(view: View) -> dict[Series, int]:
    seeds = view.style.choices.seeds
    if not isinstance(seeds, Mapping):
        return dict.fromkeys(view.series, seeds)
    named: dict[Series, int] = {}
    for name, seed in seeds.items():
        parts = [replace(part, chosen=None) for part in view.datasets.values()]
        if not any(select_series(part.series, [name], part.results.table("lineages")) for part in parts):
            known = [series for part in parts for series in part.series]
            names = dict.fromkeys([*(series.model for series in known), *("/".join(series.key) for series in known)])
            raise SlotlensError(f"There is no method {name!r} to choose a seed for. {suggest(name, names)}")
        named |= dict.fromkeys(select_series(view.series, [name], view.results.table("lineages")), seed)
    return named


def _choose_seed(series: Series, rows: pd.DataFrame, named: int | None, score: str | None) -> tuple[int, str]:
    """Return a seed and the rule that chose it. Of an even number, the median is the worse of the middle two."""
    seeds = sorted(rows["seed"].unique().tolist())
    if named is not None and named not in seeds:
        raise SlotlensError(f"{series.label} has no masks of seed {named}. Choose from: {', '.join(map(str, seeds))}.")
    if len(seeds) == 1:
        return seeds[0], "only"
    if named is not None or score is None:
        return (seeds[0], "first") if named is None else (named, NAMED)
    means = _goodness(rows, score).groupby(rows["seed"]).mean().sort_values(kind="stable")
    return int(means.index[(len(seeds) - 1) // 2]), "median"


def _goodness(rows: pd.DataFrame, score: str) -> pd.Series:
    return -rows[score] if score == "mse" else rows[score]


def _choose_images(
    methods: dict[Series, pd.DataFrame], request: str | Sequence[str], score: str | None
) -> tuple[str, list[str]]:
    """Return how the images are chosen, and their keys. Names that belong to other images leave the sample."""
    first = next(iter(methods.values()))
    if not isinstance(request, str):
        if keys := [key for name in request for key in _keys_named(first, name)]:
            return NAMED, list(dict.fromkeys(keys))
        request = "sample"
    # Each image draws its own lot, so that the sample does not depend on the methods or on the order of the images.
    order = first.iloc[np.argsort([derive_seed(0, "masks", key) for key in first.index], kind="stable")]
    if score is not None:
        scores = pd.concat([_goodness(rows, score) for rows in methods.values()], axis=1).loc[order.index]
        is_scored = scores.notna().all(axis=1)  # an image without objects has nothing to show
        if is_scored.any():
            order, scores = order[is_scored], scores[is_scored]
    if request == "sample":
        turns = order.groupby(["task_pair", "clip"]).cumcount()  # tasks and clips take turns
        return request, turns.sort_values(kind="stable").index.tolist()
    if score is None:
        raise SlotlensError(f"Images cannot be picked as {request!r} without true masks or reconstructions. Name some.")
    if request == "differ" and len(methods) < 2:
        raise SlotlensError("The pick 'differ' needs two methods on the same images. Choose 'best' or 'worst'.")
    means = scores.mean(axis=1)
    priority = {"best": -means, "worst": means, "differ": scores.min(axis=1) - scores.max(axis=1)}[request]
    order = order.loc[priority.sort_values(kind="stable").index]
    is_repeat = (order["clip"] != "") & order.duplicated(["task_pair", "clip"])  # a clip's frames look alike
    return request, order.index[~is_repeat].tolist()


def _keys_named(rows: pd.DataFrame, name: str) -> list[str]:
    """Return the keys of what a name means: an image's source, key, file name, stem or number, or else a clip."""
    sources = rows["source"]
    if not (is_meant := (sources == name) | (rows.index == name)).any():
        if (is_frame := rows["clip"] == name).any() and name:
            frames = rows.index[is_frame]
            return frames[np.unique(np.linspace(0, len(frames) - 1, FRAMES_PER_CLIP).round().astype(int))].tolist()
        is_meant = sources.map(lambda source: name in _short_names(source))
    if sources[is_meant].nunique() > 1:
        listed = ", ".join(sources[is_meant].unique()[:MAX_LISTED_IMAGES])
        raise SlotlensError(f"{name!r} names several images, such as {listed}. Give one of these names.")
    return rows.index[is_meant].tolist()


def _short_names(source: str) -> set[str]:
    """Return the other names of an image's file. COCO's ids are its stems without their zeros.

    >>> sorted(_short_names("val/0139.jpg"))
    ['0139', '0139.jpg', '139', 'val/0139']
    """
    path = PurePosixPath(source)
    number = str(int(path.stem)) if path.stem.isdecimal() else path.stem
    return {path.name, path.stem, number, source.removesuffix(path.suffix)}


def _check_image_names(view: View, names: Sequence[str]) -> None:
    """Refuse a name that no data set has."""
    tables = [part.results.table(MASKS) for part in view.datasets.values()]
    images = [table.drop_duplicates(["image_set", "key"]).set_index("key") for table in tables if len(table)]
    for name in names:
        if not any(_keys_named(rows, name) for rows in images):
            sources = list(dict.fromkeys(source for rows in images for source in rows["source"]))
            nearest = get_close_matches(name, sources, MAX_LISTED_IMAGES // 2)
            listed = list(dict.fromkeys([*nearest, *sources[:MAX_LISTED_IMAGES]]))[:MAX_LISTED_IMAGES]
            more = f" and {len(sources) - len(listed):,} more" if len(sources) > len(listed) else ""
            raise SlotlensError(
                f"There is no image {name!r} among those that were extracted. Choose from: {', '.join(listed)}{more}, "
                f"as the column `source` of scores.parquet lists them; or give one of {', '.join(IMAGE_PICKS)}."
            )
