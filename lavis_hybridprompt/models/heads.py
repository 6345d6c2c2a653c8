"""HybridPrompt's three classifiers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.tuning import add_adapters, unfreeze
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.nn.checkpoint import load_frozen
from lavis_hybridprompt.nn.linear import Linear, set_precision
from lavis_hybridprompt.nn.transformer import Block, Stack, WordHead

_TOPIC_HIDDEN = 256
_AVERAGE_GAIN = 16.0


class TopicClassifier(nn.Module):
    """One transformer layer (Eq. 4) and an MLP (Eq. 5)."""

    def __init__(self, backbone: Backbone, topics: int, settings: ModelSettings) -> None:
        super().__init__()
        original = backbone.first_joint_block()
        block = Block(original.shape)
        load_frozen(block, _averaging_start(original), "the topic layer")
        self.stack = Stack([block])
        set_precision(self.stack, settings.precision)
        if settings.tune == "all":
            unfreeze(self.stack)
        else:
            add_adapters(self.stack, settings.adapter_rank, reads_image=True)
        self.hidden = Linear(2 * backbone.width, _TOPIC_HIDDEN, gelu=True).initialise()
        self.output = Linear(_TOPIC_HIDDEN, topics).initialise(0.05)

    def forward(self, cls_states: Tensor, top_states: Tensor) -> Tensor:
        return self.output(self.hidden(torch.cat([cls_states, top_states], 1)))


def _averaging_start(pretrained: Block) -> dict[str, Tensor]:
    """Weights under which every token first reads the mean of all tokens, and nothing else.

    A pretrained first layer leaves [CLS] and [TOP] nearly the same for every question, and a few hundred
    steps do not change that. These weights are frozen under adapters, so saved models depend on them.
    """
    tensors, identity = pretrained.state_dict(), torch.eye(pretrained.shape.width)
    for name, tensor in tensors.items():
        if "_norm." in name or name.startswith(("attention.", "cross.output.", "contract.")):
            tensors[name] = torch.full_like(tensor, float(name.endswith("_norm.weight")))
    return tensors | {
        "attention.key.weight": pretrained.attention.key.weight.detach(),  # else queries get no gradient
        "attention.value.weight": identity,
        "attention.output.weight": _AVERAGE_GAIN * identity,
    }


def answer_head(width: int, answers: int, bias: float = 0.0) -> WordHead:
    """An MLP that starts with the same output for every answer, so that it changes no ranking."""
    head = WordHead(width, answers)
    head.dense.initialise()
    head.output.initialise(0.0, bias)
    return head


def verification_head(width: int, answers: int) -> WordHead:
    # About one answer is right. Starting at one half each would give a first loss in the hundreds.
    return answer_head(width, answers, bias=-math.log(answers))


def head_from_mlm(backbone: Backbone, answers: Sequence[str]) -> WordHead:
    """The pretrained MLM head, narrowed to the answers: each is the mean of its word pieces."""
    mlm, head = backbone.mlm_head, WordHead(backbone.width, len(answers))
    head.dense.initialise(mlm["dense.weight"], mlm["dense.bias"])
    head.norm.load_state_dict({part: mlm[f"norm.{part}"] for part in ("weight", "bias")})
    rows = backbone.embed_words(answers, mlm["output.weight"])
    head.output.initialise(rows, backbone.embed_words(answers, mlm["output.bias"]))
    return head
