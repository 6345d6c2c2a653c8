import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.prompts.library import SampleLibrary
from lavis_hybridprompt.prompts.template import Filling
from lavis_hybridprompt.prompts.topics import Topics

NUMBERS = [(str(number), "number") for number in range(15) for _ in range(number + 1)]


def library_of(labelled=()):
    return SampleLibrary.build(Topics.builtin(), labelled)


def test_without_training_answers_the_library_is_table_1():
    library = library_of()
    assert len(library.topics) == 24
    assert library.fixed("color") == Filling("color", ("white", "blue", "red"))


def test_a_topic_keeps_its_ten_commonest_answers_and_inference_uses_the_first_three():
    library = library_of(NUMBERS)
    assert library.samples["number"] == tuple(str(number) for number in range(14, 4, -1))
    assert library.fixed("number").samples == ("14", "13", "12")


def test_too_few_answers_are_filled_up_from_table_1_without_repeats():
    assert library_of([("White", "color"), ("", "color")]).samples["color"] == ("White", "blue", "red")


def test_draws_repeat_with_their_seed_and_reach_every_sample():
    library = library_of(NUMBERS)
    draws = [library.draw("number", random.Random(seed)) for seed in range(50)]
    assert draws[7] == library.draw("number", random.Random(7))
    assert {len(set(filling.samples)) for filling in draws} == {3}
    assert {sample for filling in draws for sample in filling.samples} == set(library.samples["number"])


@settings(derandomize=True, deadline=None)
@given(
    excluded=st.sets(st.sampled_from("abcdef")),
    count=st.integers(0, 8),
    rng=st.randoms(use_true_random=False),
)
def test_negatives_are_distinct_other_topics_as_many_as_there_are(excluded, count, rng):
    library = SampleLibrary(
        {name: tuple(f"{name}{n}" for n in range(size)) for size, name in enumerate("abcdef")}
    )
    negatives = library.draw_negatives(excluded, count, rng)
    assert len({filling.topic for filling in negatives} - excluded) == len(negatives)
    assert len(negatives) == min(count, 6 - len(excluded))
    assert all(set(filling.samples) <= set(library.samples[filling.topic]) for filling in negatives)


@pytest.mark.parametrize(
    ("question", "topics"),
    [
        ("What color is the cup?", ["color"]),
        ("what COLOUR is the animal", ["color"]),
        ("What kind of animal has this color?", ["animal"]),
        ("Who makes this?", ["brand"]),
        ("What is she eating?", ["food", "fruit"]),
        ("Is the color bright?", ["judge"]),
        ("Is it red or blue?", []),
        ("What is next to the phone?", []),
        ("", []),
    ],
)
def test_a_question_is_cued_by_its_form_or_its_first_and_longest_cue(question, topics):
    assert SampleLibrary.build(Topics.builtin()).cued_topics(question) == topics


def test_cues_are_right_on_real_questions(real_data):
    rows = json.loads(gzip.decompress((real_data / "vqav2_text/questions.json.gz").read_bytes()))
    topics = Topics.builtin()
    library = SampleLibrary.build(topics)
    right = [
        (topics.label(row["question"], row["multiple_choice_answer"]) in cued) / len(cued)
        for row in rows
        if (cued := library.cued_topics(row["question"]))
    ]
    assert len(right) > 0.8 * len(rows)
    assert sum(right) > 0.93 * len(right)
