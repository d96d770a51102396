"""A user's function, named as `package.module:function` or `file.py:function`."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from slotlens.errors import SlotlensError, suggest
from slotlens.hashes import digest


def load_function(reference: str) -> Callable[..., Any]:
    home, _, name = reference.rpartition(":")
    if not home or not all(part.isidentifier() for part in name.split(".")):
        raise SlotlensError(f"{reference!r} names no function. Write package.module:function or file.py:function.")
    is_file = home.endswith(".py")
    if is_file and not Path(home).is_file():
        raise SlotlensError(f"There is no file {home}. Check the path in {reference!r}.")
    # As `python -m` and `python file.py` do, so that the user's own imports work.
    for folder in (Path.cwd(), *[Path(home).resolve().parent] * is_file):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    with users_code(f"Importing {home}", "Check that it imports in Python, from this folder."):
        module = _import_file(Path(home).resolve()) if is_file else importlib.import_module(home)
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
