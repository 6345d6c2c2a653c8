"""The VQA accuracy (Antol et al., 2015), by the rules of the official evaluation script."""

import re
from collections.abc import Sequence
from functools import lru_cache

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_COMMA_IN_NUMBER = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_MOST_FULL_STOPS = 32
"""The official script passes a flag of this value where the count belongs."""
_ARTICLES = ("a", "an", "the")
_DIGITS = {"none": "0"} | {
    word: str(value)
    for value, word in enumerate("zero one two three four five six seven eight nine ten".split())  # noqa: SIM905
}
_CONTRACTIONS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}
"""Endings, and the words that take them. The official rules restore one missing apostrophe in these."""
_RESPELLED = (
    {"somebody'd": "somebodyd"}
    | {  # the official table has this one backwards
        word[:place] + word[place + 1 :]: word
        for ending, stems in _CONTRACTIONS.items()
        for word in (stem + ending for stem in stems.split())
        for place, letter in enumerate(word)
        if letter == "'"
    }
)


def vqa_accuracy(prediction: str, references: Sequence[str]) -> float:
    """The mean, leaving out each annotator in turn, of min(1, matches / 3)."""
    prediction = one_line(prediction)
    answers, normalised = _as_compared(tuple(references))
    matches, total = answers.count(normalise(prediction) if normalised else prediction), len(answers)
    return (matches * min(3, matches - 1) + (total - matches) * min(3, matches)) / (3 * total)


@lru_cache(maxsize=1 << 16)
def normalise(answer: str) -> str:
    """Without punctuation or articles, in lower case, with digits for numbers up to ten."""
    joins_all = _COMMA_IN_NUMBER.search(answer)
    gaps = {
        ord(mark): "" if joins_all or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _MARKS
        if mark in answer
    }
    words = _FULL_STOP.sub("", answer.translate(gaps), count=_MOST_FULL_STOPS).lower().split()
    return " ".join(
        _DIGITS.get(word) or _RESPELLED.get(word, word) for word in words if word not in _ARTICLES
    )


def one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=1 << 12)
def _as_compared(references: tuple[str, ...]) -> tuple[tuple[str, ...], bool]:
    """The references, and whether they were normalised: that is done only where annotators disagree."""
    answers = tuple(map(one_line, references))
    disagree = len(set(answers)) > 1
    return tuple(map(normalise, answers)) if disagree else answers, disagree
