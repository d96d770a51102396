"""The tables that set a study's lines side by side."""

from slotlens.reports.comparison.lines import fine_decimals, last_task, marked_arms, unchanged_slots_caveat
from slotlens.reports.tables import Table, filled_table, over_seeds
from slotlens.reports.text import DAGGER, RHO
from slotlens.reports.view import CROSS_CHECKPOINT, View, sentences
from slotlens.store.results import (
    ALL,
    DIFFERENT,
    LAST_ITERATION,
    ONE_CHECKPOINT,
    PAPER,
    PLAIN,
    PURITY,
    SAME,
    SIMILARITY,
    SLOW_MODE_RHO,
)
from slotlens.task_pairs import TaskPair


def at_the_end(score: str, view: View) -> Table:
    """The paper's Tables 1, 5-11 and 13-16."""
    tasks = range(max(last_task(view, series) for series in view.series) + 1)
    (arms, star), rows = marked_arms(view), []
    for arm, lines in arms.items() if score in view.scores else ():
        for series in lines:
            last = last_task(view, series)
            pairs = ["E0/T0", *(f"E{task}/T{last}" for task in tasks), f"seen/T{last}"]
            cells = [view.estimate(series, score, PAPER, pair).text(fine_decimals(view, score)) for pair in pairs]
            recovered = view.estimate(series, f"{score}_recovered", PLAIN, f"E0/T{last}").text(2)
            rows.append([arm, series.strategy_title, str(len(series.seeds)), *cells, recovered])
    lasts = {last_task(view, series) for series in view.series}
    end = f"T{tasks[-1]}" if len(lasts) == 1 else "last"
    header = ["Arm", "Strategy", "Seeds", "E0/T0", *(f"E{task}/{end}" for task in tasks), "Mean", "Recovered"]
    opening = (
        f"{view.label(score)} on the first task when it was learned, and on every task after the last, with their "
        "mean. Recovered: the share of what sequential training forgot of E0 that the strategy wins back."
    )
    if len(tasks) == 1:
        header, rows, opening = header[:4], [row[:4] for row in rows], f"{view.label(score)} after the only task."
    return filled_table(header, 3, rows, opening, star, over_seeds(view), view.setting)


def homogeneity(view: View) -> Table:
    factors, first = list(view.results.factors), view.pairs[0]
    checkpoint = f"T{TaskPair.parse(view.pairs[-1]).trained}"
    arms, star = marked_arms(view)
    mark = DAGGER * bool(view.marks)
    paper, rho = (
        view.compared(PAPER),
        [(variant, by) for variant in (PAPER, LAST_ITERATION) for by in (SAME, DIFFERENT)],
    )
    rows = [
        [
            arm,
            series.strategy_title,
            view.estimate(series, SIMILARITY, paper, ALL, "task_pair", view.k).text(),
            view.purity(series, "task_pair").text(),
            view.estimate(series, PURITY, view.compared(ONE_CHECKPOINT), ALL, "task_pair", view.k).text(),
            *(view.purity(series, by).text() for by in factors),
            *(view.estimate(series, SLOW_MODE_RHO, variant, first, by).text(2) for variant, by in rho),
        ]
        for arm, lines in arms.items()
        for series in lines
    ]
    header = ["Arm", "Strategy", f"Similarity{mark}", f"Task pair{mark}", "Task"]
    header += [name.capitalize() + mark for name in factors]
    header += [f"{RHO}, same", f"{RHO}, different", "Last, same", "Last, different"]
    opening = (
        f"At k = {view.k}: inter-task similarity (Eq. 1) and purity by task pair (Eq. 2) over {', '.join(view.pairs)}; "
        f"purity by task among the slots of {checkpoint} alone; and purity by each factor, without copies. "
        f"Slow-mode {RHO} is at {first}, for objects with the same and with different factors, from the mean gates and "
        "from those of the last iteration."
    )
    marks = sentences(CROSS_CHECKPOINT * bool(mark), unchanged_slots_caveat(view))
    return filled_table(header, 2, rows, opening, view.equal_n, star, over_seeds(view), marks, view.setting)
