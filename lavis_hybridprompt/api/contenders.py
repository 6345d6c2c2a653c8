"""The models that a comparison or an ablation can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lavis.common.registry import registry

from lavis_hybridprompt.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Contender:
    name: str
    model: Mapping[str, Any]
    run: Mapping[str, Any] = field(default_factory=dict)
    rates: Sequence[float] = ()
    """Learning rates to choose among, on the selection images."""
    trained: bool = True
    recipe: Path | None = None


_BASELINE_RATES = (3e-5, 1e-4, 2e-4)
_TCF_RUN = {"max_epoch": 6}
_KNOWN = {
    contender.name: contender
    for contender in (
        Contender("hybrid_prompt", {"arch": "hybrid_prompt"}),
        Contender("hybrid_prompt_quick", {}, recipe=Path("projects/quick.yaml")),
        Contender("blip_vqa", {"arch": "blip_vqa"}, rates=_BASELINE_RATES),
        Contender("blip_vqa_untrained", {"arch": "blip_vqa"}, trained=False),
        Contender("tcf", {"arch": "tcf"}, _TCF_RUN),
        Contender("tcf_adversarial", {"arch": "tcf"}, {**_TCF_RUN, "adversarial": {"epochs": 2}}),
    )
}
DEFAULT_MODELS = ("hybrid_prompt", "blip_vqa", "blip_vqa_untrained")
SOFT_PROMPT_LENGTHS = (2, 8, 16)
_TABLE_4 = (
    "answer_verification",
    "soft_prompts",
    "contrastive_samples",
    "topic_classification",
    "prompt_concatenation",
)


def contender(spec: str) -> Contender:
    """`NAME` or `NAME=WEIGHTS`. With weights, NAME may be any model in LAVIS's registry."""
    name, _, weights = spec.partition("=")
    if name in _KNOWN:
        known = _KNOWN[name]
        return replace(known, model={**known.model, "weights": weights}) if weights else known
    if name not in registry.list_models():
        raise InputError(f"unknown model '{name}'; {did_you_mean(name, [*_KNOWN, 'albef_vqa'])}")
    if not weights:
        raise InputError(f"{name} needs a local checkpoint: {name}=FILE")
    return Contender(name, {"arch": "lavis", "name": name, "weights": weights}, rates=_BASELINE_RATES)


def ablations(lengths: Sequence[int]) -> list[Contender]:
    """The paper's model, the rows of its Table 4, no template at all, and the lengths of its Figure 5."""
    changes: dict[str, dict[str, object]] = {"complete": {}}
    changes |= {f"no_{switch}": {switch: False} for switch in (*_TABLE_4, "template")}
    changes |= {f"soft_length_{length}": {"soft_prompt_length": length} for length in lengths}
    paper: dict[str, object] = {
        "arch": "hybrid_prompt",
        "tune": "adapters",
    }  # naming `tune` turns the few-shot defaults off
    return [Contender(name, paper | change) for name, change in changes.items()]
