import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lavis_hybridprompt.data.images import load_image
from lavis_hybridprompt.data.regions import open_regions, write_store
from lavis_hybridprompt.store import region_store

pytest_plugins = ["user_fixtures"]


@pytest.fixture(scope="module")
def store(hybridprompt, squares, tiny_detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    shutil.copytree(squares / "images", folder / "images", ignore=shutil.ignore_patterns("train_*"))
    (folder / "images/.thumbnails").mkdir()
    (folder / "images/.thumbnails/val_0.png").write_text("not an image")
    made = hybridprompt("regions", folder / "images", "-o", folder / "store", "--detector", tiny_detector)
    assert made.out == f"{folder / 'store'}: 4 images\n"
    return folder / "store"


def test_a_region_model_answers_alike_from_an_image_and_from_a_store(hybridprompt, tcf_run, picture, store):
    ask = ["What color is the square?", "--model", tcf_run, "--top-k", 7]
    scores = [
        {entry["answer"]: entry["score"] for entry in hybridprompt.json("ask", *words, *ask)[0]["answers"]}
        for words in ([picture], ["elsewhere/val_0.png", "--regions", store])
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-2)  # the store may be extracted in bfloat16
    assert "nothing for" in hybridprompt.refuses("ask", "unknown.png", "--regions", store, *ask)


def test_a_model_refuses_another_detectors_store(hybridprompt, tcf_run, blip_run, picture, store, tmp_path):
    source = open_regions(store)
    write_store(tmp_path / "other", "bottom-up", [("val_0.png", source.get("val_0.png"))])
    ask = ["ask", picture, "Why?", "--regions", tmp_path / "other", "--model"]
    assert "come from 'bottom-up'" in hybridprompt.refuses(*ask, tcf_run)
    assert "reads pixels" in hybridprompt.refuses(*ask, blip_run)


def test_an_interrupted_extraction_goes_on(hybridprompt, store, tiny_detector, tmp_path, monkeypatch):
    images, seen = shutil.copytree(store.with_name("images"), tmp_path / "images"), []

    def load(path):
        seen.append(path.name)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return load_image(path)

    monkeypatch.setattr(region_store, "_IMAGES_PER_PART", 1)
    monkeypatch.setattr(region_store, "load_image", load)
    regions = ["regions", images, "-o", tmp_path / "store", "--detector", tiny_detector]
    assert hybridprompt.result(*regions).code == 130
    shutil.copy(images / "val_3.png", images / "val_0.png")
    hybridprompt(*regions)
    assert seen[3:] == ["val_0.png", "val_2.png", "val_3.png"]
    resumed, unbroken = open_regions(tmp_path / "store"), open_regions(store)
    for name, same in {"val_0": "val_3", "val_1": "val_1", "val_2": "val_2"}.items():
        assert np.array_equal(resumed.get(f"{name}.png").features, unbroken.get(f"{same}.png").features)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "store"]


def test_regions_refusals(hybridprompt, store, picture, tmp_path):
    assert "already exists" in hybridprompt.refuses("regions", picture, "-o", store)
    regions = ["regions", "-o", tmp_path / "store"]
    assert "holds no images" in hybridprompt.refuses(*regions, tmp_path)
    assert "No such file" in hybridprompt.refuses(*regions, tmp_path / "absent")
    assert "go with features" in hybridprompt.refuses(*regions, picture, "--sizes", picture)
    (tmp_path / "a.jpg").write_text("<html>")
    assert f"  {tmp_path}/a.jpg: not an image" in hybridprompt.refuses(*regions, tmp_path)
    assert not (tmp_path / "store").exists()


def test_features_in_subfolders_are_converted_though_images_lie_beside_them(hybridprompt, picture, tmp_path):
    folder = tmp_path / "mmf/val"
    folder.mkdir(parents=True)
    shutil.copy(picture, folder)
    np.save(folder / "val_0.npy", np.ones((1, 2048), np.float32))
    np.save(folder / "val_0_info.npy", {"bbox": np.array([[0, 0, 20, 40]])})
    hybridprompt("regions", folder.parent, "--sizes", folder.parent, "-o", tmp_path / "store")
    source = open_regions(tmp_path / "store")
    assert source.detector == "mmf"
    assert source.get(source.find(str(folder / "val_0.png"))).boxes.tolist() == [[0, 0, 0.5, 1]]


def test_oscars_release_is_converted_with_its_tags(hybridprompt, tmp_path):
    release, questions = tmp_path / "vqa", [{"img_id": 7, "o": "sky;cat"}, {"img_id": 8, "o": "dog"}]
    release.mkdir()
    torch.save({key: torch.full((2, 2054), 0.5) for key in (7, 8)}, release / "val_img_frcnn_feats.pt")
    assert "2 images, without tags" in hybridprompt("regions", release, "-o", tmp_path / "bare").out

    convert = ["regions", release, "--tags", release / "val.json", "--coco-tags", "-o", tmp_path / "store"]
    (release / "val.json").write_text(json.dumps(questions[:1]))
    assert "image '8': no tags" in hybridprompt.refuses(*convert)
    (release / "val.json").write_text(json.dumps(questions))
    assert hybridprompt(*convert).out == f"{tmp_path / 'store'}: 2 images\n"
    source = open_regions(tmp_path / "store")
    assert (source.detector, source.get("7").tags) == ("oscar+coco-tags", ("cat",))


def test_real_features_convert_train_and_answer(hybridprompt, real_data, tiny_bert, write_rows, tmp_path):
    features, store, run = real_data / "region_features", tmp_path / "store", tmp_path / "run"
    assert "10 images" in hybridprompt("regions", features / "lxmert/train2014_obj36.tsv", "-o", store).out
    images = sorted((features / "lxmert/images").iterdir())
    rows = [
        {"image": p.name, "question": "Is it?", "answer": ["yes", "no"][n % 2]} for n, p in enumerate(images)
    ]
    model = ["model.arch=tcf", f"model.weights={tiny_bert}", "model.max_tag_tokens=0", "run.max_epoch=1"]
    hybridprompt("train", write_rows("rows.json", rows), "--regions", store, "-o", run, *model)
    ask = ["ask", images[0], "Is it?", "--model", run]
    assert hybridprompt.json(*ask, "--regions", store)[0]["answers"][0]["answer"] in ("yes", "no")
    assert "--regions" in hybridprompt.refuses(*ask)

    vinvl = features / "vinvl/predictions.tsv"
    (tmp_path / "hw.tsv").write_text(vinvl.read_text().split("\t")[0] + '\t[{"height": 500, "width": 400}]\n')
    assert "size" in hybridprompt.refuses("regions", vinvl, "-o", tmp_path / "vinvl")
    hybridprompt("regions", vinvl, "--sizes", tmp_path / "hw.tsv", "-o", tmp_path / "vinvl")
    assert "come from 'vinvl'" in hybridprompt.refuses(*ask, "--regions", tmp_path / "vinvl")
    assert "6 box numbers" in hybridprompt.refuses("regions", features / "mmf", "-o", tmp_path / "mmf")


def test_average_the_last_epochs_or_named_models(hybridprompt, blip_run, picture, tmp_path):
    snapshots = sorted((blip_run / "snapshots").iterdir())[-2:]
    hybridprompt("average", blip_run, "--last", 2, "-o", tmp_path / "last")
    hybridprompt("average", *snapshots, "-o", tmp_path / "named")
    first, second, last, named = (
        load_file(folder / "model.safetensors")
        for folder in (*snapshots, tmp_path / "last", tmp_path / "named")
    )
    mean = {name: ((first[name].double() + second[name]) / 2).to(first[name].dtype) for name in first}
    torch.testing.assert_close([last, named], [mean, mean], rtol=0, atol=0)
    assert hybridprompt.json("ask", picture, "Why?", "--model", tmp_path / "last")[0]["answers"]


def test_probes_of_different_questions_are_not_averaged(hybridprompt, blip_run, on_blip, squares, tmp_path):
    data = [
        squares / "train.json",
        "--val",
        squares / "val.json",
        "--answers",
        blip_run / "best/answers.json",
    ]
    runs = [tmp_path / "30", tmp_path / "36"]
    for run in runs:
        hybridprompt("train", *data, "--shots", run.name, "-o", run, *on_blip, "model.experts=[probe]")
    average = ["average", *runs, "-o", tmp_path / "mean"]
    assert "fitted on different questions" in hybridprompt.refuses(*average)


def test_a_sweep_saves_its_best(hybridprompt, blip_run, squares, tmp_path):
    val = squares / "val.json"
    rows = hybridprompt.json("average", blip_run, "--last", 1, 2, 3, "--val", val, "-o", tmp_path)
    assert [row["models"] for row in rows] == [1, 2, 3]
    assert rows[0]["accuracy"] == json.loads((blip_run / "metrics.json").read_text())["accuracy_last"]
    (saved,) = (row for row in rows if row["saved"])
    assert saved["accuracy"] == max(row["accuracy"] for row in rows)
    assert saved["accuracy"] == hybridprompt.json("evaluate", val, "--model", tmp_path)["accuracy"]


def test_average_refusals(hybridprompt, blip_run, tcf_run, tmp_path):
    for words, expected in [
        ([blip_run, tcf_run], "differ in arch"),
        ([blip_run], "at least two"),
        ([blip_run, "--last", 4], "has 3 epoch snapshots"),
        ([blip_run, "--last", 0], "last 0"),
        ([blip_run, "--last", 1, 2], "needs --val"),
        ([blip_run, tcf_run, "--last", 1], "one run"),
    ]:
        assert expected in hybridprompt.refuses("average", "-o", tmp_path / "mean", *words)
    assert not any(tmp_path.iterdir())
    in_a_file = ["average", blip_run, "--last", 2, "-o", blip_run / "log.jsonl/mean"]
    assert hybridprompt.refuses(*in_a_file) == f"{in_a_file[-1]}: Not a directory"
    assert "exists already" in hybridprompt.refuses("average", blip_run, "--last", 2, "-o", blip_run / "best")


def test_vote(hybridprompt, write_rows, tmp_path):
    files = [
        write_rows(f"{n}.json", [{"question_id": key, "answer": answer} for key, answer in ballot.items()])
        for n, ballot in enumerate([{"b": "cat", 1: "x"}, {1: "y", "b": "dog"}, {"b": "Dog", 1: "z"}])
    ]
    hybridprompt("vote", *files, "-o", tmp_path / "out.json")
    expected = [{"question_id": "b", "answer": "dog"}, {"question_id": 1, "answer": "x"}]
    assert json.loads((tmp_path / "out.json").read_text()) == expected
    assert "also an input" in hybridprompt.refuses("vote", *files, "-o", files[1])
    short = write_rows("short.json", expected[:1])
    assert "missing for 1 of 2" in hybridprompt.refuses("vote", *files, short, "-o", tmp_path / "out.json")


def test_download_passes_on_its_options(hybridprompt, monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr("lavis_hybridprompt.data.download.download_vqav2", lambda *given: calls.append(given))
    hybridprompt("download", "vqav2", tmp_path)
    hybridprompt("download", "vqav2", tmp_path, "--splits", "val", "--mirror", "URL")
    assert calls == [(tmp_path, ["train", "val", "test"], None), (tmp_path, ["val"], "URL")]
