"""The answer head's probabilities, grouped by topic and laid out for the explain page."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lavis_hybridprompt.reports.explanation import RankedAnswer

DECADES = 6
"""The global view's logarithmic axis runs from a probability of 1 down this many powers of ten."""
NO_TOPIC = "no topic"


@dataclass(frozen=True)
class TopicGroup:
    name: str
    answers: list[RankedAnswer]
    """Most probable first."""
    probability: float
    dots: str
    """An SVG path in a box of 100 by 100, with one dot an answer."""


def group_by_topic(distribution: Sequence[RankedAnswer]) -> list[TopicGroup]:
    """The most probable topic comes first."""
    members: defaultdict[str | None, list[RankedAnswer]] = defaultdict(list)
    for answer in distribution:
        members[answer.topic].append(answer)
    groups = [
        TopicGroup(
            name=topic or NO_TOPIC,
            answers=sorted(answers, key=lambda answer: -answer.score),
            probability=sum(answer.score for answer in answers),
            dots=_dots(answers),
        )
        for topic, answers in members.items()
    ]
    return sorted(groups, key=lambda group: -group.probability)


def _dots(answers: Sequence[RankedAnswer]) -> str:
    # A stroke of no length with round ends stays a circle however the box is stretched.
    return "".join(
        f"M{100 * (place + 0.5) / len(answers):.0f} {_depth(answer.score):.1f}h0"
        for place, answer in enumerate(answers)
    )


def _depth(probability: float) -> float:
    return 100 * abs(math.log10(probability)) / DECADES if probability > 10**-DECADES else 100.0
