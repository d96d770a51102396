"""The questions that a report answers, in their order: forgetting, segmentation, and then homogeneity.

A series is one model under one strategy, and the `View` holds its values by task pair: Ei/Tj is task i's images after
training up to task j. A finding says whether there is an effect, how much of it is learned, and what else reaches it.
"""

from collections.abc import Iterator

from slotlens._utils.outcomes import FOUND_IOU
from slotlens.analyses.columns import CHANCE, LEARNING_SCORES, MSC_ONE_OBJECT, PAPER, PLAIN
from slotlens.analyses.comparison import ValueKey
from slotlens.analyses.controls import Role, variant_name, variants_of
from slotlens.analyses.results import LEARNED
from slotlens.reports.captions import sentences
from slotlens.reports.estimates import Estimate, distinct_decimals
from slotlens.reports.findings.controls import (
    NEGLIGIBLE,
    Check,
    describe_effect,
    describe_learning,
    describe_reference,
)
from slotlens.reports.findings.diagnosis import diagnose
from slotlens.reports.findings.homogeneity import ask_grouping, ask_slow_modes
from slotlens.reports.findings.rules import MIN_EFFECT, Finding, Question, Rule, Verdict, verdict_of
from slotlens.reports.findings.subjects import merge_repeats, subject_at
from slotlens.reports.series import Series
from slotlens.reports.text import format_count, format_number, join_words
from slotlens.reports.view import View
from slotlens.store.schema import CONCEPTS, UNTRAINED
from slotlens.task_pairs import TaskPair


def ask_forgetting(view: View) -> Iterator[Question]:
    findings = merge_repeats(_answer_forgetting(view, series) for series in view.series)
    yield Question("Does the model forget?", findings, ("forgetting", "scores"))


def ask_segmentation(view: View) -> Iterator[Question]:
    """Answer for the first task, and for the worst of the later ones, each just after it was learned."""
    findings = []
    for series in view.series:
        if (view.rows("lineages", series)["kind"] == CONCEPTS).any():  # a cell is no object, and may hold several slots
            continue
        pairs = [pair for pair in view.measured(series, "fg_ari") if _is_just_learned(pair)]
        scores = {pair: view.estimate(series, _learning_score(view, series, pair), PAPER, pair).value for pair in pairs}
        later = sorted((pair for pair in pairs if pair != "E0/T0"), key=scores.__getitem__)
        findings += [_answer_segmentation(view, series, "E0/T0")]
        findings += [_answer_segmentation(view, series, pair, is_worst=len(later) > 1) for pair in later[:1]]
    evidence = ("scores", "baselines", "diagnosis", "worst-cases", "matching")
    yield Question("Does the model find the objects?", merge_repeats(findings), evidence)


def _answer_forgetting(view: View, series: Series) -> Finding | None:
    """Answer by the loss on the earliest task, at the latest checkpoint."""
    score = "fg_ari" if view.measured(series, "fg_ari_forgetting") else "mse"
    pairs = [TaskPair.parse(pair) for pair in view.measured(series, f"{score}_forgetting")]
    if not pairs:
        return None
    earliest = min(pairs, key=lambda pair: (pair.evaluated, -pair.trained))
    task, later = earliest.evaluated, str(earliest)
    learned = f"E{task}/T{task}"
    if _learning_score(view, series, learned) == MSC_ONE_OBJECT:
        score = "msc"
    loss = view.estimate(series, f"{score}_forgetting", PLAIN, later)
    if not loss.exists:
        return None
    difference = view.results.difference(ValueKey(*series.key, f"{score}_forgetting", PLAIN, later))
    # MSE has no fixed scale on which a loss is small.
    verdict = verdict_of(difference) if score == "mse" else Check(loss, Estimate(0), difference).verdict
    first, last = (view.estimate(series, score, PAPER, pair).value for pair in (learned, later))
    decimals = distinct_decimals(first, [last] if difference.low > 0 else [], view.decimals(score))
    before, after = format_number(first, decimals), format_number(last, decimals)
    name = view.names.measure(score)
    brief = f"{name} on task {task} goes from {before} at T{task} to {after} at T{earliest.trained}"
    change = f"a gain of {loss.negated().quote(decimals)}" if loss.value < 0 else f"a loss of {loss.quote(decimals)}"
    parts = [f"{brief}, {change} (n = {format_count(loss.n, 'image')})."]
    recovered = view.estimate(series, f"{score}_recovered", PLAIN, later)
    if recovered.exists:
        share = recovered.scaled(100).quote(1, unit="%")
        parts.append(f"{series.strategy_title} wins back {share} of what sequential training lost.")
    if learned in set(view.not_learned(series)["task_pair"]):
        verdict = Verdict.UNDECIDED
        parts.append("The task was not learned well enough to tell whether it is forgotten.")
    elif verdict == Verdict.UNDECIDED:
        parts.append("The data cannot tell whether there is a loss.")
    elif verdict == Verdict.YES:
        parts.append(diagnose(view, series, later))
    return Finding(series.label, verdict, sentences(*parts), f"{brief}.")


def _answer_segmentation(view: View, series: Series, pair: str, *, is_worst: bool = False) -> Finding | None:
    metric = _learning_score(view, series, pair)

    def against(variant: str, metric: str = metric) -> Check:
        key = ValueKey(*series.key, metric, PAPER, pair)
        return Check.of(view, series, key, key._replace(variant=variant))

    effect = against(CHANCE)
    if not effect.value.exists:
        return None
    name, (value, chance) = LEARNING_SCORES[metric] + view.at(pair), effect.texts
    level = f"where chance is {chance}" if effect.was_run else "and chance was not measured"
    parts = [
        f"{name}{', the worst of the later tasks,' if is_worst else ''} is {effect.value.quote(effect.decimals)}, "
        f"{level} (n = {format_count(effect.value.n, 'image')})."
    ]
    verdict, shortfall = _judge_segmentation(view, series, pair, effect)
    parts.append(shortfall)
    # The other learning scores have no baselines.
    if verdict not in (Verdict.NO, Verdict.UNDECIDED) and metric == "fg_ari":
        statements = [describe_learning(against(UNTRAINED), effect.value)]
        checks = {variant_name(variant).lower(): against(variant) for variant in variants_of(metric, [Role.REFERENCE])}
        statements += [describe_reference(name, check, effect.value) for name, check in checks.items() if check.was_run]
        parts += [part.text for part in statements]
    parts.append(diagnose(view, series, pair))
    brief = f"{name} is {value}{f' (chance: {chance})' if effect.was_run else ''}."
    return Finding(subject_at(view, series, [pair]), verdict, sentences(*parts), brief)


def _judge_segmentation(view: View, series: Series, pair: str, effect: Check) -> tuple[Verdict, str]:
    """Return the verdict, and the sentence that says why it is not simply yes."""
    is_photographed = view.rows("lineages", series)["photographs"].any()
    failed = view.not_learned(series).query("task_pair == @pair")["seed"].tolist()
    # Where all images have one layout, even perfect masks score no more than chance.
    is_learned = not is_photographed and effect.value.value >= LEARNED
    if not is_learned and effect.verdict != Verdict.YES:
        return effect.verdict, describe_effect(effect) if effect.was_run else ""
    if failed:
        seeds = f" for seed {join_words(failed)}" if len(series.seeds) > 1 else ""
        bar = "not clearly above chance" if is_photographed else f"under the {LEARNED} of a model that has learned"
        return Verdict.PARTLY, f"It is {bar}{seeds}."
    # Even the best models fit a minority of the objects in photographs closely.
    if not is_photographed and view.estimate(series, "objects_found", PAPER, pair).value < 0.5:
        return Verdict.PARTLY, ""
    return Verdict.YES, "The images have much the same layout." if effect.was_run and not effect.is_above else ""


def _learning_score(view: View, series: Series, pair: str) -> str:
    """Return the metric that tells whether the task of a pair Ei/Ti was learned."""
    return next((metric for metric in LEARNING_SCORES if view.estimate(series, metric, PAPER, pair).exists), "fg_ari")


def _is_just_learned(pair: str) -> bool:
    return pair.startswith("E") and TaskPair.parse(pair).evaluated == TaskPair.parse(pair).trained


_ANSWERS_EXPLAINED = (
    "An answer sets a value against chance, or like objects against unlike ones. It is Yes if the 95% interval of the "
    f"difference lies above zero, and Weakly if the difference is also under {MIN_EFFECT} (for purity, times its "
    f"ceiling). It is No if the interval reaches zero and stays under {NEGLIGIBLE}, and otherwise Cannot tell.",
    "The other controls say how much is learned and what else reaches the value. They never change the answer.",
    "With several seeds, the interval is Student's over the seeds. With one, it is the widest that the two intervals "
    "over images allow, and it speaks for that one trained model alone. None is corrected for the number of "
    "comparisons.",
)
_SEGMENTATION_EXPLAINED = (
    f"Except on photographs, a model finds the objects only In part if a seed's FG-ARI is under {LEARNED}, or if most "
    f"objects have an IoU of {FOUND_IOU} or less with every slot; and images of one object are left out, or judged by "
    "mSC if they are the majority.",
)
_FORGETTING_EXPLAINED = (
    "Forgetting is judged likewise, by the loss against zero. It cannot be told if a seed never learned the task.",
)
QUESTION_RULES = (
    Rule(ask_forgetting, "findings", (*_ANSWERS_EXPLAINED, *_FORGETTING_EXPLAINED), needs_tasks=True),
    Rule(ask_segmentation, "findings", (*_ANSWERS_EXPLAINED, *_SEGMENTATION_EXPLAINED)),
    Rule(ask_grouping, "findings", _ANSWERS_EXPLAINED),
    Rule(ask_slow_modes, "findings", _ANSWERS_EXPLAINED),
)
