"""The page and /docs in Chromium. `open_page` fails on any request that leaves the server."""

import pytest
from browser import open_page
from live_server import post, served, wait_until
from playwright.sync_api import expect

from lavis_hybridprompt.server.limits import MB, Limits

QUESTIONS = ["What color is the square?", "Is the square red?"]
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
GIVE_FILE = """([kind, bytes]) => {
    const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(bytes)], kind + ".png", { type: "image/png" }));
    const options = { bubbles: true, cancelable: true, dataTransfer: files, clipboardData: files };
    return document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def client(answerer):
    with served(answerer, limits=Limits(upload_mb=1)) as client:
        yield client


def shown(page):
    """Each question with its answers and scores, from the top."""
    return [
        (item.locator("h3").text_content(), item.locator(".answer, .score").all_text_contents())
        for item in page.locator("#answers > li").all()
    ]


def expected(client, image, questions, top_k=3, **fields):
    return [
        (entry["question"], [text for a in entry["answers"] for text in (a["answer"], f"{a['score']:.3f}")])
        for entry in post(client, image, questions, top_k=top_k, **fields).json()
    ]


def ask(page, text):
    page.get_by_label("Questions", exact=True).fill(text)
    page.get_by_role("button", name="Ask").click()


def answered(page, count):
    expect(page.locator("#answers > li")).to_have_count(count)
    return shown(page)


def test_by_keyboard_alone(client, images):
    with open_page(str(client.base_url)) as page:
        expect(page.locator("#model")).to_have_text("Model: tiny")
        with page.expect_file_chooser() as chooser:
            for key in ("Tab", "Tab", "Space"):
                page.keyboard.press(key)
        assert page.locator("#drop").evaluate("drop => getComputedStyle(drop).outlineStyle") == "solid"
        chooser.value.set_files(images[0])
        expect(page.get_by_label("Questions", exact=True)).to_be_focused()
        page.keyboard.type(QUESTIONS[0])
        page.keyboard.press("Shift+Enter")
        page.keyboard.type(QUESTIONS[1] + "\n")
        first = answered(page, 2)
        assert first == expected(client, images[0], QUESTIONS)

        for text in ("Which side?", "left | right"):
            page.keyboard.type(text)
            page.keyboard.press("Tab")
        for key in ("ArrowUp", "Tab", "Enter"):
            page.keyboard.press(key)
        assert (
            answered(page, 3) == expected(client, images[0], "Which side?", 1, choices="left|right") + first
        )
        expect(page.get_by_role("button", name="Ask")).to_be_focused()


def test_a_dropped_or_pasted_image_replaces_the_last_and_its_answers(client, images):
    with open_page(str(client.base_url)) as page:
        for kind, image in zip(("drop", "paste"), images, strict=False):
            assert not page.evaluate(GIVE_FILE, [kind, list(image.read_bytes())])  # the browser stays here
            expect(page.locator("#name")).to_have_text(f"{kind}.png")
            expect(page.get_by_alt_text("The chosen image")).to_be_visible()
            assert shown(page) == []
            ask(page, QUESTIONS[0])
            assert answered(page, 1) == expected(client, image, QUESTIONS[0])


def test_users_text_stays_text_and_fits_a_laptop_and_a_phone(client, images):
    question, choices = MARKUP + "w" * 60, ["<b>a</b>", "&lt"]
    with open_page(str(client.base_url)) as page:
        file = {"name": MARKUP + "n" * 80 + ".png", "mimeType": "image/png", "buffer": images[0].read_bytes()}
        page.get_by_label("Choose an image").set_input_files(file)
        page.get_by_label("Choices").fill("|".join(choices))
        ask(page, question)
        assert answered(page, 1) == expected(client, images[0], question, choices=choices)
        assert page.locator("#name").text_content() == file["name"]
        assert (page.locator("b").count(), page.locator("img").count()) == (0, 1)
        for width in (1366, 390, 320):
            page.set_viewport_size({"width": width, "height": 740})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            image, form = (page.locator(name).bounding_box() for name in ("#drop", "#form"))
            assert (form["x"] > image["x"] + image["width"]) == (width == 1366)
            assert page.locator("#ask").bounding_box()["height"] >= 40


def test_errors_give_their_cause_and_the_page_goes_on(client, images):
    with open_page(str(client.base_url), refusals=[422]) as page:
        error, chooser = page.get_by_role("alert"), page.get_by_label("Choose an image")
        expect(page.locator("#model")).not_to_be_empty()
        ask(page, "Why?")
        expect(error).to_have_text("Choose an image first.")
        for content, cause in ((b"text", "not an image in a supported"), (bytes(2 * MB), "limit of 1 MB")):
            chooser.set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": content})
            expect(page.locator("#no-preview")).to_be_visible()
            ask(page, "Why?")
            expect(error).to_contain_text(cause)
        chooser.set_input_files(images[0])
        ask(page, " \n")
        expect(error).to_have_text("Type a question first.")
        page.get_by_label("Choices").fill("<b>a</b>")
        ask(page, "Why?")
        expect(error).to_contain_text("<b>a</b>")
        page.get_by_label("Choices").clear()
        ask(page, "Why?")
        assert answered(page, 1) == expected(client, images[0], "Why?")
        expect(error).to_be_empty()


def test_an_abstention_says_why(blip_answerer, images):
    with served(blip_answerer, min_score=0.99) as client, open_page(str(client.base_url)) as page:
        page.get_by_label("Choose an image").set_input_files(images[0])
        ask(page, QUESTIONS[0])
        assert answered(page, 1) == [(QUESTIONS[0], [])]
        expect(page.get_by_text("No answer: the best score is below 0.99.")).to_be_visible()


def test_a_late_answer_is_not_shown_beside_another_image(watched, images):
    with served(watched) as client, open_page(str(client.base_url)) as page:
        with watched.held():
            page.get_by_label("Choose an image").set_input_files(images[0])
            ask(page, QUESTIONS[0])
            expect(page.get_by_role("status")).to_have_text("Asking…")
            wait_until(lambda: watched.batches)
            page.get_by_label("Choose an image").set_input_files(images[1])
            ask(page, QUESTIONS[1])
        assert answered(page, 1) == expected(client, images[1], QUESTIONS[1])
        expect(page.get_by_role("alert")).to_be_empty()


def test_the_docs_need_no_network_and_can_ask(client, images):
    with open_page(str(client.base_url)) as page:
        page.get_by_role("link", name="API").click()
        page.get_by_text("/ask", exact=True).click()
        page.locator("input[type=file]").set_input_files(images[0])
        questions = page.locator("tr[data-property-name=question]")
        questions.get_by_role("button", name="Add string item").click()
        for box, question in zip(questions.get_by_role("textbox").all(), QUESTIONS, strict=True):
            box.fill(question)
        page.wait_for_timeout(1000)  # Swagger UI takes typed text after a pause
        with page.expect_response("**/ask") as reply:
            page.get_by_role("button", name="Execute").click()
        assert reply.value.json() == post(client, images[0], QUESTIONS).json()
