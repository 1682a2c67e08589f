"""Content sync with OpenLDAP's ldapsearch as the consumer."""

import re
import signal
from contextlib import contextmanager

import pytest

from tests.support.files import write_config
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX
from tests.support.processes import run_command, run_in_background, wait_for_value, wait_until
from tests.sync.support import get_free_cpus, make_queue_dn

pytestmark = pytest.mark.peer("ldapsearch")

SYNC_EVENT = re.compile(r"(?m)^dn: GlueCEUniqueID=(\w+),.*\n(?:control: .*\n)?# SyncState control, UUID \S+ (\w+)")


def build_command(node, mode, cookie, arguments):
    sync_option = f"!sync={mode}/{cookie}" if cookie else f"!sync={mode}"
    return ["ldapsearch", "-x", "-o", "ldif-wrap=no", "-H", node.url, "-b", "o=grid", "-E", sync_option, *arguments]


def run_refresh(node, cookie="", *arguments):
    return run_command(*build_command(node, "ro", cookie, arguments)).stdout


@contextmanager
def run_subscription(node, output_path, *arguments, cookie=""):
    """Yield a function that returns the output so far."""
    command = ["stdbuf", "-oL", *build_command(node, "rp", cookie, arguments)]
    with output_path.open("w") as output, run_in_background(command, stdout=output):
        wait_until(lambda: "refresh done" in output_path.read_text())
        yield output_path.read_text


def parse_events(output):
    return [f"{state} {queue_name}" for queue_name, state in SYNC_EVENT.findall(output)]


def parse_last_cookie(output):
    return re.findall(r"# cookie: (\S+)", output)[-1]


def get_uuids(node):
    entries = search_entries(node.url, LOCAL_SUFFIX, "(objectClass=*)", "entryUUID")
    return {dn: attributes["entryUUID"][0] for dn, attributes in entries.items()}


def test_cookie_selects_only_changes_and_restart_invalidates_it(grid):
    with grid.start_node() as node:
        first_output = run_refresh(node)
        first_cookie = parse_last_cookie(first_output)
        uuids = get_uuids(node)
        assert parse_events(first_output) == ["added a", "added b", "added c"]
        assert "refreshDeletes=1" in first_output
        assert all(uuid in first_output for uuid in uuids.values())
        unchanged_output = run_refresh(node, first_cookie)
        assert "dn:" not in unchanged_output
        assert "refreshDeletes=1" in unchanged_output

        grid.publish_queues(a=1, b=20, d=4)
        wait_for_value(lambda: get_free_cpus(node.url), {"a": 1, "b": 20, "d": 4})
        later_output = run_refresh(node, first_cookie)
        later_cookie = parse_last_cookie(later_output)
        assert parse_events(later_output) == ["added b", "added d"]
        assert re.findall(r"#\t(\S+)", later_output) == [uuids[make_queue_dn("c")]]
        assert "refreshDeletes=1" in later_output
        # An entry that no longer matches is also reported as deleted.
        assert uuids[make_queue_dn("b")] in run_refresh(node, first_cookie, "GlueCEStateFreeCPUs<=10")

        assert parse_events(run_refresh(node, "nonsense")) == ["added a", "added b", "added d"]
        assert "result: 53" in run_refresh(node, later_cookie.replace("csn=2", "csn=3"))
        assert "result: 53" in run_refresh(node, "", "-E", "pr=2/noprompt")
        assert "result: 4 " in run_refresh(node, "", "-z", "2")
        assert "result: 32" in run_refresh(node, "", "-b", "Mds-Vo-name=nobody,o=grid")
    with grid.start_node() as node:
        assert "result: 4096" in run_refresh(node, later_cookie)
        assert get_uuids(node)[make_queue_dn("a")] == uuids[make_queue_dn("a")]


def test_pushed_changes_follow_filter_and_attribute_list(grid, tmp_path):
    search = ["GlueCEStateFreeCPUs>=2", "GlueCEStateFreeCPUs"]
    note = "an attribute that was not requested"
    with grid.start_node() as node:
        with run_subscription(node, tmp_path / "output", *search) as read_output:
            assert parse_events(read_output()) == ["added b", "added c"]
            grid.publish_queues(a=5, b=0, c=4)
            wait_for_value(lambda: parse_events(read_output())[2:], ["deleted b", "added a", "modified c"])
            grid.publish_queues(note, a=5, b=0, c=4, d=9)
            wait_for_value(lambda: parse_events(read_output())[5:], ["added d"])
            wait_until(lambda: read_output().count("# cookie: ") == 3)
            assert "GlueCEName" not in read_output()
            cookie = parse_last_cookie(read_output())
        grid.publish_queues(note, a=5, b=7, c=4, d=9)
        wait_until(lambda: get_free_cpus(node.url)["b"] == 7)
        with run_subscription(node, tmp_path / "output", *search, cookie=cookie) as read_output:
            grid.publish_queues(note, b=7, c=4, d=9)
            wait_for_value(lambda: parse_events(read_output()), ["added b", "deleted a"])


def test_subscriber_receives_nothing_that_access_rules_hide(grid, tmp_path):
    rules = [
        {"filter": "(GlueCEUniqueID=b)", "by": ["* none"]},
        {"attributes": ["GlueCEName"], "by": ["* none"]},
        {"by": ["* read"]},
    ]
    config = write_config(tmp_path / "node.yaml", access=rules)
    with grid.start_node("-c", config) as node, run_subscription(node, tmp_path / "output") as read_output:
        cookie = parse_last_cookie(read_output())
        grid.publish_queues("secret", a=10, c=30)
        wait_for_value(lambda: parse_events(read_output()), ["added a", "added c", "modified a", "modified c"])
        assert "secret" not in read_output()
        assert "syncUUIDs" not in run_refresh(node, cookie)

        grid.publish_queues("another secret", a=10, c=31)
        wait_until(lambda: "GlueCEStateFreeCPUs: 31" in read_output())
        assert parse_events(read_output())[4:] == ["modified c"]

        write_config(config, access=rules[1:])
        node.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "result: 4096" in read_output())
