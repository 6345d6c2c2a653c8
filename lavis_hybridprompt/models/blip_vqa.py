"""BLIP's question encoder and answer decoder, with no template: LAVIS's `blip_vqa`, on our layers."""

import re
from collections.abc import Sequence

import numpy as np

from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import Backbone, Perturbation, TextInput
from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.config import BlipSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import DecoderScores, Label, Objective, Outcome, Questions, Scores
from lavis_hybridprompt.models.losses import decoder_outcome
from lavis_hybridprompt.models.network import BackboneNetwork
from lavis_hybridprompt.models.vocabulary import Vocabulary

_STRIPPED = re.compile(r'[.!"()*#:;~]')
_RANKED = 128


class BlipVQA(BackboneNetwork):
    settings: BlipSettings
    answers_untrained = True

    def __init__(
        self, settings: BlipSettings, vocabulary: Vocabulary, backbone: Backbone | None = None
    ) -> None:
        super().__init__(settings, vocabulary, backbone or load_backbone(settings))
        self.start_weights = {"blip": 1.0}
        self.decoder_term = "blip" if settings.inference == "search" else None
        self.finish_building()
        decoder = self.backbone.decoder
        if decoder and settings.tune == "all":  # tied, as in LAVIS
            decoder.head.output.weight = decoder.embeddings.words

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        def run(perturb: Perturbation | None) -> Outcome:
            decoding, smoothing = self._decoding(questions, perturb), self.settings.label_smoothing
            return decoder_outcome(decoding, self.backbone.tokenizer, labels, smoothing)

        return Objective(run)

    def scores(self, questions: Questions) -> dict[str, Scores]:
        decoding, count = self._decoding(questions), len(questions.texts)
        if self.decoder_term:
            return {"blip": DecoderScores(decoding, self.backbone.tokenizer)}
        return {"blip": lambda answers: self._rank_as_lavis(decoding, count, answers)}

    def _decoding(self, questions: Questions, perturb: Perturbation | None = None) -> Decoding:
        backbone, strip = self.backbone, self.settings.strip_punctuation
        inputs = [
            TextInput(image, backbone.tokenizer.encode(_STRIPPED.sub("", text) if strip else text), [])
            for image, text in zip(questions.images, questions.texts, strict=True)
        ]
        hidden = backbone.read(inputs, questions.visuals, perturb=perturb, kv_cache=questions.kv_cache)
        assert backbone.decoder is not None
        return backbone.decoder.decoding(hidden.questions)

    def _rank_as_lavis(self, decoding: Decoding, count: int, answers: tuple[str, ...]) -> np.ndarray:
        """The answers with the likeliest first tokens get their smoothed loss, and the rest are out."""
        if not answers:
            raise InputError("LAVIS's own ranking needs an answer list.")
        tokenizer = self.backbone.tokenizer
        tokens = list(map(tokenizer.encode_answer, answers))
        first = decoding.next_tokens([(row, ()) for row in range(count)])
        best = first[:, [(*answer, tokenizer.end)[0] for answer in tokens]].topk(min(_RANKED, len(tokens)))
        scores = np.full((count, len(answers)), -1e4)
        for row, places in enumerate(best.indices.tolist()):
            chosen = [(row, tokens[place]) for place in places]
            scores[row, places] = decoding.log_probabilities(chosen, self.settings.label_smoothing).tolist()
        return scores
