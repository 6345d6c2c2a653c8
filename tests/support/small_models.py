"""Models, questions and labels for tests that call the modeling code directly."""

import torch

from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.config import HybridPromptSettings, TCFSettings
from lavis_hybridprompt.models.batch import Label, Questions
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.tcf import TCF
from lavis_hybridprompt.models.vocabulary import Vocabulary

ANSWERS = ("yes", "no", "red", "blue", "2", "cat", "left", "fire", "fire hydrant", "fire truck")
TEXTS = ("What color is the square?", "Is there a cat in the picture?", "How many dogs are there?")
IMAGES = (0, 1, 0)
LABELS = (
    Label({"red": 0.9, "blue": 0.1}, "color", frozenset({"color"}), seed=1),
    Label({"yes": 1.0}, "judge", frozenset({"judge"}), seed=2),
    Label({"2": 1.0}, "number", frozenset({"number", "age"}), seed=3),
)
STORED_REGIONS = {"backbone": "regions", "detector": "file:test", "region_width": 12}


def hybrid_prompt(weights, answers=ANSWERS, **settings):
    torch.manual_seed(0)
    chosen = HybridPromptSettings(**{"weights": str(weights), "precision": "float32", **settings})
    return HybridPrompt(chosen, Vocabulary.untrained(answers)).eval()


def tcf(weights, answers=ANSWERS, **settings):
    torch.manual_seed(0)
    chosen = TCFSettings(**{"weights": str(weights), "precision": "float32", **STORED_REGIONS, **settings})
    return TCF(chosen, Vocabulary.untrained(answers)).eval()


def as_if_trained(model, deviation=0.1):
    """Move every trainable tensor, so that heads, gates and adapters all affect the answer."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += deviation * torch.randn(parameter.shape, generator=generator)
    model.can_answer = True
    return model


def random_regions(count, width=12, tags=()):
    generator = torch.Generator().manual_seed(count)
    corners = torch.rand(count, 2, 2, generator=generator).sort(1).values.flatten(1)
    return Visual(torch.rand(count, width, generator=generator), corners, tags)


def random_pixels(size):
    return torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(2))


def ask(model, texts=TEXTS, images=IMAGES):
    """Questions about two random images, in the form that the model's backbone reads."""
    if model.settings.backbone == "regions":
        return Questions([random_regions(5, tags=("cat", "fire hydrant")), random_regions(3)], images, texts)
    return Questions(model.vision(random_pixels(model.vision.preprocessing.size)), images, texts)


def alone(questions, row):
    return Questions([questions.visuals[questions.images[row]]], [0], [questions.texts[row]])


def losses_of(model, labels=LABELS, progress=0.0):
    objective = model.objective(ask(model), labels, progress)
    return {**objective.fixed, **objective.run(None).losses}


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def take_steps(model, steps, rate=1e-2):
    """Train on the three questions. Returns each step's loss, and the parameters that had a gradient."""
    optimizer = torch.optim.AdamW(trainable(model).values(), rate, fused=True)
    totals, reached = [], set()
    model.train()
    for _ in range(steps):
        optimizer.zero_grad()
        total = sum(losses_of(model).values())
        total.backward()
        reached |= {name for name, p in trainable(model).items() if p.grad is not None and p.grad.any()}
        optimizer.step()
        totals.append(total.item())
    model.eval()
    return totals, reached


def assert_same_ranking(actual, expected, tolerance=1e-5):
    """Of one question: the same answers in the same order, with the same scores."""
    assert [answer for answer, _ in actual] == [answer for answer, _ in expected]
    scores = ([float(score) for _, score in ranking] for ranking in (actual, expected))
    torch.testing.assert_close(*scores, atol=tolerance, rtol=0)
