from pathlib import Path
from typing import Annotated

import typer

from slotlens.cli.options import Assignments, Force, RecipeName, Seed


def train(
    recipe: RecipeName,
    out: Annotated[Path | None, typer.Option(help="The run's folder.", show_default="runs/RECIPE-seedN")] = None,
    seed: Seed = 0,
    assignments: Assignments = None,
    track: Annotated[int | None, typer.Option(min=1, metavar="N", help="Measure homogeneity every N steps.")] = None,
    force: Force = False,
) -> None:
    """Train a model through its tasks, and print the checkpoints.

    After an interruption, the same command carries on.
    """
    from slotlens.extraction.run_tracking import track_run
    from slotlens.runs import run
    from slotlens.runs.recipe_file import load_recipe

    settings = load_recipe(recipe, assignments or ())
    out = out or Path("runs") / f"{Path(recipe).stem}-seed{seed}"
    for path in run.train(settings, out, seed, force=force, watch=track_run(settings, out, track) if track else None):
        print(path)
