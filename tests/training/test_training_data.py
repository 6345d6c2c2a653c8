import logging
import shutil
from dataclasses import replace

import pytest
from tiny import write_questions

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.training.data import TrainingData
from lavis_hybridprompt.training.recipe import Recipe


@pytest.fixture
def train(squares):
    return read_records(squares / "train.json")


@pytest.fixture
def val(squares):
    return read_records(squares / "val.json")


def recipe(seed=0, **settings):
    return Recipe.of({"model": {}, "run": {"seed": seed}, "datasets": {"coco_vqa": settings}})


def prepare(files, seed=0, **settings):
    return TrainingData.prepare(files, recipe(seed, **settings), None)


def images_of(records):
    return {record.image for record in records}


def test_without_a_validation_file_whole_images_are_held_out(train):
    splits = prepare({"train": train}, val_share=0.25).splits
    assert (len(splits["train"]), len(splits["val"])) == (27, 9)
    assert not images_of(splits["train"]) & images_of(splits["val"])
    assert prepare({"train": train}, val_share=0.25).splits == splits
    assert prepare({"train": train}, seed=1, val_share=0.25).splits != splits


def test_answers_come_only_from_the_rows_that_are_trained_on(train):
    data = prepare({"train": [replace(r, answers=(f"answer {n}",)) for n, r in enumerate(train)]}, shots=6)
    assert len(data.splits["train"]) == 6
    assert set(data.answers(recipe())) == {record.answers[0] for record in data.splits["train"]}


def test_a_given_answer_list_is_kept_and_its_reach_reported(train, val, tmp_path, caplog):
    (tmp_path / "answers.txt").write_text("yes\nno\npurple\n")
    data = prepare({"train": train, "val": val})
    answers = data.answers(recipe(answers=tmp_path / "answers.txt"))
    with caplog.at_level(logging.INFO, "lavis_hybridprompt"):
        data.log_reachable(answers)
    assert answers == ("yes", "no", "purple")
    assert "33.3% of validation answers are reachable" in caplog.text


def test_without_training_rows_there_is_no_answer_list(val):
    evaluation = Recipe.of({"model": {}, "run": {"evaluate": True}})
    assert TrainingData.prepare({"val": val}, evaluation, None).answers(evaluation) == ()


@pytest.mark.parametrize("split", ["val", "test", "gqa_val"])
def test_a_scored_row_is_not_trained_on_even_under_another_file_name(train, val, tmp_path, caplog, split):
    copy = replace(val[0], image=str(shutil.copy(val[0].image, tmp_path / "copy.png")))
    other_question = replace(copy, question="Is it bright?")
    data = prepare({"train": [*train, copy, other_question], split: val})
    assert copy not in data.splits["train"]
    assert data.splits[split] == val
    assert "Left out 1 training rows" in caplog.text
    assert ("shared with training" in caplog.text) == (other_question in data.splits["train"])


def test_training_on_the_validation_file_is_refused(val):
    with pytest.raises(InputError, match="every training row repeats"):
        prepare({"train": val, "val": val})


def test_shots_may_ask_for_the_whole_file_but_no_more(train):
    assert len(prepare({"train": train}, shots=36, val_share=0.25).splits["train"]) == 27
    with pytest.raises(InputError, match="37 shots"):
        prepare({"train": train}, shots=37)


def test_calibration_rows_are_unseen_training_images(tmp_path, val):
    rows = read_records(write_questions(tmp_path, "many", 60))
    kept, held = prepare({"train": rows, "val": val}).set_aside_calibration(0.2, seed=0)
    assert held
    assert set(kept) | set(held) == set(rows)
    assert not images_of(held) & images_of(kept)


@pytest.mark.parametrize("share", [0.0, 0.1])
def test_a_small_set_keeps_all_its_rows_for_training(train, val, share):
    assert prepare({"train": train, "val": val}).set_aside_calibration(share, 0) == (train, [])


def test_fingerprints_follow_the_content_and_not_the_folder(squares, train, val, tmp_path):
    moved = read_records(shutil.copytree(squares, tmp_path / "moved") / "train.json")
    prints = prepare({"train": train, "val": val}).fingerprints
    assert prepare({"train": moved, "val": val}).fingerprints == prints
    for change in ({"answers": ("teal",)}, {"question": "Why?"}, {"image": train[-1].image}):
        changed = prepare({"train": [replace(train[0], **change), *train[1:]], "val": val}).fingerprints
        assert changed["train"] != prints["train"]
        assert changed["val"] == prints["val"]


def test_only_the_first_data_sets_rows_are_held_out_and_no_other_shows_their_images(squares, train):
    others = [replace(record, question=f"And {record.question}", source="other.json") for record in train]
    files = {"annotations": {"train": {"storage": squares / "train.json"}}}
    splits = prepare({"train": [*train, *others]}, build_info=files, val_share=0.25).splits
    assert len(splits["val"]) == 9 and set(splits["val"]) <= set(train)
    assert len(splits["train"]) == 54 and not images_of(splits["train"]) & images_of(splits["val"])


def test_only_a_users_val_is_sampled_since_held_out_rows_are_learnt(train, val):
    given, held_out = prepare({"train": train, "val": val}), prepare({"train": train})
    sample = given.with_val_sample(6, seed=0).splits["val"]
    assert len(sample) == 6 and len(images_of(sample)) == 2 and set(sample) < set(val)
    assert given.with_val_sample(None, 0) is given and held_out.with_val_sample(3, 0) is held_out


def test_an_update_fits_its_mix_on_no_row_that_the_checkpoint_has_learnt(tmp_path, val):
    rows = read_records(write_questions(tmp_path, "many", 60))
    data = replace(prepare({"train": rows, "val": val}), relearnt=90)
    kept, held = data.set_aside_calibration(0.5, seed=0)
    assert held and set(held) <= set(rows[:90]) and set(kept) == set(rows) - set(held)
