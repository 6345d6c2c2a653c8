"""The regions backbone on the released bert-base-uncased, against transformers."""

import pytest
import torch
from small_models import STORED_REGIONS, hybrid_prompt, random_regions
from transformers import BertForMaskedLM, BertTokenizer

from lavis_hybridprompt.backbones.base import TextInput
from lavis_hybridprompt.backbones.regions import box_numbers
from lavis_hybridprompt.nn.checkpoint import Checkpoint

NAME = "bert-base-uncased"
ANSWERS = ("cat", "paris", "yes", "fire hydrant")


@pytest.fixture(scope="module")
def ours():
    return hybrid_prompt(NAME, ANSWERS, **STORED_REGIONS)


@pytest.fixture(scope="module")
def bert():
    return BertForMaskedLM.from_pretrained(Checkpoint.find(NAME).file.parent).eval()


@pytest.fixture(scope="module")
def tokenizer():
    return BertTokenizer(str(Checkpoint.find(NAME).file.with_name("vocab.txt")))


@torch.no_grad()
def test_text_states_match_transformers(ours, bert, tokenizer):
    backbone, visuals = ours.backbone, [random_regions(7), random_regions(2)]
    texts = [tokenizer("What is on the table?", "cup spoon saucer"), tokenizer("Is it raining?")]
    inputs = [TextInput(image, (), [tuple(text.input_ids)]) for image, text in enumerate(texts)]
    hidden = backbone.read(inputs, visuals)
    for (states,), text, visual in zip(hidden.texts, texts, visuals, strict=True):
        words = bert.bert.embeddings(torch.tensor([text.input_ids]), torch.tensor([text.token_type_ids]))
        regions = backbone.regions(
            visual.features, box_numbers(visual.boxes), backbone.embeddings.segments[1]
        )
        expected = bert.bert.encoder(torch.cat([words, regions[None]], 1))[0][0, : len(states)]
        torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_answer_head_starts_as_the_mlm_head(ours, bert, tokenizer):
    states = torch.randn(3, 768, generator=torch.Generator().manual_seed(0))
    words = bert.cls(states)
    expected = [words[:, tokenizer.encode(answer, add_special_tokens=False)].mean(1) for answer in ANSWERS]
    torch.testing.assert_close(ours.amc(states), torch.stack(expected, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "text", ["What's the CAFÉ's name?", "7:00 pm, t-shirt", "日本 \U0001f600\tx\u200by", ""]
)
def test_word_pieces_match_transformers(ours, tokenizer, text):
    assert list(ours.backbone.tokenizer.encode(text)) == tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("answer", ["7:00", "t-shirt", "3.5", "man's", "50%", "frisbee", "red, white"])
def test_decoding_spells_an_answer_as_people_do(ours, answer):
    assert ours.backbone.tokenizer.decode(ours.backbone.tokenizer.encode(answer)) == answer
