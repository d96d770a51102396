from pathlib import Path
from typing import Annotated, Literal

import typer

from slotlens.cli.options import Factors, Force, Store
from slotlens.store import DEFAULT_STORE


def import_(
    slots: Annotated[
        str, typer.Argument(metavar="SLOTS", help="A .npy, .npz, .pt or .safetensors file, or FILE:NAME for one array.")
    ],
    labels: Annotated[Path, typer.Option(metavar="TABLE", help="CSV, TSV or Parquet, with one row a slot.")],
    task_pair: Annotated[str | None, typer.Option(metavar="E0/T0", help="Unless the table has that column.")] = None,
    gates: Annotated[str | None, typer.Option(metavar="FILE", help="Update gates: (rows, iterations, width).")] = None,
    gate_convention: Annotated[
        Literal["new", "old"] | None,
        typer.Option(help="Whose share the gate is: the new candidate's, as in the paper, or the old state's."),
    ] = None,
    name: Annotated[str, typer.Option(help="The model's name in reports.")] = "model",
    strategy: Annotated[str, typer.Option(help="How the model was trained.")] = "sequential",
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Which of your runs it is.")] = 0,
    factors: Factors = None,
    store: Store = DEFAULT_STORE,
    force: Force = False,
) -> None:
    """Store slots that were made elsewhere, as in JAX or TensorFlow.

    Slots are (rows, width). In the table, an `image` column groups slots, and other columns are factors. Prints the
    folder of each task pair.
    """
    from slotlens.extraction.importing import ImportOptions, import_slots

    options = ImportOptions(labels, task_pair, gates, gate_convention, name, strategy, seed, factors, force)
    for folder in import_slots(slots, store, options):
        print(folder)
