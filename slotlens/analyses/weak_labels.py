"""A report must say what labels are worth that come from positions or from whole images, and not from true masks."""

from collections.abc import Iterator, Sequence

import pandas as pd

from slotlens.store.extraction import Extraction
from slotlens.store.schema import BY_POSITION, CENTRE_DISTANCE, CENTRE_HITS, MAIN, UNTRAINED, WHOLE_IMAGE


def weak_label_notes(extractions: Sequence[Extraction]) -> Iterator[str]:
    """Yield sentences with `{}` for the model's name."""
    matching = extractions[0].manifest.matching
    if matching == WHOLE_IMAGE:
        yield (
            "For {}, every slot has the class of its whole image, even a slot of the background. So purity counts only "
            "neighbours from other images, and says how far one slot tells its image's class, not what object it "
            "holds. There are no segmentation scores, no slow modes and no drift."
        )
    elif matching in BY_POSITION.values():
        quality = describe_match(pd.concat(each.table("scores", MAIN) for each in extractions))
        if all(each.has("scores", UNTRAINED) for each in extractions):
            untrained = pd.concat(each.table("scores", UNTRAINED) for each in extractions).mean()
            quality += f" (untrained: {untrained[CENTRE_HITS]:.0%} and {untrained[CENTRE_DISTANCE]:.1%})"
        yield f"For {{}}, slots were matched by position, which gives no segmentation scores. {quality}."


def describe_match(scores: pd.DataFrame) -> str:
    return (
        f"{scores[CENTRE_HITS].mean():.0%} of an image's objects have their centre in their own slot's mask, and a "
        f"slot's centre lies {scores[CENTRE_DISTANCE].mean():.1%} of the image's side from its object's"
    )
