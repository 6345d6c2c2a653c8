"""Telling a question from the text around it."""

import re
from collections.abc import Callable

_SENTENCE_END = re.compile(r"(?:(?<=[.!?\uff1f])\s+|\s*\n\s*)")
_LABEL = re.compile(
    r"^(?:question|q)\s*:\s*|\s*\b(?:(?:short |brief )?answer|assistant)\s*:\s*$", re.IGNORECASE
)
_ABOUT_ANSWERING = re.compile(
    r"(?:(?:please|kindly|just|only|now|and|directly|briefly),? )*"
    r"(?:answer|reply|respond|give|provide|use|keep|be|output|return|write|say|limit|make|state|do not|don't"
    r"|no|one|single|short|in|with|your|the answer)\b",
    re.IGNORECASE,
)
_FORM = re.compile(
    r"\b(?:(?:one|single|a|few|two|three|\d+)[- ]words?|words? or (?:a )?(?:short )?phrase|short|brief(?:ly)?"
    r"|concise(?:ly)?|succinct(?:ly)?|explain|explanations?|directly|yes or no|(?:a|single) number"
    r"|the (?:following )?question|only the answer|answer only)\b",
    re.IGNORECASE,
)
_IN_BRACKETS = re.compile(r"\s*[(\[]([^()\[\]?]*)[)\]]")
_LEAD_IN = re.compile(r"([^:,?]{1,120})[:,]\s+(?=\S)")
_ROLE = re.compile(r"you are an? [^.?]{0,80}\b(?:assistant|expert|model|system)\b", re.IGNORECASE)


def without_instructions(text: str) -> str:
    """Drop what only says how to answer. Our answers are brief anyway, and BLIP takes it for the question."""
    sentences = []
    for sentence in _SENTENCE_END.split(_LABEL.sub("", text)):
        sentence = _IN_BRACKETS.sub(lambda m: "" if _is_instruction(m[1]) else m[0], sentence)
        if (lead := _LEAD_IN.match(sentence)) and _is_instruction(lead[1]):
            sentence = sentence[lead.end() :]
        sentences.append(_LABEL.sub("", sentence))
    kept = [sentence for sentence in sentences if sentence and not _is_instruction(sentence)]
    return " ".join(kept) or text


def readable_part(text: str, can_read: Callable[[str], bool]) -> str | None:
    """The whole question if a model can read it, else its sentences that ask something, else None."""
    question = without_instructions(text)
    if can_read(question):
        return question
    asking = " ".join(s for s in _SENTENCE_END.split(question) if s.endswith(("?", "\uff1f")))
    return asking if asking and can_read(asking) else None


def _is_instruction(sentence: str) -> bool:
    if sentence.endswith("?"):
        return False
    return bool(_ROLE.match(sentence) or (_ABOUT_ANSWERING.match(sentence) and _FORM.search(sentence)))
