import csv
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError

HEADER = "image,question,answer\n"
CSV = 'question_id,image,question,answer\n12,a.jpg,What is here?,"table, chair"\n007,x/b.jpg,Café?,None\n'
ROWS = [
    {"question_id": 12, "image": "a.jpg", "question": "What is here?", "answer": "table, chair"},
    {"question_id": "007", "image": "x/b.jpg", "question": "Café?", "answer": ["None"]},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def separated(mark):
    return CSV.replace(",", mark).replace(f'"table{mark} chair"', "table, chair")


def one_row(**changes):
    return json.dumps([{"image": "a.jpg", "question": "What?", **changes}])


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_records(tmp_path / name, **options)

    return read


SAME_ROWS = {
    "plain.csv": CSV,
    "tabs.tsv": separated("\t"),
    "semicolons.csv": "sep=;\n" + separated(";"),
    "bars.txt": separated("|"),
    "excel.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "title.csv": 'Export, "draft\n,,,\n\n' + CSV,
    "empty-rows.csv": CSV.replace("\n", "\n\n,,,\n"),
    "empty-column.csv": CSV.replace("\n", ",\n"),
    "header-case.csv": CSV.replace("question_id,image", "Question ID, IMAGE "),
    "repeated-header.csv": CSV + CSV.splitlines()[0],
    "backslash.csv": CSV.replace("/", "\\"),
    "no-break-space.csv": CSV.replace(" ", "\xa0"),
    "plain.json": json.dumps(ROWS),
    "bom.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"info": {"v": 1}, "data": ROWS, "licence": "CC0"}),
    "float-id.json": json.dumps(ROWS).replace("12", "12.0"),
    "lines.json": LINES,
    "plain.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "list.jsonl": json.dumps(ROWS),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_way_of_saving_gives_the_same_rows(read, tmp_path, name):
    assert [(r.question_id, r.image, r.question, r.answers) for r in read(name, SAME_ROWS[name])] == [
        (12, str(tmp_path / "a.jpg"), "What is here?", ("table, chair",)),
        ("007", str(tmp_path / "x/b.jpg"), "Café?", ("None",)),
    ]


FAULTS = {
    "latin.csv": (CSV.encode("cp1252"), "not UTF-8"),
    "utf16.json": (json.dumps(ROWS).encode("utf-16"), "not UTF-8"),
    "nul.csv": (CSV.encode("utf-16-le").replace(b"\xe9", b"e"), "UTF-8"),
    "sheet.xlsx": ("PK", "CSV UTF-8"),
    "empty.csv": ("", "no rows"),
    "header.csv": (HEADER, "no rows"),
    "empty.json": ("[]", "no rows"),
    "long.csv": ("Title\n\n" + HEADER + "a.jpg,What, then?,yes\n", "row 4: 4 cells under 3"),
    "short.csv": (HEADER + "a.jpg,What?\n", "row 2: 2 cells under 3"),
    "quote.csv": (HEADER + 'a.jpg,"What?,yes\nb.jpg,Why?,no\n', "row 2: an unclosed or stray quote"),
    "twice.csv": ("image,question,Question\na,b,c\n", "2 columns are named 'question'"),
    "twice.json": ('[{"image": "a", "question": "b", "question": "c"}]', "2 columns are named 'question'"),
    "ids.csv": (CSV.replace("007", "12"), "row 3: question_id 12 is also on row 2"),
    "ids.json": (json.dumps(ROWS).replace('"007"', '"12"'), "row 2: question_id '12' is also on row 1"),
    "column.csv": ("file;text\na;b\n", "no 'image' column; the columns are 'file', 'text'.*--column image="),
    "blank.csv": (HEADER + "a.jpg, ,yes\n", "row 2: the question is empty"),
    "array.csv": (HEADER + "a.jpg,What?,['a' 'b\n", "row 2: cannot read the answers"),
    "cut.json": (json.dumps(ROWS, indent=1)[:-2], "line 15: not valid JSON.*end of the file"),
    "extra.json": (one_row() + "[]", "text after the end"),
    "both.json": ('{"questions": [], "annotations": []}', "both 'questions' and 'annotations'"),
    "scalar.json": ("[1]", "row 1: a row must be an object"),
    "broken.jsonl": (LINES + "\n{\n", "row 4: not valid JSON"),
    "object.json": (one_row(question={"a": 1}), "the question must be text"),
    "nested.json": (one_row(answer=[["a"]]), "the answer must be text"),
    "surrogate.json": (one_row(question="\ud83d"), "half of a Unicode pair"),
    "url.json": (one_row(image="https://example.invalid/a.jpg"), "is a URL"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "deep-image.json": (one_row(image="x").replace('"x"', "[" * 700 + "]" * 700), "nested too deeply"),
    "escapes.json": (one_row(answer="['" + "\\'" * 200_000), "cannot read the answers"),
    "question.json": (one_row(question="a" * 20_001), "the limit is 20,000"),
    "answers.json": (one_row(answer=["a"] * 1001), "1,001 answers"),
    "huge.json": (one_row(notes="a" * 9_000_000), "limit of 1,000,000"),
    "large.json": (one_row(notes="a" * 1_000_000), "limit of 1,000,000"),
    "huge.csv": (HEADER + "a" * 2_000_000, "line 2: longer than the limit"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_name_the_file_and_the_cause(read, name):
    content, message = FAULTS[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read_records(tmp_path / "gone.csv")


@pytest.mark.parametrize("text", ["None", "N/A", "007", "7:00", "1.50", "TRUE", "[unreadable]", "a|b; c"])
def test_a_cell_is_one_answer_as_typed(read, text):
    assert read("q.csv", f"{HEADER}a.jpg,What?,{text}\n")[0].answers == (text,)


@pytest.mark.parametrize("cell", ['"[""a, b"", ""c""]"', "\"['a, b', 'c']\""])
def test_a_cell_may_hold_a_list(read, cell):
    assert read("q.csv", f"{HEADER}a.jpg,What?,{cell}\n")[0].answers == ("a, b", "c")


def test_json_numbers_and_booleans_become_their_text(read):
    content = '[{"image": "a", "question": "b", "answer": [0, 1, true, false, 2.50, null, NaN, ""]}]'
    assert read("q.json", content)[0].answers == ("0", "1", "true", "false", "2.50")


def test_missing_ids_are_assigned_around_the_given_ones(read):
    rows = [{"image": "a", "question": "b", "question_id": given} for given in (None, None, 1, "", 5)]
    assert [record.question_id for record in read("q.json", json.dumps(rows))] == [6, 2, 1, 4, 5]


def test_answers_are_required_only_on_request(read):
    assert read("q.csv", HEADER + "a.jpg,What?,\n")[0].answers == ()
    with pytest.raises(InputError, match="row 2: the answer is empty"):
        read("q.csv", HEADER + "a.jpg,What?,\n", need_answers=True)
    with pytest.raises(InputError, match="--column answer=NAME"):
        read("q.json", one_row(label="yes"), need_answers=True)
    with pytest.raises(InputError, match="Add a column named answer"):
        read("q.json", one_row(), need_answers=True)


def test_columns_are_mapped_and_the_mapping_is_checked(read):
    content = "file,question,kind\na.jpg,What?,colour\n"
    assert read("q.csv", content, columns={"image": "File", "topic": "kind"})[0].topic == "colour"
    with pytest.raises(InputError, match="no 'sort' column"):
        read("q.csv", content, columns={"image": "file", "topic": "sort"})
    with pytest.raises(InputError, match="did you mean 'image'"):
        read("q.csv", content, columns={"imag": "file"})


def test_image_paths_start_from_the_images_folder_unless_absolute(read, tmp_path):
    records = read("q.csv", f"image,question\na.jpg,A?\n{tmp_path}/b.jpg,B?\n", images=tmp_path / "photos")
    assert [record.image for record in records] == [str(tmp_path / "photos/a.jpg"), str(tmp_path / "b.jpg")]


@pytest.mark.parametrize("name", ["plain.csv", "tabs.tsv", "plain.json", "lines.json"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_by_the_error_and_read_on_request(read, name, encoding):
    content = SAME_ROWS[name].replace("\\u00e9", "é").encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(name, content)
    assert read(name, content, encoding=encoding)[1].question == "Café?"
    with pytest.raises(InputError, match="unknown encoding 'hex'"):
        read(name, content, encoding="hex")


def test_bad_rows_are_reported_together(read):
    rows = "a.jpg,,x\na.jpg,Fine?,x\na.jpg,One, two?,x\n" + ",What?,x\n" * 30
    with pytest.raises(InputError) as error:
        read("q.csv", HEADER + rows)
    lines = str(error.value).splitlines()
    assert lines[0].endswith("q.csv: 32 rows cannot be used:")
    assert [line[:16] for line in lines[1:4]] == ["  row 2: the que", "  row 4: 4 cells", "  row 5: the ima"]
    assert lines[21:] == ["  and 12 more"]
    with pytest.raises(InputError, match="at least 1,000 rows"):
        read("q.csv", HEADER + rows * 100)


def test_a_column_that_only_some_rows_lack_gets_no_hint_to_map_it(read):
    with pytest.raises(InputError, match=r"row 1: no 'question' column, which other rows have$"):
        read("q.json", json.dumps([{"image": "a.jpg", "note": "x"}, *ROWS]))


def test_quotes_in_an_unquoted_tsv_are_text_and_swallow_no_row(read):
    rows = ['a\t"Open" is where?\tdoor', 'b\t"What size?\tbig', 'c\tHow long, 5"\tno', 'd\t"Two\nlines?"\t"x']
    records = read("q.tsv", "image\tquestion\tanswer\n" + "\n".join(rows) + '\ty"\n')
    assert [(r.row, r.question, *r.answers) for r in records] == [
        (2, '"Open" is where?', "door"),
        (3, '"What size?', "big"),
        (4, 'How long, 5"', "no"),
        (5, "Two\nlines?", "x\ty"),
    ]


@pytest.mark.parametrize(
    "text",
    ["<image>\nWhat is it?", "What is it? <image>"],
)
def test_an_image_token_is_taken_off_the_question(read, text):
    assert read("q.json", one_row(question=text))[0].question == "What is it?"


@pytest.mark.parametrize(
    "text",
    ["What is it?\nAnswer the question using a single word or phrase.", "What is an <image> tag?", "<image>"],
)
def test_the_users_own_words_are_kept(read, text):
    assert read("q.json", one_row(question=text))[0].question == text


def test_a_corrected_sheet_of_predictions_is_a_training_file(read):
    guesses = '"[{""answer"": ""cat"", ""score"": 0.9}]"'
    sheet = "question_id,image,question,answer,score,answers\n"
    sheet += f"'-a,'@a.jpg,'=1+1?,'+2,0.9,{guesses}\n2,a.jpg,'Tis?,,0.9,{guesses}\n"
    assert [(r.question_id, r.image_name, r.question, r.answers) for r in read("q.csv", sheet)] == [
        ("-a", "@a.jpg", "=1+1?", ("+2",)),
        (2, "a.jpg", "'Tis?", ()),
    ]


def test_a_600_word_question_loads_whole(read):
    question = "Is [MASK] at https://example.invalid/a?b=1\nhere? " * 150 + "Why?"
    assert read("q.csv", f'image,question\na.jpg,"{question}"\n')[0].question == question


def test_a_large_json_file_is_never_in_memory_whole(tmp_path):
    path = tmp_path / "q.json"
    rows = [{"image": "a", "question": f"{n}?", "notes": "x" * 9_973} for n in range(4_000)]
    path.write_text(json.dumps(rows))
    tracemalloc.start()
    records = read_records(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [record.question for record in records] == [row["question"] for row in rows]
    assert peak < path.stat().st_size * 0.75


texts = st.text(alphabet="ab0 ,;|\t\n\"'\\[]{}é😀", min_size=1, max_size=12).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(texts, st.lists(texts, max_size=3)), min_size=1, max_size=5), st.sampled_from(",;\t|")
)
def test_written_rows_read_back_from_every_format(tmp_path_factory, rows, separator):
    folder = tmp_path_factory.mktemp("rows")
    objects = [{"image": "a.jpg", "question": question, "answer": answers} for question, answers in rows]
    (folder / "q.json").write_text(json.dumps(objects))
    (folder / "q.jsonl").write_text("\n".join(map(json.dumps, objects)))
    with (folder / "q.csv").open("w", newline="", encoding="utf-8") as file:
        cells = [["a.jpg", question, json.dumps(answers)] for question, answers in rows]
        csv.writer(file, delimiter=separator).writerows([["image", "question", "answer"], *cells])
    for path in folder.iterdir():
        assert [(record.question, list(record.answers)) for record in read_records(path)] == rows


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(sorted(SAME_ROWS)),
    st.integers(0, 200),
    st.integers(0, 5),
    st.binary(max_size=2) | texts.map(str.encode),
)
def test_a_damaged_file_loads_or_is_refused_but_never_crashes(tmp_path_factory, name, at, cut, inserted):
    content = SAME_ROWS[name].encode()
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content[:at] + inserted + content[at + cut :])
    try:
        assert all(record.question for record in read_records(path))
    except InputError as error:
        assert name in str(error)


def test_vqa_rad_loads_untouched(real_data):
    folder = real_data / "vqa_rad"
    columns = {"image": "image_name", "question_id": "qid"}
    raw = read_records(folder / "raw/trainset.json", images=folder / "images", columns=columns)
    tidy = read_records(folder / "train.json")
    assert [(r.question_id, r.image, r.answers, r.answer_type) for r in raw] == [
        (r.question_id, r.image, r.answers, r.answer_type) for r in tidy
    ]
