"""The continual-learning strategies, by the names that recipes use.

A strategy is the list of phases that it goes through on each task after the first. A checkpoint that several
strategies share is named after the first of them in `STRATEGIES`.

A task is one of the image sets that a model learns in turn, and a `Phase` is one stretch of training on it: a loss, the
weights to train, and a number of steps. Each abbreviation is spelt out in the module of that name. Algorithm, equation
and table numbers in this package are those of the paper on factor-wise homogeneity of Slot Attention.
"""

from slotlens import plugins
from slotlens._utils.arguments import one_of
from slotlens.plugins import Strategy
from slotlens.store.schema import MID_TASK
from slotlens.training.phase import Phase
from slotlens.training.recipe import Recipe
from slotlens.training.strategies import dpr, er, ewc, gr, joint, lwf, pr
from slotlens.training.strategies.plugin import plugin_phases
from slotlens.training.strategies.sequential import TASK_TRAINING

STRATEGIES = {
    "sequential": Strategy([TASK_TRAINING]),
    "joint": Strategy([joint.PHASE]),
    "dpr": Strategy([TASK_TRAINING, dpr.PHASE], "DPR"),
    "pr": Strategy([TASK_TRAINING, pr.PHASE], "PR"),
    # Decoder-only Replay without Task training (Algorithm 3): after the first task, only the decoder ever learns.
    "drwt": Strategy([dpr.PHASE], "DRwT"),
    "er": Strategy([er.PHASE], "ER"),
    "gr": Strategy(gr.PHASES, "GR"),
    "lwf": Strategy([lwf.PHASE], "LwF", lwf.LwfSettings),
    "ewc": Strategy([ewc.PHASE], "EWC", ewc.EwcSettings),
    "lwf+dpr": Strategy([lwf.PHASE, dpr.PHASE], "LwF+DPR"),
    "ewc+dpr": Strategy([ewc.PHASE, dpr.PHASE], "EWC+DPR"),
}
RESERVED_NAMES = ("compslot", "concepts", "plain")
"""Stores recognise CompSLOT's runs by these strategy names, so no plug-in may take one."""


def all_strategies() -> dict[str, Strategy]:
    """Return the built-in strategies, and those of the plug-ins in use."""
    return plugins.extended("strategies", STRATEGIES, _is_reserved)


def phases_of(name: str) -> tuple[Phase, ...]:
    """Return the phases that a strategy goes through on each task after the first."""
    strategies = all_strategies()
    one_of(name, "strategy", strategies)
    if name in STRATEGIES:
        return tuple(strategies[name].phases)
    return plugin_phases(name, strategies[name], STRATEGIES)


def _is_reserved(name: str) -> bool:
    # A strategy's name is also that of its table in a recipe, so it cannot be one of a recipe's keys.
    is_recipe_key = name in (*Recipe.model_fields, "extends", "kind", "plugins") or hasattr(Recipe, name)
    return is_recipe_key or name in RESERVED_NAMES or MID_TASK in name
