"""Costly queries, against the real worker processes."""

import select
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from infosys.server.http.query_client import MAX_RUNNING_QUERIES
from tests.http.support import ENDLESS_SQL, get_fault, get_item_texts, select_rows, send_query
from tests.support.processes import is_alive, start_node, wait_until

ENDLESS_TABLE = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
COSTLY_XPATH = "//*[count(//*[count(//*[count(//*)])])]"
COSTLY_XQUERY = "count(for $a in //*, $b in //*, $c in //* where concat($a, $b) = concat($c, $a, '?') return 1)"


def get_query_processes(node):
    return [child for worker in psutil.Process(node.process.pid).children() for child in worker.children()]


def start_endless_query(node):
    client = HTTPConnection("127.0.0.1", node.http_port)
    client.request("POST", "/api/sql", ENDLESS_SQL)
    return client


def start_patched_node(directory, name, expression):
    """Start a node in which the constant `name` of query_client has the value of `expression`."""
    code = (
        "from msgspec.structs import replace; from infosys.server.http import query_client as module; "
        f"module.{name} = {expression}; from infosys.cli import main; main()"
    )
    return start_node("--ldif", directory, http=True, program=(sys.executable, "-c", code))


@pytest.fixture(scope="module")
def long_timeout_node(grid_directory):
    """On a busy machine, the default time limit would be reached before the size limits."""
    limits = "replace(module.LIMITS, seconds=100, memory_bytes=192 << 20, result_bytes=32 << 20)"
    with start_patched_node(grid_directory, "LIMITS", limits) as node:
        yield node


@pytest.mark.parametrize(
    ("dialect", "query", "expected_error"),
    [
        ("SQL", ENDLESS_TABLE + "SELECT printf('%1000000d', i) FROM n", "result is larger than"),
        ("SQL", ENDLESS_TABLE + "SELECT count(DISTINCT zeroblob(900000) || i) FROM n", "MiB of memory"),
        ("XPATH 1.0", f"concat({','.join(['string(/)'] * 3000)})", "MiB of memory"),
        ("XQUERY 1.0", "count(distinct-values((1 to 100000) ! concat(., string-join(1 to 9999))))", "MiB of memory"),
    ],
    ids=["SQL result", "SQL memory", "XPath memory", "XQuery memory"],
)
def test_query_has_size_limits(long_timeout_node, dialect, query, expected_error):
    assert expected_error in send_query(long_timeout_node, query, dialect).xml.findtext(".//faultstring")


@pytest.mark.parametrize(("dialect", "query"), [("XPATH 1.0", COSTLY_XPATH), ("XQUERY 1.0", COSTLY_XQUERY)])
def test_costly_query_times_out_and_delays_no_other(grid_directory, dialect, query):
    limits = "replace(module.LIMITS, seconds=4)"
    with start_patched_node(grid_directory, "LIMITS", limits) as node, ThreadPoolExecutor() as pool:
        costly = pool.submit(send_query, node, query, dialect)
        wait_until(lambda: get_query_processes(node))
        assert get_item_texts(send_query(node, "count(/*)", dialect)) == ["1"]
        assert not costly.done()
        assert get_fault(costly.result()) == ("soap:Client", "NotValidQueryStatementFault")
        assert b"more than 4 seconds" in costly.result().body


def test_costly_queries_are_preempted_and_end_with_their_clients(long_timeout_node):
    node = long_timeout_node
    clients = [start_endless_query(node) for _ in range(MAX_RUNNING_QUERIES)]
    wait_until(lambda: len(get_query_processes(node)) == MAX_RUNNING_QUERIES)
    assert select_rows(node, "SELECT 1") == [[1]]
    wait_until(lambda: len(get_query_processes(node)) == MAX_RUNNING_QUERIES - 1)
    (preempted,) = [client.getresponse() for client in clients if select.select([client.sock], [], [], 0)[0]]
    assert preempted.status == 503
    assert b"others were waiting" in preempted.read()
    for client in clients:
        client.close()
    wait_until(lambda: not get_query_processes(node))


def test_worker_starts_on_demand_is_restarted_and_ends_with_node(grid_directory):
    with start_node("--ldif", grid_directory, http=True) as node:
        node_process = psutil.Process(node.process.pid)
        assert not node_process.children()
        expected_rows = select_rows(node, "SELECT count(*) FROM Share")
        (worker,) = node_process.children()
        worker.kill()
        wait_until(lambda: not node_process.children())
        assert select_rows(node, "SELECT count(*) FROM Share") == expected_rows
        with closing(start_endless_query(node)):
            descendants = node_process.children() + wait_until(lambda: get_query_processes(node))
            node_process.kill()
            wait_until(lambda: not any(map(is_alive, descendants)), 5)


def test_idle_worker_ends(grid_directory):
    with start_patched_node(grid_directory, "IDLE_SECONDS", "1") as node:
        expected = get_item_texts(send_query(node, "count(//ID)"))
        wait_until(lambda: not psutil.Process(node.process.pid).children())
        assert get_item_texts(send_query(node, "count(//ID)")) == expected
