"""What `predict` is asked for. It needs no model, so a command refuses bad input before it loads one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lavis_hybridprompt.api.checks import check_min_score, check_top_k, checked_questions
from lavis_hybridprompt.api.files import Data, DataLike, PathLike, check_predictions_output
from lavis_hybridprompt.api.replies import confident
from lavis_hybridprompt.data.predictions import check_submission
from lavis_hybridprompt.data.questions import folder_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.sheets import check_workbook_size
from lavis_hybridprompt.data.tables import METADATA_FILES
from lavis_hybridprompt.errors import InputError

if TYPE_CHECKING:
    from lavis_hybridprompt.answering.mix import Answer


@dataclass(frozen=True)
class PredictionRequest:
    records: Sequence[Record]
    output: Path | None
    top_k: int | None
    """None where no score is wanted, which is quicker."""
    min_score: float | None
    evalai: bool

    @classmethod
    def checked(
        cls,
        data: DataLike,
        output: PathLike | None,
        questions: str | Sequence[str] = (),
        top_k: int | None = None,
        min_score: float | None = None,
        evalai: PathLike | None = None,
    ) -> "PredictionRequest":
        data, path = Data.of(data), None if output is None else Path(output)
        check_min_score(min_score)
        # Scores show whoever corrects a sheet where to look first.
        top_k = 1 if top_k is None and (questions or min_score is not None) else top_k
        if top_k is not None:
            check_top_k(top_k)
        if evalai and (top_k or (path and path.suffix.lower() != ".json")):
            raise InputError("An EvalAI submission is a .json file without scores.")
        if path:
            check_predictions_output(path, data.file, data.annotations, evalai)
        records = _records(data, [questions] if isinstance(questions, str) else questions)
        if path and path.suffix.lower() == ".xlsx":
            check_workbook_size(len(records))
        if evalai:
            check_submission([record.question_id for record in records], Path(evalai))
        return cls(records, path, top_k, min_score, bool(evalai))

    def cells(self, ranked: Sequence["Answer"]) -> dict[str, Any]:
        """An abstention keeps the score that fell short."""
        kept = confident(ranked, self.min_score)
        cells: dict[str, Any] = {"answer": kept[0].answer if kept else None, "score": ranked[0].score}
        return cells if self.top_k == 1 else cells | {"answers": [answer._asdict() for answer in kept]}


def _records(data: Data, questions: Sequence[str]) -> list[Record]:
    folder = data.file
    if questions:
        if folder is None or folder.is_file():
            raise InputError(
                f"--question asks about a folder of images, and {folder or 'a list of rows'} is not one."
            )
        return folder_records(folder, list(dict.fromkeys(checked_questions(questions))))
    if folder and folder.is_dir():
        tables = (f"{within}{name}" for within in ("", "*/") for name in (*METADATA_FILES, "*.parquet"))
        if not any(any(folder.glob(pattern)) for pattern in tables):
            raise InputError(f"{folder} holds no table of questions. Ask about its images with --question.")
    return data.records()
