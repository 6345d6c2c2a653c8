"""Metrics for which any one of a question's references is a right answer."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from rapidfuzz.distance import Levenshtein

from lavis_hybridprompt.metrics.values import plain_text, value_key

ANLS_THRESHOLD = 0.5
RELAXED_TOLERANCE = 0.05

_NUMBER = re.compile(r"(- )?(\d+(?:\.\d+)?)( %)?")
_BETWEEN_ITEMS = re.compile(r"[;\u3001]|(?<!\d),|,(?!\d{3}(?!\d))")


def exact_match(prediction: str, references: Sequence[str]) -> float:
    """Whether the prediction has the value of a reference, however it is written."""
    return float(value_key(prediction) in map(value_key, references))


def anls(prediction: str, references: Sequence[str]) -> float:
    """Normalised Levenshtein similarity (Biten et al., 2019): nothing once half the characters differ."""
    predicted = _characters(prediction)
    distance = min(Levenshtein.normalized_distance(predicted, _characters(text)) for text in references)
    return 1 - distance if distance < ANLS_THRESHOLD else 0.0


def relaxed(prediction: str, references: Sequence[str]) -> float:
    """ChartQA's relaxed accuracy (Masry et al., 2022): a number may be off by 5%, and other answers not."""
    predicted = as_number(prediction)
    if predicted is not None:
        for target in map(as_number, references):
            # The margin keeps 1.05 within 5% of 1, in spite of rounding.
            if target is not None and abs(predicted - target) <= (RELAXED_TOLERANCE + 1e-12) * abs(target):
                return 1.0
    return exact_match(prediction, references)


def set_match(prediction: str, references: Sequence[str]) -> float:
    """DAQUAR's accuracy (Malinowski and Fritz, 2014): the same items, in any order."""
    return float(_items(prediction) in map(_items, references))


@lru_cache(maxsize=1 << 16)
def as_number(answer: str) -> float | None:
    """The value of an answer that is one number. `50%` is 0.5."""
    parts = _NUMBER.fullmatch(" ".join(value_key(answer)))
    if not parts:
        return None
    value = float(parts[2]) * (-1 if parts[1] else 1) / (100 if parts[3] else 1)
    return value if math.isfinite(value) else None


@lru_cache(maxsize=1 << 16)
def _characters(answer: str) -> str:
    return " ".join(unicodedata.normalize("NFC", answer).lower().split())


@lru_cache(maxsize=1 << 16)
def _items(answer: str) -> frozenset[tuple[str, ...]]:
    return frozenset(value_key(item) for item in _BETWEEN_ITEMS.split(plain_text(answer)) if item.strip())
