import csv
import random
from dataclasses import replace

import pytest
from browser import open_page
from PIL import Image

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.reports import question_list, thumbnails
from lavis_hybridprompt.reports.report_page import write_report


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """60 questions: each fifth colour is wrong, and so is each yes/no answer past the tenth."""
    folder = tmp_path_factory.mktemp("cells")
    records, answers = [], []
    for n in range(30):
        Image.new("RGB", (40, 30), (8 * n, 0, 0)).save(folder / f"{n}.png")
        asked = [
            ("What colour is it?", "red", "red" if n % 5 else "blue"),
            ("Is it round?", "yes", "no" if n > 9 else "yes"),
        ]
        for question, right, predicted in asked:
            records.append(
                Record(len(records), str(folder / f"{n}.png"), question, (right,), image_name=f"{n}.png")
            )
            answers.append(predicted)
    confidences = [
        (0.8 if a in r.answers else 0.3) + r.question_id / 1000 for r, a in zip(records, answers, strict=True)
    ]
    confidences[10] = 0.99
    return records, answers, confidences


@pytest.fixture(scope="module")
def report(cells, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    write_report(path, *cells, "exact_match", title="Cells", untrained=["red"] * 60)
    return path


def saved_csv(page, path):
    with page.expect_download() as download:
        page.locator("#save").press("Enter")
    download.value.save_as(path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def words(page, selector):
    return " ".join(page.locator(selector).first.inner_text().split())


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_figures_and_the_order_at_both_widths(report):
    with open_page(report) as page:
        assert words(page, "#accuracy .headline") == "56.7"
        for baseline in (
            "Untrained model 50.0 +6.7",
            "Question-only guess 100.0 -43.3",
            "Majority answer 50.0",
        ):
            assert baseline in words(page, "#accuracy")
        assert "yes/no questions, the model (33.3) does not beat always answering 'yes'" in words(
            page, "#warnings"
        )
        assert words(page, "#confusions tbody") == "yes → no 20 red → blue 6"
        assert "95% --min-score 0.801 58.3% 97.1" in words(page, "#coverage tbody")
        assert words(page, "#list li").startswith(
            "What colour is it? Right answer red Prediction blue wrong Score 0.990"
        )
        assert page.locator("#list img").first.evaluate("image => image.naturalWidth") == 40
        assert not page.locator("#left-out").count()
        for width in (1200, 375, 320):
            page.set_viewport_size({"width": width, "height": 700})
            assert fits_the_width(page)


def test_filtering_and_saving_by_keyboard(report, tmp_path):
    with open_page(report) as page:
        keys = page.keyboard
        for key in ("Tab", "Enter", "Tab"):
            keys.press(key)
        keys.type("COLOUR")
        assert words(page, "#count") == "30 of 60 questions"
        for key in ("Enter", "Tab", "ArrowDown"):
            keys.press(key)
        assert words(page, "#count") == "6 of 60 questions"
        rows = saved_csv(page, tmp_path / "saved.csv")
        assert [row["image"] for row in rows] == [f"{n}.png" for n in (5, 25, 20, 15, 10, 0)]
        assert [rows[0][name] for name in ("answer", "prediction", "score")] == ["red", "blue", "0.99"]
        assert len(read_records(tmp_path / "saved.csv", need_answers=True)) == 6

        for key in ("Tab", "Enter"):
            keys.press(key)
        assert words(page, "dialog[open]") == "5.png Close"
        keys.press("Escape")
        page.locator("#clear").press("Enter")
        assert page.locator("#list li").count() == 48
        page.locator("#more").press("Enter")
        assert page.locator("#list li").count() == 60
        assert page.evaluate("document.activeElement.matches('#list li:nth-child(49)')")

        for table, count in [("confusions", 20), ("by-type", 30), ("by-topic", 30), ("by-question", 30)]:
            page.locator(f"#{table} button").first.press("Enter")
            assert words(page, "#count") == f"{count} of 60 questions"


def test_users_text_stays_text_on_the_page_and_in_its_csv(tmp_path):
    texts = [
        "</script><img src=x onerror=alert(1)>",
        "<!--<script>",
        "=1+1",
        "' onfocus='alert(1)",
        '"a",\n{{ 7*7 }}',
        "w" * 300,
        "-3",
    ]
    records = [Record(t, f"/{n}.png", t, (t,), t, t, image_name=t) for n, t in enumerate(texts)] * 3
    write_report(
        tmp_path / "p.html", records, [f"{r.question}x" for r in records], None, "exact_match", title=texts[0]
    )
    with open_page(tmp_path / "p.html") as page:
        assert page.title() == texts[0]
        assert page.locator("#list .question").all_text_contents() == texts * 3
        assert not page.locator("main img").count()
        assert "7 of 7 images were missing" in words(page, "#left-out")
        rows = saved_csv(page, tmp_path / "saved.csv")
        for name in ("question_id", "image", "question", "answer", "topic"):
            assert [row[name] for row in rows[:7]] == [text.replace("=1+1", "'=1+1") for text in texts]
        for button in page.locator("#by-question button").all():
            button.press("Enter")
            assert page.locator("#list .question").all_text_contents() == [button.text_content()] * 3
        page.set_viewport_size({"width": 375, "height": 700})
        assert fits_the_width(page)


def test_abstentions_partial_credit_and_many_topics(tmp_path):
    records = [Record(n, "/a.png", "What?", ("cat",) * 8 + ("dog",) * 2, f"topic {n}") for n in range(70)]
    answers = ["cat"] * 68 + [None, "dog"]
    write_report(tmp_path / "p.html", records, answers, [0.5] * 68 + [None, 0.5], "vqa_accuracy", title="T")
    with open_page(tmp_path / "p.html") as page:
        assert page.locator("#list .result").all_text_contents()[:3] == ["60% right", "not answered", "right"]
        assert "cat also dog" in words(page, "#list li")
        assert "98.6% of the questions were answered" in words(page, "#abstained")
        assert "60 largest of 70 groups" in words(page, "#left-out")
        page.locator(".unfold").press("Enter")
        assert page.locator("#by-topic tbody tr:visible").count() == 60


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(thumbnails, "MAX_SECONDS", 0), (question_list, "MAX_BYTES", 15_000)]
)
def test_thumbnails_stop_at_their_budget(cells, tmp_path, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    write_report(tmp_path / "p.html", *cells, "exact_match", title="T")
    html = (tmp_path / "p.html").read_text()
    kept = html.count("data:image/jpeg")
    assert 0 < kept < 30
    assert f"{kept} of 30 images have a thumbnail" in html


def test_long_texts_stop_at_their_budget(cells, tmp_path, monkeypatch):
    monkeypatch.setattr(question_list, "MAX_TEXT_BYTES", 60_000)
    records = [replace(record, question=f"{record.question_id}{'<' * 5000}") for record in cells[0]]
    write_report(tmp_path / "p.html", records, *cells[1:], "exact_match", title="T")
    html = (tmp_path / "p.html").read_text()
    assert len(html) < 120_000
    assert "hold the first 10 of 60 questions" in html
    assert "cut after 1,000 characters" in html


def test_fifty_thousand_questions(cells, tmp_path):
    rng = random.Random(0)
    records = [
        replace(cells[0][n % 60], question_id=n, question=f"What is item {n} on the shelf, left of the door?")
        for n in range(50_000)
    ]
    answers = rng.choices(["red", "yes", "no"], k=len(records))
    write_report(
        tmp_path / "p.html", records, answers, [rng.random() for _ in records], "exact_match", title="T"
    )
    assert (tmp_path / "p.html").stat().st_size < 10_000_000
    with open_page(tmp_path / "p.html") as page:
        assert words(page, "#count") == "50,000 of 50,000 questions"
        page.get_by_label("Text").fill("item 49999")
        assert words(page, "#count") == "1 of 50,000 questions"
