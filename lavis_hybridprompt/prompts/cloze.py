"""Linguistic reorganization: a question becomes a statement with a slot for its answer."""

import re
from dataclasses import dataclass

from lavis_hybridprompt.prompts.question import SLOT, parse
from lavis_hybridprompt.prompts.rules import RULES
from lavis_hybridprompt.prompts.words import Words, join_words, literal, split_words

FALLBACK = "fallback"
# After a word of four letters or more, so that "Mr. Smith" and "St. Louis" stay in one sentence.
_SENTENCE_BREAK = re.compile(r"(?<=[?!]) |(?<=\w{4}\.) ")


@dataclass(frozen=True, slots=True)
class Cloze:
    before: str
    after: str
    rule: str

    @property
    def text(self) -> str:
        return " ".join(part for part in (self.before, SLOT.text, self.after) if part)


def to_cloze(question: str) -> Cloze:
    """Rewrite any string. Of several sentences, the last is the question and the others stay as they are."""
    *context, sentence = _SENTENCE_BREAK.split(" ".join(question.split()).rstrip("?.! "))
    rule, statement = _rewrite(split_words(sentence))
    slot = statement.index(SLOT)
    before = " ".join([*context, join_words(statement[:slot])]).strip()
    return Cloze(_plain(before), _plain(join_words(statement[slot + 1 :])), rule)


def _rewrite(words: Words) -> tuple[str, Words]:
    question = parse(words)
    for name, rule in RULES.items():
        if statement := rule(question):
            return name, [*question.lead, *statement]
    return FALLBACK, [*words, *literal(":"), SLOT]


def _plain(text: str) -> str:
    """Lower-case a typed "[ANS]", so that the slot is the only one."""
    return text.replace(SLOT.text, SLOT.text.lower())
