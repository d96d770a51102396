from pathlib import Path
from typing import Annotated, Literal

import typer

from slotlens.cli.options import Assignments, Force, RecipeName

app = typer.Typer(help="Write a recipe's scenes to disk, or look at them.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def generate(
    recipe: RecipeName,
    out: Annotated[Path, typer.Option(help="Gets one .npz file a task.")] = Path("data"),
    split: Annotated[Literal["train", "validation", "evaluation"], typer.Option()] = "evaluation",
    images: Annotated[int | None, typer.Option(min=1, metavar="N", help="Images a task.", show_default="all")] = None,
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Write images, masks and factors for use elsewhere.

    Training does not need this: it generates its scenes in memory.
    """
    from slotlens.data.export import write_splits
    from slotlens.training.recipe_file import load_recipe

    for path in write_splits(load_recipe(recipe, assignments or ()).data, split, images, out, force):
        print(path)


@app.command()
def preview(
    recipe: RecipeName,
    out: Annotated[Path, typer.Option(help="A PNG file.")] = Path("preview.png"),
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Draw a contact sheet: for each task, a row of images over a row of their masks."""
    from slotlens.data.export import write_contact_sheet
    from slotlens.training.recipe_file import load_recipe

    write_contact_sheet(load_recipe(recipe, assignments or ()).data, out, force)
    print(out)
