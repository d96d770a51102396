"""Say in a caption how masks were scored, since one name means different numbers in different papers.

A `View` holds the analysed results. Their manifests record each model's protocol: the published code whose rules its
scores follow.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from slotlens.analyses.columns import SCORES, VIDEO_MBO, WITH_BACKGROUND
from slotlens.analyses.results import recorded_manifests
from slotlens.data.protocols import DEFAULT_PROTOCOL, PROTOCOLS
from slotlens.reports.captions import Caption, details, sentences
from slotlens.reports.text import capitalise, join_words
from slotlens.reports.view import View

OF_OBJECTS = ("sc", "msc", "mbo_i", "mbo_c", "miou", VIDEO_MBO)
CROWDS = {
    "void": "crowds and overlaps are ignored",
    "objects": "crowds are objects, overlaps are ignored",
    "background": "crowds are background, overlaps are ignored",
}


def score_convention(view: View, metrics: Collection[str]) -> Caption:
    """Return the sentence that says how the mask scores among `metrics` were counted, for each model if they differ.

    The rules that a named protocol implies, and that for images without objects, are details.
    """
    if not set(metrics) & set(SCORES) - {"mse"}:
        return Caption()
    shown = {series.model for series in view.series}
    models_by_convention = defaultdict(list)
    for manifest in recorded_manifests(view.results.provenance):
        if manifest["model"] in shown and manifest["scored_masks"] != "none":
            models_by_convention[_describe(manifest["data"], metrics)].append(view.names.model(manifest["model"]))
    parts: list[str] = []
    for (text, rules), models in models_by_convention.items():
        opening = f"For {join_words(list(dict.fromkeys(models)))}, " if len(models_by_convention) > 1 else ""
        parts += [capitalise(f"{opening}{text}."), details(*(capitalise(f"{opening}{rule}.") for rule in rules))]
    return sentences(*parts)


def _describe(data: Mapping[str, int | str], metrics: Collection[str]) -> tuple[str, tuple[str, ...]]:
    """Describe the convention that a manifest's `data` records: what a caption says, and the further rules."""
    protocol = PROTOCOLS.get(str(data.get("protocol")), DEFAULT_PROTOCOL)
    has_background, annotations = bool(set(metrics) & set(WITH_BACKGROUND)), str(data.get("annotations", ""))
    rules = []
    if set(metrics) & set(OF_OBJECTS):
        rules.append("overlap scores count objects only" + (", unless with background" if has_background else ""))
    elif has_background:
        rules.append("the background counts as an object")
    if annotations.startswith("panoptic"):
        rules.append("objects are the panoptic things")
    elif data.get("name") == "COCO":
        rules.append(CROWDS[protocol.crowds].replace("ignored", "unlabelled" if protocol.counts_void else "ignored"))
    if protocol.counts_void:
        rules.append("unlabelled pixels count against a slot")
    empty_images: tuple[str, ...] = ()
    if protocol.empty_fg_ari == 1 and "fg_ari" in metrics:
        empty_images = ("an image without objects has an FG-ARI of 1",)
    elif "fg_ari" in metrics:
        empty_images = ("FG-ARI leaves out images without objects",)
    if not protocol.title:
        return ("; ".join(rules), empty_images) if rules else ("; ".join(empty_images) or "all pixels count", ())

    exceptions = []
    if "mask_size" not in data:
        exceptions.append("at the data's own size")
    elif data["size"] != protocol.size:
        exceptions.append(f"on images of {data['size']} px in place of {protocol.size}")
    if annotations == "instances":
        exceptions.append("on instance masks in place of panoptic ones")
    if "sample" in data:
        exceptions.append(f"on {data['sample']}")
    opening = f"scores follow the protocol of {protocol.title}" + (
        f", but {join_words(exceptions)}" if exceptions else ""
    )
    return opening, (*rules, *empty_images)
