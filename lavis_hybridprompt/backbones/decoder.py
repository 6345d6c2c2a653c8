"""BLIP's answer decoder, which serves HybridPrompt as a language prior."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.answering.search import Tokens
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.transformer import KeysValues, Stack, TextEmbeddings, WordHead


class Decoder(nn.Module):
    def __init__(self, tensors: Mapping[str, Tensor], heads: int | None, start: int, end: int) -> None:
        super().__init__()
        self.start, self.end = start, end
        self.embeddings = TextEmbeddings(tensors, "decoder.embeddings")
        self.stack = Stack.shaped_like(tensors, "decoder.stack", heads)
        words, width = self.embeddings.words.shape
        self.head = WordHead(width, words)

    def closed_gate(self) -> nn.Parameter:
        """How much each head of each layer reads from the template."""
        return nn.Parameter(torch.zeros(len(self.stack.blocks), self.stack.blocks[0].shape.heads, 1))


class Decoding:
    """The decoder, set to answer one batch: the keys and values of its questions are computed once."""

    def __init__(
        self,
        decoder: Decoder,
        questions: Sequence[Tensor],
        templates: Sequence[Tensor] = (),
        gate: Tensor | None = None,
    ) -> None:
        self._decoder = decoder
        self._lengths = [[len(states) for states in part] for part in (questions, templates) if part]
        self._contexts: list[list[KeysValues]] = []
        parts = [torch.cat(list(part)) for part in (questions, templates) if part]
        for layer, block in enumerate(decoder.stack.blocks):
            assert block.cross is not None
            contexts = [block.cross.keys_values(states, AttentionLayout.within([])) for states in parts]
            if templates and gate is not None:
                contexts[1] = contexts[1]._replace(gate=gate[layer].tanh())
            self._contexts.append(contexts)

    def next_tokens(self, prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
        """Log-probabilities of the token after each (question, prefix)."""
        ends = [end - 1 for end in accumulate(len(prefix) + 1 for _, prefix in prefixes)]
        return self._decoder.head(self.states(prefixes)[ends]).log_softmax(-1)

    def loss(self, answers: Sequence[tuple[int, Tokens]], weights: Sequence[float]) -> Tensor:
        """The weighted sum of the negative log-probabilities of each (question, answer)."""
        logits = self._decoder.head(self.states(answers))
        targets = [token for _, tokens in answers for token in (*tokens, self._decoder.end)]
        each = [w for (_, tokens), w in zip(answers, weights, strict=True) for _ in range(len(tokens) + 1)]
        losses = F.cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="none")
        return losses @ logits.new_tensor(each)

    def states(self, prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
        """The final states of the start token and each prefix's tokens, end to end."""
        # Answers are a few tokens long, so reading a prefix again is cheaper than caching its keys.
        # A question's prefixes form one tree, in which each shared beginning is read once.
        decoder = self._decoder
        trees: dict[int, dict[Tokens, int]] = {}
        paths = []
        for question, prefix in prefixes:
            tree, ids = trees.setdefault(question, {}), (decoder.start, *prefix)
            paths += [(question, tree.setdefault(ids[: end + 1], len(tree))) for end in range(len(ids))]
        sizes = [len(tree) for tree in trees.values()]
        causal = AttentionLayout.within(sizes, list(map(_ancestors, trees.values())))
        layouts = [AttentionLayout(sizes, lengths, list(trees)) for lengths in self._lengths]

        nodes = [node for tree in trees.values() for node in tree]
        x = decoder.embeddings(
            decoder.embeddings.look_up([n[-1] for n in nodes]), [len(n) - 1 for n in nodes]
        )
        for block, contexts in zip(decoder.stack.blocks, self._contexts, strict=True):
            x = block(x, causal, [s._replace(layout=p) for s, p in zip(contexts, layouts, strict=True)])
        starts = dict(zip(trees, accumulate(sizes, initial=0), strict=False))
        return x.index_select(0, torch.tensor([starts[q] + row for q, row in paths], device=x.device))


def _ancestors(tree: Mapping[Tokens, int]) -> Tensor:
    """Each node sees itself and the nodes that lead to it. A parent comes before its children."""
    mask = np.eye(len(tree), dtype=bool)
    for node, row in islice(tree.items(), 1, None):
        mask[row] |= mask[tree[node[:-1]]]
    return torch.from_numpy(mask)
