"""The one reader of questions."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, count, product
from pathlib import Path

from lavis_hybridprompt.data.cells import as_id, as_label, as_question, unguarded
from lavis_hybridprompt.data.choices import as_choices, choice_at, settle_choices
from lavis_hybridprompt.data.embedded import EmbeddedImage
from lavis_hybridprompt.data.image_cells import ImageFinder
from lavis_hybridprompt.data.images import SUFFIXES
from lavis_hybridprompt.data.json_rows import KEY_COLUMN
from lavis_hybridprompt.data.layouts import HEADER_NAMES, plain_rows
from lavis_hybridprompt.data.official import Annotation, official_split, read_annotations, sibling_annotations
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.references import as_references
from lavis_hybridprompt.data.tables import (
    MissingColumnError,
    Source,
    fold,
    is_delimited,
    pick_columns,
    read_rows,
    source_name,
    table_in,
)
from lavis_hybridprompt.data.text_files import Faults, NotUtf8Error, Row, brief
from lavis_hybridprompt.errors import InputError, did_you_mean

COLUMNS = {
    "question_id": ("question_id", KEY_COLUMN),
    "image": ("image", "images", "file_name", "image_file_name", "image_path", "image_name", "image_id"),
    "question": ("question",),
    "answer": ("answer", "answers", "direct_answers", "correct_choice_idx", "choice_index"),
    "topic": ("topic",),
    "answer_type": ("answer_type",),
    "choices": ("choices",),
    "choice_index": ("choice_index", "correct_choice_idx"),
}
"""Our columns, and the names under which each is found without being mapped, best first."""


def read_records(
    source: Source,
    *,
    images: Path | None = None,
    columns: Mapping[str, str] | None = None,
    annotations: Path | None = None,
    encoding: str | None = None,
    need_answers: bool = False,
) -> list[Record]:
    """Read and check every row, without opening any image file. Bad rows are reported together.

    `images` is the folder that relative image paths start from; by default, the file's own. `columns` maps
    our column names to the file's, or to "" for none. `annotations` supplies the answers, joined on
    question_id.
    """
    if isinstance(source, str | os.PathLike):
        source = table_in(Path(source)) if Path(source).is_dir() else Path(source)
    file = source if isinstance(source, Path) else None
    home = Path() if file is None else file if file.is_dir() else file.parent
    finder = ImageFinder(images or home, lambda: official_split(file, encoding) if file else None)
    annotation_file = annotations or (sibling_annotations(file) if file else None)
    mapped = columns or {}
    spellings = _spellings(mapped)
    required = ["image", "question", *(["question_id"] if annotations else [])]
    expected = [column for column, name in mapped.items() if name]
    if ignored := [column for column in required if not spellings[column]]:
        raise InputError(f"the {ignored[0]} column is needed, and cannot be ignored")

    name = source_name(source)
    with _naming_the_encoding(), _collection_paused() if file else nullcontext():
        builder = _RecordBuilder(source, finder, need_answers)
        if annotation_file:
            builder.join(annotation_file, encoding, strictly=bool(annotations) or need_answers)
        elif need_answers:
            required.append("answer")
        try:
            with Faults(name) as faults:
                likely = [*HEADER_NAMES, *(spelling for names in spellings.values() for spelling in names)]
                rows = plain_rows(
                    read_rows(source, likely, faults, encoding), faults, spellings["question"][0]
                )
                rows = _below_a_header(rows, name, finder) if is_delimited(source) else rows
                for row, found, cells in pick_columns(rows, name, spellings, required, expected, faults):
                    try:
                        builder.add(row, found, cells)
                    except InputError as error:
                        faults.add(row, error)
                    except RecursionError:
                        faults.add(row, "nested too deeply")
                return builder.finish(faults)
        except MissingColumnError as error:
            official = bool(file and official_split(file, encoding))
            raise InputError(f"{error}. {_remedy(error, spellings, file, official)}") from None


def folder_records(folder: Path, questions: Sequence[str]) -> list[Record]:
    """The same questions about every image in a folder and the folders within it."""
    asked = list(map(as_question, [questions] if isinstance(questions, str) else questions))
    if not asked:
        raise InputError(f"{folder}: give at least one question to ask about its images")
    root, names = folder.resolve(), []
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        shown = (name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith("."))
        names += [Path(parent, name).relative_to(root) for name in shown]
    if not names:
        raise InputError(f"{folder}: {'no images' if root.is_dir() else 'not a folder'}")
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
        for row, (name, question) in enumerate(product(sorted(names), asked), 1)
    ]


class _RecordBuilder:
    def __init__(self, source: Source, finder: ImageFinder, need_answers: bool) -> None:
        self._source, self._delimited = source_name(source), is_delimited(source)
        self._finder, self._need_answers = finder, need_answers
        self._annotated: dict[str, Annotation] = {}
        self._must_be_in: Path | None = None
        self._records: list[Record] = []
        self._row_of_id: dict[str, int] = {}
        self._image_of_id: dict[str, tuple[str, str]] = {}

    def join(self, annotations: Path, encoding: str | None, *, strictly: bool) -> None:
        self._annotated = read_annotations(annotations, encoding)
        self._must_be_in = annotations if strictly else None

    def add(self, row: int, found: Mapping[str, str], cells: Sequence[object]) -> None:
        """`cells` are in the order of COLUMNS, and `found` has the file's name for each."""
        if self._delimited and "'" in "".join(map(str, filter(None, cells))):
            cells = list(map(unguarded, cells))
        id_cell, image_cell, question_cell, answer, topic, answer_type, choices_cell, choice_index = cells
        question = as_question(question_cell)
        question_id = None if id_cell is None else as_id(id_cell, delimited=self._delimited)
        id_text = "" if question_id is None else str(question_id)
        if id_text in self._row_of_id:
            raise InputError(
                f"question_id {brief(question_id)} is also on row {self._row_of_id[id_text]}; "
                "to number the rows instead, add --column question_id="
            )
        if id_text:
            self._row_of_id[id_text] = row

        choices = () if choices_cell is None else as_choices(choices_cell)
        if self._annotated and (annotation := self._annotated.pop(id_text, None)):
            answers, weights, answer_type = (
                annotation.answers,
                annotation.weights,
                annotation.answer_type or answer_type,
            )
        elif self._must_be_in:
            raise InputError(f"question_id {brief(id_text)} is not in {self._must_be_in}")
        elif choices and (chosen := choice_at(choice_index, choices)):
            answers, weights = chosen, ()
        else:
            answers, weights = as_references(answer, plural=found.get("answer", "")[-1:] in ("s", "S"))
        if self._need_answers and not answers:
            raise InputError("the answer is empty")

        # VLMEvalKit stores an image once, and later rows give the id of the row that has it.
        image, image_name = (
            self._image_of_id and self._image_of_id.get(str(image_cell))
        ) or self._finder.find(image_cell)
        if id_text and type(image) is EmbeddedImage and isinstance(image_cell, str):
            self._image_of_id[id_text] = image, image_name
        self._records.append(
            Record(
                len(self._records) + 1 if question_id is None else question_id,
                image,
                question,
                answers,
                None if topic is None else as_label(topic, "topic") or None,
                None if answer_type is None else as_label(answer_type, "answer_type") or None,
                self._source,
                row,
                choices,
                question_id is not None,
                image_name,
                weights,
            )
        )

    def finish(self, faults: Faults) -> list[Record]:
        records, taken = self._records, self._row_of_id
        settle_choices(records, faults)
        if 0 < len(taken) < len(records):
            # A row without an id takes its position, unless another row was given that number.
            spare_ids = (number for number in count(len(records) + 1) if str(number) not in taken)
            for index, record in enumerate(records):
                if not record.has_id and str(record.question_id) in taken:
                    records[index] = replace(record, question_id=next(spare_ids))
        return records


def _spellings(mapped: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    for name in mapped:
        if name not in COLUMNS:
            swapped = f"ours comes first, as in {mapped[name]}={name}" if mapped[name] in COLUMNS else ""
            raise InputError(f"unknown column '{name}'; {swapped or did_you_mean(name, COLUMNS)}")
    spellings: dict[str, tuple[str, ...]] = dict(COLUMNS)
    if "answer" in mapped:
        spellings["choice_index"] = ()
    if fold(mapped.get("answer", "")) == fold("direct_answers"):  # A-OKVQA's other task is open.
        spellings["choices"] = ()
    return spellings | {ours: (theirs,) if theirs else () for ours, theirs in mapped.items()}


def _below_a_header(rows: Iterator[Row], source: str, finder: ImageFinder) -> Iterator[Row]:
    """Mapping the cells of a first row to our columns would lose that row."""
    first = next(rows, None)
    if first is None:
        return rows
    names = first[1]
    ours = {fold(name) for spellings in COLUMNS.values() for name in spellings}
    if ours.isdisjoint(map(fold, names)) and any(
        name.endswith("?") or finder.is_image(name) for name in names
    ):
        raise InputError(
            f"{source}: it starts with data ({', '.join(map(brief, names[:5]))}); add a header: a first row "
            "that names each column, with image, question and answer among the names"
        )
    return chain([first], rows)


def _remedy(
    error: MissingColumnError, spellings: Mapping[str, Sequence[str]], file: Path | None, official: bool
) -> str:
    column = error.column
    if official and column == "answer":
        return "Put the official annotation file beside it, or name that file with --annotations"
    if official and column == "question":
        return "If this is an annotation file, give the questions file instead"
    used = {fold(name) for names in spellings.values() for name in names if name != KEY_COLUMN}
    if used.issuperset(filter(None, map(fold, error.present))):
        return f"Add a column named {column}"
    if file is None:
        return f"Name the right one with Data(rows, columns={{'{column}': NAME}})"
    return f"Name the right one with --column {column}=NAME"


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Records hold no cycles, and looking through them for some takes a fifth of the time."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@contextmanager
def _naming_the_encoding() -> Iterator[None]:
    try:
        yield
    except NotUtf8Error as error:
        raise InputError(
            f"{error}, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
