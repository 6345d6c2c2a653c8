"""What a model did with one question, as data for the explain page."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress, islice, product

import numpy as np
import torch
from PIL import Image
from scipy.special import softmax
from torch import Tensor

from lavis_hybridprompt.answering import verification
from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.answering.experts import FALLBACK, PRETRAINED, PROBE
from lavis_hybridprompt.answering.mix import Mix
from lavis_hybridprompt.answering.pools import OUTSIDE, Pool
from lavis_hybridprompt.answering.pretrained import States
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt, slot_states
from lavis_hybridprompt.models.smolvlm import SmolVLM
from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.reports.explanation import (
    AttentionView,
    Candidate,
    ExpertView,
    Explanation,
    Neighbour,
    RankedAnswer,
    TemplateView,
    TrainingRow,
)

Recall = Callable[[int], TrainingRow | None]
"""Finds a training row by its key in the probe."""

_ANSWERS, _NEIGHBOURS = 5, 4
_TITLES = {
    PRETRAINED: "Pretrained BLIP",
    "blip": "BLIP",
    "smolvlm": "SmolVLM",
    "decoder": "BLIP's decoder",
    "amc": "Answer head",
    "afv": "Verification head",
    PROBE: "Probe",
    verification.TERM: "Cloze verification",
    OUTSIDE: "Outside the training answers",
}
_UNTRAINED = "This model is untrained: it answers as its pretrained weights do."
_UNFAMILIAR = "this image and question are unlike the training rows"
_UNREADABLE = "no other expert can read this question"


@torch.no_grad()
def explain(
    model: Ensemble,
    image: Image.Image,
    picture: Picture,
    question: str,
    candidates: tuple[str, ...] | None = None,
    recall: Recall = lambda _: None,
) -> Explanation:
    """`image` is shown, and `picture` is the same as the model sees it."""
    if not (model.has_decoder or "hybrid_prompt" in model.networks):
        raise InputError(
            f"explain shows a decoder's answers or a template, and {model.settings.arch} has none."
        )
    batch, parts = Batch.of([picture], [question]), model.readable(question)
    (pool,) = model.pools(batch, _ANSWERS, candidates)
    answers = model.ranked([pool], model.mix)[0][:_ANSWERS]

    network, template = model.networks.get("hybrid_prompt"), None
    if (
        isinstance(network, HybridPrompt)
        and network.reads_template
        and pool.familiar
        and "hybrid_prompt" in parts
    ):
        template = _template_view(model, network, batch, parts["hybrid_prompt"], candidates)
    return Explanation(
        image=image,
        question=question,
        answers=list(answers),
        experts=list(_expert_views(model, pool, parts, answers[0].answer)),
        neighbours=list(islice(_neighbours(model, batch, parts.get(PRETRAINED), recall), _NEIGHBOURS)),
        template=template,
        notes=[*_notes(model, pool, question, parts), *_text_in_image(model, pool, batch)],
    )


def _notes(model: Ensemble, pool: Pool, question: str, parts: dict[str, str]) -> Iterator[str]:
    if not pool.familiar:
        (alone,) = pool.decoders
        voters = (name for name in model.readers if name != PRETRAINED or model.mix.weights.get(name))
        cause = _UNREADABLE if parts.keys().isdisjoint(voters) else _UNFAMILIAR
        yield f"{_TITLES.get(alone, alone)} answered alone, because {cause}."
    elif not model.vocabulary.answers or model.mix == FALLBACK:
        yield _UNTRAINED
    for text in dict.fromkeys(text for text in parts.values() if text != question):
        yield f"An expert read only this part of the text: {text}"


def _text_in_image(model: Ensemble, pool: Pool, batch: Batch) -> Iterator[str]:
    smolvlm = model.networks.get("smolvlm")
    if isinstance(smolvlm, SmolVLM) and smolvlm.settings.ocr and "smolvlm" in pool.decoders:
        (visual,) = batch.seen_by(smolvlm.vision, model.device, batch.texts).visuals
        yield f"OCR read this for SmolVLM: {' | '.join(visual.tags)}" if visual.tags else "OCR found no text."


def _expert_views(model: Ensemble, pool: Pool, parts: dict[str, str], best: str) -> Iterator[ExpertView]:
    silent = {term for name, n in model.networks.items() if name not in parts for term in n.start_weights}
    weights = model.mix.weights if pool.familiar else dict.fromkeys(pool.decoders, 1.0)
    used = (term for term in weights if weights[term] and (term in pool.scores or term in silent))
    for term in sorted(used, key=lambda term: (term == OUTSIDE, -weights[term])):
        title, weight, scores = _TITLES.get(term, term), weights[term], pool.scores.get(term)
        if scores is None or term in silent:
            yield ExpertView(title, weight, [], "It cannot read this question, and abstained.")
        elif term == OUTSIDE:
            outside = ", ".join(islice(compress(pool.answers, scores), _ANSWERS)) or "no candidate"
            yield ExpertView(
                title, weight, [], f"This is added to answers that no training row gives: {outside}."
            )
        else:
            own = list(map(Candidate, pool.answers, scores.tolist(), softmax(scores).tolist()))
            ranked = [own[place] for place in np.argsort(-scores, kind="stable")]
            shown = [entry for rank, entry in enumerate(ranked) if rank < _ANSWERS or entry.answer == best]
            yield ExpertView(title, weight, shown)


def _neighbours(model: Ensemble, batch: Batch, text: str | None, recall: Recall) -> Iterator[Neighbour]:
    probe, pretrained = model.probe, model.pretrained
    if not (probe and pretrained and text):
        return
    features = States(pretrained, batch.seen_by(pretrained.vision, model.device, [text])).features
    features = features[:, : len(probe.centre)].cpu()
    likeness = probe.likeness(features)[0] / replace(probe, landmarks=features).likeness(features)[0]
    for place in likeness.argsort(descending=True).tolist():
        row, label = recall(int(probe.keys[place])), int(probe.labels[place])
        if row or label >= 0:
            yield Neighbour(float(likeness[place]), row or TrainingRow(model.vocabulary.answers[label]))


def _template_view(
    model: Ensemble, network: HybridPrompt, batch: Batch, text: str, candidates: tuple[str, ...] | None
) -> TemplateView:
    questions, vocabulary = batch.seen_by(network.vision, model.device, [text]), network.vocabulary
    topics = {}
    if network.atc:
        shares = network.classify_topics(questions)[0].softmax(0).tolist()
        topics = dict(zip(vocabulary.library.topics, shares, strict=True))
    (filling,) = network.predicted_fillings(questions)
    templates = network.fill(questions, [[filling]])
    hidden = network.read(questions, templates, record=True)
    distribution = []
    if network.amc:
        shares = network.amc(slot_states(hidden, templates)[1])[0].softmax(0).tolist()
        distribution = list(map(RankedAnswer, vocabulary.answers, shares, vocabulary.answer_topics))

    assert hidden.attention is not None
    template = templates[0][0]
    tokens, own = network.prompts.tokens(template.ids), slice(-len(template.ids), None)
    words, regions = hidden.attention[0][own, own], hidden.attention[1][own]
    views = [AttentionView("From [ANS]", words[template.ans].tolist(), regions[template.ans].tolist())]
    if soft := [place for place, token in enumerate(tokens) if token.startswith("[SOFT")]:
        title = "To the soft prompts from each word, and from them to the image"
        views.append(AttentionView(title, words[:, soft].sum(1).tolist(), regions[soft].mean(0).tolist()))

    without = None
    if network.gate is not None:
        with _template_left_out(model, network.gate):
            (without,) = model.best(batch, candidates)
    cloze = to_cloze(text)
    return TemplateView(
        cloze=cloze.text,
        rule=cloze.rule,
        text=" ".join(str(piece) for piece in network.prompts.pieces(text, filling) if piece),
        answer_without=without,
        topics=topics,
        filled_topic=filling.topic if filling else None,
        distribution=distribution,
        tokens=tokens,
        boxes=_boxes(questions.visuals[0].boxes, regions.shape[1]),
        attention=views,
        token_attention=words.tolist(),
    )


@contextmanager
def _template_left_out(model: Ensemble, gate: Tensor) -> Iterator[None]:
    """The template reaches an answer through the two heads, and through the decoder's gate."""
    mix, opening = model.mix, gate.clone()
    # Alone, the decoder may have a weight near 0, which only the heads made up for.
    model.mix = mix.without(["amc", "afv"]) if len(model.experts) > 1 else Mix({"decoder": 1.0})
    gate.zero_()
    try:
        yield
    finally:
        model.mix = mix
        gate.copy_(opening)


def _boxes(corners: Tensor | None, count: int) -> list[tuple[float, float, float, float]]:
    if corners is not None:
        return [(x1, y1, x2, y2) for x1, y1, x2, y2 in corners[:count].tolist()]
    side = round(count**0.5)
    return [(x / side, y / side, (x + 1) / side, (y + 1) / side) for y, x in product(range(side), repeat=2)]
