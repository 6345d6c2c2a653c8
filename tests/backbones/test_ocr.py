import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import LINES, page
from PIL import Image

from lavis_hybridprompt.backbones.ocr import Page, TextReader
from lavis_hybridprompt.backbones.text_boxes import find_boxes
from lavis_hybridprompt.config import OCR_WEIGHTS
from lavis_hybridprompt.data.images import load_image
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def reader(ocr_weights):
    return TextReader(*ocr_weights.values())


def read(reader, image):
    return list(reader.lines(Page()(image)))


@pytest.mark.parametrize(
    "image",
    [
        page(),
        page(letters=12),
        page(letters=120),
        page(paper="navy", ink="yellow"),
        *(
            page().rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
            for angle in (-20, 8)
        ),
    ],
    ids=["plain", "small", "larger than the limit", "coloured", "turned right", "turned left"],
)
def test_lines_come_in_reading_order_with_each_value_beside_its_label(reader, image):
    assert read(reader, image) == LINES


@pytest.mark.parametrize("size", [(1, 1), (200, 150), (1, 5000), (5000, 1)])
def test_a_blank_image_of_any_shape_has_no_text(reader, size):
    assert read(reader, Image.new("RGB", size, "grey")) == []


def test_most_answers_about_real_receipts_are_in_their_text(reader, real_data):
    rows = read_records(real_data / "sroie" / "train.json")[:30]
    texts = {
        image: " ".join(read(reader, load_image(image))).upper() for image in {row.image for row in rows}
    }
    assert sum(row.answers[0] in texts[row.image] for row in rows) >= 22


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-1.2, 1.2), st.integers(40, 120), st.sampled_from([6, 8, 10]))
def test_a_bar_gives_one_box_with_its_centre_and_slope(slope, length, height):
    y, x = np.mgrid[-90:110, -100:100] + 0.5
    along, across = x * np.cos(slope) + y * np.sin(slope), y * np.cos(slope) - x * np.sin(slope)
    (box,) = find_boxes(((abs(along) < length / 2) & (abs(across) < height / 2)).astype(float))
    assert (box.x, box.y) == pytest.approx((100, 90), abs=0.5) and box.slope == pytest.approx(slope, abs=0.03)
    assert length < box.length < length + 2 * height and 2 * height < box.height < 3 * height


def test_specks_and_faint_patches_are_not_text():
    chances = np.zeros((60, 60))
    chances[2:4, 2:4], chances[10, 5:50], chances[30:40, 5:50] = 1, 1, 0.3
    assert find_boxes(chances) == []


def test_a_reader_can_be_pickled(reader):
    assert read(pickle.loads(pickle.dumps(reader)), page()) == LINES


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("inference.onnx", "<html>Not found</html>", "inference.onnx is damaged"),
        ("inference.onnx", None, "holds no inference.onnx"),
        ("inference.yml", None, "inference.yml is missing"),
        ("inference.yml", "PostProcess: {character_dict: [a, b]}", "not a recognizer of the characters"),
        ("inference.yml", "!!python/name:os.getcwd ''", "does not list"),
    ],
)
def test_wrong_files_are_named(ocr_weights, tmp_path, file, content, cause):
    folder = shutil.copytree(ocr_weights["ocr_recognizer"], tmp_path / "recognizer")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(InputError, match=cause):
        TextReader(ocr_weights["ocr_detector"], str(folder))


def test_swapped_models_are_refused(ocr_weights):
    with pytest.raises(InputError, match="is not a PP-OCR text detector"):
        TextReader(*reversed(ocr_weights.values()))


_READ_BY_DEFAULT = """
import os, sys
sys.addaudithook(
    lambda event, args: event == "import" and args[0] == "onnxruntime" and os.environ["ORT_DISABLE_TELEMETRY"]
)
from pages import page
from lavis_hybridprompt.backbones.ocr import Page, TextReader
from lavis_hybridprompt.config import OCR_WEIGHTS
lines = TextReader(*OCR_WEIGHTS.values()).lines(Page()(page()))
print(*lines, os.environ["ORT_DISABLE_TELEMETRY"], sep="\\n")
"""


def test_the_default_names_open_from_the_hubs_cache_with_telemetry_off_from_the_start(ocr_weights, tmp_path):
    for key, source in OCR_WEIGHTS.items():
        name, commit = source.split("@")
        shutil.copytree(ocr_weights[key], tmp_path / f"models--{name.replace('/', '--')}/snapshots/{commit}")
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    path = os.pathsep.join([str(Path(__file__).parents[1] / "support"), os.environ.get("PYTHONPATH", "")])
    environment |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "-c", _READ_BY_DEFAULT], env=environment, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [*LINES, "1"], done.stderr


def test_a_file_of_ocrs_name_beside_other_weights_does_not_change_their_checksum(tiny_blip, tmp_path):
    folder = shutil.copytree(tiny_blip, tmp_path / "blip")
    stored = Checkpoint.find(str(folder)).source
    (folder / "inference.yml").write_text("batch: 8")
    assert Checkpoint.find(stored).source == stored
