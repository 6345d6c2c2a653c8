"""Reading one tensor of a dict that `torch.save` wrote, without torch and without running the file.

`torch.load` reads all of a file from before torch 1.6 into memory, and Oscar's are tens of gigabytes.
"""

import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZIP_STORED, ZipFile, is_zipfile

import numpy as np

from lavis_hybridprompt.data.regions.pickled import StandInUnpickler
from lavis_hybridprompt.errors import InputError

_ZIP_MAGIC = b"PK\3\4"
_ZIP_HEADER = struct.Struct("<26xHH")
"""Ends with the lengths of the two fields between it and the data."""
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LEGACY_COUNT_BYTES = 8
_STORAGE_TYPES = {"torch.HalfStorage": "<f2", "torch.FloatStorage": "<f4", "torch.DoubleStorage": "<f8"}
# Far above any image's regions; a small file can describe a huge view.
_MAX_NUMBERS = 1 << 24


class _Storage(NamedTuple):
    key: str
    dtype: str
    length: int


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _TensorUnpickler(StandInUnpickler):
    """Gives each tensor's place in the file instead of its numbers."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.storages: dict[str, _Storage] = {}

    def stand_ins(self) -> dict[str, Any]:
        return {
            **super().stand_ins(),
            **_STORAGE_TYPES,
            "collections.OrderedDict": dict,
            "torch._utils._rebuild_tensor_v2": lambda *fields: _View(*fields[:4]),
        }

    def persistent_load(self, reference: Any) -> _Storage:
        _, dtype, key, _, length, *_ = reference
        if dtype not in _STORAGE_TYPES.values():
            raise InputError("a tensor is not of floats")
        return self.storages.setdefault(key, _Storage(key, dtype, length))


def is_torch_file(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    return _LEGACY_MAGIC in head[:32] or (head.startswith(_ZIP_MAGIC) and b"/data.pkl" in head)


class TensorFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = _stamp(path)
        with path.open("rb") as file:
            self._zipped = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
            file.seek(0)
            try:
                saved, self._starts = (
                    _index_zip(file) if self._zipped else _index_legacy(file, self._stamp[0])
                )
            except Exception as error:  # A damaged pickle can raise any kind.
                raise InputError(f"{path} was not loaded: {error}") from error
        if not (
            isinstance(saved, dict) and saved and all(isinstance(view, _View) for view in saved.values())
        ):
            raise InputError(f"{path}: expected a dict with one tensor for each image id")
        self._views: dict[str, _View] = {str(key): view for key, view in saved.items()}

    def names(self) -> list[str]:
        return list(self._views)

    def read(self, name: str) -> np.ndarray:
        if _stamp(self.path) != self._stamp:
            raise InputError("the file has changed since it was indexed")
        (key, dtype, length), offset, shape, strides = self._views[name]
        start, size = self._starts[key], np.dtype(dtype).itemsize
        with self.path.open("rb") as file:
            if self._zipped:
                file.seek(start)
                start += _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
            numbers = np.memmap(file, dtype, "r", start, (length,))
        # Unlike `as_strided`, this constructor checks that the view stays inside the buffer.
        view: np.ndarray = np.ndarray(shape, dtype, numbers, offset * size, [step * size for step in strides])
        if view.size > _MAX_NUMBERS:
            raise InputError(f"a tensor of shape {view.shape} is too large for one image")
        return view.astype(np.float32)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _index_legacy(file: BinaryIO, size: int) -> tuple[object, dict[str, int]]:
    """Five pickles, the last of which lists the storages; then each one's length and numbers."""
    _magic, _version, machine = (StandInUnpickler(file).load() for _ in range(3))
    if not machine["little_endian"]:
        raise InputError("it is big-endian")
    unpickler = _TensorUnpickler(file)
    saved, order = unpickler.load(), StandInUnpickler(file).load()
    starts, end = {}, file.tell()
    for key, dtype, length in map(unpickler.storages.__getitem__, order):
        starts[key] = end + _LEGACY_COUNT_BYTES
        end = starts[key] + length * np.dtype(dtype).itemsize
    if end != size:
        raise InputError(f"it has {size:,} bytes instead of {end:,}; download it again")
    return saved, starts


def _index_zip(file: BinaryIO) -> tuple[object, dict[str, int]]:
    """A pickle and one record for each storage. The places given are those of the records' headers."""
    if not is_zipfile(file):
        raise InputError("its end is missing; download it again")
    with ZipFile(file) as archive:
        records = {record.filename.partition("/")[2]: record for record in archive.infolist()}
        if any(record.compress_type != ZIP_STORED for record in records.values()):
            raise InputError("it was compressed after torch.save wrote it")
        if "byteorder" in records and archive.read(records["byteorder"]) != b"little":
            raise InputError("it is big-endian")
        with archive.open(records["data.pkl"]) as pickled:
            unpickler = _TensorUnpickler(pickled)
            saved = unpickler.load()
    return saved, {key: records[f"data/{key}"].header_offset for key in unpickler.storages}
