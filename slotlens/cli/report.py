from pathlib import Path
from typing import Annotated, Literal

import typer

from slotlens.cli.options import Exact, Figures, Force, StyleFile, Venue, Width, parse_numbers


def report(
    task_pairs: Annotated[
        str | None, typer.Option(metavar="E0/T0,E1/T0", help="The task pairs to pool.", show_default="all")
    ] = None,
    store: Annotated[Path | None, typer.Option(help="Where slots are kept.", show_default="slots")] = None,
    out: Annotated[Path, typer.Option(help="The report's folder.")] = Path("report"),
    k: Annotated[str | None, typer.Option("-k", metavar="K,K", help="Neighbours.", show_default="1,10,100")] = None,
    venue: Venue = "iclr",
    width: Width = "full",
    style: StyleFile = None,
    embedding: Annotated[Literal["tsne", "umap", "pca"], typer.Option(help="How slots are drawn.")] = "tsne",
    points: Annotated[int, typer.Option(min=5, metavar="N", help="The most slots in an embedding.")] = 4000,
    perplexity: Annotated[float, typer.Option(min=1, metavar="P", help="Of t-SNE.")] = 30,
    fit_background: Annotated[
        bool, typer.Option("--fit-background", help="Fit the embedding with background slots, and hide them.")
    ] = False,
    tracking: Annotated[
        list[Path] | None, typer.Option(help="A run trained with --track, or a Tracker's file. May be repeated.")
    ] = None,
    exact: Exact = False,
    figures: Figures = True,
    explorer: Annotated[bool, typer.Option(help="Put the explorer in index.html.")] = True,
    force: Force = False,
) -> None:
    """Measure a store, and write figures, tables and index.html.

    Prints the E-by-T table and where the report is.
    """
    from slotlens.analyses.subject import EmbeddingSettings
    from slotlens.reporting import load_view
    from slotlens.reports.folder import check_destination, write_report
    from slotlens.reports.layout import STORE_LAYOUT
    from slotlens.reports.style import Style
    from slotlens.reports.terminal import print_summary

    look = Style.choose(venue, width, style)
    check_destination(out, force)
    settings = EmbeddingSettings(embedding, points, float(perplexity), fit_background)
    view = load_view(
        store,
        task_pairs,
        None if k is None else parse_numbers("-k", k),
        settings,
        look,
        tracking or (),
        pictures=figures,
        exact=exact,
    )
    write_report(view, out, STORE_LAYOUT, figures=figures, explorer=explorer, force=force)
    print_summary(view, out, STORE_LAYOUT)
