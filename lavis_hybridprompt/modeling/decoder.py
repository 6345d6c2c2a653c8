"""BLIP's answer decoder, which serves HybridPrompt as a language prior."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.modeling.attention import Pairing
from lavis_hybridprompt.modeling.search import Tokens
from lavis_hybridprompt.modeling.transformer import Source, Stack, TextEmbeddings, WordHead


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


class Answering:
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
        self._sources: list[list[Source]] = []
        parts = [torch.cat(list(part)) for part in (questions, templates) if part]
        for layer, block in enumerate(decoder.stack.blocks):
            assert block.cross is not None
            sources = [block.cross.source(states, Pairing.within([])) for states in parts]
            if templates and gate is not None:
                sources[1] = sources[1]._replace(gate=gate[layer].tanh())
            self._sources.append(sources)

    def next_tokens(self, prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
        """Log-probabilities of the token after each (question, prefix)."""
        ends = [end - 1 for end in accumulate(len(prefix) + 1 for _, prefix in prefixes)]
        return self._decoder.head(self._states(prefixes)[ends]).log_softmax(-1)

    def loss(self, answers: Sequence[tuple[int, Tokens]], weights: Sequence[float]) -> Tensor:
        """The weighted sum of the negative log-probabilities of each (question, answer)."""
        logits = self._decoder.head(self._states(answers))
        targets = [token for _, tokens in answers for token in (*tokens, self._decoder.end)]
        each = [w for (_, tokens), w in zip(answers, weights, strict=True) for _ in range(len(tokens) + 1)]
        losses = F.cross_entropy(logits, torch.tensor(targets, device=logits.device), reduction="none")
        return losses @ logits.new_tensor(each)

    def _states(self, prefixes: Sequence[tuple[int, Tokens]]) -> Tensor:
        # Answers are a few tokens long, so reading a prefix again is cheaper than caching its keys.
        # All prefixes of a question form one run, which keeps attention calls few.
        decoder = self._decoder
        runs: list[tuple[int, list[int]]] = []
        for question, prefix in prefixes:
            if not runs or runs[-1][0] != question:
                runs.append((question, []))
            runs[-1][1].append(len(prefix) + 1)
        totals = [sum(lengths) for _, lengths in runs]
        causal = Pairing.within(
            totals, [torch.block_diag(*map(_causal_mask, lengths)) for _, lengths in runs]
        )
        pairings = [Pairing(totals, lengths, [question for question, _ in runs]) for lengths in self._lengths]

        ids = [token for _, prefix in prefixes for token in (decoder.start, *prefix)]
        x = decoder.embeddings(decoder.embeddings.look_up(ids), [n for _, lengths in runs for n in lengths])
        for block, sources in zip(decoder.stack.blocks, self._sources, strict=True):
            x = block(x, causal, [s._replace(pairing=p) for s, p in zip(sources, pairings, strict=True)])
        return x


@cache
def _causal_mask(length: int) -> Tensor:
    return torch.ones(length, length, dtype=torch.bool).tril()
