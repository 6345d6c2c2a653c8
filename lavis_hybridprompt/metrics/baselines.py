"""Guesses that never look at an image, which a useful model must beat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.text import answer_key

_OPENING_WORDS = (4, 3, 2, 1)
_SETTLED = 5
"""An answer that leads a group with this many rows on other images is not unseated by leaving one image out.
That could only tip a near tie, and always against the row left out: a balanced set would score 0."""


def majority_guesses(records: Sequence[Record], train: Sequence[Record] = ()) -> list[str | None]:
    """The commonest answer in `train`, or without it, among the records about other images."""
    return _guesses(records, train, lambda _: [()])


def question_only_guesses(records: Sequence[Record], train: Sequence[Record] = ()) -> list[str | None]:
    """The commonest answer to the same question, else to those that open with the same words."""
    return _guesses(records, train, _likenesses)


@lru_cache(maxsize=1 << 16)
def _likenesses(question: str) -> list[Hashable]:
    """The groups that a question belongs to, narrowest first."""
    text = answer_key(question).rstrip("?. ")
    words = text.split()
    return [text, *dict.fromkeys(tuple(words[:count]) for count in (*_OPENING_WORDS, 0))]


def _guesses(
    records: Sequence[Record], train: Sequence[Record], groups_of: Callable[[str], Sequence[Hashable]]
) -> list[str | None]:
    labelled = [record for record in train if record.answers]
    counts: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)
    left_out: Counter[tuple[str, Hashable, str]] = Counter()
    spelling: dict[str, str] = {}
    for record in labelled or records:
        answer = majority_answer(record)
        answer = spelling.setdefault(answer_key(answer), answer)
        for group in groups_of(record.question):
            counts[group][answer] += 1
            if not labelled:
                left_out[record.image, group, answer] += 1
    ranked = {group: answers.most_common() for group, answers in counts.items()}

    @lru_cache(maxsize=1 << 12)
    def commonest(group: Hashable, image: str) -> str | None:
        best, most = None, 0
        for answer, count in ranked.get(group, ()):
            if count <= most or most >= _SETTLED:
                break
            if (elsewhere := count - left_out[image, group, answer]) > most:
                best, most = answer, elsewhere
        return best

    return [
        next(filter(None, (commonest(group, record.image) for group in groups_of(record.question))), None)
        for record in records
    ]
