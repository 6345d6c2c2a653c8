"""Faults that users of LAVIS and its relatives reported on GitHub. Each test names its report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lavis_hybridprompt import InputError, load
from lavis_hybridprompt.data.regions import Regions

pytest_plugins = ["user_fixtures"]

QUESTION = "What color is the square?"


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def model(blip_run):
    return load(blip_run)


@pytest.fixture(scope="module")
def images(squares):
    return sorted((squares / "images").iterdir())


def scores(ranked):
    return {entry.answer: entry.score for entry in ranked}


def test_lavis_231_answering_needs_no_decord(tmp_path, blip_run, picture):
    (tmp_path / "decord.py").write_text("raise ImportError('no build for this platform')")
    script = (
        f"import lavis_hybridprompt as hp; print(hp.load({str(blip_run)!r}).ask({str(picture)!r}, 'Why?'))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("[Answer(")


@pytest.mark.parametrize("content", [None, '<?xml version="1.0"?><Error><Code>BlobNotFound</Code></Error>'])
def test_oscar_75_missing_weights_or_an_error_page(hybridprompt, on_regions, squares, tmp_path, content):
    weights = tmp_path / "pytorch_model.bin"
    if content:
        weights.write_text(content)
    train = ["train", squares / "val.json", "-o", tmp_path / "run", *on_regions, f"model.weights={weights}"]
    message = hybridprompt.refuses(*train, "model.arch=tcf")
    assert str(weights) in message
    assert "local copy" in message


def test_lavis_254_official_files_load(hybridprompt, write_rows):
    ids = [{"question_id": n, "image_id": 42} for n in range(3)]
    questions = write_rows(
        "q.json", {"data_subtype": "val2014", "questions": [i | {"question": "A?"} for i in ids]}
    )
    annotations = write_rows(
        "a.json", {"annotations": [i | {"answers": [{"answer": "no"}] * 10} for i in ids]}
    )
    predictions = write_rows("p.json", [i | {"answer": "no"} for i in ids])
    report = hybridprompt.json(
        "evaluate", questions, "--annotations", annotations, "--predictions", predictions
    )
    assert (report["metric"], report["accuracy"], report["questions"]) == ("vqa_accuracy", 100, 3)


def test_blip_91_lavis_76_and_537_plain_strings_without_ids_train_on_one_cpu(
    hybridprompt, on_both, images, write_rows, tmp_path
):
    data = write_rows(
        "d.json", [{"image": image, "question": "Is it?", "answer": "yes"} for image in images[:8]]
    )
    settings = ["run.max_epoch=2", "run.train_on_held_out=false", "datasets.coco_vqa.closed_answers=true"]
    metrics = hybridprompt.json("train", data, "-o", tmp_path / "run", *on_both, *settings)
    assert (metrics["accuracy"], metrics["steps"]) == (100, 2)
    assert read(tmp_path / "run/best/answers.json") == ["yes"]
    assert hybridprompt.json("evaluate", data, "--model", tmp_path / "run")["accuracy"] == 100


def test_albef_86_and_40_the_answer_list_travels_and_may_hold_an_empty_answer(
    hybridprompt, on_blip, images, write_rows, tmp_path
):
    answers, run = ["cat", "", "dog", "fire hydrant"], tmp_path / "run"
    rows = [
        {"image": image, "question": "What?", "answer": answers[2 + n % 2]} for n, image in enumerate(images)
    ]
    train = [
        "train",
        write_rows("d.json", rows),
        "-o",
        run,
        *on_blip,
        "model.arch=hybrid_prompt",
        "--answers",
    ]
    hybridprompt(*train, write_rows("list.json", answers))
    assert "another run" in hybridprompt.refuses(*train, write_rows("list.json", answers[::-1]))

    moved = shutil.move(run / "best", tmp_path / "moved")
    (tmp_path / "list.json").unlink()
    assert read(moved / "answers.json") == answers
    ask = ["ask", images[0], "What?", "--model", moved, "--top-k", "9", "--json"]
    fresh = subprocess.run(
        [sys.executable, "-m", "lavis_hybridprompt", *ask], capture_output=True, check=True
    )
    found = {entry["answer"]: entry["score"] for entry in json.loads(fresh.stdout)[0]["answers"]}
    assert sorted(found) == sorted(answers)
    assert sum(found.values()) == pytest.approx(1)  # too few rows to calibrate by

    write_rows("moved/answers.json", list(filter(None, answers)))
    assert "has 3 answers, but the model was trained with 4" in hybridprompt.refuses(*ask)


@pytest.mark.parametrize(
    ("answers", "expected"), [({"0": "a", "2": "b"}, "no answer has id 1"), (["cat", "Cat"], "'Cat' repeats")]
)
def test_vilt_77_a_gap_or_a_duplicate(hybridprompt, blip_run, picture, write_rows, answers, expected):
    ask = ["ask", picture, QUESTION, "--model", blip_run, "--answers", write_rows("list.json", answers)]
    assert expected in hybridprompt.refuses(*ask)


def test_oscar_50_features_need_their_boxes():
    features = np.ones((36, 2048))
    assert Regions(features, np.tile([0, 0, 1, 1], (36, 1))).boxes.shape == (36, 4)
    with pytest.raises(InputError, match="6 box numbers"):
        Regions(features, None)


def test_lavis_700_a_file_without_answers(hybridprompt, blip_run, images, tmp_path):
    (tmp_path / "q.csv").write_text("image,question\n" + "".join(f"{image},Why?\n" for image in images[:5]))
    hybridprompt("predict", tmp_path / "q.csv", "-o", tmp_path / "p.json", "--model", blip_run)
    assert [row["question_id"] for row in read(tmp_path / "p.json")] == [1, 2, 3, 4, 5]


def test_blip_141_scores_repeat_and_sum_as_documented(model, blip_run, picture):
    ranked = model.ask(picture, QUESTION, top_k=10)
    assert ranked == model.ask(picture, QUESTION, top_k=10) == load(blip_run).ask(picture, QUESTION, top_k=10)
    assert 0 < sum(scores(ranked).values()) < 1  # the rest is the chance that all are wrong
    shares = load(blip_run, answers=["red", "blue"]).ask(picture, QUESTION, top_k=10)
    assert sum(scores(shares).values()) == pytest.approx(1)


def test_lavis_230_the_answer_is_a_candidate_or_the_candidate_is_refused(blip_run, tcf_run, picture):
    for run, candidates in [(tcf_run, ["red", "blue"]), (blip_run, ["red", "blue", "zyzzyva"])]:
        assert scores(load(run, answers=candidates).ask(picture, QUESTION, top_k=9)).keys() == set(candidates)
    for run, unsupported in [(tcf_run, "zyzzyva"), (blip_run, "\N{DOG}")]:
        with pytest.raises(InputError, match=unsupported):
            load(run, answers=["red", unsupported]).ask(picture, QUESTION)


def test_lavis_16_several_questions_about_one_image(blip_run):
    registry = pytest.importorskip("lavis.common.registry").registry
    model = registry.get_model_class("hybrid_prompt").from_config({"checkpoint": str(blip_run)})
    pixels, questions = torch.zeros(2, 3, 32, 32), ["Why?", "Where?", QUESTION]
    assert len(model.predict_answers({"image": pixels[:1], "text_input": questions})) == 3
    with pytest.raises(InputError, match="2 images for 3 questions"):
        model.predict_answers({"image": pixels, "text_input": questions})


@pytest.mark.parametrize(
    ("references", "prediction", "accuracy"),
    [(["none"] + ["cat"] * 9, "none", 30), (["yes"] * 10, "yes!", 0), (["the cat"] * 10, "the cat", 100)],
)
def test_vqa_7_and_14_the_official_rule(hybridprompt, write_rows, references, prediction, accuracy):
    data = write_rows("d.json", [{"image": "absent.jpg", "question": "What?", "answer": references}])
    predictions = write_rows("p.json", [{"question_id": 1, "answer": prediction}])
    assert hybridprompt.json("evaluate", data, "--predictions", predictions)["accuracy"] == pytest.approx(
        accuracy
    )


def test_transformers_16692_and_25694_image_modes_in_one_batch(model, picture, write_rows, tmp_path):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (32, 1))
    pairs = [(Image.fromarray(ramp.astype(np.uint16) * 257), Image.fromarray(ramp).convert("RGB"))]
    with Image.open(picture) as image:
        pairs += [
            (image.convert(mode), image.convert(mode).convert("RGB")) for mode in ("L", "P", "RGBA", "CMYK")
        ]
    rows = []
    for number, image in enumerate(image for pair in pairs for image in pair):
        name = f"{number}.{'tiff' if image.mode == 'CMYK' else 'png'}"
        image.save(tmp_path / name)
        rows.append({"image": name, "question": QUESTION})
    model.predict(write_rows("d.json", rows), tmp_path / "p.json", top_k=1)
    found = [row["score"] for row in read(tmp_path / "p.json")]
    assert found[::2] == pytest.approx(found[1::2], abs=1e-6)
    assert found[0] != pytest.approx(found[2], abs=1e-6)


def test_lavis_794_a_long_question_with_special_tokens(model, tcf_run, picture, tmp_path):
    question = "What is [MASK] in [ANS] [SEP]?\nhttps://example.com/a?b=1\n" + "the red square " * 200
    for answerer in (model, load(tcf_run)):
        asking = scores(answerer.ask(picture, "What is [MASK] in [ANS] [SEP]?", top_k=10))
        assert scores(answerer.ask(picture, question, top_k=10)) == asking
        assert 0 < max(asking.values()) < 1
        with pytest.raises(InputError, match="too long"):  # no part of it asks anything, and none is cut off
            answerer.ask(picture, question.replace("]?", "]"))
    model.explain(picture, question, tmp_path / "page.html")
    assert "[ANS]</mark>" in (tmp_path / "page.html").read_text()


def test_albef_96_a_partial_submission(hybridprompt, picture, write_rows, tmp_path):
    rows = [{"question_id": n, "image": picture, "question": "Why?"} for n in range(5)]
    predict = ["predict", write_rows("some.json", rows[:3]), "-o", tmp_path / "p.json"]
    assert "missing for 2 of 5" in hybridprompt.refuses(*predict, "--evalai", write_rows("all.json", rows))


def test_albef_19_a_split_without_answers_gives_one_file_and_no_accuracy(
    train_py, blip_run, images, write_rows
):
    test = write_rows("test.json", [{"image": image, "question": "Why?"} for image in images[:5]])
    recipe = {
        "model": {"checkpoint": blip_run},
        "datasets": {"coco_vqa": {"build_info": {"annotations": {"test": {"storage": test}}}}},
        "run": {"evaluate": True, "output_dir": test.parent},
    }
    printed = train_py("--cfg-path", write_rows("recipe.yaml", recipe)).out
    assert "accuracy" not in json.loads(printed)["test"]
    result = Path(json.loads(printed)["test"]["predictions"])
    assert list(result.parent.iterdir()) == [result]
    assert [row["question_id"] for row in read(result)] == [1, 2, 3, 4, 5]
