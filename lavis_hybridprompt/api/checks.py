"""Checks that need no model, so that a command can make them before it loads one."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lavis_hybridprompt.api.files import Data, PathLike, check_predictions_output, refuse_inputs
from lavis_hybridprompt.data.answers import checked_answers
from lavis_hybridprompt.data.cells import MAX_QUESTION_CHARS, as_prose
from lavis_hybridprompt.data.choices import as_choices
from lavis_hybridprompt.data.predictions import check_submission, check_writable
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

MAX_TOP_K = 100


def checked_questions(questions: Sequence[str]) -> list[str]:
    """Typed questions as the reader of files would return them."""
    texts = [
        as_prose(question, f"text of question {number}", MAX_QUESTION_CHARS)
        for number, question in enumerate(questions, 1)
    ]
    if "" in texts:
        raise InputError(f"Question {texts.index('') + 1} is empty.")
    return texts


def check_top_k(top_k: int) -> None:
    if not 1 <= top_k <= MAX_TOP_K:
        raise InputError(f"top-k must be between 1 and {MAX_TOP_K}, not {top_k}.")


def check_min_score(min_score: float | None) -> None:
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"min-score must be between 0 and 1, not {min_score}.")


def checked_choices(choices: str | Iterable[str] | None) -> tuple[str, ...]:
    """A list, or one text as a `choices` cell would hold it, such as red|blue. None leaves answers open."""
    if choices is None:
        return ()
    listed = filter(None, as_choices(choices)) if isinstance(choices, str) else choices
    return tuple(checked_answers(listed, "choices"))


def check_labelled(splits: Iterable[PathLike | Data | None], options: Sequence[str]) -> None:
    if any("datasets." in option for option in options):
        return  # It may map columns, so the files can be read only with the recipe.
    for split in filter(None, splits):
        Data.of(split).records(need_answers=True)


def check_page_output(output: Path, image: object) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the page's name must end in .html")
    check_writable(output)
    refuse_inputs(output, image if isinstance(image, str | Path) else None)


def records_to_predict(data: Data, output: Path, top_k: int | None, evalai: PathLike | None) -> list[Record]:
    if top_k is not None:
        check_top_k(top_k)
    if evalai and (top_k or output.suffix.lower() != ".json"):
        raise InputError("An EvalAI submission is a .json file without scores.")
    check_predictions_output(output, data.path, data.annotations, evalai)
    records = data.records()
    if evalai:
        check_submission([record.question_id for record in records], Path(evalai))
    return records
