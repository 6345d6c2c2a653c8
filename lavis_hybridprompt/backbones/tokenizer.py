"""Text as tokens. Users' text holds no special ones: a typed `[MASK]` or `<image>` is plain characters."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import tokenizers

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint, hub_folder

_CASED_VOCABULARY_SIZE = 28996


Tokens = tuple[int, ...]


class AnswerTokenizer(Protocol):
    """How a decoder writes answers."""

    end: int
    banned: Sequence[int]
    """Tokens that are never generated."""
    longest_answer: int

    def encode_answer(self, answer: str) -> Tokens:
        """At most `longest_answer` tokens, without the end token."""

    def decode_answer(self, tokens: Sequence[int]) -> str: ...

    def can_write(self, answer: str) -> bool:
        """False if the answer is too long, or has characters that the vocabulary lacks."""


class Tokenizer:
    """BERT's word pieces."""

    longest_answer = 64

    def __init__(self, vocabulary: Path, *, lowercase: bool = True, words: int | None = None) -> None:
        self.vocabulary = vocabulary
        self.lowercase = lowercase
        self._pieces = tokenizers.Tokenizer(tokenizers.models.WordPiece.from_file(str(vocabulary)))
        self._pieces.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=lowercase)
        self._pieces.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self.size = self._pieces.get_vocab_size()
        self.cls, self.sep, self.mask, self.pad, self.unknown = (
            self._pieces.token_to_id(f"[{name}]") for name in ("CLS", "SEP", "MASK", "PAD", "UNK")
        )
        self.end: int = self.sep
        self.banned: Sequence[int] = self._banned(words or self.size)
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
        return cls(path, lowercase=not cased, words=words)

    def _banned(self, words: int) -> list[int]:
        """BLIP's weights have rows for [DEC] and [ENC] past the vocabulary."""
        return [self.cls, self.mask, self.pad, self.unknown, *range(self.size, words)]

    def _encode(self, text: str) -> Tokens:
        return tuple(self._pieces.encode(text).ids)

    def encode_answer(self, answer: str) -> Tokens:
        """What a decoder reads of an answer. Longer ones are still told apart by the heads."""
        return self.encode(answer)[: self.longest_answer]

    def decode_answer(self, tokens: Sequence[int]) -> str:
        return self.decode(tokens)

    def can_write(self, answer: str) -> bool:
        tokens = self.encode(answer)
        return 0 < len(tokens) <= self.longest_answer and self.unknown not in tokens

    def token(self, index: int) -> str:
        return self._pieces.id_to_token(index) or "[ENC]"

    def decode(self, ids: Sequence[int]) -> str:
        """Text as people write it: `7:00` and `t-shirt`, not `7 : 00` and `t - shirt`."""
        text = " ".join(map(self.token, ids)).replace(" ##", "")
        text = re.sub(r"(?<=\d) ([:.]) (?=\d)|(?<=\w) ([-'/]) (?=\w)", r"\1\2", text)
        return re.sub(r" ([,.!?%])", r"\1", text)


class BytePairTokenizer:
    """SmolVLM's tokens. It writes an answer as a sentence: `mirror` is ` Mirror.`."""

    longest_answer = 256

    def __init__(self, path: Path) -> None:
        try:
            described = json.loads(path.read_bytes())
            self._special = {token["content"]: token["id"] for token in described["added_tokens"]}
            self.end: int = self._special["<end_of_utterance>"]
            # Every release of tokenizers reads a merge as one string; only new ones read it as a pair.
            model = described["model"]
            model["merges"] = [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]
            self._pieces = tokenizers.Tokenizer.from_str(json.dumps(described | {"added_tokens": []}))
        except Exception as error:  # tokenizers raises a bare Exception
            raise InputError(f"{path} is missing or is not SmolVLM's tokenizer ({error}).") from error
        self.banned: Sequence[int] = sorted(set(self._special.values()) - {self.end})
        self.encode = lru_cache(maxsize=1 << 14)(self._encode)

    def _encode(self, text: str) -> Tokens:
        return tuple(self._pieces.encode(text, add_special_tokens=False).ids)

    def encode_markup(self, markup: str) -> Tokens:
        """For the prompt's own text, in which special tokens count."""
        parts = re.split(f"({'|'.join(map(re.escape, self._special))})", markup)
        return sum(((self._special[p],) if p in self._special else self.encode(p) for p in parts), ())

    def encode_answer(self, answer: str) -> Tokens:
        return self.encode(_as_sentence(answer))[: self.longest_answer]

    def decode_answer(self, tokens: Sequence[int]) -> str:
        text = self._pieces.decode(list(tokens)).strip().removesuffix(".")
        return _with_first_letter(text, text[:1].lower())

    def can_write(self, answer: str) -> bool:
        # The vocabulary lacks a few bytes, and drops them without a trace.
        return bool(answer.strip()) and self._pieces.decode(list(self.encode_answer(answer))) == _as_sentence(
            answer
        )


def _as_sentence(answer: str) -> str:
    text = answer.strip()
    return f" {_with_first_letter(text, text[:1].upper())}."


def _with_first_letter(text: str, letter: str) -> str:
    """Other capitals show a name, which keeps its spelling. So does ß, which would not change back."""
    if any(map(str.isupper, text[1:])) or len(letter) != 1 or letter.swapcase() != text[0]:
        return text
    return letter + text[1:]
