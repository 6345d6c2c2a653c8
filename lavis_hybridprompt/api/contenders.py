"""The models that a comparison or an ablation can hold, and which options reach each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lavis_hybridprompt.config import ARCHS
from lavis_hybridprompt.errors import InputError, did_you_mean

_SMOLVLM_KEYS = {
    "smolvlm_weights": "weights",
    **{key: key for key in ("precision", "adapter_rank", "activation_checkpointing", "tiles")},
}
"""The ensemble's keys that concern SmolVLM, each with its name for that model alone."""


@dataclass(frozen=True)
class Contender:
    name: str
    model: Mapping[str, Any]
    run: Mapping[str, Any] = field(default_factory=dict)
    rates: Sequence[float] = ()
    """Learning rates to choose among, on the selection images."""
    trained: bool = True
    recipe: Path | None = None

    def own_form(self, option: str) -> str | None:
        """Of an option for all models, whose keys are those of `train`. None if it has no use here."""
        section, _, setting = option.partition(".")
        if section != "model":
            return option
        key, arch = setting.partition("=")[0].partition(".")[0], self.model["arch"]
        own = (_SMOLVLM_KEYS if arch == "smolvlm" else {k: k for k in ARCHS[arch].model_fields}).get(key)
        if own is None or (own == "weights" and own in self.model):
            return None
        return f"model.{own}{setting.removeprefix(key)}"


PEER_RATES = {"blip_vqa": (3e-5, 1e-4, 2e-4), "smolvlm": (4e-4, 1e-3, 2.5e-3)}
_TCF_RUN = {"max_epoch": 6}
_KNOWN = {
    contender.name: contender
    for contender in (
        Contender("hybrid_prompt", {"arch": "ensemble"}),
        Contender("hybrid_prompt_quick", {"arch": "ensemble"}, recipe=Path("projects/quick.yaml")),
        Contender("hybrid_prompt_template", {"arch": "hybrid_prompt"}),
        Contender("blip_vqa", {"arch": "blip_vqa"}, rates=PEER_RATES["blip_vqa"]),
        Contender("blip_vqa_untrained", {"arch": "blip_vqa"}, trained=False),
        Contender("smolvlm", {"arch": "smolvlm"}, rates=PEER_RATES["smolvlm"]),
        Contender("smolvlm_untrained", {"arch": "smolvlm"}, trained=False),
        Contender("tcf", {"arch": "tcf"}, _TCF_RUN),
        Contender("tcf_adversarial", {"arch": "tcf"}, {**_TCF_RUN, "adversarial": {"epochs": 2}}),
    )
}
DEFAULT_MODELS = ("hybrid_prompt", "blip_vqa", "blip_vqa_untrained", "smolvlm", "smolvlm_untrained")
SOFT_PROMPT_LENGTHS = (2, 8, 16)
_TABLE_4 = (
    "answer_verification",
    "soft_prompts",
    "contrastive_samples",
    "topic_classification",
    "prompt_concatenation",
)
_NO_TEMPLATE = Contender(
    "no_template",
    {"arch": "blip_vqa", "tune": "adapters", "dropout": 0, "label_smoothing": 0, "strip_punctuation": False},
    {"early_stopping": False},
)


def contender(spec: str) -> Contender:
    """`NAME` or `NAME=WEIGHTS`. With weights, NAME may be any model in LAVIS's registry."""
    name, _, weights = spec.partition("=")
    if name in _KNOWN:
        known = _KNOWN[name]
        return replace(known, model={**known.model, "weights": weights}) if weights else known
    if weights:
        model = {"arch": "lavis", "name": name, "weights": weights}
        return Contender(name, model, {"early_stopping": True}, PEER_RATES["blip_vqa"])
    if name == "albef_vqa":
        raise InputError(f"{name} needs a local checkpoint: {name}=FILE")
    raise InputError(f"unknown model '{name}'; {did_you_mean(name, [*_KNOWN, 'albef_vqa'])}")


def ablations(lengths: Sequence[int], options: Sequence[str]) -> list[Contender]:
    """The paper's model, the rows of its Table 4, no template at all, and the lengths of its Figure 5."""

    def paper(name: str, **changes: object) -> Contender:
        return Contender(name, {"arch": "hybrid_prompt", **changes})

    # Only BLIP can answer without the template.
    on_blip = all(
        option == "model.backbone=blip" for option in options if option.startswith("model.backbone=")
    )
    return [
        paper("complete"),
        *(paper(f"no_{switch}", **{switch: False}) for switch in _TABLE_4),
        *([_NO_TEMPLATE] if on_blip else []),
        *(paper(f"soft_length_{length}", soft_prompt_length=length) for length in lengths),
    ]


def share_options(contenders: Sequence[Contender], options: Sequence[str]) -> dict[str, list[str]]:
    """Each model's options. `NAME:key=value` is for one, and any other for all that can use it."""
    shares: dict[str, list[str]] = {entry.name: [] for entry in contenders}
    if len(shares) < len(contenders):
        raise InputError("Each model can be named only once.")
    for option in options:
        if ":" in option.partition("=")[0]:
            owner, _, own = option.partition(":")
            if owner not in shares:
                raise InputError(
                    f"The option '{option}' is for '{owner}', which is not among {', '.join(shares)}."
                )
            shares[owner].append(own)
            continue
        forms = {entry.name: form for entry in contenders if (form := entry.own_form(option))}
        # One that suits no model goes to all as it is, so that a misspelt key is refused.
        for name, form in (forms or dict.fromkeys(shares, option)).items():
            shares[name].append(form)
    return shares
