"""A model as one flat state dict, which is what LAVIS's own runner saves in checkpoint_N.pth."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.config import model_settings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import Checkpoint
from lavis_hybridprompt.store.model_folder import FORMAT, check_format, found_from

_DESCRIPTION = "description"
_VOCABULARY = TypeAdapter(Vocabulary)


def state_of(model: Ensemble) -> dict[str, Tensor]:
    """What training changes, and the settings and answers as the bytes of a JSON text."""
    description = {
        "format": FORMAT,
        "model": model.settings.model_dump(),
        "vocabulary": _VOCABULARY.dump_python(model.vocabulary, mode="json"),
    }
    text = torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8).clone()
    return {**model.trained_state(), _DESCRIPTION: text}


def load_state(model: Ensemble, state: Mapping[str, Tensor], origin: object) -> None:
    if _describe(state, origin)[1].answers != model.vocabulary.answers:
        raise InputError(f"{origin} was trained with other answers than this model has.")
    model.load_trained_state({name: t.cpu() for name, t in state.items() if name != _DESCRIPTION}, origin)


def read_checkpoint(file: Path, **changes: object) -> Ensemble:
    """Nothing but tensors and plain values is read from the file. `changes` replace its settings."""
    state = Checkpoint(file, str(file)).tensors()
    settings, vocabulary = _describe(state, file)
    values = {**found_from(settings, file.parent), **changes}
    model = Ensemble(model_settings(values, f"{file}: model"), vocabulary)
    load_state(model, state, file)
    return model


def _describe(state: Mapping[str, Tensor], origin: object) -> tuple[dict[str, object], Vocabulary]:
    try:
        stored = json.loads(state[_DESCRIPTION].cpu().numpy().tobytes())
        version, settings = stored["format"], dict(stored["model"])
        vocabulary = _VOCABULARY.validate_python(stored["vocabulary"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{origin} is not a model folder, or a checkpoint of one of this package's models. "
            "If it holds pretrained weights, name it as model.weights."
        ) from error
    check_format(version, Path(str(origin)))
    return settings, vocabulary
