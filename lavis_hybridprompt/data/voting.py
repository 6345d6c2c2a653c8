"""An ensemble of prediction files."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lavis_hybridprompt.data.answers import commonest_answer
from lavis_hybridprompt.data.prediction_joins import match_predictions
from lavis_hybridprompt.data.prediction_rows import Predictions, read_predictions
from lavis_hybridprompt.data.predictions import prediction_row
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError


def vote(paths: Sequence[Path]) -> list[dict[str, object]]:
    """Each question's majority answer, in the first file's order. Ties go to the earliest file, and a file
    that abstains has no vote."""
    if not paths:
        raise InputError("a vote needs at least one prediction file")
    files = list(map(read_predictions, paths))
    described = [all(row.image and row.question for row in file.rows) for file in files]
    # The ids may be only row numbers, so the image and question come first where every file has them.
    lead = files[described.index(True)] if any(described) else files[0]
    questions = _questions(lead, has_id=not all(described))
    ballots = [match_predictions(questions, file) for file in files]
    rows = []
    for question, *cast in sorted(zip(questions, *ballots, strict=True), key=lambda row: row[1].row):
        answers = [prediction.answer for prediction in cast if prediction.answer is not None]
        winner = commonest_answer(answers) if answers else None
        rows.append(prediction_row(question, winner, evalai=not any(described)))
    return rows


def _questions(predictions: Predictions, *, has_id: bool) -> list[Record]:
    @cache
    def locate(name: str) -> str:
        path = predictions.image_path(name)
        return path if Path(path).is_file() else name

    return [
        Record(
            number if row.question_id is None else row.question_id,
            locate(row.image),
            row.question,
            source=predictions.name,
            row=row.row,
            has_id=has_id and row.question_id is not None,
            image_name=row.image,
        )
        for number, row in enumerate(predictions.rows, 1)
    ]
