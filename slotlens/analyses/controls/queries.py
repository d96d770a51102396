"""Ask the table of controls: a variant's label and chance row, and the variants that a table or figure shows.

A control repeats a measurement with one possible cause taken away. A variant is its id in the metrics table, where
`paper` and `plain` mean that none was applied. A chance row holds what the measure gives without any structure. A pool
is the slots that are measured together, and "at equal n" it is cut to the size of the smallest model's.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

from slotlens.analyses.columns import CHANCE, EQUAL_N, NO_COPIES, OTHER_IMAGES, PAPER, PLAIN
from slotlens.analyses.controls.table import CONTROLS, MAIN, NULL, REFERENCE, Control, Role
from slotlens.task_pairs import TaskPair


def get_control(variant: str) -> Control:
    """Return a variant's row. Chance rows and forms at equal n are derived, and any other id gets a row of defaults.

    >>> [get_control(variant).label for variant in ("balanced", "balanced_chance", "mlp_equal_n", "iteration_2")]
    ['Equal groups', 'Chance, equal groups', 'MLP, equal n', 'Iteration 2']
    """
    for control in CONTROLS:
        if variant == control.id:
            return control
    for control in CONTROLS:
        if variant == at_equal_n(control.id):
            return replace(control, id=variant, label=f"{control.label}, equal n", description="")
        if control.chance == "own" and variant == _own_chance(control):
            label = f"Chance, {control.label[0].lower()}{control.label[1:]}"
            return Control(variant, label, "", NULL, drawn_for=(), needs_tasks=control.needs_tasks)
    return Control(variant, variant.replace("_", " ").capitalize(), "", REFERENCE, metrics=())


def variant_name(variant: str) -> str:
    return get_control(variant).label


def explain_variants(variants: Iterable[str]) -> str:
    """Return a caption's sentences on these variants, one for each that has a description."""
    controls = map(get_control, dict.fromkeys(variants))
    return " ".join(f"{control.label}: {control.description}." for control in controls if control.description)


def variants_of(metric: str, roles: Iterable[Role] | None = None) -> list[str]:
    """List the variants in a metric's table of controls. A control with its own chance row is followed by that.

    They come in the order of `CONTROLS`. With `roles`, only those roles come, one after the other.
    """
    controls = [control for control in CONTROLS if metric in control.metrics]
    if roles is not None:
        controls = [control for role in roles for control in controls if control.role is role]
    variants = []
    for control in controls:
        variants.append(control.id)
        if control.chance == "own" and control.role is not MAIN:
            variants.append(_own_chance(control))
    return variants


def drawn_variants(metric: str) -> list[str]:
    """List the variants that a metric's figure draws by default: by role, with those that take each task once last."""
    controls = [control for control in CONTROLS if metric in control.metrics and metric in control.drawn_for]
    controls.sort(key=lambda control: (control.each_task_once, list(Role).index(control.role)))
    return [control.id for control in controls]


def pooled_controls() -> list[Control]:
    """List the controls that swap in a pool of all task pairs."""
    return [control for control in CONTROLS if control.pool and not control.within_task_pairs]


def baseline_variants() -> list[str]:
    """List the variants that measure something other than the trained model's slots, such as raw pixels."""
    return [control.id for control in CONTROLS if control.is_baseline]


def controls_in_findings(by: str, pools_checkpoints: bool) -> list[Control]:
    """List the controls under which a finding says what remains of the purity by a label."""
    applies = {"any": True, "task_pair": by == "task_pair", "checkpoint": by == "task_pair" and pools_checkpoints}
    return [control for control in CONTROLS if control.phrase and applies[control.bears_on]]


def headline_variant(by: str, computed: Container[str]) -> str:
    """Return the purity to lead with: the paper's by task pair, and by factor that among other images.

    `computed` holds the variants that the results have. Reports that slotlens 0.1 saved lead with `no_copies`.
    """
    if by == "task_pair":
        return PAPER
    return OTHER_IMAGES if OTHER_IMAGES in computed else NO_COPIES


def beside_headline(baseline: str, by: str, computed: Container[str]) -> str:
    """Return the form of a baseline, or of `each_task_once`, that has the same neighbours as the headline purity."""
    return under_control(baseline, OTHER_IMAGES) if headline_variant(by, computed) == OTHER_IMAGES else baseline


def chance_variant(
    variant: str,
    task_pairs: Sequence[str] = (),
    has_value: Callable[[str], bool] = lambda variant: True,
    null: str = CHANCE,
) -> str | None:
    """Return the variant that holds the chance level of a value of `variant`, or None if no row does.

    `task_pairs` are those that were pooled, and `has_value` says whether the results have a variant for this value.
    `null` is the measure's chance row for all slots: `shuffled` for a measure that has no `chance`.

    >>> chance_variant("paper"), chance_variant("no_copies_equal_n"), chance_variant("adjusted")
    ('chance', 'no_copies_chance', None)
    """
    if variant.endswith(f"_{CHANCE}"):
        return variant
    if variant.endswith(f"_{OTHER_IMAGES}"):
        has_level = chance_variant(variant.removesuffix(f"_{OTHER_IMAGES}"), task_pairs, has_value, null)
        return chance_variant(OTHER_IMAGES) if has_level else None
    control = get_control(variant)
    if control.chance == "zero":
        return None
    if control.chance == "own":
        if null != CHANCE:
            return None  # labels are shuffled among all slots only
        # A pool that left no slot out gets no row of its own, since its chance level is that of all slots.
        return _own_chance(control) if control.pool is None or has_value(_own_chance(control)) else CHANCE
    # Taking each task once changes the labels' shares, if the tasks were pooled unequally often.
    pairs_per_task = Counter(TaskPair.parse(pair).evaluated for pair in task_pairs)
    return None if control.each_task_once and len(set(pairs_per_task.values())) > 1 else null


def at_equal_n(variant: str) -> str:
    """Return the id of a variant that was computed on a pool cut to the size of the smallest model's."""
    return EQUAL_N if variant == PAPER else f"{variant}_{EQUAL_N}"


def under_control(control: str, variant: str) -> str:
    """Return the id of a variant that was computed on a control's slots.

    >>> under_control("untrained", "plain"), under_control("untrained", "mlp")
    ('untrained', 'untrained_mlp')
    """
    return control if variant in (PAPER, PLAIN) else f"{control}_{variant}"


def _own_chance(control: Control) -> str:
    """Return the id of a control's own chance row, which its form at equal n shares."""
    return under_control(control.id.removesuffix(f"_{EQUAL_N}"), CHANCE)
