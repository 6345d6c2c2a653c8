"""Checks that need no model, so that a command can make them before it loads one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lavis_hybridprompt.api.files import Data, DataLike, refuse_inputs
from lavis_hybridprompt.data.answers import checked_answers
from lavis_hybridprompt.data.cells import MAX_QUESTION_CHARS, as_prose, as_question
from lavis_hybridprompt.data.choices import as_choices
from lavis_hybridprompt.data.predictions import check_writable
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import choose_metric

MAX_TOP_K = 100


def checked_questions(questions: Sequence[str]) -> list[str]:
    """Typed questions as the reader of files would return them."""
    texts = [
        as_prose(question, f"text of question {number}", MAX_QUESTION_CHARS)
        for number, question in enumerate(questions, 1)
    ]
    if "" in texts:
        raise InputError(f"Question {texts.index('') + 1} is empty.")
    return list(map(as_question, texts))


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


def checked_splits(
    given: Mapping[str, DataLike | None], metric: str | None, options: Sequence[str]
) -> dict[str, Data]:
    """Those that are given. The last is the one that is scored, or that validation is held out of."""
    splits = {name: Data.of(rows) for name, rows in given.items() if rows is not None}
    # Such an option may map columns, so the files can be read only with the recipe.
    if not any("datasets." in option for option in options):
        *_, scored = (split.records(need_answers=True) for split in splits.values())
        if metric is not None:
            choose_metric(scored, metric)
    return splits


def check_page_output(output: Path, image: object = None) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: the page's name must end in .html")
    check_writable(output)
    refuse_inputs(output, image if isinstance(image, str | Path) else None)
