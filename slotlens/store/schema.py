"""The stored format of an extraction: its manifest, and the names of its passes and files.

An extraction is a folder with one checkpoint's outputs on one task's images. Its task pair, Ei/Tj, says that these are
task i's images and the checkpoint trained up to task j. A pass is one run over them: the main one, or a control to
compare it with. A strategy is how the model learned each new task, and a factor is a property of an object.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

from slotlens._utils.factors import Factor
from slotlens._utils.hashes import digest
from slotlens._utils.messages import Message, as_messages
from slotlens.settings import Settings
from slotlens.task_pairs import TaskPair

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
SEQUENTIAL = "sequential"
MID_TASK = "-before-"
"""Marks the strategy of a checkpoint that another phase of the same task follows: `dpr-before-replay`."""
RECORDER = "recorder"
"""The key in a manifest's `extracted_with` that marks slots which were recorded in the user's own script."""

# Values of a manifest's `matching`, besides `decoder`, `attention` and `none`.
GIVEN = "given"
"""Imported slots, whose labels came with them."""
BY_POSITION = {"decoder": "position", "attention": "attention-position"}
"""Slots that were matched to objects' positions, keyed by the model's masks that were used."""
BY_ATTENTION = ("attention", BY_POSITION["attention"])
"""Slots that were matched by the attention, to objects' masks or positions."""
WHOLE_IMAGE = "image"
"""Slots that have their whole image's labels."""

CENTRE_HITS, CENTRE_DISTANCE = "centre_hits", "centre_distance"
"""The columns of the scores that say how good a match by position is."""
UNMATCHED = -1
"""The `object` of a slot that could not be matched to any."""

ExtractionKind = Literal["slots", "concepts", "classifier"]
SLOTS: ExtractionKind = "slots"
CONCEPTS: ExtractionKind = "concepts"
"""The kind of a concept module's extractions, and also the strategy of its checkpoints."""
CLASSIFIER: ExtractionKind = "classifier"
"""A classifier's extractions hold logits, and no slots."""

# Passes over the same images. Each has slots, gates, rows and scores; a control's files carry its name as a prefix.
MAIN = ""
UNTRAINED = "untrained"
FRESH_NOISE = "fresh_noise"
# Groupings of a frozen backbone's patches that need no training.
BLOCKS, KMEANS, TRUE_CELLS = BASELINES = ("blocks", "kmeans", "true_cells")
# Decoder stitching with the checkpoint that learned the evaluated task. These have only scores.
EARLIER_DECODER = "earlier_decoder"
EARLIER_SLOTS = "earlier_slots"


class Manifest(Settings):
    """The content of an extraction's `manifest.json`. New ones are made by `extraction.manifest.build_manifest`."""

    format_version: int = FORMAT_VERSION
    """The version of the files. `migration.py` opens those of an earlier one."""
    slotlens_version: str
    kind: ExtractionKind = SLOTS
    model: str
    strategy: str
    seed: int
    dataset: str = ""
    """The data set's name. It is empty if none was given and no one file stands for it: see `split_by_dataset`."""
    has_tasks: bool = True
    """Whether the user or a recipe gave the task pair. If not, it is E0/T0, and no message names it."""
    task_pair: str
    tasks: int
    """The number of tasks in the scenario."""
    checkpoint: str
    """The checkpoint's id."""
    parent: str | None
    """The id of the checkpoint that its training started from."""
    history: list[str] | None
    """The id of the checkpoint that ended each earlier task, or None if slotlens did not train the model."""
    checkpoint_file: str
    """The checkpoint's path, relative to the store. It serves only to suggest commands."""
    options: str
    """The flags of `extract` that a comparable extraction needs. They serve only to suggest commands."""
    data: dict[str, int | str]
    """The name and size of the data, and whatever else decides its images and labels."""
    recipe: str
    """The hash of the training settings that all strategies share."""
    strategy_settings: str = ""
    """The hash of this strategy's own settings."""
    strategy_label: str = ""
    """The strategy's name in reports, which run without the code that defines it."""
    plugins: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The source hash of each plug-in's entry that the slots depend on, under a name such as `updates.lstm`."""
    interface: dict[str, str] = {}  # noqa: RUF012
    """How a user's module was run, a hash of what was imported, or a model's backbone and learner."""
    runs_users_code: bool = False
    users_code: str = ""
    """The hash of the source of a user's model and adapter."""
    uncommented_code: str = ""
    """The hash of that source without its comments, if known."""
    functions: dict[str, str] | None = None
    """The names of the user's `model` and `adapter`, as `lens:build`, or the `version` that vouches for them."""
    opened_files: dict[str, str] | None = None
    """The hash of each file that the user's code read, such as its configuration, by the file's name, if known."""
    opened_checkpoint: str = ""
    """The name of the checkpoint itself among `opened_files`, if the user's code loads it."""
    scenes: str = ""
    """The hash of the images, true masks and labels as they were read, if known."""
    trained_on: dict[str, str] = {}  # noqa: RUF012
    """The device and precision of training, if known."""
    trained_from: dict[str, str] = {}  # noqa: RUF012
    """The full hashes of the training data and code, if known."""
    extracted_with: dict[str, str] = {}  # noqa: RUF012
    """`slotlens`'s source hash, the `device` and the `batch_size`. Imports and the first release record none."""
    images: int
    matching: str
    """How slots got their labels: by the `decoder`'s masks, by the `attention`, `none`, or as listed above."""
    scored_masks: str = "decoder"
    """The masks that gave the scores: `decoder`, `attention` or `none`."""
    aids: list[str]
    """The training aids in effect."""
    aids_not_taken: list[str] = []  # noqa: RUF012
    """The aids that the recipe asked for, and that the model does not support."""
    warnings: list[str] = []  # noqa: RUF012
    notes: list[str] = []  # noqa: RUF012
    factors: dict[str, Factor]
    controls: list[str]
    """The names of the passes besides the main one."""
    files: dict[str, str] = {}  # noqa: RUF012
    """The hash of each other file in the folder."""

    @property
    def pair(self) -> TaskPair:
        return TaskPair.parse(self.task_pair)

    @property
    def has_photographs(self) -> bool:
        """Whether the data is photographs, which alone are scored at a size of their own."""
        return "mask_size" in self.data

    @property
    def messages(self) -> list[Message]:
        return as_messages(self.warnings, self.notes)

    @property
    def shown_pair(self) -> str:
        """The task pair as messages name it, which is empty without tasks."""
        return self.task_pair if self.has_tasks else ""

    @property
    def key(self) -> tuple[str, str, str, int, str]:
        """What a store holds one extraction for: the data set, model, strategy, seed and task pair."""
        return self.dataset, self.model, self.strategy, self.seed, self.task_pair

    @property
    def folder_name(self) -> str:
        """The name of a new extraction's folder, unless another key has it, as one that differs only in case may."""
        names = [self.model, self.dataset, self.strategy if self.has_tasks or self.strategy != SEQUENTIAL else ""]
        parts = [*(file_safe(name, among=()) for name in names if name), f"seed{self.seed}"]
        return "_".join([*parts, self.task_pair.replace("/", "-")] if self.has_tasks else parts)

    @property
    def spare_folder_name(self) -> str:
        """The name of a new extraction's folder, if another key has `folder_name`."""
        return f"{self.folder_name}_{digest(self.key)[:6]}"

    @property
    def folder_names(self) -> list[str]:
        """Every name that slotlens gives or gave to a folder with this key. The first of them that holds it counts."""
        variants = [self.model_copy(update={"has_tasks": has_tasks}) for has_tasks in (True, False)]
        names = [name for variant in variants for name in (variant.folder_name, variant.spare_folder_name)]
        pair = self.task_pair.replace("/", "-")
        return [*names, f"{file_safe(self.model)}_{file_safe(self.strategy)}_seed{self.seed}_{pair}"]  # of version 1


def file_safe(name: str, among: Iterable[str] | None = None) -> str:
    """Turn a name into part of a file name: safe on every system and in LaTeX, and distinct for distinct names.

    A hash keeps it apart from the other names `among` which it stands, if that is needed; by default, from any name.

    >>> file_safe("slot-attention"), file_safe("../My model")[:9]
    ('slot-attention', 'my-model-')
    >>> file_safe("Requêtes", among=["Requêtes", "Ours"]), file_safe("Ours", among=["Ours", "OURS"])[:5]
    ('requetes', 'ours-')
    """
    plain = _plain(name)
    is_distinct = among is not None and all(other == name or _plain(other) != plain for other in among)
    return plain if plain == name or (plain and is_distinct) else f"{plain}-{digest(name)[:6]}".lstrip("-")


def _plain(name: str) -> str:
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    letters = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.sub(r"[^a-z0-9+]+", "-", letters).strip("-")[:48]


def file_name(name: str, control: str, suffix: str) -> str:
    return f"{control}.{name}{suffix}" if control else f"{name}{suffix}"
