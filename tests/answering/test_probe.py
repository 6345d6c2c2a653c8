import pytest
import torch
import torch.nn.functional as F

from lavis_hybridprompt.answering.probe import FULL_TRUST, PRIOR_WEIGHT, VIEWS, Probe
from lavis_hybridprompt.answering.trust import fit_trust

WIDTH, ANSWERS = 8, 4
ALL = torch.ones(ANSWERS, dtype=torch.bool)


def clusters(count, seed):
    """Questions around one centre for each answer."""
    centres = torch.randn(ANSWERS, VIEWS, WIDTH, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    answers = torch.randint(ANSWERS, (count,), generator=generator)
    return centres[answers] + 0.5 * torch.randn(count, VIEWS, WIDTH, generator=generator), answers


def prior_for(answers):
    return (3.0 * F.one_hot(answers, ANSWERS)).log_softmax(1)


def fitted(views, prior, answers, taught=ALL):
    probe = Probe(WIDTH, ANSWERS)
    probe.fit(views, prior, F.one_hot(answers, ANSWERS).float(), taught)
    return probe


@pytest.mark.parametrize("count", [60, 1500], ids=["few", "more than the landmarks"])
def test_it_corrects_a_prior_that_is_always_wrong_on_new_questions(count):
    (views, answers), (new_views, new_answers) = clusters(count, 1), clusters(200, 2)
    probe = fitted(views, prior_for((answers + 1) % ANSWERS), answers)
    scores = probe(new_views) + PRIOR_WEIGHT * prior_for((new_answers + 1) % ANSWERS)
    assert (scores.argmax(1) == new_answers).float().mean() > 0.95


def test_an_unfitted_probe_changes_nothing():
    probe = Probe(WIDTH, ANSWERS)
    assert not probe.is_fitted
    assert not probe(clusters(3, 1)[0]).any()


@pytest.mark.parametrize("copies", [1, 5])
def test_one_question_or_its_copies_can_be_fitted(copies):
    views, answers = (part.repeat_interleave(copies, 0) for part in clusters(1, 1))
    probe = fitted(views, torch.zeros(copies, ANSWERS), answers)
    assert probe.is_fitted
    assert probe(clusters(3, 2)[0]).isfinite().all()
    assert probe(views).argmax(1).equal(answers)


@pytest.mark.parametrize("taught", [[True, False, False, False], [False] * 4])
def test_answers_without_an_example_compete_but_are_not_corrected(taught):
    views, first = clusters(20, 1)[0], torch.zeros(20).long()
    corrections = fitted(views, prior_for(first + 1), first, torch.tensor(taught))(views)
    assert not corrections[:, 1:].any()
    assert (corrections[:, 0] > 3 * PRIOR_WEIGHT).all() == taught[0]


def test_a_second_fit_leaves_nothing_of_the_first():
    (views, answers), flat = clusters(60, 1), torch.zeros(60, ANSWERS)
    probe = fitted(views, flat, answers)
    probe.fit(views[:20], flat[:20], F.one_hot(answers[:20], ANSWERS).float(), ALL)
    assert probe(views).equal(fitted(views[:20], flat[:20], answers[:20])(views))


def trust_in(views, prior, answers, images):
    return fit_trust(views, prior, F.one_hot(answers, ANSWERS).float(), torch.arange(ANSWERS), images)


def test_a_probe_that_carries_over_to_other_images_is_trusted():
    views, answers = clusters(300, 1)
    probe, decoder = trust_in(views, prior_for(clusters(300, 2)[1]), answers, torch.arange(300) // 5)
    assert probe > 0.9
    assert decoder < 0.1


def test_a_probe_that_only_remembers_its_images_is_not():
    generator, images = torch.Generator().manual_seed(0), torch.arange(600) // 5
    prior = (2 * torch.randn(120, ANSWERS, generator=generator)).log_softmax(1)
    answers = torch.multinomial(prior.exp(), 1, generator=generator)[:, 0]
    views = torch.randn(120, VIEWS, WIDTH, generator=generator)
    probe, decoder = trust_in(views[images], prior[images], answers[images], images)
    assert probe < 0.3
    assert decoder > 0.7


def test_two_images_are_too_few_to_judge():
    views, answers = clusters(10, 1)
    assert tuple(trust_in(views, prior_for(answers), answers, torch.arange(10) % 2).tolist()) == FULL_TRUST
