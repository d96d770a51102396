from pathlib import Path
from typing import Annotated

import typer

import slotlens
from slotlens.cli.options import Assignments, Force, Seed


def demo(
    out: Annotated[Path, typer.Option(help="Gets the checkpoints, the store and the report.")] = Path("demo"),
    seed: Seed = 0,
    assignments: Assignments = None,
    force: Force = False,
) -> None:
    """Train, extract and report in one go, in minutes on a CPU.

    Slot Attention learns two tasks, forgets the first, and gets it back by Decoder-only Post Replay.
    """
    checkpoints = slotlens.train("tetrominoes-plain", out / "run", seed=seed, set=assignments, force=force)
    slotlens.extract(checkpoints, out / "slots", force=force)
    slotlens.report(out / "slots", out / "report", force=force)
