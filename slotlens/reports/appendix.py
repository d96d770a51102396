"""The paragraphs for a paper's appendix, which gather the details that the captions leave out, each once.

A `View` holds the analysed results of one data set, and `view.datasets` has the views of all.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from slotlens.reports import captions
from slotlens.reports.text import escape_latex, escape_markdown, join_words
from slotlens.reports.view import View

APPENDIX = "appendix"
FIRST_HEADING, LAST_HEADING = "Evaluation details", "Further details"
CONTROLS = ("purity-controls", "controls")
"""These explain so many controls that they get a paragraph of their own."""
OVERVIEWS = ("main", "summary")
"""These span several topics, and so only add what no other figure or table has said."""


def appendix_paragraphs(
    view: View, sections: Mapping[str, Sequence[str]], kinds_and_captions: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """Return the details of the data, and then those of the captions, under the headings of their `sections`.

    An author can so delete the topics that the paper lacks. Details that hold only on some data sets say so.
    """
    setups = [captions.on_dataset(name, captions.setup(part)) for name, part in view.datasets.items() if part.series]
    headings = {kind: name for name, kinds in sections.items() for kind in kinds if kind not in OVERVIEWS + CONTROLS}
    headings |= dict.fromkeys(CONTROLS, "Controls")
    by_heading: dict[str, list[str]] = {FIRST_HEADING: [*setups]}
    positions = {kind: position for position, kind in enumerate(headings)}
    for kind, caption in sorted(kinds_and_captions, key=lambda item: positions.get(item[0], len(positions))):
        by_heading.setdefault(headings.get(kind, LAST_HEADING), []).append(caption)

    details: dict[str, tuple[str, set[str]]] = {}
    for heading, section in by_heading.items():
        for dataset, text in captions.sentences(*section).details:
            _, datasets = details.setdefault(text, (heading, set()))
            datasets.update([dataset] if dataset else view.datasets)
    paragraphs: dict[str, list[str]] = {}
    for text, (heading, datasets) in details.items():
        names = [name for name in view.datasets if name in datasets]
        opening = "" if len(names) == len(view.datasets) else f"On {join_words(names)}: "
        paragraphs.setdefault(heading, []).append(opening + text)
    return {heading: " ".join(texts) for heading, texts in paragraphs.items()}


def write_appendix(paragraphs: Mapping[str, str], folder: Path) -> None:
    """Write the paragraphs as LaTeX and as Markdown."""
    latex = [f"\\paragraph{{{escape_latex(name)}.}}\n{escape_latex(text)}\n" for name, text in paragraphs.items()]
    markdown = [f"**{escape_markdown(name)}.** {escape_markdown(text)}\n" for name, text in paragraphs.items()]
    (folder / f"{APPENDIX}.tex").write_text("\n".join(latex), encoding="utf-8")
    (folder / f"{APPENDIX}.md").write_text("\n".join(markdown), encoding="utf-8")
