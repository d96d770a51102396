"""Train slot models continually, extract their slots and gates, and measure factor-wise homogeneity.

The names in `__all__` are the public Python API. They load on first use, so importing slotlens is cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slotlens.analyses.homogeneity import inter_task_similarity, purity
    from slotlens.compslot.losses import alignment_loss
    from slotlens.errors import SlotlensError
    from slotlens.extraction.tracking import Tracker
    from slotlens.interop.interface import Output
    from slotlens.interop.recording import record
    from slotlens.reporting import figure
    from slotlens.runs.teacher import concept_teacher
    from slotlens.store.opening import open_store

__version__ = "0.1.0"
__all__ = [
    "Output",
    "SlotlensError",
    "Tracker",
    "alignment_loss",
    "concept_teacher",
    "figure",
    "inter_task_similarity",
    "open_store",
    "purity",
    "record",
]

_HOMES = {
    "Output": "slotlens.interop.interface",
    "SlotlensError": "slotlens.errors",
    "Tracker": "slotlens.extraction.tracking",
    "alignment_loss": "slotlens.compslot.losses",
    "concept_teacher": "slotlens.runs.teacher",
    "figure": "slotlens.reporting",
    "inter_task_similarity": "slotlens.analyses.homogeneity",
    "open_store": "slotlens.store.opening",
    "purity": "slotlens.analyses.homogeneity",
    "record": "slotlens.interop.recording",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slotlens' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
