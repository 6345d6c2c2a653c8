"""The sample library: which answers illustrate each topic."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.prompts.template import SAMPLE_SLOTS, Filling
from lavis_hybridprompt.prompts.topics import Topics, padded_words

LIBRARY_SIZE = 10
_MOST_WORDS_BEFORE_CUE = 3
"""Later words describe the scene: "What is next to the phone?" asks for no brand."""


@dataclass(frozen=True)
class SampleLibrary:
    samples: Mapping[str, tuple[str, ...]]
    """Each topic's samples, most frequent first. The topics' order is the classifier's."""
    cues: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The words by which a question asks for each topic."""

    @classmethod
    def build(cls, topics: Topics, labelled: Iterable[tuple[str, str]] = ()) -> "SampleLibrary":
        """Take the commonest of the training (answer, topic) pairs, filled up from the topics' own."""
        frequent: dict[str, list[str]] = {name: [] for name in topics.names}
        for (answer, topic), _ in Counter(labelled).most_common():
            if answer and len(frequent[topic]) < LIBRARY_SIZE:
                frequent[topic].append(answer)
        for topic, answers in frequent.items():
            for sample in topics.samples(topic):
                if len(answers) < len(SAMPLE_SLOTS) and sample.lower() not in map(str.lower, answers):
                    answers.append(sample)
        return cls({topic: tuple(answers) for topic, answers in frequent.items()}, topics.cues)

    @property
    def topics(self) -> list[str]:
        return list(self.samples)

    def cued_topics(self, question: str) -> list[str]:
        """The topics that the wording asks for: that of "yes", or those with the question's first cue."""
        text = padded_words(question)
        if to_cloze(question).rule == "general":
            polar = (topic for topic, samples in self.samples.items() if "yes" in map(str.lower, samples))
            return [] if " or " in text else list(polar)
        found = {
            (place, -len(words), topic)
            for topic, words in self._padded_cues
            if (place := text.find(words)) >= 0 and text.count(" ", 0, place) <= _MOST_WORDS_BEFORE_CUE
        }
        return sorted(topic for *first, topic in found if tuple(first) == min(found)[:2])

    @cached_property
    def _padded_cues(self) -> list[tuple[str, str]]:
        return [(topic, padded_words(cue)) for topic, cues in self.cues.items() for cue in cues]

    def fixed(self, topic: str) -> Filling:
        """The filling used at inference, so that an answer never depends on chance."""
        return Filling(topic, self.samples[topic][: len(SAMPLE_SLOTS)])

    def draw(self, topic: str, rng: random.Random) -> Filling:
        """Random samples. The gold answer is not an argument, so it cannot leak."""
        samples = self.samples[topic]
        return Filling(topic, tuple(rng.sample(samples, min(len(samples), len(SAMPLE_SLOTS)))))

    def draw_negatives(self, excluded: Collection[str], count: int, rng: random.Random) -> list[Filling]:
        others = [topic for topic in self.samples if topic not in excluded]
        return [self.draw(topic, rng) for topic in rng.sample(others, min(count, len(others)))]
