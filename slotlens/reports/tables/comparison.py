"""Tables that set several series side by side, with one row for each.

A series is one model under one strategy of continual learning, whose values the `View` looks up. The task pair Ei/Tj is
task i's images after training up to task j. Of a slot's k nearest neighbours, purity is the share with its label;
similarity is its mean cosine to the k nearest of other task pairs; rho correlates two slots' GRU update gates. The
paper is "Factor-wise Homogeneity of Slot-Attention for Continual Object-Centric Learning".
"""

from slotlens.analyses.columns import (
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
from slotlens.analyses.comparison import ValueKey
from slotlens.reports import captions
from slotlens.reports.compared_series import fine_decimals, last_task, star_failed_models, unchanged_slots_warning
from slotlens.reports.conventions import score_convention
from slotlens.reports.series import Series
from slotlens.reports.tables.cells import Cell, Column, Header, Table, is_bold, label_key, make_table, value_cell
from slotlens.reports.text import DAGGER, RHO, capitalise
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair

MODEL = Column("Arm", "Model")
BOLD_DIFFERENCE = "Bold intervals exclude zero."
BOLD_STRATEGY = captions.sentences(
    "Bold: the significantly best strategy.",
    captions.details(
        "A strategy is best if it beats each other one of its model, by a 95% interval over paired seeds."
    ),
)
RECOVERED_EXPLAINED = captions.details(
    "Recovered is a strategy's gain over sequential training, as a share of what that forgot. It is left out "
    "where that lost next to nothing."
)


def final_scores_table(score: str, view: View) -> Table:
    """Build the table of one score after the last task, in the form of the paper's Tables 1, 5-11 and 13-16."""
    last_tasks = {last_task(view, series) for series in view.series}
    tasks = range(max(last_tasks) + 1)
    by_model, star = star_failed_models(view)
    rows = []
    for model, group in by_model.items() if score in view.scores else ():
        for series in group:
            last = last_task(view, series)
            pairs = ["E0/T0", *(f"E{task}/T{last}" for task in tasks), f"seen/T{last}"]
            cells = [_score_cell(view, series, group, score, pair) for pair in pairs]
            recovered = view.estimate(series, f"{score}_recovered", PLAIN, f"E0/T{last}").text(2)
            rows.append([model, series.strategy_title, str(len(series.seeds)), *cells, recovered])

    name = view.names.measure(score)
    header: Header = [MODEL, "Strategy", "Seeds"]
    if len(tasks) == 1:
        header.append(Column("E0/T0", name))
        rows = [row[: len(header)] for row in rows]
        opening = f"{name} after the only task."
    else:
        checkpoint = f"T{tasks[-1]}" if len(last_tasks) == 1 else "last"
        after = f"{name} after the last task"  # the terminal prints no caption that would name the score
        header += [
            Column("E0/T0", "Task 0", group="When learned"),
            *(Column(f"E{task}/{checkpoint}", f"Task {task}", group=after) for task in tasks),
            Column("Mean", "Mean", group=after),
            "Recovered",
        ]
        opening = captions.sentences(
            f"{name} on the first task when it was learned, and on every task after the last.", RECOVERED_EXPLAINED
        )
    has_bold = any(is_bold(cell) for row in rows for cell in row)
    bold = captions.sentences(BOLD_STRATEGY, captions.explain_unequal_seeds(view)) if has_bold else ""
    closing = captions.explain_seeds(view), captions.setting(view, slots=False)
    return make_table(header, 3, rows, opening, score_convention(view, [score]), bold, star, *closing)


def _score_cell(view: View, series: Series, group: list[Series], score: str, pair: str) -> Cell:
    """Return a series' score, in bold if it beats every other series of `group`."""
    higher_is_better = bool(view.results.measures[score].higher_is_better)
    key = ValueKey(*series.key, score, PAPER, pair)
    rivals = [ValueKey(*rival.key, score, PAPER, pair) for rival in group if rival != series]
    is_best = bool(rivals) and all(view.results.difference(key, rival).is_better(higher_is_better) for rival in rivals)
    return Cell.of(view.estimate(series, score, PAPER, pair), score, fine_decimals(view, score), bold=is_best)


def homogeneity_overview_table(view: View) -> Table:
    """Build the table of similarity, purity and slow-mode rho that replaces their own tables in a brief report."""
    factors, first_pair = list(view.results.factors), view.pairs[0]
    by_model, star = star_failed_models(view)
    rho_columns = {
        Column(f"{RHO}, same", "Same", group=f"{RHO}, mean gates"): (PAPER, SAME),
        Column(f"{RHO}, different", "Different", group=f"{RHO}, mean gates"): (PAPER, DIFFERENT),
        Column("Last, same", "Same", group=f"{RHO}, last iteration"): (LAST_ITERATION, SAME),
        Column("Last, different", "Different", group=f"{RHO}, last iteration"): (LAST_ITERATION, DIFFERENT),
    }
    rows = [
        [
            model,
            series.strategy_title,
            value_cell(view, series, SIMILARITY, view.compared(PAPER), ALL, "task_pair", view.k),
            Cell.of(view.purity(series, "task_pair"), PURITY),
            value_cell(view, series, PURITY, view.compared(ONE_CHECKPOINT), ALL, "task_pair", view.k),
            *(Cell.of(view.purity(series, by), PURITY) for by in factors),
            *(
                view.estimate(series, SLOW_MODE_RHO, variant, first_pair, by).text(2)
                for variant, by in rho_columns.values()
            ),
        ]
        for model, group in by_model.items()
        for series in group
    ]
    mark = DAGGER if captions.pools_checkpoints(view) else ""

    def purity_column(by: str) -> Column:
        return Column(label_key(by) + mark, capitalise(view.names.factor(by)) + mark, group="Purity by")

    header: Header = [
        MODEL,
        "Strategy",
        f"Similarity{mark}",
        purity_column("task_pair"),
        Column("Task", "Task", group="Purity by"),
        *map(purity_column, factors),
        *rho_columns,
    ]
    last_checkpoint = f"T{TaskPair.parse(view.pairs[-1]).trained}"
    caption = (
        f"Inter-task similarity and purity at k = {view.k}, and slow-mode {RHO} between objects with the same and with "
        "different factors.",
        captions.details(
            f"The overview of homogeneity pools the task pairs {', '.join(view.pairs)}. Its purity by task is among "
            f"the slots of {last_checkpoint} alone, and its slow-mode {RHO} is at {first_pair}, from the mean gates "
            "and from those of the last iteration.",
            captions.NOTATION,
        ),
        captions.SIMILARITY_EXPLAINED,
        captions.PURITY_EXPLAINED,
        captions.neighbours(view),
        captions.equal_n(view),
        star,
        captions.explain_seeds(view),
        captions.marks(view),
        unchanged_slots_warning(view),
        captions.setting(view),
    )
    return make_table(header, 2, rows, *caption)
