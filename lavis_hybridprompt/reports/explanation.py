"""What the model did with one question, as plain data for the explain page."""

from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class AttentionView:
    """Attention weights from, or to, one part of the template. Either list may be empty."""

    title: str
    words: list[float]
    """One weight for each of `TemplateView.tokens`."""
    image: list[float]
    """One weight for each of `TemplateView.boxes`."""


@dataclass(frozen=True)
class RankedAnswer:
    answer: str
    score: float
    topic: str | None


@dataclass(frozen=True)
class Candidate:
    answer: str
    log_score: float
    share: float
    """Among all the candidates, by this score alone."""


@dataclass(frozen=True)
class ExpertView:
    """One term of the weighted sum that ranks the candidates."""

    title: str
    weight: float
    candidates: list[Candidate]
    """Its own best first; empty if it took no part."""
    note: str = ""


@dataclass(frozen=True)
class TrainingRow:
    answer: str
    question: str | None = None
    """A model folder holds no question or image; only its run knows them."""
    image: Image.Image | None = None


@dataclass(frozen=True)
class Neighbour:
    likeness: float
    row: TrainingRow


@dataclass(frozen=True)
class TemplateView:
    """How a model read the paper's template."""

    cloze: str
    rule: str
    """The name of the rule that turned the question into the cloze."""
    text: str
    answer_without: str | None
    """The best answer with the template left out; None if only the template can answer."""
    topics: dict[str, float]
    """Topic probabilities; empty if the model has no topic classifier."""
    filled_topic: str | None
    distribution: list[RankedAnswer]
    """The answer head's probability of each answer in the model's list."""
    tokens: list[str]
    """Word pieces, with slots such as [CLS], [ANS] and [SOFT1]."""
    boxes: list[tuple[float, float, float, float]]
    """Left, top, right and bottom of each ViT patch or detector region, from 0 to 1."""
    attention: list[AttentionView]
    token_attention: list[list[float]]
    """The last layer's weights over `tokens`: rows attend to columns."""


@dataclass(frozen=True)
class Explanation:
    image: Image.Image
    question: str
    answers: list[tuple[str, float]]
    """The model's best answers with their scores, best first."""
    experts: list[ExpertView]
    neighbours: list[Neighbour]
    """The training rows that are most like the question, the nearest first."""
    template: TemplateView | None
    notes: list[str]
    """Plain statements to show, such as that the model is untrained."""
