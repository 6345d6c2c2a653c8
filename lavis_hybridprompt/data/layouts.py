"""Other tools' layouts. Each adapter turns one of their rows into plain rows, one for each question."""

import re
from collections.abc import Callable, Iterable, Iterator
from string import ascii_lowercase
from typing import Any

from lavis_hybridprompt.data.cells import as_text
from lavis_hybridprompt.data.image_cells import is_base64_image
from lavis_hybridprompt.data.json_rows import KEY_COLUMN, rows_of_columns
from lavis_hybridprompt.data.printed import unprinted
from lavis_hybridprompt.data.tables import fold
from lavis_hybridprompt.data.text_files import Faults, Row, brief
from lavis_hybridprompt.errors import InputError

Fields = dict[str, Any]
"""A row by column names, in lower case."""
Adapter = Callable[[Fields], Iterable[Fields]]

_CHATS = ("conversations", "conversation", "messages")
_PAIRS = ("qas", "qa_pairs", "qa", "texts", "questions")
_ASKING, _ANSWERING = ("human", "user"), ("gpt", "assistant", "model", "bot")
_IMAGE_TAG = re.compile(r"(?:Picture \d+: *)?<img>([^<]*)</img>|<image>")
_NUMBERED_QUESTION = re.compile(r"(?:q|question_?)(\d+)")
_OPTION = re.compile(r"(?:(?:option|choice)[ _]?)?([a-z])")

HEADER_NAMES = (*_CHATS, *_PAIRS, "q1", "answer1")


def _chat(first: Fields) -> Adapter | None:
    """LLaVA's and ShareGPT's conversations, and chat messages."""
    column = next((name for name in _CHATS if name in first), None)
    if "question" in first or not column:
        return None

    def adapt(row: Fields) -> Iterator[Fields]:
        pairs: list[Fields] = []
        images: list[object] = []
        for turn in _objects(row.pop(column), column):
            role = as_text(turn.get("from", turn.get("role")), "role").lower()
            text = _turn_text(turn.get("value", turn.get("content")), images)
            if role in _ASKING:
                pairs += [{"question": text, "answer": None}] if text else []
            elif role in _ANSWERING:
                if not pairs or pairs[-1]["answer"] is not None:
                    raise InputError(f"the reply {brief(text)} follows no question")
                pairs[-1]["answer"] = text
            elif role != "system":
                raise InputError(f"a turn has the role {brief(role)}, not user, assistant or system")
        if images:
            row["image"] = images
        if len(pairs) == 1 and pairs[0]["answer"] is None:
            del pairs[0]["answer"]  # The row may have a column for it.
        return _each(row, pairs)

    return adapt


def _turn_text(content: object, images: list[object]) -> str:
    """Any images that the turn holds go to `images`."""
    if not isinstance(content, list):
        text = as_text(content, "turn", 1 << 20)
        images += filter(None, _IMAGE_TAG.findall(text))
        return _IMAGE_TAG.sub("", text).strip()
    texts = []
    for part in _objects(content, "content"):
        texts.append(_turn_text(part.get("text"), images))
        images += [part[key] for key in ("image", "image_url", "url", "path") if part.get(key) is not None]
    return "\n".join(filter(None, texts))


def _nested_pairs(first: Fields) -> Adapter | None:
    """An image with a list of its questions, as in Visual Genome and The Cauldron."""
    column = next((name for name in _PAIRS if str(first.get(name)).startswith("[")), None)
    if "question" in first or not column:
        return None
    names = {"user": "question", "assistant": "answer", "qa_id": "question_id"}

    def adapt(row: Fields) -> Iterator[Fields]:
        entries = _listed(row.pop(column), column)
        if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
            answers = _listed(row.pop("answers", None), "answers") or [None] * len(entries)
            if not isinstance(answers, list) or len(answers) != len(entries):
                raise InputError(f"{len(entries):,} questions need a list of as many answers")
            return _each(row, [{"question": q, "answer": a} for q, a in zip(entries, answers, strict=True)])
        pairs = _objects(entries, column)
        return _each(row, [{names.get(key, key): cell for key, cell in pair.items()} for pair in pairs])

    return adapt


def _label_studio(first: Fields) -> Adapter | None:
    """Its JSON export: a task's data, and each annotator's results."""
    if not isinstance(first.get("data"), tuple) or "question" in first:
        return None

    def adapt(task: Fields) -> Iterator[Fields]:
        [data] = _objects([task["data"]], "data")
        asked = {
            name: cell
            for name, cell in data.items()
            if name == "question" or _NUMBERED_QUESTION.fullmatch(name)
        }
        given: list[tuple[str, str, list[str]]] = []
        for annotation in _objects(task.get("annotations") or [], "annotations"):
            for result in _objects(
                [] if annotation.get("was_cancelled") else annotation.get("result") or [], "result"
            ):
                [value] = _objects([result.get("value") or ()], "value")
                name, target = (str(result.get(key)).lower() for key in ("from_name", "to_name"))
                texts = (
                    value.get("text")
                    if result.get("type") == "textarea"
                    else value.get("choices", value.get("number"))
                )
                texts = [as_text(text, "answer") for text in (texts if isinstance(texts, list) else [texts])]
                if name == "question":  # The annotator wrote it.
                    if asked.setdefault(name, texts[0] if texts else "") not in texts or len(texts) > 1:
                        raise InputError(
                            "annotators wrote several questions, and their answers cannot be paired"
                        )
                elif any(texts):
                    given.append((name, target, [", ".join(texts)] if "choices" in value else texts))
        if not asked:  # Its name is not one of ours, and --column will give it.
            return iter([data | {"answer": _task_answers(given, None)}])
        if len(asked) > 1:  # Mapping one of them would pair it with the others' answers.
            data = {name: cell for name, cell in data.items() if name not in asked}
        pairs = [
            {"question": question, "answer": _task_answers(given, name if len(asked) > 1 else None)}
            for name, question in asked.items()
            if question or len(asked) == 1
        ]
        return _each(
            data, [pair if pair["answer"] else pair | {"answer": data.get("answer")} for pair in pairs]
        )

    return adapt


def _task_answers(given: list[tuple[str, str, list[str]]], question: str | None) -> list[str]:
    """`given` has each result's control, target and texts."""
    own = [(name, texts) for name, target, texts in given if question in (None, target)]
    own = [(name, texts) for name, texts in own if name.startswith("answer")] or own
    if len(controls := sorted({name for name, _ in own})) > 1:
        raise InputError(f"any of {brief(controls)} may hold the answer; name that control 'answer'")
    return [text for _, texts in own for text in texts]


def _numbered_pairs(first: Fields) -> Adapter | None:
    """Columns q1, answer1, q2, answer2, as in Label Studio's CSV and JSON-MIN exports."""
    numbers = {name: match[1] for name in first if (match := _NUMBERED_QUESTION.fullmatch(name))}
    if "question" in first or not numbers:
        return None

    def answer(row: Fields, number: str) -> object:
        return next((row[name + number] for name in ("answer", "answer_", "a") if name + number in row), None)

    return lambda row: _each(
        row,
        [
            {"question": row[name], "answer": answer(row, number)}
            for name, number in numbers.items()
            if row[name]
        ],
    )


def _vlmevalkit(first: Fields) -> Adapter | None:
    """An `index`, with images in base64 or choices in the columns A, B, C and so on."""
    letters = {match[1]: name for name in first if (match := _OPTION.fullmatch(name))}
    count = next((place for place, letter in enumerate(ascii_lowercase) if letter not in letters), 26)
    lettered = "choices" not in first and count >= (
        2 if "index" in first or len(letters.get("a", "")) > 1 else 3
    )
    if not (lettered or ("index" in first and is_base64_image(first.get("image")))):
        return None
    options = {letter: letters[letter] for letter in ascii_lowercase[:count]} if lettered else {}

    def adapt(row: Fields) -> Iterator[Fields]:
        if "index" in row and "questionid" not in map(fold, row):
            row["question_id"] = row["index"]
        if options:
            row["choices"] = [row[name] for name in options.values()]
            if (letter := as_text(row.get("answer"), "answer").strip().lower()) in options:
                row["answer"] = [row[options[letter]] or row["answer"]]
        yield row

    return adapt


LAYOUTS = (_label_studio, _chat, _nested_pairs, _numbered_pairs, _vlmevalkit)
"""Each sees the first row that has some set of columns, and returns its adapter if the layout is its own."""


def plain_rows(rows: Iterable[Row], faults: Faults, question_column: str) -> Iterator[Row]:
    """A row that has the `question_column` holds one question, whatever else is in it."""
    adapters: dict[tuple[str, ...], Adapter | None] = {}
    for row in rows:
        number, names, values = row
        if names not in adapters:
            first = _fields(zip(names, values, strict=True))
            if fold(question_column) in map(fold, names):
                first.setdefault("question", None)
            adapters[names] = next(filter(None, (layout(first) for layout in LAYOUTS)), None)
        if (adapt := adapters[names]) is None:
            yield row
            continue
        try:
            if len(set(filter(None, map(fold, names)))) < len(list(filter(None, map(fold, names)))):
                raise InputError("two columns have the same name; rename or remove one")
            adapted = list(adapt(_fields(zip(names, values, strict=True))))
        except InputError as error:
            faults.add(number, error)
        else:
            yield from ((number, tuple(fields), tuple(fields.values())) for fields in adapted)


def _fields(members: Iterable[tuple[str, object]]) -> Fields:
    return {name.strip().lower(): value for name, value in members}


def _listed(value: object, what: str) -> object:
    return unprinted(value, what) if isinstance(value, str) else value


def _objects(value: object, what: str) -> list[Fields]:
    entries = _listed(value, what)
    if isinstance(entries, tuple) and entries and all(isinstance(cells, list) for _, cells in entries):
        entries = list(rows_of_columns(entries, what))  # `datasets` stores a list of objects so.
    if not isinstance(entries, list) or not all(isinstance(entry, tuple) for entry in entries):
        raise InputError(f"'{what}' must be a list of objects")
    return list(map(_fields, entries))


def _each(row: Fields, pairs: list[Fields]) -> Iterator[Fields]:
    """The row's own id cannot serve several questions, so they become 7-1, 7-2 and so on."""
    if not pairs:
        raise InputError("the row holds no question")
    ids = [name for name in row if fold(name) in ("questionid", KEY_COLUMN) and row[name] not in (None, "")]
    for number, pair in enumerate(pairs, 1):
        numbered = {name: f"{as_text(row[name], name)}-{number}" for name in ids if len(pairs) > 1}
        yield row | numbered | pair
