"""Options that several commands share, and the Typer parameters of a declared group of options.

A group is a dataclass whose fields each declare an `Option`, with its help and its type, so that a command and its
Python function take the same ones. A recipe is the TOML file of a training run's settings.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from slotlens._utils.options import Option, declared_options, expand_signature
from slotlens.errors import SlotlensError

CommandT = TypeVar("CommandT", bound=Callable[..., None])

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped recipe's name, or a TOML file.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a recipe key. May be repeated.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The seed of the weights, the order and the slot noise.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace different results that are in the way.")]
Store = Annotated[Path, typer.Option(help="Where slots are kept.")]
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
Figures = Annotated[bool, typer.Option(help="Draw the default figures, which are those for a paper's body.")]
Draw = Annotated[str | None, typer.Option(metavar="NAME,...", help="Further figures, such as gates or drift; or all.")]
PluginFiles = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file that defines PLUGIN. May be repeated."),
]


def command_options(group: type) -> Callable[[CommandT], CommandT]:
    """Give a command a flag for each option of a group. The values arrive, still unparsed, in its `**options`."""

    def decorate(command: CommandT) -> CommandT:
        parameters = [_typer_parameter(name, option, default) for name, option, default in declared_options(group)]
        expand_signature(command, parameters)
        command.__annotations__ |= {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _typer_parameter(name: str, option: Option, default: Any) -> inspect.Parameter:
    flag = name.replace("_", "-")
    settings = typer.Option(
        f"--{flag}/--no-{flag}" if default is True else f"--{flag}",
        help=option.help,
        metavar=option.metavar or option.type.metavar,
        show_default=option.shown_default or default is not None,
    )
    value_type = option.type.command_type if default is not None else option.type.command_type | None
    annotation = Annotated[value_type, settings]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def check_slurm(executor: str, slurm: list[str] | None) -> None:
    if slurm and executor != "slurm":
        raise SlotlensError("--slurm has no effect on local processes. Add --executor slurm.")


def parse_numbers(flag: str, text: str) -> list[int]:
    """Read the comma-separated whole numbers that were given to a flag.

    >>> parse_numbers("-k", "1, 10,100")
    [1, 10, 100]
    """
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise SlotlensError(f"{flag} {text!r} is not a list of whole numbers. Write it as {flag} 1,10,100.") from None
