"""One question about one image, as every reader returns it."""

from dataclasses import dataclass

QuestionId = int | str
Weights = tuple[tuple[str, float], ...]


@dataclass(frozen=True, slots=True)
class Record:
    question_id: QuestionId
    image: str
    """An absolute path, or the name of an embedded image. `load_image` and `file_digest` take either."""
    question: str
    answers: tuple[str, ...] = ()
    """One for each annotator, repeats kept; empty if the file has none."""
    topic: str | None = None
    answer_type: str | None = None
    source: str = ""
    """The file that the row came from."""
    row: int = 0
    """Counted from 1, as an editor or spreadsheet shows it."""
    choices: tuple[str, ...] = ()
    """The only answers that this question allows; empty if it is open."""
    has_id: bool = True
    """False where the file gave no id, and we numbered the row."""
    image_name: str = ""
    """The image as the file spells it."""
    weights: Weights = ()
    """Where the file weighs its answers: each one, with the score from 0 to 1 that predicting it earns."""

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.row}"
