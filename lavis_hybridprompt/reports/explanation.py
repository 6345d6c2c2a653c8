"""What the model did with one question, as plain data for the explain page."""

from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class AttentionView:
    """Attention weights from, or to, one part of the template. Either list may be empty."""

    title: str
    words: list[float]
    """One weight for each of `Explanation.tokens`."""
    image: list[float]
    """One weight for each of `Explanation.boxes`."""


@dataclass(frozen=True)
class RankedAnswer:
    answer: str
    score: float
    topic: str | None


@dataclass(frozen=True)
class Explanation:
    image: Image.Image
    question: str
    cloze: str
    rule: str
    """The name of the rule that turned the question into the cloze."""
    template: str
    answers: list[RankedAnswer]
    """The model's best answers, best first."""
    topics: dict[str, float]
    """Topic probabilities; empty if the model has no trained topic classifier."""
    filled_topic: str | None
    distribution: list[RankedAnswer]
    """The answer head's probability of each answer in the model's list; empty for an untrained model."""
    tokens: list[str]
    """Word pieces, with slots such as [CLS], [ANS] and [SOFT1]."""
    boxes: list[tuple[float, float, float, float]]
    """Left, top, right and bottom of each ViT patch or detector region, from 0 to 1."""
    attention: list[AttentionView]
    token_attention: list[list[float]]
    """The last layer's weights over `tokens`: rows attend to columns."""
    notes: list[str]
    """Plain statements to show, such as that the model is untrained."""
