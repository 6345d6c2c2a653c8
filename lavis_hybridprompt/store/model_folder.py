"""A model on disk: its trained tensors, its settings, its answers and its topics."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.backbones.region_encoder import FOREIGN
from lavis_hybridprompt.config import OCR_WEIGHTS, ModelSettings, model_settings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import write_json
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import ONNX_FILES, Checkpoint, relocated, split_source
from lavis_hybridprompt.prompts.library import SampleLibrary
from lavis_hybridprompt.store import migrations
from lavis_hybridprompt.store.tensor_files import check_tensors, read_tensors, write_tensors

FORMAT = 4
WEIGHTS, CONFIG, ANSWERS, TOPICS = "model.safetensors", "config.json", "answers.json", "topics.json"
_ANSWERS_CHECKSUM = "answers_checksum"
WEIGHT_KEYS = ("weights", "smolvlm_weights", "detector", *OCR_WEIGHTS)
"""The settings that name pretrained files."""


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    settings: Mapping[str, Any]
    vocabulary: Vocabulary
    old_settings: Mapping[str, Any] | None = None
    """As an earlier format stored them."""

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
            old = config["model"] if config["format"] in migrations.FORMATS else None
            settings = found_from(migrations.settings(old) if old else config["model"], folder)
            return cls(folder, settings, _read_vocabulary(folder, bool(old) or config["closed"]), old)
        except (KeyError, TypeError, AttributeError, ValidationError) as error:
            raise InputError(f"{folder} is damaged, or is not a model folder of this package.") from error

    def tensors(self) -> dict[str, Tensor]:
        tensors, metadata = read_tensors(self.folder / WEIGHTS)
        # A resumed run of an earlier format replaces only the tensors, so they tell their own format.
        if self.old_settings and "checksum" not in metadata:
            return migrations.tensors(self.old_settings, tensors, len(self.vocabulary.answers))
        check_tensors(self.folder / WEIGHTS, tensors, metadata)
        if _ANSWERS_CHECKSUM not in tensors:
            raise InputError(f"{self.folder / WEIGHTS} does not hold a model.")
        if not tensors.pop(_ANSWERS_CHECKSUM).equal(_answers_checksum(self.vocabulary)):
            raise InputError(f"{self.folder / ANSWERS} was changed after training, or is damaged.")
        return tensors

    def build(self, **changes: object) -> Ensemble:
        """The model on the CPU. `changes` replace stored settings, such as the precision."""
        values, tensors = {**self.settings, **changes}, self.tensors()
        others = [name for name in values.get("experts", ()) if name != "smolvlm"]
        if set(others) - {"verification"} and "weights.smolvlm" not in tensors:
            values["experts"] = others  # SmolVLM was dropped, so it need not be fetched
        model = Ensemble(model_settings(values, f"{self.folder / CONFIG}: model"), self.vocabulary)
        model.load_trained_state(tensors, self.folder / WEIGHTS)
        return model


def pinned(settings: ModelSettings) -> ModelSettings:
    """With the pretrained files that it uses named by their content. They are fetched if need be."""
    experts = getattr(settings, "experts", [])
    used = {
        "weights": experts != ["smolvlm"],
        "smolvlm_weights": "smolvlm" in experts,
        "detector": settings.backbone == "regions" and not settings.detector.startswith(FOREIGN),
    }
    found = {key: Checkpoint.find(getattr(settings, key)) for key in used if used[key]}
    if getattr(settings, "ocr", False) is not False:
        own = (key for key, default in OCR_WEIGHTS.items() if getattr(settings, key) != default)
        found |= {key: Checkpoint.find(getattr(settings, key), ONNX_FILES) for key in own}
    return settings.changed(**{key: checkpoint.source for key, checkpoint in found.items()})


def found_from(settings: Mapping[str, Any], home: Path) -> dict[str, Any]:
    """With local weights looked for beside `home`, if they have moved with it."""
    moved = {key: relocated(settings[key], None, home.absolute()) for key in WEIGHT_KEYS if key in settings}
    return {**settings, **moved}


def follow_weights(folder: Path, settings: Mapping[str, Any]) -> None:
    """Name the pretrained files where `settings` have them. The caller has checked that they are the same."""
    with suppress(InputError, KeyError, TypeError):  # `StoredModel.open` tells of a damaged model
        config = read_json(folder / CONFIG)
        stored = config["model"]
        keys = (key for key in WEIGHT_KEYS if key in stored and key in settings)
        moved = {k: settings[k] for k in keys if split_source(stored[k])[0] != split_source(settings[k])[0]}
        if moved:
            write_json(folder / CONFIG, {**config, "model": stored | moved})


def _read_vocabulary(folder: Path, closed: bool) -> Vocabulary:
    texts, topics = TypeAdapter(tuple[str, ...]).validate_python, read_json(folder / TOPICS)
    answers, answer_topics = texts(read_json(folder / ANSWERS)), texts(topics["answer_topics"])
    if len(answers) != len(answer_topics):
        raise InputError(
            f"{folder / ANSWERS} has {len(answers)} answers, but the model was trained with "
            f"{len(answer_topics)}. Restore it; --answers gives a model other candidates."
        )
    by_topic = TypeAdapter(dict[str, tuple[str, ...]]).validate_python
    library = SampleLibrary(by_topic(topics["samples"]), by_topic(topics.get("cues", {})))
    return Vocabulary(answers, answer_topics, library, closed and bool(answers))


def _answers_checksum(vocabulary: Vocabulary) -> Tensor:
    return torch.tensor(zlib.crc32(json.dumps(vocabulary.answers).encode()))


def check_unused(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose another name.")


def save_model(model: Ensemble, folder: Path) -> None:
    write_model(folder, model.settings.model_dump(), model.vocabulary, model.trained_state())


def write_model(
    folder: Path, settings: Mapping[str, Any], vocabulary: Vocabulary, tensors: Mapping[str, Tensor]
) -> None:
    # The tensors come last, and within a run only they change, so a folder is always whole.
    if not (folder / WEIGHTS).exists():
        library = vocabulary.library
        topics = {"samples": library.samples, "cues": library.cues, "answer_topics": vocabulary.answer_topics}
        write_json(folder / CONFIG, {"format": FORMAT, "model": settings, "closed": vocabulary.closed})
        write_json(folder / ANSWERS, vocabulary.answers)
        write_json(folder / TOPICS, topics)
    write_tensors(folder / WEIGHTS, {**tensors, _ANSWERS_CHECKSUM: _answers_checksum(vocabulary)})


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
