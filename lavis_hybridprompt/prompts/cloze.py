"""Linguistic reorganization: a question becomes a statement with a slot for its answer."""

import re
from dataclasses import dataclass

from lavis_hybridprompt.prompts.question import SLOT, parse
from lavis_hybridprompt.prompts.rules import RULES
from lavis_hybridprompt.prompts.words import join_words, split_words

FALLBACK = "fallback"
_FINAL_MARKS = "?.! "
# After a word of four letters or more, so that "Mr. Smith" and "St. Louis" stay in one sentence.
_SENTENCE_BREAK = re.compile(r"(?<=[?!]) |(?<=\w{4}\.) ")


@dataclass(frozen=True, slots=True)
class Cloze:
    before: str
    after: str
    rule: str

    @property
    def text(self) -> str:
        return self.filled(SLOT.text)

    def filled(self, answer: str) -> str:
        return " ".join(part for part in (self.before, answer, self.after) if part)


def to_cloze(question: str) -> Cloze:
    """Rewrite any string. Of several sentences, the last that a rule fits is rewritten and the rest kept."""
    text = " ".join(question.split()).rstrip(_FINAL_MARKS)
    sentences = _SENTENCE_BREAK.split(text)
    for index in reversed(range(len(sentences))):
        parsed = parse(split_words(sentences[index].rstrip(_FINAL_MARKS)))
        for name, rule in RULES.items():
            if statement := rule(parsed):
                slot = statement.index(SLOT)
                before = [*sentences[:index], join_words([*parsed.lead, *statement[:slot]])]
                after = [join_words(statement[slot + 1 :]), *sentences[index + 1 :]]
                return Cloze(_plain(before), _plain(after), name)
    return Cloze(_plain([join_words(split_words(text)), ":"]), "", FALLBACK)


def _plain(parts: list[str]) -> str:
    """Join the parts, lower-casing any typed "[ANS]" so that the slot is the only one."""
    return " ".join(parts).strip().replace(SLOT.text, SLOT.text.lower())
