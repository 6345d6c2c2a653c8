import os
import subprocess
import sys
from dataclasses import replace

import pytest
import skimage.data
import torch
from lavis.models import load_model, load_model_and_preprocess, model_zoo
from PIL import Image
from small_models import TEXTS, as_if_trained, random_picture

from lavis_hybridprompt import InputError, load
from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.backbones.images import Preprocessing
from lavis_hybridprompt.plugin.models import HybridPromptModel
from lavis_hybridprompt.plugin.processors import restored_picture

pytest_plugins = ["user_fixtures"]

OURS = "lavis_hybridprompt"
ORDERS = [
    *(f"{OURS} {name}" for name in ("lavis", "lavis.models", "lavis.runners", "lavis.common.config")),
    *(f"lavis.tasks {OURS}{name}" for name in ("", ".plugin.models", ".training.recipe", ".api.comparison")),
    *(f"{OURS}.{name}" for name in ("plugin.evaluator", "plugin.runner", "plugin.models")),
]
# Each order gets a fork in which only the dependencies of both packages are loaded already.
TRY_ORDERS = """
import importlib, os, sys, traceback
import lavis_hybridprompt.plugin

for name in [name for name in sys.modules if name.startswith("lavis")]:
    del sys.modules[name]
sys.meta_path = [finder for finder in sys.meta_path if "wrapt" not in type(finder).__module__]
for name in [name for name in sys.modules if name.startswith("wrapt")]:
    del sys.modules[name]
for order in sys.argv[1:]:
    if not os.fork():
        try:
            for name in order.split():
                importlib.import_module(name)
            registry = sys.modules["lavis"].registry
            assert registry.get_model_class("tcf") and registry.get_processor_class("hybrid_image")
            assert registry.get_task_class("hybrid_vqa") and registry.get_runner_class("hybrid_runner")
            assert "hybrid_prompt" in str(sys.modules["lavis.models"].model_zoo)
            print(order, flush=True)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_registration_in_any_import_order():
    done = subprocess.run(
        [sys.executable, "-c", TRY_ORDERS, *ORDERS], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ORDERS, done.stderr


def test_the_zoo_lists_ours_beside_its_own():
    entries = dict(model_zoo)
    assert (entries["hybrid_prompt"], entries["tcf"]) == (["base", "smolvlm"], ["base"])
    assert "vqav2" in entries["blip_vqa"]
    with pytest.raises(InputError, match="did you mean 'base'"):
        load_model("hybrid_prompt", "bsae")


@pytest.mark.parametrize(
    ("arch", "run"), [("hybrid_prompt", "blip_run"), ("hybrid_prompt", "ensemble_run"), ("tcf", "tcf_run")]
)
def test_a_checkpoint_answers_from_an_image_as_ask_does(arch, run, request, tiny_defaults, picture):
    folder, questions = request.getfixturevalue(run) / "best", ["What color is it?", "Is the square red?"]
    model = load_model(arch, "base", is_eval=True, checkpoint=str(folder))
    assert not any(module.training for module in model.modules())
    answers = model.predict_answers({"image": model.vis_processor(picture)[None], "text_input": questions})
    assert answers == [best.answer for (best,) in load(folder).ask(picture, questions)]


def test_loading_a_checkpoint_builds_one_model(blip_run, monkeypatch):
    built, build = [], Ensemble.__init__
    monkeypatch.setattr(Ensemble, "__init__", lambda *arguments: built.append(build(*arguments)))
    model = load_model("hybrid_prompt", "base", checkpoint=str(blip_run))
    assert len(built) == 1 and model.core.training


@pytest.mark.parametrize("size", [(40, 40), (200, 30), (30, 200), (9, 5)])
@pytest.mark.parametrize("ocr", [False, True])
def test_one_tensor_of_a_fixed_shape_holds_each_experts_pixels(build_ensemble, size, ocr, request):
    reading = {"ocr": True, **request.getfixturevalue("ocr_weights")} if ocr else {}
    core = as_if_trained(build_ensemble(tiles=3, **reading))
    model = HybridPromptModel(lambda: core)
    image = random_picture(0).image.resize(size)
    sheet = model.vis_processor(image)
    assert sheet.shape == model.vis_processor.shape and len(core.encoders) == 2
    for encoder in core.encoders:
        restored, direct = (
            model.vis_processor.picture(sheet).prepare(encoder),
            Picture(image).prepare(encoder),
        )
        assert len(restored) == len(direct) == len(encoder.views) and all(map(torch.equal, restored, direct))
    expected = core.eval().best(Batch.of([Picture(image)] * len(TEXTS), TEXTS))
    assert model.predict_answers({"image": sheet[None], "text_input": TEXTS}) == expected


def test_the_zoos_processor_serves_a_trained_default_model(ensemble_run, tiny_defaults, picture):
    _, images, _ = load_model_and_preprocess("hybrid_prompt", "base")
    model = load_model("hybrid_prompt", "base", is_eval=True, checkpoint=str(ensemble_run))
    pixels = images["eval"](picture)
    resized = restored_picture(pixels).image
    assert Preprocessing(384)(resized).equal(pixels)
    expected = [best.answer for (best,) in load(ensemble_run).ask(resized, list(TEXTS))]
    assert model.predict_answers({"image": pixels[None], "text_input": TEXTS}) == expected


def test_smolvlm_answers_as_ask_does(tiny_defaults, picture):
    model, images, _ = load_model_and_preprocess("hybrid_prompt", "smolvlm", is_eval=True)
    assert images["eval"].parts == (replace(model.vis_processor.parts[0], size=512),)
    samples = {"image": torch.stack([model.vis_processor(picture)] * 3), "text_input": TEXTS}
    assert model.predict_answers(samples) == [a.answer for (a,) in load("smolvlm").ask(picture, list(TEXTS))]


def test_tcf_with_no_trained_head_never_answers(tiny_defaults, picture):
    model, images, _ = load_model_and_preprocess("tcf", "base", is_eval=True)
    assert images["train"](picture).equal(model.vis_processor(picture))
    with pytest.raises(InputError, match="no trained answer head"):
        model.predict_answers({"image": images["eval"](picture)[None], "text_input": ["Why?"]})


def test_the_real_base_model_knows_a_cat():
    model, images, texts = load_model_and_preprocess("hybrid_prompt", "base", is_eval=True)
    image = images["eval"](Image.fromarray(skimage.data.chelsea()))[None]
    questions = [texts["eval"]("What animal is this?"), texts["eval"]("Is this a dog?")]
    assert model.predict_answers({"image": image, "text_input": questions}) == ["cat", "no"]
