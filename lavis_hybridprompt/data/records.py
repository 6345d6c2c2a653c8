"""One question about one image, as every reader returns it."""

from dataclasses import dataclass

QuestionId = int | str


@dataclass(frozen=True, slots=True)
class Record:
    question_id: QuestionId
    image: str
    """An absolute path."""
    question: str
    answers: tuple[str, ...] = ()
    """One for each annotator, repeats kept; empty if the file has none."""
    topic: str | None = None
    answer_type: str | None = None
    source: str = ""
    """The file that the row came from."""
    row: int = 0
    """Counted from 1, as an editor or spreadsheet shows it."""

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.row}"
