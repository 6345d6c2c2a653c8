"""Our models behind LAVIS's model interface."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from lavis.common.registry import registry
from lavis.models.base_model import BaseModel
from omegaconf import OmegaConf
from torch import Tensor

from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.models.adversarial import adversarial_losses
from lavis_hybridprompt.models.batch import Label, Questions
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.plugin.processors import ImageProcessor
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.store.features import run_encoder
from lavis_hybridprompt.store.model_folder import StoredModel, check_unused, model_class, save_model
from lavis_hybridprompt.training.labels import make_label
from lavis_hybridprompt.training.recipe import read_model_section

_ZOO = Path(__file__).with_name("zoo")
# What LAVIS's VQA task passes to steer a beam search or prune candidates. An exact search needs neither.
_SEARCH_OPTIONS = ("inference_method", "num_beams", "max_len", "min_len", "num_ans_candidates")


class PluginModel(BaseModel):
    """Takes LAVIS's batches, or those of our task, which bring `questions` and `labels` ready made."""

    arch: ClassVar[str]

    def __init__(self, core: AnswerModel) -> None:
        super().__init__()
        self.core = core

    @classmethod
    def default_config_path(cls, model_type: str) -> str:
        types = cls.PRETRAINED_MODEL_CONFIG_DICT
        if model_type not in types:
            raise InputError(
                f"{cls.arch} has no model type '{model_type}'; {did_you_mean(model_type, types)}"
            )
        return types[model_type]

    @classmethod
    def from_config(cls, cfg: Any = None) -> "PluginModel":
        """A recipe's `model:` section. A new model's `answers`, a list, are those that its heads learn."""
        section: Any = OmegaConf.to_container(OmegaConf.create(cfg or {}), resolve=True)
        answers = _answer_list(section.pop("answers", None), "answers") or ()
        settings, stored = read_model_section({"arch": cls.arch, **section})
        if stored is None:
            return cls(model_class(settings.arch)(settings, Vocabulary.untrained(answers)))
        if answers:
            raise InputError("A checkpoint brings its own answers.")
        return cls(stored.build(**settings.model_dump()))

    def load_checkpoint(self, url_or_filename: str | Path) -> None:
        """Become the model in a model folder or run, whatever its backbone and answers."""
        stored = StoredModel.open(Path(url_or_filename))
        if stored.settings.get("arch") != self.arch:
            raise InputError(f"{stored.folder} holds a {stored.settings.get('arch')} model, not {self.arch}.")
        self.core = stored.build().to(self.device).train(self.training)

    def save_checkpoint(self, folder: str | Path) -> None:
        """Write a new model folder, for a model trained in a loop of one's own."""
        check_unused(Path(folder))
        save_model(self.core, Path(folder))

    @property
    def device(self) -> torch.device:
        return self.core.device

    @property
    def vis_processor(self) -> ImageProcessor:
        """The processor that fits this model, which after `load_checkpoint` may not be the zoo's."""
        return ImageProcessor(self.core.vision.preprocessing)

    def forward(self, samples: Mapping[str, Any]) -> dict[str, Tensor]:
        """`loss`, and each of its parts by name."""
        labels = samples.get("labels") or self._labels(samples)
        objective = self.core.objective(self._questions(samples), labels, samples.get("progress", 0.0))
        if samples.get("adversarial"):
            losses = adversarial_losses(objective, samples["adversarial"])
        else:
            losses = {**objective.fixed, **objective.run(None).losses}
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def predict_answers(
        self,
        samples: Mapping[str, Any],
        *,
        answer_list: Sequence[str] | None = None,
        prompt: str = "",
        **search_options: object,
    ) -> list[str]:
        """One answer for each question, out of `answer_list` or else the model's own."""
        for name in sorted(search_options.keys() - _SEARCH_OPTIONS):
            raise InputError(
                f"unknown option '{name}'; {did_you_mean(name, ['answer_list', *_SEARCH_OPTIONS])}"
            )
        if prompt:
            raise InputError("prompt is not supported: this model builds its own input from the question.")
        candidates = _answer_list(answer_list, "answer_list")
        self.core.check_can_answer()
        training = self.training  # LAVIS's loaders leave it on by default
        try:
            if training:
                self.eval()
            return self.core.best(self._questions(samples), candidates)
        finally:
            if training:
                self.train()

    def _questions(self, samples: Mapping[str, Any]) -> Questions:
        if "questions" in samples:
            return samples["questions"]
        pixels, texts = samples["image"], samples["text_input"]
        texts = [texts] if isinstance(texts, str) else list(texts)
        size = self.core.vision.preprocessing.size
        if pixels.shape[1:] != (3, size, size):
            raise InputError(
                f"Images must be [N, 3, {size}, {size}], not {list(pixels.shape)}; use model.vis_processor."
            )
        if not texts or len(pixels) not in (1, len(texts)):
            raise InputError(
                f"Got {len(pixels)} images for {len(texts)} questions; give one image, or one for each."
            )
        distinct, images = _distinct(pixels)
        return Questions(
            run_encoder(self.core.vision, pixels[distinct]), images * (len(texts) // len(pixels)), texts
        )

    def _labels(self, samples: Mapping[str, Any]) -> list[Label]:
        vocabulary, topics = self.core.vocabulary, Topics.builtin()
        if not vocabulary.answers and not self.core.can_answer:
            raise InputError("This model has no answer list to train on. Give from_config some `answers`.")
        answers = zip(samples["answer"], samples["weight"].tolist(), strict=True)
        labels = []
        for question, count in zip(samples["text_input"], samples["n_answers"].tolist(), strict=True):
            shares = dict(islice(answers, count))
            answer = max(shares, key=shares.__getitem__)
            topic = topics.label(question, answer)
            if topic not in vocabulary.library.samples:  # the model has its user's own topics
                place = vocabulary.place(answer)
                topic = vocabulary.library.topics[-1] if place is None else vocabulary.answer_topics[place]
            labels.append(make_label(shares, topic, topics, seed=int(torch.randint(2**31, ()))))
        return labels


def _answer_list(answers: Sequence[str] | None, name: str) -> list[str] | None:
    if answers is None:
        return None
    if isinstance(answers, str) or not all(isinstance(answer, str) for answer in answers):
        raise InputError(f"{name} must be a list of strings.")
    return list(dict.fromkeys(answers))


def _distinct(pixels: Tensor) -> tuple[list[int], list[int]]:
    """LAVIS repeats an image for each question. The first of each, and every image's place among those."""
    firsts: list[int] = []
    places, sums = [], pixels.flatten(1)[:, ::97].sum(1).tolist()
    for row, image in enumerate(pixels):
        same = (
            p for p, first in enumerate(firsts) if sums[first] == sums[row] and pixels[first].equal(image)
        )
        places.append(next(same, len(firsts)))
        if places[-1] == len(firsts):
            firsts.append(row)
    return firsts, places


@registry.register_model("hybrid_prompt")
class HybridPromptModel(PluginModel):
    arch = "hybrid_prompt"
    PRETRAINED_MODEL_CONFIG_DICT: ClassVar = {"base": str(_ZOO / "hybrid_prompt_base.yaml")}


@registry.register_model("tcf")
class TCFModel(PluginModel):
    arch = "tcf"
    PRETRAINED_MODEL_CONFIG_DICT: ClassVar = {"base": str(_ZOO / "tcf_base.yaml")}
