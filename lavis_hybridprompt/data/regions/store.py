"""Our own format: one SQLite file of exact float32 regions, which records what made them."""

import json
import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lavis_hybridprompt.data.regions.lookups import Lookups
from lavis_hybridprompt.data.regions.regions import Regions
from lavis_hybridprompt.data.regions.tags import COCO_ONLY
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import atomic_path

VERSION = 1
SQLITE_MAGIC = b"SQLite format 3\0"
FLOAT = "<f4"
OUR_DETECTOR = re.compile(r".+@[0-9a-f]{16,}")
# No journal: the file only gets its name once it is complete.
SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE region_store (version INTEGER NOT NULL, detector TEXT NOT NULL);
CREATE TABLE regions (key TEXT PRIMARY KEY, tags TEXT NOT NULL, boxes BLOB NOT NULL, features BLOB NOT NULL);
"""


def write_store(path: Path, detector: str, items: Iterable[tuple[str, Regions]]) -> int:
    """Write a new store, holding one image in memory at a time. Returns the number of images."""
    refuse_existing(path)
    try:
        with atomic_path(path) as temporary:
            with closing(sqlite3.connect(temporary)) as database, database:
                database.executescript(SCHEMA)
                database.execute("INSERT INTO region_store VALUES (?, ?)", (VERSION, detector))
                count = _insert(database, path, items)
            refuse_existing(path)  # Extraction can take hours, in which another run may have finished.
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: cannot be written ({error})") from error
    return count


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists; remove it or choose another name")


def _insert(database: sqlite3.Connection, path: Path, items: Iterable[tuple[str, Regions]]) -> int:
    count = width = 0
    for key, regions in items:
        found = regions.features.shape[1]
        width = width or found
        if found != width:
            raise InputError(f"{path}: the features of '{key}' are {found} wide, and earlier ones {width}")
        arrays = (array.astype(FLOAT, copy=False).tobytes() for array in (regions.boxes, regions.features))
        try:
            database.execute(
                "INSERT INTO regions VALUES (?, ?, ?, ?)", (key, json.dumps(regions.tags), *arrays)
            )
        except sqlite3.IntegrityError as error:
            raise InputError(f"{path}: the key '{key}' comes twice") from error
        count += 1
    if not count:
        raise InputError(f"{path}: there are no images to store")
    return count


class StoreReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            [(version, self.detector)] = self._query("SELECT version, detector FROM region_store")
            if version != VERSION:
                raise InputError(f"the store has version {version}, and this release reads {VERSION}")
            # Sorted here: ORDER BY would read a page of every row instead of only the index of keys.
            self._keys = [key for _, key in sorted(self._query("SELECT rowid, key FROM regions"))]
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error

    @cached_property
    def has_tags(self) -> bool:
        # Our detector and the filter to COCO's classes may leave every image of a small store without one.
        if OUR_DETECTOR.fullmatch(self.detector) or self.detector.endswith(COCO_ONLY):
            return True
        return bool(self._query("SELECT 1 FROM regions WHERE tags != '[]' LIMIT 1"))

    def places(self) -> dict[str, str]:
        return {key: f"{self._path}, image '{key}'" for key in self._keys}

    def read(self, key: str) -> Regions:
        [(tags, boxes, features)] = self._query(
            "SELECT tags, boxes, features FROM regions WHERE key = ?", key
        )
        corners = np.frombuffer(boxes, FLOAT).reshape(-1, 4)
        return Regions(np.frombuffer(features, FLOAT).reshape(len(corners), -1), corners, json.loads(tags))

    def _query(self, sql: str, *values: str) -> list[Any]:
        # A connection must not cross a fork, and a new one is cheap. Immutable: no locks on shared disks.
        try:
            with closing(sqlite3.connect(f"{self._path.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
                return database.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"not a region store, or a damaged one ({error})") from error


def open_store(path: Path, lookups: Lookups) -> StoreReader | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return StoreReader(path) if file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC else None
