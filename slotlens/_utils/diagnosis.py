"""Explain why a user's code failed: the line, the likely cause, and a hint on how to fix it.

This also runs in the interpreters of users' models, so it needs only the standard library and keeps to Python 3.8.
"""

from __future__ import annotations

import inspect
import linecache
import os
import re
import shlex
import sys
import sysconfig
import traceback
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from slotlens._utils.front_end import option

LIBRARY_PATH_PARTS = ("site-packages", "dist-packages", "<frozen", "importlib")
NO_CUDA_ERROR = re.compile(
    r"not compiled with CUDA|No CUDA GPUs|Found no NVIDIA driver|from the 'CUDA' backend|Cannot initialize CUDA|"
    r"torch\.cuda\.\w+ not available|not linked with support for cuda|CUDA driver version|invalid device ordinal"
)
NEGATIVE_SIGMA_ERROR = re.compile(
    r"normal expects (all elements of )?std >=? 0|Expected parameter scale .* Normal", re.DOTALL
)
MISSING_ARGUMENTS_ERROR = re.compile(r"(?:(\w+)\.)?([\w<>]+)\(\) missing \d+ required [\w-]+ arguments?: (.*)")
PIP_NAMES = {"cv2": "opencv-python", "yaml": "pyyaml", "skimage": "scikit-image", "hydra": "hydra-core"}
"""The names by which pip installs these modules."""


class UserLine(NamedTuple):
    """A line of the user's code that was running when the error was raised."""

    frame: FrameType
    number: int

    @property
    def file(self) -> str:
        return self.frame.f_code.co_filename

    @property
    def source(self) -> str:
        return _source_line(self.file, self.number)


def explain_failure(error: BaseException, action: str, default_hint: str) -> str:
    """Return the message for an error that a user's code raised.

    `action` starts the message, as in "Importing lens.py". `default_hint` ends it if the cause is not a known one.
    """
    user_lines = _user_lines(error)
    file, number = "", 0
    if isinstance(error, SyntaxError):
        file, number = error.filename or "", error.lineno or 0
    elif user_lines:
        file, number = user_lines[-1].file, user_lines[-1].number
    elif code := _find_miscalled_function(error):
        file, number = code.co_filename, code.co_firstlineno

    location = f" at {file}, line {number}" if file else ""
    text = " ".join(str(error).split())[:400].rstrip(".")
    source = _source_line(file, number)
    quoted = f" The line is `{source[:160]}`." if source else ""
    hint = known_hint(error) or default_hint
    return f"{action} failed{location}: {type(error).__name__}: {text}.{quoted} {hint}"


def known_hint(error: BaseException) -> str | None:
    """Return the cause and the fix of a failure that is common in research code, or None for any other."""
    user_lines, text = _user_lines(error), str(error)
    if "Attempting to deserialize object on" in text:
        return 'The file was saved on a GPU. Add map_location="cpu" to that torch.load.'
    if NO_CUDA_ERROR.search(text):
        return _cuda_hint(user_lines)
    if "Expected all tensors to be on the same device" in text:
        return (
            "The code keeps a tensor that does not move with the module. Make it a buffer, with "
            f"register_buffer(name, tensor, persistent=False), or give that tensor's device as {option('device')}."
        )
    if NEGATIVE_SIGMA_ERROR.search(text):
        return _sigma_hint(user_lines)
    if isinstance(error, TypeError) and (missing := MISSING_ARGUMENTS_ERROR.search(text)):
        return _arguments_hint(missing, user_lines)
    if isinstance(error, SystemExit) and any(
        Path(frame.f_code.co_filename).name == "argparse.py" for frame in _traceback_frames(error)
    ):
        return (
            "The code reads its own command line, and slotlens gives it none. Give parse_args the arguments of "
            'training as a list, as in parse_args(["--num_slots", "7"]).'
        )
    if isinstance(error, ModuleNotFoundError) and error.name and user_lines:
        return _import_hint(error.name, user_lines)
    if isinstance(error, ImportError) and "relative import" in text:
        return "The file is part of a package. Name it as package.module:function, from the folder above the package."
    if type(error) is NameError and user_lines:
        return f"Import or define that name in {Path(user_lines[-1].file).name}."
    return None


def _cuda_hint(user_lines: list[UserLine]) -> str:
    cause = "The code asks for a CUDA device that this torch does not have."
    moved = f"slotlens moves the module to {option('device')} itself."
    for line in user_lines:
        code = line.frame.f_code
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            value = line.frame.f_locals.get(name)
            is_device = type(value).__name__ in ("str", "device") and str(value).startswith("cuda")
            if is_device and "cuda" not in user_lines[-1].source:
                owner = line.frame.f_locals.get("self")
                function = type(owner).__name__ if code.co_name == "__init__" else code.co_name
                return f'{cause} It comes from the argument `{name}` of {function}, so pass {name}="cpu" there.'
    if user_lines and ".cuda(" in user_lines[-1].source:
        return f"{cause} Take .cuda() out of that line: {moved}"
    if user_lines and "torch.cuda." in user_lines[-1].source:
        return f"{cause} Write torch. for torch.cuda. in a tensor's type, and take out any other call of it: {moved}"
    return f'{cause} Write "cpu" where the device of that line is set: {moved}'


def _sigma_hint(user_lines: list[UserLine]) -> str:
    if user_lines:
        for name in re.findall(r"[A-Za-z_]\w*", user_lines[-1].source):
            value = user_lines[-1].frame.f_locals.get(name)
            if hasattr(type(value), "isnan") and value.isnan().any():  # type: ignore[union-attr]
                return f"`{name}` holds NaN, so training diverged. Take an earlier checkpoint."
    return (
        "The learned sigma has negative entries, which old versions of torch took as they were. Give that call "
        "sigma.abs(), which draws from the same distribution. Do not take exp(), whatever the parameter's name: "
        "training did not."
    )


def _arguments_hint(missing: re.Match[str], user_lines: list[UserLine]) -> str:
    class_name, function_name, quoted_names = missing.groups()
    names = re.findall(r"'(\w+)'", quoted_names)
    arguments = ", ".join(f"{name}=..." for name in names)
    if user_lines:
        return f"Add {arguments} to that call, with the values of training."
    if function_name == "forward":
        return (
            f"slotlens passes only the images. In lens.py, write `def run(model, images): "
            f"return model(images, {arguments})` with the values for evaluation, "
            f"and add {option('adapter', 'lens.py:run')}."
        )
    if function_name == "__init__":
        return (
            "slotlens passes no arguments. In lens.py, write "
            f"`def build(): return {class_name or 'Model'}({arguments})` "
            f"with the values of training, and give {option('model', 'lens.py:build')}."
        )
    return f"slotlens does not pass {', '.join(names)}. Give each a default in that definition: {arguments}"


def _import_hint(module: str, user_lines: list[UserLine]) -> str:
    package = module.partition(".")[0]
    other_python = f"give the model's own interpreter as {option('python')}"
    if package != module and package in sys.modules:
        origin = getattr(sys.modules[package], "__file__", None) or "a folder"
        return (
            f"The {package} that was found ({origin}) has no such part. It is another version, or another package of "
            f"that name. Install the version that the code was written for, or {other_python}."
        )
    first_file = Path(user_lines[0].file).name
    code_folders = dict.fromkeys(Path(line.file).resolve().parent for line in reversed(user_lines))
    for base in code_folders:
        for folder in (base, base.parent, *sorted(base.glob("*/")), *sorted(base.glob("*/src"))):
            if (folder / f"{package}.py").is_file() or next((folder / package).glob("*.py"), None):
                return (
                    f"{package} lies in {folder}, where Python does not look. At the top of {first_file}, "
                    f"write `import sys; sys.path.insert(0, {str(folder)!r})`."
                )
    install = f"{shlex.quote(sys.executable)} -m pip install {PIP_NAMES.get(package, package)}"
    stubs = ", ".join(map(repr, _imported_parts(package, user_lines[-1].source)))
    return (
        f"{package} is not installed for {sys.executable}. Install it there ({install}), or {other_python}. "
        "If only training needs it, write "
        f"`import sys, unittest.mock; sys.modules.update(dict.fromkeys([{stubs}], unittest.mock.MagicMock()))` at the "
        f"top of {first_file}."
    )


def _imported_parts(package: str, source: str) -> list[str]:
    """Return the modules of a package that a line imports: `import a.b` needs both a and a.b."""
    match = re.search(rf"\b{re.escape(package)}(\.\w+)*", source)
    parts = (match[0] if match else package).split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _find_miscalled_function(error: BaseException) -> CodeType | None:
    """Find the function whose call lacked arguments. It never got a frame, so its caller's locals are searched."""
    missing, frames = MISSING_ARGUMENTS_ERROR.search(str(error)), _traceback_frames(error)
    if not missing or not frames:
        return None
    for value in frames[-1].f_locals.values():
        function = value.__init__ if inspect.isclass(value) else value
        if (inspect.isfunction(function) or inspect.ismethod(function)) and function.__name__ == missing[2]:
            return function.__code__
    return None


def _traceback_frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _user_lines(error: BaseException) -> list[UserLine]:
    """Return the lines of the traceback that lie in the user's files, outermost first."""
    excluded = (*LIBRARY_PATH_PARTS, sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}{os.sep}")
    lines = [UserLine(frame, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    return [line for line in lines if not any(part in line.file for part in excluded)]


def _source_line(file: str, number: int) -> str:
    linecache.checkcache(file)  # the user may have edited it since the last failure
    return linecache.getline(file, number).strip()
