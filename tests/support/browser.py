"""Opens a page in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

# Left alone, Chromium calls its maker's servers at every start.
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_page(place, refusals=()):
    """Yield the Playwright page of an HTML file or a test server's address, at 1200 by 900; skip the test
    without Chromium.

    The block fails if the page asked for anything outside itself or its server, logged an error or opened a
    dialog. `refusals` are HTTP statuses that the test expects, which Chromium logs as errors.
    """
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    is_served = isinstance(place, str)
    address = place if is_served else place.resolve().as_uri()
    inside = ("data:", f"{address}/", f"blob:{address}/") if is_served else "data:"
    faults = []

    def on_request(request):
        if request.url != address and not request.url.startswith(inside):
            faults.append(f"request: {request.url}")

    def on_console(message):
        if message.type == "error" and not any(f"status of {code} " in message.text for code in refusals):
            faults.append(f"console: {message.text}")

    def on_dialog(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS) as browser,
    ):
        page = browser.new_page(viewport={"width": 1200, "height": 900}, offline=not is_served)
        page.on("request", on_request)
        page.on("console", on_console)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: faults.append(f"script: {error}"))
        page.goto(address)
        yield page
    assert not faults, faults
