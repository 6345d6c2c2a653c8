"""What is told of a model's ranked answers, alike by the commands, the Python interface and the server."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lavis_hybridprompt.answering.mix import Answer


def reaches(score: float | None, min_score: float | None) -> bool:
    return (score or 0) >= (min_score or 0)


def confident(ranked: Sequence["Answer"], min_score: float | None) -> list["Answer"]:
    """Those of one question's answers that reach `min_score`. With none left, the model abstains."""
    return [answer for answer in ranked if reaches(answer.score, min_score)]


def ask_reply(questions: Sequence[str], ranked: Sequence[Sequence["Answer"]]) -> list[dict[str, Any]]:
    """What `ask --json` prints."""
    return [
        {"question": question, "answers": [answer._asdict() for answer in answers]}
        for question, answers in zip(questions, ranked, strict=True)
    ]
