import gzip
import json
import re
import subprocess
import sys
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.prompts.cloze import Cloze, to_cloze
from lavis_hybridprompt.prompts.rules import RULES

EXAMPLES = {
    "general": {
        "Is the dog asleep?": "the dog is asleep : [ANS]",
        "Is the dog male or female?": "the dog is male or female : [ANS]",
        "Is the man on the left wearing a hat?": "the man on the left is wearing a hat : [ANS]",
        "Is the lamp on the desk on?": "the lamp on the desk is on : [ANS]",
        "Is the man who is in red skiing?": "the man who is in red is skiing : [ANS]",
        "Are there any clouds?": "there are any clouds : [ANS]",
        "Is this chocolate cake?": "this is chocolate cake : [ANS]",
        "Is this table wood?": "this table is wood : [ANS]",
        "Are these ripe?": "these are ripe : [ANS]",
        "Are these women opponents?": "these women are opponents : [ANS]",
        "Is the orange ripe?": "the orange is ripe : [ANS]",
        "Is the trash can full?": "the trash can is full : [ANS]",
        "Isn't the sky blue?": "the sky isn't blue : [ANS]",
        "Does the bus stop have a bench?": "the bus stop does have a bench : [ANS]",
        "Do the cat and the dog like each other?": "the cat and the dog do like each other : [ANS]",
        "Has the cake been cut?": "the cake has been cut : [ANS]",
        "Can this bird fly?": "this bird can fly : [ANS]",
        "Need we stop?": "we need stop : [ANS]",
        "If it rains, will the bench get wet?": "if it rains, the bench will get wet : [ANS]",
        "In this photo is it dark?": "in this photo it is dark : [ANS]",
    },
    "why": {"Why is the dog wet?": "the dog is wet because [ANS]"},
    "where": {
        "Where is the sheep?": "the sheep is in the [ANS]",
        "Where's the lamp with the red shade?": "the lamp with the red shade is in the [ANS]",
        "Where is the bus going?": "the bus is going to the [ANS]",
        "Where do zebras live?": "zebras do live in the [ANS]",
    },
    "when": {"When was this taken?": "this was taken at [ANS]"},
    "how": {
        "How is the food cooked?": "the food is cooked [ANS]",
        "How can you tell?": "you can tell by [ANS]",
    },
    "existential": {"How many dogs are there in the room?": "there are [ANS] dogs in the room"},
    "preposition": {"In which room is the cat?": "the cat is in [ANS] room"},
    "object": {
        "What is the girl doing?": "the girl is doing [ANS]",
        "What's the man holding in his hand?": "the man is holding [ANS] in his hand",
        "What is the fence made of?": "the fence is made of [ANS]",
        "What is the dog trying to catch?": "the dog is trying to catch [ANS]",
        "What does the sign say?": "the sign does say [ANS]",
        "How many birds can you see?": "you can see [ANS] birds",
        "What has the boy thrown?": "the boy has thrown [ANS]",
    },
    "complement": {
        "What color is the dog?": "the dog is [ANS] color",
        "How old is the man?": "the man is [ANS] old",
        "Whose bag is this?": "this is [ANS] bag",
        "Who is the woman?": "the woman is [ANS]",
        "What time is it in London?": "it is [ANS] time in London",
        "What color is the shirt the man is wearing?": "the shirt the man is wearing is [ANS] color",
        "What is the thing sitting on the desk?": "the thing sitting on the desk is [ANS]",
    },
    "in place": {
        "How many dogs are in the room?": "[ANS] dogs are in the room",
        "How many people have hats?": "[ANS] people have hats",
        "How many cars can be seen?": "[ANS] cars can be seen",
        "Who took the photo?": "[ANS] took the photo",
        "What is on the table?": "[ANS] is on the table",
        "The child is wrapped in what?": "the child is wrapped in [ANS]",
    },
    "fallback": {"Sunny or overcast?": "sunny or overcast : [ANS]"},
}
CASES = [(rule, *pair) for rule, pairs in EXAMPLES.items() for pair in pairs.items()]
VOCABULARY = sorted({word for _, question, _ in CASES for word in question.split()} | {"[ANS]", ",", "of"})
word_salads = st.lists(st.sampled_from(VOCABULARY), max_size=14).map(" ".join)


def lost_words(question):
    def count(text):
        return Counter(re.findall(r"\w+", text.lower()))

    asking = re.compile(r"(what|where)s?|which|who|whom|whose|when|why|how|many|much|s|re|d|ll")
    return [word for word in count(question) - count(to_cloze(question).text) if not asking.fullmatch(word)]


@pytest.mark.parametrize(("rule", "question", "expected"), CASES)
def test_examples(rule, question, expected):
    cloze = to_cloze(question)
    assert (cloze.text, cloze.rule) == (expected, rule)


@pytest.mark.parametrize(("rule", "question", "expected"), CASES)
def test_capitals_and_question_mark_are_not_needed(rule, question, expected):
    assert to_cloze(question.lower().rstrip("?")).text.lower() == expected.lower()


def test_every_rule_has_an_example():
    assert set(EXAMPLES) == {*RULES, "fallback"}


def test_parts():
    assert to_cloze("What color is the dog?") == Cloze("the dog is", "color", "complement")


@pytest.mark.parametrize(
    "kept", ["7:00", "2.5", "https://example.com/a?b=C", "McDonald's", "[MASK]", "[TOP]"]
)
def test_text_is_kept_as_typed(kept):
    assert to_cloze(f"Does the sign say {kept}?").text == f"the sign does say {kept} : [ANS]"


def test_other_sentences_are_kept():
    cloze = to_cloze("Look at Mr. Smith.\nWhich arm is raised? Left or right?")
    assert cloze.text == "Look at Mr. Smith. [ANS] arm is raised Left or right"


@settings(derandomize=True, deadline=None, max_examples=1500)
@given(st.one_of(st.text(), word_salads))
def test_any_string_has_one_slot(question):
    text = to_cloze(question).text
    assert text.count("[ANS]") == 1
    assert text == " ".join(text.split())


@settings(derandomize=True, deadline=None, max_examples=1500)
@given(word_salads)
def test_no_word_is_lost(question):
    assert lost_words(question) == []


@pytest.mark.parametrize(
    "unit", ["cat on the ", "red and ", "dog's ", "why? ", "not ", "of ", "that is ", ", "]
)
@pytest.mark.parametrize("opening", ["Is the ", "What does the ", "In "])
def test_long_input_is_quick(opening, unit):
    to_cloze("Is the lexicon loaded?")
    start = time.process_time()
    assert to_cloze(opening + unit * 5000).text.count("[ANS]") == 1
    assert time.process_time() - start < 2


def test_no_heavy_package_is_imported():
    code = (
        "import sys; from lavis_hybridprompt.prompts.cloze import to_cloze; to_cloze('Is it red?');"
        "print(*{'nltk', 'spacy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_vqa_v2_questions(real_data):
    rows = json.loads(gzip.decompress((real_data / "vqav2_text/questions.json.gz").read_bytes()))
    questions = [row["question"] for row in rows]
    start = time.process_time()
    clozes = [to_cloze(question) for question in questions]
    assert len(questions) / (time.process_time() - start) > 5000
    assert all(cloze.text.count("[ANS]") == 1 for cloze in clozes)
    assert sum(cloze.rule == "fallback" for cloze in clozes) < 0.02 * len(clozes)
    assert [question for question in questions if lost_words(question)] == []
