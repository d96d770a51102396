"""`Results`, the object that `slotlens.analyse` returns, and the way from it to a report, for stores and studies.

A store is a folder of saved slots, and a study a grid of training runs, whose report may be brief. A series is a model
and its way of learning new tasks, over all seeds. A `View` presents the result tables to figures and text, and a
`Layout` says which of those the report has.
"""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from slotlens import plugins
from slotlens._utils.arguments import one_of, split_names
from slotlens._utils.front_end import called_from
from slotlens._utils.paths import map_strings, without_folders
from slotlens.analyses.datasets import replace_in_datasets
from slotlens.analyses.results import ResultTables
from slotlens.reports import captions
from slotlens.reports.datasets import join_layouts
from slotlens.reports.figures.registry import BRIEF_FIGURES, COMPARISON_FIGURES, DETAIL_FIGURES
from slotlens.reports.figures.single_panel import plot_panel
from slotlens.reports.findings.rules import apply_rules
from slotlens.reports.folder import write_report
from slotlens.reports.layout import Layout, build_layout
from slotlens.reports.methods.comparison import comparison_frame
from slotlens.reports.style.style import ALL_FIGURES, Style
from slotlens.reports.terminal import print_summary
from slotlens.reports.view import View
from slotlens.store.schema import CLASSIFIER, CONCEPTS


@dataclass(frozen=True, eq=False, repr=False)
class Results(ResultTables):
    """The measures of a store, as `slotlens.analyse` returns them.

    Printed, or shown in a notebook, it gives the report's findings, warnings and notes.
    `compare(method, baseline, columns=...)` returns the differences between methods as a DataFrame.

    Attributes
    ----------
    metrics : pandas.DataFrame
        The rows of the report's `metrics.csv`.
    warnings : list of str
        What you should change, for which model and seed.
    notes : list of str
        What the analysis left out, and why.
    provenance : dict
        The versions, settings and extractions that the values come from.
    datasets : dict of str to Results
        The results on each data set, by its name.
    """

    title: str = ""
    """The title of the results' report, if it is not the default."""
    source: Path | None = None
    """The store or the report's folder that they were read from."""

    @classmethod
    def of(cls, tables: ResultTables, title: str = "", source: Path | None = None) -> "Results":
        values = {field.name: getattr(tables, field.name) for field in fields(ResultTables)}
        values["parts"] = tuple(cls.of(part, title, source) for part in tables.parts)
        return cls(**values, title=title, source=source and source.absolute())

    @property
    def warnings(self) -> list[str]:
        with called_from("python"), plugins.using(self.plugins):
            view, layout = report_layout(self, Style.choose())
            return apply_rules(view, layout.rules).warnings

    def compare(
        self, method: str | None = None, baseline: str | None = None, *, columns: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return the differences between methods, with their 95% intervals, as in a report's `comparison.csv`.

        Parameters
        ----------
        method, baseline : str, optional
            The difference is `method` minus `baseline`. Each is a model, a strategy, or `model/strategy`, and by
            default any. With neither, each pair of methods is given once, with the leading one first.
        columns : str or list of str, optional
            The measures, named as for `report`. By default, the leading scores and purity.

        Returns
        -------
        pandas.DataFrame
            A row for each `dataset`, `method`, `baseline` and `column`. It has the `difference`, its `low` and `high`,
            the kind of `interval`, a `verdict`, and each side's mean, standard deviation and number of seeds.
        """
        with called_from("python"), plugins.using(self.plugins):
            view, _ = report_layout(self, Style.choose().with_table(baseline=baseline, columns=columns))
            return comparison_frame(view, method)

    def plot(
        self, name: str, ax: Axes | None = None, *, style: str | Path | Mapping[str, Any] | None = None, **choices: Any
    ) -> Axes:
        """Draw one panel of a figure, under your own rcParams.

        Parameters
        ----------
        name : str
            A panel such as `embedding`, or any kind of figure.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure of pyplot's.
        style : path or dict, optional
            A style file, or its table.
        **choices
            These pick among the figure's panels: `panel`, `by` a factor, `score`, `model`, `strategy` and `controls`.
            Results on several data sets need a `dataset`.

        Returns
        -------
        matplotlib.axes.Axes
        """
        with called_from("python"), plugins.using(self.plugins):
            view, _ = report_layout(self, Style.choose(file=Path(style) if isinstance(style, str) else style))
            view = view.of_dataset(choices.get("dataset"))
            return plot_panel(view, _dataset_layout(view, self.title).figures, name, ax, choices)

    def __repr__(self) -> str:
        return "\n".join("\n  ".join([heading, *lines]) for heading, lines in self._summarise().items())

    def _repr_html_(self) -> str:
        blocks = []
        for heading, lines in self._summarise().items():
            items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
            blocks.append(f"<p><b>{html.escape(heading)}</b></p><ul>{items}</ul>")
        return "".join(blocks)

    def _summarise(self) -> dict[str, list[str]]:
        """Return lines of text under their headings: who beats whom, those on all results, and those on each series."""
        with called_from("python"), plugins.using(self.plugins):
            view, layout = report_layout(self, Style.choose())
            assessment = apply_rules(view, layout.rules)
        opening = [captions.full_setting(part) for part in view.datasets.values() if part.series]
        opening += map(str, assessment.messages)
        questions_by_section = dict(assessment.questions)
        summary = {question.text: question.lines for question in questions_by_section.pop("best")}
        summary[f"Results: {len(self.metrics):,} values in .metrics"] = opening
        for questions in questions_by_section.values():
            for question in questions:
                for finding in question.findings:
                    line = f"{question.text} {finding.verdict.value}. {finding.text}"
                    summary.setdefault(finding.subject, []).append(line)
        return summary


def report_layout(results: Results, style: Style) -> tuple[View, Layout]:
    """Return the view of the results' first data set, and the layout of the report on all of them."""
    view = View(next(iter(results.datasets.values())), style, whole=results if results.parts else None)
    if view.is_brief and view.is_comparison:  # its figures give each model a panel
        view = replace(view, colour_by_strategy=True)
    layout = join_layouts(view, {name: _dataset_layout(part, results.title) for name, part in view.datasets.items()})
    layout.check_style(view)
    return view, layout


def _dataset_layout(view: View, title: str) -> Layout:
    """Return the layout for one data set. CompSLOT's extractions add their own parts."""
    extension = None
    if view.results.kinds & {CONCEPTS, CLASSIFIER}:
        from slotlens.compslot.reports.layout import compslot_layout

        extension = compslot_layout(view)
    return build_layout(view, title, extension)


def request_figures(style: Style, draw: str | Sequence[str] | None) -> Style:
    """Return the style with these kinds of figure to draw too. A name that no report can have is refused."""
    names = split_names(draw)
    known = [ALL_FIGURES, *DETAIL_FIGURES, *COMPARISON_FIGURES, *BRIEF_FIGURES, *plugins.extended("figures", {})]
    if not set(names) <= set(known):  # only then, since these take seconds to import
        from slotlens.analyses.measures.catalogue import all_measures
        from slotlens.compslot.reports.layout import FIGURES as COMPSLOT_FIGURES

        for name in names:
            one_of(name, "kind of figure", dict.fromkeys([*known, *COMPSLOT_FIGURES, *all_measures()]))
    return replace(style, draw=tuple(dict.fromkeys([*style.draw, *names])))


def _without_folders(results: ResultTables) -> dict[str, Any]:
    """Return the fields that may name folders of this machine, without those."""
    return {
        "messages": [message._replace(text=without_folders(message.text)) for message in results.messages],
        "provenance": map_strings(without_folders, results.provenance),
    }


def publish_report(results: Results, out: Path, style: Style, *, figures: bool, explorer: bool, force: bool) -> None:
    """Write the report into the folder `out`, and print its summary."""
    anonymous = replace_in_datasets(results, _without_folders)
    results = Results.of(anonymous, results.title, results.source)
    view, layout = report_layout(results, style)
    # Brief results lack the neighbours that the explorer shows.
    explorer = explorer and not view.is_brief
    write_report(view, out, layout, figures=figures, explorer=explorer, force=force, source=results.source)
    print_summary(view, out, layout)
