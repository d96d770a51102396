"""Series: the models and strategies that a report shows, with their labels, colours and order.

A lineage is one run's checkpoints (model, strategy, seed). A series is one model under one strategy, over its seeds.
A strategy is how the model learns each new task; sequential training does nothing against forgetting. A task pair Ei/Tj
is task i's images at the checkpoint after task j. Series are built from the analysis's table `lineages`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from slotlens._utils.hashes import digest
from slotlens.analyses.columns import VERSUS
from slotlens.analyses.results import ResultTables
from slotlens.analyses.strategy_labels import strategy_label
from slotlens.reports.names import model_name
from slotlens.reports.style.palette import nth_marker
from slotlens.reports.style.style import Style
from slotlens.reports.style.style_file import Appearance
from slotlens.reports.text import DAGGER
from slotlens.store.schema import SEQUENTIAL, file_safe
from slotlens.task_pairs import TaskPair


@dataclass(frozen=True)
class Series:
    """One model under one strategy, with all of its seeds."""

    model: str
    strategy: str
    label: str
    colour: str
    seeds: tuple[int, ...]
    pairs: tuple[str, ...]
    """The task pairs whose slots are pooled."""
    strategy_label: str = ""
    """The strategy's name. It is empty for a model's only series, if its task pairs had only sequential training."""
    marker: str = "o"
    csv_label: str = ""
    """The `series` of a figure's CSV file. Programs read it, so it keeps the model's identifier."""
    model_slug: str = ""
    """The model's part of file names and LaTeX labels."""
    slug: str = ""
    """The series' part of them."""

    @property
    def key(self) -> tuple[str, str]:
        return self.model, self.strategy

    @property
    def strategy_title(self) -> str:
        """The strategy's name, even where the label leaves it out."""
        return self.strategy_label or strategy_label(self.strategy, {})

    @property
    def pools_checkpoints(self) -> bool:
        return bool(checkpoint_mark(*self.pairs))

    @property
    def marked_label(self) -> str:
        """The label, with a dagger if the series pools the slots of several checkpoints."""
        return self.label + checkpoint_mark(*self.pairs)


def checkpoint_mark(*pairs: str) -> str:
    """Return a dagger if the task pairs, given alone or as `A vs B`, come from more than one checkpoint."""
    checkpoints = {TaskPair.parse(pair).trained for text in pairs for pair in text.split(VERSUS)}
    return DAGGER if len(checkpoints) > 1 else ""


def build_series(
    results: ResultTables, style: Style, whole: ResultTables | None = None, *, colour_by_strategy: bool
) -> list[Series]:
    """Group the results' lineages into series, with the names, colours and order of the style file.

    Strategies that the chosen task pairs cannot tell apart, as at T0, appear once. A series has its colour by its
    position in `whole`, the results on all data sets.
    """
    lineages = results.table("lineages")
    groups = dict(list(lineages.groupby(["model", "strategy"], sort=False)))
    all_lineages = (whole or results).table("lineages")
    keys = list(dict.fromkeys(zip(all_lineages["model"], all_lineages["strategy"], strict=True)))
    strategies = list(dict.fromkeys(strategy for _, strategy in keys))
    distinct: dict[tuple, Series] = {}
    for (model, strategy), rows in groups.items():
        pairs = sorted({TaskPair.parse(pair) for text in rows["task_pairs"] for pair in text.split(",")})
        colour_index = strategies.index(strategy) if colour_by_strategy else keys.index((model, strategy))
        model_slug = file_safe(str(model), among=[name for name, _ in keys])
        is_named = results.has_tasks or strategy != SEQUENTIAL
        series = Series(
            model=str(model),
            strategy=str(strategy),
            label="",
            colour=style.colour(colour_index),
            seeds=tuple(rows["seed"]),
            pairs=tuple(map(str, pairs)),
            marker=nth_marker(colour_index),
            model_slug=model_slug,
            slug=f"{model_slug}-{file_safe(str(strategy), among=strategies)}" if is_named else model_slug,
        )
        if any(other.slug == series.slug for other in distinct.values()):  # as for a-b, and a under the strategy b
            series = replace(series, slug=f"{series.slug}-{digest(series.key)[:6]}")
        distinct.setdefault((model, *rows["checkpoints"]), series)

    styled = []
    for series in distinct.values():
        siblings = [other for other in distinct.values() if other.model == series.model]
        is_only_sequential = len(siblings) == 1 and set(groups[series.key]["measured_strategy"]) == {SEQUENTIAL}
        if not results.has_tasks:  # a strategy is then only the user's name for a variant of the model
            is_only_sequential = series.strategy == SEQUENTIAL
        # A model's colour goes to its first series alone, or its strategies could not be told apart.
        first = next(key for key in keys if key[0] == series.model)
        takes_model_colour = not colour_by_strategy and series.key == first
        strategy_name = None if is_only_sequential else strategy_label(series.strategy, results.provenance)
        styled.append(_apply_style(series, style, strategy_name, takes_model_colour=takes_model_colour))
    return _sort_series(styled, style)


def select_series(series: Sequence[Series], names: Sequence[str], lineages: pd.DataFrame) -> list[Series]:
    """Return the series that `names` pick, in that order. A name is a model, a strategy, or `model/strategy`."""
    picked = [candidate for name in names for candidate in series if name in _aliases(candidate, lineages)]
    return list(dict.fromkeys(picked))


def _aliases(series: Series, lineages: pd.DataFrame) -> list[str]:
    """Return the names of a series, with those of the strategies merged into it because their checkpoints match."""
    checkpoints = lineages[lineages["model"] == series.model].groupby("strategy")["checkpoints"].agg(tuple)
    strategies = [str(name) for name, hashes in checkpoints.items() if hashes == checkpoints[series.strategy]]
    return [series.model, *strategies, *(f"{series.model}/{name}" for name in strategies)]


def _apply_style(series: Series, style: Style, strategy_name: str | None, *, takes_model_colour: bool) -> Series:
    """Give a series its labels and colour. Without `strategy_name`, the labels name the model alone."""
    of_series = style.names.models.get(f"{series.model}/{series.strategy}", Appearance())
    of_model = style.names.models.get(series.model, Appearance())
    of_strategy = style.names.strategies.get(series.strategy, Appearance())
    shown_strategy = "" if strategy_name is None else of_strategy.name or strategy_name
    ending = f", {shown_strategy}" if shown_strategy else ""
    model_colour = of_model.color if takes_model_colour else None
    return replace(
        series,
        label=of_series.name or (of_model.name or model_name(series.model)) + ending,
        csv_label=of_series.name or (of_model.name or series.model) + ending,
        strategy_label=shown_strategy,
        colour=of_series.color or of_strategy.color or model_colour or series.colour,
    )


def _sort_series(all_series: list[Series], style: Style) -> list[Series]:
    """Put the models and strategies that the style file lists first, in its order. The others keep theirs."""
    listed_models = list(style.names.models)
    models = list(dict.fromkeys(series.model for series in all_series))

    def position(series: Series) -> tuple[int, int]:
        keys = [key for key in (f"{series.model}/{series.strategy}", series.model) if key in listed_models]
        by_model = listed_models.index(keys[0]) if keys else len(listed_models) + models.index(series.model)
        return by_model, [*style.names.strategies, series.strategy].index(series.strategy)

    return sorted(all_series, key=position)
