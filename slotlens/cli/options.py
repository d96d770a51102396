"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped recipe's name, or a TOML file.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds weights, order and slot noise.")]
Force = Annotated[bool, typer.Option("--force", help="Replace different results that are in the way.")]
Store = Annotated[Path, typer.Option(help="Where slots are kept.")]
Trust = Annotated[bool, typer.Option("--trust", help="Let the checkpoint run code when it is loaded.")]
Factors = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The factors that serve as labels.", show_default="text and whole numbers"),
]
