"""Our BLIP against LAVIS's, on tiny weights and on the released ones, which are fetched by name."""

from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("lavis")

from lavis.processors.blip_processors import BlipImageEvalProcessor
from lavis_reference import answer_log_probabilities, ranking_of
from PIL import Image
from skimage import data
from small_models import alone, as_if_trained, assert_same_ranking, best, hybrid_prompt, rank
from stock_blip import GivenFeatures, stock_blip_vqa

from lavis_hybridprompt.backbones.base import TextInput
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.nn.checkpoint import Checkpoint

RELEASED = "Salesforce/blip-vqa-base"
TEXTS = ("What animal is this?", "What is in the cup?", "Is the cat looking at the camera?")
IMAGES = (0, 1, 0)
ANSWERS = ("yes", "no", "cat", "dog", "coffee", "coffee beans", "tea", "2", "red", "fire hydrant")

both = pytest.mark.parametrize("pair", ["tiny", "released"], indirect=True)
released = pytest.mark.parametrize("pair", ["released"], indirect=True)


@pytest.fixture(scope="module")
def loaded():
    return {}


@pytest.fixture
def pair(request, loaded, tiny_blip):
    """Both models, and what each one's ViT makes of two photos."""
    with torch.no_grad():
        if request.param not in loaded:
            loaded[request.param] = load_pair(str(tiny_blip) if request.param == "tiny" else RELEASED)
        yield loaded[request.param]


def load_pair(weights):
    ours = hybrid_prompt(weights, answers=())
    stock = stock_blip_vqa(Checkpoint.find(weights), with_vision=True).eval()
    photos = [Image.fromarray(photo) for photo in (data.chelsea(), data.coffee())]
    process = BlipImageEvalProcessor(image_size=ours.vision.preprocessing.size)
    patches = stock.visual_encoder.forward_features(torch.stack([process(photo) for photo in photos]))
    stock.visual_encoder = GivenFeatures()
    visuals = ours.vision(torch.stack([ours.vision.preprocessing(photo) for photo in photos]))
    images = [patches[[image]] for image in IMAGES]
    scores = [answer_log_probabilities(stock, *row, ANSWERS) for row in zip(images, TEXTS, strict=True)]
    questions = Questions(visuals, IMAGES, TEXTS)
    return SimpleNamespace(
        weights=weights, ours=ours, stock=stock, patches=patches, questions=questions, scores=scores
    )


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def read_questions(pair, texts=()):
    encode = pair.ours.backbone.tokenizer.encode
    inputs = [TextInput(image, encode(text), texts) for image, text in zip(IMAGES, TEXTS, strict=True)]
    return pair.ours.backbone.read(inputs, pair.questions.visuals).questions


def stock_encoding(pair):
    samples = {"image": pair.patches[list(IMAGES)], "text_input": list(TEXTS)}
    return pair.stock.forward_encoder(samples)[0].last_hidden_state, samples["tokenized_text"].attention_mask


@both
def test_preprocessing_and_vit_match_lavis(pair):
    errors = (torch.stack([visual.features for visual in pair.questions.visuals]) - pair.patches).abs()
    # The released ViT amplifies rounding in a few patches: there, LAVIS's own float32 result is 4e-4
    # from its float64 one. The question states and answers made from these patches still agree to 1e-4.
    assert errors.max() < (2e-3 if pair.weights == RELEASED else 1e-4)
    assert errors.quantile(0.99) < 1e-4
    assert errors.mean() < 1e-5


@both
@pytest.mark.parametrize("templates", [(), [(7, 8, 9), (10, 11)]], ids=["alone", "beside templates"])
def test_question_states_match_lavis(pair, templates):
    states, real = stock_encoding(pair)
    assert_close(torch.cat(read_questions(pair, templates)), states[real.bool()])


@both
def test_decoder_log_probabilities_match_lavis(pair):
    states, real = stock_encoding(pair)
    answer = pair.ours.backbone.tokenizer.encode("fire hydrant")
    ids = torch.tensor([[pair.stock.tokenizer.bos_token_id, *answer]] * len(TEXTS))
    output = pair.stock.text_decoder(ids, encoder_hidden_states=states, encoder_attention_mask=real)
    prefixes = [(row, answer[:length]) for row in range(len(TEXTS)) for length in range(len(answer) + 1)]
    ours = pair.ours.backbone.decoder.decoding(read_questions(pair)).next_tokens(prefixes)
    assert_close(ours, output.logits.log_softmax(-1).flatten(0, 1))


@both
@pytest.mark.parametrize("own_list", [False, True], ids=["candidates", "untrained heads"])
def test_untrained_model_ranks_a_list_as_blip_does(pair, own_list):
    if own_list:
        ranked = rank(hybrid_prompt(pair.weights, ANSWERS), pair.questions, len(ANSWERS))
    else:
        ranked = rank(pair.ours, pair.questions, len(ANSWERS), ANSWERS)
    for ranking, scores in zip(ranked, pair.scores, strict=True):
        assert_same_ranking(ranking, ranking_of(ANSWERS, scores), 1e-4)


@both
def test_with_no_list_scores_are_blips_probabilities(pair):
    (first,) = rank(pair.ours, alone(pair.questions, 1))[0]
    expected = answer_log_probabilities(pair.stock, pair.patches[[1]], TEXTS[1], [first.answer])
    assert first.score == pytest.approx(expected.exp().item(), rel=1e-3)


@released
def test_with_no_list_the_untrained_model_says_what_blip_generates(pair):
    samples = ({"image": pair.patches[[i]], "text_input": [t]} for i, t in zip(IMAGES, TEXTS, strict=True))
    theirs = [pair.stock.predict_answers(s, inference_method="generate", num_beams=1)[0] for s in samples]
    assert best(pair.ours, pair.questions) == theirs
    assert theirs[:2] == ["cat", "coffee"]


@released
def test_under_the_default_precision_an_answer_does_not_depend_on_its_batch(pair):
    model = as_if_trained(hybrid_prompt(RELEASED, ANSWERS, precision="auto"), 0.01)
    together = rank(model, pair.questions, 3)
    assert [ranking[0].answer for ranking in together[:2]] == ["cat", "coffee"]
    for row, ranking in enumerate(together):
        assert_same_ranking(rank(model, alone(pair.questions, row), 3)[0], ranking, 1e-4)


@pytest.mark.parametrize("pair", ["tiny"], indirect=True)
def test_scores_after_a_search_equal_those_of_training(pair):
    backbone, questions = pair.ours.backbone, read_questions(pair)
    answers = [(row, backbone.tokenizer.encode_answer(answer)) for row in (2, 0) for answer in ANSWERS]
    searched = backbone.decoder.decoding(questions)
    searched.next_tokens([(row, tokens[:1]) for row, tokens in answers[::3]])
    expected = torch.cat([pair.scores[2], pair.scores[0]])
    assert_close(searched.log_probabilities(answers), expected)
    with torch.enable_grad():
        assert_close(searched.log_probabilities(answers), expected)


@pytest.mark.parametrize("pair", ["tiny"], indirect=True)
def test_the_decoder_cannot_write_unknown_pieces_or_too_many(pair):
    can_write = pair.ours.backbone.tokenizer.can_write
    assert can_write("cat " * 64)
    assert not any(map(can_write, ["cat " * 65, "猫", ""]))
