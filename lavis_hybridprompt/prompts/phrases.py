"""Where the subject of an inverted clause ends, and where the questioned phrase came from.

In "What is the man holding?", `words` is all that follows the auxiliary and `predicate` is "holding".
A bar in a comment marks where a subject ends.
"""

from collections.abc import Iterator

from lavis_hybridprompt.prompts.lexicon import BE, COLORS, HAVE, Tag, word_set
from lavis_hybridprompt.prompts.words import Words, at

SUBJECT_OPENERS = (Tag.DETERMINER, Tag.DEMONSTRATIVE, Tag.PRONOUN, Tag.POSSESSIVE)
_NOUNS = (Tag.NOUN, Tag.PLURAL)
_VERB_FORMS = (Tag.GERUND, Tag.PARTICIPLE)
_MODIFIERS = (Tag.ADJECTIVE, Tag.NUMBER, *_VERB_FORMS)
PERSONAL = word_set("i you he she it we they there")
_MATERIALS = word_set("wood metal plastic glass leather brick tile steel concrete stone carpet")
_PLACE_ADJECTIVES = word_set("close closest nearest farthest furthest adjacent left right")
_PORTIONS = word_set("most many much one two three half")
_PARTICLES = word_set("up down out off")
_DOUBLE_PREPOSITIONS = word_set("of to")
# With no stranded preposition these take no object: "the thing sitting on the desk" is all subject.
_INTRANSITIVE = word_set(
    "sitting standing lying laying hanging walking running flying leaning resting sleeping parking going "
    "coming growing floating sticking looking swimming grazing waiting skiing surfing appearing traveling"
)
_TAKES_COMPLEMENT = word_set("called named painted colored considered labeled dyed")
_TAKES_INFINITIVE = word_set(
    "trying going about getting attempting preparing want like need seem appear have ready"
)
_TAKES_CLAUSE = word_set("think suppose believe guess")


def subject_end(words: Words, *, needs_predicate: bool) -> int:
    """The length of the subject after a form of "be" or "have"; 0 if the words do not open with one."""
    if at(words, 0).key in PERSONAL:
        return 1
    ends = list(_phrase_ends(words))
    if not ends:
        return 0
    end = next((end for end in ends if _opens_predicate(words, end)), ends[0])
    if needs_predicate and (at(words, end).key in ("", "or", ",") or _only_adverbs(words[end:])):
        return _give_back_predicate(words, end)
    if words[0].tag is Tag.DEMONSTRATIVE and at(words, 1).tag in _MODIFIERS and at(words, end).key == "for":
        return 1  # this | normal behavior for a cat
    return end


def verb_start(words: Words) -> int:
    """The length of the subject after "do" or a modal; 0 if no subject and bare verb follow."""
    if at(words, 0).key in PERSONAL:
        return 1
    scores = {index: _verb_score(words, index) for index in range(1, len(words))}
    best = max(scores, key=scores.__getitem__, default=0)
    if not scores.get(best):
        return 0
    while best > 1 and words[best - 1].tag is Tag.ADVERB and words[best - 2].tag is not Tag.DETERMINER:
        best -= 1
    return best


def stranded_preposition_end(predicate: Words) -> int:
    """The place after a preposition that lacks its object; 0 if there is none."""
    if at(predicate, len(predicate) - 1).tag is Tag.PREPOSITION and predicate[-1].key not in (
        "outside",
        "inside",
    ):
        return len(predicate)
    for index, word in enumerate(predicate):
        following = at(predicate, index + 1)
        if (
            word.tag is Tag.PREPOSITION
            and word.key not in _PARTICLES
            and following.tag in (Tag.PREPOSITION, Tag.SUBORDINATOR)
            and following.key not in _DOUBLE_PREPOSITIONS
        ):
            return index + 1
    return 0


def object_gap(predicate: Words, *, bare_verb: bool) -> int:
    """The place in the predicate where its missing object goes; 0 if it misses none."""
    if stranded := stranded_preposition_end(predicate):
        return stranded
    index = skip_adverbs(predicate, 0)
    verb = at(predicate, index)
    if verb.key in _TAKES_CLAUSE:
        return len(predicate)
    if verb.key in _TAKES_COMPLEMENT:
        return index + 1
    if not (bare_verb or verb.tag is Tag.GERUND or verb.key in _TAKES_INFINITIVE):
        return 0
    while skip := _helper_length(predicate, index):
        index += skip
    if index and at(predicate, index - 1).key == "being" and predicate[index].key not in _TAKES_COMPLEMENT:
        return 0  # A passive has no object.
    end = index + 1 + (at(predicate, index + 1).key in _PARTICLES)
    has_object = _opens_noun_phrase(predicate, end)
    if bare_verb:
        return len(predicate) if has_object else end
    return 0 if has_object or (predicate[index].key in _INTRANSITIVE and end < len(predicate)) else end


def opens_subject(words: Words) -> bool:
    """Whether a noun phrase comes first, rather than a predicate such as "on it" or "wearing hats"."""
    return at(words, 0).tag not in _VERB_FORMS and _opens_noun_phrase(words, 0)


def _helper_length(predicate: Words, index: int) -> int:
    """How far ahead the verb is that "trying to", "be" or "have been" at `index` leads up to."""
    word, following = predicate[index], at(predicate, index + 1)
    if (
        word.key in _TAKES_INFINITIVE
        and following.key == "to"
        and Tag.VERB in at(predicate, index + 2).possible
    ):
        return 2
    if word.key == "getting" and following.key == "ready":
        return 1
    return int(word.key in ("be", "been", "being", "have") and following.tag in _VERB_FORMS)


def _opens_noun_phrase(words: Words, start: int) -> bool:
    return at(words, start).tag in SUBJECT_OPENERS or any(
        _is_noun(words, index) for index in range(start, _simple_phrase_end(words, start))
    )


def _is_noun(words: Words, index: int) -> bool:
    """Whether the word can head a noun phrase, given that no finite verb is expected."""
    word = at(words, index)
    if word.tag in (Tag.VERB, Tag.VERB_S):
        return not word.possible.isdisjoint(_NOUNS)
    if word.key == "one" and at(words, index - 1).tag is Tag.ADJECTIVE:
        return True
    return word.tag in _NOUNS or (word.key in _PORTIONS and at(words, index + 1).key == "of")


def _simple_phrase_end(words: Words, start: int) -> int:
    """The end of determiners, modifiers and a run of nouns."""
    index = start + (at(words, start).key == "only")
    while at(words, index).tag is Tag.DETERMINER:
        index += 1
    if at(words, index).tag is Tag.PRONOUN:
        return index + 1 + (at(words, index + 1).key in ("else", "all", "both"))
    index += at(words, index).tag is Tag.DEMONSTRATIVE
    first, has_head = index, False
    while index < len(words):
        word = words[index]
        if word.tag is Tag.POSSESSIVE:
            first, has_head = index + 1, False
        elif has_head and (word.key, at(words, index + 1).key) == ("part", "of"):
            break  # this man | part of a team
        elif _is_noun(words, index):
            has_head = True
        elif has_head or not _modifies(words, index):
            break
        index += 1
    if has_head or index == first:
        return index
    # No sure noun: "the orange | ripe" and "these two | playing", but "these | ripe".
    opener = at(words, first - 1)
    if first > start and (opener.tag is Tag.DEMONSTRATIVE or opener.key in ("all", "both")):
        is_noun = index - first > 1 and Tag.NOUN in words[first].possible
        return first + (is_noun or words[first].tag is Tag.NUMBER)
    return first + 1


def _modifies(words: Words, index: int) -> bool:
    word, previous, following = words[index], at(words, index - 1), at(words, index + 1)
    if word.key == "and":
        return previous.tag is Tag.ADJECTIVE and following.tag is Tag.ADJECTIVE
    if word.tag in (Tag.ADVERB, Tag.PREPOSITION):  # the back wall, the next stop
        return previous.key == "the" or previous.tag is Tag.POSSESSIVE
    if word.tag is Tag.GERUND and previous.tag in (
        Tag.ADJECTIVE,
        Tag.NUMBER,
    ):  # the man in red | wearing hats
        return following.tag is Tag.NOUN and Tag.NOUN in word.possible
    return word.tag in _MODIFIERS and word.key != "being"


def _phrase_ends(words: Words) -> Iterator[int]:
    """Each place where the subject could end, as it takes in one qualifier after another."""
    end = _simple_phrase_end(words, 0)
    while end:
        word = at(words, end)
        coordinated = word.key == "and" and _opens_noun_phrase(words, end + 1)
        if word.key != "of" and not coordinated:
            yield end
        start = end + (
            coordinated or (word.key in _PLACE_ADJECTIVES and at(words, end + 1).key in ("to", "of"))
        )
        if word.key in ("that", "who", "which") and at(words, end + 1).key in BE:
            start += 2 + (at(words, end + 2).tag in _MODIFIERS)
        while at(words, start).tag is Tag.PREPOSITION:
            start += 1
        if start == end:
            return
        previous, end = end, _simple_phrase_end(words, start)
        if end == start and word.tag is Tag.PREPOSITION:
            if word.key == "of":
                yield previous
            return


def skip_adverbs(words: Words, index: int) -> int:
    while at(words, index).tag is Tag.ADVERB:
        index += 1
    return index


def _opens_predicate(words: Words, index: int) -> bool:
    index = skip_adverbs(words, index)
    word = at(words, index)
    if word.key in _PLACE_ADJECTIVES and at(words, index + 1).key in ("to", "of"):
        return False
    if word.tag is Tag.PREPOSITION:  # the lamp on the desk | on
        return index == len(words) - 1 or at(words, index + 1).key == "or"
    return word.tag in (*_MODIFIERS, Tag.DETERMINER)


def _only_adverbs(words: Words) -> bool:
    return all(word.key in ("here", "today", "now") for word in words)


def _give_back_predicate(words: Words, end: int) -> int:
    """Split a subject that has swallowed the predicate: "the floor | tile", "this | chocolate cake"."""
    last = words[end - 1]
    describes = Tag.ADJECTIVE in last.possible or last.key in _MATERIALS | COLORS
    if words[0].tag is Tag.DEMONSTRATIVE and not describes and Tag.PARTICIPLE not in last.possible:
        return 2 if at(words, 1).tag is Tag.PLURAL and end > 2 else 1
    if end > 1 and words[end - 2].tag not in (Tag.DETERMINER, Tag.POSSESSIVE, Tag.PREPOSITION):
        return end - 1
    return end


def _verb_score(words: Words, index: int) -> int:
    """How much the word looks like the bare verb of the clause, from 0 (it cannot be) to 4."""
    word, previous, following = words[index], words[index - 1], at(words, index + 1)
    if Tag.VERB not in word.possible and word.key != "be":
        return 0
    if previous.tag in (Tag.POSSESSIVE, Tag.PREPOSITION, Tag.CONJUNCTION, Tag.AUXILIARY):
        return 0
    if previous.tag is Tag.DETERMINER and previous.key not in ("all", "both"):
        return 0
    if following.key in HAVE or following.key in ("be", "of"):
        return 1  # the bus stop | have
    if word.tag is Tag.VERB or word.key in ("have", "do", "like", "need", "be"):
        return 4 if following.tag is not Tag.VERB or word.key in ("have", "help") else 3
    if word.tag is Tag.PREPOSITION or previous.tag is Tag.ADJECTIVE:
        return 1
    return 3 if previous.tag in (Tag.PLURAL, Tag.PRONOUN) or following.tag in (*SUBJECT_OPENERS, None) else 2
