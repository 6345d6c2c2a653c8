"""SmolVLM with low-rank adapters, trained to write the answer."""

from collections.abc import Sequence

from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.backbones.ocr import TextReader
from lavis_hybridprompt.backbones.smolvlm import SmolVLMBackbone
from lavis_hybridprompt.backbones.tuning import set_training_options
from lavis_hybridprompt.config import SmolVLMSettings
from lavis_hybridprompt.models.batch import DecoderScores, Label, Objective, Questions, Scores
from lavis_hybridprompt.models.losses import decoder_outcome
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import Checkpoint
from lavis_hybridprompt.nn.linear import set_precision


class SmolVLM(Network):
    settings: SmolVLMSettings
    decoder_term = "smolvlm"

    def __init__(self, settings: SmolVLMSettings, vocabulary: Vocabulary) -> None:
        checkpoint = Checkpoint.find(settings.weights)
        super().__init__(settings.changed(weights=checkpoint.source), vocabulary)
        with checkpoint.expecting_tensors():
            self.backbone = SmolVLMBackbone(checkpoint, settings.tiles or 1)
        if settings.ocr:
            self.set_ocr(True)
        self.backbone.add_adapters(settings.adapter_rank)
        set_training_options(self, settings)
        set_precision(self.backbone, settings.precision)
        self.start_weights = {"smolvlm": 1.0}

    @property
    def vision(self) -> ImageEncoder:
        return self.backbone.vision

    def set_tiles(self, tiles: int) -> None:
        self.settings, self.backbone.vision.tiles = self.settings.changed(tiles=tiles), tiles

    def set_ocr(self, on: bool) -> None:
        ocr = self.backbone.vision.ocr if on else None
        if on and ocr is None:
            ocr = TextReader(self.settings.ocr_detector, self.settings.ocr_recognizer)
        found = {"ocr_detector": ocr.detector.source, "ocr_recognizer": ocr.recognizer.source} if ocr else {}
        self.settings, self.backbone.vision.ocr = self.settings.changed(ocr=on, **found), ocr

    def can_write(self, answer: str) -> bool:
        return self.backbone.tokenizer.can_write(answer)

    def can_read(self, question: str) -> bool:
        return len(self.backbone.tokenizer.encode(question)) <= self.backbone.longest_question

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        return Objective(
            lambda _: decoder_outcome(self._decoding(questions), self.backbone.tokenizer, labels)
        )

    def scores(self, questions: Questions) -> dict[str, Scores]:
        return {"smolvlm": DecoderScores(self._decoding(questions), self.backbone.tokenizer)}

    def _decoding(self, questions: Questions) -> Decoding:
        return self.backbone.decoding(questions.visuals, questions.images, questions.texts)
