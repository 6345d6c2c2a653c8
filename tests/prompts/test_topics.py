import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.prompts.topics import Topics

TABLE_1 = (
    "judge brand material color number pattern type animal gender time country weather sport fruit food age "
    "name reason orientation location person comment object others"
)


def test_builtin_topics_are_those_of_table_1():
    topics = Topics.builtin()
    assert " ".join(topics.names) == TABLE_1
    assert topics.samples("judge") == ("yes", "no", "unknown")
    for name in topics.names:
        assert len(topics.samples(name)) == 3
        assert all(name in topics.of_answer(sample) for sample in topics.samples(name))


@pytest.mark.parametrize(
    ("question", "answer", "topic"),
    [
        ("Is it raining?", "Yes", "judge"),
        ("Is it left or right?", "left", "orientation"),
        ("Is it left or right?", "unknown", "others"),
        ("Is it a boy or a girl?", "girl", "gender"),
        ("Who is skating?", "girl", "person"),
        ("What color is the cone?", "orange", "color"),
        ("What fruit is this?", "orange", "fruit"),
        ("What brand is the laptop?", "apple", "brand"),
        ("What is in the bowl?", "apple", "fruit"),
        ("How many cars?", "10", "number"),
        ("How old is the boy?", "10", "age"),
        ("What time is it?", "10", "time"),
        ("What does the clock show?", "7:00", "time"),
        ("What is the vase made of?", "glass", "material"),
        ("What is on the table?", "glass", "object"),
        ("What is this?", "hot dogs", "food"),
        ("What is this?", "small dogs", "animal"),
        ("What is this?", "plastic_cup of coffee", "object"),
        ("What is this?", "zxqv", "others"),
    ],
)
def test_label(question, answer, topic):
    assert Topics.builtin().label(question, answer) == topic


@settings(derandomize=True, deadline=None)
@given(st.text(), st.one_of(st.text(), st.sampled_from(["orange", "10", "apple", "unknown"])))
def test_a_label_is_one_of_the_answers_topics(question, answer):
    topics = Topics.builtin()
    assert topics.label(question, answer) in topics.of_answer(answer)
    assert set(topics.of_answer(answer)) <= set(topics.names)


def test_a_misspelt_topic_is_an_error():
    with pytest.raises(InputError, match="did you mean 'color'"):
        Topics.builtin().samples("colour")


def test_from_labels():
    topics = Topics.from_labels([("CT", "modality"), ("fat", "tissue"), ("fat", "finding"), ("?", "Others")])
    assert topics.names == ("Others", "finding", "modality", "tissue")
    assert topics.of_answer("ct") == ("modality",)
    assert topics.of_answer("fat") == ("finding", "tissue")
    assert topics.of_answer("new") == ("Others",)
    assert topics.samples("modality") == ()


def test_extended_follows_close_neighbors_that_agree():
    vectors = {
        "cat": [1, 0, 0],
        "red": [0, 1, 0],
        "lynx": [0.9, 0.1, 0],
        "between": [1, 1, 0],
        "far": [0, 0, 1],
        "empty": [0, 0, 0],
    }
    topics = Topics.from_labels([("cat", "animal"), ("red", "color")])
    extended = topics.extended(vectors, lambda answers: np.array([vectors[answer] for answer in answers]))
    labels = [extended.label("", answer) for answer in vectors]
    assert labels == ["animal", "color", "animal", "others", "others", "others"]
    assert topics.of_answer("lynx") == ("others",)


def test_extended_with_random_embeddings_keeps_known_answers():
    topics, random = Topics.builtin(), np.random.default_rng(0)
    known = ["orange", "small dogs", "7:00"]
    answers = [*known, "", *(f"zx{index}" for index in range(1100))]
    extended = topics.extended(answers, lambda answers: random.normal(size=(len(answers), 8)))
    assert extended.names == topics.names
    assert [extended.of_answer(answer) for answer in known] == [topics.of_answer(answer) for answer in known]


def test_radiology_example():
    topics = Topics.from_file(Path(__file__).parents[2] / "configs/topics_radiology.yaml")
    assert topics.label("Which sequence is this?", "T2 weighted") == "modality"
    assert topics.label("Where is it?", "upper pole of the left kidney") == "organ"
    assert topics.label("What is the mass made of?", "fat") == "finding"
    assert topics.label("How large is it?", "2.5 x 3 cm") == "size"


def test_vqa_v2_answers(real_data):
    rows = json.loads(gzip.decompress((real_data / "vqav2_text/questions.json.gz").read_bytes()))
    labels = [Topics.builtin().label(row["question"], row["multiple_choice_answer"]) for row in rows]
    assert labels.count("others") < 0.05 * len(labels)
