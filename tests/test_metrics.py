import json
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lavis.common.vqa_tools.vqa import VQA
from lavis.common.vqa_tools.vqa_eval import VQAEval

from lavis_hybridprompt.config import HybridPromptSettings, TCFSettings
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import score

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
SPELLINGS = [
    "yes",
    "Yes!",
    " yes",
    "two",
    "2",
    "none",
    "0",
    "a dog",
    "dog",
    "t-shirt",
    "t\tshirt",
    "1,000",
    "dont",
]
answers = st.sampled_from(SPELLINGS) | st.text(min_size=1, max_size=4)
ten_answers = st.lists(answers, min_size=1, max_size=3).flatmap(
    lambda few: st.lists(st.sampled_from(few), min_size=10, max_size=10)
)
cases = st.lists(
    ten_answers.flatmap(lambda ten: st.tuples(st.sampled_from(ten) | answers, st.just(ten))), min_size=1
)


def scored(pairs, model=None, image="/{}.jpg"):
    records = [
        Record(n, image.format(n), "What?", tuple(known), row=n) for n, (_, known) in enumerate(pairs, 1)
    ]
    return score(records, [prediction for prediction, _ in pairs], model)


def by_untouched_lavis(pairs, folder):
    header = dict.fromkeys(["info", "task_type", "data_type", "data_subtype", "license"], "")
    ids = [
        {"question_id": n, "image_id": n, "question_type": "", "answer_type": ""} for n in range(len(pairs))
    ]
    annotations = [
        row | {"answers": [{"answer": answer, "answer_id": n} for n, answer in enumerate(known)]}
        for row, (_, known) in zip(ids, pairs, strict=True)
    ]
    files = {
        folder / "a.json": {"annotations": annotations},
        folder / "q.json": header | {"questions": ids},
        folder / "r.json": [{"question_id": n, "answer": answer} for n, (answer, _) in enumerate(pairs)],
    }
    for path, content in files.items():
        path.write_text(json.dumps(content))
    vqa = VQA(folder / "a.json", folder / "q.json")
    evaluator = VQAEval(vqa, vqa.loadRes(folder / "r.json", folder / "q.json"), n=10)
    evaluator.evaluate()
    return evaluator.accuracy["overall"]


def by_the_official_rule(prediction, references):
    tools = VQAEval()
    prediction, *references = (
        t.replace("\n", " ").replace("\t", " ").strip() for t in (prediction, *references)
    )
    if len(set(references)) > 1:
        prediction, *references = (
            tools.processDigitArticle(tools.processPunctuation(text)) for text in (prediction, *references)
        )
    return fmean(min(1, (references[:n] + references[n + 1 :]).count(prediction) / 3) for n in range(10))


@pytest.mark.parametrize(
    ("references", "prediction", "official", "lavis"),
    [
        (["yes"] * 10, "Yes!", 0, 100),
        (["none"] * 10, "none", 100, 0),
        (["none"] + ["cat"] * 9, "none", 30, 0),
        (["two"] * 2 + ["2"] * 2 + ["3"] * 6, "2", 100, 60),
        *((["a1"] * n + ["b1"] * (10 - n), "a1", min(100, 30 * n), min(100, 30 * n)) for n in range(6)),
    ],
)
def test_where_the_two_scorers_differ_and_agree(references, prediction, official, lavis):
    report = scored([(prediction, references)]).report
    assert report["metric"] == "vqa_accuracy"
    assert (report["accuracy"], report["lavis_accuracy"]) == pytest.approx((official, lavis))


@SEEDED
@given(cases)
def test_both_figures_match_their_references(tmp_path_factory, pairs):
    result = scored(pairs)
    assert result.scores == pytest.approx([by_the_official_rule(*pair) for pair in pairs])
    expected = by_untouched_lavis(pairs, tmp_path_factory.getbasetemp())
    assert result.report["lavis_accuracy"] == pytest.approx(expected)


def test_lavis_accuracy_on_real_answers(real_data, tmp_path):
    records = read_records(real_data / "vqav2/train.json") + read_records(real_data / "vqav2/val.json")
    pairs = [(record.answers[place], record.answers) for record in records for place in (0, 5)]
    assert scored(pairs).report["lavis_accuracy"] == pytest.approx(by_untouched_lavis(pairs, tmp_path))


@SEEDED
@given(cases)
def test_order_is_irrelevant_and_groups_add_up(pairs):
    report, backwards = scored(pairs).report, scored([(p, known[::-1]) for p, known in pairs[::-1]]).report
    assert backwards["accuracy"] == pytest.approx(report["accuracy"])
    for name, counts in report["counts"].items():
        total = sum(report[name][group] * count for group, count in counts.items())
        assert total / len(pairs) == pytest.approx(report["accuracy"])


@SEEDED
@given(st.lists(answers, min_size=1, max_size=9))
def test_with_few_answers_any_of_them_is_right(references):
    report = scored([(answer, references) for answer in references]).report
    assert (report["metric"], report["accuracy"]) == ("exact_match", 100)
    assert "lavis_accuracy" not in report


@pytest.mark.parametrize(
    "pair", ["Yes|yes!", "two|2", "a dog|Dog.", "t-shirt|T shirt", "1,000|1000", "A|a.", "STRASSE|straße"]
)
def test_exact_match_ignores_spelling(pair):
    prediction, reference = pair.split("|")
    assert scored([(prediction, [reference])]).scores == [1]


@pytest.mark.parametrize("pair", ["2.5|25", "7:00|700", "-5|5", "B+|B-", "<2 cm|>2 cm", "A|the", "|a", "?|!"])
def test_exact_match_keeps_meaning(pair):
    prediction, reference = pair.split("|")
    assert scored([(prediction, [reference])]).scores == [0]


def test_rows_that_cannot_be_scored_are_named():
    with pytest.raises(InputError, match="row 3: 2 answers, where most rows have ten"):
        scored([("a", ["a"] * 10), ("a", ["a"] * 10), ("a", ["a"] * 2)])
    with pytest.raises(InputError, match="row 2: there is no answer"):
        scored([("a", ["a"]), ("a", [])])


@pytest.mark.parametrize(
    ("model", "split", "seen"),
    [
        (HybridPromptSettings(), "val2014", True),
        (HybridPromptSettings(weights="/a/local/copy"), "train2014", True),
        (HybridPromptSettings(), "test2015", False),
        (TCFSettings(), "val2014", False),
        (None, "val2014", False),
    ],
)
def test_what_blip_was_trained_on_is_labelled(model, split, seen):
    report = scored([("yes", ["yes"] * 10)], model, f"/COCO_{split}_{{:012d}}.jpg").report
    assert report.get("seen", False) == ("note" in report) == seen
