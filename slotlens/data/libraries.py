"""Importing libraries that only an optional extra installs."""

from importlib import import_module
from types import ModuleType

from slotlens.errors import missing_extra


def optional_library(name: str, purpose: str, extra: str = "datasets") -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise missing_extra(purpose, name.partition(".")[0], extra) from error
