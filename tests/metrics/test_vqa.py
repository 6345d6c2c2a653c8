import json
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.metrics.vqa import normalise, vqa_accuracy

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


DIFFERENCES = [
    (["yes"] * 10, "Yes!", 0, 100),
    (["none"] * 10, "none", 100, 0),
    (["none"] + ["cat"] * 9, "none", 30, 0),
    (["two"] * 2 + ["2"] * 2 + ["3"] * 6, "2", 100, 60),
    *((["a1"] * n + ["b1"] * (10 - n), "a1", min(100, 30 * n), min(100, 30 * n)) for n in range(6)),
]


@pytest.fixture(scope="module")
def tools():
    return pytest.importorskip("lavis.common.vqa_tools.vqa_eval").VQAEval()


def by_our_plugin(pairs):
    from lavis_hybridprompt.plugin.evaluator import lavis_accuracy

    records = [Record(n, "/a.jpg", "What?", tuple(known)) for n, (_, known) in enumerate(pairs)]
    return lavis_accuracy(records, [prediction for prediction, _ in pairs])


def by_untouched_lavis(pairs, folder):
    from lavis.common.vqa_tools.vqa import VQA
    from lavis.common.vqa_tools.vqa_eval import VQAEval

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


def by_the_official_rule(tools, prediction, references):
    prediction, *references = (
        t.replace("\n", " ").replace("\t", " ").strip() for t in (prediction, *references)
    )
    if len(set(references)) > 1:
        prediction, *references = (
            tools.processDigitArticle(tools.processPunctuation(text)) for text in (prediction, *references)
        )
    return fmean(min(1, (references[:n] + references[n + 1 :]).count(prediction) / 3) for n in range(10))


@pytest.mark.parametrize(("references", "prediction", "official", "lavis"), DIFFERENCES)
def test_the_official_scores(references, prediction, official, lavis):
    assert 100 * vqa_accuracy(prediction, references) == pytest.approx(official)


@pytest.mark.usefixtures("tools")
def test_where_lavis_differs_and_agrees():
    for references, prediction, _, lavis in DIFFERENCES:
        assert by_our_plugin([(prediction, references)]) == pytest.approx(lavis)
    assert by_our_plugin([("yes", ["yes"] * 10), (None, ["no"] * 10)]) == 50
    assert by_our_plugin([(None, ["no"] * 10)]) == 0


def test_every_official_word_rule_is_ours(tools):
    known = {*tools.contractions, *tools.contractions.values(), *tools.manualMap, *tools.articles}
    for word in known | {word.replace("'", "") for word in known} | {"." * 40}:
        assert normalise(word) == tools.processDigitArticle(tools.processPunctuation(word))


@settings(SEEDED, max_examples=500)
@given(st.text(";/[]\"{}()=+\\_-><@`,?!.':  12aA", max_size=10))
def test_punctuation_goes_as_in_the_official_script(tools, text):
    assert normalise(text) == tools.processDigitArticle(tools.processPunctuation(text))


@SEEDED
@given(cases)
def test_both_figures_match_their_references(tools, tmp_path_factory, pairs):
    for pair in pairs:
        assert vqa_accuracy(*pair) == pytest.approx(by_the_official_rule(tools, *pair))
    assert by_our_plugin(pairs) == pytest.approx(by_untouched_lavis(pairs, tmp_path_factory.getbasetemp()))


def test_both_figures_on_real_answers(tools, real_data, tmp_path):
    records = read_records(real_data / "vqav2/train.json") + read_records(real_data / "vqav2/val.json")
    pairs = [(record.answers[place], record.answers) for record in records for place in (0, 5)]
    for pair in pairs:
        assert vqa_accuracy(*pair) == pytest.approx(by_the_official_rule(tools, *pair))
    assert by_our_plugin(pairs) == pytest.approx(by_untouched_lavis(pairs, tmp_path))
