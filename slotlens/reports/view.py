"""`View`: the results as figures, tables and findings read them, by series and under the user's style.

The results are `ResultTables`, the analysis's data frames; a series is one model under one strategy, over its seeds. A
value is named by its metric, its variant (`PAPER`, the published definition, or a control) and its task pair (Ei/Tj:
task i's images after training up to task j). Purity, the share of a slot's k neighbours with its label, grows with the
pool of slots searched, so pools of unequal size are compared at equal n: cut to the smallest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from slotlens.analyses.columns import ALL, CHANCE, PAPER, PLAIN, PURITY, PURITY_CEILING, SCORES
from slotlens.analyses.controls import at_equal_n, beside_headline, chance_variant, get_control, headline_variant
from slotlens.analyses.results import ResultTables, compared_variant
from slotlens.errors import SlotlensError, suggest
from slotlens.reports.estimates import Estimate
from slotlens.reports.names import DisplayNames
from slotlens.reports.series import Series, build_series, select_series
from slotlens.reports.style.style import Style
from slotlens.reports.style.style_file import FigureChoices
from slotlens.store.schema import file_safe
from slotlens.task_pairs import TaskPair

MIN_MSE = 1e-8
"""A lower error is that of rounding, and prints as zero."""


@dataclass(frozen=True)
class View:
    """Results and a style. `series` lists what to show, `estimate` looks up a value, and `names` words it."""

    results: ResultTables
    style: Style
    colour_by_strategy: bool = False
    """Whether a strategy has one colour in all models, for figures that give each model its own panel."""
    is_part: bool = False
    """Whether the results are part of larger ones, so that the style may name what they lack."""
    chosen: tuple[Series, ...] | None = None
    """The series to show, if not all."""
    whole: ResultTables | None = None
    """The results on all data sets, if there are several. A view shows one of them."""

    # What there is to show

    @cached_property
    def datasets(self) -> dict[str, "View"]:
        """A view of each data set, by its name. Usually there is only this one."""
        if self.whole is None:
            return {self.results.dataset: self}
        return {name: replace(self, results=part, chosen=None) for name, part in self.whole.datasets.items()}

    @property
    def suffix(self) -> str:
        """The data set's name as it ends the names of files, where a report has several."""
        return file_safe(self.results.dataset, among=self.datasets)

    def qualify(self, label: str) -> str:
        """Return a series' label with the name of the data set, if there are several."""
        return label if self.whole is None else f"{label} on {self.results.dataset}"

    @property
    def subjects(self) -> list[str]:
        """The label of each series on each data set, as findings and messages name it."""
        return [part.qualify(series.label) for part in self.datasets.values() for series in part.series]

    def at(self, pair: object) -> str:
        """Return the words that name a task pair within a sentence, such as " at E0/T1". Without tasks, none."""
        return f" at {pair}" if self.has_tasks else ""

    @property
    def has_tasks(self) -> bool:
        """Whether there are tasks. Without, no text may speak of tasks, task pairs or forgetting."""
        return self.results.has_tasks

    @property
    def any_has_tasks(self) -> bool:
        """Whether any data set has tasks, as one with classifiers always does."""
        return any(part.has_tasks or part.learners.series for part in self.datasets.values())

    @cached_property
    def series(self) -> list[Series]:
        if self.chosen is not None:
            return list(self.chosen)
        if not self.is_part:
            self.style.names.check_against(self.whole or self.results)
        return build_series(self.results, self.style, self.whole, colour_by_strategy=self.colour_by_strategy)

    @cached_property
    def names(self) -> DisplayNames:
        return DisplayNames(self.results, self.style, self.pairs)

    @cached_property
    def pairs(self) -> list[str]:
        return sorted({pair for series in self.series for pair in series.pairs}, key=TaskPair.parse)

    @property
    def k(self) -> int:
        return self.results.headline_k

    @property
    def scores(self) -> tuple[str, ...]:
        """The scores that tables and figures lead with."""
        return self.results.headline_scores("fg_ari", "msc", "mse")

    @property
    def brief_scores(self) -> tuple[str, ...]:
        """The leading scores without mSC, for tables and figures that have less room."""
        return self.results.headline_scores("fg_ari", "mse")

    @property
    def labels(self) -> list[str]:
        """The labels that purity is measured by: `task_pair` if there are several, and the factors."""
        factors = list(self.results.factors)
        return ["task_pair", *factors] if len(self.pairs) > 1 else factors

    @property
    def is_comparison(self) -> bool:
        """Whether the results hold paired differences between slot models. Their table `lines` lists the series."""
        return "lines" in self.results.tables

    @property
    def is_brief(self) -> bool:
        """Whether the analysis left out the detail of each series, as it does for the many series of a study."""
        return bool(self.results.provenance.get("brief"))

    @cached_property
    def has_unequal_pools(self) -> bool:
        return compared_variant(self.results.measurements, PAPER) != PAPER

    # Other views of the same results

    @cached_property
    def learners(self) -> "View":
        """A view whose series are the classifiers, in place of the models that have slots."""
        results = replace(self.results, tables=self.results.tables | {"lineages": self.results.table("learners")})
        return View(results, self.style, colour_by_strategy=True, is_part=True)._select_by_style()

    def style_key(self, kind: str) -> str | None:
        """Return the name under which the style has choices for a kind of figure: this data set's, or else all's."""
        return next((key for key in (f"{kind}-{self.suffix}", kind) if key in self.style.names.figures), None)

    def figure_choices(self, kind: str) -> FigureChoices:
        return self.style.names.figures.get(self.style_key(kind) or kind, FigureChoices())

    def for_figure(self, kind: str) -> "View":
        """Return a view with the style's choices for one kind of figure, and only the series that they name."""
        choices = self.figure_choices(kind)
        # A style serves many stores. Where one of its controls was not run, the page says so.
        not_run = [set(self.controls_not_run(series)) for series in self.series] if choices.controls else []
        left_out = set.intersection(*not_run) if not_run else set()
        controls = [control for control in choices.controls if control not in left_out]
        choices = choices.model_copy(update={"lines": choices.lines or self.style.names.lines, "controls": controls})
        if choices == self.style.choices:
            return self
        return replace(self, style=replace(self.style, choices=choices))._select_by_style()

    def of_dataset(self, name: str | None) -> "View":
        """Return the view of the data set that a user names. The name may be left out if there is only one."""
        if name is None and self.whole is not None:
            raise SlotlensError(f"These results have several data sets. Give `dataset`: {', '.join(self.datasets)}.")
        return self.datasets[choose(name, list(self.datasets), "data set")]

    def only(self, model: str | None, strategy: str | None) -> "View":
        """Return a view of one model's or one strategy's series, each in the colour that it has among all."""
        shown = self.series
        if model is not None:
            choose(model, [series.model for series in shown], "model")
            shown = [series for series in shown if series.model == model]
        if strategy is not None:
            choose(strategy, [series.strategy for series in shown], "strategy")
            shown = [series for series in shown if series.strategy == strategy]
        return replace(self, chosen=tuple(shown))

    def with_strategy_colours(self) -> "View":
        """Return a view of the same series, in which a strategy has one colour and marker in all models."""
        all_series = build_series(self.results, self.style, self.whole, colour_by_strategy=True)
        recoloured = {series.key: series for series in all_series}
        return replace(self, colour_by_strategy=True, chosen=tuple(recoloured[series.key] for series in self.series))

    def _select_by_style(self) -> "View":
        """Keep only the series that the style's `lines` name. If they name none of this view's, keep all."""
        if not self.style.choices.lines:
            return self
        selected = select_series(self.series, self.style.choices.lines, self.results.table("lineages"))
        return replace(self, chosen=tuple(selected)) if selected else self

    # Values

    def rows(self, table: str, series: Series) -> pd.DataFrame:
        return _rows_of(self.results.table(table), series)

    def controls_not_run(self, series: Series) -> list[str]:
        """List the controls that had almost no neighbour to exclude, for any of the series' seeds."""
        by_seed = self.rows("lineages", series).get("controls_not_run", ())  # older reports lack the column
        return sorted({variant for listed in by_seed if isinstance(listed, str) for variant in listed.split()})

    def estimate(
        self,
        series: Series,
        metric: str,
        variant: str = PAPER,
        task_pair: str = ALL,
        by: str = "",
        k: int | None = None,
    ) -> Estimate:
        """Return one measurement over the series' seeds. The arguments are columns of `metrics.csv`."""
        return Estimate.over_seeds(self.by_seed(series, metric, variant, task_pair, by, k), len(series.seeds))

    def by_seed(
        self, series: Series, metric: str, variant: str, task_pair: str = ALL, by: str = "", k: int | None = None
    ) -> list[tuple[float, float, float, int]]:
        """Return a measurement's (value, low, high, n) for each seed that has it."""
        return self.results.values_by_key.get((*series.key, metric, variant, task_pair, by, k or 0), [])

    def compared(self, variant: str) -> str:
        """Return the variant under which models compare: itself, or its form at equal n if their pools differ."""
        return at_equal_n(variant) if self.has_unequal_pools else variant

    def headline(self, by: str) -> str:
        """Return the variant of purity that the report leads with. By factor it is that among other images."""
        return headline_variant(by, self._variants)

    def beside_headline(self, baseline: str, by: str) -> str:
        """Return the variant of a baseline's purity that has the headline's neighbours."""
        return beside_headline(baseline, by, self._variants)

    @cached_property
    def _variants(self) -> set[str]:
        return set(self.results.measurements["variant"].unique())

    def purity(self, series: Series, by: str, k: int | None = None) -> Estimate:
        """Return the headline purity. It is at equal n if pools differ."""
        return self.estimate(series, PURITY, self.compared(self.headline(by)), ALL, by, k or self.k)

    def purity_ceiling(self, series: Series, by: str) -> Estimate:
        """Return the highest value that the headline purity by a factor could have."""
        if by == "task_pair":
            return Estimate()
        return self.estimate(series, PURITY, self.compared(PURITY_CEILING), ALL, by, self.k)

    def chance(
        self, series: Series, metric: str, variant: str, by: str = "", k: int | None = None, null: str = CHANCE
    ) -> Estimate:
        """Return the chance level of a pooled value of `variant`. `null` is the measure's chance row for all slots."""

        def pooled(variant: str) -> Estimate:
            return self.estimate(series, metric, variant, ALL, by, k)

        if get_control(variant).chance == "zero":
            return Estimate(0.0)
        chance = chance_variant(variant, series.pairs, lambda variant: pooled(variant).exists, null)
        return Estimate() if chance is None else pooled(chance)

    def not_learned(self, series: Series) -> pd.DataFrame:
        """Return the rows of the score by which a seed of the series did not learn the task just trained."""
        return _rows_of(self.results.not_learned, series)

    def n_slots(self, series: Series, *, compared: bool = False) -> int:
        """Return how many slots the series pools, averaged over seeds, or at how many it is `compared` with others."""
        if compared and self.has_unequal_pools:
            return int(self.rows("lineages", series)["equal_n"].min())
        return round(self.estimate(series, "foreground_slots", PLAIN).value)

    def measured(self, series: Series, metric: str, column: str = "task_pair") -> list[str]:
        """Return the distinct values that a column takes among a metric's rows."""
        row_numbers = self.results.row_numbers.get((*series.key, metric))
        return [] if row_numbers is None else list(dict.fromkeys(self.results.measurements[column].take(row_numbers)))

    def scored_pairs(self, series: Series) -> list[str]:
        """Return the task pairs with any score, and the means over tasks seen, `seen/Tj`."""
        return list(dict.fromkeys(pair for score in SCORES for pair in self.measured(series, score)))

    def strategy_label(self, strategy: str) -> str:
        """Return a strategy's name as the style file gives it, or else as the extractions recorded it."""
        label = next((series.strategy_label for series in self.series if series.strategy == strategy), "")
        return label or self.names.strategy(strategy)

    def decimals(self, metric: str) -> int:
        """Return a measure's decimals. MSE has no fixed scale, and gets enough for two digits of its lowest value."""
        decimals = self.results.measures[metric].decimals
        return max(decimals, self._mse_decimals) if metric == "mse" else decimals

    @cached_property
    def _mse_decimals(self) -> int:
        rows = self.results.measurements
        errors = rows.loc[(rows["metric"] == "mse") & (rows["value"] >= MIN_MSE), "value"]
        return 1 - math.floor(math.log10(errors.min())) if len(errors) else 0


def choose(name: str | None, available: Sequence[str], noun: str) -> str:
    """Return `name`, a user's choice, or the first of `available` if it is None. `noun` is for the error."""
    if not available:
        raise SlotlensError(f"These results have no {noun} to draw.")
    if name is None:
        return available[0]
    if name not in available:
        hint = suggest(str(name), dict.fromkeys(available))
        raise SlotlensError(f"These results have no {noun} {name!r}. {hint}")
    return name


def _rows_of(table: pd.DataFrame, series: Series) -> pd.DataFrame:
    return table[(table["model"] == series.model) & (table["strategy"] == series.strategy)]
