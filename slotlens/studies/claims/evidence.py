"""The small part of a study's results that its verdicts rest on, and the folder that keeps it.

A claim is a comparison written into a study file, and each `Quantity` of it picks one row of `metrics.csv` per seed.
`keep_evidence` copies those rows out of the report, and `open_evidence` reads them back, so that claims are judged
without the runs. An arm is one setting of the study, such as a model; E0/T0 is the first task, just after training on
it.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from slotlens._utils.files import atomic_file, write_json
from slotlens._utils.hashes import digest, file_digest
from slotlens._utils.messages import warn
from slotlens.analyses.columns import LINEAGE, PAPER, PLAIN
from slotlens.analyses.controls import at_equal_n
from slotlens.analyses.results import ResultTables, learned_on_most, recorded_manifests
from slotlens.errors import SlotlensError, check_format_version, suggest
from slotlens.reports.saved import load_results
from slotlens.reports.text import escape_formula, write_csv
from slotlens.store.schema import CONCEPTS, SEQUENTIAL
from slotlens.studies.claims.claim import Quantity
from slotlens.studies.study import Study, load_study
from slotlens.studies.study_file import read_study_file

FORMAT_VERSION = 1
VALUES, RECORD = "values.csv", "values.json"
NAME_COLUMNS = ["model", "strategy", "metric", "variant", "task_pair", "by"]
KEPT_SCORES = ("fg_ari", "msc", "mse", "aa")
FIRST_TASK = Quantity(metric="fg_ari", task_pair="E0/T0")


@dataclass(frozen=True)
class Evidence:
    values: pd.DataFrame
    """The rows of `metrics.csv` that are kept, with their names as that file spells them."""
    seeds: dict[tuple[str, str], list[int]]
    """The seeds that each (arm, strategy) should have."""
    not_learned: dict[str, list[int]]
    """For each arm, the seeds that did not learn the first task."""

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for arm, _ in self.seeds))

    def arm_of(self, quantity: Quantity) -> str:
        return quantity.arm or self.arms[0]

    def by_seed(self, quantity: Quantity) -> pd.Series:
        """Return the quantity for every seed of its series, as NaN where a seed lacks it."""
        arm = self.arm_of(quantity)
        rows = _rows_of(self.values, quantity)
        stored = SEQUENTIAL if quantity.strategy == CONCEPTS else quantity.strategy  # as for any slot model
        rows = rows[(rows["model"] == escape_formula(arm)) & (rows["strategy"] == escape_formula(stored))]
        return rows.set_index("seed")["value"].reindex(self.seeds.get((arm, quantity.strategy), []))

    def has_learned(self, arm: str) -> bool:
        """Return whether the arm learned the first task on most of its seeds."""
        seeds = {seed for (series_arm, _), seeds in self.seeds.items() if series_arm == arm for seed in seeds}
        return learned_on_most(len(self.not_learned.get(arm, [])), len(seeds))

    def first_task_score(self, arm: str) -> float:
        """Return the arm's mean FG-ARI at E0/T0, which all its strategies share."""
        strategy = next(strategy for series_arm, strategy in self.seeds if series_arm == arm)
        return self.by_seed(FIRST_TASK.updated(Quantity(arm=arm, strategy=strategy))).mean(skipna=False)


def keep_evidence(study: Study, report: Path, folder: Path) -> None:
    """Copy from the study's report the values that its claims read, the scores, and its chosen figures."""
    results = load_results(report)[0]
    machines = [manifest["trained_on"] for manifest in recorded_manifests(results.provenance)]
    with atomic_file(folder / VALUES) as partial:
        write_csv(_kept_rows(study, results), partial)
        record = {
            "format_version": FORMAT_VERSION,
            "values": file_digest(partial),
            "design": _design_hash(study),
            "files": study.known_files(),
            "not_learned": results.failed_seeds,
            "trained_on": list({digest(machine): machine for machine in machines}.values()),
            **{key: results.provenance.get(key) for key in ("slotlens", "libraries", "study")},
        }
        write_json(folder / RECORD, record)
    _keep_figures(study, report, folder)


def open_evidence(path: Path, scale: str, folder: Path) -> Evidence:
    """Read the kept values, unless they were edited or come from other runs than the study file now asks for.

    If the study's data is not on this machine, the hashes and counts that the record kept of it are used.
    """
    hint = f"Run its claims again, or delete {folder}."
    try:
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        check_format_version(record["format_version"], FORMAT_VERSION, str(folder / RECORD))
        is_intact = record["values"] == file_digest(folder / VALUES)
        design, not_learned = record["design"], record["not_learned"]
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise SlotlensError(f"The results kept of the study {path.stem} are damaged. {hint}") from error
    changed = SlotlensError(f"The study {path.stem}, its recipe or its data has changed since its last run. {hint}")
    files = record.get("files")
    if files and any(arm.name not in files for arm in read_study_file(str(path))[1].arms_at(scale)):
        raise changed
    try:
        study = load_study(str(path), scale)
    except SlotlensError:
        study = load_study(str(path), scale, known_files=files)
    if not is_intact:
        raise SlotlensError(f"{folder / VALUES} was changed after the study {study.name} wrote it. {hint}")
    if design != _design_hash(study):
        raise changed
    values = pd.read_csv(
        folder / VALUES, dtype=dict.fromkeys(NAME_COLUMNS, str), keep_default_na=False, na_values={"value": ""}
    )
    return Evidence(values, {(series.arm, series.label): series.seeds for series in study.series}, not_learned)


def _keep_figures(study: Study, report: Path, folder: Path) -> None:
    """Copy the study's `kept_figures`. A name that no figure has selects all that add a suffix to it."""
    drawn = {picture.stem: picture for picture in sorted((report / "figures").glob("*.png"))}
    for name in study.kept_figures:  # remove an earlier run's, which would not match these values
        for earlier in [folder / f"{name}.png", *folder.glob(f"{name}-*.png")]:
            earlier.unlink(missing_ok=True)
    for name in study.kept_figures:
        chosen = [name] if name in drawn else [stem for stem in drawn if stem.startswith(f"{name}-")]
        for stem in chosen:
            shutil.copyfile(drawn[stem], folder / f"{stem}.png")
        if drawn and not chosen:
            warn(f"the study {study.name} has no figure {name!r} to keep. {suggest(name, drawn)}")


def _kept_rows(study: Study, results: ResultTables) -> pd.DataFrame:
    rows = results.metrics
    rows = rows[rows["k"].fillna(results.headline_k) == results.headline_k]
    is_kept = rows["metric"].isin(KEPT_SCORES) & (rows["variant"] == PAPER)
    for claim in study.claims:
        for quantity in claim.quantities:
            is_kept |= np.isin(rows.index, _rows_of(rows, quantity).index)
    return rows[is_kept].sort_values(LINEAGE, kind="stable")


def _rows_of(rows: pd.DataFrame, quantity: Quantity) -> pd.DataFrame:
    """Return the quantity's rows for every series. Those measured on equally many slots win, if there are any."""
    for column in ("metric", "task_pair", "by"):
        name = getattr(quantity, column)
        rows = rows[rows[column].isin([name, escape_formula(name)])]
    asked = [quantity.variant] if quantity.variant else [PAPER, PLAIN]
    present = [form for variant in asked for form in (at_equal_n(variant), variant) if (rows["variant"] == form).any()]
    return rows[rows["variant"].isin(present[:1])]


def _design_hash(study: Study) -> str:
    """Hash what decides the study's values. Its claims only read them."""
    runs = [
        [series.arm, series.label, series.seeds, series.stages[-1].key(series.recipe, 0)] for series in study.series
    ]
    evaluations = [[series.recipe.experiment(), series.recipe.evaluation()] for series in study.series]
    return digest([runs, evaluations, study.images, list(map(str, study.pairs))])
