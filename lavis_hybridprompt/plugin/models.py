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
from lavis_hybridprompt.modeling.adversarial import adversarial_losses
from lavis_hybridprompt.modeling.batch import Label, Questions
from lavis_hybridprompt.modeling.model import AnswerModel
from lavis_hybridprompt.modeling.vocabulary import Vocabulary
from lavis_hybridprompt.pipeline.features import run_encoder
from lavis_hybridprompt.pipeline.labels import make_label
from lavis_hybridprompt.pipeline.model_folder import StoredModel, model_class
from lavis_hybridprompt.pipeline.recipe import read_model_section
from lavis_hybridprompt.plugin.processors import ImageProcessor
from lavis_hybridprompt.prompts.topics import Topics

_ZOO = Path(__file__).with_name("zoo")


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
        section = OmegaConf.to_container(OmegaConf.create(cfg or {}), resolve=True)
        assert isinstance(section, dict)
        settings, stored = read_model_section({"arch": cls.arch, **section})
        if stored:
            return cls(stored.build(**settings.model_dump()))
        return cls(model_class(settings.arch)(settings, Vocabulary.untrained()))

    def load_checkpoint(self, url_or_filename: str | Path) -> None:
        """Become the model in a model folder or run, whatever its backbone and answers."""
        stored = StoredModel.open(Path(url_or_filename))
        if stored.settings.get("arch") != self.arch:
            raise InputError(f"{stored.folder} holds a {stored.settings.get('arch')} model, not {self.arch}.")
        self.core = stored.build().to(self.device).train(self.training)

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
        self, samples: Mapping[str, Any], answer_list: Sequence[str] | None = None, **search_options: object
    ) -> list[str]:
        """One answer for each question. The search is exact, so LAVIS's beam and pruning options do nothing."""
        self.core.check_can_answer()
        training = self.training  # LAVIS's loaders leave it on by default
        try:
            if training:
                self.eval()
            return self.core.best(self._questions(samples), answer_list)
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
            raise InputError("This model has no answer list to train on. `hybridprompt train` builds one.")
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


def _distinct(pixels: Tensor) -> tuple[list[int], list[int]]:
    """LAVIS repeats an image for each of its questions. The first of each, and every image's place among those."""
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
