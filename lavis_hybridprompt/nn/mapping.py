"""Weights that stay in their file until they are used, and leave memory once they have been converted."""

import json
import mmap
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

_HEADER_LENGTH_BYTES = 8


def map_safetensors(path: Path) -> dict[str, Tensor]:
    """As `load_file`, which also checks the file, but on a mapping whose pages we can give back."""
    tensors = load_file(path)
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    data = _HEADER_LENGTH_BYTES + int.from_bytes(mapping[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(mapping[_HEADER_LENGTH_BYTES:data])
    for name, tensor in tensors.items():
        start = data + header[name]["data_offsets"][0]
        if tensor.numel() and start % tensor.element_size() == 0:
            mapped = torch.frombuffer(mapping, dtype=tensor.dtype, count=tensor.numel(), offset=start)
            mapped.untyped_storage().__dict__["release"] = partial(_release, mapping, start, tensor.nbytes)
            tensors[name] = mapped.view(tensor.shape)
    return tensors


def release(tensor: Tensor) -> None:
    """Free a mapped, unchanged tensor's memory. It stays valid: the next use reads the file again."""
    if tensor._version == 0 and (free := getattr(tensor.untyped_storage(), "release", None)):
        free()


def _release(mapping: mmap.mmap, start: int, length: int) -> None:
    first = start + -start % mmap.PAGESIZE
    whole_pages = (start + length - first) // mmap.PAGESIZE * mmap.PAGESIZE
    if whole_pages > 0 and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED, first, whole_pages)
