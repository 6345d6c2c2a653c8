import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lavis_hybridprompt.answering.kernel import Kernel

KINDS, WIDTH = 7, 16


def rows(count, seed, questions=1):
    """The sign of one feature of the image decides every question's answer. The other 63 are noise."""
    features = torch.randn(count, KINDS, WIDTH, generator=torch.Generator().manual_seed(seed))
    wordings = torch.randn(questions, 3, WIDTH, generator=torch.Generator().manual_seed(0))
    asked = torch.arange(count) % questions
    features[:, :3] = wordings[asked]
    return features, 2 * asked + (features[:, -1, 0] > 0)


def focused(features, answers):
    return Kernel.standardising(features).focused(features, F.one_hot(answers).float())


def likeness(kernel, ours, theirs):
    return kernel(kernel.points(ours), kernel.points(theirs))


@pytest.mark.parametrize("questions", [1, 8])
def test_focused_it_finds_neighbours_with_the_same_answer(questions):
    (features, answers), (new_features, new_answers) = rows(240, 1, questions), rows(400, 2, questions)
    before, after = (
        (answers[likeness(kernel, new_features, features).argmax(1)] == new_answers).float().mean()
        for kernel in (Kernel.standardising(features), focused(features, answers))
    )
    assert before < 0.7 and after > before + 0.12


def test_a_two_way_question_keeps_how_clear_an_image_is():
    features, answers = rows(240, 1)
    found = likeness(focused(features, answers), rows(400, 2)[0], features)
    lead = (found[:, answers == 1].mean(1) - found[:, answers == 0].mean(1)).abs()
    assert (lead < lead.max() / 2).float().mean() > 0.15  # by the sign alone, hardly any is in doubt


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 3))
def test_it_is_a_kernel_on_any_rows_and_their_copies(count, questions, copies):
    features, answers = (part.repeat_interleave(copies, 0) for part in rows(count, count, questions))
    gram = likeness(focused(features, answers), features, features)
    assert torch.linalg.eigvalsh(gram).min() > -1e-3
    assert (gram.diag()[:, None] >= gram - 1e-4).all()
