"""Models and runs of formats 1 and 2, as today's format has them. Nothing else knows those two.

They kept the probe and verification inside HybridPrompt, and always answered from their list.
Format 3 needs no conversion: it only lacks the probe's `directions`.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lavis_hybridprompt.answering.mix import CERTAIN
from lavis_hybridprompt.backbones import renames
from lavis_hybridprompt.config import ModelSettings, PromptSettings

FORMATS = (1, 2)
_AS_IN_FORMAT_1 = {"template": True, "probe": False, "verified_answers": 0}
_AS_RUNS_WERE = {"early_stopping": False, "train_on_held_out": False, "validation_questions": None}
_CALIBRATION_SHARE = 0.1
_VERIFICATION_WEIGHT = 0.35
_STOCK_BLIP = [
    (r"encoder\.", "backbone.vision."),
    *renames.bert(r"stock\.text_encoder\.", "backbone."),
    *renames.bert(r"stock\.text_decoder\.bert\.", "backbone.decoder."),
    *renames.mlm_head(r"stock\.text_decoder\.", "backbone.decoder.head."),
]

Section = Mapping[str, Any]


def names_old_settings(model: Section) -> bool:
    return "experts" not in model and not _AS_IN_FORMAT_1.keys().isdisjoint(model)


def settings(old: Section) -> dict[str, Any]:
    if old["arch"] != "hybrid_prompt":
        return dict(old)
    new = {**_AS_IN_FORMAT_1, "topic_cues": False, **old}
    template, probe, verified = (new.pop(key) for key in _AS_IN_FORMAT_1)
    if template and not (probe or verified):
        return new
    shared = {key: value for key, value in new.items() if key in ModelSettings.model_fields}
    shared["arch"] = "ensemble"
    if template:
        networks = ["hybrid_prompt"]
        shared["prompts"] = {key: value for key, value in new.items() if key in PromptSettings.model_fields}
    elif new["tune"] == "prompts":
        networks, shared["tune"] = [], "adapters"
    else:
        networks = ["blip"]
    experts = networks + ["probe"] * probe + ["verification"] * bool(verified)
    return {**shared, "experts": experts, **({"verified_answers": verified} if verified else {})}


def run(old: Section) -> dict[str, Any]:
    """The content of run.json. `no_effect` are data settings that it ignored, if they were given."""
    before, model, data = {**_AS_IN_FORMAT_1, **old["model"]}, settings(old["model"]), dict(old["data"])
    has_decoder = before["backbone"] == "blip" and before.get("prior") == "decoder"
    sets_aside = has_decoder and before["template"] and not before["probe"]
    no_effect = {} if sets_aside else {"calibration_share": 0.0}
    no_effect |= {"max_answers": 0} if data["checkpoint"] else {}
    given = [f"{name}.{key}" for name, keys in (("model", model), ("run", old["run"])) for key in keys]
    given = [key for key in given if key not in ("model.topic_cues", "model.prompts")]
    if sets_aside and data["calibration_share"] != _CALIBRATION_SHARE:
        given.append("data.calibration_share")
    del data["topics"]  # a digest of what was derived from the rows
    return {
        "model": model,
        "run": {**old["run"], **_AS_RUNS_WERE},
        "data": {**data, "closed_answers": True, **no_effect},
        "old_model": old["model"],
        "given_at_most": given,
        "no_effect": no_effect,
    }


def state(
    old: Section, model: Mapping[str, Tensor], optimizer: Mapping[str, Tensor], answers: int
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The two parts of resume.safetensors."""
    moments = ((label.split(":"), tensor) for label, tensor in optimizer.items())
    renamed = {
        f"{new}:{key}": tensor for (name, key), tensor in moments if (new := _parameter_name(old, name))
    }
    return tensors(old, model, answers), renamed


def _parameter_name(old: Section, name: str) -> str | None:
    """None for one that is no longer there."""
    new = settings(old)
    network = new["experts"][0] if new["arch"] == "ensemble" else new["arch"]
    if network == "blip_vqa":
        pattern, ours = next(rule for rule in _STOCK_BLIP if re.match(rule[0], name))
        name = re.sub(pattern, str(ours), name, count=1)
    unused = network in ("blip", "probe") and name == "prompts.vectors"
    return None if unused else f"{network}.{name}"


def tensors(old: Section, stored: Mapping[str, Tensor], answers: int) -> dict[str, Tensor]:
    rest, new = dict(stored), settings(old)
    sharpness, none = rest.pop("confidence", torch.tensor([1.0, 0.0])).tolist()
    probe = {name: rest.pop(name) for name in list(rest) if name.startswith("probe.")}
    weights = {{"blip_vqa": "blip"}.get(new["arch"], new["arch"]): 1.0}
    if "score_weights" in rest:
        decoder, amc, afv = rest.pop("score_weights").tolist()
        network = new.get("experts", ["hybrid_prompt"])[0]
        term = {"hybrid_prompt": "decoder", "blip": "blip", "probe": "pretrained"}[network]
        weights = {term: decoder, **({"amc": amc, "afv": afv} if network == "hybrid_prompt" else {})}
        fitted = bool(probe) and bool(probe["probe.centre"].any())
        if fitted:
            weights["probe"], added = probe["probe.trust"].tolist()
            weights[term] += added
        if "verification" in new.get("experts", ()) and (fitted or not probe):
            weights["verification"] = _VERIFICATION_WEIGHT
        probe = _probe(probe) if fitted else {}

    numbers = {f"weights.{term}": sharpness * weight for term, weight in weights.items() if weight}
    bias = -math.log(none) if none else CERTAIN if answers else 0.0
    numbers |= {"calibration.bias": bias, "calibration.slope": 1.0}
    parameters = {name: tensor for key, tensor in rest.items() if (name := _parameter_name(old, key))}
    mix = {name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()}
    return {**parameters, **probe, **mix, "taught": torch.tensor(answers)}


def _probe(old: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Its landmarks were standardised already, and padded with zeros. Their rows are not known."""
    centre, scale = old["probe.centre"], old["probe.scale"]
    used, taught = old["probe.landmarks"].any(1), old["probe.weights"].any(0)
    unknown = torch.full((int(used.sum()),), -1)
    parts = {
        "landmarks": centre + scale * old["probe.landmarks"][used].float().view(-1, *centre.shape),
        "keys": unknown,
        "labels": unknown.clone(),
        "centre": centre,
        "scale": scale,
        "taught": taught.nonzero()[:, 0],
        "weights": old["probe.weights"][used][:, taught],
    }
    return {f"probe.{name}": tensor for name, tensor in parts.items()}
