"""Safetensors files, written whole or not at all."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import atomic_path


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, str] | None = None,
    *,
    durable: bool = True,
) -> None:
    """With them goes a checksum of the tensors and `metadata`, which `read_checked` demands."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {**(metadata or {}), "checksum": _checksum(plain, metadata or {})}
    try:
        with atomic_path(path, durable=durable) as temporary:
            temporary.touch()
            mode = temporary.stat().st_mode
            save_file(plain, temporary, header)
            temporary.chmod(mode)  # safetensors makes its files private, whatever the user's umask
    except SafetensorError as error:
        raise OSError(f"{path} could not be written: {error}") from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is missing, truncated or damaged ({error}).") from error


def read_checked(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """As `read_tensors`, but a changed byte is noticed too."""
    tensors, metadata = read_tensors(path)
    check_tensors(path, tensors, metadata)
    return tensors, metadata


def check_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    covered = {key: value for key, value in metadata.items() if key != "checksum"}
    if metadata.get("checksum") != _checksum(tensors, covered):
        raise InputError(f"{path} is damaged (its checksum does not match).")


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    value = zlib.crc32(json.dumps(dict(metadata), sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name} {list(tensor.shape)} {tensor.dtype}".encode(), value)
        value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return str(value)
