"""One array from a `.npy`, `.npz`, `.pt` or `.safetensors` file. Nothing in it is ever run."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slotlens.data.readers.npz import read_header
from slotlens.errors import SlotlensError, suggest
from slotlens.limits import check_array


def read_array(reference: str, usual_names: Sequence[str]) -> np.ndarray:
    """`FILE` if it holds one array or one with a usual name, and otherwise `FILE:NAME`."""
    file, _, name = (reference, "", "") if Path(reference).exists() else reference.rpartition(":")
    if not Path(file).is_file():
        raise SlotlensError(f"There is no file {reference}. Check the path.")
    try:
        arrays = _arrays_in(Path(file))
        if name and name not in arrays:
            raise SlotlensError(f"{file} has no array {name!r}. {suggest(name, arrays)}")
        names = [name] if name else [each for each in arrays if each.lower() in usual_names] or list(arrays)
        if len(names) != 1:
            raise SlotlensError(f"{file} holds {', '.join(arrays) or 'no array'}. Name one, as in {file}:NAME.")
        array = arrays[names[0]]()
    except SlotlensError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SlotlensError(f"{file} is damaged, or holds pickled objects. Save a plain array of numbers.") from error
    if array.dtype.kind not in "fiu":
        raise SlotlensError(f"{reference} holds {array.dtype} values. Save the array as float32.")
    return array


def _arrays_in(path: Path) -> dict[str, Callable[[], np.ndarray]]:
    if path.suffix.lower() in (".npy", ".npz"):
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            check_array(content.shape, str(path))
            return {path.stem: lambda: content}
        return {name: partial(_member, content, name, path) for name in content.files}
    if path.suffix.lower() not in (".pt", ".pth", ".safetensors"):
        raise SlotlensError(f"{path} is not a .npy, .npz, .pt or .safetensors file. Save the array as one of these.")

    from slotlens.interop.loading import UntrustedError, read_checkpoint_file  # these two formats alone need torch
    from slotlens.interop.tensors import named_tensors

    try:
        tensors = dict(named_tensors(read_checkpoint_file(path), ""))
    except UntrustedError as error:
        raise SlotlensError(f"{path} holds pickled objects, which are not read. Save the tensor alone.") from error
    return {name.lstrip(".") or path.stem: partial(_as_array, tensor, path) for name, tensor in tensors.items()}


def _member(archive: Any, name: str, path: Path) -> np.ndarray:
    with archive.zip.open(f"{name}.npy" if f"{name}.npy" in archive.zip.namelist() else name) as file:
        check_array(read_header(file)[0], f"`{name}` in {path}")
    return archive[name]


def _as_array(tensor: Any, path: Path) -> np.ndarray:
    check_array(tensor.shape, f"A tensor in {path}")
    return tensor.detach().float().numpy()
