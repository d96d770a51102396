"""A user's function, named as `package.module:function` or `file.py:function`."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from slotlens.errors import SlotlensError, suggest
from slotlens.hashes import digest

_FOLDERS: set[Path] = set()
"""Those that users' code has been imported from."""


def load_module(reference: str) -> ModuleType:
    """The module that holds the function."""
    home, _, name = reference.rpartition(":")
    if not home or not all(part.isidentifier() for part in name.split(".")):
        raise SlotlensError(f"{reference!r} names no function. Write package.module:function or file.py:function.")
    is_file = home.endswith(".py")
    if is_file and not Path(home).is_file():
        raise SlotlensError(f"There is no file {home}. Check the path in {reference!r}.")
    # As `python -m` and `python file.py` do, so that the user's own imports work.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    if is_file:
        _import_first_from(Path(home).resolve().parent)
    importlib.invalidate_caches()
    with users_code(f"Importing {home}", "Check that it imports in Python, from this folder."):
        return _import_file(Path(home).resolve()) if is_file else importlib.import_module(home)


def load_function(reference: str) -> Callable[..., Any]:
    home, _, name = reference.rpartition(":")
    module = load_module(reference)
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        function = None
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise SlotlensError(f"{home} has no function {name!r}. {suggest(name, own) if own else 'Add one.'}")
    return function


@contextmanager
def users_code(doing: str, cure: str) -> Iterator[None]:
    """A failure inside becomes one message with its place. The code's prints stay out of the command's output."""
    # Research code often parses the command line when it is imported.
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SlotlensError:
        raise
    except (Exception, SystemExit) as error:
        libraries = ("site-packages", "<frozen", "importlib", str(Path(__file__).parents[1]))
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not any(library in frame.filename for library in libraries)]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        text = " ".join(str(error).split())[:400].rstrip(".")
        raise SlotlensError(f"{doing} failed{place}: {type(error).__name__}: {text}. {cure}") from error
    finally:
        sys.argv = arguments


def forget_modules(files: Collection[Path]) -> None:
    """Have the next import of each of these files run it again."""
    for name, file in _imported_files().items():
        if name != "__main__" and Path(file).resolve() in files:
            module = sys.modules.pop(name)
            package, _, own = name.rpartition(".")
            if getattr(sys.modules.get(package), "__dict__", {}).get(own) is module:
                delattr(sys.modules[package], own)


def _import_first_from(folder: Path) -> None:
    """Two copies of a project have modules of the same names, and each copy must get its own."""
    if sys.path[0] == str(folder) and folder in _FOLDERS:
        return
    sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]
    others = tuple(str(each) for each in _FOLDERS - {folder})
    _FOLDERS.add(folder)
    namesakes = set()
    for name, file in _imported_files().items():
        top = name.partition(".")[0]
        if file.startswith(others) and top != "slotlens":
            place = Path(*name.split("."), "__init__.py") if file.endswith("__init__.py") else Path(*name.split("."))
            place = place.with_suffix(".py")
            if any(Path(file) == Path(each, place) for each in others) and (folder / place).is_file():
                namesakes.add(top)
    for name in [name for name in sys.modules if name.partition(".")[0] in namesakes]:
        del sys.modules[name]


def _imported_files() -> dict[str, str]:
    # Through __dict__, since asking a lazy module for an attribute would import it.
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _import_file(path: Path) -> ModuleType:
    """Under its own name, by which pickles and its neighbours know it, unless another module has that."""
    name = path.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name = f"{name}_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
