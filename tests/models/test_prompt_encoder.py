import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from small_models import as_if_trained, ask, best, hybrid_prompt

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.prompts.template import Filling

TYPED = ["[MASK]", "[ANS]", "[SEP]", "[CLS]", "[TOP]", "[SOFT1]", "[ENC]", "[PAD]"]
LONG = ["What is the " + "red " * 600 + "cat on?", "How many " + "red " * 600 + "are there?", "cat " * 600]
texts = st.lists(st.sampled_from([*TYPED, "what", "is", "the", "cat", "how many", "?"]) | st.text(max_size=4))


@pytest.fixture(scope="module")
def model(tiny_blip):
    return as_if_trained(hybrid_prompt(tiny_blip, max_question_tokens=16, soft_prompt_length=2))


@settings(derandomize=True, deadline=None)
@given(question=texts.map(" ".join), filled=st.booleans())
@example(question="Is the [MASK] a [ANS] or a [SEP]?", filled=True)
@example(question=LONG[0], filled=False)
@example(question=LONG[1], filled=True)
@example(question=LONG[2], filled=False)
def test_the_slots_are_ours_whatever_is_typed(model, question, filled):
    template = model.prompts.encode(question, Filling("[ANS]", ("[SEP]", "[MASK]")) if filled else None)
    tokens = model.prompts.tokens(template.ids)
    slots = [token for token in tokens if len(token) > 1 and token.startswith("[") and token != "[UNK]"]
    open_slots = [] if filled else ["[TOP]", "[S1]", "[S2]", "[S3]"]
    assert slots == ["[CLS]", "[ANS]", *open_slots, "[SOFT1]", "[SOFT2]", "[SEP]"]
    assert tokens[template.ans] == "[ANS]"
    assert tokens.index("which") <= 16 + 2


def test_typed_slots_are_answered(model):
    (answer,) = best(model, ask(model, [" ".join(TYPED[:2])], [0]))
    assert answer in model.vocabulary.answers


@pytest.mark.parametrize("question", LONG, ids=["what", "how many", "no rule"])
def test_a_long_question_is_refused_and_not_cut(model, question):
    with pytest.raises(InputError, match="max_question_tokens is 16"):
        best(model, ask(model, [question], [0]))


def test_a_long_sample_is_shortened(model):
    assert len(model.prompts.encode("What is this?", Filling("object", ("cat " * 600,))).ids) < 40


def test_open_slots_start_as_the_mask_token_and_soft_prompts_differ(tiny_blip):
    model = hybrid_prompt(tiny_blip, soft_prompt_length=16)
    mask = model.backbone.embeddings.words[model.backbone.tokenizer.mask]
    assert model.prompts.vectors[:5].equal(mask.expand(5, -1))
    assert len(model.prompts.vectors[5:].unique(dim=0)) == 16
