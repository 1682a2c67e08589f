import pytest

from tests.support.processes import start_demo
from tests.web.support import open_page, start_chromium


@pytest.fixture(scope="package")
def browser():
    with start_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page


@pytest.fixture(scope="package")
def demo_node():
    with start_demo() as node:
        yield node
