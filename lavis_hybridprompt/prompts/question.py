"""A question cut into the parts that the rewriting rules move around."""

from dataclasses import dataclass

from lavis_hybridprompt.prompts.lexicon import Tag, word_set
from lavis_hybridprompt.prompts.words import Word, Words, at

SLOT = Word("[ANS]", "", Tag.NOUN, frozenset())
"""Stands for the answer. Its empty key and tag set tell it from any typed word."""

_APPROXIMATORS = word_set("about around approximately roughly exactly")
_ADJUNCTS = word_set("when where why")
# The paper counts these among the modals, but they are that only at the start of a question.
_MARGINAL_MODALS = word_set("need dare")


@dataclass(frozen=True, slots=True)
class Question:
    """In "If so, what color is the dog?": lead "if so,", phrase "[ANS] color", "is", rest "the dog"."""

    lead: Words
    asks: str
    """The question word, or "how many"; empty in a general question."""
    phrase: Words
    """The questioned phrase, with the slot in place of the question word."""
    auxiliary: Words
    """One word, or none if no auxiliary follows the phrase."""
    rest: Words

    @property
    def verb(self) -> str:
        return at(self.auxiliary, 0).key


def parse(words: Words) -> Question:
    start = _main_clause_start(words)
    first = at(words, start)
    if first.tag is Tag.AUXILIARY or (first.key in _MARGINAL_MODALS and at(words, 1).tag is Tag.PRONOUN):
        return Question(words[:start], "", [], [first], words[start + 1 :])
    asking = next((i for i in range(start, len(words)) if words[i].tag is Tag.QUESTION_WORD), None)
    if asking is None:
        return Question([], "", [], [], words)
    if not all(_travels_with_question_word(word) for word in words[start:asking]):
        start = asking
    asks, after = words[asking].key, asking + 1
    if asks == "how" and at(words, after).key in ("many", "much"):
        asks, after = f"how {words[after].key}", after + 1
    end = _auxiliary_index(words, after)
    phrase = [*words[start:asking], SLOT, *words[after:end]]
    return Question(words[:start], asks, phrase, words[end : end + 1], words[end + 1 :])


def _travels_with_question_word(word: Word) -> bool:
    return word.tag is Tag.PREPOSITION or word.key in _APPROXIMATORS


def _opens_question(words: Words, index: int) -> bool:
    word, following = at(words, index), at(words, index + 1)
    if word.key in _ADJUNCTS and following.tag in (Tag.DETERMINER, Tag.PRONOUN, Tag.GERUND):
        return False  # When the light is red, ...
    if _travels_with_question_word(word):
        return following.tag is Tag.QUESTION_WORD
    return word.tag in (Tag.AUXILIARY, Tag.QUESTION_WORD)


def _main_clause_start(words: Words) -> int:
    """Skip an introduction such as "In this picture" or "If it rains,"."""
    starts = [0, *(index + 1 for index, word in enumerate(words) if word.tag is Tag.COMMA)]
    if at(words, 0).tag is Tag.PREPOSITION and not any(word.tag is Tag.QUESTION_WORD for word in words):
        starts += range(len(words))
    return next((start for start in starts if _opens_question(words, start)), 0)


def _auxiliary_index(words: Words, start: int) -> int:
    """Where the main auxiliary is, passing over those of relative clauses; the end if there is none."""
    for index in range(start, len(words)):
        word, previous = words[index], words[index - 1]
        in_relative_clause = index > start and previous.key in ("that", "who", "which", "to")
        if word.tag is Tag.AUXILIARY and not in_relative_clause:
            return index
    return len(words)
