"""Another kind of recipe may take measures of its own on the slots that it stored."""

from slotlens.analyses.context import AnalysisContext
from slotlens.kinds import result_kinds
from slotlens.store.cache import Tables


def analyse_by_kind(context: AnalysisContext) -> Tables:
    kinds = result_kinds([context.lineage.latest.kind])
    return kinds[0].analyse(context) if kinds else {}
