import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.journal import Journal, journal_for


@settings(derandomize=True, deadline=None)
@given(
    st.dictionaries(st.integers(0, 50), st.text()), st.data(), st.sampled_from([b"", b"\0\0\n", b"\0\xff\n"])
)
def test_a_journal_cut_anywhere_keeps_its_whole_rows_and_goes_on(tmp_path_factory, answers, data, garbage):
    written = io.BytesIO()
    journal = Journal(written, "job")
    for place, answer in answers.items():
        journal.add(place, {"answer": answer})
    kept = written.getvalue()[: data.draw(st.integers(0, written.tell()))]
    path = tmp_path_factory.getbasetemp() / "journal"
    path.write_bytes(kept + garbage)
    with path.open("ab+") as file:
        journal = Journal(file, "job")
        assert len(journal) == max(0, kept.count(b"\n") - 1)
        for place in [place for place in answers if place not in journal]:
            journal.add(place, {"answer": answers[place]})
        assert list(journal.rows()) == [{"answer": answers[place]} for place in sorted(answers)]


def test_a_second_writer_is_refused_and_harms_nothing(tmp_path):
    with journal_for(tmp_path / "p.json", "job") as journal:
        journal.add(0, {"answer": "yes"})
        with pytest.raises(InputError, match="Another process"), journal_for(tmp_path / "p.json", "other"):
            pass
        assert list(journal.rows()) == [{"answer": "yes"}]
    assert not any(tmp_path.iterdir())
