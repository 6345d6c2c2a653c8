"""When two answers are the same."""

from functools import lru_cache


@lru_cache(maxsize=1 << 16)
def answer_key(answer: str) -> str:
    """Answers that differ only in case or spacing are the same answer."""
    return " ".join(answer.casefold().split())
