"""Reading a dict that `numpy.save` pickled, without calling anything that the file names.

Even NumPy's own constructors are kept from the file: given an object dtype, they take raw bytes for
pointers. The file gets stand-ins, which build arrays with `frombuffer`.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from lavis_hybridprompt.errors import InputError


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        self.value = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array:
    value: Any = None

    def __init__(self, *placeholders: object) -> None:
        """NumPy pickles an empty array first, and its contents as the state."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        if isinstance(data, list):  # An array of objects; with no dimensions, it wraps just one.
            self.value = data if shape else data[0]
        else:
            self.value = np.frombuffer(data, dtype.value).reshape(shape, order="F" if fortran else "C")


def _scalar(dtype: _Dtype, data: bytes) -> object:
    return np.frombuffer(data, dtype.value).item()


def _bytes(text: str, encoding: str) -> bytes:
    return text.encode("latin-1")


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "_codecs.encode": _bytes,  # How pickle protocol 2, in older NumPy, writes bytes.
}


class StandInUnpickler(pickle.Unpickler):
    def stand_ins(self) -> dict[str, Any]:
        return _STAND_INS

    def find_class(self, module: str, name: str) -> Any:
        stand_in = self.stand_ins().get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if stand_in is None:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}; only arrays and plain values are read"
            )
        return stand_in


def load_pickled_dict(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            loaded = _unwrap(StandInUnpickler(file).load())
        except Exception as error:  # A damaged pickle can raise any kind.
            raise InputError(f"{path.name} was not loaded: {error}") from error
    if not isinstance(loaded, dict):
        raise InputError(f"{path.name} does not hold a dict")
    return {key: _unwrap(value) for key, value in loaded.items()}


def _unwrap(value: object) -> object:
    return value.value if isinstance(value, _Array) else value
