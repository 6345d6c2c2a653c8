"""Rows of Parquet files. DuckDB reads them, because pyarrow refuses the NumPy that LAVIS needs."""

import glob
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data.memory_rows import plain_cell
from lavis_hybridprompt.data.text_files import MAX_ROW_CHARS, TOO_LONG, Faults, Row, brief, is_too_long
from lavis_hybridprompt.errors import InputError

MAX_ROWS = 20_000_000
MEMORY_LIMIT = "2GB"

_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "memory_limit": MEMORY_LIMIT,
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def read_parquet_rows(path: Path, faults: Faults, before: int = 0) -> Iterator[Row]:
    """Numbered from 1, or on from the `before` rows of earlier shards."""
    import duckdb

    if not path.is_file():
        raise InputError(f"{path}: No such file")
    name = [glob.escape(str(path.resolve()))]
    try:
        with duckdb.connect(config=_SETTINGS) as database:
            database.execute("SET enable_progress_bar = false")
            [(count,)] = database.execute("SELECT num_rows FROM parquet_file_metadata(?)", name).fetchall()
            if count > MAX_ROWS:
                raise InputError(f"{path}: {count:,} rows; the limit is {MAX_ROWS:,}")
            labels = _class_names(
                database.execute("SELECT key, value FROM parquet_kv_metadata(?)", name).fetchall()
            )
            table = "read_parquet(?, hive_partitioning = false)"
            columns = database.execute(f"DESCRIBE SELECT * FROM {table}", name).fetchall()
            names = tuple(column[0] for column in columns)
            selected = ", ".join(_selection(place, column[1]) for place, column in enumerate(columns, 1))
            result = database.execute(f"SELECT {selected} FROM {table}", name)
            classes = [labels.get(column) for column in names]
            for number, values in enumerate(iter(result.fetchone, None), before + 1):
                cells = list(map(plain_cell, values, classes))
                if _size(cells) > MAX_ROW_CHARS:
                    faults.add(number, TOO_LONG)
                else:
                    yield number, names, cells
    except duckdb.OutOfMemoryException:
        raise InputError(f"{path}: a row group unpacks to over the limit of {MEMORY_LIMIT}") from None
    except (duckdb.Error, UnicodeError, OverflowError) as error:
        raise InputError(f"{path}: damaged, or not a Parquet file ({brief(str(error))})") from None


def _selection(place: int, kind: str) -> str:
    """By place, so that no name from the file is part of a query."""
    if "TIME ZONE" in kind:  # It would need pytz.
        return f"#{place}::VARCHAR"
    if kind in ("FLOAT", "FLOAT[]"):  # By way of text, since float32's 0.1 is not float's.
        return f"#{place}::{kind.replace('FLOAT', 'VARCHAR')}::{kind.replace('FLOAT', 'DOUBLE')}"
    return f"#{place}"


def _class_names(metadata: list[tuple[bytes, bytes]]) -> dict[str, list[str]]:
    """`datasets` stores a ClassLabel as a number, and its names in the file's metadata."""
    names = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        for column, feature in json.loads(dict(metadata)[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if inner.get("_type") == "ClassLabel" and inner.get("names"):
                names[column] = list(inner["names"])
    return names


def _size(value: object) -> int:
    """About as many characters as the value would take in JSON, leaving out images."""
    if isinstance(value, str):
        return 0 if len(value) > MAX_ROW_CHARS and not is_too_long(value) else len(value)
    return sum(map(_size, value)) if isinstance(value, list | tuple) else 1
