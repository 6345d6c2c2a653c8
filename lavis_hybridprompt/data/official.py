"""The conventions of the official VQA v2 question and annotation files."""

import re
from pathlib import Path
from typing import NamedTuple

from lavis_hybridprompt.data.cells import as_id, as_label
from lavis_hybridprompt.data.json_rows import read_json_member
from lavis_hybridprompt.data.records import Weights
from lavis_hybridprompt.data.references import as_references
from lavis_hybridprompt.data.tables import is_delimited, read_table
from lavis_hybridprompt.data.text_files import Faults, brief
from lavis_hybridprompt.errors import InputError

_COCO_SPLIT = re.compile(r"(train|val|test)2014|test(-dev)?2015")
_QUESTIONS_NAME = re.compile(r"(v2_|)OpenEnded_(.+)_questions\.json")


class Annotation(NamedTuple):
    answers: tuple[str, ...]
    weights: Weights
    answer_type: str


def official_split(path: Path, encoding: str | None = None) -> str | None:
    """The split that an official file declares, such as val2014. None for any other file."""
    split = read_json_member(path, "data_subtype", encoding) if path.suffix.lower() == ".json" else None
    return split if isinstance(split, str) and _COCO_SPLIT.fullmatch(split) else None


def coco_image(split: str, image_id: int) -> str:
    folder = split.replace("test-dev", "test")
    return f"{folder}/COCO_{folder}_{image_id:012d}.jpg"


def sibling_annotations(questions: Path) -> Path | None:
    """The annotation file beside an official questions file, if it is there."""
    name = _QUESTIONS_NAME.fullmatch(questions.name)
    if not name:
        return None
    sibling = questions.with_name(f"{name[1]}{name[2]}_annotations.json")
    return sibling if sibling.is_file() else None


def read_annotations(path: Path, encoding: str | None = None) -> dict[str, Annotation]:
    """Keyed by the text of the question's id."""
    columns = {"question_id": ["question_id"], "answer": ["answers", "answer"], "type": ["answer_type"]}
    delimited = is_delimited(path)
    annotations: dict[str, Annotation] = {}
    rows = read_table(path, columns, ("question_id", "answer"), encoding=encoding)
    with Faults(path) as faults:
        for row, (id_cell, answers, answer_type) in rows:
            try:
                question_id = as_id(id_cell, delimited=delimited)
                if question_id is None:
                    raise InputError("the question_id is empty")
                if str(question_id) in annotations:
                    raise InputError(f"question_id {brief(question_id)} is annotated twice")
                annotations[str(question_id)] = Annotation(
                    *as_references(answers, plural=True), as_label(answer_type, "answer_type")
                )
            except InputError as error:
                faults.add(row, error)
    return annotations
