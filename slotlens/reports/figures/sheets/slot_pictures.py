"""Figures of single slots, as pictures of their objects: beside their nearest neighbours, and after edits.

Neighbours are by cosine, and an edit moves a slot so as to change one factor of its object, such as colour. Classifiers
then read the factors of the decoded object. All of that is already in tables of the results, a `View`. A series is one
model under one training strategy, and a task pair one task's images under one checkpoint.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from slotlens._utils.front_end import option
from slotlens.analyses.columns import NO_COPIES, OTHER_IMAGES, PAPER
from slotlens.analyses.controls import get_control
from slotlens.analyses.results import GALLERY_SLOTS, unpack_picture
from slotlens.errors import SlotlensError
from slotlens.reports import captions
from slotlens.reports.captions import sentences
from slotlens.reports.figures.display import Display, choose_panels
from slotlens.reports.figures.plotting.embedding_map import read_picture
from slotlens.reports.figures.plotting.image_sheet import ImageRow, sheet_panels
from slotlens.reports.figures.sheets.masks import first_seed_series
from slotlens.reports.series import Series
from slotlens.reports.text import capitalise, sentence_case
from slotlens.reports.view import View
from slotlens.store.interventions import EDIT_EXAMPLES

NEAREST_NEIGHBOURS = "nearest-neighbours"
NEIGHBOUR_TILE_INCHES = 0.62
MIN_NEIGHBOUR_TILE_INCHES = 0.56
MAX_NAMED_FACTORS = 2
"""Under a neighbour, more agreeing factors than this are only counted."""
NO_PICTURE = np.full((1, 1, 3), 0.85)

EDIT_TILE_INCHES = 0.66
MIN_EDIT_TILE_INCHES = 0.6
MAX_EDITED_FACTORS = 4


def nearest_neighbours(view: View) -> Iterator[Display]:
    """Draw slots of each model's first series beside the neighbours that purity counts.

    A panel is one slot, named `TASK_PAIR:IMAGE:SLOT`.
    """
    for series, *_ in first_seed_series(view):
        points, outside = view.rows("embedding", series), view.rows("embedding_outside", series)
        links = view.rows("embedding_neighbours", series)
        if links.empty or points["picture"].isna().all():
            continue
        _check_slot_names(series, points, view.style.choices.panels)
        links = shown_neighbours(points, links, view.style.choices.panels)
        links = links[links["rank"] < max(1, int((view.style.width - 0.8) / MIN_NEIGHBOUR_TILE_INCHES) - 1)]
        slots = pd.concat([points, outside] if len(outside) else [points], ignore_index=True)
        queries = slots.iloc[links["point"]].reset_index(drop=True)
        neighbours = slots.iloc[links["neighbour"]].reset_index(drop=True)
        factors = [name for name in view.results.factors if name in slots and slots[name].notna().all()]
        data = neighbour_table(links, queries, neighbours, factors)

        sheet = []
        for _, rows in data.groupby(links["point"].to_numpy(), sort=False):
            query = queries.loc[rows.index[0]]
            tiles, notes = {"Slot": _object_tile(query["picture"])}, {}
            for index, row in rows.iterrows():
                header = f"Neighbour {row['rank']}"
                tiles[header] = _object_tile(neighbours["picture"].get(index))
                notes[header] = _describe_neighbour(view, row, factors)
            sheet.append(
                ImageRow(view.names.task_pair(query["task_pair"]) if len(series.pairs) > 1 else "", tiles, notes)
            )
        panels, grid = sheet_panels(view.style, sheet, NEIGHBOUR_TILE_INCHES)
        caption = _neighbours_caption(
            view,
            series,
            data,
            variant=links["variant"].iloc[0],
            has_factors=bool(factors),
            lacks_pictures=bool(queries["picture"].isna().any() or neighbours["picture"].isna().any()),
        )
        yield Display(view.style, data, panels, grid, caption, suffix=series.model_slug)


def shown_neighbours(points: pd.DataFrame, links: pd.DataFrame, requested: Sequence[str]) -> pd.DataFrame:
    """Return one series' rows of `embedding_neighbours` for the `requested` slots, or else for the first few.

    They are the neighbours of the headline purity by factor.
    """
    names = _slot_names(points)
    chosen = [names.index(name) for name in dict.fromkeys(requested) if name in names]
    variant = next((name for name in (OTHER_IMAGES, NO_COPIES) if (links["variant"] == name).any()), PAPER)
    links = links[links["variant"] == variant]
    return pd.concat([links[links["point"] == point] for point in chosen or range(GALLERY_SLOTS)])


def neighbour_table(
    links: pd.DataFrame, queries: pd.DataFrame, neighbours: pd.DataFrame, factors: Sequence[str]
) -> pd.DataFrame:
    """Return a row for each link from a query slot to a neighbour, with their cosine and the factors that agree."""
    table = queries[["model", "strategy", "seed", "task_pair", "image", "slot"]].copy()
    table["rank"] = links["rank"].to_numpy() + 1
    for column in ("task_pair", "image", "slot"):
        table[f"neighbour_{column}"] = neighbours[column]
    table["cosine"] = links["cosine"].to_numpy()
    for name in factors:
        table[f"same_{name}"] = queries[name] == neighbours[name]
    if "source" in queries:
        table["source"], table["neighbour_source"] = queries["source"], neighbours["source"]
    return table


def _slot_names(points: pd.DataFrame) -> list[str]:
    return [f"{pair}:{image}:{slot}" for pair, image, slot in points[["task_pair", "image", "slot"]].to_numpy()]


def _check_slot_names(series: Series, points: pd.DataFrame, requested: Sequence[str]) -> None:
    names = _slot_names(points)
    for name in requested:
        if name not in names:
            raise SlotlensError(
                f"{series.label} has no embedded foreground slot {name!r}. Write TASK_PAIR:IMAGE:SLOT, as in "
                f"{names[0]!r}. If the store has more slots than {option('points')}, raise that. If it has several "
                "models, pick one with `lines`."
            )


def _object_tile(picture: object) -> np.ndarray:
    return read_picture(picture) / 255 if isinstance(picture, bytes) else NO_PICTURE


def _describe_neighbour(view: View, row: pd.Series, factors: Sequence[str]) -> list[str]:
    agreeing = [view.names.factor(name) for name in factors if row[f"same_{name}"]]
    if len(agreeing) > MAX_NAMED_FACTORS:
        agreeing = ["all labels" if len(agreeing) == len(factors) else f"{len(agreeing)} of {len(factors)} labels"]
    return [f"{row['cosine']:.4f}", *agreeing]


def _neighbours_caption(
    view: View, series: Series, data: pd.DataFrame, *, variant: str, has_factors: bool, lacks_pictures: bool
) -> str:
    return sentences(
        f"{'Chosen' if view.style.choices.panels else 'Randomly drawn'} slots of {series.label}, and their nearest "
        f"neighbours among all {view.n_slots(series):,}.",
        f"{capitalise(get_control(variant).description)}." if variant != PAPER else "",
        captions.details("A slot's picture is its matched object or, without true masks, the pixels that it won."),
        f"Under each: the cosine{' and the labels that agree' if has_factors else ''}.",
        "The picture of a plain grey square was not kept." if lacks_pictures else "",
        captions.seed(data),
        captions.setting(view),
    )


def edit_examples(view: View) -> Iterator[Display]:
    """Show objects before and after an edit of each factor, for the first task pair of each model's first series.

    A column is an object, and a panel is a factor, which has one row of the sheet.
    """
    for series, *_ in first_seed_series(view):
        edits = view.rows(EDIT_EXAMPLES, series)
        if edits.empty:
            continue
        for column in ("seed", "task_pair"):
            edits = edits[edits[column] == edits[column].iloc[0]]
        edits = edits.assign(column=edits.groupby(["image", "slot"]).ngroup()).sort_values("column", kind="stable")
        edits = edits[edits["column"] < max(1, int(view.style.width / MIN_EDIT_TILE_INCHES) - 1)]
        data = edits.drop(columns=["picture", "column"])

        factors = [name for name in edits["factor"].unique() if name]
        names = choose_panels(view.style, factors, factors[:MAX_EDITED_FACTORS])
        sheet = [_edit_row(view, edits[edits["factor"] == name], name) for name in ["", *names]]
        panels, grid = sheet_panels(view.style, sheet, EDIT_TILE_INCHES, has_headers=False)
        caption = _edits_caption(view, series, data)
        yield Display(view.style, data, panels, grid, caption, suffix=series.model_slug)


def _edit_row(view: View, edits: pd.DataFrame, factor: str) -> ImageRow:
    """Return the objects with one factor edited, or unedited if `factor` is empty."""
    by_column = {str(edit["column"]): edit for _, edit in edits.iterrows()}
    tiles = {column: unpack_picture(edit["picture"]) / 255 for column, edit in by_column.items()}
    if not factor:
        return ImageRow("Unedited", tiles)
    notes = {
        column: [f"to {view.names.value(factor, edit['target'])}", _verdict(edit)] for column, edit in by_column.items()
    }
    return ImageRow(f"{sentence_case(view.names.factor(factor))} edited", tiles, notes)


def _verdict(edit: pd.Series) -> str:
    if not edit["target_reached"]:
        return "missed"
    return "success" if edit["others_kept"] else "side effect"


def _edits_caption(view: View, series: Series, data: pd.DataFrame) -> str:
    pair = captions.in_brackets(view, data["task_pair"].iloc[0])
    return sentences(
        f"Objects as {series.label} decodes them{pair}, each under its own mask, before and after its slot was moved "
        "from one value's mean to another's.",
        "Under each: the target and the classifiers' verdict.",
        captions.details(
            "A side effect of an edit is a change of another label as well.",
            "The objects and targets of the pictured edits are drawn at random.",
        ),
        captions.seed(data),
        captions.setting(view),
    )
