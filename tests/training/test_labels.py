import pytest

from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.training.labels import build_vocabulary, choose_topics, extended_vocabulary, label_of


def row(*answers, question="What is this?", topic=None):
    return Record(0, "/a.jpg", question, answers, topic, source="train.csv", row=7)


def test_a_label_has_each_answers_share_and_the_majoritys_topic():
    label = label_of(row("cat", "red", "cat", "cat"), Topics.builtin(), seed=5)
    assert (label.shares, label.topic, label.seed) == ({"cat": 0.75, "red": 0.25}, "animal", 5)
    assert label.gold_topics == {"animal", "color"}


@pytest.mark.parametrize("topic", ["color", "fruit"])
def test_the_question_decides_between_an_answers_topics_and_all_stay_gold(topic):
    label = label_of(row("orange", question=f"What {topic} is this?"), Topics.builtin(), 0)
    assert label.topic == topic
    assert label.gold_topics >= {"color", "fruit"}


def test_a_topic_column_replaces_the_papers_topics():
    records = [row("lung", topic="organ"), row("ct", topic="modality"), row("lung")]
    topics = choose_topics(records, None, None)
    assert topics.names == ("modality", "organ", "others")
    assert [label_of(record, topics, 0).topic for record in records] == ["organ", "modality", "organ"]


def test_a_topic_file_decides_and_a_row_outside_it_is_refused(tmp_path):
    file = tmp_path / "topics.yaml"
    file.write_text("organ:\n  samples: [lung, liver]\n")
    assert choose_topics([row("lung", topic="organ")], file, None).names == ("organ", "others")
    with pytest.raises(InputError, match=r"train\.csv, row 7.*did you mean 'organ'"):
        choose_topics([row("lung", topic="organs")], file, None)


def test_an_unknown_answer_takes_the_topic_of_its_neighbors_in_the_backbone(tiny_blip):
    records = [row("red blue", topic="paint"), row("cat", topic="pet"), row("blue red")]
    assert choose_topics(records, None, None).of_answer("blue red") == ("others",)
    topics = choose_topics(records, None, load_backbone(HybridPromptSettings(weights=str(tiny_blip))))
    assert topics.of_answer("blue red") == ("paint",)


def test_the_vocabulary_takes_its_samples_and_usual_topics_from_the_rows():
    fruit, color = (row("orange", question=f"What {topic} is this?") for topic in ("fruit", "color"))
    records = [color, fruit, fruit, row("Teal"), row("teal"), row("pink")]
    vocabulary = build_vocabulary(records, ["orange", "TEAL", "cat"], Topics.builtin())
    assert vocabulary.answer_topics == ("fruit", "color", "animal")
    assert vocabulary.library.samples["color"] == ("TEAL", "orange", "white")
    assert vocabulary.place(" teal") == 1


def test_an_update_keeps_the_places_and_spellings_of_the_old_answers():
    old, new = (build_vocabulary([], answers, Topics.builtin()) for answers in (["Red", "2"], ["cat", "red"]))
    both = extended_vocabulary(old, new)
    assert (both.answers, both.answer_topics) == (("Red", "2", "cat"), ("color", "number", "animal"))
