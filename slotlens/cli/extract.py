from pathlib import Path
from typing import Annotated, Literal

import typer

from slotlens.cli.options import Force


def extract(
    checkpoints: Annotated[
        list[Path], typer.Argument(metavar="CKPT...", help="Files, or shipped ones such as tetrominoes-quick/T0.pt.")
    ],
    store: Annotated[Path, typer.Option(help="Where slots are kept.")] = Path("slots"),
    images: Annotated[int | None, typer.Option(min=1, metavar="N", help="Images a task.", show_default="1000")] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in reports.", show_default="the recipe's")] = None,
    matching: Annotated[
        Literal["decoder", "attention"], typer.Option(help="The masks by which slots get their labels.")
    ] = "decoder",
    controls: Annotated[
        bool, typer.Option(help="Also run the untrained model, fresh noise and decoder stitching.")
    ] = True,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    batch_size: Annotated[int | None, typer.Option(min=1, metavar="N", help="Images a forward pass.")] = None,
    force: Force = False,
) -> None:
    """Store the slots, gates and scores of checkpoints on every task.

    Prints the folder of each task pair.
    """
    from slotlens.extraction import extract as extraction

    options = extraction.ExtractionOptions(images, name, matching, controls, device, batch_size or 0, force)
    for folder in extraction.extract(checkpoints, store, options):
        print(folder)
