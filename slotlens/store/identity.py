"""The identity of an extraction: all that decides its values, and the one comparison of two such records.

An extraction is the stored output of one checkpoint on one task's images. Whether it is reused or replaced, pooled with
others of its run, or averaged with other seeds, follows from `differences`. What a manifest does not record is None
here, and counts as alike.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from enum import Flag, auto
from typing import Annotated, Any, NamedTuple, Self, get_type_hints

from slotlens._utils.fingerprints import sampled_part
from slotlens._utils.front_end import option
from slotlens.store.extraction import Extraction
from slotlens.store.schema import GIVEN, SLOTS, Manifest

N_COMPARED_MASKS = 64
FRAMING_KEYS = {"size", "mask_size", "crop", "resize", "white"}
"""The keys of a manifest's `data` that change how a file's images are shown, and not which objects are in them."""


class Use(Flag):
    """The decisions for which a part of an identity must agree."""

    REUSE = auto()
    """If it differs, the stored extraction is outdated, and is made again."""
    INPUT = auto()
    """If it differs, the stored extraction is another result, which only `force` may replace."""
    RUN = auto()
    """The task pairs of one run are pooled."""
    SERIES = auto()
    """The seeds of one model and strategy are averaged."""
    MODEL = auto()
    """The strategies of one model are set against each other, and their seeds averaged."""
    OBJECTS = auto()
    """The slots of two models are paired by their `image` and `object`."""


class Part(NamedTuple):
    """How one field of `Identity` is named in messages, and compared."""

    noun: str
    uses: Use
    per: str = ""
    """It need agree only between extractions with the same `task` of images, `checkpoint` task, `pair`, or `sample`."""
    excuses: str = ""
    """A field that this one is a looser form of. If this one agrees, that may differ; by itself it decides nothing."""


_INPUT = Use.REUSE | Use.INPUT
_THROUGHOUT = Use.RUN | Use.MODEL


@dataclass(frozen=True, kw_only=True)
class Identity:
    """All that decides an extraction's values."""

    task_pair: Annotated[tuple[int, int], Part("task pair", _INPUT)]
    checkpoint: Annotated[str, Part("checkpoint", _INPUT | Use.RUN, "checkpoint")]
    imported: Annotated[str | None, Part("slots or labels", _INPUT)]

    functions: Annotated[Mapping[str, str] | None, Part("functions", _INPUT | _THROUGHOUT)]
    opened_files: Annotated[Mapping[str, str] | None, Part("files that your code opens", _INPUT | _THROUGHOUT)]
    code: Annotated[str | None, Part("code of your model", Use.REUSE | _THROUGHOUT)]
    uncommented_code: Annotated[str | None, Part("", Use.REUSE | _THROUGHOUT, excuses="code")]
    besides_checkpoint: Annotated[Mapping[str, str] | None, Part("", _INPUT | _THROUGHOUT, excuses="opened_files")]
    update_rule: Annotated[Mapping[str, str] | None, Part("code of the update rule", Use.REUSE | _THROUGHOUT)]
    options: Annotated[Mapping[str, str], Part("options", _INPUT | _THROUGHOUT)]
    matching: Annotated[str, Part("masks that label the slots", _INPUT | Use.MODEL)]

    data: Annotated[Mapping[str, Any], Part("data", _INPUT | _THROUGHOUT | Use.OBJECTS, "task")]
    data_bytes: Annotated[str | None, Part("data's content", _INPUT | _THROUGHOUT | Use.OBJECTS, "task")]
    framing: Annotated[Mapping[str, Any], Part("framing of the images", _INPUT | _THROUGHOUT, "task")]
    factors: Annotated[Any, Part("chosen factors", _INPUT)]
    n_images: Annotated[int | None, Part("number of images", _INPUT | Use.SERIES, "pair")]
    scenes: Annotated[str | None, Part("images, masks or labels", Use.REUSE)]
    reader: Annotated[Mapping[str, str] | None, Part("code of the reader", Use.REUSE)]

    recipe: Annotated[str, Part("training settings", Use.REUSE | Use.MODEL)]
    strategy_settings: Annotated[str, Part("strategy's settings", Use.REUSE | Use.SERIES)]
    training_code: Annotated[str | None, Part("code that trained them", Use.REUSE | Use.MODEL)]
    training_files: Annotated[str | None, Part("files that your code opened in training", Use.REUSE | Use.MODEL)]
    training_data: Annotated[Mapping[str, str] | None, Part("training data", Use.REUSE | Use.MODEL)]
    training_shards: Annotated[str | None, Part("scenes that trained them", Use.REUSE | Use.MODEL, "checkpoint")]
    trained_on: Annotated[Mapping[str, str] | None, Part("training hardware", Use.REUSE | Use.SERIES, "checkpoint")]

    # A user's module draws its own noise, batch by batch, from its device's generator.
    batch_size: Annotated[str | None, Part("batch size, which decides the noise", _INPUT | Use.RUN, "task")]
    device: Annotated[str | None, Part("device, which decides the noise", Use.REUSE | Use.RUN, "task")]

    # These are read from the stored arrays, so they also tell apart what no manifest records.
    thumbnails: Annotated[str | None, Part("images as they were read", _THROUGHOUT, "sample")] = None
    true_masks: Annotated[str | None, Part("true masks as they were read", _THROUGHOUT, "sample")] = None
    slot_width: Annotated[int | None, Part("width of a slot", _THROUGHOUT)] = None
    slots_per_image: Annotated[int | None, Part("number of slots", Use.SERIES, "pair")] = None
    iterations: Annotated[int | None, Part("number of iterations", Use.SERIES, "pair")] = None

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """Return the identity that a manifest records."""
        data = {key: value for key, value in manifest.data.items() if key not in ("name", "factors")}
        if manifest.has_photographs:  # these come in one seeded order, so their number says which were drawn
            data.pop("sample", None)
        fingerprint = str(data.get("fingerprint", ""))
        framing = {}
        if fingerprint:  # scenes that are drawn at another size are other scenes
            data["fingerprint"] = sampled_part(fingerprint)
            framing = {key: data.pop(key) for key in FRAMING_KEYS & set(data)}
        options, trained_from = dict(manifest.interface), dict(manifest.trained_from)
        opened = manifest.opened_files
        return cls(
            task_pair=(manifest.pair.evaluated, manifest.pair.trained),
            checkpoint=manifest.checkpoint,
            imported=options.pop("content", None),
            batch_size=options.pop("batch_size", None),
            options=options,
            functions=manifest.functions,
            opened_files=opened,
            besides_checkpoint=opened and {name: opened[name] for name in opened if name != manifest.opened_checkpoint},
            uncommented_code=manifest.uncommented_code or None,
            code=manifest.users_code or None,
            update_rule=_plugin_hashes(manifest, "updates"),
            reader=_plugin_hashes(manifest, "readers"),
            matching=manifest.matching,
            data=data,
            data_bytes=fingerprint.partition("-")[2] or None,
            framing=framing,
            factors=manifest.data.get("factors", ""),
            n_images=None if manifest.matching == GIVEN else manifest.images,  # a table lists only images with slots
            scenes=manifest.scenes or None,
            recipe=manifest.recipe,
            strategy_settings=manifest.strategy_settings,
            training_code=trained_from.pop("code", None),
            training_files=trained_from.pop("opened_files", None),
            training_shards=trained_from.pop("shards", None),
            training_data=trained_from or None,
            trained_on=manifest.trained_on or None,
            device=manifest.extracted_with.get("device") if manifest.runs_users_code else None,
        )

    @classmethod
    def of_stored(cls, extraction: Extraction) -> Self:
        """Return the identity of a stored extraction, with what its arrays show."""
        manifest, identity = extraction.manifest, cls.of(extraction.manifest)
        if manifest.kind == SLOTS:  # in CompSLOT, a task's classes follow from the seed
            identity = replace(identity, thumbnails=manifest.files.get("images.npy"))
            if extraction.shape("true_masks"):  # by value, since their type has changed between versions
                first_masks = extraction.array("true_masks")[:N_COMPARED_MASKS].astype("int64")
                identity = replace(identity, true_masks=hashlib.sha256(first_masks.tobytes()).hexdigest())
        if slots := extraction.shape("slots"):
            per_image = identity.n_images and slots[0] // identity.n_images
            identity = replace(identity, slot_width=slots[1], slots_per_image=per_image)
        if (gates := extraction.shape("update_gate")) is not None:
            identity = replace(identity, iterations=gates[1])
        return identity

    def facts(self, use: Use) -> "Facts":
        """Return the known parts that must agree for this use."""
        return dict(self._facts(use))

    def _facts(self, use: Use) -> Iterator[tuple[tuple[str, Any], Any]]:
        task, checkpoint = self.task_pair
        scopes = {"task": task, "checkpoint": checkpoint, "pair": self.task_pair, "sample": (task, self.n_images)}
        for name, part in PARTS.items():
            if use in part.uses and (value := getattr(self, name)) is not None:
                yield (name, scopes.get(part.per)), value


Facts = dict[tuple[str, Any], Any]
"""Values of an identity's fields, under the field's name and the task, checkpoint or sample that they hold for."""
_HINTS = get_type_hints(Identity, include_extras=True)
PARTS: dict[str, Part] = {field.name: _HINTS[field.name].__metadata__[0] for field in fields(Identity)}
CODE_PARTS = {"functions", "opened_files", "code", "update_rule"}
"""The parts for which the option `code_version` can vouch."""


def differences(one: Facts, other: Facts) -> dict[str, str]:
    """Describe each part that both know with different values, under its field's name."""
    shared = [(key[0], one[key], other[key]) for key in one if key in other]
    excused = {PARTS[name].excuses for name, first, second in shared if first == second}
    return {
        name: _describe(name, first, second)
        for name, first, second in shared
        if first != second and name not in excused and not PARTS[name].excuses
    }


def compare(one: Manifest, other: Manifest, use: Use) -> dict[str, str]:
    """Return the `differences` of two manifests that matter for this use."""
    return differences(Identity.of(one).facts(use), Identity.of(other).facts(use))


def explain(differing: Mapping[str, str]) -> str:
    """Join differences into a sentence's end, and say how to settle those in a user's code."""
    text = f"{' and '.join(differing.values())}."
    if set(differing) <= CODE_PARTS:
        text += (
            f" If your model is the same, extract each with {option('code_version', 'v1')} and {option('force', True)}."
        )
    return text


def _describe(name: str, one: Any, other: Any) -> str:
    """Name a part, with the keys that differ, or with both values unless those are hashes."""
    details = []
    if isinstance(one, Mapping):
        for key in sorted(key for key in {*one, *other} if one.get(key) != other.get(key)):
            if name in ("functions", "trained_on"):
                details.append(f"{one.get(key, 'none')} and {other.get(key, 'none')}")
            else:
                details.append(option(key) if name == "options" else key.replace("fingerprint", "content"))
    elif isinstance(one, int) or name in ("matching", "batch_size", "device"):
        details.append(f"{one} and {other}")
    return f"the {PARTS[name].noun}" + (f" ({', '.join(details)})" if details else "")


def _plugin_hashes(manifest: Manifest, table: str) -> dict[str, str] | None:
    return {key: value for key, value in manifest.plugins.items() if key.startswith(f"{table}.")} or None
