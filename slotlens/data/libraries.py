"""The libraries of the extra `datasets`."""

from importlib import import_module
from types import ModuleType

from slotlens.errors import SlotlensError


def optional_library(name: str, purpose: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise SlotlensError(
            f'Reading {purpose} needs {name.partition(".")[0]}. In the clone, run: pip install ".[datasets]"'
        ) from error
