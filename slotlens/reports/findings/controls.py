"""Set a value against its controls, and say in a sentence what each shows.

A control repeats a measurement without one possible cause. The null control says whether there is an effect, and it
alone decides a finding's verdict, so leaving another out can never improve that. The others say how much of the effect
is learned or remains, and what else reaches it.

A `View` holds the analysed results by series, a model under a strategy, and a `ValueKey` names one value of a series.
"""

from collections.abc import Sequence
from typing import NamedTuple

from slotlens.analyses.comparison import Difference, ValueKey
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate, distinct_decimals
from slotlens.reports.findings.rules import MIN_EFFECT, Finding, Verdict, verdict_of
from slotlens.reports.series import Series
from slotlens.reports.text import capitalise, format_number, join_words
from slotlens.reports.view import View

NEGLIGIBLE = 0.01
"""Two values are equal if the interval of their difference stays under this. They would otherwise stay undecided."""
DECIMALS = 3


class Check(NamedTuple):
    """A value, and the reference that it should lie above."""

    value: Estimate
    reference: Estimate
    difference: Difference
    ceiling: float = 1
    """The highest that `value` could be. A weak difference is one that is small against this."""

    @classmethod
    def of(cls, view: View, series: Series, key: ValueKey, reference: ValueKey, k: int | None = None) -> "Check":
        value, other = (view.estimate(series, *name[2:], k=k) for name in (key, reference))
        return cls(value, other, view.results.difference(key, reference))

    @property
    def was_run(self) -> bool:
        return self.value.exists and self.reference.exists

    @property
    def verdict(self) -> Verdict:
        if self.difference.low <= 0 and self.difference.high < NEGLIGIBLE:
            return Verdict.NO
        return verdict_of(self.difference, is_weak=self.difference.value < MIN_EFFECT * self.ceiling)

    @property
    def is_above(self) -> bool:
        return self.difference.low > 0

    @property
    def decimals(self) -> int:
        """The decimals that show the difference, if there is one."""
        return distinct_decimals(self.value.value, [self.reference.value] if self.is_above else [], DECIMALS)

    @property
    def texts(self) -> tuple[str, str]:
        return format_number(self.value.value, self.decimals), format_number(self.reference.value, self.decimals)


class Statement(NamedTuple):
    """The part of a finding that says what some controls show."""

    text: str = ""
    brief: str = ""
    """A few words for the finding's one line, if the controls limit the answer."""


def describe_effect(effect: Check) -> str:
    """Say why the verdict is not simply yes."""
    texts = {
        Verdict.WEAK: "That is only a little higher.",
        Verdict.UNDECIDED: "The data cannot tell which is higher.",
        Verdict.NO: "That is no higher.",
    }
    return texts.get(effect.verdict, "")


def describe_learning(check: Check, quoted: Estimate, untrained: str = "untrained network") -> Statement:
    """Say how much of the effect is learned. `check` sets the model against the untrained network."""
    if not check.was_run:
        return Statement("It was not compared with an untrained network.", "no untrained control")
    opening, brief = {
        Verdict.YES: ("It is learned", ""),
        Verdict.WEAK: ("Little of it is learned", "little is learned"),
        Verdict.UNDECIDED: ("The data cannot tell whether it is learned", "perhaps not learned"),
        Verdict.NO: ("It is not learned", "not learned"),
    }[check.verdict]
    return Statement(f"{opening} ({untrained}: {_quote_reference(check, quoted)}).", brief)


def describe_remains(checks: dict[str, Check], quoted: Estimate, null: str = "chance") -> list[Statement]:
    """Say what remains of the effect under each control. A key completes "It holds ...", as "after centring" does."""
    held, statements = [], []
    for name, check in checks.items():
        if not check.was_run:
            continue
        value, reference = check.texts
        numbers = f"{name} ({value}{_other_n(check.value, quoted)}; {null}: {reference})"
        brief = f"{name} it is {value}"
        if check.verdict != Verdict.YES:
            opening = {
                Verdict.NO: "Nothing of it remains",
                Verdict.UNDECIDED: "The data cannot tell whether any remains",
                Verdict.WEAK: "Little of it remains",
            }[check.verdict]
            statements.append(Statement(f"{opening} {numbers}.", f"{brief} ({null}: {reference})"))
        elif quoted.value - check.value.value >= MIN_EFFECT:
            statements.append(Statement(f"Part of it remains {numbers}.", brief))
        else:
            held.append(numbers)
    if not_run := " or ".join(name for name, check in checks.items() if not check.was_run):
        statements.append(Statement(f"It was not tested {not_run}.", f"not tested {not_run}"))
    return [Statement(f"It holds {join_words(held)}."), *statements] if held else statements


def describe_reference(name: str, check: Check, quoted: Estimate) -> Statement:
    """Say whether something simpler than the model, such as raw pixels, reaches its value."""
    if not check.was_run:
        return Statement(f"It was not compared with {name}.")
    if abs(check.difference.value) < NEGLIGIBLE:
        standing = "as high"
    elif check.is_above:
        standing = "lower"
    else:
        standing = "higher" if check.difference.high < 0 else "not clearly different"
    return Statement(f"For {name} it is {standing} ({_quote_reference(check, quoted)}).")


def make_finding(subject: str, verdict: Verdict, brief: str, text: str, statements: Sequence[Statement]) -> Finding:
    """Add the statements to a finding's two forms. Where no effect is shown, they have nothing to explain."""
    if verdict in (Verdict.NO, Verdict.UNDECIDED):
        return Finding(subject, verdict, text, brief)
    briefs = "; ".join(dict.fromkeys(part.brief for part in statements if part.brief))
    text = sentences(text, *(part.text for part in statements))
    return Finding(subject, verdict, text, sentences(brief, briefs and f"{capitalise(briefs)}."))


def _quote_reference(check: Check, quoted: Estimate) -> str:
    """Quote the reference, with the model's value if the comparison does not use the one that was `quoted`."""
    value, reference = check.texts
    reference += _other_n(check.reference, check.value)
    if (check.value.value, check.value.n) == (quoted.value, quoted.n) and check.decimals == DECIMALS:
        return reference
    return f"{reference}, against {value}{_other_n(check.value, quoted)}"


def _other_n(estimate: Estimate, quoted: Estimate) -> str:
    return "" if estimate.n == quoted.n else f" at n = {estimate.n:,}"
