"""The questions on homogeneity: whether slots group by a label, and whether like objects share their slow modes.

A series is one model under one strategy, and a task pair Ei/Tj is task i's images after training up to task j. Purity
is the share of a slot's neighbours that have its label. Slow modes are the dimensions that the GRU's update gate
changes least, and rho correlates two slots' gates.
"""

import math
from collections.abc import Iterator

from slotlens._utils.front_end import option
from slotlens.analyses.columns import (
    ALL,
    DIFFERENT,
    EACH_TASK_ONCE,
    NO_TWINS,
    OTHER_IMAGES,
    PAPER,
    PURITY,
    SAME,
    SLOW_MODE_RHO,
    STANDARDISED,
)
from slotlens.analyses.comparison import ValueKey
from slotlens.analyses.controls import (
    baseline_variants,
    chance_variant,
    controls_in_findings,
    under_control,
    variant_name,
)
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate
from slotlens.reports.findings.controls import (
    NEGLIGIBLE,
    Check,
    Statement,
    describe_effect,
    describe_learning,
    describe_reference,
    describe_remains,
    make_finding,
)
from slotlens.reports.findings.rules import Finding, Question
from slotlens.reports.findings.subjects import checkpoints_of, merge_repeats, name_checkpoints, subject_at
from slotlens.reports.series import Series
from slotlens.reports.text import RHO, format_count, format_number, join_words
from slotlens.reports.view import View
from slotlens.store.schema import SEQUENTIAL, UNTRAINED
from slotlens.task_pairs import TaskPair


def ask_grouping(view: View) -> Iterator[Question]:
    evidence = ("homogeneity", "controls", "concepts") if view.is_brief else ("purity", "purity-controls", "controls")
    is_first = True
    for by in view.labels:
        if findings := merge_repeats(_answer_grouping(view, series, by) for series in view.series):
            footnote = _explain_dpr(view, by) if is_first else ""
            yield Question(f"Do slots group by {view.names.factor(by)}?", findings, evidence, footnote)
            is_first = False


def _explain_dpr(view: View, by: str) -> str:
    """Say why DPR has the purity of sequential training, if it has."""
    purities = {series.key: view.purity(series, by).value for series in view.series}
    for series in view.series:
        sequential = purities.get((series.model, SEQUENTIAL), math.nan)
        if series.strategy == "dpr" and abs(purities[series.key] - sequential) < NEGLIGIBLE:
            return (
                f"{series.strategy_title} trains only the decoder on replayed images, so it cannot change the slots, "
                "and its purity is that of sequential training."
            )
    return ""


def ask_slow_modes(view: View) -> Iterator[Question]:
    evidence = ("homogeneity",) if view.is_brief else ("slow-modes", "rho-controls")
    findings = merge_repeats(_answer_slow_modes(view, series) for series in view.series)
    yield Question("Do like objects have the same slow modes?", findings, evidence)


def _answer_grouping(view: View, series: Series, by: str) -> Finding | None:
    """Answer by the headline purity; or, if the baselines saw only one of the checkpoints pooled, at that one."""
    headline, once = view.headline(by), view.beside_headline(EACH_TASK_ONCE, by)
    effect, pairs = _check_purity(view, series, by, view.compared(headline)), series.pairs
    if not effect.value.exists or (by == "task_pair" and len(series.pairs) == 1):
        return None
    each_task_once = _check_purity(view, series, by, once)
    is_one_checkpoint = each_task_once.was_run and len(checkpoints_of(_first_pairs(series))) == 1
    if is_one_checkpoint:
        effect, pairs = each_task_once, _first_pairs(series)
    subject, where = subject_at(view, series, pairs), name_checkpoints(view, pairs)

    baselines = {
        name: _check_purity(view, series, by, once if each_task_once.value.exists else headline, baseline=name)
        for name in baseline_variants()
    }
    learning = describe_learning(baselines.pop(UNTRAINED), effect.value)
    references = [describe_reference(variant_name(name).lower(), baselines[name], effect.value) for name in baselines]
    if is_one_checkpoint:
        later = [other for other in view.series if subject_at(view, other, pairs) == subject]
        if series != later[0]:  # the first one's finding covers them all
            return None
        statements = [learning, *references, *_describe_pooled(view, later, by)]
    else:
        statements = [learning, *_describe_exclusions(view, series, by, effect.value), *references]

    value, chance = effect.texts
    among = f" among other {view.results.units}" if headline == OTHER_IMAGES else ""
    is_capped = round(effect.ceiling, 2) < 1 and not is_one_checkpoint  # the ceiling is that of the whole pool
    capped = f" and the highest possible is {format_number(effect.ceiling)}" if is_capped else ""
    opening = (
        f"Purity{where} is {effect.value.quote(effect.decimals)}{among}, where chance is {chance}{capped} "
        f"(k = {view.k}, n = {format_count(effect.value.n, 'slot')})."
    )
    brief = f"Purity{where} is {value} (chance: {chance})."
    return make_finding(subject, effect.verdict, brief, sentences(opening, describe_effect(effect)), statements)


def _check_purity(view: View, series: Series, by: str, variant: str, baseline: str | None = None) -> Check:
    """Set a variant of purity against its chance level, or against a baseline with the headline's neighbours."""
    key = ValueKey(*series.key, PURITY, variant, ALL, by)
    reference = view.beside_headline(baseline, by) if baseline else chance_variant(variant, series.pairs) or ""
    check = Check.of(view, series, key, key._replace(variant=reference), view.k)
    ceiling = view.purity_ceiling(series, by)
    return check._replace(ceiling=ceiling.value) if ceiling.exists else check


def _first_pairs(series: Series) -> tuple[str, ...]:
    """Return each task's earliest task pair."""
    latest_first = sorted(map(TaskPair.parse, series.pairs), key=lambda pair: -pair.trained)
    return tuple({pair.evaluated: str(pair) for pair in latest_first}.values())


def _describe_exclusions(view: View, series: Series, by: str, quoted: Estimate) -> list[Statement]:
    """Say what remains of the pooled purity without identical objects, and without what tells checkpoints apart."""
    checks = {}
    for control in controls_in_findings(by, series.pools_checkpoints):
        check = _check_purity(view, series, by, view.compared(control.id))
        if not check.was_run:
            check = _check_purity(view, series, by, control.id)
        # A label that alone decides the object's type has no agreeing neighbour once identical objects are gone.
        if control.id != NO_TWINS or check.reference.value != 0:
            checks[control.phrase] = check
    statements = describe_remains(checks, quoted)
    if NO_TWINS in view.controls_not_run(series):
        statements.append(
            Statement(f"Most objects have no identical one: use more images, or fewer {option('factors')}.")
        )
    return statements


def _describe_pooled(view: View, strategies: list[Series], by: str) -> Iterator[Statement]:
    """Give the purity of all checkpoints together, which the tables lead with. Strategies that agree share it."""
    names: dict[tuple[str, str, str, tuple[Statement, ...]], list[str]] = {}
    for series in strategies:
        if (pooled := view.purity(series, by)).exists:
            value, n = format_number(pooled.value), format_count(pooled.n, "slot")
            key = name_checkpoints(view, series.pairs), value, n, tuple(_describe_exclusions(view, series, by, pooled))
            names.setdefault(key, []).append(series.strategy_title)
    for (where, value, n, statements), titles in names.items():
        opening = f"Under {join_words(titles)}, purity{where} is {value} (n = {n})."
        text = sentences(opening, *(part.text for part in statements))
        under = f"under {join_words(titles)}" if len(names) > 1 else ""
        briefs = [part.brief for part in statements if part.brief]
        yield Statement(text, "; ".join([f"{under}{where} it is {value}".strip(), *briefs]) if briefs else "")


def _answer_slow_modes(view: View, series: Series) -> Finding | None:
    pair = series.pairs[0]

    def check(variant: str, reference: str, reference_by: str) -> Check:
        key = ValueKey(*series.key, SLOW_MODE_RHO, variant, pair, SAME)
        return Check.of(view, series, key, key._replace(variant=reference, by=reference_by))

    effect = check(PAPER, PAPER, DIFFERENT)
    if not effect.was_run:
        return None
    same, different = effect.texts
    opening = (
        f"The update gates of like objects{view.at(pair)} correlate at {RHO} = {effect.value.quote(effect.decimals)} "
        f"(n = {format_count(effect.value.n, 'pair')}), and those of unlike objects at {different}."
    )
    # Gates share a bias in any network, so the untrained one is compared once that is taken out.
    standardised = check(STANDARDISED, STANDARDISED, DIFFERENT)
    learning = check(STANDARDISED, under_control(UNTRAINED, STANDARDISED), SAME)
    statements = [
        *describe_remains({"once gates are standardised": standardised}, Estimate(n=effect.value.n), "unlike objects"),
        describe_learning(learning, standardised.value, "untrained network, standardised"),
    ]
    brief = f"Gates{view.at(pair)} correlate at {same} (unlike objects: {different})."
    subject = subject_at(view, series, [pair])
    return make_finding(subject, effect.verdict, brief, sentences(opening, describe_effect(effect)), statements)
