"""Train slot models continually, extract their slots and gates, and measure factor-wise homogeneity.

The names in `__all__` are the public Python API. They load on first use, so importing slotlens is cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slotlens.api.reporting import analyse, figure, report
    from slotlens.compslot.losses import alignment_loss
    from slotlens.errors import SlotlensError
    from slotlens.extraction.tracking import Tracker
    from slotlens.interop.interface import Output
    from slotlens.interop.recording import record
    from slotlens.measures.homogeneity import inter_task_similarity, purity
    from slotlens.plugins import Measure, Plugin
    from slotlens.reports.results import Results
    from slotlens.runs.teacher import concept_teacher
    from slotlens.store.opening import open_store
    from slotlens.store.slot_set import SlotSet

__version__ = "0.1.0"
__all__ = [
    "Measure",
    "Output",
    "Plugin",
    "Results",
    "SlotSet",
    "SlotlensError",
    "Tracker",
    "alignment_loss",
    "analyse",
    "concept_teacher",
    "figure",
    "inter_task_similarity",
    "open_store",
    "purity",
    "record",
    "report",
]

_HOMES = {
    "Measure": "slotlens.plugins",
    "Plugin": "slotlens.plugins",
    "Results": "slotlens.reports.results",
    "SlotSet": "slotlens.store.slot_set",
    "analyse": "slotlens.api.reporting",
    "report": "slotlens.api.reporting",
    "Output": "slotlens.interop.interface",
    "SlotlensError": "slotlens.errors",
    "Tracker": "slotlens.extraction.tracking",
    "alignment_loss": "slotlens.compslot.losses",
    "concept_teacher": "slotlens.runs.teacher",
    "figure": "slotlens.api.reporting",
    "inter_task_similarity": "slotlens.measures.homogeneity",
    "open_store": "slotlens.store.opening",
    "purity": "slotlens.measures.homogeneity",
    "record": "slotlens.interop.recording",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slotlens' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
