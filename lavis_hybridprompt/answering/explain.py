"""What HybridPrompt did with one question, as data for the explain page."""

from collections import defaultdict
from itertools import product

import torch
from PIL import Image
from torch import Tensor

from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.reports.explanation import AttentionView, Explanation, RankedAnswer

_SHOWN, _POOL_WITHOUT_HEADS = 5, 30
_UNTRAINED = "This model is untrained: it answers as BLIP does, and the template does not affect the answer."
_NO_TEMPLATE = "This model was trained without the template, which therefore does not affect the answer."
_FROM_BEST = "The topics and the distribution are those of its {} best answers."


@torch.no_grad()
def explain(
    model: HybridPrompt, image: Image.Image, visual: Visual, question: str, candidates: list[str] | None
) -> Explanation:
    questions, vocabulary = Questions([visual], [0], [question]), model.vocabulary

    def with_topic(answer: str, score: float) -> RankedAnswer:
        place = vocabulary.place(answer)
        topic = Topics.builtin().label(question, answer) if place is None else vocabulary.answer_topics[place]
        return RankedAnswer(answer, score, topic)

    best = [
        with_topic(*a)
        for a in model.rank(questions, _SHOWN if model.amc else _POOL_WITHOUT_HEADS, candidates)[0]
    ]
    topics: dict[str, float] = defaultdict(float)
    if not model.amc:
        for answer in best:
            topics[str(answer.topic)] += answer.score / sum(other.score for other in best)
    elif model.atc:
        topics.update(
            zip(
                vocabulary.library.topics,
                model.classify_topics(questions)[0].softmax(0).tolist(),
                strict=True,
            )
        )
    known = [topic for topic in topics if topic in vocabulary.library.samples]  # a new answer's may not be
    filling = vocabulary.library.fixed(max(known, key=topics.__getitem__)) if known else None

    templates = model.fill(questions, [[filling]])
    hidden = model.read(questions, templates, record=True)
    distribution = best
    if model.amc:
        shares = model.head_scores(hidden, templates)[0, 0].exp().tolist()
        distribution = [with_topic(*pair) for pair in zip(vocabulary.answers, shares, strict=True)]

    assert hidden.attention is not None
    template = templates[0][0]
    tokens, own = model.prompts.tokens(template.ids), slice(-len(template.ids), None)
    words, regions = hidden.attention[0][own, own], hidden.attention[1][own]
    views = [AttentionView("From [ANS]", words[template.ans].tolist(), regions[template.ans].tolist())]
    if soft := [place for place, token in enumerate(tokens) if token.startswith("[SOFT")]:
        title = "To the soft prompts from each word, and from them to the image"
        views.append(AttentionView(title, words[:, soft].sum(1).tolist(), regions[soft].mean(0).tolist()))

    cloze, unread = to_cloze(question), _UNTRAINED if model.settings.template else _NO_TEMPLATE
    return Explanation(
        image=image,
        question=question,
        cloze=cloze.text,
        rule=cloze.rule,
        template=" ".join(str(piece) for piece in model.prompts.pieces(question, filling) if piece),
        answers=best[:_SHOWN],
        topics=dict(topics),
        filled_topic=filling.topic if filling else None,
        distribution=distribution,
        tokens=tokens,
        boxes=_boxes(visual.boxes, regions.shape[1]),
        attention=views,
        token_attention=words.tolist(),
        notes=[] if model.amc else [f"{unread} {_FROM_BEST.format(len(best))}"],
    )


def _boxes(corners: Tensor | None, count: int) -> list[tuple[float, float, float, float]]:
    if corners is not None:
        return [(x1, y1, x2, y2) for x1, y1, x2, y2 in corners[:count].tolist()]
    side = round(count**0.5)
    return [(x / side, y / side, (x + 1) / side, (y + 1) / side) for y, x in product(range(side), repeat=2)]
