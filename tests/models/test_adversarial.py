from math import log

import pytest
import torch
from small_models import LABELS, alone, as_if_trained, ask, trainable

from lavis_hybridprompt.config import AdversarialSettings
from lavis_hybridprompt.models.adversarial import Shift, adversarial_losses
from lavis_hybridprompt.models.batch import Objective, Outcome
from lavis_hybridprompt.models.losses import jensen_shannon

SETTINGS = AdversarialSettings(steps=3, step_size=0.02, alpha=12)
KINDS = ["tcf", "blip", "albef", "regions", "blip_vqa"]


def attack(model, questions, labels=LABELS):
    shift = Shift()
    losses = adversarial_losses(model.objective(questions, labels, 1.0), SETTINGS, shift)
    return losses, shift.delta.detach().split(shift.lengths)


def test_a_worked_example():
    """The logits are one word's vector and the first answer is right, so δ runs along (-1, 1)."""
    word = torch.zeros(1, 2, requires_grad=True)

    def run(perturb):
        logits = perturb(word, [1])
        return Outcome({"answer": -logits.log_softmax(1)[0, 0]}, lambda: logits)

    settings = AdversarialSettings(steps=2, step_size=log(3) / 8**0.5, alpha=2)  # P goes from 1/2 to 1/4
    losses = adversarial_losses(Objective(run, {"fixed": torch.tensor(7.0)}), settings)
    jsd = (0.25 * log(2 / 3) + 0.75 * log(6 / 5) + 0.5 * log(4 / 3) + 0.5 * log(4 / 5)) / 2
    expected = {"fixed": 7, "answer": log(2), "perturbed": log(4), "jsd": 2 * jsd}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_inner_steps_raise_the_loss_within_their_bound_and_leave_the_weights_alone(
    build, kind, precision
):
    model = as_if_trained(build(kind, precision=precision, dropout=0)).train()
    questions = ask(model)
    losses, deltas = attack(model, questions)
    clean = model.objective(questions, LABELS, 1.0).run(None).losses
    torch.testing.assert_close({name: losses[name] for name in clean}, clean)
    assert losses["perturbed"] > sum(clean.values())
    assert losses["jsd"] > 0
    for delta in deltas:
        assert delta.dtype == torch.float32
        assert SETTINGS.step_size < delta.norm() <= SETTINGS.steps * SETTINGS.step_size + 1e-6
    assert all(parameter.grad is None for parameter in model.parameters())
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in trainable(model).values())


@pytest.mark.parametrize("kind", ["blip", "blip_vqa"])
def test_with_no_answer_head_the_divergence_is_between_the_decoders_first_tokens(build, kind):
    model = as_if_trained(build(kind, answers=()))
    questions = ask(model)
    objective, shift = model.objective(questions, LABELS, 1.0), Shift()
    jsd = adversarial_losses(objective, SETTINGS, shift)["jsd"]
    clean, perturbed = objective.run(None).logits(), objective.run(shift).logits()
    assert clean.shape == (len(LABELS), len(model.backbone.embeddings.words))
    assert jsd > 0
    torch.testing.assert_close(
        jsd, SETTINGS.alpha * jensen_shannon(clean, perturbed).mean(), atol=0, rtol=1e-3
    )
    gradients = torch.autograd.grad(jsd, list(trainable(model).values()), allow_unused=True)
    assert any(gradient is not None and gradient.any() for gradient in gradients)


@pytest.mark.parametrize(("kind", "added"), [("blip_vqa", ["perturbed", "jsd"]), ("smolvlm", [])])
def test_a_network_that_takes_no_perturbation_trains_plainly(build, kind, added):
    model = build(kind)
    assert list(model.losses(ask(model), LABELS, 1.0, SETTINGS)) == ["decoder", *added]


def test_only_real_text_tokens_move(build):
    model, inputs = as_if_trained(build("tcf")), []
    questions = ask(model)
    model.backbone.stack.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    _, deltas = attack(model, questions)
    is_text = []
    for image, question, delta in zip(questions.images, questions.texts, deltas, strict=True):
        visual = questions.visuals[image]
        assert len(delta) == len(model.text(question, visual.tags))
        is_text += [True] * len(delta) + [False] * len(visual.features)
    assert (inputs[-1] != inputs[0]).any(1).tolist() == is_text


@pytest.mark.parametrize("kind", KINDS)
def test_a_questions_perturbation_does_not_depend_on_its_batch(build, kind):
    model = as_if_trained(build(kind))
    questions = ask(model)
    for row, delta in enumerate(attack(model, questions)[1]):
        torch.testing.assert_close(attack(model, alone(questions, row), [LABELS[row]])[1], (delta,))


def test_activation_checkpointing_gives_the_same_gradients(build):
    gradients = []
    for recompute in (False, True):
        model = as_if_trained(build("tcf", activation_checkpointing=recompute, dropout=0.1)).train()
        sum(attack(model, ask(model))[0].values()).backward()
        gradients.append({name: parameter.grad for name, parameter in trainable(model).items()})
    torch.testing.assert_close(*gradients)


def test_a_loss_with_no_slope_gives_no_perturbation_and_no_nan(build):
    model = build("tcf")
    torch.nn.init.zeros_(model.classifier.weight)
    losses, deltas = attack(model, ask(model))
    assert not torch.cat(deltas).any()
    assert torch.stack(list(losses.values())).isfinite().all()
