"""What search and training ask of any answer decoder, and BLIP's decoder."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lavis_hybridprompt.backbones.tokenizer import Tokens
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.kv_cache import ROOT, Pass, TokenTree
from lavis_hybridprompt.nn.transformer import KeysValues, Stack, TextEmbeddings, WordHead

_STATES_PER_CHUNK = 64
_MOST_KEPT_STATES = 512
"""Beyond this, the backward pass computes the vocabulary's logits again."""


class Decoding:
    """A decoder, set to answer one batch of questions. A prefix is (question, first tokens of an answer).

    Without gradients, all that it has read stays cached, so it must not outlive a change of the weights.
    """

    def __init__(self, head: Callable[[Tensor], Tensor], end: int, known: Sequence[Tensor] = ()) -> None:
        """`known` are the keys and values of prompts' beginnings, as a `TokenTree` takes them."""
        self._head, self._end, self._known = head, end, known

    @cached_property
    def _cached(self) -> "_Progress":
        return _Progress(self._known, cached=True)

    def states(self, prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
        """The final state after each prefix, [n, D]. The empty one stands before the first answer token."""
        paths, states = self._read(prefixes)
        return torch.stack([states[path[-1]] for path in paths])

    def next_tokens(self, prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
        """Log-probabilities of the token after each prefix, [n, V]."""
        return self._predict(self.states(prefixes))

    def log_probabilities(self, answers: Sequence[tuple[int, Tokens]], smoothing: float = 0.0) -> Tensor:
        """For each answer, the sum over its tokens and the end token, with torch's label `smoothing`."""
        paths, states = self._read(answers)
        following: dict[int, list[tuple[int, int]]] = {}
        for index, ((_, tokens), path) in enumerate(zip(answers, paths, strict=True)):
            for node, token in zip(path, (*tokens, self._end), strict=True):
                following.setdefault(node, []).append((token, index))

        nodes = list(following)
        score = self._score
        if torch.is_grad_enabled() and len(nodes) > _MOST_KEPT_STATES:
            score = partial(checkpoint, self._score, use_reentrant=False)
        totals = states[nodes[0]].new_zeros(len(answers))
        for start in range(0, len(nodes), _STATES_PER_CHUNK):
            chunk = nodes[start : start + _STATES_PER_CHUNK]
            steps = [(row, *step) for row, node in enumerate(chunk) for step in following[node]]
            rows, targets, owners = to_device(steps, totals.device).T
            scores = score(torch.stack([states[node] for node in chunk]), rows, targets, smoothing)
            totals = totals.index_add(0, owners, scores)
        return totals

    def _score(self, states: Tensor, rows: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        predicted = self._predict(states)
        picked = predicted[rows, targets]
        return picked.lerp(predicted.mean(1)[rows], smoothing) if smoothing else picked

    def _predict(self, states: Tensor) -> Tensor:
        return self._head(states).log_softmax(-1, dtype=torch.float32)

    def _read(self, prefixes: Sequence[tuple[int, Tokens]]) -> tuple[list[list[int]], dict[int, Tensor]]:
        """Each prefix's nodes, from the prompt's last on, and their final states."""
        progress = _Progress(self._known, cached=False) if torch.is_grad_enabled() else self._cached
        paths = []
        for question, tokens in prefixes:
            if question not in progress.prompts:
                progress.prompts[question] = self._add_prompt(progress.tree, question)
            start = progress.prompts[question]
            paths.append([start, *progress.tree.extend(start, tokens, question)])
        for nodes in progress.tree.unread({node for path in paths for node in path}):
            progress.states.update(zip(nodes.outputs, self._forward(nodes).unbind(), strict=True))
        return paths, progress.states

    def _add_prompt(self, tree: TokenTree, question: int) -> int:
        """Add what the decoder reads before this question's answer, and return the last node."""
        raise NotImplementedError

    def _forward(self, nodes: Pass) -> Tensor:
        """The final states of the pass's outputs."""
        raise NotImplementedError


class _Progress:
    def __init__(self, known: Sequence[Tensor], *, cached: bool) -> None:
        self.tree = TokenTree(known, cached=cached)
        self.prompts: dict[int, int] = {}
        self.states: dict[int, Tensor] = {}


class Decoder(nn.Module):
    """BLIP's decoder, which cross-attends to the encoded question."""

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

    def decoding(
        self, questions: Sequence[Tensor], templates: Sequence[Tensor] = (), gate: Tensor | None = None
    ) -> Decoding:
        return _BlipDecoding(self, questions, templates, gate)


class _BlipDecoding(Decoding):
    """The keys and values of the questions and templates are computed once."""

    def __init__(
        self, decoder: Decoder, questions: Sequence[Tensor], templates: Sequence[Tensor], gate: Tensor | None
    ) -> None:
        super().__init__(decoder.head, decoder.end)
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

    def _add_prompt(self, tree: TokenTree, question: int) -> int:
        return tree.extend(ROOT, [self._decoder.start], question)[-1]

    def _forward(self, nodes: Pass) -> Tensor:
        embeddings, questions = self._decoder.embeddings, cast(list[int], nodes.owners)
        layouts = [AttentionLayout(nodes.lengths, lengths, questions) for lengths in self._lengths]
        x = embeddings(embeddings.look_up(nodes.tokens), nodes.positions)
        for layer, block in enumerate(self._decoder.stack.blocks):
            contexts = zip(self._contexts[layer], layouts, strict=True)
            x = block(x, nodes.at(layer), [context._replace(layout=layout) for context, layout in contexts])
        return x
