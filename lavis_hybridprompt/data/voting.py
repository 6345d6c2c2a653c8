"""An ensemble of prediction files."""

from collections.abc import Sequence
from pathlib import Path

from lavis_hybridprompt.data.answers import commonest_answer
from lavis_hybridprompt.data.predictions import answers_in_order, read_predictions
from lavis_hybridprompt.errors import InputError


def vote(paths: Sequence[Path]) -> list[dict[str, object]]:
    """Each question's majority answer, in the first file's order. Ties go to the earliest file."""
    if not paths:
        raise InputError("a vote needs at least one prediction file")
    first = read_predictions(paths[0])
    ids = list(first)
    ballots = [list(first.values())]
    for path in paths[1:]:
        ballots.append(answers_in_order(ids, read_predictions(path), f"{path} does not match {paths[0]}"))
    return [
        {"question_id": question_id, "answer": commonest_answer(answers)}
        for question_id, *answers in zip(ids, *ballots, strict=True)
    ]
