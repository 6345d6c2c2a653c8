"""Writing prediction files, and knowing which ones may be written over."""

import hashlib
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from lavis_hybridprompt.data.embedded import PREFIX, embedded_bytes
from lavis_hybridprompt.data.images import FORMATS, file_digest
from lavis_hybridprompt.data.official import official_split
from lavis_hybridprompt.data.prediction_joins import require_same_ids
from lavis_hybridprompt.data.records import QuestionId, Record
from lavis_hybridprompt.data.sheets import write_csv, write_workbook
from lavis_hybridprompt.data.tables import read_table
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import atomic_path, cache_folder

_SHEET_WRITERS = {".csv": write_csv, ".xlsx": write_workbook}
SUFFIXES = (".json", ".jsonl", *_SHEET_WRITERS)


def prediction_row(
    record: Record, answer: str | None, *, evalai: bool = False, **more: Any
) -> dict[str, Any]:
    """A row with the columns of a training file, and `more`, such as `score`. None is an abstention."""
    if evalai:
        return {"question_id": record.question_id, "answer": answer}
    choices = {"choices": list(record.choices)} if record.choices else {}
    asked = {"question_id": record.question_id, "image": str(record.image), "question": record.question}
    return {**asked, "answer": answer, **more, **choices}


def check_prediction_path(path: Path) -> None:
    """Refuse a path that cannot take predictions, before the work of making them."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    check_writable(path)


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{path}: {nearest} is not a folder that can be written to")


def holds_predictions(path: Path) -> bool:
    """Whether the file is still exactly as `write_predictions` left it.

    Its columns cannot tell: a corrected sheet has the same ones, and so has a training file.
    """
    try:
        return _receipt(path).read_text(encoding="ascii") == file_digest(path)
    except (OSError, ValueError):
        return False


def write_predictions(path: Path, rows: Iterable[Mapping[str, object]]) -> int:
    """Write the rows and return their number. The file appears only once it is complete."""
    check_prediction_path(path)
    suffix = path.suffix.lower()
    with atomic_path(path) as temporary:
        rows = _with_images_seen_from(path, rows)
        if suffix in _SHEET_WRITERS:
            count = len(rows := list(rows))
            _SHEET_WRITERS[suffix](temporary, rows)
        else:
            count = _write_json(temporary, rows, lines=suffix == ".jsonl")
        digest = file_digest(temporary)
    with suppress(OSError):  # Without a receipt the file is only safer.
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).write_text(digest, encoding="ascii")
    return count


def check_submission(ids: Sequence[QuestionId], questions: Path) -> None:
    """Refuse what EvalAI would: anything but one integer id for each question of the official file."""
    if (official_split(questions) or "").startswith("test-dev") or "test-dev" in questions.name:
        raise InputError(
            f"{questions}: EvalAI needs answers to all test questions, even for a test-dev score; "
            "use v2_OpenEnded_mscoco_test2015_questions.json"
        )
    for question_id, uses in Counter(ids).items():
        if type(question_id) is not int:
            raise InputError(f"EvalAI needs integer question ids, not {brief(question_id)}")
        if uses > 1:
            raise InputError(f"EvalAI needs one answer a question, but id {question_id} has {uses}")
    rows = read_table(questions, {"question_id": ["question_id"]}, required=["question_id"])
    wanted = [str(question_id) for _, (question_id,) in rows]
    require_same_ids(wanted, list(map(str, ids)), f"EvalAI needs exactly the questions of {questions}")


def _receipt(path: Path) -> Path:
    """Where the digest of what we last wrote to this path is kept."""
    return cache_folder() / "predictions" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _with_images_seen_from(
    path: Path, rows: Iterable[Mapping[str, object]]
) -> Iterator[Mapping[str, object]]:
    spell = cache(_image_speller(path))
    for row in rows:
        yield {**row, "image": spell(image)} if isinstance(image := row.get("image"), str) else row


def _image_speller(path: Path) -> Callable[[str], str]:
    """From a record's image to the path by which a reader of `path` finds it."""
    folder = path.parent.resolve()

    def spell(image: str) -> str:
        # A sheet is for a person to correct, who must be able to open the image.
        if path.suffix.lower() in _SHEET_WRITERS and (content := embedded_bytes(image)):
            image = _unpack(content, folder / f"{path.stem}_images" / image.removeprefix(PREFIX))
        # With a folder in common, the two are likely to be moved together.
        if Path(image).is_absolute() and Path(image).parts[:2] == folder.parts[:2]:
            return Path(os.path.relpath(image, folder)).as_posix()
        return image

    return spell


def _unpack(content: bytes, stem: Path) -> str:
    with Image.open(io.BytesIO(content), formats=FORMATS) as image:
        path = stem.with_suffix(f".{str(image.format).lower()}")
    with atomic_path(path, durable=False) as temporary:
        temporary.write_bytes(content)
    return str(path)


def _write_json(path: Path, rows: Iterable[Mapping[str, object]], *, lines: bool) -> int:
    count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("" if lines else "[")
        for count, row in enumerate(rows, 1):
            text = json.dumps(dict(row), ensure_ascii=False)
            file.write(f"{text}\n" if lines else f"{',' * (count > 1)}\n{text}")
        file.write("" if lines else "\n]\n")
    return count
