"""The memory and limits of subscribers, and their effect on on-demand providers."""

import socket
from contextlib import contextmanager

import psutil

from infosys.ldap import controls, messages
from infosys.ldap.messages import Scope
from infosys.ldap.result import ResultCode
from tests.ldap.fake_transport import encode_abandon, encode_search
from tests.ldap.socket_client import SocketClient
from tests.support.files import write_config, write_file, write_script
from tests.support.ldif import LOCAL_SUFFIX
from tests.support.processes import start_node, wait_for_value, wait_until
from tests.sync.support import get_free_cpus, make_queue_ldif

PERSIST = controls.build_sync_request_control(controls.REFRESH_AND_PERSIST)
FIRST_QUEUE_FILTER = "(GlueCEUniqueID=q0)"


def skip_to_reply(client, tag):
    while next(client.replies).tag != tag:
        pass


@contextmanager
def subscribe_to(node):
    """Yield a client that has read the refresh stage, and reads more only when the test does."""
    with SocketClient(node.port) as client:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        client.send(encode_search(LOCAL_SUFFIX), PERSIST)
        skip_to_reply(client, messages.INTERMEDIATE)
        yield client


def get_reply_free_cpus(reply):
    return int(reply.attributes["GlueCEStateFreeCPUs"][0])


class CountingGris:
    """A GRIS whose provider publishes 40 queues, with its number of runs as their free CPUs."""

    def __init__(self, directory, cachetime, padding_bytes=0, **settings):
        self._run_log = write_file(directory / "runs", "")
        note = "x" * padding_bytes if padding_bytes else None
        queues = [make_queue_ldif(f"q{index}", "RUNS", note=note) for index in range(40)]
        template = write_file(directory / "queues", b"".join(queues))
        command = f'echo >> {self._run_log}; sed "s/RUNS/$(wc -l < {self._run_log})/" {template}'
        provider = {"command": [write_script(directory / "provider", command)], "cachetime": cachetime}
        gris = {"host_providers": False, "providers": [provider]}
        self._config = write_config(directory / "node.yaml", gris=gris, **settings)

    def start(self):
        return start_node("-c", self._config)

    def count_runs(self):
        return len(self._run_log.read_text())


def test_providers_run_periodically_until_subscription_is_abandoned(tmp_path):
    gris = CountingGris(tmp_path, cachetime=0.5)
    with gris.start() as node, subscribe_to(node) as client:
        assert gris.count_runs() >= 1
        while get_reply_free_cpus(next(client.replies)) < 3:
            pass
        client.send(encode_abandon(1), message_id=2)
        client.send(encode_search("", scope=Scope.BASE), message_id=3)
        skip_to_reply(client, messages.SEARCH_DONE)
        run_count = gris.count_runs()
        # A second node with a subscriber measures the time that two more runs would take.
        reference_gris = CountingGris(tmp_path / "reference", cachetime=0.5)
        with reference_gris.start() as reference_node, subscribe_to(reference_node):
            wait_until(lambda: reference_gris.count_runs() >= 3)
        assert gris.count_runs() <= run_count + 1


def test_memory_does_not_grow_with_changes_that_subscriber_has_not_read(tmp_path):
    gris = CountingGris(tmp_path, cachetime=0, padding_bytes=100_000)
    with gris.start() as node, subscribe_to(node) as client:
        process = psutil.Process(node.process.pid)

        def measure_rss_after_refreshes(refresh_count):
            for _ in range(refresh_count):
                get_free_cpus(node.url, FIRST_QUEUE_FILTER)
            return process.memory_info().rss

        initial_rss = measure_rss_after_refreshes(10)
        assert measure_rss_after_refreshes(30) - initial_rss < 40_000_000  # a third of the changed bytes
        # The missed updates are merged, not replayed.
        run_count = gris.count_runs()
        cookie_count = 0
        while get_reply_free_cpus(reply := next(client.replies)) < run_count:
            if b"csn=" in reply.encoded_controls:
                cookie_count += 1
        assert cookie_count < 10


def test_subscriber_that_never_reads_is_disconnected(tmp_path):
    gris = CountingGris(tmp_path, cachetime=0, padding_bytes=100_000, limits={"slow_reader_seconds": 3})
    with gris.start() as node, subscribe_to(node):
        wait_until(lambda: get_free_cpus(node.url, FIRST_QUEUE_FILTER) and "slow_reader_seconds" in node.log)


def test_subscriptions_are_limited_for_whole_node(grid, tmp_path):
    config = write_config(tmp_path / "node.yaml", limits={"subscriptions": 2})
    with grid.start_node("-c", config) as node, subscribe_to(node) as client:

        def try_subscribe():
            """Return the result code, or None if the subscription is accepted."""
            client.send(encode_search(scope=Scope.BASE), PERSIST, message_id=2)
            reply = next(reply for reply in client.replies if reply.tag != messages.SEARCH_ENTRY)
            return reply.result.code if reply.tag == messages.SEARCH_DONE else None

        with subscribe_to(node):
            assert try_subscribe() == ResultCode.ADMIN_LIMIT_EXCEEDED
        wait_for_value(try_subscribe, None)
