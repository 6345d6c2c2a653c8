"""Tags that lie in a file of their own, and COCO's classes."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data.regions.names import NameIndex
from lavis_hybridprompt.data.regions.offsets import read_row, row_offsets
from lavis_hybridprompt.data.text_files import open_text
from lavis_hybridprompt.errors import InputError

Tags = tuple[str, ...]

_COCO = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv,
laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase,
scissors, teddy bear, hair drier, toothbrush
"""
COCO_CLASSES = frozenset(name.strip() for name in _COCO.split(","))
_CLASS_OR_WORD = re.compile(
    "".join(rf"{name}(?!\S)|" for name in sorted(COCO_CLASSES) if " " in name) + r"\S+"
)
COCO_ONLY = "+coco-tags"
"""Ends the detector's name once other tags are left out, so that a model notices a file that has them all."""


def coco_only(tags: Iterable[str]) -> Tags:
    return tuple(tag for tag in tags if tag.lower() in COCO_CLASSES)


class QuestionTags:
    """Oscar's questions: a JSON list in which each row repeats its image's tags."""

    def __init__(self, path: Path) -> None:
        self.texts: dict[str, str] = {}
        self._rows = 0
        with open_text(path) as file:
            text = file.read()
        try:
            rows = json.loads(text, object_hook=self._take)  # so that no question stays in memory
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
        except InputError as error:
            raise InputError(f"{path}, row {self._rows}: {error}") from error
        if not rows or any(row is not self for row in rows):
            raise InputError(f'{path}: expected a list of rows, each with an "img_id" and its tags in "o"')

    def _take(self, row: dict[str, Any]) -> object:
        if "img_id" not in row:
            return row
        self._rows += 1
        key, text = str(row["img_id"]), row.get("o")
        if not isinstance(text, str):
            raise InputError('expected the tags as text in "o"')
        known = self.texts.setdefault(key, text)
        if known != text and sorted(_split(known)) != sorted(_split(text)):
            raise InputError(f"the image '{key}' has other tags in an earlier row")
        return self

    def names(self) -> Iterable[str]:
        return self.texts

    def read(self, name: str) -> Tags:
        return _split(self.texts[name])


def _split(text: str) -> Tags:
    """At semicolons, or in a text without any, at the spaces that are not within one of COCO's names."""
    parts = text.split(";") if ";" in text else _CLASS_OR_WORD.findall(text)
    return tuple(filter(None, map(str.strip, parts)))


class LabelTags:
    """Oscar's `label.tsv` or VinVL's `predictions.tsv`: a key, then its objects as JSON."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = row_offsets(path)
        if not self._offsets:
            raise InputError(f"{path}: there are no tags in it")
        self.read(next(iter(self._offsets)))

    def names(self) -> Iterable[str]:
        return self._offsets

    def read(self, name: str) -> Tags:
        row, start = self._offsets[name]
        try:
            found = json.loads(read_row(self._path, name, start)[1])
            return tuple(each["class"] for each in (found["objects"] if isinstance(found, dict) else found))
        except InputError as error:
            raise InputError(f"{self._path}, row {row}: {error}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f'{self._path}, row {row}: expected a key, a tab, and objects such as [{{"class": "dog"}}]'
            ) from error


class TagFiles:
    """Tags by image. Of several files that have an image, the first counts."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._files: dict[str, QuestionTags | LabelTags] = {}
        for file in map(_open, paths):
            for name in file.names():
                self._files.setdefault(name, file)
        self._names = NameIndex(self._files)

    def has(self, key: str) -> bool:
        return self._names.find(key) is not None

    def get(self, key: str) -> Tags:
        name = self._names.find(key)
        return () if name is None else self._files[name].read(name)


def _open(path: Path) -> QuestionTags | LabelTags:
    with open_text(path) as file:
        is_json = file.read(1024).lstrip().startswith("[")
    return QuestionTags(path) if is_json else LabelTags(path.absolute())
