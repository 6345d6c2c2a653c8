"""BERT's word pieces, with no special tokens in the text: a typed `[MASK]` is three plain tokens."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import tokenizers

from lavis_hybridprompt.nn.checkpoint import Checkpoint, hub_folder

_CASED_VOCABULARY_SIZE = 28996
LONGEST_ANSWER = 64


class Tokenizer:
    def __init__(self, vocabulary: Path, *, lowercase: bool = True) -> None:
        self.vocabulary = vocabulary
        self.lowercase = lowercase
        self._pieces = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(vocabulary)))
        self._pieces.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=lowercase)
        self._pieces.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self.size = self._pieces.get_vocab_size()
        self.cls, self.sep, self.mask, self.pad, self.unknown = (
            self._pieces.token_to_id(f"[{name}]") for name in ("CLS", "SEP", "MASK", "PAD", "UNK")
        )
        self.encode = lru_cache(maxsize=1 << 14)(self._encode)

    @classmethod
    def for_checkpoint(cls, checkpoint: Checkpoint, words: int) -> "Tokenizer":
        """The vocabulary beside the weights, or else BERT's own of that size."""
        cased = words == _CASED_VOCABULARY_SIZE
        path = checkpoint.file.with_name("vocab.txt")
        if not path.is_file():
            path = (
                hub_folder("bert-base-cased" if cased else "bert-base-uncased", None, [path.name]) / path.name
            )
        return cls(path, lowercase=not cased)

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._pieces.encode(text).ids)

    def encode_answer(self, answer: str) -> tuple[int, ...]:
        """What a decoder reads of an answer. Longer ones are still told apart by the heads."""
        return self.encode(answer)[:LONGEST_ANSWER]

    def token(self, index: int) -> str:
        return self._pieces.id_to_token(index) or "[ENC]"

    def decode(self, ids: Sequence[int]) -> str:
        """Text as people write it: `7:00` and `t-shirt`, not `7 : 00` and `t - shirt`."""
        text = " ".join(map(self.token, ids)).replace(" ##", "")
        text = re.sub(r"(?<=\d) ([:.]) (?=\d)|(?<=\w) ([-'/]) (?=\w)", r"\1\2", text)
        return re.sub(r" ([,.!?%])", r"\1", text)
