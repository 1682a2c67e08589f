"""A real browser for the tests of the web pages."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

# Without these, Chromium contacts its vendor's servers when it starts.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TIMEOUT_MS = 30_000


@contextmanager
def start_chromium():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@contextmanager
def open_page(browser, **context_options):
    """Yield a page. Fail if it violates its security policy, has a script error, or loads from another host."""
    problems = []

    def check_console_message(message):
        if "status of 4" not in message.text:  # tests ask for error pages on purpose
            problems.append(message.text)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "https://127.0.0.1:")):
            problems.append(request.url)

    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **context_options) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", check_console_message)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", check_request)
        yield page
    assert not problems


def click_and_wait(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def get_column_texts(page, column_number, container="main"):
    return page.locator(f"{container} tbody tr > :nth-child({column_number})").all_inner_texts()


def parse_numbers(texts):
    return [int(text.replace(",", "")) for text in texts]
