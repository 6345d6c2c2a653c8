import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.answers import (
    answer_key,
    collect_answers,
    majority_answer,
    reachable_share,
    read_answer_list,
)
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError


def records(*answers):
    return [Record(n, "/a.jpg", "What?", tuple(row)) for n, row in enumerate(answers)]


def test_the_key_folds_only_case_and_spacing():
    assert answer_key("  The\tT-Shirt,  7:00! ") == "the t-shirt, 7:00!"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '["cat", 2, "table, chair"]'),
        ("a.json", '{"2": "table, chair", "0": "cat", "1": "2"}'),
        ("a.json", '{"2": 1, "cat": 0, "table, chair": 2}'),
        ("a.txt", "\ufeffcat\r\n\r\n2 \r\ntable, chair"),
    ],
)
def test_answer_list_forms(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_answer_list(tmp_path / name) == ["cat", "2", "table, chair"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"0": "a", "2": "b"}', "no answer has id 1"),
        ("a.json", '{"a": 0, "b": 0}', "id 0 is given to both 'a' and 'b'"),
        ("a.json", '{"a": 0, "a": 1}', "'a' repeats 'a'"),
        ("a.json", '{"answers": ["a"]}', "a map must be"),
        ("a.json", '["a", null]', "entry 2: the answer is null"),
        ("a.txt", "cat\ndog\nCat\n", "'Cat' repeats 'cat'"),
        ("a.txt", '["a", "b"]', "looks like JSON"),
        ("a.txt", "\n", "no answers"),
        ("a.csv", "answer\ncat\n", "one answer a line"),
    ],
)
def test_bad_answer_lists(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_answer_list(tmp_path / name)


def test_the_empty_answer_keeps_its_place(tmp_path):
    (tmp_path / "a.json").write_text('["a", "", "b"]')
    assert read_answer_list(tmp_path / "a.json") == ["a", "", "b"]


def test_the_vqa_v2_list_is_unchanged(real_data):
    path = real_data / "vqav2_text/answer_list.json"
    assert read_answer_list(path) == json.loads(path.read_text())


def test_the_majority_counts_spellings_together_and_ties_go_to_the_first():
    split, tied = records(["no", "no", "Yes", "yes", "yes"], ["b", "a"])
    assert (majority_answer(split), majority_answer(tied)) == ("yes", "b")


def test_majority_answers_are_collected_first():
    rows = records(["dog", "dog", "puppy"], ["Yes"], ["yes"], ["Yes"], ["cat"], [])
    assert collect_answers(rows, 10) == ["Yes", "cat", "dog", "puppy"]
    assert collect_answers(rows, 1) == ["Yes"]


def test_reachable_share():
    assert reachable_share(records(["Cat"], ["a", "dog"], ["bird"], []), ["cat", "DOG"]) == 0.5


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("aAb", min_size=1, max_size=2), min_size=1, max_size=5), min_size=1))
def test_the_collected_list_is_distinct_reaches_every_row_and_ignores_row_order(answers):
    rows = records(*answers)
    collected = collect_answers(rows, 100)
    assert len(set(map(answer_key, collected))) == len(collected)
    assert reachable_share(rows, collected) == 1
    assert collect_answers(rows[::-1], 100) == collected
