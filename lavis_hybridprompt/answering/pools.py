"""Each question's candidate answers, scored by every term of the ensemble."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal

import numpy as np

from lavis_hybridprompt.answering.search import Trie, beam_search, list_search
from lavis_hybridprompt.backbones.tokenizer import AnswerTokenizer, Tokens
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import DecoderScores, Scores
from lavis_hybridprompt.text import answer_key

OUTSIDE = "outside"
"""The term that is 1 for an answer that no training row gives. Only its weight may be negative."""
LIST_POOL = 10
"""On a list, scores are shares among this many best answers, so they do not depend on how many are shown."""
_PROPOSALS = 3
_MARGIN = 4.0
"""An answer that its own expert thinks so much less likely than its best is not worth scoring."""

Kind = Literal["open", "own list", "given"]


@dataclass
class Pool:
    answers: list[str]
    scores: dict[str, np.ndarray]
    """By term, one log-score for each answer."""
    decoders: tuple[str, ...]
    """The terms that are log-probabilities of the text."""
    kind: Kind
    size: int
    """How many of the answers compete. Any further ones only fill a long ranking."""
    familiar: bool = True
    """False where the mix does not apply, and one decoder, as a rule the pretrained one, answered alone."""

    def totals(self, weights: Mapping[str, float]) -> np.ndarray:
        return sum((weights.get(term, 0) * v for term, v in self.scores.items()), np.zeros(len(self.answers)))


class WrittenList:
    """An answer list in one decoder's tokens."""

    def __init__(self, answers: tuple[str, ...], tokenizer: AnswerTokenizer) -> None:
        self._answers, self._tokenizer = answers, tokenizer
        self.tokens = list(map(tokenizer.encode_answer, answers))

    @cached_property
    def trie(self) -> Trie:
        return Trie(self.tokens, self._tokenizer.end)

    @cached_property
    def unwritable(self) -> set[str]:
        return {answer for answer in self._answers if not self._tokenizer.can_write(answer)}

    @cached_property
    def by_tokens(self) -> dict[Tokens, str]:
        return dict(zip(reversed(self.tokens), reversed(self._answers), strict=True))


written: Callable[..., WrittenList] = lru_cache(maxsize=8)(WrittenList)


class Panel:
    """The experts that have read one batch. Each proposes a few answers, and all score all of them."""

    def __init__(
        self,
        terms: Mapping[str, Scores],
        weights: Mapping[str, float],
        questions: int,
        known: tuple[str, ...],
        abstaining: Sequence[str] = (),
    ) -> None:
        """`known` are the training answers. `abstaining` are decoders that cannot read these questions."""
        used = {term: scores for term, scores in terms.items() if term in weights}
        self._decoders = {term: s for term, s in used.items() if isinstance(s, DecoderScores)}
        self._heads = {term: s for term, s in used.items() if not isinstance(s, DecoderScores)}
        self._weights, self._count, self._known, self._abstaining = weights, questions, known, abstaining
        self._found: dict[tuple[str, int, str], float] = {}
        """Log-probabilities that a search has met, by term, question and answer."""

    def open(self, wanted: int, *, only_best: bool = False) -> list[Pool]:
        """Any text may answer. A training answer comes back in the user's own spelling."""
        alone = only_best and len(self._decoders) + len(self._heads) == 1
        proposals = self._propose(1 if alone else _PROPOSALS, _PROPOSALS, _MARGIN)
        sizes = [len(row) for row in proposals]
        if min(sizes) < wanted:
            # Scored first, so that what the wider search meets cannot change a competing answer's score.
            self._pools([list(row.values()) for row in proposals], "open")
            more = self._propose(2 * wanted, 2 * wanted, np.inf)
            proposals = [
                row | {key: answer for key, answer in extra.items() if key not in row}
                for row, extra in zip(proposals, more, strict=True)
            ]
        return self._pools([list(row.values()) for row in proposals], "open", sizes)

    def given(self, choices: Sequence[Sequence[str]]) -> list[Pool]:
        self._check_scorable(tuple(dict.fromkeys(answer for row in choices for answer in row)))
        return self._pools(choices, "given", [len(row) for row in choices])

    def listed(self, answers: tuple[str, ...], wanted: int, kind: Kind) -> list[Pool]:
        """Exactly the `wanted` best answers of a list, best first."""
        if answers is not self._known:
            self._check_scorable(answers)
        able = {t: s for t, s in self._decoders.items() if not written(answers, s.tokenizer).unwritable}
        if able and len(able) < len(self._decoders):
            self._abstaining = [*self._abstaining, *(term for term in self._decoders if term not in able)]
            self._decoders = able
        wanted = depth = min(wanted, len(answers))
        bonus = self._head_total(answers)
        while True:
            places, bounds = self._best_of_each(answers, bonus, depth)
            pools = self._pools([[answers[place] for place in row] for row in places], kind)
            totals = [pool.totals(self._weights) for pool in pools]
            # Fagin's threshold: an answer that no search has met scores at most the sum of their last.
            settled = (np.sort(row)[-wanted] >= bound for row, bound in zip(totals, bounds, strict=True))
            if len(self._decoders) < 2 or depth >= len(answers) or all(settled):
                break
            depth = min(4 * depth, len(answers))
        for pool, row in zip(pools, totals, strict=True):
            order = np.argsort(-row, kind="stable")[:wanted]
            pool.answers, pool.size = [pool.answers[place] for place in order], min(wanted, LIST_POOL)
            pool.scores = {term: values[order] for term, values in pool.scores.items()}
        return pools

    def _best_of_each(
        self, answers: tuple[str, ...], bonus: np.ndarray, depth: int
    ) -> tuple[list[list[int]], np.ndarray]:
        """Each decoder's `depth` best places, the first with the heads' bonus, and a bound on the rest."""
        if not self._decoders:
            return np.argsort(-bonus, axis=1, kind="stable")[:, :depth].tolist(), np.zeros(self._count)
        places: list[dict[int, None]] = [{} for _ in range(self._count)]
        bounds = np.zeros(self._count)
        # An abstaining decoder's score is the mean of the others', so they share its weight.
        inherited = sum(self._weights[term] for term in self._abstaining) / len(self._decoders)
        for term, (decoding, tokenizer) in self._decoders.items():
            trie, weight = written(answers, tokenizer).trie, self._weights[term] + inherited
            for row, found in enumerate(list_search(decoding, trie, weight, bonus, depth)):
                places[row].update(dict.fromkeys(entry.answer for entry in found))
                self._found.update({(term, row, answers[e.answer]): e.log_probability for e in found})
                bounds[row] += found[-1].score
            bonus = np.zeros_like(bonus)
        return [list(row) for row in places], bounds

    def _propose(self, wanted: int, width: int, margin: float) -> list[dict[str, str]]:
        """Each question's candidates, by `answer_key`."""
        proposals: list[dict[str, str]] = [{} for _ in range(self._count)]
        if self._known and self._heads.keys() - {OUTSIDE}:
            for own, scores in zip(proposals, self._head_total(self._known), strict=True):
                best = np.argsort(-scores, kind="stable")[:wanted]
                close = (self._known[place] for place in best if scores[place] >= scores[best[0]] - margin)
                own.update({answer_key(answer): answer for answer in close})
        spellings = _spellings(self._known)
        # SmolVLM is last among the decoders, and only it writes capitals.
        for term, scores in reversed(self._decoders.items()):
            listed, decode = written(self._known, scores.tokenizer).by_tokens, scores.tokenizer.decode_answer
            for row, found in enumerate(beam_search(scores, self._count, width, wanted, margin)):
                for log_probability, tokens in found:
                    text = listed.get(tokens) or decode(tokens)
                    key = answer_key(text)
                    answer = proposals[row].setdefault(key, spellings.get(key, text))
                    self._found.setdefault((term, row, answer), log_probability)
        return [{key: answer for key, answer in row.items() if key} or row for row in proposals]

    def _head_total(self, answers: tuple[str, ...]) -> np.ndarray:
        scores = (self._weights[term] * head(answers) for term, head in self._heads.items())
        return sum(scores, np.zeros((self._count, len(answers))))

    def _pools(self, answers: Sequence[Sequence[str]], kind: Kind, sizes: Sequence[int] = ()) -> list[Pool]:
        pairs = [(row, answer) for row, own in enumerate(answers) for answer in own]
        columns = self._decoder_columns(pairs) if self._decoders else {}
        decoders = tuple(columns)
        distinct = {answer: place for place, answer in enumerate(dict.fromkeys(a for _, a in pairs))}
        cells = [row for row, _ in pairs], [distinct[answer] for _, answer in pairs]
        columns |= {term: head(tuple(distinct))[cells] for term, head in self._heads.items()}
        pools, start = [], 0
        for row, own in enumerate(answers):
            scores = {term: values[start : start + len(own)] for term, values in columns.items()}
            pools.append(Pool(list(own), scores, decoders, kind, sizes[row] if sizes else len(own)))
            start += len(own)
        return pools

    def _decoder_columns(self, pairs: Sequence[tuple[int, str]]) -> dict[str, np.ndarray]:
        """A decoder that cannot write an answer abstains: it gets the mean of those that can."""
        can_write = np.array([[s.tokenizer.can_write(a) for _, a in pairs] for s in self._decoders.values()])
        can_write |= ~can_write.any(0)  # then heads tell such answers apart, and decoders read what they can
        values = np.zeros(can_write.shape)
        for column, able, (term, (decoding, tokenizer)) in zip(
            values, can_write, self._decoders.items(), strict=True
        ):
            writable = [pair for pair, ok in zip(pairs, able, strict=True) if ok]
            if unmet := [(row, answer) for row, answer in writable if (term, row, answer) not in self._found]:
                scored = decoding.log_probabilities([(row, tokenizer.encode_answer(a)) for row, a in unmet])
                self._found.update(zip(((term, *pair) for pair in unmet), scored.tolist(), strict=True))
            column[able] = [self._found[term, row, answer] for row, answer in writable]
        mean = values.sum(0) / can_write.sum(0)
        columns = dict(zip(self._decoders, np.where(can_write, values, mean), strict=True))
        return columns | dict.fromkeys(self._abstaining, mean)

    def _check_scorable(self, answers: tuple[str, ...]) -> None:
        if not answers:
            raise InputError("The list of candidate answers is empty.")
        known = _spellings(self._known)
        new = (answer for answer in answers if answer_key(answer) not in known)
        lists = [written(answers, scores.tokenizer) for scores in self._decoders.values()]
        for answer in islice((a for a in new if all(a in own.unwritable for own in lists)), 1):
            if not lists:
                raise InputError(f"This model can score only answers that it was trained on, not '{answer}'.")
            raise InputError(
                f"The candidate '{answer:.60}' is too long, or has characters that this model cannot read."
            )


@lru_cache(maxsize=4)
def _spellings(answers: tuple[str, ...]) -> dict[str, str]:
    return {answer_key(answer): answer for answer in reversed(answers)}
