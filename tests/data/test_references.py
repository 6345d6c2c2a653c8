import csv
import json
import pprint

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError


@pytest.fixture(params=["csv", "json", "rows"])
def answers_of(request, tmp_path):
    """The same text must mean the same in every container."""

    def answers_of(text, column="answer"):
        row = {"image": "a.png", "question": "What?", column: text}
        path = tmp_path / f"q.{request.param}"
        with path.open("w", newline="", encoding="utf-8") as file:
            if request.param == "csv":
                csv.writer(file).writerows([row, row.values()])
            else:
                json.dump([row], file)
        return read_records([row] if request.param == "rows" else path)[0].answers

    return answers_of


def record_of(answer, column="answer"):
    return read_records([{"image": "a.png", "question": "What?", column: answer}])[0]


@pytest.mark.parametrize(
    "text",
    [
        '["oak", "pine tree"]',
        " ['oak', 'pine tree'] ",
        "['oak','pine tree',]",
        "['oak' 'pine tree']",
        "['oak'\n 'pine tree']",
        "[u'oak', u'pine tree']",
        "[np.str_('oak'), np.str_('pine tree')]",
        "array(['oak', 'pine tree'], dtype=object)",
        "array(['oak', 'pine tree'], dtype='<U9')",
        "('oak', 'pine tree')",
        "{'oak', 'pine tree'}",
        '{"oak","pine tree"}',
        'c("oak", "pine tree")',
        "[\u201coak\u201d, \u201cpine tree\u201d]",
        "[None, 'oak', nan, 'pine tree']",
        "[nan 'oak' 'pine tree']",
        "[{'answer': 'oak', 'answer_id': 1}, {'answer': 'pine tree', 'answer_id': 2}]",
        "[{'answer': 'oak', 'sure': True}\n {'answer': 'pine tree', 'sure': False}]",
        "[Row(answer='oak', n=1), Row(answer='pine tree', n=2)]",
        '{"answer": ["oak", "pine tree"]}',
        "{'text': array(['oak', 'pine tree'], dtype=object), 'answer_start': array([0, 4])}",
        json.dumps(json.dumps(["oak", "pine tree"])),
        json.dumps(["['oak', 'pine tree']"]),
    ],
)
def test_a_list_is_read_however_it_was_printed(answers_of, text):
    assert answers_of(text) == ("oak", "pine tree")


@pytest.mark.parametrize(
    "text",
    [
        "[7.5, 20.25]",
        "[1998, 2003]",
        "[5, 5]",
        "[0, 0, 64, 64]",
        "[[1, 2], [3, 4]]",
        "[Chile, Peru]",
        "[17]",
        "[sic]",
        "(3, 4)",
        "(b) left",
        '("Exit") sign',
        "{1, 2}",
        "c(x)",
        "[5' 10\"]",
    ],
)
def test_a_bracketed_value_stays_one_answer(answers_of, text):
    assert answers_of(text) == (text,)


@pytest.mark.parametrize("text", ["[2, 2, 3]", "[2 2 3]"])
def test_bare_values_that_mostly_agree_are_votes(answers_of, text):
    assert answers_of(text) == ("2", "2", "3")
    assert answers_of("[yes, no, yes]") == ("yes", "no", "yes")
    assert answers_of("[4]", "answers") == ("4",)


@pytest.mark.parametrize("text", ["[]", "[ ]", "{}", "[None]", "['']"])
def test_an_empty_list_is_no_answer(answers_of, text):
    assert answers_of(text) == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("['oak', 'pi", "cannot read the answers"),
        ("['oak', 'elm', ...]", "cannot read the answers"),
        ("['oak' ... 'elm']", "cannot read the answers"),
        ("[{answer=oak}]", "cannot read the answers"),
        ("['a', __import__('os').getcwd()]", "cannot read the answers"),
        ("{'name': 'oak'}", 'needs the key "answer"'),
        ("{'x': 0.2, 'y': 0.5}", 'needs the key "answer"'),
        ("{'total': 12.5}", "weights run from 0 to 1"),
        ("[['a', 'b'], ['c']]", "must be text"),
        pytest.param(str(["a"] * 1001), "1,001 answers", id="many"),
    ],
)
def test_other_structures_are_refused_by_name(answers_of, text, cause):
    with pytest.raises(InputError, match=f"row .*{cause}"):
        answers_of(text)


def test_what_could_be_one_answer_or_several_is_refused_with_a_remedy_that_works():
    for answer, column in [([1998, 2003], "answer"), ("[1998, 2003]", "answers"), ("[a, b]", "answers")]:
        with pytest.raises(InputError, match="one answer or several"):
            record_of(answer, column)
    assert record_of('["[1, 2]"]', "answers").answers == ("[1, 2]",)
    assert record_of('["1", "2"]').answers == record_of([1, 2], "answers").answers == ("1", "2")


@pytest.mark.parametrize(
    "answer",
    [
        {"elm": 0.3, "oak": 1, "ash": 0, "fir": None},
        "{'elm': 0.3, 'oak': 1.0}",
        [["elm", 0.3], ["oak", 1]],
        [{"answer": "elm", "score": 0.3}, {"answer": "oak", "score": 1}],
        {"ids": ["elm", "oak"], "weights": np.array([0.3, 1], np.float32)},
    ],
)
def test_weights_are_kept_and_also_become_repeats(answer):
    record = record_of(answer)
    assert record.weights == (("oak", 1), ("elm", 0.3))
    assert record.answers == ("oak", "oak", "oak", "elm")


def test_counts_of_ten_annotators_become_their_answers():
    record = record_of({"oak": 8, "elm": 2})
    assert (record.answers, record.weights) == (("oak",) * 8 + ("elm",) * 2, ())


words = st.text(alphabet="ab1 ,'\"\\\né", min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None)
@given(st.lists(words, min_size=1, max_size=12))
def test_whatever_python_prints_reads_back(answers):
    array = np.array(answers, dtype=object)
    for text in (str(answers), str(tuple(answers)), pprint.pformat(answers), str(array), repr(array)):
        assert list(record_of(text).answers) == answers


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"[]{}(),: '\"\\-1a", "'a'", "array(", "None", "b'", "1e999"]), max_size=12))
def test_no_text_crashes_the_reader(parts):
    try:
        assert all(isinstance(answer, str) and answer for answer in record_of("".join(parts)).answers)
    except InputError as error:
        assert "row 1" in str(error)
