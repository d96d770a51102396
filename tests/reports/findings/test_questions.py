"""The verdicts of findings follow their intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import slotlens
from slotlens.analyses import controls
from slotlens.reports.findings.questions import QUESTION_RULES
from slotlens.reports.findings.rules import Finding, Question, Verdict, apply_rules
from slotlens.reports.findings.subjects import merge_repeats
from slotlens.reports.style.style import Style
from slotlens.reports.tables.homogeneity import controls_table
from slotlens.reports.view import View
from slotlens.runs.results import Results, report_layout

SOUND = {
    "other_images": 0.9,
    "other_images_chance": 0.2,
    "each_task_once_other_images": 0.85,
    "untrained_other_images": 0.3,
    "pixels_other_images": 0.4,
    "no_twins": 0.85,
    "no_twins_chance": 0.2,
}


def with_purity(results, values, by="shape", margin=0.02):
    """Set purity by one label to these values, each with the margin unless it is a chance level."""
    metrics = results.measurements.copy()
    for variant, value in values.items():
        half = np.nan if variant.endswith("chance") else margin
        rows = metrics.eval("metric == 'purity' and by == @by and variant == @variant")
        metrics.loc[rows, ["value", "low", "high"]] = value, value - half, value + half
    return replace(results, tables=results.tables | {"metrics": metrics})


def answer(results, ending=None):
    view = View(results, Style(5.5))
    ending = ending or f"{view.names.factor('shape')}?"
    questions = apply_rules(view, QUESTION_RULES).questions["findings"]
    return next(question for question in questions if question.text.endswith(ending)).findings[0]


@pytest.fixture(scope="module")
def first_checkpoint(store):
    return slotlens.analyse(store, task_pairs="E0/T0,E1/T0", figures=False)


@pytest.mark.parametrize(
    ("changes", "verdict", "words", "caveat"),
    [
        ({}, Verdict.YES, "Purity at T0 is 0.900 [0.880, 0.920] among other images, where chance is 0.200", ""),
        ({}, Verdict.YES, "It is learned (untrained network: 0.300). It holds without identical objects (0.850;", ""),
        ({"other_images": 0.17}, Verdict.NO, "That is no higher.", ""),
        ({"other_images": 0.21}, Verdict.UNDECIDED, "cannot tell which is higher", ""),
        ({"pixels_other_images": 0.9}, Verdict.YES, "For raw pixels it is as high (0.900).", ""),
        ({"pixels_other_images": 0.97}, Verdict.YES, "For raw pixels it is higher (0.970).", ""),
        ({"pixels_other_images": np.nan}, Verdict.YES, "It was not compared with raw pixels.", ""),
        ({"untrained_other_images": 0.95}, Verdict.YES, "It is not learned", " Not learned."),
        ({"untrained_other_images": 0.88}, Verdict.YES, "cannot tell whether it is learned", " Perhaps not learned."),
        ({"untrained_other_images": 0.85}, Verdict.YES, "Little of it is learned", " Little is learned."),
        ({"untrained_other_images": np.nan}, Verdict.YES, "not compared with an untrained", " No untrained control."),
        ({"no_twins": 0.5}, Verdict.YES, "Part of it remains without", " Without identical objects it is 0.500."),
        (
            {"no_twins": 0.185},
            Verdict.YES,
            "Nothing of it remains without",
            " Without identical objects it is 0.185 (chance: 0.200).",
        ),
        ({"no_twins": np.nan}, Verdict.YES, "It was not tested without", " Not tested without identical objects."),
        ({"no_twins": 0, "no_twins_chance": 0}, Verdict.YES, "(untrained network: 0.300). For raw pixels", ""),
    ],
)
def test_only_chance_decides_and_the_controls_qualify(first_checkpoint, changes, verdict, words, caveat):
    finding = answer(with_purity(first_checkpoint, SOUND | changes))
    assert finding.verdict == verdict
    assert words in finding.text
    assert finding.line.endswith(f"(chance: 0.200).{caveat}")


def test_a_small_effect_stays_weak_without_controls_and_has_the_digits_that_show_it(first_checkpoint):
    values = {"other_images": 0.9998, "other_images_chance": 0.9996}
    for controls_run in (SOUND, dict.fromkeys(SOUND, np.nan)):
        finding = answer(with_purity(first_checkpoint, controls_run | values, margin=1e-4))
        assert finding.line.startswith("Slot Attention: Weakly. Purity at T0 is 0.9998 (chance: 0.9996).")


@pytest.mark.parametrize(("variant", "phrase"), [("procrustes", "after Procrustes"), ("centred", "after centring")])
def test_a_control_that_takes_much_off_purity_by_task_pair_is_named(results, variant, phrase):
    for value in (0.5, 0.9):
        changed = with_purity(results, {"paper": 0.93, "chance": 0.25, variant: value}, by="task_pair")
        assert (f"Part of it remains {phrase} (0.500;" in answer(changed, "task pair?").text) == (value == 0.5)


def test_three_checkpoints_give_each_answer_once_and_forgetting_first(results):
    view, layout = report_layout(Results.of(results), Style.choose())
    forgetting, objects, by_task_pair, *of_first_checkpoint = (
        question for questions in apply_rules(view, layout.rules).questions.values() for question in questions
    )
    labels = [series.label for series in view.series]
    assert forgetting.text == "Does the model forget?"
    assert [finding.subject for finding in forgetting.findings] == labels
    assert [finding.subject for finding in objects.findings] == ["Slot Attention", *labels]
    assert [[finding.subject for finding in question.findings] for question in of_first_checkpoint] == [
        ["Slot Attention"]
    ] * 4
    assert by_task_pair.footnote.startswith("DPR trains only the decoder")
    assert not any(question.footnote for question in of_first_checkpoint)
    assert "are found" not in objects.findings[0].text


def test_a_tally_counts_each_series_that_shares_an_answer():
    answers = [("A", Verdict.YES), ("B", Verdict.YES), ("B", Verdict.YES), ("C", Verdict.NO)]
    findings = merge_repeats(Finding(subject, verdict, "It is 0.5.") for subject, verdict in answers)
    assert [finding.subject for finding in findings] == ["A; B", "C"]
    assert Question("Is it?", findings, ()).tally == "Yes: 2. No: 1."


def test_a_score_that_rises_is_called_a_gain(results):
    metrics = results.measurements.copy()
    metrics.loc[metrics["metric"] == "fg_ari_forgetting", ["value", "low", "high"]] = -0.002, -0.010, 0.007
    finding = answer(replace(results, tables=results.tables | {"metrics": metrics}), "forget?")
    assert "a gain of 0.002 [\N{MINUS SIGN}0.007, 0.010]" in finding.text
    assert finding.verdict == Verdict.NO


@pytest.mark.parametrize(("standardised", "is_passed"), [(0.02, False), (0.59, True)])
def test_slow_modes_that_are_mostly_gate_bias_are_said_to_be(results, standardised, is_passed):
    values = {
        ("paper", "same_factors"): 0.9,
        ("paper", "different_factors"): 0.6,
        ("standardised", "same_factors"): standardised,
        ("standardised", "different_factors"): 0,
        ("untrained_standardised", "same_factors"): 0,
    }
    metrics = results.measurements.copy()
    for (variant, by), value in values.items():
        rows = (metrics["metric"] == "slow_mode_rho") & (metrics["variant"] == variant) & (metrics["by"] == by)
        metrics.loc[rows, ["value", "low", "high"]] = value, value - 0.005, value + 0.005
    finding = answer(replace(results, tables=results.tables | {"metrics": metrics}), "slow modes?")
    assert finding.verdict == Verdict.YES
    assert ("Little of it remains once gates are standardised (0.020; unlike" in finding.text) != is_passed
    assert ("Once gates are standardised it is 0.020 (unlike objects: 0.000)" in finding.line) != is_passed


def test_a_new_baseline_in_the_table_of_controls_is_checked_and_tabulated(results, monkeypatch):
    noise = controls.Control("noise", "Pure noise", "random vectors", controls.Role.REFERENCE, each_task_once=True)
    monkeypatch.setattr(controls.queries, "CONTROLS", [*controls.CONTROLS, noise])
    metrics = results.measurements
    pixels = metrics[metrics["variant"].str.startswith("pixels")]
    metrics = pd.concat([metrics, pixels.assign(variant=pixels["variant"].str.replace("pixels", "noise"))])
    values = SOUND | {"noise": 0.95, "noise_other_images": 0.95}
    changed = with_purity(replace(results, tables=results.tables | {"metrics": metrics.reset_index(drop=True)}), values)
    assert "For pure noise it is higher (0.950)." in answer(changed).text
    table = controls_table(View(changed, Style(5.5)))
    assert "0.950" in next(row for row in table.rows if row[1] == "Pure noise")
    assert ("", "Pure noise: random vectors.") in table.caption.details


def test_a_control_with_a_phrase_enters_the_findings_that_it_bears_on(first_checkpoint, monkeypatch):
    changed = with_purity(first_checkpoint, SOUND | {"well_matched": 0.6, "well_matched_chance": 0.2})
    for bears_on in ("any", "task_pair"):
        row = replace(controls.get_control("well_matched"), phrase="among good matches", bears_on=bears_on)
        monkeypatch.setattr(
            controls.queries, "CONTROLS", [row if old.id == row.id else old for old in controls.CONTROLS]
        )
        assert ("Part of it remains among good matches (0.600" in answer(changed).text) == (bears_on == "any")


def test_the_page_the_terminal_and_a_notebook_say_the_same(results, tmp_path, capsys):
    changed = Results.of(with_purity(results, SOUND | {"untrained_other_images": 0.9}))
    sentence = "It is not learned (untrained network: 0.900)."
    slotlens.report(changed, tmp_path, figures=False, explorer=False)
    assert sentence in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert sentence in repr(changed)
    assert sentence in changed._repr_html_()
    assert "Not learned" in capsys.readouterr().out


def test_seeds_that_disagree_decide_nothing_however_narrow_their_own_intervals(first_checkpoint):
    purities = [0.25, 0.9, 0.4]
    assert stats.ttest_1samp(purities, SOUND["other_images_chance"]).pvalue > 0.05
    seeds = [with_purity(first_checkpoint, SOUND | {"other_images": value}) for value in purities]
    tables = {
        name: pd.concat(run.tables[name].assign(seed=seed) for seed, run in enumerate(seeds))
        for name in ("metrics", "lineages")
    }
    assert answer(replace(first_checkpoint, tables=tables)).verdict == Verdict.UNDECIDED


def test_forgetting_is_told_only_of_a_task_that_was_learned(results):
    assert answer(results, "objects?").verdict == answer(results, "forget?").verdict == Verdict.YES
    metrics = results.measurements.copy()
    rows = metrics.eval("metric == 'fg_ari' and variant == 'paper' and task_pair == 'E0/T0'")
    metrics.loc[rows, ["value", "low", "high"]] = 0.6, 0.55, 0.65
    unlearned = replace(results, tables=results.tables | {"metrics": metrics})
    assert answer(unlearned, "objects?").verdict == Verdict.PARTLY
    assert answer(unlearned, "forget?").verdict == Verdict.UNDECIDED


@pytest.mark.parametrize(
    ("photographs", "fg_ari", "verdict"),
    [(True, 0.45, Verdict.YES), (True, 0.25, Verdict.WEAK), (True, 0.15, Verdict.NO), (False, 0.95, Verdict.PARTLY)],
)
def test_on_photographs_a_model_need_not_fit_most_objects(first_checkpoint, photographs, fg_ari, verdict):
    metrics = first_checkpoint.measurements.copy()
    for metric, variant, value in (
        ("fg_ari", "paper", fg_ari),
        ("fg_ari", "chance", 0.2),
        ("objects_found", "paper", 0.3),
    ):
        rows = (metrics["metric"] == metric) & (metrics["variant"] == variant)
        metrics.loc[rows, ["value", "low", "high"]] = value, value - 0.01, value + 0.01
    tables = {"metrics": metrics, "lineages": first_checkpoint.table("lineages").assign(photographs=photographs)}
    assert answer(replace(first_checkpoint, tables=tables), "objects?").verdict == verdict


def test_a_control_with_nobody_to_exclude_says_what_to_change(results):
    lineages = results.table("lineages").assign(controls_not_run="no_twins")
    emptied = SOUND | {"no_twins": np.nan}
    finding = answer(with_purity(replace(results, tables=results.tables | {"lineages": lineages}), emptied))
    assert "It was not tested without identical objects. Most objects have no identical one: use more" in finding.text
    assert finding.line.endswith("With T0 and T1 pooled it is 0.900; not tested without identical objects.")
