"""Re-ranking close answers: each fills the cloze, and the pretrained model says whether that is true.

The constants are part of the saved format: trained models depend on them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lavis_hybridprompt.answering.pools import Pool
from lavis_hybridprompt.answering.pretrained import Pretrained, States
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.text import answer_key

TERM = "verification"
_MARGIN = 1.5 / 0.35
"""In units of the term's weight. An answer that is further behind the best hardly ever wins."""


def verify(
    model: Pretrained, questions: Questions, pools: Sequence[Pool], weights: Mapping[str, float], most: int
) -> None:
    """Add the term to each pool. Scores only rise, so the answers that were not checked stay behind."""
    close = [_close(pool, weights, most, model.backbone.tokenizer.can_write) for pool in pools]
    checks = [
        (image, f"is it true that {to_cloze(text).filled(pool.answers[place])}?")
        for image, text, pool, places in zip(questions.images, questions.texts, pools, close, strict=True)
        for place in places
    ]
    odds = np.empty(0)
    if checks:
        images, texts = zip(*checks, strict=True)
        features = States(model, replace(questions, images=images, texts=texts)).features
        yes, no = model.first_tokens(features, ("yes", "no")).T
        odds = (yes - no).cpu().numpy()
    for pool, places in zip(pools, close, strict=True):
        own, odds = np.split(odds, [len(places)])
        pool.scores[TERM] = np.zeros(len(pool.answers))
        pool.scores[TERM][places] = own - own.min(initial=np.inf)


def _close(
    pool: Pool, weights: Mapping[str, float], most: int, can_write: Callable[[str], bool]
) -> list[int]:
    totals = pool.totals(weights)[: pool.size]
    best = np.argsort(-totals, kind="stable")[:most].tolist()
    close = [place for place in best if totals[place] >= totals[best[0]] - _MARGIN * weights[TERM]]
    # To check a yes or a no would only be to ask the question again.
    polar = any(answer_key(pool.answers[place]) in ("yes", "no") for place in close)
    readable = all(can_write(pool.answers[place]) for place in close)
    return close if len(close) > 1 and readable and not polar else []
