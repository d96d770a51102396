"""The options of `slotlens extract`."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from slotlens.data.conventions import Conventions, Exif, Input, Resize
from slotlens.errors import SlotlensError

DEFAULT_IMAGES = 1_000


@dataclass(frozen=True)
class DataOptions:
    path: Path | None = None
    task_pairs: str | None = None
    split: str | None = None
    size: str | None = None
    crop: str | None = None
    factors: str | None = None
    background: str | None = None
    void: str | None = None
    white: float | None = None
    exif: Exif | None = None
    resize: Resize | None = None
    transform: str | None = None
    frames: int | None = None

    def conventions(self) -> Conventions:
        return Conventions.parse(self.background, self.void, self.white, self.exif)


@dataclass(frozen=True)
class ExtractionOptions:
    images: int | None = None
    name: str | None = None
    matching: Literal["decoder", "attention"] | None = None
    controls: bool = True
    device: str = "auto"
    batch_size: int = 0
    force: bool = False
    data: DataOptions = field(default_factory=DataOptions)
    interface: dict[str, Any] = field(default_factory=dict)
    """The keys of `Interface` that were given."""
    input: Input | None = None
    weights: str | None = None
    strategy: str | None = None
    seed: int | None = None
    trust: bool = False
    slot_count: int | None = None
    iterations: int | None = None
    shifts: tuple[str, ...] = ()
    edits: bool = False

    def __post_init__(self) -> None:
        if self.edits and self.input == "clips":
            raise SlotlensError(
                "--edits takes one image at a time, since an edit in a clip would reach its later frames. "
                "Leave out --edits, or --input if the model also takes images."
            )
        for flag, text in (("--name", self.name), ("--strategy", self.strategy)):
            if text is not None and not text.strip():
                raise SlotlensError(
                    f"{flag} is empty. Give the name that reports should show, or leave the option out."
                )

    def as_arguments(self) -> str:
        """Return the options that a further extraction needs, to be comparable with this one."""
        given = {"--images": self.images, "--name": self.name, "--matching": self.matching}
        given["--batch-size"] = self.batch_size or None
        given |= {"--slot-count": self.slot_count, "--iterations": self.iterations}
        given["--shifts"] = ",".join(self.shifts) or None
        return shlex.join(str(word) for flag, value in given.items() if value is not None for word in (flag, value))
