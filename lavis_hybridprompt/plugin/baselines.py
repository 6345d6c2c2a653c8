"""LAVIS's own models, trained on their own loss by our runner, for comparison."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np
import torch
from lavis.common.registry import registry
from lavis.processors.blip_processors import BlipQuestionProcessor
from omegaconf import OmegaConf
from pydantic import Field
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lavis_hybridprompt.answering.ranking import Ranker, Scorer
from lavis_hybridprompt.backbones.tokenizer import Tokens
from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import Perturbation
from lavis_hybridprompt.backbones.images import ImageEncoder, Preprocessing, Visual
from lavis_hybridprompt.backbones.tuning import unfreeze
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.models.batch import Answer, Label, Objective, Outcome, Questions
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import Checkpoint, check_fit
from lavis_hybridprompt.nn.linear import compute_dtype, set_precision
from lavis_hybridprompt.plugin.stock_blip import keys_once_per_image, stock_blip_vqa
from lavis_hybridprompt.store.model_folder import MODELS


class BlipSettings(ModelSettings):
    arch: str = "blip_vqa"
    backbone: Literal["blip"] = "blip"
    tune: Literal["all"] = "all"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    inference: Literal["search", "rank"] = "search"
    """Our exact search, or the model's own, slower ranking of 128 candidates."""


class RegisteredSettings(ModelSettings):
    arch: str = "lavis"
    tune: Literal["all"] = "all"
    name: str
    """In LAVIS's registry, such as albef_vqa."""
    model_type: str = "vqav2"
    weights: str
    """A local checkpoint of that model."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Laid over the `model:` section of its default config."""


class StockModel(AnswerModel):
    stock: Any
    encoder: ImageEncoder

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.can_answer = True
        self._process = BlipQuestionProcessor()

    @property
    def vision(self) -> ImageEncoder:
        return self.encoder

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        def run(perturb: Perturbation | None) -> Outcome:
            if perturb:
                raise InputError(f"run.adversarial: {self.settings.arch} has no adversarial stage.")
            samples = self._samples(questions) | {
                "answer": [answer for label in labels for answer in label.shares],
                "weight": torch.tensor(
                    [s for label in labels for s in label.shares.values()], device=self.device
                ),
                "n_answers": torch.tensor([len(label.shares) for label in labels]),
                "epoch": 0,
                "iters": progress,
                "num_iters_per_epoch": 1,
            }
            with self._autocast(), self._sharing(questions):
                return Outcome({"decoder": self.stock(samples)["loss"].float()}, torch.empty(0))

        return Objective(run)

    @torch.no_grad()
    def best(self, questions: Questions, candidates: Sequence[str] | None = None) -> list[str]:
        if self.gives_scores:
            return super().best(questions, candidates)
        answers = list(candidates or self.vocabulary.answers)
        if not answers:
            raise InputError("LAVIS's own ranking needs an answer list.")
        options = {
            "answer_list": answers,
            "inference_method": "rank",
            "num_ans_candidates": min(128, len(answers)),
        }
        # One at a time: it copies the question for all 128 candidates and keeps all their logits.
        singles = (
            Questions(questions.visuals, [i], [t])
            for i, t in zip(questions.images, questions.texts, strict=True)
        )
        with self._autocast():
            return [
                self.stock.predict_answers(samples=self._samples(single), **options)[0] for single in singles
            ]

    def _samples(self, questions: Questions) -> dict[str, Any]:
        images = torch.stack([questions.visuals[image].features for image in questions.images])
        return {
            "image": images.to(self.device),
            "text_input": [self._process(text) for text in questions.texts],
        }

    def _sharing(self, questions: Questions) -> AbstractContextManager[None]:
        """Saves repeated work on an image that several of these questions are about."""
        return nullcontext()

    def _autocast(self) -> torch.autocast:
        dtype = compute_dtype(self.settings.precision, self.device.type)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


class BlipBaseline(StockModel):
    """LAVIS's text encoder and decoder, on the same cached features and the same search as HybridPrompt."""

    settings_class = BlipSettings
    settings: BlipSettings

    def __init__(self, settings: BlipSettings, vocabulary: Vocabulary) -> None:
        backbone = load_backbone(settings)
        super().__init__(settings.changed(weights=backbone.source), vocabulary)
        self.stock = stock_blip_vqa(
            Checkpoint.find(backbone.source), with_vision=False, dropout=settings.dropout
        )
        self.encoder = backbone.vision
        set_precision(self.encoder, settings.precision)
        if settings.train_vision:
            unfreeze(self.encoder)
        self.ranker = Ranker(vocabulary, backbone.tokenizer, decoder=True)
        self.gives_scores = settings.inference == "search"

    def _sharing(self, questions: Questions) -> AbstractContextManager[None]:
        return keys_once_per_image(self.stock, questions.images)

    def scorer(self, questions: Questions) -> Scorer:
        samples = self._samples(questions)
        with self._autocast(), self._sharing(questions):
            states = self.stock.forward_encoder(samples)[0].last_hidden_state
        real = samples["tokenized_text"].attention_mask
        decoder, start = self.stock.text_decoder, self.stock.tokenizer.bos_token_id

        @self._autocast()
        def next_tokens(prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
            rows = [question for question, _ in prefixes]
            ids = pad_sequence([torch.tensor([start, *prefix]) for _, prefix in prefixes], batch_first=True)
            hidden = decoder.bert(
                ids.to(self.device),
                encoder_hidden_states=states[rows],
                encoder_attention_mask=real[rows],
                is_decoder=True,
            )[0]
            last = hidden[range(len(prefixes)), [len(prefix) for _, prefix in prefixes]]
            return decoder.cls(last).float().log_softmax(-1)

        return Scorer(np.zeros((len(questions.texts), len(self.vocabulary.answers))), next_tokens)


class _OwnVision(ImageEncoder):
    """Hands on the pixels, for a model that encodes them itself."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.preprocessing = Preprocessing(size)

    @property
    def identity(self) -> None:
        return None

    def forward(self, pixels: Tensor) -> list[Visual]:
        return [Visual(image) for image in pixels]


class RegisteredModel(StockModel):
    """Any model in LAVIS's registry that trains and ranks as `albef_vqa` does."""

    settings_class = RegisteredSettings
    gives_scores = False

    def __init__(self, settings: RegisteredSettings, vocabulary: Vocabulary) -> None:
        checkpoint = Checkpoint.find(settings.weights)
        super().__init__(settings.changed(weights=checkpoint.source), vocabulary)
        stock_class = registry.get_model_class(settings.name)
        if stock_class is None:
            raise InputError(
                f"LAVIS has no model '{settings.name}'; {did_you_mean(settings.name, registry.list_models())}"
            )
        if settings.model_type not in (types := stock_class.PRETRAINED_MODEL_CONFIG_DICT):
            hint = did_you_mean(settings.model_type, types)
            raise InputError(f"{settings.name} has no model type '{settings.model_type}'; {hint}")
        tensors = checkpoint.tensors()  # refuses a file that holds code before LAVIS opens it
        defaults = OmegaConf.load(stock_class.default_config_path(settings.model_type))
        local = {"load_finetuned": True, "finetuned": str(checkpoint.file.absolute())}
        config = OmegaConf.merge(defaults.model, settings.options, local)
        try:
            self.stock = stock_class.from_config(config)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise InputError(f"{checkpoint.file} does not fit this model: {cause}") from error
        self.encoder = _OwnVision(config.image_size)
        # LAVIS loads whatever keys happen to match, even none.
        needed = {name: p for name, p in self.stock.named_parameters() if p.requires_grad}
        check_fit(
            needed, {name: tensor for name, tensor in tensors.items() if name in needed}, checkpoint.file
        )
        if not settings.train_vision:
            self.stock.get_submodule("visual_encoder").requires_grad_(False)

    def rank(
        self, questions: Questions, top_k: int = 1, candidates: Sequence[str] | None = None
    ) -> list[list[Answer]]:
        raise InputError("LAVIS's own ranking gives no scores. Use predict or evaluate with this model.")

    def trained_state(self) -> dict[str, Tensor]:
        """With the momentum copies, which change without a gradient."""
        changing = {name: p.detach() for name, p in self.named_parameters() if "_m." in name}
        return super().trained_state() | changing

    def train(self, mode: bool = True) -> "RegisteredModel":
        super().train(mode)
        self.stock.get_submodule("visual_encoder").train(mode and self.settings.train_vision)
        return self


MODELS.update({"blip_vqa": BlipBaseline, "lavis": RegisteredModel})
