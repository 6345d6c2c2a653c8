import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.answering.confidence import UNCALIBRATED, chances, fit_confidence


def test_uncalibrated_scores_are_shares_of_the_pool():
    scores = torch.tensor([[6.0, 2.0, 1.0]]).log()
    assert chances(scores, 2, torch.tensor(UNCALIBRATED))[0].tolist() == pytest.approx([0.75, 0.25, 0.125])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(-900, 900), min_size=1, max_size=12), st.floats(0.01, 50), st.floats(0, 1e6))
def test_chances_keep_the_order_and_sum_to_at_most_one(scores, sharpness, none):
    ordered = torch.tensor([sorted(scores, reverse=True)], dtype=torch.float64)
    (result,) = chances(ordered, 10, torch.tensor([sharpness, none]))
    assert (result.diff() <= 0).all()
    assert 0 < result[:10].sum() <= 1 + 1e-9


@pytest.mark.parametrize("truth", [(0.4, 20.0), (1.5, 200.0)])
def test_known_confidence_is_recovered(truth):
    generator = torch.Generator().manual_seed(0)
    spread = 3 * torch.rand(4000, 1, generator=generator)
    scores = (spread * torch.randn(4000, 10, generator=generator)).sort(1, descending=True).values
    listed = chances(scores, 10, torch.tensor(truth))
    with_none = torch.cat([listed, (1 - listed.sum(1, keepdim=True)).clamp(min=0)], 1)
    right = F.one_hot(torch.multinomial(with_none, 1, generator=generator)[:, 0], 11)[:, :10]
    fitted = fit_confidence(scores.softmax(1).tolist(), right.tolist())
    assert fitted.tolist() == pytest.approx(truth, rel=0.25)


@pytest.mark.parametrize("right", [[1, 0], [0, 0], [0, 1]])
def test_one_extreme_question_gives_usable_values(right):
    sharpness, none = fit_confidence([[1.0, 0.0]], [right])
    assert 0 < sharpness < 3
    assert 0 < none < 1000
