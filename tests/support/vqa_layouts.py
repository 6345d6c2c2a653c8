"""The squares, laid out as the official VQA v2 download is, and as LAVIS's cache of five data sets."""

import json
import shutil

from lavis_hybridprompt.training.stock_recipes import stock_build_info

LISTED = ["red", "green", "blue", "left", "right", "yes", "no"]


def _ten(answer):
    return [answer] * 9 + ["cat"]


def _official(rows, split):
    """The questions file and the annotations file, with the headers that LAVIS's scorer wants."""
    header = dict.fromkeys(("info", "task_type", "data_type", "license"), "") | {"data_subtype": split}
    questions, annotations = [], []
    for number, row in enumerate(rows):
        ids = {"question_id": 1000 + number, "image_id": number // 3 + 100 * len(split)}
        ten = [{"answer": answer, "answer_id": n} for n, answer in enumerate(_ten(row["answer"]))]
        questions.append(ids | {"question": row["question"]})
        annotations.append(ids | {"answer_type": "other", "question_type": "what", "answers": ten})
    return header | {"questions": questions}, header | {"annotations": annotations}


def _rows(squares):
    train, val = (json.loads((squares / f"{name}.json").read_text()) for name in ("train", "val"))
    return {"train": train[:9], "val": val[:9], "test": train[-6:], "more": train[9:15]}


def write_vqav2(squares, folder):
    for name, split in {"train": "train2014", "val": "val2014", "test": "test2015"}.items():
        rows = _rows(squares)[name]
        questions, annotations = _official(rows, split)
        (folder / split).mkdir(parents=True)
        for row, question in zip(rows, questions["questions"], strict=True):
            shutil.copy(
                squares / row["image"], folder / split / f"COCO_{split}_{question['image_id']:012d}.jpg"
            )
        (folder / f"v2_OpenEnded_mscoco_{split}_questions.json").write_text(json.dumps(questions))
        if name != "test":
            (folder / f"v2_mscoco_{split}_annotations.json").write_text(json.dumps(annotations))
    return folder


def write_lavis_cache(squares, root):
    rows = _rows(squares)

    def plain(split, **answer):
        return [
            {"image": row["image"], "question": row["question"], "question_id": 1000 + number}
            | {key: make(row["answer"]) for key, make in answer.items()}
            for number, row in enumerate(rows[split])
        ]

    def aokvqa(split):
        choices = {"choices": lambda answer: [answer, "a", "b", "c"]}
        known = {"correct_choice_idx": lambda _: 0, "direct_answers": lambda a: [a] * 2 + ["cat"] * 8}
        return plain(split, **choices, **({} if split == "test" else known))

    scored = [plain("val"), LISTED, *_official(rows["val"], "val2014")]
    files = {
        ("coco_vqa", "default"): {
            "train": [plain("train", answer=_ten), plain("val", answer=_ten)],
            "val": scored,
            "test": [plain("test"), LISTED],
        },
        ("ok_vqa", "default"): {"train": [plain("train", answer=_ten)], "test": scored},
        ("aok_vqa", "default"): {
            "train": [aokvqa("train")],
            **{split: [aokvqa(split), LISTED] for split in ("val", "test")},
        },
        ("gqa", "balanced_val"): {
            **{split: [plain(split, answer=str)] for split in ("train", "val")},
            "test": [plain("test")],
        },
        ("vg_vqa", "default"): {"train": [plain("more", answer=str)]},
    }
    for builder, splits in files.items():
        info = stock_build_info(*builder)
        shutil.copytree(squares / "images", root / info["images"]["storage"] / "images", dirs_exist_ok=True)
        for split, contents in splits.items():
            for name, content in zip(info["annotations"][split]["storage"], contents, strict=True):
                (root / name).parent.mkdir(exist_ok=True, parents=True)
                (root / name).write_text(json.dumps(content))
    return root
