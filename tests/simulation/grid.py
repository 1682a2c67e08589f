"""The simulated grid: a resource, a site, a top and a replica. Only I/O and time are replaced."""

import itertools
import os
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from infosys import file_changes
from infosys.config.settings import BdiiSettings, LdapUrl, PullSettings, Settings, SiteSettings, TopSettings
from infosys.ldap.schema_parser import load_schema
from infosys.runtime import scheduler
from infosys.server import node as node_module
from infosys.server.node import Node
from infosys.sources import file_watcher, state_store
from infosys.sources.feeds import program
from infosys.sources.feeds.process import ProcessResult
from infosys.sources.output_buffer import OutputBuffer
from infosys.sources.spec import SourceError, SourceErrorCode
from tests.simulation.network import EventLoop, Host, ProcessReactor
from tests.support.files import write_file, write_script
from tests.support.ldif import build_queue

INTERVAL_SECONDS = 20
TIMEOUT_SECONDS = 10
POLL_SECONDS = 4  # ten times the real value, because polling would dominate the cost of a seed
HOLD_SECONDS = {"resource": 90, "site": 120, "top": 180, "replica": 240}
SLOTS = "GlueCEStateFreeJobSlots"


class SynchronousExecutor:
    """Replaces the thread that writes state files. While `is_crashing` is set, nothing reaches the disk."""

    is_crashing = False

    def __init__(self, *arguments):
        pass

    def submit(self, function, *arguments):
        if not self.is_crashing:
            function(*arguments)

    def shutdown(self):
        pass


async def run_provider(reactor, arguments, environment, *, is_module, timeout, max_bytes):
    provider = reactor.host.provider
    if provider.fault == "timeout":
        await deferLater(reactor, timeout)
        raise SourceError("timed out", code=SourceErrorCode.PROGRAM_TIMEOUT)
    await deferLater(reactor, 0.1)
    return provider.build_result()


@contextmanager
def replace_io():
    """Make nodes deterministic and cheap to start. They share one schema, which the simulated data does not extend."""
    # Each reading of this clock takes a millisecond, so that long tasks are split into slices.
    cpu_clock = SimpleNamespace(perf_counter=itertools.count(0, 0.001).__next__, thread_time=float, time=time.time)
    with ExitStack() as stack:
        for owner, name, replacement in [
            (node_module, "load_schema", _load_shared_schema),
            (program, "run_process", run_provider),
            (program, "find_unsafe_permission", lambda path: None),
            (state_store, "ThreadPoolExecutor", SynchronousExecutor),
            (state_store, "time", cpu_clock),
            (scheduler, "time", cpu_clock),
            (file_watcher, "POLL_SECONDS", POLL_SECONDS),
            (file_changes, "_get_filesystem_type", lambda path: "tmpfs"),
            (os, "fsync", int),
        ]:
            stack.enter_context(patch.object(owner, name, replacement))
        yield


_load_shared_schema = cache(load_schema)


class Publication:
    """The queues that a provider or a file should publish. A queue ID is never reused after its withdrawal."""

    def __init__(self, prefix, rng):
        self._rng = rng
        self._queue_ids = (f"{prefix}{index}" for index in itertools.count())
        self.slots_by_queue = {next(self._queue_ids): 1000 for _ in range(2)}
        self.withdrawn_queues = set()
        self.fault = None

    def change_queues(self):
        action = self._rng.choice(["add", "modify", "withdraw"])
        queue_id = self._rng.choice(sorted(self.slots_by_queue))
        if action == "add":
            self.slots_by_queue[next(self._queue_ids)] = 1000
        elif action == "withdraw" and len(self.slots_by_queue) > 1:
            del self.slots_by_queue[queue_id]
            self.withdrawn_queues.add(queue_id)
        else:
            self.slots_by_queue[queue_id] += 1

    def format_ldif(self):
        return "".join(build_queue(name, **{SLOTS: slots}) for name, slots in self.slots_by_queue.items()).encode()

    def build_result(self):
        stdout = self.format_ldif()
        if self.fault == "truncated":
            stdout = stdout[: self._rng.randrange(len(stdout))]
        elif self.fault:
            stdout = b""
        exit_code = 1 if self.fault in ("exit status", "truncated") else 0
        buffer = OutputBuffer()
        buffer.append(stdout)
        return ProcessResult(stdout=buffer, stderr="an error" if self.fault else "", exit_code=exit_code, exec_errno=0)


class SimulatedNode(Host):
    """A host and the node that runs on it, through any number of restarts."""

    def __init__(self, loop, name, directory, has_state, **settings):
        super().__init__(loop, f"192.0.2.{len(loop.hosts_by_address) + 1}")
        self.name = name
        self.hold_seconds = HOLD_SECONDS[name]
        self.node = None
        self._directory = directory
        self._has_state = has_state
        self._state_numbers = itertools.count()
        self._settings = settings
        self.lose_state()

    def lose_state(self):
        self.state_directory = self._directory / f"{self.name}-{next(self._state_numbers)}" if self._has_state else None

    def _build_settings(self):
        hostname = f"{self.name}.example.org"
        return Settings(hostname=hostname, service_record=False, state=self.state_directory, **self._settings)

    def start(self):
        def start_listening(_):
            self.create_protocol = lambda address: (reactor, node.ldap_service.create_session(address))

        self.reactor = reactor = ProcessReactor(self)
        self.node = node = Node(reactor, self._build_settings())
        Deferred.fromCoroutine(node.start()).addCallback(start_listening)

    def stop(self, *, is_crash=False):
        with patch.object(SynchronousExecutor, "is_crashing", is_crash):
            self.reactor.kill_process()
            self.node.stop()
        self.node = None

    def reload(self, **settings):
        self._settings |= settings
        self.node.apply_settings(self._build_settings())

    @property
    def is_ready(self):
        return self.create_protocol is not None


class Grid:
    def __init__(self, directory, rng):
        def add_node(name, **settings):
            if name != "resource":
                follow = rng.random() < 0.7
                settings["pull"] = PullSettings(
                    interval=INTERVAL_SECONDS, timeout=TIMEOUT_SECONDS, hold=HOLD_SECONDS[name], follow=follow
                )
            return SimulatedNode(self.loop, name, directory, rng.random() < 0.6, **settings)

        self.loop = EventLoop()
        self.provider = Publication("p", rng)
        self.static = Publication("s", rng)
        self.ldif_file = write_file(directory / "static.ldif", self.static.format_ldif())
        provider_directory = write_script(directory / "provider/queues", "").parent
        bdii = BdiiSettings(
            provider_dir=provider_directory,
            interval=INTERVAL_SECONDS,
            timeout=TIMEOUT_SECONDS,
            hold=HOLD_SECONDS["resource"],
        )
        self.resource = add_node("resource", ldif=(self.ldif_file,), bdii=bdii)
        self.resource.provider = self.provider
        site_list = write_file(directory / "site-urls", f"CE {_build_url(self.resource, 'resource')}\n")
        self.site = add_node("site", site=SiteSettings(name="A", urls=(site_list,)))
        top_list = write_file(directory / "top-urls", f"A {_build_url(self.site, 'A')}\n")
        self.top = add_node("top", top=TopSettings(urls=(top_list,)))
        self.replica = add_node("replica", replica_of=(LdapUrl(f"ldap://{self.top.address}:2170"),))
        self.nodes = [self.resource, self.site, self.top, self.replica]
        self.url_lists = {self.site: site_list, self.top: top_list}


def _build_url(node, vo_name):
    return f"ldap://{node.address}:2170/mds-vo-name={vo_name},o=grid"
