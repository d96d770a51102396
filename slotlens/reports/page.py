"""`index.html`: one file that works offline."""

from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from slotlens.reports.explorer import explorer_data
from slotlens.reports.layout import Layout
from slotlens.reports.reading import general_notes, read
from slotlens.reports.tables import Table
from slotlens.reports.typesetting import without_repeats
from slotlens.reports.view import View


class Preview(NamedTuple):
    kind: str
    name: str
    uri: str
    caption: str


def write_page(
    view: View, layout: Layout, previews: list[Preview], tables: dict[str, Table], path: Path, *, explorer: bool
) -> None:
    placed = {kind for kinds in layout.sections.values() for kind in kinds}
    others = dict.fromkeys(kind for kind in (*(each.kind for each in previews), *tables) if kind not in placed)
    *_, last = layout.sections
    sections = {
        title: [
            {"name": kind, "figures": figures, "table": tables.get(kind)}
            for kind in kinds
            if (figures := [each for each in previews if each.kind == kind]) or kind in tables
        ]
        for title, kinds in {**layout.sections, last: (*layout.sections[last], *others)}.items()
    }
    slots = explorer_data(view) if explorer else []
    environment = Environment(
        loader=PackageLoader("slotlens.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template("index.html").render(
        setting=view.setting if view.series else "",
        notes=general_notes(view),
        reading=read(view, layout.rules),
        title=layout.title,
        rules=[condition for _, condition in layout.rules if condition],
        sections={title: items for title, items in sections.items() if items},
        without_repeats=without_repeats,
        width=view.style.width,
        explorer=slots,
        plotly=_plotly() if slots else "",
    )
    path.write_text(page, encoding="utf-8", newline="\n")


def _plotly() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())
