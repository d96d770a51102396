"""Libraries that only an extra installs."""

from importlib import import_module
from types import ModuleType

from slotlens.errors import SlotlensError


def optional_library(name: str, purpose: str, extra: str = "datasets") -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise SlotlensError(
            f'{purpose} needs {name.partition(".")[0]}. In the clone, run: pip install ".[{extra}]"'
        ) from error
