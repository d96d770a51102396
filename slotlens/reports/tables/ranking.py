"""The table with which a report opens when several series are ranked.

A series is one model under one strategy, over its seeds. A `Ranking` orders the series that share their data by one
score, best first. Its `view` is the report's results with their style, and `unbeaten` lists the series that the first
does not clearly beat. A star marks a series of which a seed did not learn the first task.
"""

from collections.abc import Sequence
from dataclasses import replace

from slotlens.reports.captions import count_images, details, explain_seeds, explain_unequal_seeds
from slotlens.reports.findings.ranking import Ranking
from slotlens.reports.names import data_name
from slotlens.reports.series import Series
from slotlens.reports.tables.cells import Cell, Column, Header, Table, make_table
from slotlens.reports.text import DASH, join_words


def ranking_table(rankings: Sequence[Ranking], noun: str = "Model") -> Table:
    """Build one table of all `rankings`, which are of one view. `noun` heads the column of the series' labels."""
    if not rankings:
        return make_table([], 0, [])
    view = rankings[0].view
    score_names = {ranking.score.metric: ranking.score.name for ranking in rankings}
    rows = [_row(ranking, series, list(score_names)) for ranking in rankings for series in ranking.ranked]
    header: Header = [
        "Data",
        "Rank",
        noun,
        *score_names.values(),
        Column("Difference", "Difference", group="Against the first"),
        Column("Verdict", "Verdict", group="Against the first"),
        "Seeds",
    ]
    has_star = any(ranking.missed_first_task(series) for ranking in rankings for series in ranking.ranked)
    caption = (
        f"Ranking by {join_words(list(dict.fromkeys(ranking.score.description for ranking in rankings)))}.",
        explain_seeds(view),
        "Differences are paired by seed, with Student's 95% intervals. Bold: significantly best.",
        details("In a ranking, a difference is undecided unless its interval excludes zero."),
        explain_unequal_seeds(view),
        f"* FG-ARI on the first task is {view.results.learning_rule} for a seed." if has_star else "",
    )
    if len(rankings) > 1:
        table = make_table(header, 3, rows, *caption, f"Data: {count_images(view)}.")
    else:  # the caption names the data, in place of a column
        data = f"Data: {data_name(rankings[0].data)}, {count_images(view)}."
        table = make_table(header[1:], 2, [row[1:] for row in rows], *caption, data)
    return replace(table, is_ranking=True)


def _row(ranking: Ranking, series: Series, metrics: list[str]) -> list[str]:
    """Return a series' row. It has a column for each of `metrics`, and its score in that of its own ranking."""
    first, metric, decimals = ranking.ranked[0], ranking.score.metric, ranking.score.decimals
    estimate = ranking.estimate(series)
    rank = 1 + [ranking.estimate(other).value for other in ranking.ranked].index(estimate.value)  # ties share a rank
    label = f"{series.label}*" if ranking.missed_first_task(series) else series.label
    cell = Cell.of(estimate, metric, decimals, bold=series == first and not ranking.unbeaten)
    scores = [cell if column == metric else DASH for column in metrics]
    against_first = [DASH, DASH]
    if series != first:
        difference = Cell.of(ranking.difference(series, first), f"{metric} difference", decimals, interval=True)
        against_first = [difference, _standing(ranking, series)]
    return [ranking.data, str(rank), label, *scores, *against_first, str(len(series.seeds))]


def _standing(ranking: Ranking, series: Series) -> str:
    first = ranking.ranked[0]
    if ranking.beats(first, series):
        return "worse"
    if ranking.beats(series, first):  # on the seeds that both have, while the rank counts all
        return "better"
    return "undecided" if ranking.compare(first, series).seeds > 1 else "too few seeds"
