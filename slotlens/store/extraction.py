"""One folder of a store: one checkpoint's view of one task's images."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from slotlens.errors import SlotlensError, require_format
from slotlens.files import atomic_folder, file_digest, write_json
from slotlens.settings import validate
from slotlens.store.schema import CLASSIFIER, FORMAT_VERSION, MAIN, MANIFEST, Manifest, file_name


@dataclass(frozen=True)
class Extraction:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Extraction":
        try:
            content = dict(json.loads((folder / MANIFEST).read_text(encoding="utf-8")))
        except (OSError, TypeError, ValueError) as error:
            raise _damaged(folder / MANIFEST) from error
        require_format(content.get("format_version"), FORMAT_VERSION, str(folder))
        return cls(folder, validate(Manifest, content, str(folder / MANIFEST)))

    def verify(self) -> None:
        """Refuse a folder whose files are not the ones that were written."""
        for name, expected in self.manifest.files.items():
            path = self.folder / name
            if not path.is_file() or file_digest(path) != expected:
                raise _damaged(path)

    def has(self, name: str, control: str = MAIN) -> bool:
        return any(file_name(name, control, suffix) in self.manifest.files for suffix in (".npy", ".parquet"))

    def array(self, name: str, control: str = MAIN) -> np.ndarray:
        return np.load(self.folder / file_name(name, control, ".npy"), mmap_mode="r")

    def table(self, name: str, control: str = MAIN) -> pd.DataFrame:
        return pd.read_parquet(self.folder / file_name(name, control, ".parquet"))


class ExtractionWriter:
    def __init__(self, folder: Path, warnings: list[str]) -> None:
        self._folder, self.warnings = folder, list(warnings)
        self._missing_rows: dict[str, int] = {}

    def append(self, name: str, values: np.ndarray, length: int, control: str = MAIN) -> None:
        """Write the next rows of an array that will have `length` rows. None of it stays in memory."""
        key = file_name(name, control, ".npy")
        with (self._folder / key).open("ab") as file:
            if key not in self._missing_rows:
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": (length, *values.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(values).data)
        self._missing_rows[key] = self._missing_rows.get(key, length) - len(values)

    def put_table(self, name: str, table: pd.DataFrame, control: str = MAIN) -> None:
        table.to_parquet(self._folder / file_name(name, control, ".parquet"), index=False)

    def finish(self, manifest: Manifest) -> None:
        assert not any(self._missing_rows.values()), self._missing_rows
        files = {path.name: file_digest(path) for path in sorted(self._folder.iterdir())}
        write_json(self._folder / MANIFEST, {**manifest.model_dump(), "warnings": self.warnings, "files": files})


@contextmanager
def write_extraction(store: Path, manifest: Manifest) -> Iterator[ExtractionWriter]:
    """The folder appears in the store only once it is whole."""
    with atomic_folder(store / manifest.folder_name) as folder:
        writer = ExtractionWriter(folder, manifest.warnings)
        yield writer
        writer.finish(manifest)


def extractions_in(store: Path) -> list[Extraction]:
    return [Extraction.open(path.parent) for path in sorted(store.glob(f"[!.]*/{MANIFEST}"))]


def list_extractions(store: Path) -> list[Extraction]:
    """At least one."""
    if not (extractions := extractions_in(store)):
        raise SlotlensError(
            f"There are no extracted slots in {store}. Run `slotlens extract CHECKPOINT` first "
            "(try tetrominoes-quick/T0.pt), or name another store with --store."
        )
    return extractions


def by_kind(extractions: Sequence[Extraction]) -> tuple[list[Extraction], list[Extraction]]:
    """Those that hold slots, and those of classifiers."""
    classifiers = [each for each in extractions if each.manifest.kind == CLASSIFIER]
    return [each for each in extractions if each.manifest.kind != CLASSIFIER], classifiers


def _damaged(path: Path) -> SlotlensError:
    return SlotlensError(f"{path} is missing or damaged. Extract or import it again, with --force.")
