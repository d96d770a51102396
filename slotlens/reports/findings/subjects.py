"""Say whose numbers a finding quotes, so that no answer is given twice or under a later checkpoint's name.

A series is one model under one strategy. A model's strategies usually start from one checkpoint, T0, and a task pair
Ei/Tj is task i's images under checkpoint Tj.
"""

from collections.abc import Iterable, Sequence

from slotlens.reports.findings.rules import Finding
from slotlens.reports.series import Series
from slotlens.reports.text import join_words
from slotlens.reports.view import View
from slotlens.task_pairs import TaskPair


def checkpoints_of(pairs: Iterable[str]) -> list[str]:
    return [f"T{trained}" for trained in sorted({TaskPair.parse(pair).trained for pair in pairs})]


def name_checkpoints(view: View, pairs: Iterable[str]) -> str:
    """Return the words that place a value within a sentence, such as " at T0". Without tasks there are none."""
    checkpoints = checkpoints_of(pairs)
    return view.at(checkpoints[0]) if len(checkpoints) == 1 else f" with {join_words(checkpoints)} pooled"


def subject_at(view: View, series: Series, pairs: Sequence[str]) -> str:
    """Return the name for a series' values at some task pairs. Before its strategies part, it is the model's."""
    siblings = [other for other in view.series if other.model == series.model]
    first_checkpoints = {tuple(view.rows("lineages", other).get("root", ())) for other in siblings}
    is_shared = view.has_tasks and checkpoints_of(pairs) == ["T0"] and len(first_checkpoints) == 1
    return view.names.model(series.model) if is_shared and series.strategy_label else series.label


def merge_repeats(findings: Iterable[Finding | None]) -> list[Finding]:
    """Give an answer that several series share once, under all their names."""
    subjects: dict[Finding, dict[str, None]] = {}
    for finding in filter(None, findings):
        subjects.setdefault(finding._replace(subject=""), {})[finding.subject] = None
    return [finding._replace(subject="; ".join(names), n_subjects=len(names)) for finding, names in subjects.items()]
