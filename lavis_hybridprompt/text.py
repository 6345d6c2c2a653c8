"""When two answers are the same."""

import unicodedata
from functools import lru_cache


@lru_cache(maxsize=1 << 16)
def answer_key(answer: str) -> str:
    """Answers that differ only in case, spacing or the encoding of accents are the same answer."""
    return " ".join(unicodedata.normalize("NFC", answer.casefold()).split())
