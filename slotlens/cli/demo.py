from pathlib import Path
from typing import Annotated

import typer

from slotlens.cli.options import Assignments, Force, Seed
from slotlens.cli.report import report


def demo(
    out: Annotated[Path, typer.Option(help="Gets the checkpoints, the store and the report.")] = Path("demo"),
    seed: Seed = 0,
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Train, extract and report in one go, in minutes on a CPU.

    Slot Attention learns two tasks, forgets the first, and gets it back by Decoder-only Post Replay.
    """
    from slotlens.extraction.extract import extract
    from slotlens.extraction.options import ExtractionOptions
    from slotlens.runs.recipe_file import load_recipe
    from slotlens.runs.run import train

    checkpoints = train(load_recipe("tetrominoes-quick", assignments or ()), out / "run", seed, force=force)
    extract(checkpoints, out / "slots", ExtractionOptions(force=force))
    report(store=out / "slots", out=out / "report", force=force)
