"""Re-ranking close answers: each fills the cloze, and the pretrained model says whether that is true.

The constants are part of the saved format: trained models depend on them.
"""

from collections.abc import Callable, Sequence
from itertools import islice

from torch import Tensor

from lavis_hybridprompt.answering.search import Found
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.text import answer_key

_WEIGHT = 0.35
_MARGIN = 1.5
"""An answer that is further behind the best hardly ever wins, so it is not worth checking."""


def verify(
    questions: Questions,
    most: int,
    odds_of_yes: Callable[[Questions], Tensor],
    found: list[list[Found]],
    answers: Sequence[str],
) -> list[list[Found]]:
    """Scores only rise, so the answers that were not checked stay behind, however many are wanted."""
    close = [_close(row[:most], answers) for row in found]
    checks = [
        (image, f"is it true that {to_cloze(text).filled(answers[entry.answer])}?")
        for image, text, row in zip(questions.images, questions.texts, close, strict=True)
        for entry in row
    ]
    if not checks:
        return found
    images, texts = zip(*checks, strict=True)
    support = iter((_WEIGHT * odds_of_yes(Questions(questions.visuals, images, texts))).tolist())

    ranked = []
    for row, checked in zip(found, close, strict=True):
        gains = list(islice(support, len(checked)))
        raised = [e._replace(score=e.score + g - min(gains)) for e, g in zip(checked, gains, strict=True)]
        ranked.append(sorted(raised, key=lambda entry: -entry.score) + row[len(checked) :])
    return ranked


def _close(best: Sequence[Found], answers: Sequence[str]) -> list[Found]:
    close = [entry for entry in best if entry.score >= best[0].score - _MARGIN]
    # To check a yes or a no would only be to ask the question again.
    polar = any(answer_key(answers[entry.answer]) in ("yes", "no") for entry in close)
    return [] if polar or len(close) < 2 else close
