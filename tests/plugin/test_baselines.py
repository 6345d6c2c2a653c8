"""Our `blip_vqa` against LAVIS's class, and LAVIS's own models as our networks."""

import json
from dataclasses import replace
from itertools import product

import pytest
import torch
from lavis.common.registry import registry
from lavis.models.albef_models.albef_vqa import AlbefVQA
from lavis.models.med import BertLMHeadModel, XBertEncoder
from lavis.processors.blip_processors import BlipQuestionProcessor
from lavis_reference import albef_text_config, albef_vit, answer_log_probabilities, randomise, ranking_of
from safetensors.torch import save_file
from small_models import (
    ANSWERS,
    LABELS,
    TEXTS,
    alone,
    ask,
    assert_same_ranking,
    batch_of,
    best,
    ensemble_of,
    hybrid_prompt,
    losses_of,
    network,
    rank,
    take_steps,
    trainable,
)
from stock_blip import stock_blip_vqa
from tiny import VOCABULARY
from transformers import BertTokenizer

from lavis_hybridprompt import InputError, load
from lavis_hybridprompt.nn.checkpoint import Checkpoint
from lavis_hybridprompt.store.model_folder import StoredModel, save_model

pytest_plugins = ["user_fixtures"]

RIGHT = ["red", "yes", "2"]


def blip(weights, answers=ANSWERS, **settings):
    return network("blip_vqa", weights, answers, **settings)


def registered(weights, name="small_albef_vqa", **settings):
    return network("lavis", weights, name=name, **settings)


def reloaded(model, folder, **changes):
    save_model(ensemble_of(model), folder)
    return StoredModel.open(folder).build(**changes).eval().networks[model.settings.arch]


@pytest.fixture
def stock(tiny_blip):
    return stock_blip_vqa(Checkpoint.find(str(tiny_blip)), with_vision=False).eval()


def samples_of(questions):
    features = torch.stack([questions.visuals[image].features for image in questions.images])
    return {"image": features, "text_input": list(map(BlipQuestionProcessor(), questions.texts))}


def test_blips_loss_and_gradient_equal_those_of_lavis_class(tiny_blip, stock):
    model = blip(tiny_blip)
    questions = ask(model, ["What color is the (left) square?", "Is it 7:00?", TEXTS[2]])
    labels = [replace(LABELS[0], shares={"red": 0.7, "fire hydrant": 0.3}), *LABELS[1:]]
    answers = {
        "answer": [answer for label in labels for answer in label.shares],
        "weight": torch.tensor([share for label in labels for share in label.shares.values()]),
        "n_answers": torch.tensor([len(label.shares) for label in labels]),
    }
    ours, theirs = model.losses(questions, labels)["decoder"], stock(samples_of(questions) | answers).loss
    torch.testing.assert_close(ours, theirs)
    (ours + theirs).backward()
    for own, lavis in [
        (model.backbone.embeddings, stock.text_encoder.embeddings),
        (model.backbone.decoder.embeddings, stock.text_decoder.bert.embeddings),
    ]:
        torch.testing.assert_close(own.words.grad, lavis.word_embeddings.weight.grad, atol=1e-4, rtol=1e-3)


def test_blips_search_equals_brute_force_over_lavis_decoder(tiny_blip, stock):
    model = blip(tiny_blip)
    questions = ask(model)
    for image, text, ranking in zip(questions.images, TEXTS, rank(model, questions, 10), strict=True):
        scores = answer_log_probabilities(stock, questions.visuals[image].features[None], text, ANSWERS)
        assert_same_ranking(ranking, ranking_of(ANSWERS, scores))


@pytest.mark.parametrize("count", [10, 300], ids=["all ranked", "pruned to 128"])
def test_inference_rank_picks_as_lavis_does(tiny_blip, stock, count):
    words = [word for word in VOCABULARY if word.isalpha()][:50]
    answers = [" ".join(pair) for pair in product(words, ["cat", "red dog", "left", "it", "is a", "no"])][
        :count
    ]
    model = blip(tiny_blip, answers, inference="rank")
    questions = ask(model)
    options = {"inference_method": "rank", "answer_list": answers, "num_ans_candidates": min(128, count)}
    with torch.no_grad():
        expected = [
            stock.predict_answers(samples_of(alone(questions, row)), **options)[0] for row in range(3)
        ]
    assert best(model, questions) == expected


@pytest.mark.parametrize("answers", [ANSWERS, ()], ids=["list", "no list"])
def test_blip_and_hybrid_prompt_start_level(tiny_blip, answers):
    ours, theirs = hybrid_prompt(tiny_blip, answers), blip(tiny_blip, answers)
    questions = ask(theirs)
    assert best(ours, questions) == best(theirs, questions)
    if not answers:
        for ranking, expected in zip(rank(ours, questions, 3), rank(theirs, questions, 3), strict=True):
            assert_same_ranking(ranking, expected)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_blip_trains_reloads_and_ranks_in_its_own_way(tiny_blip, tmp_path, precision):
    model = blip(tiny_blip, precision=precision, dropout=0.0)
    take_steps(model, 50, rate=3e-3)
    questions = ask(model)
    assert best(model, questions) == RIGHT
    assert rank(reloaded(model, tmp_path), questions, 3) == rank(model, questions, 3)
    assert best(reloaded(model, tmp_path, inference="rank"), questions) == RIGHT


@pytest.mark.parametrize("train_vision", [False, True])
def test_all_of_blips_trainable_parameters_get_a_gradient(tiny_blip, train_vision):
    model = blip(tiny_blip, train_vision=train_vision)
    losses_of(model.train())["decoder"].backward()
    assert [name for name, parameter in trainable(model).items() if parameter.grad is None] == []
    assert any(parameter.requires_grad for parameter in model.vision.parameters()) == train_vision


def test_blips_own_ranking_needs_a_list(tiny_blip):
    model = blip(tiny_blip, answers=(), inference="rank")
    with pytest.raises(InputError, match="list"):
        best(model, ask(model))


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
    assert best(model, ask(model)) == RIGHT
    assert best(model, ask(model), ["cat"]) == ["cat"] * 3
    assert model.stock.visual_encoder.pos_embed.equal(frozen)
    assert not model.train().stock.visual_encoder.training


@pytest.mark.parametrize("version", [1, 2])
def test_a_registered_model_of_an_earlier_format_opens(albef_checkpoint, tmp_path, version):
    model = registered(albef_checkpoint, options={"image_size": 32})
    take_steps(model, 2)
    save_model(ensemble_of(model), tmp_path)
    (tmp_path / "config.json").write_text(
        json.dumps({"format": version, "model": model.settings.model_dump()})
    )
    calibration = {"confidence": torch.tensor([1.0, 0.0])} if version == 2 else {}
    save_file(model.trained_state() | calibration, tmp_path / "model.safetensors")
    opened = load(tmp_path).model.networks["lavis"]
    torch.testing.assert_close(opened.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert load(tmp_path).model.best(batch_of(ask(model))) == best(model, ask(model))


def test_a_registered_model_ranks_with_lavis_winner_first(albef_checkpoint):
    model = registered(albef_checkpoint, options={"image_size": 32})
    questions, options = ask(model), {"answer_list": list(ANSWERS), "num_ans_candidates": len(ANSWERS)}
    for row, ranking in enumerate(rank(model, questions, 10)):
        with torch.no_grad():
            assert [ranking[0].answer] == model.stock.predict_answers(
                samples_of(alone(questions, row)), **options
            )
        assert len({score for _, score in ranking}) == len(ANSWERS)


def test_a_registered_model_goes_through_a_recipe(albef_checkpoint, train_py, squares, tmp_path):
    splits = {name: {"storage": str(squares / f"{name}.json")} for name in ("train", "val")}
    model = {"arch": "lavis", "name": "small_albef_vqa", "weights": str(albef_checkpoint)}
    recipe = {
        "model": model | {"options": {"image_size": 32}, "precision": "float32"},
        "datasets": {"coco_vqa": {"build_info": {"annotations": splits}}},
        "run": {"output_dir": str(tmp_path), "max_steps": 1, "device": "cpu"},
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    command = ["--cfg-path", tmp_path / "recipe.yaml"]
    metrics = json.loads(train_py(*command).out)
    assert load(metrics["folder"]).evaluate(squares / "val.json")["accuracy"] == metrics["accuracy"]
    assert "no adversarial stage" in train_py.refuses(*command, "--options", "run.adversarial.epochs=1")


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
