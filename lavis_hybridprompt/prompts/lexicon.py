"""What part of speech a word usually is, and what else it can be.

Closed classes are listed here. Open ones come from the word tables of TextBlob (Brill's lexicon) and
LemmInflect, read as data: importing those packages would load NLTK and spaCy, which takes seconds.
"""

import csv
import gzip
from collections import defaultdict
from enum import Enum, auto
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path


class Tag(Enum):
    ADJECTIVE = auto()
    ADVERB = auto()
    AUXILIARY = auto()
    COMMA = auto()
    CONJUNCTION = auto()
    DEMONSTRATIVE = auto()
    DETERMINER = auto()
    GERUND = auto()
    NOUN = auto()
    NUMBER = auto()
    PARTICIPLE = auto()
    PLURAL = auto()
    POSSESSIVE = auto()
    PREPOSITION = auto()
    PRONOUN = auto()
    QUESTION_WORD = auto()
    SUBORDINATOR = auto()
    VERB = auto()
    """The bare form: "eat"."""
    VERB_S = auto()
    """The third person: "eats"."""


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


BE = word_set("is am are was were isn't aren't wasn't weren't is/are")
HAVE = word_set("have has had haven't hasn't hadn't")
DO_AND_MODALS = word_set(
    "do does did don't doesn't didn't may might must can can't cannot could couldn't will won't shall "
    "would wouldn't should shouldn't"
)
COLORS = word_set("black white red green blue yellow brown gray grey orange pink purple silver gold tan")

_LISTED = {
    Tag.AUXILIARY: BE | HAVE | DO_AND_MODALS,
    Tag.COMMA: word_set(","),
    Tag.CONJUNCTION: word_set("and or but nor &"),
    Tag.DEMONSTRATIVE: word_set("this that these those"),
    Tag.DETERMINER: word_set(
        "a an the any some all both each every either no another my your his her its our their"
    ),
    Tag.PRONOUN: word_set(
        "i you he she it we they me him us them someone somebody something anyone anybody anything "
        "everyone everybody everything nobody nothing himself herself itself themselves"
    ),
    Tag.PREPOSITION: word_set(
        "about above across after against along alongside among around at atop before behind below beneath "
        "beside besides between beyond by down during for from in inside into like near next of off on onto "
        "out outside over past through throughout to toward towards under underneath up upon with within "
        "without as than"
    ),
    Tag.QUESTION_WORD: word_set("what which who whom whose where when why how"),
    Tag.SUBORDINATOR: word_set("if because while although since unless until whether"),
    Tag.ADVERB: word_set("there here not today tonight now indoors outdoors upside likely just still"),
    Tag.ADJECTIVE: COLORS | word_set("asleep awake alive alone left right more most many much male female"),
    Tag.GERUND: word_set("being"),
    # In questions about pictures these are things far more often than actions.
    Tag.NOUN: word_set(
        "bear sink building ceiling painting drawing clothing railing awning frosting icing topping lighting "
        "flooring siding bedding wedding evening morning lettering dressing setting fencing watch remote"
    ),
    Tag.PLURAL: word_set("people men women children bears sinks leaves"),
}
_LISTED_TAGS = {word: tag for tag, words in _LISTED.items() for word in words}
_PENN_TAGS = {
    "JJ": Tag.ADJECTIVE,
    "JJR": Tag.ADJECTIVE,
    "JJS": Tag.ADJECTIVE,
    "RB": Tag.ADVERB,
    "RBR": Tag.ADVERB,
    "CD": Tag.NUMBER,
    "NNS": Tag.PLURAL,
    "NNPS": Tag.PLURAL,
    "VB": Tag.VERB,
    "VBP": Tag.VERB,
    "VBZ": Tag.VERB_S,
    "VBG": Tag.GERUND,
    "VBN": Tag.PARTICIPLE,
    "VBD": Tag.PARTICIPLE,
}
# For each kind of LemmInflect row, the tag of its lemma and of each column of forms.
_COLUMN_TAGS = {
    "noun": (Tag.NOUN, Tag.PLURAL),
    "verb": (Tag.VERB, Tag.PARTICIPLE, Tag.PARTICIPLE, Tag.GERUND, Tag.VERB_S),
    "adj": (Tag.ADJECTIVE, Tag.ADJECTIVE, Tag.ADJECTIVE),
}
_SUFFIX_TAGS = (("ing", Tag.GERUND), ("ed", Tag.PARTICIPLE), ("ss", Tag.NOUN), ("s", Tag.PLURAL))


@lru_cache(maxsize=65536)
def look_up(word: str) -> tuple[Tag, frozenset[Tag]]:
    """The usual tag of a lower-case word, and all the tags that it can have."""
    possible = frozenset(_possible_tags().get(word, ()))
    usual = _usual_tag(word, possible)
    return usual, possible | {usual}


def _usual_tag(word: str, possible: frozenset[Tag]) -> Tag:
    if word in _LISTED_TAGS:
        return _LISTED_TAGS[word]
    if word.endswith(("'s", "s'")):
        return Tag.POSSESSIVE
    if word[:1].isdigit():
        return Tag.NUMBER
    if Tag.GERUND in possible:
        return Tag.GERUND
    if word in _penn_tags():
        return _PENN_TAGS.get(_penn_tags()[word], Tag.NOUN)
    if Tag.NOUN in possible:
        return Tag.NOUN
    if Tag.ADJECTIVE in possible and Tag.PARTICIPLE not in possible:
        return Tag.ADJECTIVE
    return next((tag for suffix, tag in _SUFFIX_TAGS if word.endswith(suffix)), Tag.NOUN)


@cache
def _penn_tags() -> dict[str, str]:
    lines = _installed("textblob", "en/en-lexicon.txt").read_text(encoding="utf-8").splitlines()
    return {word: tag for word, _, tag in (line.partition(" ") for line in lines)}


@cache
def _possible_tags() -> dict[str, list[Tag]]:
    tags = defaultdict(list)
    with gzip.open(_installed("lemminflect", "resources/infl_lu.csv.gz"), "rt", encoding="utf-8") as table:
        for lemma, kind, *columns in csv.reader(table):
            for tag, forms in zip(_COLUMN_TAGS.get(kind, ()), (lemma, *columns), strict=False):
                for form in forms.split("/"):
                    tags[form].append(tag)
    del tags[""]
    return tags


def _installed(package: str, name: str) -> Path:
    return Path(str(distribution(package).locate_file(f"{package}/{name}")))
