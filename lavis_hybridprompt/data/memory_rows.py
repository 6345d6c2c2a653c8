"""Rows given from Python: dicts, a DataFrame or a `datasets.Dataset`. Neither library is imported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

from lavis_hybridprompt.data.cells import Unreadable, as_cell
from lavis_hybridprompt.data.json_rows import rows_of_columns
from lavis_hybridprompt.data.text_files import Faults, Row, brief
from lavis_hybridprompt.errors import InputError

NAME = "the data"
"""What errors call rows that have no file."""


def read_memory_rows(source: Any, faults: Faults) -> Iterator[Row]:
    """Numbered from 1."""
    features = getattr(type(source), "features", None) and source.features
    labels = {
        name: getattr(getattr(kind, "feature", kind), "names", None)
        for name, kind in (features or {}).items()
    }
    for number, row in enumerate(_rows(source, features), 1):
        if hasattr(row, "_asdict"):
            row = row._asdict()
        if not hasattr(row, "items"):
            faults.add(number, f"a row must be a dict, such as {{'image': 'a.jpg', ...}}, not {brief(row)}")
            continue
        try:
            cells = [plain_cell(value, labels.get(name)) for name, value in row.items()]
        except RecursionError:
            faults.add(number, "nested too deeply")
        else:
            yield number, tuple(str(name) for name, _ in row.items()), cells


def plain_cell(value: object, class_names: Sequence[str] | None) -> object:
    """`class_names` are those of a ClassLabel column, in which -1 stands for no label."""
    cell = as_cell(value)
    if class_names and isinstance(cell, list):
        return [plain_cell(entry, class_names) for entry in cell]
    if not class_names or not isinstance(cell, int):
        return cell
    if cell >= len(class_names):
        return Unreadable(f"is class {cell}, of only {len(class_names)}")
    return class_names[cell] if cell >= 0 else None


def _rows(source: Any, features: Mapping[str, Any] | None) -> Iterable[Any]:
    if features:  # The stored bytes serve as they are, so a Dataset need not decode its images.
        for name, kind in features.items():
            if getattr(kind, "decode", False):
                source = source.cast_column(name, replace(kind, decode=False))
        return source.with_format(None)
    if hasattr(source, "itertuples"):
        return _pandas_rows(source)
    if hasattr(source, "iter_rows"):  # polars
        return source.iter_rows(named=True)
    if isinstance(source, Mapping):
        if source and all(hasattr(type(split), "features") for split in source.values()):
            raise InputError(f"{NAME} holds the splits {', '.join(map(str, source))}; give one of them")
        if all(isinstance(cells, Sized) and not isinstance(cells, str | bytes) for cells in source.values()):
            return map(dict, rows_of_columns(list(source.items()), NAME))
        return [source]
    if isinstance(source, bytes) or hasattr(source, "read") or not isinstance(source, Iterable):
        kinds = "a path, a list of dicts, a DataFrame or a Dataset"
        raise InputError(f"{NAME} is of type {type(source).__name__}; give {kinds}")
    return source


def _pandas_rows(frame: Any) -> Iterator[dict[str, object]]:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{NAME}: several columns are named {brief(repeated)}; rename or remove one")
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    # Unlike itertuples, a column's array keeps float32 as it is.
    return map(dict, rows_of_columns([(name, cells.array) for name, cells in frame.items()], NAME))
