"""Say how the evaluations of two methods differ. Methods whose evaluations differ are not ranked together.

An evaluation is the images that a method was scored on, the protocol of its scores, and its task pairs. It is read from
the manifests in the provenance of the results, a `View`, in which a method is a `Series`. What one of two manifests
does not record counts as alike.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from slotlens.reports.earlier import as_manifest
from slotlens.reports.methods.columns import final_pair
from slotlens.reports.series import Series
from slotlens.reports.view import View
from slotlens.store.identity import Identity

NOUNS = {
    "size": "the size of the images",
    "mask_size": "the size of the scored masks",
    "scenario": "the split of the data",
}


class Evaluation(NamedTuple):
    data: str
    pairs: tuple[str, ...]
    """The task pairs whose slots are pooled."""
    final_pair: str
    identities: dict[str, Identity]
    """Those of the first seed's extractions, by task pair. The seeds of a method are known to agree."""

    @classmethod
    def of(cls, view: View, series: Series) -> "Evaluation":
        lineages = view.results.provenance.get("lineages", ())
        manifests = next((row["extractions"] for row in lineages if (row["model"], row["strategy"]) == series.key), ())
        identities = {manifest["task_pair"]: Identity.of(as_manifest(manifest)) for manifest in manifests}
        return cls(view.rows("lineages", series)["data"].iloc[0], series.pairs, final_pair(view, series), identities)


def mismatches(first: Evaluation, second: Evaluation) -> list[str]:
    """Name all that differs, each as the end of "They differ in ..."."""
    phrases = [
        phrase
        for pair, identity in first.identities.items()
        if pair in second.identities
        for phrase in _identity_mismatches(identity, second.identities[pair])
    ]
    if not (first.identities and second.identities) and first.data != second.data:
        phrases.append(f"the data ({first.data} against {second.data})")
    if first.pairs != second.pairs:
        phrases.append(f"the task pairs ({', '.join(first.pairs)} against {', '.join(second.pairs)})")
    elif first.final_pair != second.final_pair:
        phrases.append(f"the tasks scored ({first.final_pair} against {second.final_pair})")
    return list(dict.fromkeys(phrases))


def _identity_mismatches(first: Identity, second: Identity) -> Iterator[str]:
    if first.imported or second.imported:  # such slots record nothing of their images
        return
    one, other = ({**identity.data, **identity.framing} for identity in (first, second))
    has_same_reading = one == other and (first.n_images, first.factors) == (second.n_images, second.factors)
    if "mask_size" in one and "mask_size" in other:  # each model may then see the images at its own size
        one["size"] = other["size"] = None
    fingerprints = one.pop("fingerprint", None), other.pop("fingerprint", None)
    has_same_files = fingerprints[0] == fingerprints[1] and not _differ(first.data_bytes, second.data_bytes)
    if first.scenes is not None and first.scenes == second.scenes:  # though one came from a file, and one from a loader
        one["sample"] = other["sample"] = None
    elif not has_same_files:
        yield "the images themselves"
    elif has_same_reading and _differ(first.scenes, second.scenes):
        yield "the images, masks or labels as they were read"
    if _differ(first.n_images, second.n_images):
        yield f"the number of images ({first.n_images:,} against {second.n_images:,})"
        one["sample"] = other["sample"] = None  # this would say the same again
    for key in sorted(key for key in {*one, *other} if one.get(key) != other.get(key)):
        noun = NOUNS.get(key, f"the {key.replace('_', ' ')}")
        yield f"{noun} ({one.get(key, 'default')} against {other.get(key, 'default')})"


def _differ(first: Any, second: Any) -> bool:
    return first is not None and second is not None and first != second
