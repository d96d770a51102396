"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from slotlens.errors import SlotlensError

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped recipe's name, or a TOML file.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The seed of the weights, the order and the slot noise.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace different results that are in the way.")]
Store = Annotated[Path, typer.Option(help="Where slots are kept.")]
Trust = Annotated[bool, typer.Option("--trust", help="Let the checkpoint run code when it is loaded.")]
Factors = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The factors that serve as labels.", show_default="text and whole numbers"),
]
Venue = Annotated[str, typer.Option(help="The page to fit: iclr, neurips, icml or cvpr.")]
Width = Annotated[str, typer.Option(help="The width of figures: full, column, or a number of inches.")]
StyleFile = Annotated[Path | None, typer.Option(help="A TOML file of names, panels, lines, fonts and colours.")]
ExecutorName = Annotated[Literal["local", "slurm"], typer.Option(help="Where jobs run.")]
Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="The number of jobs at once.", show_default="one a GPU or core; 64 on Slurm"),
]
Slurm = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of sbatch. May be repeated.")]
Exact = Annotated[bool, typer.Option("--exact", help="Find the neighbours of every slot, even above 60,000.")]
Figures = Annotated[bool, typer.Option(help="Draw the figures.")]
PluginFiles = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file that defines PLUGIN. May be repeated."),
]


def check_slurm(executor: str, slurm: list[str] | None) -> None:
    if slurm and executor != "slurm":
        raise SlotlensError("--slurm has no effect on local processes. Add --executor slurm.")


def parse_numbers(flag: str, text: str) -> list[int]:
    """
    >>> parse_numbers("-k", "1, 10,100")
    [1, 10, 100]
    """
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise SlotlensError(f"{flag} {text!r} is not a list of whole numbers. Write it as {flag} 1,10,100.") from None
