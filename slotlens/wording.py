"""Messages are written with a command's flags. A caller in Python reads the names of arguments in their place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CALLER: ContextVar[str | None] = ContextVar("caller", default=None)
SWITCHES = ("force", "trust", "exact", "fit-background", "dry-run")
RENAMED = {"plugin": "plugins"}
# A whole command stays a command: between backticks, or on a line of its own.
_FLAG = re.compile(
    r"`(?:slotlens|pip|torchrun) [^`]*`|^ *slotlens .*$|(?<![\w/.-])(?:--(?P<flag>[a-z][a-z-]*[a-z])|-k)(?![\w/-])"
    r"(?: (?P<value>\d+(?:,\d+)*(?![\w/:]|\.\d)|E\d+/T\d+(?:,E\d+/T\d+)*|[^\s,;]+\.py(?::[\w.]*\w)?|'[^']*'))?",
    re.MULTILINE,
)


@contextmanager
def called_from(caller: str) -> Iterator[None]:
    """Say who reads the messages. The outermost block decides, so a command that calls the API keeps its flags."""
    token = _CALLER.set(_CALLER.get() or caller)
    try:
        yield
    finally:
        _CALLER.reset(token)


def is_command() -> bool:
    return _CALLER.get() == "command"


def for_caller(message: str) -> str:
    return in_python_words(message) if _CALLER.get() == "python" else message


def in_python_words(message: str) -> str:
    """Rewrite a message's command-line flags as Python arguments.

    >>> print(in_python_words("Use -k 5, --task-pairs E0/T0, --no-controls or --force. Or `slotlens demo --out x`."))
    Use k=5, task_pairs="E0/T0", controls=False or force=True. Or `slotlens demo --out x`.
    >>> print(in_python_words("Give --slot-module, or add: --plugin lab.py"))
    Give `slot_module`, or add: plugins=["lab.py"]
    """
    return _FLAG.sub(_argument, message)


def _argument(found: re.Match[str]) -> str:
    if not found[0].startswith("-"):
        return found[0]
    flag, value = found["flag"] or "k", found["value"]
    name = RENAMED.get(flag, flag).removeprefix("no-").replace("-", "_")
    if flag in SWITCHES or flag.startswith("no-"):
        return f"{name}={flag in SWITCHES}" + (f" {value}" if value else "")
    if value is None:
        return f"`{name}`"
    if value[0].isdigit() and ".py" not in value:
        return f"{name}=[{value}]" if "," in value else f"{name}={value}"
    quoted = '"' + value.strip("'") + '"'
    return f"{name}=[{quoted}]" if flag in RENAMED else f"{name}={quoted}"
