"""Answer topics: the labels that the topic classifier learns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.prompts.topic_file import Topic, read_topics

CATCH_ALL = "others"
# One neighbor is often close only through a shared word piece ("sundae", "sun"), so several must agree.
_NEIGHBORS = 10
_MIN_COSINE = 0.15
_BLOCK = 1024
"""Unknown answers compared at a time, which bounds the memory."""
_WORD = re.compile(r"\w+")
_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("'s", ""), ("", "s"))
_AFTER_HEAD = re.compile(r",| (?:of|on|in|with|and|at|for|to|from|or) ")


class Topics:
    """A fixed, ordered set of topics. Answers and cues match whatever their case and spacing."""

    def __init__(self, topics: Mapping[str, Topic]) -> None:
        self._topics = dict(topics)
        self._catch_all = next((name for name in topics if name.lower() == CATCH_ALL), CATCH_ALL)
        self._topics.setdefault(self._catch_all, Topic())
        self.names = tuple(self._topics)
        self._listed = _index(self._topics)
        self._cues = {
            name: sorted((padded_words(cue) for cue in topic.cues), key=len, reverse=True)
            for name, topic in self._topics.items()
        }
        self._patterns = [
            (name, re.compile(pattern, re.IGNORECASE))
            for name, topic in self._topics.items()
            for pattern in topic.patterns
        ]
        self._known: dict[str, tuple[str, ...]] = {}

    @staticmethod
    @cache
    def builtin() -> "Topics":
        """The 24 topics of the paper's Table 1."""
        return Topics.from_file(Path(__file__).with_name("topics.yaml"))

    @classmethod
    def from_file(cls, path: Path) -> "Topics":
        return cls(read_topics(path))

    @classmethod
    def from_labels(cls, pairs: Iterable[tuple[str, str]]) -> "Topics":
        """Topics from (answer, topic) pairs, in alphabetical order so that row order does not matter."""
        answers = defaultdict(set)
        for answer, topic in pairs:
            answers[topic.strip() or CATCH_ALL].add(answer)
        return cls({name: Topic(answers=tuple(sorted(answers[name]))) for name in sorted(answers)})

    def samples(self, topic: str) -> tuple[str, ...]:
        if topic not in self._topics:
            raise InputError(f"unknown topic '{topic}'; {did_you_mean(topic, self.names)}")
        return self._topics[topic].samples

    @property
    def cues(self) -> dict[str, tuple[str, ...]]:
        """By topic. The catch-all's fit nearly any question, so they are left out."""
        return {name: t.cues for name, t in self._topics.items() if t.cues and name != self._catch_all}

    def of_answer(self, answer: str) -> tuple[str, ...]:
        """Every topic that the answer can have, the default one first."""
        return self._look_up(answer) or (self._catch_all,)

    def label(self, question: str, answer: str) -> str:
        """The answer's topic. Among several, the longest cue in the question decides."""
        candidates = self.of_answer(answer)
        if len(candidates) == 1:
            return candidates[0]
        text = padded_words(question)
        return max(
            candidates, key=lambda name: next((len(cue) for cue in self._cues[name] if cue in text), 0)
        )

    def extended(self, answers: Iterable[str], embed: Callable[[list[str]], np.ndarray]) -> "Topics":
        """A copy in which each unknown answer has the topic that its nearest listed answers vote for."""
        unknown = sorted({_normalize(answer) for answer in answers if not self._look_up(answer)} - {""})
        listed = list(self._listed)
        if not unknown or not listed:
            return Topics(self._topics)
        vectors = np.asarray(embed(listed + unknown), dtype=np.float32)
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        defaults = [topics[0] for topics in self._listed.values()]
        added = defaultdict(list)
        for start in range(0, len(unknown), _BLOCK):
            cosines = vectors[len(listed) + start :][:_BLOCK] @ vectors[: len(listed)].T
            for answer, row in zip(unknown[start:], cosines, strict=False):
                added[_vote(row, defaults) or self._catch_all].append(answer)
        return Topics(
            {name: replace(t, answers=(*t.answers, *added[name])) for name, t in self._topics.items()}
        )

    def _look_up(self, answer: str) -> tuple[str, ...]:
        if answer not in self._known:
            self._known[answer] = self._match(_normalize(answer))
        return self._known[answer]

    def _match(self, answer: str) -> tuple[str, ...]:
        matched = (name for name, pattern in self._patterns if pattern.fullmatch(answer))
        if exact := tuple(dict.fromkeys((*self._listed.get(answer, ()), *matched))):
            return exact
        # A phrase is the kind of thing that its head is: "red fire trucks on road" as "fire truck".
        words = _AFTER_HEAD.split(answer)[0].split()
        for length in (3, 2, 1):
            head = " ".join(words[-length:])
            for form in (
                head,
                *(head.removesuffix(old) + new for old, new in _ENDINGS if head.endswith(old)),
            ):
                if form in self._listed:
                    return self._listed[form]
        return ()


def _vote(cosines: np.ndarray, topics: list[str]) -> str | None:
    """The topic that holds most of the similarity of the nearest answers, if one does."""
    close = np.flatnonzero(cosines >= _MIN_COSINE)
    votes: defaultdict[str, float] = defaultdict(float)
    for index in close[np.argsort(-cosines[close], kind="stable")[:_NEIGHBORS]]:
        votes[topics[index]] += cosines[index]
    return next((topic for topic, weight in votes.items() if weight > sum(votes.values()) / 2), None)


def _normalize(answer: str) -> str:
    return " ".join(answer.lower().replace("_", " ").split()).rstrip(". ")


def padded_words(text: str) -> str:
    """Words between single spaces, so that a substring test matches whole words only."""
    return f" {' '.join(_WORD.findall(text.lower()))} "


def _index(topics: Mapping[str, Topic]) -> dict[str, tuple[str, ...]]:
    """Each listed answer's topics: first those that have it under `answers`, then under `samples`."""
    pairs = [(answer, name) for name, topic in topics.items() for answer in topic.answers]
    pairs += [(answer, name) for name, topic in topics.items() for answer in topic.samples]
    index: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for answer, name in pairs:
        index[_normalize(answer)][name] = None
    return {answer: tuple(names) for answer, names in index.items() if answer}
