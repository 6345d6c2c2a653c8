"""A model beside its baselines, and plain words where it fails to beat one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.metrics.baselines import majority_guesses, question_only_guesses
from lavis_hybridprompt.metrics.scoring import YES_NO, answer_type, question_scores
from lavis_hybridprompt.reports.tables import points_text

BASELINE_NAMES = {
    "untrained": "Untrained model",
    "question_only": "Question-only guess",
    "majority": "Majority answer",
}


@dataclass(frozen=True)
class Baselines:
    scores: dict[str, list[float]]
    """Each question's, under the keys of `BASELINE_NAMES`."""
    warnings: list[str]
    """A sentence for each baseline that the model fails to beat, overall or on yes/no questions."""

    @property
    def accuracies(self) -> dict[str, float]:
        return {name: 100 * fmean(scores) for name, scores in self.scores.items()}


def compare_with_baselines(
    records: Sequence[Record],
    answers: Sequence[str | None],
    metric: str,
    *,
    untrained: Sequence[str] | None = None,
    train: Sequence[Record] = (),
) -> Baselines:
    """The guesses come from `train`, or else from the records about other images.

    The warnings judge a model that abstains only on the questions that it answered.
    """
    guesses: dict[str, Sequence[str | None]] = {} if untrained is None else {"untrained": untrained}
    guesses["question_only"] = question_only_guesses(records, train)
    guesses["majority"] = majority_guesses(records, train)
    warnings = _warnings("questions", records, answers, guesses, metric)

    places = [place for place, record in enumerate(records) if answer_type(record) == YES_NO]
    if 0 < len(places) < len(records):
        binary = [records[place] for place in places]
        rivals = {name: [guessed[place] for place in places] for name, guessed in guesses.items()}
        rivals["majority"] = majority_guesses(
            binary, [r for r in train if r.answers and answer_type(r) == YES_NO]
        )
        warnings += _warnings(
            "yes/no questions", binary, [answers[place] for place in places], rivals, metric
        )
    return Baselines({name: question_scores(records, g, metric) for name, g in guesses.items()}, warnings)


def _warnings(
    kind: str,
    records: Sequence[Record],
    answers: Sequence[str | None],
    guesses: Mapping[str, Sequence[str | None]],
    metric: str,
) -> list[str]:
    answered = [place for place, answer in enumerate(answers) if answer is not None]
    if not answered:
        return []

    def accuracy(predictions: Sequence[str | None]) -> float:
        return 100 * fmean(
            question_scores([records[p] for p in answered], [predictions[p] for p in answered], metric)
        )

    ours = accuracy(answers)
    scope = f"the {kind} that it answered" if len(answered) < len(records) else f"the {len(records):,} {kind}"
    sentences = []
    for name, guessed in guesses.items():
        theirs = accuracy(guessed)
        # Nothing beats a perfect score, and a guess that equals the majority's needs no sentence of its own.
        repeats = name == "question_only" and guessed == guesses["majority"]
        if ours <= theirs + 1e-9 and ours < 100 and not repeats:
            sentences.append(
                f"On {scope}, the model ({points_text(ours)}) does not beat "
                f"{_rival(name, guessed)} ({points_text(theirs)})."
            )
    return sentences


def _rival(name: str, guesses: Sequence[str | None]) -> str:
    if name == "untrained":
        return "the untrained model"
    if name == "question_only":
        return "a guess from the question alone, without the image"
    answer, *others = Counter(guesses)
    return "the majority answer" if others or answer is None else f"always answering {brief(answer)}"
