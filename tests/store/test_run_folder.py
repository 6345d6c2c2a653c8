import errno
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import atomic_path
from lavis_hybridprompt.store.model_folder import FORMAT
from lavis_hybridprompt.store.run_folder import ResumeState, RunFolder, job_id

IDENTITY = {"model": {"tune": "all", "sizes": (1, 2)}, "run": {"seed": 1}, "data": {"train": "abc"}}
STATE = ResumeState(3, 1.5, {"w": torch.arange(6.0).view(2, 3)}, {"w:step": torch.tensor(3.0)})


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool]))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    return (torch.randn(shape, generator=generator) * 9).to(dtype)


named_tensors = st.dictionaries(st.text("model/.:é", min_size=1), tensors(), max_size=3)


def same(a, b):
    return a.keys() == b.keys() and all(
        a[name].dtype == b[name].dtype and a[name].equal(b[name]) for name in a
    )


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.builds(ResumeState, st.integers(1), st.floats(0, 1e9), named_tensors, named_tensors))
def test_a_state_comes_back_as_it_was_saved(tmp_path_factory, state):
    folder = RunFolder(tmp_path_factory.mktemp("run"))
    folder.save_state(state)
    loaded = folder.load_state(0)
    assert (loaded.step, loaded.seconds) == (state.step, state.seconds)
    assert same(loaded.model, state.model) and same(loaded.optimizer, state.optimizer)


def test_any_cut_or_changed_byte_of_a_state_is_noticed(tmp_path):
    folder = RunFolder(tmp_path)
    folder.save_state(STATE)
    whole = folder.state_file.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            folder.state_file.write_bytes(damaged)
            with pytest.raises(InputError, match=r"resume\.safetensors.*damaged.*model\.checkpoint"):
                folder.load_state(0)


def test_a_new_run_starts_at_step_0_but_one_with_models_needs_its_state(tmp_path):
    folder = RunFolder(tmp_path)
    assert folder.load_state(0).step == 0
    folder.best.mkdir()
    with pytest.raises(InputError, match="missing"):
        folder.load_state(0)


def test_the_log_drops_a_cut_line_and_steps_after_the_save(tmp_path):
    folder = RunFolder(tmp_path)
    for step in (0, 2, 4):
        folder.log({"step": step})
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"step": 6, "lo')
    assert folder.rewind_log(3) == [{"step": 0}, {"step": 2}]
    folder.log({"step": 4})
    assert [entry["step"] for entry in folder.entries()] == [0, 2, 4]


def test_a_damaged_log_is_named(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(b'{"step": 0}\n\xff\x00\n')
    with pytest.raises(InputError, match=r"log\.jsonl is damaged"):
        RunFolder(tmp_path).entries()


def test_a_claim_excludes_others_until_it_ends(tmp_path):
    with RunFolder(tmp_path).claim(IDENTITY), pytest.raises(InputError, match="Another run"):
        RunFolder(tmp_path).claim(IDENTITY).__enter__()
    with RunFolder(tmp_path).claim(IDENTITY):
        assert json.loads((tmp_path / "run.json").read_text())["format"] == FORMAT


def test_a_changed_setting_is_refused_but_one_added_by_a_later_release_is_not(tmp_path):
    with RunFolder(tmp_path).claim(IDENTITY):
        pass
    with RunFolder(tmp_path).claim({**IDENTITY, "run": {"seed": 1, "new": True}}):
        pass
    with pytest.raises(InputError, match=r"run\.seed was 1, and is now 2"):
        RunFolder(tmp_path).claim({**IDENTITY, "run": {"seed": 2}}).__enter__()


def test_a_run_of_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        RunFolder(tmp_path).claim(IDENTITY).__enter__()


def test_a_claim_removes_only_our_own_leftovers(tmp_path):
    for name in (".resume.safetensors.0123abcd.tmp", ".tmpA1b2C3", ".notes.tmp", "notes.tmp"):
        (tmp_path / name).touch()
    with RunFolder(tmp_path).claim(IDENTITY):
        assert {path.name for path in tmp_path.glob("*tmp*")} == {".notes.tmp", "notes.tmp"}


def test_the_job_id_follows_the_identity_and_not_its_order():
    assert job_id(IDENTITY) == job_id(dict(reversed(IDENTITY.items())))
    assert job_id(IDENTITY) != job_id({**IDENTITY, "data": {"train": "abd"}})


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "metrics.json"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space.*metrics\.json'"), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_run_that_is_refused_before_its_first_result_leaves_nothing(tmp_path):
    folder, other = RunFolder(tmp_path / "runs" / "first"), {**IDENTITY, "run": {"seed": 2}}
    with pytest.raises(InputError, match="a bad row"), folder.claim(IDENTITY):
        folder.rewind_log(0)
        raise InputError("a bad row")
    assert not any(tmp_path.iterdir())
    with pytest.raises(InputError, match="a bad step"), folder.claim(other):
        folder.log({"step": 0})
        raise InputError("a bad step")
    assert folder.identity()["run"] == {"seed": 2} and folder.entries()


@pytest.mark.parametrize("content", ["[]", "{}", '{"format": 3, "model": {}}', '{"format": 1, "model": 1}'])
def test_a_damaged_identity_is_named(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        RunFolder(tmp_path).identity()


def test_rows_come_back_whole_and_their_images_follow_a_move(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    learnt = {"question": "Why?", "answers": ("a", "b"), "choices": ("a", "b"), "weights": (("a", 0.3),)}
    records = [Record(0, str(image), topic="cause", **learnt) for image in (here / "1.png", "/gone/2.png")]
    with RunFolder(here / "run").claim(IDENTITY):
        (here / "1.png").touch()
        RunFolder(here / "run").save_rows(records, {records[0].image: "one", records[1].image: "two"})
    here.rename(there)
    rows = RunFolder.of_model(there / "run" / "best").rows()
    assert [(row.image, digest) for row, digest in rows] == [
        (str(there / "1.png"), "one"),
        ("/gone/2.png", "two"),
    ]
    assert all(getattr(row, key) == value for row, _ in rows for key, value in learnt.items())


def test_a_users_rows_beside_a_model_folder_are_not_taken_for_a_runs(tmp_path):
    (tmp_path / "rows.json").write_text('[{"image": "a.png"}]')
    assert RunFolder.of_model(tmp_path / "model").rows() == []
