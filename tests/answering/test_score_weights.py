import numpy as np
import pytest
import torch

from lavis_hybridprompt.answering.score_weights import fit_score_weights

DEFAULTS = torch.tensor([1.0, 0.3, 0.05])


def evidence_from(weights, questions):
    """Each question's right answer is drawn from the softmax of its weighted scores."""
    rng, evidence = np.random.default_rng(0), []
    for _ in range(questions):
        parts = rng.normal(-3, 1.5, size=(rng.integers(2, 11), 3))
        noisy = parts @ weights + rng.gumbel(size=len(parts))
        evidence.append(np.column_stack([parts, noisy == noisy.max()]))
    return evidence


@pytest.mark.parametrize("weights", [(0.5, 1.5, 0.8), (1.2, 0.0, 0.0), (0.0, 1.0, 0.3)])
def test_known_weights_are_recovered(weights):
    with torch.no_grad():
        fitted = fit_score_weights(evidence_from(weights, 2000), DEFAULTS)
    assert fitted.tolist() == pytest.approx(weights, abs=0.1)
    assert fitted.dtype == DEFAULTS.dtype


def test_a_misleading_score_gets_no_weight_rather_than_a_negative_one():
    assert 0 <= fit_score_weights(evidence_from((1.0, -1.0, 0.0), 300), DEFAULTS)[1] < 0.01


def test_one_question_moves_the_weights_little():
    fitted = fit_score_weights([np.array([[-1.0, -1, -1, 0], [-2, 0, -1, 1]])], DEFAULTS)
    assert 0 < (fitted - DEFAULTS).abs().max() < 0.3


@pytest.mark.parametrize("evidence", [[], [np.array([[-1.0, -2, -3, 0]])]], ids=["none", "no right answer"])
def test_without_evidence_the_defaults_stay(evidence):
    assert fit_score_weights(evidence, DEFAULTS).equal(DEFAULTS)
