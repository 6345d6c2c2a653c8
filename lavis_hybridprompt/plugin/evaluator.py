"""The accuracy that LAVIS's own scorer gives, for comparing with figures that were made with it."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from lavis.common.vqa_tools.vqa_eval import VQAEval

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.metrics.vqa import one_line


def lavis_accuracy(records: Sequence[Record], predictions: Sequence[str | None]) -> float:
    """What LAVIS's unchanged `VQAEval.evaluate` reports, in points. An abstention scores 0."""
    evaluator = VQAEval(n=10)
    punctuate, spell = cache(evaluator.processPunctuation), cache(evaluator.processDigitArticle)
    # `evaluate` is slow, and a score depends only on how many references match, of how many. So it is
    # shown one question of each such kind.
    kinds: list[tuple[int, int] | None] = []
    examples = {}
    for record, prediction in zip(records, predictions, strict=True):
        if prediction is None:
            kinds.append(None)
            continue
        references = list(map(punctuate, record.answers)) if len(set(record.answers)) > 1 else record.answers
        kinds.append((references.count(spell(punctuate(one_line(prediction)))), len(references)))
        examples[kinds[-1]] = prediction, record.answers
    if not examples:
        return 0.0
    evaluator.vqaRes = SimpleNamespace(
        qa={kind: {"answer": answer} for kind, (answer, _) in examples.items()}
    )
    evaluator.vqa = SimpleNamespace(qa={kind: _annotation(known) for kind, (_, known) in examples.items()})
    with redirect_stdout(io.StringIO()):
        evaluator.evaluate(list(examples))
    return fmean(evaluator.evalQA[kind] if kind else 0.0 for kind in kinds)


def _annotation(references: Sequence[str]) -> dict[str, Any]:
    answers = [{"answer_id": number, "answer": answer} for number, answer in enumerate(references)]
    return {"question_type": "", "answer_type": "", "answers": answers}
