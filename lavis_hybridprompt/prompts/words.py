"""A sentence as tagged words, and back."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lavis_hybridprompt.prompts.lexicon import Tag, look_up, word_set

_CONTRACTION = re.compile(r"(what|who|where|when|why|how)('s|'re|'d|'ll|(?<=what)s|(?<=where)s)")
_CONTRACTED = {"'s": "is", "s": "is", "'re": "are", "'d": "did", "'ll": "will"}
_BEFORE_NOUN = (Tag.DETERMINER, Tag.POSSESSIVE)
_KINDS_OF_CAN = word_set("trash garbage soda beer tin watering")
_NOUN_FOR_VERB: dict[Tag | None, Tag] = {Tag.VERB: Tag.NOUN, Tag.VERB_S: Tag.PLURAL}


class Word(NamedTuple):
    text: str
    """As typed."""
    key: str
    """Lower case, without quotation marks."""
    tag: Tag | None
    """The likeliest tag here; None beyond the ends of the sentence."""
    possible: frozenset[Tag]


Words = list[Word]
_NO_WORD = Word("", "", None, frozenset())


def at(words: Words, index: int) -> Word:
    """The word at `index`, or an empty one, so that rules can look around without bounds checks."""
    return words[index] if 0 <= index < len(words) else _NO_WORD


def split_words(sentence: str) -> Words:
    """Split at spaces only, which keeps 7:00, 2.5 and URLs whole; a trailing comma is a word."""
    words: Words = []
    for token in sentence.split():
        text = token.removesuffix(",")
        key = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip('"()')
        if contraction := _CONTRACTION.fullmatch(key):
            words += literal(f"{contraction[1]} {_CONTRACTED[contraction[2]]}")
        elif text:
            words.append(_in_context(Word(text, key, *look_up(key)), at(words, len(words) - 1)))
        if text != token:
            words += literal(",")
    if words and _capital_is_positional(words[0]):
        words[0] = words[0]._replace(text=words[0].text.lower())
    return words


def literal(text: str) -> Words:
    return [Word(word, word, *look_up(word)) for word in text.split()]


def join_words(words: Iterable[Word]) -> str:
    return "".join("," if word.text == "," else f" {word.text}" for word in words).lstrip()


def _in_context(word: Word, previous: Word) -> Word:
    """Correct the usual tag where the previous word rules it out: "the stop", "trash can"."""
    modified = previous.tag in _BEFORE_NOUN and previous.key not in ("all", "both", "each")
    noun = _NOUN_FOR_VERB.get(word.tag)
    if modified and noun in word.possible:
        return word._replace(tag=noun)
    if word.key == "can" and (modified or previous.key in _KINDS_OF_CAN):
        return word._replace(tag=Tag.NOUN)
    return word


def _capital_is_positional(word: Word) -> bool:
    """False for "I", "MRI" and "McDonald's"."""
    return (
        word.tag in (Tag.AUXILIARY, Tag.QUESTION_WORD)
        or word.text == "A"
        or (word.text.istitle() and word.text != "I")
    )
