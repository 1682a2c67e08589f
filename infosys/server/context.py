"""What the front ends of a node share. This module imports no front end."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred

from infosys.config.settings import Settings
from infosys.directory.caller import ANONYMOUS, LOCAL, Caller
from infosys.directory.view import Directory, View
from infosys.hostname import get_fully_qualified_hostname, is_loopback
from infosys.ldap.messages import Scope
from infosys.ldap.schema import Schema
from infosys.runtime.scheduler import FairScheduler
from infosys.server.counters import Counters
from infosys.server.transport import is_tls
from infosys.sources.grrp.registry import Registry
from infosys.sources.identity import NodeIdentity
from infosys.sources.manager import SourceManager
from infosys.sources.source import Source
from infosys.sources.spec import SourceContext, SourceType
from infosys.sources.state_store import StateStore
from infosys.sources.status import RegistrationStatus, SourceStatus

if TYPE_CHECKING:  # a node without TLS does not load OpenSSL
    from infosys.security.credentials import Credentials

log = logging.getLogger(__name__)

_REJECTION_LOG_INTERVAL_SECONDS = 60


def build_node_identity(settings: Settings) -> NodeIdentity:
    """Return the host name and LDAP addresses of a node with `settings`."""
    return NodeIdentity(settings.hostname or get_fully_qualified_hostname(), (*settings.listen, *settings.ldaps))


class ServerContext:
    """The settings, directory, sources and counters of a node. `Node` creates it and passes it to each front end."""

    def __init__(self, reactor: Any, settings: Settings, schema: Schema, credentials: Credentials | None) -> None:
        self.reactor = reactor
        self.settings = settings
        self.identity = build_node_identity(settings)
        self.credentials = credentials
        self.ready = False
        self.directory = Directory(schema)
        self.scheduler = FairScheduler(reactor)
        self.counters = Counters()
        self.source_context = SourceContext(
            reactor=reactor,
            tree=self.directory.tree,
            scheduler=self.scheduler,
            credentials=credentials,
            pull_concurrency=settings.pull.concurrency,
            state_directory=settings.state,
        )
        self.state_store: StateStore | None = None
        if settings.state:
            self.state_store = StateStore(
                settings.state, self.source_context, is_required=not settings.is_default_state
            )
        self.source_manager = SourceManager(self.source_context, self.state_store)
        self.registry = Registry(self.source_context, self.source_manager, self.state_store)
        self._ready_waiters: list[Deferred[None]] = []
        self._stop_callbacks: list[Callable[[], object]] = []
        self._rejection_log_times: dict[str, float] = {}

    # Called by Node

    def set_settings(self, settings: Settings, identity: NodeIdentity) -> None:
        """Make the validated `settings` and `identity` current."""
        self.settings = settings
        self.identity = identity

    def mark_ready(self) -> None:
        """Record that the directory is complete, and resume the requests that wait for it."""
        self.ready = True
        while self._ready_waiters:
            self._ready_waiters.pop().callback(None)

    def mark_stopped(self) -> None:
        """Record that the node is stopping, and run the stop callbacks."""
        self.ready = False
        while self._stop_callbacks:
            self._stop_callbacks.pop(0)()

    # Called by the front ends

    def add_stop_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the node stops."""
        self._stop_callbacks.append(callback)

    async def wait_for_view(self, caller: Caller, base: str = "", scope: int = Scope.SUB) -> View:
        """Return the view of `caller`, once the sources that a search of `base` and `scope` touches are fresh."""
        if not self.ready:
            waiter = Deferred[None](canceller=self._ready_waiters.remove)
            self._ready_waiters.append(waiter)
            await waiter
        refresh = self.source_manager.refresh_for_dn(base.encode(errors="surrogateescape"), scope)
        if refresh:
            await refresh
        return self.directory.view(caller)

    def identify_caller(self, transport: Any) -> Caller:
        """Return the client of `transport`, as its address and its certificate identify it now."""
        is_local = is_loopback(transport.getPeer().host)
        if self.credentials and is_tls(transport):
            return self.credentials.identify_caller(transport.getHandle(), local=is_local, now=self.reactor.seconds())
        return LOCAL if is_local else ANONYMOUS

    def get_reported_sources(self) -> list[Source]:
        """Return the sources that appear in status reports: all except the internal ones and the stubs."""
        sources = self.source_manager.sources.values()
        return [
            source
            for source in sources
            if not source.spec.is_internal and source.spec.source_type is not SourceType.STUB
        ]

    def get_source_statuses(self, view: View) -> list[SourceStatus]:
        """Return the status of each source that the caller of `view` may see."""
        is_operator = view.is_operator
        return [
            source.get_status(is_operator)
            for source in self.get_reported_sources()
            if view.may_see_source(source.spec.visibility)
        ]

    def get_registration_statuses(self, view: View) -> list[RegistrationStatus]:
        """Return the status of each GRRP registration that the caller of `view` may see."""
        return self.registry.get_statuses(view)

    def record_rejection(self, limit_name: str, host: str, reason: str = "") -> None:
        """Count that `host` was rejected under `limit_name`. Log `reason`, at most once a minute for each limit."""
        self.counters.rejection_counts[limit_name] += 1
        if limit_name == "idle_seconds":  # closing an idle connection is routine
            return
        now = self.reactor.seconds()
        last_log_time = self._rejection_log_times.get(limit_name)
        if last_log_time is None or abs(now - last_log_time) > _REJECTION_LOG_INTERVAL_SECONDS:
            self._rejection_log_times[limit_name] = now
            count = self.counters.rejection_counts[limit_name]
            log.warning("rejected %s: %s (%d so far)", host, reason or f"over limits.{limit_name}", count)
