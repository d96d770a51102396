"""How CompSLOT's scores are named, scaled and explained in tables and figures.

The scores are those of learners, which are class-incremental classifiers. A `View` holds their analysed results, a
`Series` is one learner under one strategy, and an `Estimate` is a value with its interval. The table `lineages` has a
row for each run, and `differences` compares a series with its baseline seed by seed.
"""

from slotlens.reports.captions import count_images
from slotlens.reports.estimates import Estimate
from slotlens.reports.series import Series
from slotlens.reports.text import MINUS, join_words
from slotlens.reports.view import View

SCORE_NAMES = {"aa": "AA", "ca": "CA", "ff": "FF", "hn": "Hn", "hr": "Hr", "ha": "Ha", "r": "R"}
CONTINUAL_EXPLAINED = (
    "In percent. AA: accuracy on all classes after the last task. CA: the mean of that accuracy over tasks. "
    "FF: the mean fall of an earlier task's accuracy from its best; lower is better."
)
FEW_SHOT_EXPLAINED = (
    "Hn is the harmonic mean of the few-shot suites with novel combinations (sys, pro and any sub), and R is Hn over "
    "that of the references (non, noc). R also rises when a reference gets worse."
)


def scale_score(estimate: Estimate, score: str) -> Estimate:
    """Convert a score to percent, unless it is the ratio R."""
    return estimate.scaled(1 if score == "r" else 100)


def format_score(estimate: Estimate, score: str, *, interval: bool = False) -> str:
    return scale_score(estimate, score).text(3 if score == "r" else 1, interval=interval)


def name_difference(learners: View, series: Series) -> str:
    """Name a series' paired differences, as its strategy minus what it is compared with."""
    model, strategy = learners.rows("differences", series)[["versus_model", "versus_strategy"]].iloc[0]
    baseline = next((other for other in learners.series if other.key == (model, strategy)), None)
    if baseline is None:  # the style file left it out
        name = f"{model}, {strategy}"
    else:
        name = baseline.strategy_title if model == series.model else baseline.label
    return f"{series.strategy_title} {MINUS} {name}"


def learner_setting(learners: View) -> str:
    """Return the sentences that end a caption on learners: data, images and backbone."""
    lineages = learners.results.table("lineages")
    return (
        f"Data: {join_words(lineages['data'].unique().tolist())}, {count_images(learners)}. "
        f"Backbone: {join_words(lineages['backbone'].unique().tolist())}."
    )
