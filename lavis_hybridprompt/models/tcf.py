"""TCF: `[CLS] question [SEP] tags [SEP] regions`, with a classifier on [CLS]."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import Parameter

from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import Perturbation, TextInput
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.backbones.regions import NewRegions
from lavis_hybridprompt.backbones.tokenizer import Tokens
from lavis_hybridprompt.config import TCFSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Label, Objective, Outcome, Questions, Scores
from lavis_hybridprompt.models.losses import binary_cross_entropy, soft_cross_entropy
from lavis_hybridprompt.models.network import BackboneNetwork
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.linear import Linear


class TCF(BackboneNetwork):
    settings: TCFSettings

    def __init__(self, settings: TCFSettings, vocabulary: Vocabulary) -> None:
        if settings.backbone != "regions":
            raise InputError(f"model.backbone: TCF reads regions, so it cannot run on '{settings.backbone}'.")
        backbone = load_backbone(settings)
        super().__init__(settings, vocabulary, backbone)
        # Plain BERT's pooler is saturated by next-sentence prediction, and passes little of the regions.
        pooler = {} if isinstance(backbone.regions, NewRegions) else backbone.pooler
        answers = len(vocabulary.answers)
        self.pooler = Linear(backbone.width, backbone.width)
        self.pooler.initialise(pooler.get("weight", 0.02), pooler.get("bias", 0.0))
        self.classifier = Linear(backbone.width, answers).initialise(0.02, -math.log(max(1, answers)))
        self.start_weights = {"tcf": 1.0}
        self.finish_building()

    def forward(self, questions: Questions, perturb: Perturbation | None = None) -> Tensor:
        """Answer logits, [B, A]."""
        visuals = [visual if self.settings.use_image else _blank(visual) for visual in questions.visuals]
        inputs = [
            TextInput(image, (), [self.text(question, visuals[image].tags)])
            for image, question in zip(questions.images, questions.texts, strict=True)
        ]
        hidden = self.backbone.read(inputs, visuals, perturb=perturb)
        return self.classifier(self.pooler(torch.stack([states[0] for (states,) in hidden.texts])).tanh())

    def text(self, question: str, tags: Sequence[str]) -> Tokens:
        tokenizer, settings = self.backbone.tokenizer, self.settings
        ids = (tokenizer.cls, *tokenizer.encode(question), tokenizer.sep)
        tag_ids = tokenizer.encode(" ".join(tags).replace(";", " "))[: settings.max_tag_tokens]
        return (*ids, *tag_ids, tokenizer.sep) if tag_ids else ids

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        scores = to_device(self.vocabulary.soft_scores(labels), self.device)
        loss = soft_cross_entropy if self.settings.loss == "softmax" else binary_cross_entropy

        def run(perturb: Perturbation | None) -> Outcome:
            logits = self(questions, perturb)
            return Outcome({"answer": loss(logits, scores).mean()}, lambda: logits)

        return Objective(run)

    def scores(self, questions: Questions) -> dict[str, Scores]:
        return {"tcf": self.vocabulary.head_scores(self(questions))}

    def head_parameters(self) -> list[Parameter]:
        # At the heads' rate, the pooler's tanh saturates and the model gives one answer to everything.
        return list(self.classifier.parameters())


def _blank(visual: Visual) -> Visual:
    assert visual.boxes is not None
    return replace(visual, features=visual.features[:1] * 0, boxes=visual.boxes[:1] * 0, tags=())
