from types import SimpleNamespace

import pytest

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.training import frozen_experts


@pytest.mark.parametrize(("losses", "chosen"), [((0, 0), 1), ((10, 9.5), 1), ((10, 8), 2), ((10, 6), 4)])
def test_tiles_must_help_and_small_print_gets_the_most(losses, chosen, squares, monkeypatch):
    tried = []
    monkeypatch.setattr(frozen_experts, "held_out_loss", lambda *_: losses[tried[-1] - 1])
    job, smolvlm = SimpleNamespace(run=SimpleNamespace(seed=0)), SimpleNamespace(set_tiles=tried.append)
    assert frozen_experts.choose_tiles(job, smolvlm, read_records(squares / "train.json")) == chosen
    assert tried == [1, 2]
