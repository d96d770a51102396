"""The one mechanism that says what the numbers mean, for the page, the terminal and a notebook.

A `Rule` is a function of a view, with the words in which the page states it. It yields questions, each with a finding
per series, or messages, which are warnings and notes. `apply_rules` collects them into an `Assessment`.

The view gives the analysed results by series, which is one model under one training strategy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

from slotlens._utils.messages import Message, notes_in, warnings_in
from slotlens.analyses.comparison import Difference
from slotlens.reports.view import View

MIN_EFFECT = 0.1
"""A difference under this is weak, and a control that takes this much off a value matters."""


class Verdict(Enum):
    """The answer to a question about one series, or to a study's claim."""

    YES = "Yes"
    PARTLY = "In part"
    WEAK = "Weakly"
    UNDECIDED = "Cannot tell"
    NO = "No"


def verdict_of(difference: Difference, *, is_weak: bool = False) -> Verdict:
    """Say whether a difference is above zero: yes if its whole interval is, and no if none of it is."""
    if difference.low > 0:
        return Verdict.WEAK if is_weak else Verdict.YES
    return Verdict.NO if difference.high <= 0 else Verdict.UNDECIDED


class Finding(NamedTuple):
    """One answer to a question."""

    subject: str
    """Whose numbers it quotes: a series' label, or the model's name for a checkpoint that its strategies share."""
    verdict: Verdict
    text: str
    brief: str = ""
    """A short form of `text`, if that is long."""
    n_subjects: int = 1
    """The number of names in `subject`, if several share this answer."""

    @property
    def line(self) -> str:
        """The finding in one line, for the terminal."""
        return f"{self.subject}: {self.verdict.value}. {self.brief or self.text}"


class Question(NamedTuple):
    text: str
    findings: list[Finding]
    evidence: Sequence[str]
    """The names of the figures and tables that support the findings, where the report has them."""
    footnote: str = ""
    """What the page says once, below all the findings."""

    @property
    def lines(self) -> list[str]:
        """The findings as plain text."""
        return [f"{finding.subject}: {finding.verdict.value}. {finding.text}" for finding in self.findings]

    @property
    def tally(self) -> str:
        """How many subjects have each answer."""
        counts = Counter(finding.verdict for finding in self.findings for _ in range(finding.n_subjects))
        return " ".join(f"{verdict.value}: {counts[verdict]}." for verdict in Verdict if counts[verdict])


Section = Literal["best", "gains", "findings", "messages"]
"""The part of the page that a rule fills. `best` and `gains` stand above and below the ranking."""


class Rule(NamedTuple):
    apply: Callable[[View], Iterable[Question | Message]]
    section: Section
    explanation: Sequence[str] = ()
    """The sentences in which the page states the rule. Those that several rules share appear once."""
    spans_datasets: bool = False
    """Whether it is applied once, and reads `View.datasets`. Other rules are applied to each data set in turn."""
    needs_tasks: bool = False
    """Whether it is about tasks, so that results without any are spared its explanation."""

    def holds_for(self, views: Iterable[View]) -> bool:
        return not self.needs_tasks or any(view.has_tasks for view in views)


@dataclass(frozen=True)
class Assessment:
    """All that the rules say of some results."""

    questions: dict[Section, list[Question]]
    messages: list[Message]
    explanations: dict[Section, list[str]]

    @property
    def warnings(self) -> list[str]:
        return warnings_in(self.messages)

    @property
    def notes(self) -> list[str]:
        return notes_in(self.messages)


def apply_rules(view: View, rules: Iterable[Rule]) -> Assessment:
    """Apply the rules in order. A question that has no finding for any series is left out."""
    questions: dict[Section, list[Question]] = {"best": [], "gains": [], "findings": [], "messages": []}
    explanations: dict[Section, list[str]] = {section: [] for section in questions}
    messages = []
    for rule in rules:
        if not rule.holds_for(view.datasets.values()):
            continue
        explanations[rule.section] += [text for text in rule.explanation if text not in explanations[rule.section]]
        for outcome in rule.apply(view):
            if isinstance(outcome, Message):
                messages.append(outcome)
            elif outcome.findings:
                questions[rule.section].append(outcome)
    return Assessment(questions, messages, explanations)
