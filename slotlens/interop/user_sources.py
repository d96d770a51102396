"""The hash of a user's code: the files of their functions, and the local modules that those import."""

import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from torch import nn

from slotlens.hashes import digest, file_digest
from slotlens.interop.code import forget_modules, load_function, load_module
from slotlens.interop.foreign import build_module
from slotlens.interop.noise import global_seed
from slotlens.sources import PACKAGE, files_of_module, with_imports

_IMPORTED: list[dict[Path, str]] = []
"""For each model that this process has hashed, its files and their hashes at that time."""


def source_hash(build: str, *others: str | None, built: nn.Module | None = None) -> str:
    """Import the functions as their files are now, build the module unless it is `built`, and hash their source."""
    forget_edited_code()
    files: set[Path] = set()
    own_package = [] if ".py:" in build else _package_folders(build)

    def is_users(file: Path) -> bool:
        return not file.is_relative_to(PACKAGE) and (
            not _is_installed(file) or any(map(file.is_relative_to, own_package))
        )

    for reference in filter(None, (build, *others)):
        load_function(reference)
        named = list(_files_of(load_module(reference).__name__))
        if reference == build:
            named += _files_of_classes(build, built)
        files |= with_imports(filter(is_users, named), is_users)
    hashes = {file: file_digest(file) for file in files}
    if hashes not in _IMPORTED:
        _IMPORTED.append(hashes)
    return digest(sorted((file.name, each) for file, each in hashes.items()))


def forget_edited_code() -> None:
    """Python imports a file once, so without this a long-lived process would run old code under the new hash."""
    for hashes in list(_IMPORTED):
        if edited := [file for file, known in hashes.items() if not file.is_file() or file_digest(file) != known]:
            _IMPORTED.remove(hashes)
            forget_modules(hashes)
            for file in edited:
                with suppress(OSError):  # bytecode knows its source only by the size and the second
                    Path(importlib.util.cache_from_source(str(file))).unlink()


def _files_of_classes(build: str, built: nn.Module | None) -> list[Path]:
    """A registry or a configuration file can choose a layer that no import statement names."""
    with global_seed(0):
        module = build_module(build) if built is None else built
    classes = {kind for layer in module.modules() for kind in type(layer).__mro__}
    return [file for name in {kind.__module__ for kind in classes} for file in _files_of(name)]


def _files_of(module: str) -> Iterator[Path]:
    if (file := getattr(sys.modules.get(module), "__file__", None)) and Path(file).is_file():
        yield Path(file).resolve()
    yield from map(Path.resolve, files_of_module(module))


def _package_folders(reference: str) -> list[Path]:
    """The package that builds the model is the user's, even where pip installed it."""
    load_function(reference)
    top = sys.modules[load_module(reference).__name__.partition(".")[0]]
    return [Path(each).resolve() for each in getattr(top, "__path__", None) or [str(top.__file__)]]


def _is_installed(file: Path) -> bool:
    in_standard_library = file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return in_standard_library or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
