from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.store.averaging import average_tensors
from lavis_hybridprompt.store.model_folder import StoredModel, write_model


def stored(folder, tensors, answers=("yes", "no"), **changes):
    model = {"arch": "tcf", "weights": "a", "precision": "auto", **changes}
    write_model(folder, model, Vocabulary.untrained(answers), tensors)
    return StoredModel.open(folder)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.sampled_from([1e8, -1e8, 1.0, 0.25, 3.0]), min_size=1, max_size=5))
def test_the_mean_is_exact_where_float32_sums_are_not(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("mean")
    models = [stored(folder / str(n), {"w": torch.tensor([value])}) for n, value in enumerate(values)]
    expected = torch.tensor([float(sum(map(Fraction, values)) / len(values))])
    torch.testing.assert_close(average_tensors(models)["w"], expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"answers": ("no", "yes")}, "differ in answer list"),
        ({"weights": "b"}, "differ in weights"),
        ({"tensors": {"w": torch.ones(1)}}, "shape"),
        ({"tensors": {"v": torch.ones(2)}}, "lacks tensor w"),
    ],
)
def test_mismatched_models_are_refused(tmp_path, other, expected):
    same = {"tensors": {"w": torch.ones(2)}}
    with pytest.raises(InputError, match=expected):
        average_tensors([stored(tmp_path / "a", **same), stored(tmp_path / "b", **same | other)])


def test_the_precision_of_training_may_differ(tmp_path):
    first = stored(tmp_path / "a", {"w": torch.ones(1)})
    second = stored(tmp_path / "b", {"w": torch.zeros(1)}, precision="float32")
    assert average_tensors([first, second])["w"].item() == 0.5


def test_an_expert_that_one_model_has_dropped_has_no_weight_there(tmp_path):
    weights = [{"weights.blip": 1.0}, {"weights.blip": 0.5, "weights.probe": 0.5}, {"weights.blip": 0.0}]
    models = [
        stored(
            tmp_path / str(n), {name: torch.tensor(value, dtype=torch.float64) for name, value in own.items()}
        )
        for n, own in enumerate(weights)
    ]
    mean = {name: value.item() for name, value in average_tensors(models).items()}
    assert mean == pytest.approx({"weights.blip": 0.5, "weights.probe": 1 / 6})
