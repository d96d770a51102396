"""Run every analysis on every lineage of a store. Each is computed once and then cached.

A store is a folder of extractions. Each holds the slots, labels and scores of one task pair: one task's images, seen by
one checkpoint. A lineage is one run's checkpoints (model, strategy, seed), and a series is its model and strategy over
all seeds. A pool is the slots of a lineage's chosen task pairs, among which neighbours are found. An analysis turns one
lineage into tables, which are joined here.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from slotlens._utils.factors import Factor, merge_factor
from slotlens._utils.front_end import option
from slotlens._utils.hashes import digest
from slotlens._utils.machine import infrequent_gc
from slotlens._utils.messages import Message
from slotlens._utils.progress import progress_bar
from slotlens._utils.sources import package_digest
from slotlens._utils.version import __version__
from slotlens.analyses.columns import ALL, LINEAGE, SCORES
from slotlens.analyses.context import Analysis, AnalysisContext, EmbeddingSettings
from slotlens.analyses.controls import at_equal_n
from slotlens.analyses.description import describe_slots, lineage_labels, lineage_provenance
from slotlens.analyses.figure_data.embedding import analyse_embedding, embedding_workers, start_embedding
from slotlens.analyses.figure_data.masks import gather_masks
from slotlens.analyses.measurements import without_values
from slotlens.analyses.measures import diagnosis
from slotlens.analyses.measures.agreement import peers_of
from slotlens.analyses.measures.catalogue import EMBEDDING, PICTURES, all_measures, analyses_for, analysis_of
from slotlens.analyses.measures.sample_size import drop_small_samples, equal_sizes
from slotlens.analyses.measures.scores import recovered_shares
from slotlens.analyses.notes import lineage_messages, result_messages
from slotlens.analyses.options import KValues, MeasureSelection, choose_ks
from slotlens.analyses.results import ResultTables, sampling_errors
from slotlens.errors import SlotlensError
from slotlens.measures.search.neighbours import Backend, watch_backends
from slotlens.plugins import Measure
from slotlens.store.cache import Tables, cached, is_cached
from slotlens.store.extraction import Extraction, list_extractions
from slotlens.store.lineage import Lineage, check_lineage, find_lineages
from slotlens.store.selection import merge_messages, select_lineages, selection_messages, shared_pairs
from slotlens.task_pairs import TaskPair

LIBRARIES = ("numpy", "scipy", "scikit-learn")
EMBEDDING_LIBRARIES = {"tsne": ("openTSNE",), "umap": ("umap-learn",), "pca": ()}
ChosenPairs = list[tuple[Lineage, list[TaskPair]]]
"""Each lineage to analyse, with its task pairs."""


def analyse_store(
    store: Path,
    pairs: Sequence[TaskPair] | None,
    ks: Sequence[int] | None,
    embedding: EmbeddingSettings,
    draws: Callable[[Lineage], bool],
    *,
    extractions: Sequence[Extraction] | None = None,
    brief: bool = False,
    exact: bool = False,
    measures: Sequence[str] = (),
    extra_analyses: Sequence[Analysis] = (),
    may_lack_measures: bool = False,
) -> ResultTables:
    """Analyse the slots of a store.

    Parameters
    ----------
    store : Path
    pairs : sequence of TaskPair or None
        The task pairs to pool. None means all that each lineage shares with the others.
    ks : sequence of int or None
        The numbers of neighbours. None means defaults that fit the store.
    embedding : EmbeddingSettings
    draws : callable
        Says which lineages get pictures. Only a series' first seed does, but for its masks.
    extractions : sequence of Extraction, optional
        Limits the store to these.
    brief : bool
        Whether to compute fewer controls and every score, as in a study.
    exact : bool
        Whether to find the neighbours of every slot of a large pool, and not only of a sample.
    measures : sequence of str
        The measures to compute besides the default ones, or `all`.
    extra_analyses : sequence of Analysis
        Further analyses to run on each lineage.
    may_lack_measures : bool
        Whether a named measure may have no value, since another data set may support it.

    Returns
    -------
    ResultTables
    """
    known = all_measures()
    selection = MeasureSelection.of(measures, known)
    analyses = [*analyses_for(known, selection.requested, extra_analyses), *PICTURES]
    analyses = [analysis for analysis in analyses if analysis.in_studies or not brief]

    chosen, store_messages = _choose_pairs(store, extractions, pairs)
    lineages = [lineage for lineage, _ in chosen]
    pools = [[lineage.extractions[pair] for pair in lineage_pairs] for lineage, lineage_pairs in chosen]
    k_values, sizes = choose_ks(pools, ks), equal_sizes(pools)
    contexts = [
        AnalysisContext(
            lineage,
            lineage_pairs,
            ks=k_values.computed,
            headline_k=k_values.headline,
            embedding=embedding,
            exact=exact,
            equal_n=size,
            brief=brief,
            peers=peers_of(lineage, lineages),
        )
        for (lineage, lineage_pairs), size in zip(chosen, sizes, strict=True)
    ]
    collected = _run_all(analyses, contexts, store, draws)

    tables = collected.tables()
    if not brief:
        tables |= gather_masks([(lineage, lineage_pairs) for lineage, lineage_pairs in chosen if draws(lineage)])
    left_out, searches = tables.pop("left_out"), tables.pop("searches")
    of_slots = [name for name in known if name not in (*SCORES, *diagnosis.MEASURES)]
    metrics, small_sample_notes = drop_small_samples(tables["metrics"], {name: known[name] for name in of_slots})
    messages = [*merge_messages(collected.messages, lineages), *map(Message, small_sample_notes)]
    if not may_lack_measures:
        selection.check_measured(metrics, left_out, [message.text for message in messages])
    applied, by_task_pair = _generic_measures(known, selection, metrics)
    tables["metrics"] = _with_recovered_shares(metrics, tables)
    is_embedded = any(map(draws, lineages))
    libraries = (*LIBRARIES, *(EMBEDDING_LIBRARIES[embedding.method] if is_embedded else ()))
    return ResultTables(
        tables,
        factors={name: merge_factor(factors) for name, factors in collected.factors.items() if factors},
        ks=tuple(k_values.reported),
        headline_k=k_values.headline,
        messages=[
            *store_messages,
            *messages,
            *map(Message, [*selection.notes(left_out), *k_values.notes]),
            *result_messages(tables, embedding),
        ],
        provenance={
            **_computation_provenance(searches, k_values, selection, tables["metrics"], libraries),
            "embedding": asdict(embedding) if is_embedded else None,
            "lineages": [
                lineage_provenance(lineage, list(lineage.extractions) if brief else lineage_pairs)
                for lineage, lineage_pairs in chosen
            ],
        },
        measures=known,
        applied=applied,
        by_task_pair=by_task_pair,
    )


@dataclass
class _Collected:
    """The tables, factors and messages of the lineages that have been analysed."""

    frames: dict[str, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    factors: dict[str, list[Factor]] = field(default_factory=lambda: defaultdict(list))
    messages: list[tuple[Lineage, Message]] = field(default_factory=list)

    def describe(self, context: AnalysisContext) -> None:
        """Add a lineage's description, messages and labels."""
        self.frames["lineages"].append(lineage_labels(context.lineage).assign(**describe_slots(context)))
        self.messages += [(context.lineage, message) for message in lineage_messages(context)]
        for name, factor in context.factors.items():
            self.factors[name] += [factor] if factor.values else []

    def add(self, context: AnalysisContext, tables: Tables) -> None:
        """Add an analysis's tables. A control that counts as not run gets no value, which would read as a pass."""
        labels = lineage_labels(context.lineage)
        if "metrics" in tables:
            not_run = [*context.controls_not_run, *map(at_equal_n, context.controls_not_run)]
            tables = tables | {"metrics": without_values(tables["metrics"], tables["metrics"]["variant"].isin(not_run))}
        for name, table in tables.items():
            self.frames[name].append(labels.merge(table, how="cross"))

    def tables(self) -> Tables:
        return {name: pd.concat(frames, ignore_index=True) for name, frames in self.frames.items()}


def _choose_pairs(
    store: Path, extractions: Sequence[Extraction] | None, pairs: Sequence[TaskPair] | None
) -> tuple[ChosenPairs, list[Message]]:
    """Choose and check the lineages and their task pairs. Also return the messages on them."""
    lineages, messages = select_lineages(find_lineages(extractions or list_extractions(store)), pairs or [], store)
    chosen = [(lineage, sorted(pairs or shared_pairs(lineage, lineages))) for lineage in lineages]
    for lineage, lineage_pairs in chosen:
        check_lineage(lineage)
        manifests = [lineage.extractions[pair].manifest for pair in lineage_pairs]
        if len({manifest.matching for manifest in manifests}) > 1:
            raise SlotlensError(
                f"The task pairs of {lineage} were matched with different masks, so their labels cannot be pooled. "
                f"Extract them again with one {option('matching')}, and {option('force', True)}."
            )
    by_lineage = [
        (lineage, message)
        for lineage, lineage_pairs in chosen
        for message in selection_messages(lineage, lineage_pairs, by_default=not pairs)
    ]
    return chosen, [*messages, *merge_messages(by_lineage, lineages)]


def _run_all(
    analyses: list[Analysis], contexts: list[AnalysisContext], store: Path, draws: Callable[[Lineage], bool]
) -> _Collected:
    """Run the analyses on each context. The list is emptied, so that one lineage's slots are in memory at a time."""
    lineages = [context.lineage for context in contexts]
    first_seeds = {(lineage.model, lineage.strategy): lineage.seed for lineage in reversed(lineages)}
    pictured = [draws(lineage) and lineage.seed == first_seeds[lineage.model, lineage.strategy] for lineage in lineages]
    collected, embeddings = _Collected(), []
    with (
        infrequent_gc(),
        embedding_workers(sum(pictured)) as workers,
        progress_bar("Analysing", len(contexts) * len(analyses) + sum(pictured)) as bar,
    ):

        def run(analysis: Analysis, context: AnalysisContext, backends: Callable[[], list[Backend]]) -> None:
            bar.advance(0, f"{context.lineage}: {analysis.name}")
            collected.add(context, _run_cached(analysis, context, store, backends))
            bar.advance(status="")

        for has_pictures in pictured:
            context, backends = contexts.pop(0), watch_backends()
            collected.describe(context)
            if has_pictures:  # a copy of the context holds no slots
                embeddings.append((_started_embedding(context, store, workers), replace(context)))
            for analysis in analyses:
                if has_pictures or analysis not in PICTURES:
                    run(analysis, context, backends)
                else:
                    bar.advance()
        del context
        while embeddings:
            run(*embeddings.pop(0), watch_backends())
    return collected


def _started_embedding(context: AnalysisContext, store: Path, workers: Executor | None) -> Analysis:
    """Return the analysis that embeds the slots, with its fit under way if a worker can take that."""
    if workers is None or is_cached(store, _cache_key(EMBEDDING, context)):
        return EMBEDDING
    return replace(EMBEDDING, run=partial(analyse_embedding, started=start_embedding(context, workers)))


def _run_cached(
    analysis: Analysis, context: AnalysisContext, store: Path, backends: Callable[[], list[Backend]]
) -> Tables:
    """Run an analysis, or read its tables from the cache."""
    compute = partial(_run_with_backends, context, analysis, backends)
    if analysis.source is None:
        return compute()
    return cached(store, _cache_key(analysis, context), compute)


def _cache_key(analysis: Analysis, context: AnalysisContext) -> str:
    """Return a hash of all that decides an analysis's tables."""
    extractions = context.lineage.extractions if analysis.reads_all else context.inputs
    unused = {"checkpoint_file", "options", "warnings", "notes"}
    inputs = [extraction.manifest.model_dump(exclude=unused) for extraction in extractions.values()]
    settings = [repr(getattr(context, setting)) for setting in analysis.settings]
    code = _code_version(*(EMBEDDING_LIBRARIES[context.embedding.method] if "embedding" in analysis.settings else ()))
    return digest([analysis.name, list(map(str, context.pairs)), inputs, settings, analysis.source, code])


def _run_with_backends(context: AnalysisContext, analysis: Analysis, backends: Callable[[], list[Backend]]) -> Tables:
    """Run an analysis, and add the back ends that have searched for its lineage, whose analyses share searches."""
    return analysis.run(context) | {"searches": pd.DataFrame({"backend": backends()}, dtype=str)}


@cache
def _code_version(*further_libraries: str) -> str:
    return digest([package_digest(), [version(name) for name in (*LIBRARIES, "pandas", *further_libraries)]])


def _generic_measures(
    known: dict[str, Measure], selection: MeasureSelection, metrics: pd.DataFrame
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the measures that get the generic table and figure, and those of them that are measured by task pair."""
    measured = set(metrics.loc[metrics["task_pair"] == ALL, "metric"])
    generic, by_task_pair = [], []
    for name, measure in known.items():
        if measure.on_request and name not in selection.requested:
            continue
        if analysis_of(name, measure).by_task_pair:
            if name in measured:
                generic.append(name)
                by_task_pair.append(name)
        elif not isinstance(measure.function, Analysis):
            generic.append(name)
    return tuple(generic), tuple(by_task_pair)


def _with_recovered_shares(metrics: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    """Add the share of forgetting that each strategy wins back. `root` identifies a lineage's first checkpoint."""
    metrics = metrics.merge(tables["lineages"][[*LINEAGE, "root"]], on=LINEAGE)
    shares = recovered_shares(metrics, tables.get("image_scores"))
    return pd.concat([metrics, shares], ignore_index=True).drop(columns="root")


def _computation_provenance(
    searches: pd.DataFrame,
    k_values: KValues,
    selection: MeasureSelection,
    metrics: pd.DataFrame,
    libraries: Sequence[str],
) -> dict[str, Any]:
    provenance: dict[str, Any] = {
        "slotlens": __version__,
        "libraries": {name: version(name) for name in libraries},
        "neighbour_backends": sorted(set(searches["backend"])),
        "k": k_values.reported,
    }
    if selection.requested:
        provenance["measures"] = list(selection.requested)
    provenance["sampled_queries"] = not sampling_errors(metrics).empty
    return provenance
