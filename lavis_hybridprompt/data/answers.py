"""Answer lists: reading a user's, and building one from training rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain
from pathlib import Path

from lavis_hybridprompt.data.cells import as_cell, as_prose
from lavis_hybridprompt.data.json_rows import JsonStream
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.text_files import brief, open_text, read_lines
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.text import answer_key


def commonest_answer(answers: Sequence[str]) -> str:
    """The most frequent answer, in its most frequent spelling. Ties go to the earliest."""
    if 2 * answers.count(answers[0]) > len(answers):  # most rows, and several times quicker
        return answers[0]
    keys = list(map(answer_key, answers))
    winner = max(dict.fromkeys(keys), key=keys.count)
    spellings = [answer for answer, key in zip(answers, keys, strict=True) if key == winner]
    return max(dict.fromkeys(spellings), key=spellings.count)


def majority_answer(record: Record) -> str:
    if not record.answers:
        raise InputError(f"{record.where}: the answer is empty")
    return commonest_answer(record.answers)


def collect_answers(records: Sequence[Record], limit: int) -> list[str]:
    """At most `limit` answers, whatever the row order.

    Those that are the majority of the most rows come first. Other annotators' answers fill the list up,
    since on little data they are often the right answer to a new question.
    """
    wins = Counter(answer_key(majority_answer(record)) for record in records if record.answers)
    uses = Counter(chain.from_iterable(record.answers for record in records))
    spelling: dict[str, str] = {}
    for answer in _most_frequent_first(uses):
        spelling.setdefault(answer_key(answer), answer)
    keys = dict.fromkeys([*_most_frequent_first(wins), *spelling])
    return [spelling[key] for key in keys][:limit]


def reachable_share(records: Sequence[Record], answers: Iterable[str]) -> float:
    """The share of rows, from 0 to 1, that have at least one of their answers in the list."""
    keys = set(map(answer_key, answers))
    reachable = sum(not keys.isdisjoint(map(answer_key, record.answers)) for record in records)
    return reachable / len(records) if records else 0.0


def read_answer_list(path: Path) -> list[str]:
    """A JSON list, a JSON map between ids and answers, or text with one answer a line."""
    return checked_answers(_read_entries(path), str(path))


def checked_answers(answers: Iterable[object], where: str) -> list[str]:
    """A list of candidates, cleaned. `where` names it in errors."""
    if isinstance(answers, str | bytes | Mapping) or not isinstance(answers, Iterable):
        raise InputError(f"{where}: give a list of answers, not {brief(answers)}")
    # A set's order changes from run to run.
    entries = sorted(answers, key=str) if isinstance(answers, Set) else answers
    by_key: dict[str, str] = {}
    for number, entry in enumerate(map(as_cell, entries), 1):
        try:
            if entry is None:
                raise InputError("the answer is null")
            answer = as_prose(entry, "answer")
            if answer_key(answer) in by_key:
                raise InputError(f"{brief(answer)} repeats {brief(by_key[answer_key(answer)])}")
        except InputError as error:
            raise InputError(f"{where}, entry {number}: {error}") from None
        by_key[answer_key(answer)] = answer
    if not any(by_key):
        raise InputError(f"{where}: no answers")
    return list(by_key.values())


def _most_frequent_first(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda text: (-counts[text], text))


def _read_entries(path: Path) -> Sequence[object]:
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl"):  # Its header and quotes would become answers.
        raise InputError(f"{path}: an answer list is a .json file, or a .txt file with one answer a line")
    with open_text(path) as file:
        if path.suffix.lower() != ".json":
            lines = [line for line in read_lines(file, path) if line.strip()]
            if lines and (lines[0].strip() in ("[", "{") or lines[0].startswith(('["', '{"'))):
                raise InputError(f"{path}: this looks like JSON; give it a name that ends in .json")
            return lines
        stream = JsonStream(file, path)
        if stream.peek() == "{":
            entries = _in_id_order(path, [(key, stream.value()) for key in stream.members()])
        else:
            entries = list(stream.items())
        stream.finish()
        return entries


def _in_id_order(path: Path, members: list[tuple[str, object]]) -> list[object]:
    pairs: list[tuple[str, object]]
    if all(type(value) is int for _, value in members):
        pairs = [(str(value), key) for key, value in members]
    elif all(key.isdecimal() for key, _ in members):
        pairs = members
    else:
        raise InputError(f'{path}: a map must be either {{"0": "yes", ...}} or {{"yes": 0, ...}}')
    by_id: dict[str, object] = {}
    for label, answer in pairs:
        if label in by_id:
            raise InputError(f"{path}: id {label} is given to both {brief(by_id[label])} and {brief(answer)}")
        by_id[label] = answer
    try:
        return [by_id[str(label)] for label in range(len(by_id))]
    except KeyError as gap:
        raise InputError(f"{path}: no answer has id {gap.args[0]}; ids run from 0 without gaps") from None
