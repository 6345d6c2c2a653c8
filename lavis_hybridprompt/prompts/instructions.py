"""Telling a question from the text around it.

An instruction is made only of words about answering, so no word about the image's content is ever dropped.
"""

import re
from collections.abc import Callable

_MARKS = ("?", "\uff1f")
_WORDS_OF_INSTRUCTIONS = frozenset(
    """
    a above accurate accurately add additional always an and answer answered answering answers any anything
    as at avoid based be below best brief briefly but can carefully closely complete concise concisely could
    digit digits direct directly do don't either else exactly explain explanation explanations extra few
    fewer final five following for format four from full further give given i if image in include integer is
    it just keep kindly least less limit look make max maximum me more most must need never next no nothing
    not now number numeral numerals numeric of on one only or output photo phrase phrases picture please
    possible provide provided punctuation question questions reasoning reply respond response responses
    return say sentence sentences short shortest shortly should simple simply single state succinct
    succinctly sure tell term text than the then this three to try two up use using very visual with within
    without word words would write yes you your
    """.split()  # noqa: SIM905
)
_ON_ANSWERING = re.compile(
    r"\b(?:answer\w*|reply|respon\w+|question|brief(?:ly)?|concise(?:ly)?|succinct(?:ly)?|explanations?"
    r"|(?:not|don't|never) explain|keep it short|short phrase|yes ?(?:or|/) ?no|full sentences?"
    r"|(?:one|single|few|two|three|four|five|\d)[- ]words?|a word"
    r"|(?:number|digits) only|(?:only|just) a number)\b"
)
_ASKING = re.compile(r"(?:is|or|do you|can(?! you (?:please )?(?:answer|reply|respond|keep)))\b")
_ROLE = re.compile(
    r"(?:you are|you're|act as) an? [\w ,-]{0,60}\b(?:assistant|model|system)\b[\w ,-]{0,60}[.!]?"
    r"|a chat between a curious .{0,60} assistant\.|the assistant gives [\w ,']{0,80} questions\."
    r"|(?:user|human|assistant|q|a) ?:|(?:(?:user|human): )?<image>"
)
_LABEL = re.compile(r"(?:(?:user|human|q) ?: ?|<image> ?|answer en )+", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=\uff1f) ?|(?<=\?)(?=[A-Z(])")
_BRACKETS = re.compile(r" ?[(\[]([^()\[\]?]*)[)\]]")
_PAUSE = re.compile(r"[:,;] | [-\u2013\u2014] ")
_TAIL = re.compile(
    rf"(?:{_PAUSE.pattern})(?=(?:in|using|with|please|briefly|yes|answer|reply|respond)\b)"
    r"| (?=(?:please )?(?:answer|reply|respond) (?:in|with|using|briefly)\b[^?]*$)",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'(?:what is )?([^"]*)"([^"]+\?)"([^"]*)', re.IGNORECASE)
_LONGEST_INSTRUCTION = 200
"""In characters."""


def without_instructions(text: str) -> str:
    """Drop what only says how to answer. Our answers are brief anyway, and BLIP takes it for the question."""
    sentences = _sentences(text)
    if (quoted := _QUOTED.fullmatch(" ".join(sentences))) and _is_instruction(f"{quoted[1]} {quoted[3]}."):
        return quoted[2]
    kept = [part for sentence in sentences if (part := _asking_part(sentence))]
    question = " ".join(kept)
    # After a statement, "yes or no" is what makes it a question.
    is_whole = any(mark in question for mark in _MARKS) or not (
        _is_about_answering(question) or re.search(r"\byes\b", text, re.IGNORECASE)
    )
    return question if kept != sentences and is_whole else text


def readable_part(text: str, can_read: Callable[[str], bool]) -> str | None:
    """The whole question if a model can read it, else its sentences that ask something, else None."""
    question = without_instructions(text)
    if can_read(question):
        return question
    asking = " ".join(sentence for sentence in _sentences(question) if sentence.endswith(_MARKS))
    return asking if asking and can_read(asking) else None


def _sentences(text: str) -> list[str]:
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [sentence for line in lines for sentence in _SENTENCE_END.split(line) if sentence]


def _asking_part(sentence: str) -> str:
    """Without a label, or an instruction that opens it, closes it or stands in brackets."""
    if _ROLE.fullmatch(sentence.lower()) or _is_instruction(sentence):
        return ""
    if label := _LABEL.match(sentence):
        sentence = sentence[label.end() :]
    sentence = _BRACKETS.sub(lambda found: "" if _is_instruction(found[1]) else found[0], sentence)
    pauses = _PAUSE.finditer(sentence, 0, _LONGEST_INSTRUCTION)
    if leads := [pause for pause in pauses if _is_instruction(sentence[: pause.start()])]:
        sentence = sentence[next((pause for pause in leads if pause[0] == ": "), leads[-1]).end() :]
    for tail in _TAIL.finditer(sentence, max(0, len(sentence) - _LONGEST_INSTRUCTION)):
        if _is_instruction(sentence[tail.end() :].rstrip("?")):
            return (sentence[: tail.start()] + "?" * sentence.endswith("?")).strip()
    return sentence.strip()


def _is_instruction(text: str) -> bool:
    text = text.lower().replace("\u2019", "'").strip()
    if len(text) > _LONGEST_INSTRUCTION or text.count('"') % 2 or _ASKING.match(text):
        return False
    if text.endswith(_MARKS) and not text.startswith(("can you", "could you", "would you", "yes")):
        return False
    return _is_about_answering(text) and bool(_ON_ANSWERING.search(re.sub(r"\"|\B'|'\B", "", text)))


def _is_about_answering(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+(?:'t)?", text.lower())
    return _WORDS_OF_INSTRUCTIONS.issuperset(words)
