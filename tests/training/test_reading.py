import json
import shutil
from types import SimpleNamespace

import pytest
from pages import LINES, page
from runs import log_of

import lavis_hybridprompt as hp
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.training import reading, trainer


class Reader:
    """Its losses are those of the whole image, of tiles and of OCR. Without the third, OCR cannot be had."""

    def __init__(self, losses, ocr):
        self.losses, self.settings, self.tried, self.ocr = losses, SimpleNamespace(ocr=ocr), [], False

    def set_tiles(self, tiles):
        self.tried.append(tiles)

    def set_ocr(self, on):
        if len(self.losses) < 3:
            raise InputError("no network")
        self.ocr = on


@pytest.fixture
def choose(squares, monkeypatch):
    monkeypatch.setattr(reading, "held_out_loss", lambda _, r, __: r.losses[2 if r.ocr else r.tried[-1] - 1])
    job, rows = SimpleNamespace(run=SimpleNamespace(seed=0)), read_records(squares / "train.json")
    return lambda reader: reading.choose_reading(job, reader, rows)


@pytest.mark.parametrize(("losses", "chosen"), [((0, 0), 1), ((10, 9.5), 1), ((10, 8), 2), ((10, 6), 4)])
def test_tiles_must_help_and_small_print_gets_the_most(losses, chosen, choose):
    reader = Reader((*losses, 0), ocr=False)
    assert choose(reader) == (chosen, False) and reader.tried == [1, 2]


@pytest.mark.parametrize(
    ("losses", "ocr", "chosen"),
    [
        ((10, 9.5, 0), None, (1, False)),
        ((10, 8, 4), None, (2, True)),
        ((10, 6, 4), None, (2, True)),
        ((10, 6, 5.9), None, (4, False)),
        ((10, 9.5), True, (1, True)),
        ((10, 6), True, (2, True)),
    ],
)
def test_ocr_is_tried_where_tiles_help_and_must_beat_them(losses, ocr, chosen, choose):
    assert choose(Reader(losses, ocr)) == chosen


def test_without_ocrs_weights_it_says_so_and_takes_the_most_tiles(choose, caplog):
    assert choose(Reader((10, 6), None)) == (4, False) and "OCR is not tried: no network" in caplog.text


@pytest.fixture
def train(tiny_blip, tiny_smolvlm, ocr_weights, tmp_path, monkeypatch):
    """The ensemble in `home`, with its own copy of OCR's weights. Its loss falls with tiles, and with OCR."""
    home = tmp_path / "home"
    options = [f"model.{key}={shutil.copytree(path, home / key)}" for key, path in ocr_weights.items()]
    options += [f"model.weights={tiny_blip}", f"model.smolvlm_weights={tiny_smolvlm}", "run.max_epoch=1"]
    options += ["model.experts=[smolvlm]", "run.device=cpu"]
    rows = []
    for total in range(5):
        page([("Total", f"{total}.50")], 12).save(image := home / f"{total}.png")
        rows.append({"image": str(image), "question": "What is the total?", "answer": f"{total}.50"})
    monkeypatch.setattr(
        reading, "held_out_loss", lambda _, m, __: 1 if m.settings.ocr else 9 / m.settings.tiles
    )
    return lambda *more: hp.train(rows[:4], home / "run", val=rows[4:], options=[*options, *more]) and home


def test_a_model_keeps_its_ocr_through_a_resume_a_move_and_an_update(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.Trainer, "_train_epoch", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        train()
    monkeypatch.setattr(trainer, "choose_reading", None)
    home = train().rename(tmp_path / "moved")
    assert [(entry["tiles"], entry["ocr"]) for entry in log_of(home / "run", "tiles")] == [(2, True)]
    rows = [{"image": str(home / f"{n}.png"), "question": "Is it paid?", "answer": "yes"} for n in range(4)]
    options = [f"model.checkpoint={home / 'run'}", "run.max_epoch=1"]
    hp.train(rows[:3], home / "update", val=rows[3:], options=options)
    for run in ("run", "update"):
        hp.load(home / run).explain(page(), "What is the total?", shown := home / f"{run}.html")
        assert f"OCR read this for SmolVLM: {' | '.join(LINES)}" in shown.read_text()

    (home / "ocr_recognizer" / "inference.yml").write_text("PostProcess: {character_dict: [a]}")
    with pytest.raises(InputError, match="was changed"):
        hp.load(home / "run")


def test_given_tiles_leave_ocr_off_as_does_a_model_stored_without_its_keys(train):
    config = train("model.tiles=2") / "run" / "best" / "config.json"
    answer = hp.load(config.parent).ask(page(), "What is the total?")
    stored = json.loads(config.read_text())
    stored["model"] = {key: value for key, value in stored["model"].items() if not key.startswith("ocr")}
    config.write_text(json.dumps(stored))
    older = hp.load(config.parent)
    assert older.model.networks["smolvlm"].vision.ocr is None
    assert older.ask(page(), "What is the total?") == answer


def test_a_wrong_path_to_ocrs_weights_is_refused_before_training(train, tmp_path):
    with pytest.raises(InputError, match="no such weights"):
        train(f"model.ocr_detector={tmp_path / 'absent'}")
