import pytest
import torch
from lavis.common.registry import registry
from lavis.models.albef_models.albef_vqa import AlbefVQA
from lavis.models.med import BertLMHeadModel, XBertEncoder
from lavis_reference import albef_text_config, albef_vit, answer_log_probabilities, randomise, ranking_of
from safetensors.torch import save_file
from small_models import (
    ANSWERS,
    LABELS,
    ask,
    assert_same_ranking,
    hybrid_prompt,
    losses_of,
    take_steps,
    trainable,
)
from tiny import VOCABULARY
from transformers import BertTokenizer

from lavis_hybridprompt.config import AdversarialSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.adversarial import adversarial_losses
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.plugin.baselines import (
    BlipBaseline,
    BlipSettings,
    RegisteredModel,
    RegisteredSettings,
    StockModel,
)
from lavis_hybridprompt.store.model_folder import StoredModel, save_model

RIGHT = ["red", "yes", "2"]


def blip(weights, answers=ANSWERS, **settings):
    torch.manual_seed(0)
    chosen = BlipSettings(**{"weights": str(weights), "precision": "float32", **settings})
    return BlipBaseline(chosen, Vocabulary.untrained(answers)).eval()


def registered(weights, name="small_albef_vqa", **settings):
    torch.manual_seed(0)
    chosen = RegisteredSettings(name=name, weights=str(weights), precision="float32", **settings)
    return RegisteredModel(chosen, Vocabulary.untrained(ANSWERS)).eval()


def reloaded(model, folder):
    save_model(model, folder)
    return StoredModel.open(folder).build().eval()


def test_blips_search_equals_brute_force_over_lavis_decoder(tiny_blip):
    model = blip(tiny_blip)
    questions = ask(model)
    for image, text, ranking in zip(
        questions.images, questions.texts, model.rank(questions, 10), strict=True
    ):
        scores = answer_log_probabilities(model.stock, questions.visuals[image].features[None], text, ANSWERS)
        assert_same_ranking(ranking, ranking_of(ANSWERS, scores))


@pytest.mark.parametrize("answers", [ANSWERS, ()], ids=["list", "no list"])
def test_blip_and_hybrid_prompt_start_level(tiny_blip, answers):
    ours, theirs = hybrid_prompt(tiny_blip, answers), blip(tiny_blip, answers)
    questions = ask(theirs)
    for ranking, expected in zip(ours.rank(questions, 3), theirs.rank(questions, 3), strict=True):
        assert_same_ranking(ranking, expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_blip_trains_reloads_and_ranks_in_its_own_way(tiny_blip, tmp_path, precision):
    model = blip(tiny_blip, precision=precision, dropout=0.0)
    take_steps(model, 50, rate=3e-3)
    questions = ask(model)
    assert model.best(questions) == RIGHT
    assert reloaded(model, tmp_path).rank(questions, 3) == model.rank(questions, 3)
    assert StoredModel.open(tmp_path).build(inference="rank").eval().best(questions) == RIGHT


@pytest.mark.parametrize("train_vision", [False, True])
def test_all_of_blips_trainable_parameters_get_a_gradient(tiny_blip, train_vision):
    model = blip(tiny_blip, train_vision=train_vision)
    losses_of(model.train())["decoder"].backward()
    assert [name for name, parameter in trainable(model).items() if parameter.grad is None] == []
    assert any(parameter.requires_grad for parameter in model.vision.parameters()) == train_vision


def test_blips_own_ranking_needs_a_list(tiny_blip):
    model = blip(tiny_blip, answers=(), inference="rank")
    with pytest.raises(InputError, match="needs an answer list"):
        model.best(ask(model))


def test_a_baseline_refuses_the_adversarial_stage(tiny_blip):
    model = blip(tiny_blip)
    with pytest.raises(InputError, match="no adversarial stage"):
        adversarial_losses(model.objective(ask(model), LABELS, 0.0), AdversarialSettings())


@pytest.fixture(scope="module")
def albef_checkpoint(tmp_path_factory):
    """Registers LAVIS's albef_vqa at a small size, with a local vocabulary, and saves weights for it."""
    folder = tmp_path_factory.mktemp("albef_vqa")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))

    class SmallAlbefVQA(AlbefVQA):
        @classmethod
        def init_tokenizer(cls):
            return BertTokenizer(str(folder / "vocab.txt"))

        @classmethod
        def blank(cls):
            encoder = XBertEncoder(albef_text_config(), add_pooling_layer=False)
            decoder = BertLMHeadModel(albef_text_config(fusion_layer=0, num_hidden_layers=1))
            return cls(albef_vit(32), encoder, decoder)

        @classmethod
        def from_config(cls, cfg):
            model = cls.blank()
            model.load_checkpoint_from_config(cfg)
            return model

    model = randomise(SmallAlbefVQA.blank())
    model.copy_params()
    torch.save({"model": model.state_dict()}, folder / "pytorch_model.bin")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.mapping["model_name_mapping"], "small_albef_vqa", SmallAlbefVQA)
        yield folder / "pytorch_model.bin"


def tensors_of(checkpoint):
    return torch.load(checkpoint, weights_only=True)["model"]


def test_a_registered_model_trains_answers_and_reloads(albef_checkpoint, tmp_path):
    model = registered(albef_checkpoint, options={"image_size": 32})
    frozen = model.stock.visual_encoder.pos_embed.clone()
    take_steps(model, 30, rate=2e-3)
    torch.testing.assert_close(reloaded(model, tmp_path).state_dict(), model.state_dict(), atol=0, rtol=0)
    assert model.best(ask(model)) == RIGHT
    assert model.best(ask(model), ["cat"]) == ["cat"] * 3
    assert model.stock.visual_encoder.pos_embed.equal(frozen)
    assert not model.train().stock.visual_encoder.training
    with pytest.raises(InputError, match="gives no scores"):
        model.rank(ask(model))


@pytest.mark.parametrize("form", ["file", "folder", "safetensors"])
def test_a_registered_model_holds_its_checkpoints_weights(albef_checkpoint, tmp_path, form):
    tensors = {name: tensor.clone() for name, tensor in tensors_of(albef_checkpoint).items()}
    save_file(tensors, tmp_path / "model.safetensors")
    paths = {
        "file": albef_checkpoint,
        "folder": albef_checkpoint.parent,
        "safetensors": tmp_path / "model.safetensors",
    }
    torch.testing.assert_close(dict(registered(paths[form]).stock.state_dict()), tensors, atol=0, rtol=0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tensors: {f"module.{name}": tensor for name, tensor in tensors.items()},
        lambda tensors: {name: tensor for name, tensor in tensors.items() if "text_decoder." not in name},
        lambda tensors: {**tensors, "visual_encoder.pos_embed": torch.zeros(1, 10, 128)},
    ],
    ids=["no matching keys", "no decoder", "another image size"],
)
def test_a_checkpoint_that_does_not_fit_is_refused(albef_checkpoint, tmp_path, spoil):
    torch.save({"model": spoil(tensors_of(albef_checkpoint))}, tmp_path / "other.pth")
    with pytest.raises(InputError, match=r"other\.pth does not fit"):
        registered(tmp_path / "other.pth")


def test_an_unknown_model_name_suggests_the_right_one(albef_checkpoint):
    with pytest.raises(InputError, match="did you mean 'albef_vqa'"):
        registered(albef_checkpoint, name="albef_vga")


def test_an_unknown_model_type_is_refused(albef_checkpoint):
    with pytest.raises(InputError, match="vqav2"):
        registered(albef_checkpoint, model_type="vqa2")


def test_sharing_an_images_keys_changes_no_loss_or_gradient(tiny_blip, monkeypatch):
    def gradients():
        model = blip(tiny_blip, dropout=0.0).train()
        questions = ask(model)
        assert len(set(questions.images)) < len(questions.images)
        losses_of(model)["decoder"].backward()
        return {name: parameter.grad for name, parameter in trainable(model).items()}

    shared = gradients()
    monkeypatch.setattr(BlipBaseline, "_sharing", StockModel._sharing)
    torch.testing.assert_close(shared, gradients())
