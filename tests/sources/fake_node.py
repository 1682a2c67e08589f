"""A whole node on a fake clock, without sockets, and a feed that the test controls."""

import math
from queue import SimpleQueue

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock
from twisted.python.failure import Failure

from infosys.config.settings import Settings
from infosys.directory.caller import LOCAL
from infosys.ldap.messages import Scope
from infosys.server.node import Node
from infosys.sources.spec import Precedence, SourceError, SourceErrorCode, SourceSpec, SourceType, build_ldif_output

START_TIME = 1_800_000_000  # 20270115080000Z


class FakeReactor(MemoryReactorClock):
    """Runs thread pool work synchronously. Calls from other threads are made when the clock next advances."""

    def __init__(self, now):
        super().__init__()
        self.rightNow = now
        self._calls_from_threads = SimpleQueue()

    def getThreadPool(self):
        return self

    def callInThreadWithCallback(self, on_result, function, *arguments):
        try:
            on_result(True, function(*arguments))
        except OSError:
            on_result(False, Failure())

    def callFromThread(self, function, *arguments):
        self._calls_from_threads.put((function, arguments))

    def advance(self, amount):
        while not self._calls_from_threads.empty():
            function, arguments = self._calls_from_threads.get_nowait()
            function(*arguments)
        super().advance(amount)


class FakeFeed:
    """Each run produces `output`: LDIF text, a FeedOutput or an exception. If it is None, a run waits for `finish`."""

    origin = "the test"

    def __init__(self, output=None):
        self.output = output
        self.run_count = 0
        self.cancellation_count = 0

    async def run(self, context, sink):
        self.run_count += 1
        sink.start_timeout()
        result = self.output
        if result is None:
            self._pending_result = Deferred(self._count_cancellation)
            result = await self._pending_result
        if isinstance(result, Exception):
            raise result
        await sink.publish_output(build_ldif_output(result.encode()) if isinstance(result, str) else result)

    def _count_cancellation(self, deferred):
        self.cancellation_count += 1

    def finish(self, result):
        self._pending_result.callback(result)

    def set_failure(self):
        self.output = SourceError("exit status 1", "what it wrote to stderr", code=SourceErrorCode.EXIT_STATUS)


class FakeNode:
    def __init__(self, now=START_TIME, **settings):
        self.clock = FakeReactor(now)
        self.node = Node(self.clock, Settings(hostname="node.example.org", **settings))
        self.context = self.node.context
        self.specs = {}
        self._is_stopped = False

    def start(self):
        self.starting = Deferred.fromCoroutine(self.node.start())
        self.advance_time(0.1)
        return self

    def stop(self):
        if not self._is_stopped:
            self._is_stopped = True
            self.node.stop()

    def advance_time(self, seconds):
        """Advance the clock by `seconds`, making each delayed call at its due time."""
        clock = self.clock
        end_time = clock.seconds() + seconds
        while (due_time := min((call.getTime() for call in clock.getDelayedCalls()), default=math.inf)) <= end_time:
            clock.rightNow = max(due_time, clock.rightNow)
            clock.advance(0)
        clock.rightNow = end_time
        clock.advance(0)

    def add_source(self, name, output=None, subtree="", **spec_fields):
        """Add a source that may publish in `subtree`, and return its FakeFeed."""
        feed = FakeFeed(output)
        default_fields = {
            "source_type": SourceType.PROVIDER,
            "rank": (Precedence.PROVIDER, len(self.specs)),
            "period_seconds": 60,
            "hold_seconds": 600,
            "subtrees": (self.normalize_dn(subtree),),
        }
        self.specs[name] = SourceSpec(name=name, feed=feed, **default_fields | spec_fields)
        self._reconcile_sources()
        return feed

    def change_source(self, name, **spec_fields):
        self.specs[name] = replace(self.specs[name], **spec_fields)
        self._reconcile_sources()

    def remove_source(self, name):
        del self.specs[name]
        self._reconcile_sources()

    def _reconcile_sources(self):
        self.context.source_manager.reconcile_group("test", self.specs.values())
        self.advance_time(0)

    def apply_settings(self, **settings):
        self.node.apply_settings(replace(self.context.settings, **settings))
        self.advance_time(0)

    def normalize_dn(self, dn):
        return self.context.directory.schema.dn_normalizer.normalize(dn)

    def search(self, base="", scope=Scope.SUB):
        """Return a Deferred that has fired, unless the search must wait. Its `cancel` abandons the search."""
        pending_view = Deferred.fromCoroutine(self.context.wait_for_view(LOCAL, base, scope))
        response = Deferred(lambda cancelled_response: pending_view.cancel())
        response.addErrback(lambda cancellation: None)
        pending_view.addCallbacks(response.callback, lambda cancellation: None)
        self.advance_time(0)
        return response

    def get_entries(self, filter_text="(objectClass=*)"):
        """Return the matching entries that the tree has now, without refreshing any source."""
        self.advance_time(0)
        return self.context.directory.view(LOCAL).find_entries(filter_text=filter_text)

    def get_queues(self, attribute="GlueCEStateStatus"):
        """Return the value of `attribute` for each queue, by its ID."""
        return {
            entry.get_first_value("GlueCEUniqueID"): entry.get_first_value(attribute)
            for entry in self.get_entries("(objectClass=GlueCE)")
        }

    def get_status(self, name):
        self.advance_time(0)
        return self.context.source_manager.sources[name].get_status(for_operator=True)

    def get_diagnostics(self, name):
        return [str(diagnostic) for diagnostic in self.get_status(name).diagnostics]

    def get_data_health(self):
        self.advance_time(0)
        return self.context.source_manager.get_data_health(self.context.directory.view())
