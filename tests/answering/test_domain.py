import pytest
import torch

from lavis_hybridprompt.answering.domain import Domain
from lavis_hybridprompt.backbones.images import POOLED


def images_of(domain, count, seed=0):
    shape = POOLED, 64
    centre = torch.randn(shape, generator=torch.Generator().manual_seed(100 + domain))
    return centre + 0.5 * torch.randn(count, *shape, generator=torch.Generator().manual_seed(seed))


def share_held(domain, images, question="What is new?"):
    return sum(domain.holds(images, [question] * len(images))) / len(images)


@pytest.mark.parametrize("count", [20, 3000])
def test_it_holds_new_images_of_its_own_kind_only(count):
    domain = Domain.fit(images_of(0, count), [])
    assert share_held(domain, images_of(0, 200, seed=1)) > 0.95
    assert share_held(domain, images_of(1, 200, seed=1)) == 0
    assert len(domain.images) < 2000


def test_near_twins_among_the_training_images_do_not_narrow_it():
    images = images_of(0, 40)
    domain = Domain.fit(torch.cat([images, images + 0.02 * images_of(2, 40, seed=2)]), [])
    assert share_held(domain, images_of(0, 200, seed=1)) > 0.95


def test_a_question_that_training_repeats_is_familiar_on_any_image():
    domain = Domain.fit(images_of(0, 20), ["What is the total?", "Who is this?", "What is the total?"])
    questions = ["what is  the TOTAL", "Who is this?", "What is the date?"]
    assert domain.holds(images_of(1, 3), questions) == [True, False, False]


@pytest.mark.parametrize("images", [images_of(0, 1), images_of(0, 2), images_of(0, 1).expand(9, -1, -1)])
def test_too_few_distinct_images_rule_nothing_out(images):
    assert share_held(Domain.fit(images, []), images_of(1, 20)) == 1


def test_an_update_keeps_the_earlier_domain():
    domain = Domain.fit(images_of(1, 30), [], Domain.fit(images_of(0, 30), ["Why?", "Why?"]))
    assert [round(share_held(domain, images_of(kind, 50, seed=1))) for kind in range(3)] == [1, 1, 0]
    assert share_held(domain, images_of(2, 5), "Why?") == 1
