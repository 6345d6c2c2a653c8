"""Answer lists, topics and labels, made from the training rows alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.metrics.scoring import topic_of
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.prompts.library import SampleLibrary
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.text import answer_key


def choose_topics(records: Sequence[Record], file: Path | None, backbone: Backbone | None) -> Topics:
    """From a file, else from the rows' `topic` column, else the paper's.

    With a backbone, an answer that no topic lists takes that of its nearest ones by word vector.
    """
    if file is not None:
        topics = Topics.from_file(file)
    elif any(record.topic for record in records):
        topics = Topics.from_labels((majority_answer(r), r.topic) for r in records if r.topic)
    else:
        topics = Topics.builtin()
    for record in records:
        if record.topic and record.topic not in topics.names:
            hint = did_you_mean(record.topic, topics.names)
            raise InputError(f"{record.where}: the topic '{record.topic}' is not in {file}; {hint}")
    if backbone is None:
        return topics
    answers = {majority_answer(record) for record in records}
    return topics.extended(answers, lambda texts: backbone.embed_words(texts).numpy())


def build_vocabulary(records: Sequence[Record], answers: Sequence[str], topics: Topics) -> Vocabulary:
    spelling = {answer_key(answer): answer for answer in answers}
    labelled = [
        (spelling[key], topic_of(record, topics))
        for record in records
        if (key := answer_key(majority_answer(record))) in spelling
    ]
    usual = dict(pair for pair, _ in reversed(Counter(labelled).most_common()))
    answer_topics = tuple(usual.get(answer) or topics.of_answer(answer)[0] for answer in answers)
    return Vocabulary(tuple(answers), answer_topics, SampleLibrary.build(topics, labelled))


def extended_vocabulary(old: Vocabulary, new: Vocabulary) -> Vocabulary:
    """For an update. The old answers keep their places, and the topics their samples."""
    added = [pair for pair in zip(new.answers, new.answer_topics, strict=True) if old.place(pair[0]) is None]
    answers, topics = zip(*added, strict=True) if added else ((), ())
    return replace(old, answers=old.answers + answers, answer_topics=old.answer_topics + topics)


def label_of(record: Record, topics: Topics, seed: int) -> Label:
    counts = dict(record.weights) or Counter(record.answers)
    total = sum(counts.values())
    shares = {answer: count / total for answer, count in counts.items()}
    return make_label(shares, topic_of(record, topics), topics, seed)


def make_label(shares: Mapping[str, float], topic: str, topics: Topics, seed: int) -> Label:
    gold_topics = frozenset({topic, *(other for answer in shares for other in topics.of_answer(answer))})
    return Label(shares, topic, gold_topics, seed)
