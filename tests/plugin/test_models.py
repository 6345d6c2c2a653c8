import pickle

import pytest
import torch
from lavis.common.registry import registry
from lavis.datasets.datasets.coco_vqa_datasets import COCOVQADataset
from lavis.tasks.vqa import VQATask
from PIL import Image, ImageOps
from small_models import as_if_trained

from lavis_hybridprompt import InputError, load

pytest_plugins = ["user_fixtures"]

QUESTIONS = ["What color is the square?", "Is the square on the left side of the picture?"]


def build(arch="hybrid_prompt", **section):
    return registry.get_model_class(arch).from_config(section)


@pytest.fixture(scope="module")
def model(blip_run):
    return build(checkpoint=str(blip_run))


def stock_batch(model, picture, write_rows):
    rows = [
        {"image": picture.name, "question": QUESTIONS[0], "answer": ["red"] * 7 + ["blue"] * 2 + ["pink"]},
        {"image": "val_1.png", "question": QUESTIONS[1], "answer": ["yes"]},
    ]
    dataset = COCOVQADataset(model.vis_processor, str, picture.parent, [write_rows("rows.json", rows)])
    return dataset.collater([dataset[0], dataset[1]]) | {"epoch": 0, "iters": 0, "num_iters_per_epoch": 1}


def test_lavis_task_gets_the_answers_of_ask(model, blip_run, picture):
    samples = {
        "image": torch.stack([model.vis_processor(picture)] * 2),
        "text_input": QUESTIONS,
        "question_id": torch.tensor([5, 6]),
    }
    task = VQATask(num_beams=3, max_len=10, min_len=1, evaluate=True, num_ans_candidates=128)
    expected = [best.answer for (best,) in load(blip_run).ask(picture, QUESTIONS)]
    assert [row["answer"] for row in task.valid_step(model, samples)] == expected


def test_a_model_left_in_training_mode_answers_without_dropout(blip_run, picture):
    model = build(checkpoint=str(blip_run), dropout=0.9).train()
    samples = {"image": model.vis_processor(picture)[None], "text_input": QUESTIONS[:1] * 20}
    assert len(set(model.predict_answers(samples))) == 1
    assert model.core.training
    assert not any(module.training for module in model.core.encoders[0].modules())


@pytest.mark.parametrize("arch", ["hybrid_prompt", "tcf"])
def test_a_loop_of_ones_own_learns_a_stock_batch(arch, tiny_defaults, picture, write_rows, tmp_path):
    torch.manual_seed(0)
    model = build(arch, answers=["blue", "red", "no", "yes"], region_width=32, precision="float32").train()
    batch = stock_batch(model, picture, write_rows)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-2)
    losses = []
    for _ in range(6):
        parts = model(batch)
        losses.append(parts.pop("loss"))
        torch.testing.assert_close(losses[-1], sum(parts.values()))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    model.save_checkpoint(tmp_path / "model")
    assert load(tmp_path / "model").ask(picture, QUESTIONS[0])[0].answer in ("blue", "red", "no", "yes")
    with pytest.raises(InputError, match="exists already"):
        model.save_checkpoint(tmp_path / "model")


def test_a_loop_of_ones_own_trains_an_ensembles_networks(build_ensemble, picture, write_rows):
    kind = registry.get_model_class("ensemble")
    model = kind(lambda: as_if_trained(build_ensemble())).train()
    assert model(stock_batch(model, picture, write_rows)).keys() == {
        "loss",
        "blip_decoder",
        "smolvlm_decoder",
    }
    with pytest.raises(InputError, match="hybrid_runner"):
        (new := kind(build_ensemble))(stock_batch(new, picture, write_rows))


class Announcing:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint ran code",)


def test_a_checkpoint_file_never_runs_code(model, tmp_path):
    torch.save({"model": model.state_dict(), "config": Announcing()}, tmp_path / "checkpoint_0.pth")
    with pytest.raises(InputError, match="not a plain file of weights"):
        model.load_checkpoint(tmp_path / "checkpoint_0.pth")


def test_a_state_dict_must_have_this_models_answers_and_tensors(model, tiny_defaults):
    with pytest.raises(InputError, match="other answers"):
        build(answers=["cat"]).load_state_dict(model.state_dict())
    lacking = {name: tensor for name, tensor in model.state_dict().items() if ".afv." not in name}
    with pytest.raises(InputError, match="lacks tensor afv"):
        model.load_state_dict(lacking)


def test_a_model_with_no_answer_list_trains_only_if_it_has_a_decoder(tiny_defaults, picture, write_rows):
    model = build()
    assert model(stock_batch(model, picture, write_rows))["loss"].requires_grad
    model = build("tcf", region_width=32)
    with pytest.raises(InputError, match="no answer list"):
        model(stock_batch(model, picture, write_rows))


@pytest.mark.parametrize(
    ("changes", "options", "expected"),
    [
        ({"image": torch.zeros(1, 3, 384, 384)}, {}, r"\[N, 3, 32, 32\]"),
        ({"image": torch.zeros(3, 32, 32)}, {}, r"\[N, 3, 32, 32\]"),
        ({"text_input": []}, {}, "0 questions"),
        ({}, {"answer_list": "red"}, "list of strings"),
        ({}, {"answer_list": []}, "empty"),
        ({}, {"answers_list": ["red"]}, "did you mean 'answer_list'"),
        ({}, {"prompt": "Question: {} Answer:"}, "not supported"),
    ],
)
def test_a_bad_request(model, changes, options, expected):
    with pytest.raises(InputError, match=expected):
        model.predict_answers({"image": torch.zeros(1, 3, 32, 32), "text_input": "Why?"} | changes, **options)


def test_a_checkpoint_must_be_this_architectures_model_folder(model, tcf_run, tmp_path):
    torch.save({"model": {}}, tmp_path / "empty.pth")
    with pytest.raises(InputError, match="not a model folder"):
        model.load_checkpoint(tmp_path / "empty.pth")
    with pytest.raises(InputError, match="holds a tcf model"):
        model.load_checkpoint(tcf_run)


@pytest.mark.parametrize("name", ["hybrid_image", "hybrid_detector_image", "hybrid_tiled_image"])
def test_image_processors_turn_upright_and_never_augment(name, picture, tmp_path):
    process = pickle.loads(pickle.dumps(registry.get_processor_class(name).from_config()))
    exif = Image.Exif()
    exif[0x0112] = 2  # mirrored
    with Image.open(picture) as image:
        ImageOps.mirror(image).save(tmp_path / "mirrored.png", exif=exif)
    assert process(tmp_path / "mirrored.png").equal(process(picture))


def test_the_question_processor_keeps_punctuation():
    process = pickle.loads(pickle.dumps(registry.get_processor_class("hybrid_question").from_config()))
    assert process(" Is it 7:00,\nor 2.5? ") == "Is it 7:00, or 2.5?"
