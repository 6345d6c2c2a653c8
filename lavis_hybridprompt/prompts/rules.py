"""The rewriting rules. Each takes a parsed question and returns a statement, or None to pass.

To add one, write it here under `@_rule`; rules are tried from top to bottom.
"""

from collections.abc import Callable

from lavis_hybridprompt.prompts.lexicon import BE, HAVE, Tag, word_set
from lavis_hybridprompt.prompts.phrases import (
    PERSONAL,
    SUBJECT_OPENERS,
    object_gap,
    opens_subject,
    skip_adverbs,
    stranded_preposition_end,
    subject_end,
    verb_start,
)
from lavis_hybridprompt.prompts.question import SLOT, Question
from lavis_hybridprompt.prompts.words import Words, at, literal

Rule = Callable[[Question], Words | None]
RULES: dict[str, Rule] = {}

_MOTION = word_set("go going headed heading traveling travelling lead leading")
_LINKING = word_set("feel feeling look taste seem appear smell describe")


def _rule(name: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES[name] = rule
        return rule

    return register


@_rule("general")
def _general(question: Question) -> Words | None:
    """Is the dog asleep? -> the dog is asleep : [ANS]"""
    if question.asks or not question.auxiliary:
        return None
    statement = _uninverted(question)
    return statement and [*statement, *literal(":"), SLOT]


@_rule("why")
def _why(question: Question) -> Words | None:
    """Why is the dog wet? -> the dog is wet because [ANS]"""
    if question.asks != "why" or not (statement := _uninverted(question)):
        return None
    return [*statement, *literal("because"), *question.phrase]


@_rule("where")
def _where(question: Question) -> Words | None:
    """Where is the sheep? -> the sheep is in the [ANS]"""
    if question.asks != "where" or not (statement := _uninverted(question, needs_predicate=False)):
        return None
    if question.phrase[0].tag is Tag.PREPOSITION:
        return [*statement, *question.phrase]
    last = statement[-1]
    link = "the" if last.tag is Tag.PREPOSITION else "to the" if last.key in _MOTION else "in the"
    return [*statement, *literal(link), *question.phrase]


@_rule("when")
def _when(question: Question) -> Words | None:
    """When was this taken? -> this was taken at [ANS]"""
    if question.asks != "when" or not (statement := _uninverted(question, needs_predicate=False)):
        return None
    return [*statement, *literal("at" if question.phrase == [SLOT] else ""), *question.phrase]


@_rule("how")
def _how(question: Question) -> Words | None:
    """How is the food cooked? -> the food is cooked [ANS]"""
    if question.asks != "how" or question.phrase != [SLOT]:
        return None
    if not (statement := _uninverted(question, needs_predicate=False)):
        return None
    describes = question.verb in BE or any(word.key in _LINKING for word in statement)
    return [*statement, *literal("" if describes else "by"), SLOT]


@_rule("existential")
def _existential(question: Question) -> Words | None:
    """How many dogs are there? -> there are [ANS] dogs"""
    if not question.asks or question.verb not in BE or at(question.rest, 0).key != "there":
        return None
    there, *rest = question.rest
    return [there, *question.auxiliary, *question.phrase, *rest]


@_rule("preposition")
def _fronted_preposition(question: Question) -> Words | None:
    """In which room is the cat? -> the cat is in [ANS] room"""
    if at(question.phrase, 0).tag is not Tag.PREPOSITION or question.phrase[0].key in ("about", "around"):
        return None
    statement = _uninverted(question, needs_predicate=False)
    return statement and [*statement, *question.phrase]


@_rule("object")
def _object(question: Question) -> Words | None:
    """What is the girl doing? -> the girl is doing [ANS]"""
    if not question.asks or not (end := _subject_length(question, needs_predicate=False)):
        return None
    subject, predicate = question.rest[:end], question.rest[end:]
    if question.verb in BE and any(word.key in BE for word in predicate):
        return None  # The gap belongs to a relative clause: "the shirt that he is wearing".
    gap = object_gap(predicate, bare_verb=question.verb not in BE)
    if not gap:
        return None
    return [*subject, *question.auxiliary, *predicate[:gap], *question.phrase, *predicate[gap:]]


@_rule("complement")
def _complement(question: Question) -> Words | None:
    """What color is the dog? -> the dog is [ANS] color"""
    rest = question.rest
    if question.asks in ("", "how many") or question.verb not in BE or not opens_subject(rest):
        return None
    end = subject_end(rest, needs_predicate=False)
    verb = skip_adverbs(rest, end)
    is_pronoun = rest[end - 1].tag in (Tag.PRONOUN, Tag.DEMONSTRATIVE)
    if at(rest, verb).tag is Tag.PARTICIPLE and (
        is_pronoun or (verb == len(rest) - 1 and question.phrase != [SLOT])
    ):
        return [*rest[:end], *question.auxiliary, *rest[end:], *question.phrase]
    if not is_pronoun and not (question.asks == "how" and at(rest, end).key in ("to", "from")):
        end = len(rest)
    return [*rest[:end], *question.auxiliary, *question.phrase, *rest[end:]]


@_rule("in place")
def _in_place(question: Question) -> Words | None:
    """How many dogs are in the room? -> [ANS] dogs are in the room"""
    if question.asks in ("", "why"):
        return None
    return [*question.phrase, *question.auxiliary, *question.rest]


def _subject_length(question: Question, *, needs_predicate: bool) -> int:
    """How many words after the auxiliary are its subject; 0 if the question is not inverted."""
    rest = question.rest
    if not question.auxiliary or (question.asks and not opens_subject(rest) and at(rest, 0).key != "there"):
        return 0
    if question.verb in BE:
        return subject_end(rest, needs_predicate=needs_predicate)
    if question.verb in HAVE:
        end = subject_end(rest, needs_predicate=False)
        is_perfect = rest[:1] and rest[0].tag in SUBJECT_OPENERS and Tag.PARTICIPLE in at(rest, end).possible
        return end if is_perfect or not question.asks else 0
    return verb_start(rest)


def _uninverted(question: Question, *, needs_predicate: bool = True) -> Words | None:
    """The clause with its auxiliary back after the subject."""
    end = _subject_length(question, needs_predicate=needs_predicate)
    if not end:
        return None
    rest = question.rest
    has_verb = at(rest, skip_adverbs(rest, end)).tag in (Tag.GERUND, Tag.PARTICIPLE)
    is_bare = question.verb in BE and not (needs_predicate or has_verb or stranded_preposition_end(rest))
    if is_bare and rest[0].key not in PERSONAL:
        end = len(rest)  # Where is | the lamp on the desk
    return [*rest[:end], *question.auxiliary, *rest[end:]]
