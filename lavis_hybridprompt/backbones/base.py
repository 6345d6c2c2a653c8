"""What prompts and heads may know of a backbone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lavis_hybridprompt.backbones.decoder import Decoder
from lavis_hybridprompt.backbones.images import ImageEncoder, Visual
from lavis_hybridprompt.backbones.tokenizer import Tokenizer, Tokens
from lavis_hybridprompt.nn.checkpoint import Checkpoint, check_fit
from lavis_hybridprompt.nn.linear import Linear
from lavis_hybridprompt.nn.transformer import Block, KVCache, Stack, TextEmbeddings, WordHead

Perturbation = Callable[[Tensor, Sequence[int]], Tensor]
"""Shifts word vectors [T, D], given how many of them belong to each question."""


@dataclass(frozen=True)
class TextInput:
    """The token ids that are read with one image, for one question."""

    image: int
    question: Tokens
    texts: Sequence[Tokens]
    """Read side by side, none attending to another."""


@dataclass
class HiddenStates:
    """Final states, split by input."""

    texts: list[list[Tensor]] = field(default_factory=list)
    questions: list[Tensor] = field(default_factory=list)
    """Empty unless the backbone reads the question apart from the texts."""
    attention: tuple[Tensor, Tensor] | None = None
    """If recorded, the last layer's weights from the first input to itself and to the image."""


class Backbone(nn.Module):
    vision: ImageEncoder
    reads_question = False

    def __init__(self, checkpoint: Checkpoint, tensors: dict[str, Tensor], heads: int | None) -> None:
        super().__init__()
        self.source = checkpoint.source
        self.embeddings = TextEmbeddings(tensors, "embeddings")
        self.stack = Stack.shaped_like(tensors, "stack", heads)
        self.tokenizer = Tokenizer.for_checkpoint(checkpoint, len(self.embeddings.words))
        self.width = self.embeddings.words.shape[1]
        self.start_token = self.tokenizer.cls
        self.decoder: Decoder | None = None
        # These only initialise new heads, so they are not part of the module.
        self.mlm_head, self.pooler = take(tensors, "mlm."), take(tensors, "pooler.")
        if self.mlm_head:
            # It is tied to the word vectors, so it is often not stored.
            self.mlm_head.setdefault("output.weight", tensors["embeddings.words"])
            check_fit(
                WordHead(self.width, len(self.embeddings.words)).state_dict(), self.mlm_head, checkpoint.file
            )
        if self.pooler:
            check_fit(Linear(self.width, self.width).state_dict(), self.pooler, checkpoint.file)

    def read(
        self,
        inputs: Sequence[TextInput],
        visuals: Sequence[Visual],
        prompts: Tensor | None = None,
        *,
        stack: Stack | None = None,
        perturb: Perturbation | None = None,
        record: bool = False,
        kv_cache: KVCache | None = None,
    ) -> HiddenStates:
        """Run the inputs through `stack`, by default all the backbone's layers.

        Passes over the same `visuals` may share a `kv_cache`, where the backbone has keys to keep.
        """
        raise NotImplementedError

    def prime(self, examples: Callable[[], Sequence[Visual]]) -> None:
        """Start the parts that the checkpoint lacked from a few training images."""

    def first_joint_block(self) -> Block:
        """The first block in which text meets the image."""
        return next((block for block in self.stack.blocks if block.cross), self.stack.blocks[0])

    def embed_words(self, texts: Sequence[str], table: Tensor | None = None) -> Tensor:
        """For each text, the mean of its word pieces' rows in `table`, by default the word vectors."""
        rows = (self.embeddings.words if table is None else table).detach()
        pieces = (self.tokenizer.encode(text) or [self.tokenizer.pad] for text in texts)
        return torch.stack([rows[list(ids)].mean(0) for ids in pieces])

    def word_vectors(
        self, runs: Sequence[Sequence[Tokens]], prompts: Tensor | None, perturb: Perturbation | None
    ) -> Tensor:
        words = self.embeddings.look_up(
            [token for texts in runs for text in texts for token in text], prompts
        )
        return perturb(words, [sum(map(len, texts)) for texts in runs]) if perturb else words


def take(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove and return the tensors under `prefix`."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
