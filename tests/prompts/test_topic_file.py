import pytest

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.prompts.topic_file import Topic, read_topics


def read(tmp_path, content):
    path = tmp_path / "topics.yaml"
    path.write_bytes(content)
    return read_topics(path)


def test_values_stay_as_typed(tmp_path):
    topics = read(
        tmp_path, b"no: [yes, no, 007, 7:00, None, null, 1.50]\nsize: {samples: [1], cues: [how big]}"
    )
    assert topics == {
        "no": Topic(answers=("yes", "no", "007", "7:00", "None", "null", "1.50")),
        "size": Topic(samples=("1",), cues=("how big",)),
    }


def test_tags_build_no_objects(tmp_path):
    assert read(tmp_path, b"a: !!python/object/apply:print [hello]") == {"a": Topic(answers=("hello",))}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected lines such as"),
        (b"- red", "expected lines such as"),
        (b"a: [red", "not a YAML file"),
        (b"a: [caf\xe9]", "not a YAML file in UTF-8"),
        (b"a: [x]\nb: red", "line 2: expected a list"),
        (b"a: [x]\na: [y]", "line 2: 'a' appears twice"),
        (b"a: [[x]]", "line 1: expected a word"),
        (b"a: ['']", "line 1: expected a word"),
        (b"a:\n  anwsers: [x]", "line 2: unknown key 'anwsers'; did you mean 'answers'"),
        (b"a:\n  patterns:\n    - x\n    - (", r"line 4: '\(' is not a regular expression"),
    ],
)
def test_bad_files(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"topics\.yaml.*{message}"):
        read(tmp_path, content)


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_topics(tmp_path / "absent.yaml")
