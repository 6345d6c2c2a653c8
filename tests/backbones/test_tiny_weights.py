"""The tests' own weights have the released layouts."""

import pytest
from safetensors.torch import load_file

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("weights", "name"), [("tiny_blip", "BlipForQuestionAnswering"), ("tiny_bert", "BertForPreTraining")]
)
def test_transformers_loads_them(request, weights, name):
    folder = request.getfixturevalue(weights)
    stored = load_file(folder / "model.safetensors")
    loaded = getattr(transformers, name).from_pretrained(folder).state_dict()
    assert all(key.endswith("position_ids") for key in stored.keys() - loaded)
    assert all(tensor.equal(stored[key.replace("decoder.bias", "bias")]) for key, tensor in loaded.items())
