"""What an answer says, apart from how it is written: `2.0` is `2`, but `1,5` is not `15`."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from lavis_hybridprompt.text import answer_key

# Unicode's compatibility form would run these into the digit before them: ten squared would be 102.
_EXPONENT = re.compile("(?<=\\d)(?=[\u2070\xb9\xb2\xb3\u2074-\u207b])")
_FRACTION = re.compile("(?<=\\d)(?=[\xbc-\xbe\u2150-\u215e])")
_ORDINAL_AS_DEGREE = re.compile("(?<=\\d)( ?)[\xba\u02da]")
_LOOKALIKES = {
    **dict.fromkeys(map(ord, "\u2010\u2012\u2013\u2014\u2015\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u2018\u2019\u02bc\u2032`"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\xab\xbb"), '"'),
    **dict.fromkeys(map(ord, "\xad\u200b\u200e\u200f\u2060\ufe0f\ufeff"), ""),
    **str.maketrans({"\u2044": "/", "\u2215": "/", "\xd7": "x", "\u066b": ".", "\u066c": ","}),
    **str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\xb1": "+/-"}),
}
_DIGIT = re.compile(r"\d")

_LETTER = r"[^\W\d_]"
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)
}
_NUMBER_IN_WORDS = re.compile(
    rf"\b(?:({'|'.join(_TENS.split())})[ -]({'|'.join(_SMALL.split()[1:10])})"
    rf"|(?<!\bno )({'|'.join(_NUMBER_WORDS)}))\b"
)
_SCIENTIFIC = re.compile(r"(?<![\w.,])\d+(?:\.\d+)?e[-+]?\d{1,3}\b")
_SYNONYMS = {"percent": "%", "&": "and"}

# "A" is a name in "hepatitis A", "A or B" and "A positive". It is an article only where a noun is due.
_BEFORE_NOUN = "and|at|behind|by|for|from|in|inside|is|it's|like|near|of|on|or|to|under|with"
_AFTER_NAME = "and|or|to|is|vs|plus|minus|positive|negative|pos|neg|major|minor|flat|sharp"
_ARTICLE = re.compile(
    rf"(^|, |\b(?:{_BEFORE_NOUN}) )an? (?!(?:{_AFTER_NAME})\b)(?={_LETTER}[\w-])|\bthe (?=\w)"
)
_QUOTED = re.compile(r"""^(["'])([^"']+)\1\.?$""")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"''", '"'),
        (rf"(?<={_LETTER})[.'](?={_LETTER})|(?<=\d)'(?=s\b)", ""),  # a.m., don't, 1990's
        (rf"(?<=\w)-(?={_LETTER})|(?<={_LETTER})(?:-| - )(?=\w)", " "),  # a hyphen, not a minus
        (r"([$\xa3\xa5\u20ac\u20b9]) ?-", r"-\1"),
        (r"^\+(?=\.?\d)", ""),
    ]
]
_BARE_LIST = re.compile(r"\[[^\s\[\]]*\]|\(-?\d+,-?(?:\d{1,2}|\d{4,})\)")
"""In `[10,200]` and `(1,5)`, a comma parts two numbers."""
_TOKEN = re.compile(
    rf"(?P<number>(?<![\d.,])(?<!\d )[1-9]\d{{0,2}}(?: \d{{3}})+(?:[.,]\d+)?(?! ?\d)"
    rf"|(?:(?<![\w.])\.)?\d+(?:[.,]\d+)*)"
    rf"|(?P<kept>{_LETTER}+"
    r"""|(?<=\d) ?["')]|\((?= ?[-$\xa3\xa5\u20ac\u20b9]* ?\.?\d)|(?<=\d):(?= ?\d)|(?<=\d ):(?= ?\d)|!(?==)"""
    r"""|[^\s_.,;:!?"'()\[\]{}\xa1\xbf\u3001\u3002\u0964\u060c\u061f])"""
)
_NOTATIONS = [
    re.compile(pattern)
    for pattern in (
        r"(0?|[1-9]\d*)(?:\.(\d+))?",
        r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?",  # thousands, and India's lakhs
        r"([1-9]\d{0,2}(?: \d{3})+)(?:[.,](\d+))?",
        r"(0|[1-9]\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d+))?",  # a decimal comma
    )
]
"""Each gives the whole part and the decimals. The first that fits is taken, so `1,500` is 1500."""
_GROUPING = str.maketrans("", "", ",. ")


@lru_cache(maxsize=1 << 16)
def value_key(answer: str) -> tuple[str, ...]:
    """The answer's words, numbers and meaningful signs, each in one spelling."""
    plain = plain_text(answer)
    text = _ARTICLE.sub(r"\1", _QUOTED.sub(r"\2", plain))
    text = _NUMBER_IN_WORDS.sub(lambda found: str(sum(_NUMBER_WORDS.get(w, 0) for w in found.groups())), text)
    text = _SCIENTIFIC.sub(lambda found: f"{Decimal(found[0]):f}", text)
    text = _BARE_LIST.sub(lambda found: found[0].replace(",", ", "), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    tokens = tuple(_tokens(text))
    return ("0",) if tokens == ("none",) else tokens or (plain,)


def plain_text(answer: str) -> str:
    """One form for characters that mean the same: full-width letters, dashes, quotes, digits."""
    if not answer.isascii():
        answer = _ORDINAL_AS_DEGREE.sub("\xb0", _FRACTION.sub(" ", _EXPONENT.sub("^", answer)))
        answer = unicodedata.normalize("NFKC", answer).translate(_LOOKALIKES)
        answer = _DIGIT.sub(lambda digit: str(int(digit[0])), answer)
    return answer_key(answer)


def _tokens(text: str) -> Iterator[str]:
    for found in _TOKEN.finditer(text):
        token = found[0].strip()
        if found["number"]:
            yield from _numbers(token)
        else:
            yield _SYNONYMS.get(token, token)


def _numbers(digits: str) -> list[str]:
    for notation in _NOTATIONS:
        if parts := notation.fullmatch(digits):
            whole, decimals = parts[1].translate(_GROUPING) or "0", (parts[2] or "").rstrip("0")
            return [f"{whole}.{decimals}" if decimals else whole]
    if "," in digits:
        return [number for part in digits.split(",") for number in _numbers(part)]
    return [digits]  # a code, a date or a version: 007, 1.2.2020
