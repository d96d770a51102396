"""The data behind the page's explorer: the embedded slots, their labels, and one sheet of their pictures."""

import base64
import io
import math
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from slotlens.reports.style import as_keys, factor_colours, pair_colour
from slotlens.reports.view import View
from slotlens.store.results import unpack_picture

LARGEST_LOSSLESS_SHEET = 1_000_000


def data_uri(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def explorer_data(view: View) -> list[dict[str, Any]]:
    """One entry for each series that has an embedding."""
    colourings: dict[str, dict[Any, str]] = {"task_pair": {pair: pair_colour(pair) for pair in view.pairs}}
    colourings |= {name: factor_colours(info) for name, info in view.results.factors.items()}
    return [
        {
            "label": series.label,
            "x": [round(value, 3) for value in points["dimension_1"].tolist()],
            "y": [round(value, 3) for value in points["dimension_2"].tolist()],
            "iou": [round(value, 3) for value in points["iou"].tolist()] if points["iou"].notna().all() else None,
            "image": points["image"].tolist(),
            "slot": points["slot"].tolist(),
            "labels": [
                _label(name, points[name], colours)
                for name, colours in colourings.items()
                if name in points and points[name].notna().all()
            ],
            "sheet": _sheet(points["picture"]) if points["picture"].notna().all() else None,
        }
        for series in view.series
        if len(points := view.rows("embedding", series))
    ]


def _label(name: str, column: pd.Series, colours: dict[Any, str]) -> dict[str, Any]:
    column = as_keys(column, colours)
    present = [value for value in colours if (column == value).any()]
    return {
        "name": "task pair" if name == "task_pair" else name,
        "values": [str(value) for value in present],
        "colours": [colours[value] for value in present],
        "codes": column.map({value: code for code, value in enumerate(present)}).astype(int).tolist(),
    }


def _sheet(cells: pd.Series) -> dict[str, Any]:
    """All pictures as one square image, in reading order."""
    pictures = np.stack([unpack_picture(cell) for cell in cells])
    count, height, width, _ = pictures.shape
    across = math.ceil(math.sqrt(count))
    padded = np.pad(pictures, ((0, across**2 - count), (0, 0), (0, 0), (0, 0)))
    image = Image.fromarray(
        padded.reshape(across, across, height, width, 3).swapaxes(1, 2).reshape(across * height, -1, 3)
    )
    uri = data_uri(image, "png")
    if len(uri) > LARGEST_LOSSLESS_SHEET:
        uri = data_uri(image, "jpeg", quality=70)
    return {"uri": uri, "across": across, "height": height, "width": width}
