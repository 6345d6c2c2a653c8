"""The sample library: which answers illustrate each topic."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from lavis_hybridprompt.prompts.template import SAMPLE_SLOTS, Filling
from lavis_hybridprompt.prompts.topics import Topics

LIBRARY_SIZE = 10


@dataclass(frozen=True)
class SampleLibrary:
    samples: Mapping[str, tuple[str, ...]]
    """Each topic's samples, most frequent first. The topics' order is the classifier's."""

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
        return cls({topic: tuple(answers) for topic, answers in frequent.items()})

    @property
    def topics(self) -> list[str]:
        return list(self.samples)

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
