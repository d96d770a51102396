"""Train slot models continually, extract their slots and gates, and measure factor-wise homogeneity.

The names in `__all__` are the public Python API. They load on first use, so importing slotlens is cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slotlens.analyses.homogeneity import inter_task_similarity, purity
    from slotlens.errors import SlotlensError
    from slotlens.extraction.recording import record
    from slotlens.extraction.tracking import Tracker
    from slotlens.reporting import figure

__version__ = "0.1.0"
__all__ = ["SlotlensError", "Tracker", "figure", "inter_task_similarity", "purity", "record"]

_HOMES = {
    "SlotlensError": "slotlens.errors",
    "Tracker": "slotlens.extraction.tracking",
    "figure": "slotlens.reporting",
    "inter_task_similarity": "slotlens.analyses.homogeneity",
    "purity": "slotlens.analyses.homogeneity",
    "record": "slotlens.extraction.recording",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slotlens' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
