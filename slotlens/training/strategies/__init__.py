"""The continual strategies. A checkpoint that several of them share is named after the first one here."""

from slotlens import plugins
from slotlens.errors import SlotlensError, suggest
from slotlens.kinds import STRATEGIES_OF_KINDS
from slotlens.plugins import Strategy
from slotlens.store.schema import MID_TASK
from slotlens.training.phase import Phase
from slotlens.training.recipe import Recipe
from slotlens.training.strategies import dpr, er, ewc, gr, joint, lwf, pr
from slotlens.training.strategies.plugged import plugin_phases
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


def all_strategies() -> dict[str, Strategy]:
    """Return the built-in strategies, and those of the plug-ins in use."""

    def is_reserved(name: str) -> bool:
        """A strategy's name is also that of its table in a recipe."""
        is_key = name in (*Recipe.model_fields, "extends", "kind", "plugins") or hasattr(Recipe, name)
        return is_key or name in STRATEGIES_OF_KINDS or MID_TASK in name

    return plugins.extended("strategies", STRATEGIES, is_reserved)


def phases_of(name: str) -> tuple[Phase, ...]:
    if name not in (known := all_strategies()):
        raise SlotlensError(f"There is no strategy {name!r}. {suggest(name, known)}")
    return tuple(known[name].phases) if name in STRATEGIES else plugin_phases(name, known[name], STRATEGIES)
