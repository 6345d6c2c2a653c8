"""HybridPrompt. `objective` follows the paper's Figure 2 from left to right."""

import random
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.answering.correction import corrected, fit_correction
from lavis_hybridprompt.answering.pretrained import Pretrained
from lavis_hybridprompt.answering.probe import Probe
from lavis_hybridprompt.answering.ranking import SCORE_POOL, Ranker, Scorer
from lavis_hybridprompt.answering.score_weights import fit_score_weights
from lavis_hybridprompt.answering.verification import verify
from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import HiddenStates, Perturbation, TextInput
from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.tuning import tune_backbone
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.models import heads
from lavis_hybridprompt.models.batch import Label, Objective, Outcome, Questions
from lavis_hybridprompt.models.losses import afv_loss, amc_loss
from lavis_hybridprompt.models.model import BackboneModel
from lavis_hybridprompt.models.prompt_encoder import PromptEncoder, Template
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.transformer import KVCache
from lavis_hybridprompt.prompts.template import TOP, Filling

Templates = list[list[Template]]
"""For each question its positive template, then its negative ones."""
_MEMO_IMAGES = 8  # each one's keys and values take about 20 MB


class HybridPrompt(BackboneModel):
    settings_class = HybridPromptSettings
    settings: HybridPromptSettings
    score_weights: Tensor
    """Of the decoder, the AMC head and the AFV head."""

    def __init__(self, settings: HybridPromptSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        backbone = self.backbone = load_backbone(settings)
        answers, topics = vocabulary.answers, vocabulary.library.topics
        self.prompts = PromptEncoder(backbone, settings)
        self.atc = (
            heads.TopicClassifier(backbone, len(topics), settings) if settings.classifies_topics else None
        )
        self.amc = self.afv = None
        if answers and settings.template:
            self.amc = (
                heads.head_from_mlm(backbone, answers)
                if backbone.mlm_head
                else heads.answer_head(backbone.width, len(answers))
            )
        if self.amc and settings.answer_verification:
            self.afv = heads.verification_head(backbone.width, len(answers))
        self.gate = backbone.decoder.closed_gate() if backbone.decoder and settings.template else None
        self.pretrained = Pretrained(backbone, settings) if settings.asks_pretrained else None
        self.probe = Probe(backbone.width, len(answers)) if answers and settings.probe else None
        self.register_buffer("score_weights", self._default_weights())
        self.ranker = Ranker(vocabulary, backbone.tokenizer, decoder=backbone.decoder is not None)
        self.can_answer = backbone.decoder is not None
        tune_backbone(backbone, settings)
        self.finish_building()

    # Training

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        unfilled = [None] if self.settings.template else []
        fillings: Sequence[Sequence[Filling | None]] = [unfilled] * len(labels)
        atc: dict[str, Tensor] = {}
        if self.atc:
            topic_logits, names = self.classify_topics(questions), self.vocabulary.library.topics
            gold = torch.tensor([names.index(label.topic) for label in labels], device=self.device)
            atc["atc"] = F.cross_entropy(topic_logits, gold)  # Eq. 6
            predicted = [names[index] for index in topic_logits.argmax(1).tolist()]
            fillings = [
                self._draw(label, topic, progress) for label, topic in zip(labels, predicted, strict=True)
            ]
        templates = self.fill(questions, fillings)
        scores = self.vocabulary.soft_scores(labels).to(self.device)
        owners = torch.tensor(
            [i for i, row in enumerate(templates) for _ in row[1:]], device=self.device
        ).long()
        split = [len(labels), len(owners)]

        def run(perturb: Perturbation | None) -> Outcome:
            hidden = self.read(questions, templates, perturb=perturb)  # Eq. 7, 8
            losses, logits = {}, scores
            if self.amc:
                cls_states, ans_states = slot_states(hidden, templates)
                logits, negative = self.amc(ans_states).split(split)  # Eq. 9
                losses["amc"] = amc_loss(logits, negative, owners, scores)
            if self.afv:
                verified, refuted = self.afv(cls_states).split(split)  # Eq. 13
                losses["afv"] = afv_loss(verified, refuted, owners, scores, logits)
            if answering := self._answering(hidden):
                losses["decoder"] = self._decoder_loss(answering, labels)
            return Outcome(losses, logits)

        return Objective(run, atc)

    def classify_topics(self, questions: Questions) -> Tensor:
        """Eq. 4 and 5, on the template with its slots still open."""
        assert self.atc is not None
        templates = self.fill(questions, [[None]] * len(questions.texts))
        inputs = self._text_inputs(questions, templates)
        hidden = self.backbone.read(inputs, questions.visuals, self.prompts.vectors, stack=self.atc.stack)
        states = [(s, self.prompts.place(TOP, t)) for (s,), (t,) in zip(hidden.texts, templates, strict=True)]
        return self.atc(torch.stack([s[0] for s, _ in states]), torch.stack([s[top] for s, top in states]))

    def _draw(self, label: Label, predicted: str, progress: float) -> list[Filling]:
        """Contrastive sample filling: the positive filling, then the negative ones."""
        rng, library = random.Random(label.seed), self.vocabulary.library
        chance = {"gold": 0.0, "scheduled": progress, "predicted": 1.0}[self.settings.training_topic]
        topic = predicted if rng.random() < chance else label.topic
        positive, excluded = library.draw(topic, rng), {topic, *label.gold_topics}
        return [positive, *library.draw_negatives(excluded, self.settings.negative_count, rng)]

    def fill(self, questions: Questions, fillings: Sequence[Sequence[Filling | None]]) -> Templates:
        pairs = zip(questions.texts, fillings, strict=True)
        return [[self.prompts.encode(text, filling) for filling in row] for text, row in pairs]

    def read(
        self,
        questions: Questions,
        templates: Templates,
        *,
        perturb: Perturbation | None = None,
        record: bool = False,
        kv_cache: KVCache | None = None,
    ) -> HiddenStates:
        inputs = self._text_inputs(questions, templates)
        return self.backbone.read(
            inputs, questions.visuals, self.prompts.vectors, perturb=perturb, record=record, kv_cache=kv_cache
        )

    def _text_inputs(self, questions: Questions, templates: Templates) -> list[TextInput]:
        encode, limit = self.backbone.tokenizer.encode, self.settings.max_question_tokens
        rows = zip(questions.images, questions.texts, templates, strict=True)
        return [TextInput(image, encode(text)[:limit], [t.ids for t in row]) for image, text, row in rows]

    def _answering(self, hidden: HiddenStates) -> Decoding | None:
        if self.backbone.decoder is None:
            return None
        positives = [texts[0] for texts in hidden.texts if texts]
        return Decoding(self.backbone.decoder, hidden.questions, positives, self.gate)

    def _decoder_loss(self, answering: Decoding, labels: Sequence[Label]) -> Tensor:
        encode = self.backbone.tokenizer.encode_answer
        answers = [(row, encode(answer)) for row, label in enumerate(labels) for answer in label.shares]
        return answering.loss(
            answers, [share / len(labels) for label in labels for share in label.shares.values()]
        )

    # Answering

    def predicted_fillings(self, questions: Questions) -> list[Filling | None]:
        if self.atc is None:
            return [None] * len(questions.texts)
        library = self.vocabulary.library
        return [library.fixed(library.topics[i]) for i in self.classify_topics(questions).argmax(1).tolist()]

    def head_scores(self, hidden: HiddenStates, templates: Templates) -> Tensor:
        """The log-probabilities of AMC and AFV, [2, B, A]."""
        scores = self.score_weights.new_zeros(2, len(templates), len(self.vocabulary.answers))
        if self.amc:
            cls_states, ans_states = slot_states(hidden, templates)
            scores[0] = self.amc(ans_states).log_softmax(-1)
            scores[1] = F.logsigmoid(self.afv(cls_states)) if self.afv else 0
        return scores

    def scorer(self, questions: Questions) -> Scorer:
        kv_cache: KVCache | None = {} if self.pretrained and len(questions.visuals) <= _MEMO_IMAGES else None
        scorer = self._tuned_scorer(questions, self.score_weights, kv_cache)[0]
        if self.pretrained is None or (self.probe and not self.probe.is_fitted):
            return scorer
        if self.probe:
            scorer = corrected(
                scorer, self.probe, self.pretrained, self.pretrained.views(questions, kv_cache)
            )
        most, odds = self.settings.verified_answers, partial(self.pretrained.odds_of_yes, kv_cache=kv_cache)
        return scorer._replace(rerank=partial(verify, questions, most, odds), reranked=most)

    def _tuned_scorer(
        self, questions: Questions, weights: Tensor, kv_cache: KVCache | None = None
    ) -> tuple[Scorer, np.ndarray]:
        # With no heads and a closed gate, nothing reads the template.
        templates: Templates = [[] for _ in questions.texts]
        if self.amc or (self.gate is not None and self.gate.any()):
            templates = self.fill(questions, [[filling] for filling in self.predicted_fillings(questions)])
        hidden = self.read(questions, templates, kv_cache=kv_cache)
        scores = self.head_scores(hidden, templates).cpu().numpy()
        answering = self._answering(hidden)
        decoder, amc, afv = weights.tolist()
        next_tokens = answering.next_tokens if answering else None
        return Scorer(amc * scores[0] + afv * scores[1], next_tokens, decoder), scores

    # What is fitted outside the training loop

    @torch.no_grad()
    def fit_probe(self, views: Tensor, labels: Sequence[Label], images: Sequence[int]) -> None:
        """From each training question's `pretrained.views`, its label and the number of its image."""
        candidates, scores = self.ranker.candidates(None), self.vocabulary.soft_scores(labels)
        assert self.probe and self.pretrained and candidates
        fit_correction(self.probe, self.pretrained, views, scores, candidates.first_tokens, images)

    def _default_weights(self) -> Tensor:
        if self.settings.probe:  # its own score already holds the pretrained decoder's
            return torch.tensor([0.3 if self.settings.takes_steps else 0.05, 0.1, 0.0])
        return torch.tensor([1.0, 0.3, 0.05] if self.backbone.decoder else [0.0, 1.0, 0.0])

    @property
    def fits_score_weights(self) -> bool:
        return bool(self.backbone.decoder and self.amc and not self.probe)

    @torch.no_grad()
    def evidence(self, questions: Questions, labels: Sequence[Label]) -> list[np.ndarray]:
        """What `fit_score_weights` needs to know about held-out questions."""
        scorer, scores = self._tuned_scorer(questions, self._default_weights())
        candidates, right = self.ranker.candidates(None), self.vocabulary.soft_scores(labels).numpy()
        assert candidates is not None
        return [
            np.array([[f.log_probability, *scores[:, row, f.answer], right[row, f.answer]] for f in found])
            for row, found in enumerate(self.ranker.find(scorer, candidates, SCORE_POOL))
        ]

    def fit_score_weights(self, evidence: Sequence[np.ndarray]) -> None:
        self.score_weights.copy_(fit_score_weights(evidence, self._default_weights()))


def slot_states(hidden: HiddenStates, templates: Templates) -> tuple[Tensor, Tensor]:
    """The [CLS] and [ANS] states of all positive templates, followed by those of all negative ones."""
    rows = [list(zip(*row, strict=True)) for row in zip(hidden.texts, templates, strict=True)]
    ordered = [row[0] for row in rows] + [pair for row in rows for pair in row[1:]]
    both = torch.stack([states[[0, template.ans]] for states, template in ordered])
    return both[:, 0], both[:, 1]
