"""A model on disk: its trained tensors, its settings, its answers and its topics."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from lavis_hybridprompt.answering.confidence import UNCALIBRATED
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.files import write_json
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.models.tcf import TCF
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.prompts.library import SampleLibrary
from lavis_hybridprompt.store.tensor_files import read_tensors, write_tensors

FORMAT = 2
AS_IN_FORMAT_1 = {"template": True, "probe": False, "verified_answers": 0}
"""Format 1 lacks these settings, and the tensor `confidence`."""
WEIGHTS, CONFIG, ANSWERS, TOPICS = "model.safetensors", "config.json", "answers.json", "topics.json"

MODELS: dict[str, type[AnswerModel]] = {"hybrid_prompt": HybridPrompt, "tcf": TCF}
"""By `model.arch`. The plugin adds LAVIS's own models."""


def model_class(arch: object) -> type[AnswerModel]:
    if str(arch) not in MODELS:
        import_module("lavis_hybridprompt.plugin")  # only now, since our own models do without LAVIS
    if not isinstance(arch, str) or arch not in MODELS:
        raise InputError(f"model.arch: unknown '{arch}'; {did_you_mean(str(arch), MODELS)}")
    return MODELS[arch]


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    settings: Mapping[str, Any]
    vocabulary: Vocabulary

    @classmethod
    def open(cls, path: Path) -> "StoredModel":
        """A model folder, or a run folder for its best model."""
        folder = next((f for f in (path, path / "best", path / "last") if (f / WEIGHTS).is_file()), None)
        if folder is None:
            runs = sorted(str(run.parent) for run in path.glob("*/run.json"))
            hint = f" Choose one of its runs: {', '.join(runs[:5])}" if runs else ""
            raise InputError(f"{path} is not a model folder or a run with a saved model.{hint}")
        try:
            config = read_json(folder / CONFIG)
            check_format(config["format"], folder)
            return cls(folder, migrated_settings(config["model"]), _read_vocabulary(folder))
        except (KeyError, TypeError, AttributeError, ValidationError) as error:
            raise InputError(f"{folder} is damaged, or is not a model folder of this package.") from error

    def tensors(self) -> dict[str, Tensor]:
        return migrated_tensors(read_tensors(self.folder / WEIGHTS)[0])

    def build(self, **changes: object) -> AnswerModel:
        """The model on the CPU. `changes` replace stored settings, such as the precision."""
        model_type = model_class(self.settings.get("arch"))
        settings = model_type.settings_class.parse(
            {**self.settings, **changes}, f"{self.folder / CONFIG}: model"
        )
        model = model_type(settings, self.vocabulary)
        model.load_trained_state(self.tensors(), self.folder / WEIGHTS)
        return model


def migrated_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {**(AS_IN_FORMAT_1 if settings.get("arch") == "hybrid_prompt" else {}), **settings}


def migrated_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {"confidence": torch.tensor(UNCALIBRATED), **tensors}


def _read_vocabulary(folder: Path) -> Vocabulary:
    texts, topics = TypeAdapter(tuple[str, ...]).validate_python, read_json(folder / TOPICS)
    answers, answer_topics = texts(read_json(folder / ANSWERS)), texts(topics["answer_topics"])
    if len(answers) != len(answer_topics):
        raise InputError(
            f"{folder / ANSWERS} has {len(answers)} answers, but the model was trained with "
            f"{len(answer_topics)}. Restore it; --answers gives a model other candidates."
        )
    library = SampleLibrary({topic: texts(samples) for topic, samples in topics["samples"].items()})
    return Vocabulary(answers, answer_topics, library)


def check_unused(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose another name.")


def save_model(model: AnswerModel, folder: Path) -> None:
    write_model(folder, model.settings.model_dump(), model.vocabulary, model.trained_state())


def write_model(
    folder: Path, settings: Mapping[str, Any], vocabulary: Vocabulary, tensors: Mapping[str, Tensor]
) -> None:
    # The tensors come last, and within a run only they change, so a folder is always whole.
    write_json(folder / CONFIG, {"format": FORMAT, "model": settings})
    write_json(folder / ANSWERS, vocabulary.answers)
    write_json(
        folder / TOPICS, {"samples": vocabulary.library.samples, "answer_topics": vocabulary.answer_topics}
    )
    write_tensors(folder / WEIGHTS, tensors)


def check_format(version: object, origin: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{origin} has format {version}, but this release reads up to {FORMAT}. Upgrade the package."
        )


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from error
