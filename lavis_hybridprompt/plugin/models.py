"""Our models behind LAVIS's model interface."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from lavis.common.dist_utils import is_dist_avail_and_initialized
from lavis.common.registry import registry
from lavis.common.utils import get_cache_path
from lavis.models.base_model import BaseModel
from omegaconf import OmegaConf
from torch import Tensor, nn

from lavis_hybridprompt.answering.batch import Batch, Picture, encode
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.data.answers import collect_answers
from lavis_hybridprompt.data.batching import distinct_images
from lavis_hybridprompt.data.images import ImageLike
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.network import BackboneNetwork, Network
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.plugin import checkpoints
from lavis_hybridprompt.plugin.processors import (
    ZOO_PREPROCESSING,
    ImageProcessor,
    distinct_sheets,
    restored_picture,
)
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.store.model_folder import StoredModel, check_unused, save_model
from lavis_hybridprompt.training.data_settings import AOKVQASettings, DataSettings, SplitFiles
from lavis_hybridprompt.training.labels import build_vocabulary, make_label
from lavis_hybridprompt.training.recipe import read_model_section
from lavis_hybridprompt.training.task import Task

_ZOO = Path(__file__).with_name("zoo")
# What LAVIS's VQA task passes to steer a beam search or prune candidates. An exact search needs neither.
_SEARCH_OPTIONS = ("inference_method", "num_beams", "max_len", "min_len", "num_ans_candidates")
_PRIMING_IMAGES = 32


class PluginModel(BaseModel):
    """Builds its `core` on first use, since LAVIS's `load_model` names a checkpoint only afterwards."""

    arch: ClassVar[str]

    def __init__(self, build: Callable[[], Ensemble]) -> None:
        super().__init__()
        self._build: Callable[[], Ensemble] | None = build

    @property
    def core(self) -> Ensemble:
        if self._build:
            self.adopt(self._build().train(self.training))
        return self.ensemble

    def adopt(self, core: Ensemble) -> None:
        self.ensemble, self._build = core, None

    def load_later(self, checkpoint: Path) -> None:
        self._modules.clear()
        self._build = lambda: _stored(checkpoint)

    # Every walk over a module's parts starts with one of these two.

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        yield "ensemble", self.core

    def named_modules(self, *args: Any, **options: Any) -> Iterator[tuple[str, nn.Module]]:
        self.adopt(self.core)
        return super().named_modules(*args, **options)

    # Loading and saving

    @classmethod
    def default_config_path(cls, model_type: str) -> str:
        types = cls.PRETRAINED_MODEL_CONFIG_DICT
        if model_type not in types:
            hint = did_you_mean(model_type, types)
            raise InputError(f"{cls.arch} has no model type '{model_type}'; {hint}")
        return types[model_type]

    @classmethod
    def from_pretrained(cls, model_type: str) -> "PluginModel":
        section = OmegaConf.load(cls.default_config_path(model_type)).model
        return cls(lambda: cls._core_of({**section, "arch": cls.arch}))

    @classmethod
    def from_config(cls, cfg: Any = None) -> "PluginModel":
        """A recipe's `model:` section. A new model's `answers`, a list, are those that its heads learn."""
        core = cls._core_of(cfg)
        return cls(lambda: core).train()

    @classmethod
    def _core_of(cls, cfg: Any) -> Ensemble:
        section: Any = OmegaConf.to_container(OmegaConf.create(cfg or {}), resolve=True)
        answers = _answer_list(section.pop("answers", None), "answers")
        if checkpoint := section.get("checkpoint"):
            if answers:
                raise InputError("A checkpoint brings its own answers.")
            if (file := Path(str(checkpoint)).expanduser()).is_file():
                naming = ("arch", "model_type", "checkpoint", "load_finetuned")
                return checkpoints.read_checkpoint(file, **{k: section[k] for k in section.keys() - naming})
        settings, stored = read_model_section(section, cls.arch)
        if stored:
            return stored.build(**settings.model_dump())
        if answers is None and (rows := _rows_of_stock_run(cfg)):
            return model_for_rows(settings, rows, DataSettings().max_answers)
        return Ensemble(settings, Vocabulary.untrained(answers or ()))

    def load_checkpoint(self, url_or_filename: str | Path) -> None:
        """Become the model in a model folder, a run, or a checkpoint_N.pth of LAVIS's runner."""
        core = _stored(Path(url_or_filename).expanduser())
        if (core.settings.arch == "tcf") != (self.arch == "tcf"):  # their processors differ
            raise InputError(f"{url_or_filename} holds a {core.settings.arch} model, not {self.arch}.")
        self.adopt((core if self._build else core.to(self.device)).train(self.training))

    def save_checkpoint(self, folder: str | Path) -> None:
        """Write a new model folder, which every command can open."""
        check_unused(Path(folder))
        save_model(self.core, Path(folder))

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """Without the frozen weights, which LAVIS's runner would leave out on saving but want on resuming."""
        state = {} if destination is None else destination
        state.update({prefix + name: tensor for name, tensor in checkpoints.state_of(self.core).items()})
        return state

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> Any:
        checkpoints.load_state(self.core, state_dict, "The checkpoint")
        return nn.modules.module._IncompatibleKeys([], [])

    # Images

    @property
    def device(self) -> torch.device:
        return self.core.device

    @property
    def vis_processor(self) -> ImageProcessor:
        """The processor that fits this model, which after `load_checkpoint` may not be the zoo's."""
        views = (view for encoder in self.core.encoders for view in encoder.views)
        return ImageProcessor(*dict.fromkeys(views))

    def process_image(self, image: ImageLike) -> Tensor:
        return self.vis_processor(image)

    def _batch(self, samples: Mapping[str, Any]) -> Batch:
        sheets, texts, processor = samples["image"], samples["text_input"], self.vis_processor
        texts = [texts] if isinstance(texts, str) else list(texts)
        shape, zoos = tuple(sheets.shape[1:]), ImageProcessor(ZOO_PREPROCESSING).shape
        picture: Callable[[Tensor], Picture]
        if shape == processor.shape:
            picture = processor.picture
        elif shape == zoos and self.core.settings.arch in ("ensemble", "smolvlm"):
            picture = restored_picture
        else:
            wanted = ", ".join(map(str, processor.shape))
            raise InputError(
                f"Images must be [N, {wanted}], not {list(sheets.shape)}; use model.vis_processor."
            )
        if not texts or len(sheets) not in (1, len(texts)):
            raise InputError(
                f"Got {len(sheets)} images for {len(texts)} questions; give one image, or one for each."
            )
        distinct, images = distinct_sheets(sheets)
        return Batch(list(map(picture, distinct)), images * (len(texts) // len(sheets)), texts)

    # Training and answering

    def forward(self, samples: Mapping[str, Any]) -> dict[str, Tensor]:
        """`loss`, and each of its parts by name. Our runner's samples hold the arguments of its step."""
        if "network" in samples:
            parts = Task().losses(**samples)
            return {"loss": torch.stack(list(parts.values())).sum(), **parts}
        core, batch, labels = self.core, self._batch(samples), self._labels(samples)
        networks = {name: n for name, n in core.readers.items() if isinstance(n, Network)}
        if not networks:
            raise InputError(
                "This ensemble has no network in its mix. Train it with run.runner: hybrid_runner."
            )
        # The paper's template moves from gold to predicted topics, here over the first epoch.
        progress = min(
            1.0, samples.get("epoch", 0) + samples.get("iters", 0) / samples.get("num_iters_per_epoch", 1)
        )
        with torch.autocast(self.device.type, enabled=False):  # model.precision decides, not run.amp
            losses = {name: Task().losses(n, batch, labels, progress) for name, n in networks.items()}
        parts = {
            part if len(losses) == 1 else f"{name}_{part}": loss
            for name, own in losses.items()
            for part, loss in own.items()
        }
        total = torch.stack(list(parts.values())).sum()
        if is_dist_avail_and_initialized():  # LAVIS's DistributedDataParallel wants every weight used
            total = total + 0 * sum(p.flatten()[:1].sum() for p in core.parameters() if p.requires_grad)
        core.can_answer = core.can_answer or total.requires_grad
        return {"loss": total, **parts}

    def predict_answers(
        self,
        samples: Mapping[str, Any],
        *,
        answer_list: Sequence[str] | None = None,
        prompt: str = "",
        **search_options: object,
    ) -> list[str]:
        """One answer for each question: out of `answer_list`, or else as `ask` gives it."""
        for name in sorted(search_options.keys() - _SEARCH_OPTIONS):
            hint = did_you_mean(name, ["answer_list", *_SEARCH_OPTIONS])
            raise InputError(f"unknown option '{name}'; {hint}")
        if prompt:
            raise InputError("prompt is not supported: this model builds its own input from the question.")
        if (candidates := _answer_list(answer_list, "answer_list")) == ():
            raise InputError("answer_list is empty.")
        self.core.check_can_answer()
        training = self.training  # LAVIS's loaders leave it on by default
        try:
            return self.eval().core.best(self._batch(samples), candidates)
        finally:
            self.train(training)

    def _labels(self, samples: Mapping[str, Any]) -> list[Label]:
        vocabulary, topics = self.core.vocabulary, Topics.builtin()
        if not vocabulary.answers and not self.core.has_decoder:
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


@registry.register_model("hybrid_prompt")
class HybridPromptModel(PluginModel):
    arch = "hybrid_prompt"
    PRETRAINED_MODEL_CONFIG_DICT: ClassVar = {
        name: str(_ZOO / f"hybrid_prompt_{name}.yaml") for name in ("base", "smolvlm")
    }


@registry.register_model("tcf")
class TCFModel(PluginModel):
    arch = "tcf"
    PRETRAINED_MODEL_CONFIG_DICT: ClassVar = {"base": str(_ZOO / "tcf_base.yaml")}


@registry.register_model("ensemble")
class EnsembleModel(PluginModel):
    """So that LAVIS's Config takes its recipes. It is not in the zoo, since untrained it is `base`."""

    arch = "ensemble"
    PRETRAINED_MODEL_CONFIG_DICT: ClassVar = {"base": HybridPromptModel.PRETRAINED_MODEL_CONFIG_DICT["base"]}


def model_for_rows(settings: ModelSettings, rows: Sequence[Record], most_answers: int) -> Ensemble:
    """A new model for LAVIS's own runner. Its heads get the answers of these training rows."""
    rows = [replace(row, topic=None) if row.topic else row for row in rows]  # its batches carry none
    model = Ensemble(settings, build_vocabulary(rows, collect_answers(rows, most_answers), Topics.builtin()))
    examples = list(map(Picture, distinct_images(rows)[0][:_PRIMING_IMAGES]))
    for network in model.networks.values():
        if isinstance(network, BackboneNetwork) and examples:
            network.backbone.prime(lambda: encode(examples, network.vision.eval(), model.device))  # noqa: B023
    return model


def _rows_of_stock_run(section: Any) -> list[Record]:
    """LAVIS's task shows a model only its own section, so the training files come from the run's Config."""
    config = registry.get("configuration", no_warning=True)
    if config is None or config.model_cfg is not section or config.run_cfg.get("evaluate"):
        return []
    rows = []
    for name, dataset in config.datasets_cfg.items():
        if train := dataset.build_info.annotations.get("train"):
            paths = [train.storage] if isinstance(train.storage, str) else train.storage
            data = AOKVQASettings() if name == "aok_vqa" else DataSettings()
            files = SplitFiles(
                storage=list(map(get_cache_path, paths)),
                images=get_cache_path(dataset.build_info.images.storage),
                columns=data.columns,
            )
            rows += data.read("train", files)
    return rows


def _stored(path: Path) -> Ensemble:
    return checkpoints.read_checkpoint(path) if path.is_file() else StoredModel.open(path).build()


def _answer_list(answers: Sequence[str] | None, name: str) -> tuple[str, ...] | None:
    if answers is None:
        return None
    if isinstance(answers, str) or not all(isinstance(answer, str) for answer in answers):
        raise InputError(f"{name} must be a list of strings.")
    return tuple(dict.fromkeys(answers))
