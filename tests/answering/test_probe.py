import pytest
import torch
import torch.nn.functional as F
from small_models import ask

from lavis_hybridprompt.answering.pretrained import States
from lavis_hybridprompt.answering.probe import PRIOR_WEIGHT, Probe

WIDTH, ANSWERS = 8, 4


@pytest.fixture(scope="module")
def clusters(build_ensemble):
    """Makes questions around one centre for each answer, with as many kinds of feature as a model gives."""
    model = build_ensemble(experts=["probe"])
    kinds = States(model.pretrained, ask(model.pretrained)).features.shape[1]

    def clusters(count, seed, centres_seed=0):
        centres = torch.randn(ANSWERS, kinds, WIDTH, generator=torch.Generator().manual_seed(centres_seed))
        generator = torch.Generator().manual_seed(seed)
        answers = torch.randint(ANSWERS, (count,), generator=generator)
        return centres[answers] + 0.5 * torch.randn(count, kinds, WIDTH, generator=generator), answers

    return clusters


def prior_for(answers):
    return (3.0 * F.one_hot(answers % ANSWERS, ANSWERS)).log_softmax(1)


def fitted(features, prior, answers):
    return Probe.fit(features, torch.arange(len(answers)), prior, F.one_hot(answers, ANSWERS).float())


@pytest.mark.parametrize("count", [60, 1500], ids=["few", "more than the landmarks"])
def test_it_corrects_a_prior_that_is_always_wrong_on_new_questions(clusters, count):
    (features, answers), (new_features, new_answers) = clusters(count, 1), clusters(200, 2)
    probe = fitted(features, prior_for(answers + 1), answers)
    scores = probe.corrections(new_features, ANSWERS) + PRIOR_WEIGHT * prior_for(new_answers + 1)
    assert (scores.argmax(1) == new_answers).float().mean() > 0.95
    assert probe.labels.equal(answers[probe.keys])


def test_it_learns_from_the_images_where_all_rows_ask_one_question(clusters):
    (features, answers), (new_features, new_answers) = clusters(60, 1), clusters(200, 2)
    for part in (features, new_features):
        part[:, :3] = torch.linspace(0.1, 0.9, WIDTH)
    probe = fitted(features, prior_for(answers + 1), answers)
    scores = probe.corrections(new_features, ANSWERS) + PRIOR_WEIGHT * prior_for(new_answers + 1)
    assert (scores.argmax(1) == new_answers).float().mean() > 0.95


def test_it_fades_for_questions_unlike_any_training_row(clusters):
    features, answers = clusters(100, 1)
    probe = fitted(features, prior_for(answers + 1), answers)
    unlike = torch.cat([clusters(10, 2, centres_seed)[0] for centres_seed in range(1, 11)])
    near, far = (probe.corrections(part, ANSWERS).std(1).mean() for part in (clusters(100, 2)[0], unlike))
    assert far < near / 3


def test_a_training_question_is_most_like_itself(clusters):
    features, answers = clusters(30, 1)
    probe = fitted(features, prior_for(answers), answers)
    assert probe.keys[probe.likeness(features).argmax(1)].tolist() == list(range(30))


@pytest.mark.parametrize("copies", [1, 5])
def test_one_question_or_its_copies_can_be_fitted(clusters, copies):
    features, answers = (part.repeat_interleave(copies, 0) for part in clusters(1, 1))
    probe = fitted(features, torch.zeros(copies, ANSWERS), answers)
    assert probe.corrections(clusters(3, 2)[0], ANSWERS).isfinite().all()
    assert probe.corrections(features, ANSWERS).argmax(1).equal(answers)


def test_answers_without_an_example_compete_but_are_not_corrected(clusters):
    features, first = clusters(20, 1)[0], torch.zeros(20).long()
    corrections = fitted(features, prior_for(first + 1), first).corrections(features, ANSWERS + 2)
    assert not corrections[:, 1:].any()
    assert (corrections[:, 0] > 3 * PRIOR_WEIGHT).all()


def test_rows_whose_answers_are_all_unlisted_teach_nothing(clusters):
    features, answers = clusters(20, 1)
    probe = Probe.fit(features, torch.arange(20), prior_for(answers), torch.zeros(20, ANSWERS))
    assert not probe.corrections(features, ANSWERS).any()
    assert (probe.labels == -1).all()
