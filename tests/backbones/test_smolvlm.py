"""Our SmolVLM against transformers', on tiny weights and on the released ones, which are fetched by name."""

import copy
import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from tiny_smolvlm import write_tiny_smolvlm

from lavis_hybridprompt.backbones import decoder
from lavis_hybridprompt.backbones.siglip import Tiling
from lavis_hybridprompt.backbones.smolvlm import INSTRUCTION, SmolVLMBackbone
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint
from lavis_hybridprompt.nn.linear import set_precision

RELEASED = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXTS = ("What number is written here?", "Is the square red?", "What color is the background?")
IMAGES = (0, 1, 0)
ANSWERS = [(0, "4711"), (0, "47"), (1, "yes"), (2, "yellow"), (0, "4711"), (2, "bright yellow")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tiny_smolvlm(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture
def tiny(folder):
    return SmolVLMBackbone(Checkpoint.find(str(folder)), tiles=2).eval()


@pytest.fixture(scope="module")
def released():
    return SmolVLMBackbone(Checkpoint.find(RELEASED)).eval()


def sign(width, height):
    image = Image.new("RGB", (width, height), "yellow")
    font = ImageFont.load_default(height // 4)
    ImageDraw.Draw(image).text((width / 2, height / 2), "4711", "black", font, anchor="mm")
    return image


def see(model, *images):
    with torch.no_grad():
        return model.vision([model.vision.preprocessing(image) for image in images])


def tokens_of(model, *images):
    with torch.no_grad():
        return model.vision.tokens([model.vision.preprocessing(image) for image in images])


def decoding(model):
    return model.decoding(see(model, sign(64, 30), Image.new("RGB", (12, 12), "red")), IMAGES, TEXTS)


def encoded(model):
    return [(question, model.tokenizer.encode_answer(answer)) for question, answer in ANSWERS]


def with_trained_adapters(model):
    torch.manual_seed(0)
    model.add_adapters(2)
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def their_model(weights):
    pytest.importorskip("transformers.models.idefics3")
    from transformers import Idefics3ForConditionalGeneration

    return Idefics3ForConditionalGeneration.from_pretrained(weights).float().eval()


def assert_same_predictions(ours, theirs, image, inputs, tolerance):
    answer = ours.tokenizer.encode_answer("4711")
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer])], 1)
    logits = theirs(input_ids=ids, pixel_values=inputs["pixel_values"]).logits[0, -len(answer) - 1 :]
    prefixes = [(0, answer[:length]) for length in range(len(answer) + 1)]
    predicted = ours.decoding(see(ours, image), [0], TEXTS[:1]).next_tokens(prefixes)
    torch.testing.assert_close(predicted, logits.log_softmax(-1), atol=tolerance, rtol=0)


def prompt_ids(model, visual, image_token):
    words = model.language.shape.words
    prompt = model.image_prompt(visual, words) + model.question_prompt(TEXTS[0])
    return [image_token if token >= words else token for token in prompt]


@torch.no_grad()
def test_tiny_weights_give_transformers_logits(tiny, folder):
    theirs, image = their_model(folder), sign(64, 64)
    sheet = tiny.vision.preprocessing(image)
    tiles = [sheet[:, top : top + 32, left : left + 32] for top in (0, 32, 64) for left in (0, 32)]
    ids = prompt_ids(tiny, *tokens_of(tiny, image), theirs.config.image_token_id)
    inputs = {"input_ids": torch.tensor([ids]), "pixel_values": torch.stack(tiles[:5])[None]}
    assert_same_predictions(tiny, theirs, image, inputs, 1e-4)


@pytest.mark.parametrize(("tiles", "size"), [(1, (512, 300)), (2, (300, 1024))], ids=["whole", "tiled"])
@torch.no_grad()
def test_released_weights_give_transformers_prompt_pixels_and_logits(released, tiles, size):
    theirs = their_model(RELEASED)
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(RELEASED, size={"longest_edge": 512 * tiles})
    content = [{"type": "image"}, {"type": "text", "text": TEXTS[0] + INSTRUCTION}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    image, released.vision.tiles = sign(*size), tiles
    inputs = processor(text=text, images=[image], return_tensors="pt")
    ids = prompt_ids(released, *tokens_of(released, image), theirs.config.image_token_id)
    assert ids == inputs["input_ids"][0].tolist()

    # One column of tiles. Torch's resize and Pillow's round a few pixels to neighbouring levels.
    pixels = torch.stack(released.vision.preprocessing(image).split(512, 1))[None]
    assert (pixels - inputs["pixel_values"]).abs().mean() < 1e-3
    assert_same_predictions(released, theirs, image, {**inputs, "pixel_values": pixels}, 2e-3)


@torch.no_grad()
def test_released_weights_read_a_sign_alike_alone_and_in_a_batch(released):
    model = copy.deepcopy(released)
    set_precision(model, "auto")
    model.vision.tiles = 1
    visuals = see(model, sign(400, 300), Image.new("RGB", (99, 99), "red"))
    answers = encoded(model)
    together = model.decoding(visuals, IMAGES, TEXTS).log_probabilities(answers)
    assert together[0].exp() > 0.5
    alone = model.decoding(visuals[1:], [0], TEXTS[1:2]).log_probabilities([(0, answers[2][1])])
    torch.testing.assert_close(alone[0], together[2], atol=1e-4, rtol=0)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@torch.no_grad()
def test_an_answers_score_is_the_cross_entropy_of_its_steps(tiny, smoothing, monkeypatch):
    monkeypatch.setattr(decoder, "_STATES_PER_CHUNK", 3)
    scores = decoding(tiny).log_probabilities(encoded(tiny), smoothing)
    for score, (question, tokens) in zip(scores, encoded(tiny), strict=True):
        stepwise = decoding(tiny)
        steps = torch.cat([stepwise.next_tokens([(question, tokens[:n])]) for n in range(len(tokens) + 1)])
        targets = torch.tensor([*tokens, tiny.tokenizer.end])
        loss = F.cross_entropy(steps, targets, reduction="sum", label_smoothing=smoothing)
        torch.testing.assert_close(score, -loss)


@torch.no_grad()
def test_later_calls_read_only_new_tokens(tiny):
    read, answering = [], decoding(tiny)
    tiny.language.register_forward_pre_hook(lambda _, inputs: read.append(len(inputs[0])))
    answering.states([(0, ())])
    answering.states([(2, ())])
    assert read == [len(tiny.question_prompt(TEXTS[row])) for row in (0, 2)]
    for length in range(1, 41):
        answering.next_tokens([(0, (5,) * length), (2, (6,) * length)])
    answering.log_probabilities([(0, (5,) * 40), (2, (6, 6, 7))])
    assert read[2:] == [2] * 40 + [1]


def test_training_equals_answering_and_saving_memory_changes_no_gradient(tiny, monkeypatch):
    model = with_trained_adapters(tiny)
    with torch.no_grad():
        answered = decoding(model).log_probabilities(encoded(model))
    adapters = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    scores = decoding(model).log_probabilities(encoded(model))
    torch.testing.assert_close(scores, answered)
    gradients = torch.autograd.grad(scores.sum(), adapters)
    assert all(gradient.any() for gradient in gradients)

    model.language.recompute = True
    monkeypatch.setattr(decoder, "_STATES_PER_CHUNK", 3)
    monkeypatch.setattr(decoder, "_MOST_KEPT_STATES", 3)
    recomputed = torch.autograd.grad(decoding(model).log_probabilities(encoded(model)).sum(), adapters)
    torch.testing.assert_close(recomputed, gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_training_never_changes_an_images_features(tiny, precision):
    set_precision(tiny, precision)
    images = sign(64, 30), sign(12, 12)
    before = see(tiny, *images)
    for training in (True, False):
        with_trained_adapters(tiny).language.train(training)
        after = see(tiny, *images)
        assert all(a.features.equal(b.features) for a, b in zip(before, after, strict=True))


@pytest.mark.parametrize("rounded", ["bfloat16", "int8"])
def test_a_lower_precision_changes_scores_and_gradients_only_by_rounding(tiny, rounded):
    model, results = with_trained_adapters(tiny).train(), []
    adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for precision in ("float32", rounded):
        set_precision(model, precision)
        scores = decoding(model).log_probabilities(encoded(model))
        results.append(
            (scores, torch.cat([g.flatten() for g in torch.autograd.grad(scores.sum(), adapters)]))
        )
    torch.testing.assert_close(results[1][0], results[0][0], atol=0, rtol=0.01)
    assert F.cosine_similarity(results[1][1], results[0][1], 0) > 0.995


@pytest.mark.parametrize(
    ("tiles", "size", "grid"),
    [
        (1, (4000, 3000), (0, 0)),
        (4, (128, 128), (0, 0)),
        (2, (220, 512), (2, 1)),
        (4, (256, 256), (2, 2)),
        (3, (300, 512), (3, 2)),
        (4, (4000, 3000), (3, 4)),
        (3, (9000, 1), (1, 3)),
    ],
)
def test_tiles_follow_the_images_shape_and_enlarge_it_at_most_four_times(tiles, size, grid):
    assert Tiling(512, tiles=tiles).grid(*size) == grid


def test_a_visual_holds_each_tiles_tokens_and_corners(tiny):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8))
    tiled, identity = tokens_of(tiny, sign(8, 8), noise)[1], tiny.vision.identity
    assert tiled.boxes.tolist() == [[0, 0, 0.5, 1], [0.5, 0, 1, 1], [0, 0, 1, 1]]
    tiny.vision.tiles = 1
    parts = tokens_of(tiny, noise.crop((0, 0, 32, 32)), noise.crop((32, 0, 64, 32)), noise)
    assert tiled.features.equal(torch.cat([part.features for part in parts]))
    assert tiny.vision.identity != identity


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(min_size=1, max_size=12))
@example("35.40")
@example("SDN. BHD.")
@example("ßen")
@example("<end_of_utterance>")
@example("<|im_start|><image>")
def test_an_answer_comes_back_as_plain_text_up_to_case(released, answer):
    tokenizer = released.tokenizer
    tokens = tokenizer.encode_answer(answer)
    assert not {*tokens, *tokenizer.encode(answer)} & {tokenizer.end, *tokenizer.banned}
    if tokenizer.can_write(answer):
        assert tokenizer.decode_answer(tokens).lower() == answer.strip().lower()
    else:
        assert not (answer.strip() and answer.isascii() and answer.isprintable())


@pytest.mark.parametrize(
    ("answer", "written"),
    [("mirror", " Mirror."), ("New York", " New York."), ("iPhone", " iPhone."), ("TV", " TV.")],
)
def test_answers_are_written_in_the_models_own_style(released, answer, written):
    assert released.tokenizer.encode_answer(answer) == released.tokenizer.encode(written)
    assert released.tokenizer.decode_answer(released.tokenizer.encode(written)) == answer


def test_what_is_past_a_limit_is_refused(tiny):
    assert tiny.tokenizer.can_write("7" * 254)
    assert not tiny.tokenizer.can_write("7" * 255)
    with pytest.raises(InputError, match="too long"):
        tiny.decoding(see(tiny, sign(12, 12)), [0], ["7" * 1025])
    with pytest.raises(InputError, match="between 1 and 6"):
        tiny.vision.tiles = 7


@pytest.mark.parametrize(
    ("layers", "missing", "message"),
    [
        (2, "tokenizer.json", "tokenizer"),
        (2, "config.json", "not SmolVLM"),
        (3, "", "no tensor"),
        (1, "", "unknown"),
    ],
)
def test_a_folder_that_does_not_fit_is_named(folder, tmp_path, layers, missing, message):
    broken = shutil.copytree(folder, tmp_path / "broken")
    config = json.loads((broken / "config.json").read_text())
    config["text_config"]["num_hidden_layers"] = layers
    (broken / "config.json").write_text(json.dumps(config))
    if missing:
        (broken / missing).unlink()
    with pytest.raises(InputError, match=f"broken.*{message}"):
        SmolVLMBackbone(Checkpoint.find(str(broken)))
