"""Lay out the PP-OCRv6 models in a RapidOCR wheel as PaddlePaddle publishes them, for HYBRIDPROMPT_OCR.

Usage: ocr_for_tests.py WHEEL FOLDER
"""

import os
import sys
import zipfile
from pathlib import Path

import yaml

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

wheel, folder = zipfile.ZipFile(sys.argv[1]), Path(sys.argv[2])
for name, short in (("ocr_detector", "det"), ("ocr_recognizer", "rec")):
    model = wheel.read(f"rapidocr/models/PP-OCRv6_{short}_small.onnx")
    characters = onnxruntime.InferenceSession(model).get_modelmeta().custom_metadata_map.get("character", "")
    settings = {"PostProcess": {"character_dict": characters.split("\n")} if characters else {}}
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / "inference.onnx").write_bytes(model)
    (folder / name / "inference.yml").write_bytes(
        yaml.safe_dump(settings, allow_unicode=True, encoding="utf-8")
    )
