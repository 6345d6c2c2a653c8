"""The questions that every contestant gets."""

import os
from collections import defaultdict
from pathlib import Path

from lavis_hybridprompt.data.answers import collect_answers, read_answer_list
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.sample import draw_sample
from lavis_hybridprompt.files import write_json

PER_IMAGE = 5
IMAGES = {"warm_up": 1, "five": 12, "one": 16, "train": 16, "val": 1}


def write_workloads(folder: Path, data: Path | None, answers: Path | None) -> tuple[str, str]:
    """Write a file for each workload, on images of its own. Returns one image and question."""
    if data is None and (real := os.environ.get("HYBRIDPROMPT_DATA")):
        data, answers = Path(real, "daquar/val.json"), answers or Path(real, "vqav2_text/answer_list.json")
    records = read_records(data or draw_sample() / "train.json", need_answers=True)
    by_image = defaultdict(list)
    for record in records:
        by_image[record.image].append(
            {"image": record.image, "question": record.question, "answer": record.answers}
        )
    groups = [rows[:PER_IMAGE] for rows in by_image.values() if len(rows) >= PER_IMAGE]
    if len(groups) < sum(IMAGES.values()):
        raise SystemExit(
            f"The benchmark needs {sum(IMAGES.values())} images with {PER_IMAGE} questions each."
        )
    for name, count in IMAGES.items():
        taken = [groups.pop()[: 1 if name == "one" else PER_IMAGE] for _ in range(count)]
        write_json(folder / f"{name}.json", [row for rows in taken for row in rows])
    write_json(
        folder / "answers.json", read_answer_list(answers) if answers else collect_answers(records, 3129)
    )
    return records[0].image, records[0].question
