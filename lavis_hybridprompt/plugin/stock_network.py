"""LAVIS's own models as networks of ours (`model.arch=lavis`), to compare with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lavis.common.registry import registry
from lavis.processors.blip_processors import BlipQuestionProcessor
from omegaconf import OmegaConf
from torch import Tensor

from lavis_hybridprompt.answering.experts import NETWORKS
from lavis_hybridprompt.backbones.base import Perturbation
from lavis_hybridprompt.backbones.images import ImageEncoder, Preprocessing, Visual
from lavis_hybridprompt.config import LavisSettings
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.models.batch import Label, Objective, Outcome, Questions, Scores
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import Checkpoint, check_fit
from lavis_hybridprompt.nn.linear import compute_dtype

_RANKED = 128
_UNRANKED = -1e4


class _Pixels(ImageEncoder):
    """Hands on the pixels, for a model that encodes them itself."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.preprocessing = Preprocessing(size)

    @property
    def identity(self) -> None:
        return None

    def forward(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        return [Visual(image) for image in pixels]


class StockNetwork(Network):
    """Any model in LAVIS's registry that trains and ranks as `albef_vqa` does."""

    settings: LavisSettings
    answers_untrained = True

    def __init__(self, settings: LavisSettings, vocabulary: Vocabulary) -> None:
        checkpoint = Checkpoint.find(settings.weights)
        super().__init__(settings.changed(weights=checkpoint.source), vocabulary)
        self.stock, size = _load(settings, checkpoint)
        self.encoder = _Pixels(size)
        self.start_weights = {"lavis": 1.0}
        self._process = BlipQuestionProcessor()
        if not settings.train_vision:
            self.stock.visual_encoder.requires_grad_(False)

    @property
    def vision(self) -> ImageEncoder:
        return self.encoder

    def can_read(self, question: str) -> bool:
        return True  # it cuts a long one itself

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        def run(perturb: Perturbation | None) -> Outcome:
            samples = self._samples(questions, range(len(labels))) | {
                "answer": [answer for label in labels for answer in label.shares],
                "weight": torch.tensor([s for x in labels for s in x.shares.values()], device=self.device),
                "n_answers": torch.tensor([len(label.shares) for label in labels]),
                "epoch": 0,
                "iters": progress,
                "num_iters_per_epoch": 1,
            }
            with self._autocast():
                return Outcome({"decoder": self.stock(samples)["loss"].float()}, lambda: torch.empty(0))

        return Objective(run)

    def scores(self, questions: Questions) -> dict[str, Scores]:
        known: list[dict[str, float]] = [{} for _ in questions.texts]

        def of(answers: tuple[str, ...]) -> np.ndarray:
            for row, own in enumerate(known):
                if not own.keys() >= set(answers):
                    own.update(self._rank(self._samples(questions, [row]), answers))
            return np.array([[own[answer] for answer in answers] for own in known])

        return {"lavis": of}

    def _rank(self, samples: dict[str, Any], answers: tuple[str, ...]) -> dict[str, float]:
        """One question at a time: LAVIS copies it for 128 candidates, and keeps all their logits.

        It returns only the winner, so the candidates' losses are read off its decoder's last pass.
        """
        passes = []
        options = {"inference_method": "rank", "num_ans_candidates": min(_RANKED, len(answers))}
        hook = self.stock.text_decoder.register_forward_hook(lambda _, x, y: passes.append((x[0], y.loss)))
        with hook, self._autocast():
            self.stock.predict_answers(samples=samples, answer_list=list(answers), **options)
        ids, losses = passes[-1]
        found = dict(zip(map(tuple, ids[:, 1:].tolist()), (-losses.float()).tolist(), strict=True))
        tokens = self.stock.tokenizer(list(answers), padding="longest").input_ids
        return {a: found.get(tuple(own[1:]), _UNRANKED) for a, own in zip(answers, tokens, strict=True)}

    def _samples(self, questions: Questions, rows: Sequence[int]) -> dict[str, Any]:
        images = torch.stack([questions.visuals[questions.images[row]].features for row in rows])
        return {
            "image": images.to(self.device),
            "text_input": [self._process(questions.texts[r]) for r in rows],
        }

    def _autocast(self) -> torch.autocast:
        dtype = compute_dtype(self.settings.precision, self.device.type)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)

    def trained_state(self) -> dict[str, Tensor]:
        """With the momentum copies, which change without a gradient."""
        changing = {name: p.detach() for name, p in self.named_parameters() if "_m." in name}
        return super().trained_state() | changing

    def train(self, mode: bool = True) -> "StockNetwork":
        super().train(mode)
        self.stock.visual_encoder.train(mode and self.settings.train_vision)
        return self


def _load(settings: LavisSettings, checkpoint: Checkpoint) -> tuple[Any, int]:
    """The model, and the size of its images."""
    kind = registry.get_model_class(settings.name)
    if kind is None:
        hint = did_you_mean(settings.name, registry.list_models())
        raise InputError(f"LAVIS has no model '{settings.name}'; {hint}")
    if settings.model_type not in (types := kind.PRETRAINED_MODEL_CONFIG_DICT):
        hint = did_you_mean(settings.model_type, types)
        raise InputError(f"{settings.name} has no model type '{settings.model_type}'; {hint}")
    tensors = checkpoint.tensors()  # refuses a file that holds code before LAVIS opens it
    defaults = OmegaConf.load(kind.default_config_path(settings.model_type))
    local = {"load_finetuned": True, "finetuned": str(checkpoint.file.absolute())}
    config = OmegaConf.merge(defaults.model, settings.options, local)
    try:
        model = kind.from_config(config)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].strip()
        raise InputError(f"{checkpoint.file} does not fit this model: {cause}") from error
    if lacking := [part for part in ("visual_encoder", "text_decoder") if not hasattr(model, part)]:
        raise InputError(
            f"{settings.name} has no {lacking[0]}, so it does not rank answers as albef_vqa does."
        )
    # LAVIS loads whatever keys happen to match, even none.
    needed = {name: p for name, p in model.named_parameters() if p.requires_grad}
    check_fit(needed, {name: tensor for name, tensor in tensors.items() if name in needed}, checkpoint.file)
    return model, config.image_size


NETWORKS["lavis"] = StockNetwork
