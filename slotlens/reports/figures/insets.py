"""A map of embedded slots, with magnified insets that show some of the slots' objects."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.markers import MarkerStyle
from matplotlib.patches import Rectangle
from PIL import Image

from slotlens.reports.style import INK, pair_marker
from slotlens.store.results import unpack_picture

WINDOW, APART = 0.07, 0.3
"""As shares of the map's side: the half-width of a window at most, and the distance between two windows."""
MOST_INSETS, PICTURES, PLACES = 2, 6, 9
PICTURE_SIDE, SHEET_PIXELS = 0.2, 300
"""A picture's side as a share of its inset's, and the inset's side in pixels."""
GAP = 0.03
DIMMED = (96, 127)
"""`SlotSet.pictures` maps the pixels that a slot did not win to this range."""
Arrangement = Literal["none", "right", "below", "one below", "row"]
BOXES: dict[Arrangement, list[tuple[float, float, float]]] = {
    "none": [],
    "right": [(1 + GAP, 0.5 + GAP / 2, 0.5 - GAP / 2), (1 + GAP, 0, 0.5 - GAP / 2)],
    "below": [(0, -0.5 - GAP / 2, 0.5 - GAP / 2), (0.5 + GAP / 2, -0.5 - GAP / 2, 0.5 - GAP / 2)],
    "one below": [(0, -1 - GAP, 1)],
    "row": [(1 + GAP, 0, 1), (2 + 2 * GAP, 0, 1)],
}
"""Each inset has a left edge, a bottom edge and a side, where the map is the unit square."""


class Window(NamedTuple):
    corner: np.ndarray
    side: float
    members: np.ndarray
    """Row numbers of the slots in the window."""
    pictured: list[int]
    """Row numbers of those that get a picture."""


def extent(arrangement: Arrangement) -> tuple[float, float]:
    """The map and its insets are this wide and this tall, in sides of the map."""
    boxes = [(0, 0, 1), *BOXES[arrangement]]
    return max(left + side for left, _, side in boxes), 1 - min(bottom for _, bottom, _ in boxes)


def unit_coordinates(rows: pd.DataFrame) -> np.ndarray:
    """(slots, 2): the embedding, centred in the unit square at one scale for both axes."""
    points = rows[["dimension_1", "dimension_2"]].to_numpy(float)
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    return 0.5 + 0.92 * (points - middle) / (np.ptp(points, axis=0).max() or 1)


def windows(points: np.ndarray) -> list[Window]:
    """Windows lie on the clusters of the first slots, whose order is random. No label has a say, so none is favoured."""
    found: list[Window] = []
    for centre in points[:200]:
        for _ in range(5):
            members = np.flatnonzero(np.abs(points - centre).max(axis=1) <= WINDOW)
            centre = points[members].mean(axis=0)
        is_apart = all(np.linalg.norm(centre - each.corner - each.side / 2) > APART for each in found)
        if is_apart and len(members) >= len(points) / 100:
            low, high = np.quantile(points[members], [0.01, 0.99], axis=0)
            side = max(1.25 * (high - low).max(), 0.02)
            corner = (low + high - side) / 2
            inside = np.flatnonzero(((points >= corner) & (points <= corner + side)).all(axis=1))
            if len(inside):
                found.append(Window(corner, side, inside, _spread(points, inside)))
        if len(found) == MOST_INSETS:
            break
    return found


def draw_map(axes: Axes, rows: pd.DataFrame, colours: Sequence[str], inches: float, arrangement: Arrangement) -> None:
    """`inches` is the map's side. The marks are in the rows' shuffled order, so that no task pair lies on top."""
    points, shades, pairs = unit_coordinates(rows), np.array(colours), rows["task_pair"].to_numpy()
    _scatter(axes, points, shades, pairs, float(np.clip(900 * inches**2 / len(rows), 0.7, 8)))
    axes.add_patch(Rectangle((0, 0), 1, 1, fill=False, edgecolor="#bbbbbb", linewidth=0.5, clip_on=False))
    found = windows(points)[: len(BOXES[arrangement])]
    found.sort(key=lambda window: -window.corner[1] if arrangement == "right" else window.corner[0])
    for letter, window, (left, bottom, side) in zip("AB", found, BOXES[arrangement], strict=False):
        axes.add_patch(
            Rectangle(tuple(window.corner), window.side, window.side, fill=False, edgecolor=INK, linewidth=0.5)
        )
        _letter(axes, letter, window, points, inches)
        inset = axes.inset_axes((left, bottom, side, side), transform=axes.transData, xticks=[], yticks=[])
        local, members = (points - window.corner) / window.side, window.members
        area = float(np.clip(900 * (side * inches) ** 2 / len(members), 2, 12))
        _scatter(inset, local[members], shades[members], pairs[members], area)
        if rows["picture"].iloc[window.pictured].notna().all():
            _draw_pictures(inset, window, local, rows["picture"], shades)
        inset.text(0.03, 0.97, letter, size="small", va="top")
        inset.set(xlim=(0, 1), ylim=(0, 1))
        inset.spines[:].set(visible=True, color=INK, linewidth=0.5)
    width, height = extent(arrangement if found else "none")
    axes.set(xlim=(-0.005, width + 0.005), ylim=(1 - height - 0.005, 1.005), aspect="equal", anchor="N")
    axes.set_axis_off()


def _scatter(axes: Axes, points: np.ndarray, colours: np.ndarray, pairs: np.ndarray, area: float) -> None:
    drawn = axes.scatter(*points.T, s=area, c=list(colours), linewidths=0, rasterized=True)
    markers = {pair: MarkerStyle(pair_marker(pair)) for pair in set(pairs)}
    paths = {pair: marker.get_path().transformed(marker.get_transform()) for pair, marker in markers.items()}
    drawn.set_paths([paths[pair] for pair in pairs])


def _letter(axes: Axes, letter: str, window: Window, points: np.ndarray, inches: float) -> None:
    """The letter stands on the side of its window where it covers the fewest marks."""
    size = 0.06 / inches
    places = window.corner + window.side / 2 + (window.side / 2 + size) * np.array([(-1, 0), (1, 0), (0, 1), (0, -1)])
    covered = (np.abs(places[:, None] - points).max(axis=2) < size).sum(axis=1)
    x, y = places[np.argmin(covered + len(points) * (np.abs(places - 0.5).max(axis=1) > 0.5 - size))]
    axes.text(x, y, letter, size="small", ha="center", va="center")


def _spread(points: np.ndarray, members: np.ndarray) -> list[int]:
    """Each next slot is the farthest from those before it, among the first few, so that outliers are rare."""
    candidates, chosen = members[: 5 * PICTURES], [members[0]]
    while len(chosen) < min(PICTURES, len(candidates)):
        distances = np.linalg.norm(points[candidates, None] - points[chosen], axis=2).min(axis=1)
        chosen.append(candidates[distances.argmax()])
    return list(dict.fromkeys(chosen))


def _draw_pictures(inset: Axes, window: Window, local: np.ndarray, cells: pd.Series, colours: np.ndarray) -> None:
    """Each picture takes the nearest free place that hides few marks, with a line to its own mark."""
    steps = np.linspace(PICTURE_SIDE / 2 + 0.02, 0.98 - PICTURE_SIDE / 2, PLACES)
    places = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    places = places[(places[:, 0] > 0.24) | (places[:, 1] < 0.74)]  # the letter's corner
    covers = np.abs(places[:, None] - local).max(axis=2) < PICTURE_SIDE / 2 + 0.02
    cost = 8 * covers[:, window.members].mean(axis=1) + 10 * covers[:, window.pictured].any(axis=1)
    sheet, pixels = Image.new("RGBA", (SHEET_PIXELS, SHEET_PIXELS)), round(PICTURE_SIDE * SHEET_PIXELS)
    leaders = []
    for row in window.pictured:
        place = places[np.argmin(cost + np.linalg.norm(places - local[row], axis=1))]
        cost[np.abs(places - place).max(axis=1) < PICTURE_SIDE + 0.02] = np.inf
        left, bottom = np.round((place - PICTURE_SIDE / 2) * SHEET_PIXELS).astype(int)
        picture = Image.fromarray(cropped(unpack_picture(cells.iloc[row])))
        sheet.paste(picture.resize((pixels, pixels), Image.Resampling.NEAREST), (left, SHEET_PIXELS - bottom - pixels))
        corner = (left / SHEET_PIXELS, bottom / SHEET_PIXELS)
        inset.add_patch(
            Rectangle(corner, PICTURE_SIDE, PICTURE_SIDE, fill=False, edgecolor=colours[row], linewidth=0.8, zorder=4)
        )
        leaders.append([place, local[row]])
    inset.add_collection(LineCollection(leaders, colors=INK, linewidths=0.35, zorder=2))
    inset.imshow(np.asarray(sheet), extent=(0, 1, 0, 1), aspect="auto", interpolation="none", zorder=3)


def cropped(picture: np.ndarray) -> np.ndarray:
    """The crop of a (height, width, 3) picture is a square around the pixels that its slot won."""
    is_won = ((picture < DIMMED[0]) | (picture > DIMMED[1])).any(axis=2)
    if not is_won.any():
        return picture
    low, high = np.quantile(np.argwhere(is_won), [0.05, 0.95], axis=0)
    side = int(min(max(1.25 * (high - low + 1).max(), len(picture) / 3), *picture.shape[:2]))
    top, left = np.clip(np.round((low + high + 1 - side) / 2), 0, np.subtract(picture.shape[:2], side)).astype(int)
    # Grey pixels within an object look dimmed too, so only a flat ground, as a black one is, can be made white.
    is_ground = (picture == DIMMED[0]).all(axis=2, keepdims=True)
    shown = np.where(is_ground, 255, picture) if is_ground.mean() > 0.5 else picture
    return shown[top : top + side, left : left + side].astype(np.uint8)
