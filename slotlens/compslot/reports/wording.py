"""This module says how CompSLOT's scores are named, scaled and explained."""

from slotlens.reports.estimates import Estimate, Series
from slotlens.reports.text import MINUS, listed, span
from slotlens.reports.view import View

SCORES = {"aa": "AA", "ca": "CA", "ff": "FF", "hn": "Hn", "hr": "Hr", "ha": "Ha", "r": "R"}
CONTINUAL_EXPLAINED = (
    "In percent. AA: accuracy on all classes after the last task. CA: the mean of that accuracy over tasks. "
    "FF: the mean fall of an earlier task's accuracy from its best; lower is better."
)
FEW_SHOT_EXPLAINED = (
    "Hn is the harmonic mean of the few-shot suites with novel combinations (sys, pro and any sub), and R is Hn over "
    "that of the references (non, noc). R also rises when a reference gets worse."
)


def scaled(estimate: Estimate, score: str) -> Estimate:
    """A score is in percent, unless it is the ratio R."""
    factor = 1 if score == "r" else 100
    value, low, high, deviation = (factor * each for each in estimate[:4])
    return Estimate(value, low, high, deviation, estimate.n)


def cell(estimate: Estimate, score: str, *, interval: bool = False) -> str:
    return scaled(estimate, score).text(3 if score == "r" else 1, interval=interval)


def comparison(learners: View, series: Series) -> str:
    """Name the two lines whose paired differences a series holds."""
    model, strategy = learners.rows("differences", series)[["versus_model", "versus_strategy"]].iloc[0]
    other = next((each for each in learners.series if (each.model, each.strategy) == (model, strategy)), None)
    name = f"{model}, {strategy}" if other is None else other.strategy_title if model == series.model else other.label
    return f"{series.strategy_title} {MINUS} {name}"


def learner_setting(learners: View) -> str:
    lines = learners.results.table("lineages")
    return (
        f"Data: {listed(lines['data'].unique().tolist())}, {span([*lines['fewest_images'], *lines['most_images']])} "
        f"images a task. Backbone: {listed(lines['backbone'].unique().tolist())}."
    )
