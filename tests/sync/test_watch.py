"""infosys watch."""

import json
import signal
from contextlib import contextmanager

import pytest

from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.support.files import write_config
from tests.support.ldif import LOCAL_SUFFIX
from tests.support.processes import BIN, find_free_port, run_in_background, run_infosys, wait_for_value, wait_until
from tests.sync.support import (
    get_free_cpus,
    make_queue_dn,
    make_queue_ldif,
    run_relay,
)
from tests.sync.test_slapd import SYNCPROV, modify_slapd
from tests.sync.test_slapd import pytestmark as needs_slapd


class WatchOutput:
    def __init__(self, directory):
        self.stdout_path = directory / "stdout"
        self.stderr_path = directory / "stderr"

    def read_records(self):
        return [json.loads(line) for line in self.stdout_path.read_text().split("\n")[:-1]]

    def read_changes(self):
        return [record for record in self.read_records() if record["change"] != "loaded"]

    def read_events(self):
        return [f"{change['change']} {change['dn'].split(',')[0].split('=')[1]}" for change in self.read_changes()]


@contextmanager
def run_watch(directory, url, *arguments):
    output = WatchOutput(directory)
    command = [BIN / "infosys", "watch", "-H", url, *arguments]
    with (
        output.stdout_path.open("w") as stdout,
        output.stderr_path.open("w") as stderr,
        run_in_background(command, stdout=stdout, stderr=stderr) as process,
    ):
        wait_until(output.stderr_path.read_text)
        yield output
        assert process.poll() is None, output.stderr_path.read_text()


def test_only_real_differences_are_printed_after_a_reconnection(grid, tmp_path):
    port, file = find_free_port(), tmp_path / "node.yaml"
    search_arguments = "--json", "GlueCEStateFreeCPUs>=2", "GlueCEStateFreeCPUs"
    with (
        run_relay(port) as relay,
        grid.start_node("-c", write_config(file), port=port) as server,
        run_watch(tmp_path, relay.url, *search_arguments) as output,
    ):
        grid.publish_queues("a name that was not requested", a=5, b=2, c=4)
        wait_for_value(output.read_events, ["add b", "add c", "add a", "modify c"])
        assert output.read_changes()[-1] == {
            "change": "modify",
            "dn": make_queue_dn("c"),
            "changed": ["GlueCEStateFreeCPUs"],
            "attributes": {"GlueCEStateFreeCPUs": ["4"]},
        }

        relay.close_connections()
        wait_until(
            lambda: output.stderr_path.read_text().endswith("trying again\ninfosys watch: following 3 entries\n")
        )
        write_config(file, access=[{"filter": "(GlueCEUniqueID=b)", "by": ["* none"]}, {"by": ["* read"]}])
        server.process.send_signal(signal.SIGHUP)
        wait_for_value(lambda: output.read_events()[4:], ["delete b"])
        assert "sync refresh required" in output.stderr_path.read_text()

        server.process.kill()
        grid.publish_queues(a=5, c=0, d=7)
        server.process.wait()
        with grid.start_node(port=port):
            wait_for_value(lambda: output.read_events()[5:], ["delete c", "add d"])


@pytest.mark.parametrize(("options", "count"), [(["objectClass=GlueCE"], 3), (["objectClass=GlueSE"], 0)])
def test_json_marks_the_end_of_the_first_load(grid, tmp_path, options, count):
    with grid.start_node() as server, run_watch(tmp_path, server.url, "--json", "-b", LOCAL_SUFFIX, *options) as output:
        *entries, marker = output.read_records()
    assert [entry["change"] for entry in entries] == ["add"] * count
    assert marker == {"change": "loaded", "dn": LOCAL_SUFFIX, "entries": count}


def test_default_output_is_ldif_change_records(grid, tmp_path):
    grid.publish_queues("named", a=1, b=2)
    with grid.start_node() as server, run_watch(tmp_path, server.url, "--changes-only", "objectClass=GlueCE") as output:
        grid.publish_queues(a=9, d=4)
        added = make_queue_ldif("d", 4).decode().replace("\n", "\nchangetype: add\n", 1)
        expected = (
            f"dn: {make_queue_dn('b')}\nchangetype: delete\n\n"
            f"dn: {make_queue_dn('a')}\nchangetype: modify\n"
            f"replace: GlueCEStateFreeCPUs\nGlueCEStateFreeCPUs: 9\n-\nreplace: GlueCEName\n-\n\n{added}"
        )
        wait_for_value(output.stdout_path.read_text, expected)


def test_watch_polls_when_the_subscription_limit_is_reached(grid, tmp_path):
    (tmp_path / "first").mkdir()
    with (
        grid.start_node("-c", write_config(tmp_path / "node.yaml", limits={"subscriptions": 1})) as server,
        run_watch(tmp_path / "first", server.url),
        run_watch(tmp_path, server.url, "--json", "--changes-only", "--interval", "1") as output,
    ):
        assert "every 1 s" in output.stderr_path.read_text()
        grid.publish_queues(a=1, b=5)
        wait_for_value(output.read_events, ["delete c", "modify b"])
        assert get_free_cpus(server.url) == {"a": 1, "b": 5}


@needs_slapd
@pytest.mark.parametrize("overlay", [SYNCPROV, ()], ids=["pushed", "polled"])
def test_watch_follows_or_polls_slapd(tmp_path, overlay):
    write_grid(tmp_path / "ldif", 0)
    with start_slapd(tmp_path, tmp_path / "ldif", *overlay) as (port, _):
        modify_slapd(port, (make_queue_ldif("a", 1) + make_queue_ldif("b", 2)).decode())
        with run_watch(
            tmp_path, f"ldap://127.0.0.1:{port}", "--json", "--interval", "1", "objectClass=GlueCE"
        ) as output:
            modify_slapd(
                port, f"dn: {make_queue_dn('a')}\nchangetype: modrdn\nnewrdn: GlueCEUniqueID=c\ndeleteoldrdn: 1\n"
            )
            wait_for_value(output.read_events, ["add a", "add b", "delete a", "add c"])
            modify_slapd(port, f"dn: {make_queue_dn('b')}\nchangetype: delete\n")
            wait_for_value(lambda: output.read_events()[4:], ["delete b"])


def test_initial_error_prints_one_line_and_sets_the_exit_status(grid):
    with grid.start_node() as server:
        for status, message, arguments in [
            (255, "refused", ["-H", f"ldap://127.0.0.1:{find_free_port()}"]),
            (32, "no such object", ["-H", f"{server.url}/Mds-Vo-name=nobody,{LOCAL_SUFFIX}"]),
            (1, "filter", ["-H", server.url, "(a=b"]),
            (1, "--table", ["-H", server.url, "--table"]),
        ]:
            result = run_infosys("watch", *arguments)
            assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1), result.stderr
            assert message in result.stderr
