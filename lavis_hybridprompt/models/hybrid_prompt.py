"""HybridPrompt. `objective` follows the paper's Figure 2 from left to right."""

import random
from collections.abc import Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import Backbone, HiddenStates, Perturbation, TextInput
from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.models import heads
from lavis_hybridprompt.models.batch import DecoderScores, Label, Objective, Outcome, Questions, Scores
from lavis_hybridprompt.models.losses import afv_loss, amc_loss, decoder_outcome
from lavis_hybridprompt.models.network import BackboneNetwork
from lavis_hybridprompt.models.prompt_encoder import PromptEncoder, Template
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.prompts.template import TOP, Filling

_CUE_LOGIT = 6.0
"""A cue is right 19 times in 20, against 23 other topics. Saved models depend on this."""

Templates = list[list[Template]]
"""For each question its positive template, then its negative ones."""


class HybridPrompt(BackboneNetwork):
    settings: HybridPromptSettings

    def __init__(
        self, settings: HybridPromptSettings, vocabulary: Vocabulary, backbone: Backbone | None = None
    ) -> None:
        backbone = backbone or load_backbone(settings)
        super().__init__(settings, vocabulary, backbone)
        answers, topics = vocabulary.answers, vocabulary.library.topics
        self.prompts = PromptEncoder(backbone, settings)
        self.atc = (
            heads.TopicClassifier(backbone, len(topics), settings) if settings.classifies_topics else None
        )
        self.amc = self.afv = self.gate = None
        if answers:
            self.amc = (
                heads.head_from_mlm(backbone, answers)
                if backbone.mlm_head
                else heads.answer_head(backbone.width, len(answers))
            )
        if answers and settings.answer_verification:
            self.afv = heads.verification_head(backbone.width, len(answers))
        if backbone.decoder and settings.uses_decoder:
            self.gate, self.decoder_term = backbone.decoder.closed_gate(), "decoder"
            self.start_weights = {"decoder": 1.0, "amc": 0.3, "afv": 0.05}
        else:
            self.start_weights = {"amc": 1.0, "afv": 0.0}
        self.finish_building()

    def head_parameters(self) -> list[nn.Parameter]:
        topic_head = [self.atc.hidden, self.atc.output] if self.atc else []
        parts = [part for part in (self.prompts, *topic_head, self.amc, self.afv) if part]
        return [p for part in parts for p in part.parameters()] + ([] if self.gate is None else [self.gate])

    # Training

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        fillings: Sequence[Sequence[Filling | None]] = [[None]] * len(labels)
        atc: dict[str, Tensor] = {}
        if self.atc:
            topic_logits, names = self.classify_topics(questions), self.vocabulary.library.topics
            gold = to_device([names.index(label.topic) for label in labels], self.device)
            atc["atc"] = F.cross_entropy(topic_logits, gold)  # Eq. 6
            predicted = [names[index] for index in topic_logits.argmax(1).tolist()]
            fillings = [
                self._draw(label, topic, progress) for label, topic in zip(labels, predicted, strict=True)
            ]
        templates = self.fill(questions, fillings)
        scores = to_device(self.vocabulary.soft_scores(labels), self.device)
        owners = to_device([i for i, row in enumerate(templates) for _ in row[1:]], self.device, torch.long)
        split = [len(labels), len(owners)]

        def run(perturb: Perturbation | None) -> Outcome:
            hidden = self.read(questions, templates, perturb=perturb)  # Eq. 7, 8
            decoding = self._decoding(hidden)
            prior = decoder_outcome(decoding, self.backbone.tokenizer, labels) if decoding else None
            if self.amc is None:
                assert prior is not None
                return prior
            cls_states, ans_states = slot_states(hidden, templates)
            logits, negative = self.amc(ans_states).split(split)  # Eq. 9
            losses = {"amc": amc_loss(logits, negative, owners, scores)}
            if self.afv:
                verified, refuted = self.afv(cls_states).split(split)  # Eq. 13
                losses["afv"] = afv_loss(verified, refuted, owners, scores, logits)
            return Outcome(losses | (prior.losses if prior else {}), lambda: logits)

        return Objective(run, atc)

    def classify_topics(self, questions: Questions) -> Tensor:
        """Eq. 4 and 5, on the template with its slots still open."""
        assert self.atc is not None
        templates = self.fill(questions, [[None]] * len(questions.texts))
        inputs = self._text_inputs(questions, templates)
        hidden = self.backbone.read(inputs, questions.visuals, self.prompts.vectors, stack=self.atc.stack)
        states = [(s, self.prompts.place(TOP, t)) for (s,), (t,) in zip(hidden.texts, templates, strict=True)]
        logits = self.atc(torch.stack([s[0] for s, _ in states]), torch.stack([s[top] for s, top in states]))
        return logits + self._cue_logits(questions.texts) if self.settings.topic_cues else logits

    def _cue_logits(self, texts: Sequence[str]) -> Tensor:
        """Where the topic classifier starts, so that it need only learn the exceptions."""
        library = self.vocabulary.library
        cued = [[topic in own for topic in library.topics] for own in map(library.cued_topics, texts)]
        return _CUE_LOGIT * to_device(cued, self.device)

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
    ) -> HiddenStates:
        return self.backbone.read(
            self._text_inputs(questions, templates),
            questions.visuals,
            self.prompts.vectors,
            perturb=perturb,
            record=record,
            kv_cache=questions.kv_cache,
        )

    def _text_inputs(self, questions: Questions, templates: Templates) -> list[TextInput]:
        encode = self.backbone.tokenizer.encode
        rows = zip(questions.images, questions.texts, templates, strict=True)
        return [TextInput(image, encode(text), [t.ids for t in row]) for image, text, row in rows]

    def _decoding(self, hidden: HiddenStates) -> Decoding | None:
        if self.backbone.decoder is None or self.gate is None:
            return None
        positives = [texts[0] for texts in hidden.texts if texts]
        return self.backbone.decoder.decoding(hidden.questions, positives, self.gate)

    # Answering

    def predicted_fillings(self, questions: Questions) -> list[Filling | None]:
        if self.atc is None:
            return [None] * len(questions.texts)
        library = self.vocabulary.library
        return [library.fixed(library.topics[i]) for i in self.classify_topics(questions).argmax(1).tolist()]

    @property
    def reads_template(self) -> bool:
        """With no heads and a closed gate, nothing does."""
        return bool(self.amc or (self.gate is not None and self.gate.any()))

    def scores(self, questions: Questions) -> dict[str, Scores]:
        templates: Templates = [[] for _ in questions.texts]
        if self.reads_template:
            templates = self.fill(questions, [[filling] for filling in self.predicted_fillings(questions)])
        hidden = self.read(questions, templates)
        scores: dict[str, Scores] = {}
        if decoding := self._decoding(hidden):
            scores["decoder"] = DecoderScores(decoding, self.backbone.tokenizer)
        if self.amc:
            cls_states, ans_states = slot_states(hidden, templates)
            scores["amc"] = self.vocabulary.head_scores(self.amc(ans_states).log_softmax(-1))
            if self.afv:
                scores["afv"] = self.vocabulary.head_scores(F.logsigmoid(self.afv(cls_states)))
        return scores


def slot_states(hidden: HiddenStates, templates: Templates) -> tuple[Tensor, Tensor]:
    """The [CLS] and [ANS] states of all positive templates, followed by those of all negative ones."""
    rows = [list(zip(*row, strict=True)) for row in zip(hidden.texts, templates, strict=True)]
    states, ordered = zip(*[row[0] for row in rows], *(pair for row in rows for pair in row[1:]), strict=True)
    starts = accumulate(map(len, states), initial=0)
    places = [(start, start + template.ans) for start, template in zip(starts, ordered, strict=False)]
    packed = torch.cat(states)
    both = packed[to_device(places, packed.device)]
    return both[:, 0], both[:, 1]
