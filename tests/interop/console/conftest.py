import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.wait import PATIENCE_SECONDS

# No name resolves, so Chromium's own services cannot call home.
OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def new_page(serve, browser):
    """Opens a page in a new profile, or as a tab `beside` another. An error or a CSP violation fails the test."""
    pages, errors = [], []

    def on_message(message):
        # Chromium logs each refused key.
        if message.type == "error" and "status of 401" not in message.text:
            errors.append(message.text)

    def open_page(url, beside=None, **options):
        page = (beside.context if beside else browser.new_context(locale="en-US", **options)).new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("console", on_message)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        errors.extend(filter(None, page.locator(".trouble").all_text_contents()))
    for page in pages:
        page.context.close()
    assert errors == []
