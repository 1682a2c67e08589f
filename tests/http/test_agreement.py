"""Seeded property tests: the API, SQL and the web page agree with the reference implementation of the queue model."""

import random
import re

import pytest
from lxml import html

from tests.http.support import select_rows, send_request
from tests.queue_model.random_grid import FQANS, find_expected_queues, format_services, generate_site
from tests.support.files import write_file
from tests.support.processes import ROOT, start_node

SITE_COUNT = 60


@pytest.fixture(scope="module")
def services():
    generator = random.Random(1)
    site_names = ["A", "B", "B/A", *(f"S{number}" for number in range(SITE_COUNT))]
    return [service for name in site_names for service in generate_site(generator, name)]


@pytest.fixture(scope="module")
def node(tmp_path_factory, services):
    ldif_file = write_file(tmp_path_factory.mktemp("random") / "grid.ldif", format_services(services))
    with start_node("--ldif", ldif_file, http=True) as node:
        yield node


def list_from_api(node, **query):
    queues = send_request(node, "/api/queues", **query).json["queues"]
    return sorted((queue["site"], queue["host"], queue["name"]) for queue in queues if queue["available"])


def list_from_sql(node, fqan):
    """Run the manual's query for one FQAN."""
    statement = re.search(r"(?s)```sql\n(WITH Access.*?)```", (ROOT / "docs/sql.md").read_text())[1]
    statement = statement.replace("'/ops/Role=pilot'", f"'{fqan}'").replace("'ops'", f"'{fqan.split('/')[1]}'")
    return sorted(map(tuple, select_rows(node, statement)))


def list_from_pages(node, **query):
    queues = []
    page_number = 1
    while True:
        page = html.fromstring(send_request(node, "/queues", page=page_number, **query).body)
        for row in page.xpath("//*[@id='queues']//tr[.//span[. = 'available']]"):
            queues.append((row.findtext("td/a"), row.findtext("th/small"), row.findtext("th/a")))
        if not page.xpath("//a[. = 'Next']"):
            return sorted(queues)
        page_number += 1


@pytest.mark.parametrize("fqan", FQANS)
def test_api_sql_and_page_agree_with_reference(node, services, fqan):
    expected = sorted(find_expected_queues(services, {"fqan": fqan}))
    assert expected
    assert list_from_api(node, fqan=fqan) == expected
    assert list_from_sql(node, fqan) == expected
    assert list_from_pages(node, fqan=fqan) == expected
    query = {"fqan": fqan, "cores": 8, "memory_mb": 50_000, "wall_seconds": 7200}
    expected = sorted(find_expected_queues(services, query))
    assert list_from_api(node, **query) == list_from_pages(node, **query) == expected
