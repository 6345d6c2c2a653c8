import re

from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.reports.tables import markdown_table


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text(st.characters(max_codepoint=127)), min_size=2, max_size=2)))
def test_no_name_breaks_the_table(rows):
    lines = markdown_table(["Name", "Value"], rows).splitlines()
    assert len(lines) == len(rows) + 2
    assert len({len(line) for line in lines}) == 1
    assert all(line.isprintable() and len(re.findall(r"(?<!\\)\|", line)) == 3 for line in lines)


def test_wide_and_combining_characters_line_up():
    lines = markdown_table(["Topic", "n"], [["颜色", "1"], ["cafe\u0301", "2"]]).splitlines()
    assert lines[2:] == ["| 颜色  |   1 |", "| cafe\u0301  |   2 |"]
