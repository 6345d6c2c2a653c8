from dataclasses import replace

import pytest
from browser import open_page
from PIL import Image

from lavis_hybridprompt.reports.explain_page import write_explain_page
from lavis_hybridprompt.reports.explanation import (
    AttentionView,
    Candidate,
    ExpertView,
    Explanation,
    Neighbour,
    RankedAnswer,
    TemplateView,
    TrainingRow,
)

TEMPLATE = "the cat is [ANS] which is a color such as red blue tan and we can notice that [SOFT1] [SOFT2]"
TOKENS = ["[CLS]", *TEMPLATE.split(), "[SEP]"]
WORDS = [0.5 if token == "cat" else 0.02 for token in TOKENS]
PATCHES = [(x / 24, y / 24, (x + 1) / 24, (y + 1) / 24) for y in range(24) for x in range(24)]
ANSWERS = [RankedAnswer("brown", 0.6, "color"), RankedAnswer("tabby", 0.3, "animal")]
RARE_ANSWERS = [RankedAnswer(f"rare {index}", 0.1 / 3127, f"topic {index % 22}") for index in range(3127)]
PHOTO = Image.effect_mandelbrot((1600, 1200), (-2, -1, 1, 1), 10)
READING = TemplateView(
    cloze="the cat is [ANS]",
    rule="what",
    text=TEMPLATE,
    answer_without="tabby",
    topics={f"topic {index}": 0.01 for index in range(22)} | {"color": 0.08, "animal": 0.7},
    filled_topic="animal",
    distribution=RARE_ANSWERS + ANSWERS,
    tokens=TOKENS,
    boxes=PATCHES,
    attention=[AttentionView(title, WORDS, [1 / 576] * 576) for title in ("From [ANS]", "To the prompts")],
    token_attention=[WORDS] * len(TOKENS),
)
TRAINED = Explanation(
    image=PHOTO,
    question="What color is the cat?",
    answers=[("brown", 0.6), ("tabby", 0.3)],
    experts=[ExpertView("BLIP", 0.42, [Candidate("tabby", -0.51, 0.75), Candidate("brown", -1.61, 0.25)])],
    neighbours=[],
    template=READING,
    notes=[],
)


@pytest.fixture
def written(tmp_path):
    def write(**changes):
        path = tmp_path / "page.html"
        own = {key: changes.pop(key) for key in vars(TRAINED).keys() & changes.keys()}
        write_explain_page(replace(TRAINED, **{"template": replace(READING, **changes), **own}), path)
        return path

    return write


def fits_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    return page.evaluate("document.documentElement.scrollWidth") <= 320


def test_a_trained_models_page_shows_every_section(written):
    path = written()
    assert path.stat().st_size < 400_000
    with open_page(path) as page:
        assert page.get_by_role("heading", level=1).inner_text() == TRAINED.question
        for section in ("photo", "answers", "prompt", "experts", "topics", "distribution"):
            box = page.locator(f"#{section}").bounding_box()
            assert 100 < box["height"] <= 900 - box["y"], section
        assert page.locator("#attention").bounding_box()["height"] > 100
        assert page.locator("#without").inner_text() == "With the template: brown. Without it: tabby."
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [720] * 3
        assert page.locator("#template").inner_text() == TEMPLATE
        slots = page.locator("#template mark").all_inner_texts()
        assert slots == ["[ANS]", "color", "red blue tan", "[SOFT1]", "[SOFT2]"]
        assert page.locator("#topics li").first.inner_text().split() == ["animal", "70.0%"]
        assert sum(dots.get_attribute("d").count("M") for dots in page.locator("path").all()) == 3129
        assert page.locator(".words").first.get_by_title("50.0%").inner_text() == "cat"
        assert page.locator("#matrix").is_visible()
        assert page.locator("#matrix tbody td").count() == len(TOKENS) ** 2
        assert fits_a_phone(page)


def test_the_topic_view_opens_on_the_filled_topic_and_follows_mouse_and_keyboard(written):
    with open_page(written()) as page:
        best = page.locator(".topic-view:visible .strong .name")
        assert best.inner_text() == "tabby"
        page.get_by_title("color: 60.0%").click()
        assert best.inner_text() == "brown"
        page.keyboard.press("ArrowRight")
        assert best.inner_text() == "tabby"


def test_without_a_template_the_page_shows_experts_and_training_rows(written):
    rows = [Neighbour(0.9, TrainingRow("grey", "And this cat?", PHOTO)), Neighbour(0.4, TrainingRow("tan"))]
    with open_page(written(template=None, neighbours=rows)) as page:
        assert page.locator("#prompt, #without, #topics, #attention, #matrix, footer").count() == 0
        assert page.locator(".expert h3").inner_text() == "BLIP weight 0.42"
        assert page.locator(".expert .strong").inner_text().split() == ["brown", "25.0%", "-1.6"]
        shown = page.locator("#neighbours li p").all_inner_texts()
        assert shown == ["And this cat?", "grey", "likeness 0.90", "tan", "likeness 0.40"]
        assert page.locator("#neighbours img").evaluate("image => image.naturalWidth") == 240
        assert fits_a_phone(page)


def test_notes_are_shown_and_empty_sections_are_not(written):
    views = [AttentionView("Words", WORDS, []), AttentionView("Image", [], [1]), AttentionView("No", [], [])]
    path = written(
        topics={},
        filled_topic=None,
        distribution=[],
        boxes=[(0.1, 0.2, 0.6, 0.9)],
        attention=views,
        token_attention=[],
        notes=["The model is untrained."],
    )
    with open_page(path) as page:
        assert page.locator("#notes").inner_text() == "The model is untrained."
        assert page.locator("#topics, #distribution, #matrix, #neighbours").count() == 0
        assert page.locator("#attention h2").all_inner_texts() == ["Words attention", "Image attention"]


def test_users_text_stays_text(written):
    text = "\"'></title></style><script>alert(1)</script><img src=x> {{ 7*7 }} {% raw %} &amp; 猫" + "w" * 90
    answers = [RankedAnswer(text, 1.0, text)]
    path = written(
        **dict.fromkeys(["question", "cloze", "rule", "filled_topic", "answer_without"], text),
        text=f"{text} which is a {text} such as {text} and we can notice that",
        answers=[(text, 1.0)],
        experts=[ExpertView(text, 1.0, [Candidate(text, 0.0, 1.0)], text)],
        neighbours=[Neighbour(1.0, TrainingRow(text, text))],
        distribution=answers,
        topics={text: 1.0},
        tokens=[text],
        attention=[AttentionView(text, [1.0], [1.0] * 576)],
        token_attention=[[1.0]],
        notes=[text],
    )
    with open_page(path) as page:
        assert page.title().startswith(text)
        for place in ("h1", "#cloze", ".best", "#notes", "#topics .name", ".topic-view .name", ".words span"):
            assert page.locator(place).inner_text() == text
        for place in (".expert .name", ".expert .hint", ".asked", "#neighbours b", "#without b:last-child"):
            assert page.locator(place).inner_text() == text
        assert (page.locator("script").count(), page.locator("img").count()) == (0, 2)
        assert fits_a_phone(page)


def test_the_pages_policy_stops_a_script_and_the_browser_check_notices(written):
    path = written()
    path.write_bytes(path.read_bytes().replace(b"</body>", b"<script>alert(1)</script></body>"))
    with pytest.raises(AssertionError, match="Content Security Policy"), open_page(path):
        pass


@pytest.mark.parametrize(
    "changes", [{"tokens": TOKENS[1:]}, {"boxes": PATCHES[1:]}, {"token_attention": [WORDS]}]
)
def test_weights_that_do_not_fit_are_refused(written, tmp_path, changes):
    with pytest.raises(ValueError, match=r"do not fit|is not \d+ by"):
        written(**changes)
    assert not any(tmp_path.iterdir())
