from pathlib import Path
from typing import Annotated

import typer

from slotlens.cli.options import Trust


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A checkpoint, a data set, a run or a store.")],
    trust: Trust = False,
) -> None:
    """Say what a file or folder holds, and which command to try on it."""
    from slotlens.inspection import describe

    facts = describe(path, trust)
    width = max(len(name) for name, _ in facts)
    for name, fact in facts:
        print(f"{name:<{width}}  {fact}".rstrip())
