"""The one reader of question files."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count, product
from pathlib import Path

from lavis_hybridprompt.data.cells import MAX_QUESTION_CHARS, as_answers, as_id, as_label, as_prose, as_text
from lavis_hybridprompt.data.images import SUFFIXES
from lavis_hybridprompt.data.official import coco_image, official_split, read_annotations, sibling_annotations
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.tables import MissingColumnError, is_delimited, read_table
from lavis_hybridprompt.data.text_files import brief, row_error
from lavis_hybridprompt.errors import InputError, did_you_mean

COLUMNS = {
    "question_id": ("question_id",),
    "image": ("image",),
    "question": ("question",),
    "answer": ("answer", "answers"),
    "topic": ("topic",),
    "answer_type": ("answer_type",),
}
"""Our columns, and the names under which each is found without being mapped."""


def read_records(
    path: Path,
    *,
    images: Path | None = None,
    columns: Mapping[str, str] | None = None,
    annotations: Path | None = None,
    encoding: str | None = None,
    need_answers: bool = False,
) -> list[Record]:
    """Read and check every row, without opening any image.

    `images` is the folder that relative image paths start from; by default, the file's own. `columns` maps
    our column names to the file's. `annotations` supplies the answers, joined on question_id.
    """
    columns = columns or {}
    for name in columns:
        if name not in COLUMNS:
            raise InputError(f"unknown column '{name}'; {did_you_mean(name, COLUMNS)}")
    split = None if "image" in columns else official_split(path)
    locate_image = _image_locator(images or path.parent, split)
    annotation_file = annotations or sibling_annotations(path)
    annotated = read_annotations(annotation_file) if annotation_file else {}

    required = ["image", "question"]
    if annotations:
        required.append("question_id")
    if need_answers and not annotation_file:
        required.append("answer")

    source, delimited = str(path), is_delimited(path)
    records: list[Record] = []
    row_of_id: dict[str, int] = {}
    unnumbered = []
    for row, cells in _read_columns(path, columns, required, official=split is not None):
        id_cell, image, question_cell, answer, topic, answer_type = cells
        try:
            question = as_prose(question_cell, "question", MAX_QUESTION_CHARS)
            if not question:
                raise InputError("the question is empty")
            question_id = as_id(id_cell, delimited=delimited)
            id_text = "" if question_id is None else str(question_id)
            if question_id is None:
                question_id = len(records) + 1
                unnumbered.append(len(records))
            elif row_of_id.setdefault(id_text, row) != row:
                raise InputError(f"question_id {brief(question_id)} is also on row {row_of_id[id_text]}")

            if annotation := annotated.pop(id_text, None):
                answers, answer_type = annotation.answers, annotation.answer_type or answer_type
            elif annotations or (annotation_file and need_answers):
                raise InputError(f"question_id {brief(id_text)} is not in {annotation_file}")
            else:
                answers = as_answers(answer, delimited=delimited)
            if need_answers and not answers:
                raise InputError("the answer is empty")

            records.append(
                Record(
                    question_id,
                    locate_image(as_text(image, "image")),
                    question,
                    answers,
                    as_label(topic, "topic") or None,
                    as_label(answer_type, "answer_type") or None,
                    source,
                    row,
                    has_id=bool(id_text),
                    image_name=as_text(image, "image").strip(),
                )
            )
        except InputError as error:
            raise row_error(path, row, error) from None

    # A row without an id takes its position, unless another row was given that number.
    spare_ids = (number for number in count(len(records) + 1) if str(number) not in row_of_id)
    for index in unnumbered:
        if str(index + 1) in row_of_id:
            records[index] = replace(records[index], question_id=next(spare_ids))
    return records


def folder_records(folder: Path, questions: Sequence[str]) -> list[Record]:
    """The same questions about every image in a folder and the folders within it."""
    asked = [as_prose(question, "question", MAX_QUESTION_CHARS) for question in questions]
    if not (asked and all(asked)):
        raise InputError("the question is empty")
    root = folder.resolve()
    names = sorted(path.relative_to(root) for path in root.rglob("*") if path.suffix.lower() in SUFFIXES)
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if not names:
        raise InputError(f"{folder}: no images")
    return [
        Record(
            row,
            str(root / name),
            question,
            source=str(folder),
            row=row,
            has_id=False,
            image_name=name.as_posix(),
        )
        for row, (name, question) in enumerate(product(names, asked), 1)
    ]


def _read_columns(
    path: Path, mapped: Mapping[str, str], required: list[str], *, official: bool
) -> Iterator[tuple[int, list[object]]]:
    names: dict[str, tuple[str, ...]] = {**COLUMNS, **{ours: (theirs,) for ours, theirs in mapped.items()}}
    if official:
        names["image"] = ("image_id",)
    try:
        yield from read_table(path, names, required, expected=mapped)
    except MissingColumnError as error:
        if official and error.column == "answer":
            remedy = "Put the official annotation file beside it, or name that file with --annotations"
        elif official and error.column == "question":
            remedy = "If this is an annotation file, give the questions file instead"
        else:
            remedy = f"Name the right one with --column {error.column}=NAME"
        raise InputError(f"{error}. {remedy}") from None


def _image_locator(folder: Path, split: str | None) -> Callable[[str], str]:
    """A function from an image cell to an absolute path. In an official file, the cell is COCO's id."""
    root = str(folder.resolve())

    @cache
    def locate(cell: str) -> str:
        name = cell.strip()
        if not name:
            raise InputError("the image is empty")
        if "://" in name:
            raise InputError(f"the image {brief(name)} is a URL; download it and give its path")
        name = coco_image(split, name) if split else name.replace("\\", "/")
        return os.path.normpath(os.path.join(root, name))  # noqa: PTH118  (pathlib is several times slower)

    return locate
