"""Which experts a run gives up before it trains."""

import json

import pytest
from runs import log_of
from tiny import write_questions

import lavis_hybridprompt as hp
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.training import selection

SHORT = ["run.max_steps=1", "run.batch_size_train=8"]
ONLY_SMOLVLM_READS, BOTH_READ = {"blip": 45.0, "smolvlm": 5.0}, {"blip": 9.0, "smolvlm": 5.0}


@pytest.fixture
def experts_at_start(trained, tmp_path, monkeypatch):
    def run(start, losses, answer, *options, val_images=1):
        monkeypatch.setattr(selection.Selection, "_losses", lambda _, names: {n: losses[n] for n in names})
        home = tmp_path / str(len(list(tmp_path.iterdir())))
        path, val = write_questions(home, "train", 6), write_questions(home, "val", val_images)
        rows = json.loads(path.read_text())
        path.write_text(json.dumps([{**row, "answer": answer(n)} for n, row in enumerate(rows)]))
        _, folder = trained(start, path, *SHORT, *options, val=val)
        return log_of(folder, "validation")[0]["experts"], folder

    return run


def repeating(row):
    return str(row % 2)


@pytest.mark.parametrize(
    ("losses", "answer", "options", "expected"),
    [
        (ONLY_SMOLVLM_READS, str, [], ["smolvlm"]),
        (ONLY_SMOLVLM_READS, repeating, [], ["smolvlm", "probe"]),
        (ONLY_SMOLVLM_READS, str, ["datasets.coco_vqa.closed_answers=true"], ["smolvlm", "probe"]),
        (BOTH_READ, str, [], ["blip", "smolvlm", "probe"]),
    ],
)
def test_the_probe_goes_with_blip_only_where_answers_are_new(
    experts_at_start, losses, answer, options, expected
):
    experts, folder = experts_at_start("ensemble", losses, answer, *options)
    assert experts == expected
    model = hp.load(folder / "last").model
    assert model.experts_in(model.mix) == expected


@pytest.mark.parametrize("first_answers", [str, repeating])
def test_an_update_keeps_the_probe_if_its_checkpoint_answers_with_it(experts_at_start, first_answers):
    before, folder = experts_at_start("ensemble", ONLY_SMOLVLM_READS, first_answers)
    # With 30 validation questions, an update decides for itself.
    after, _ = experts_at_start(folder / "last", ONLY_SMOLVLM_READS, lambda row: f"{row}.50", val_images=10)
    assert after == before


def test_an_epoch_that_is_not_validated_uses_no_expert_that_was_given_up(experts_at_start):
    options = ["run.max_steps=null", "run.max_epoch=2", "run.validate_every=2", "run.keep_snapshots=2"]
    experts, folder = experts_at_start("ensemble", ONLY_SMOLVLM_READS, str, *options)
    first = hp.load(min((folder / "snapshots").iterdir())).model
    assert first.experts_in(first.mix) == experts == ["smolvlm"]


def test_copies_of_one_image_do_not_make_its_answer_a_common_one():
    rows = [
        Record(question_id=n, image=f"{n}.png", question="Total?", answers=(str(n // 2),)) for n in range(8)
    ]
    assert selection._seldom_repeat(rows, {row.image: row.answers[0] for row in rows})
    assert not selection._seldom_repeat(rows, {row.image: row.image for row in rows})
