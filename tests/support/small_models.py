"""Models, questions and labels for tests that call the modeling code directly.

`Questions` are for networks, and a `Batch` is for an `Ensemble`.
"""

import os
from dataclasses import replace
from unittest import mock

import torch
from PIL import Image

from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.domain import Domain
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.answering.experts import NETWORKS
from lavis_hybridprompt.answering.pretrained import States, image_features
from lavis_hybridprompt.answering.probe import Probe
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.backbones.region_encoder import RegionEncoder
from lavis_hybridprompt.config import model_settings
from lavis_hybridprompt.models.batch import Label, Questions
from lavis_hybridprompt.models.vocabulary import Vocabulary

DEVICE = torch.device(os.environ.get("HYBRIDPROMPT_TEST_DEVICE", "cpu"))
ANSWERS = ("yes", "no", "red", "blue", "2", "cat", "left", "fire", "fire hydrant", "fire truck")
TEXTS = ("What color is the square?", "Is there a cat in the picture?", "How many dogs are there?")
IMAGES = (0, 1, 0)
LABELS = (
    Label({"red": 0.9, "blue": 0.1}, "color", frozenset({"color"}), seed=1),
    Label({"yes": 1.0}, "judge", frozenset({"judge"}), seed=2),
    Label({"2": 1.0}, "number", frozenset({"number", "age"}), seed=3),
)
STORED_REGIONS = {"backbone": "regions", "detector": "file:test", "region_width": 12}


def ensemble(weights, answers=ANSWERS, *, closed=False, **settings):
    """The default model, unless `arch` names another. SmolVLM needs `smolvlm_weights`."""
    torch.manual_seed(0)
    values = {"arch": "ensemble", "weights": str(weights), "precision": "float32", **settings}
    vocabulary = replace(Vocabulary.untrained(answers), closed=closed)
    return Ensemble(model_settings(values), vocabulary).to(DEVICE).eval()


def network(arch, weights, answers=ANSWERS, **settings):
    """It answers from `answers`, if there are any, unless `closed` is False."""
    settings = {"closed": bool(answers), **settings}
    return ensemble(weights, answers, arch=arch, **settings).networks[arch]


def hybrid_prompt(weights, answers=ANSWERS, **settings):
    return network("hybrid_prompt", weights, answers, **settings)


def tcf(weights, answers=ANSWERS, **settings):
    return network("tcf", weights, answers, **STORED_REGIONS | settings)


def ensemble_of(model):
    """The ensemble of this one network, which it shares."""
    with mock.patch.dict(NETWORKS, {model.settings.arch: lambda *_: model}):
        return Ensemble(model.settings, model.vocabulary)


def as_if_trained(model, deviation=0.1):
    """Move every trainable tensor, so that heads, gates and adapters all affect the answer."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in trainable(model).values():
            parameter += deviation * torch.randn(parameter.shape, generator=generator).to(parameter.device)
    if isinstance(model, Ensemble):
        model.mix, model.can_answer = model.start_mix(), True
    return model


def random_regions(count, width=12, tags=()):
    generator = torch.Generator().manual_seed(count)
    corners = torch.rand(count, 2, 2, generator=generator).sort(1).values.flatten(1)
    return Visual(torch.rand(count, width, generator=generator), corners, tags).to(DEVICE)


def random_pixels(size):
    return torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(2))


def ask(model, texts=TEXTS, images=IMAGES):
    """Questions about two random images, in the form that the model's backbone reads."""
    if isinstance(model.vision, RegionEncoder):
        return Questions([random_regions(5, tags=("cat", "fire hydrant")), random_regions(3)], images, texts)
    return Questions(model.vision(random_pixels(model.vision.preprocessing.size)), images, texts)


def alone(questions, row):
    return Questions([questions.visuals[questions.images[row]]], [0], [questions.texts[row]])


class EncodedPicture(Picture):
    """Its image is a `Visual`."""

    def load(self, encoder):
        return self.image


def batch_of(questions):
    return Batch(list(map(EncodedPicture, questions.visuals)), questions.images, questions.texts)


def random_picture(seed):
    pixels = torch.randint(256, (6, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))
    return Picture(Image.fromarray(pixels.numpy()).resize((48, 36)))


def random_batch(texts=TEXTS, images=IMAGES, choices=()):
    """Each number in `images` is the seed of a picture."""
    pictures = {seed: random_picture(seed) for seed in images}
    return Batch.of([pictures[seed] for seed in images], texts, choices)


def rank(model, questions, top_k=1, candidates=None):
    """A network's best answers, with their scores."""
    return ensemble_of(model).rank(batch_of(questions), top_k, candidates and tuple(candidates))


def best(model, questions, candidates=None):
    return ensemble_of(model).best(batch_of(questions), candidates and tuple(candidates))


def losses_of(model, labels=LABELS, progress=0.0):
    return model.losses(ask(model), labels, progress)


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def take_steps(model, steps, rate=1e-2, labels=LABELS, questions=None):
    """Train on the three questions. Returns each step's loss, and the parameters that had a gradient."""
    optimizer = torch.optim.AdamW(trainable(model).values(), rate, fused=True)
    totals, reached = [], set()
    model.train()
    for _ in range(steps):
        optimizer.zero_grad()
        total = sum(model.losses(questions or ask(model), labels).values())
        total.backward()
        reached |= {name for name, p in trainable(model).items() if p.grad is not None and p.grad.any()}
        optimizer.step()
        totals.append(total.item())
    model.eval()
    return totals, reached


@torch.no_grad()
def fit_frozen_experts(model, labels=LABELS):
    """Give an ensemble the probe and the domain of `random_batch()`."""
    pretrained, vocabulary = model.pretrained, model.vocabulary
    questions = random_batch().seen_by(pretrained.vision, model.device, TEXTS)
    features = States(pretrained, questions).features
    prior = pretrained.first_tokens(features, vocabulary.answers).cpu()
    model.probe = Probe.fit(features.cpu(), torch.arange(len(labels)), prior, vocabulary.soft_scores(labels))
    model.domain = Domain.fit(image_features(questions).cpu(), TEXTS)
    return model


def assert_same_ranking(actual, expected, tolerance=1e-5):
    """Of one question: the same answers in the same order, with the same scores."""
    assert [answer for answer, _ in actual] == [answer for answer, _ in expected]
    scores = ([float(score) for _, score in ranking] for ranking in (actual, expected))
    torch.testing.assert_close(*scores, atol=tolerance, rtol=0)
