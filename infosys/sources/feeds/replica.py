"""Copies the first usable server of a list of upstreams, and returns to an earlier one when that recovers."""

import random
from contextlib import suppress
from dataclasses import dataclass
from typing import override

from twisted.internet import task
from twisted.internet.defer import CancelledError, Deferred

from infosys.directory.entry_parser import RESERVED_SUBTREES
from infosys.ldap.result import LdapError
from infosys.sources.feeds.ldap_client import RemoteServer, connect
from infosys.sources.feeds.pull import HEARTBEAT_SECONDS, PullOptions, PullSession
from infosys.sources.feeds.pull_queries import PullQuery, build_copy_query
from infosys.sources.feeds.query_stream import QueryStream
from infosys.sources.feeds.root_dse import RootDse, read_root_dse
from infosys.sources.spec import Sink, SourceContext, SourceError, SourceErrorCode

MAX_REPLICATION_CHAIN_LENGTH = 32
_SKIPPED_SUBTREES = (*RESERVED_SUBTREES, b"o=shadow,")


class _StaleUpstreamError(Exception):
    """The upstream serves only stale data, and another one may be better."""


@dataclass(frozen=True)
class ReplicaFeed:
    upstreams: tuple[RemoteServer, ...]  # in order of preference
    queries: tuple[PullQuery, ...]  # empty for all naming contexts of the upstream
    options: PullOptions

    @property
    def origin(self) -> str:
        return ", ".join(str(upstream.url) for upstream in self.upstreams)

    async def run(self, context: SourceContext, sink: Sink) -> None:
        has_alternatives = len(self.upstreams) > 1
        # An upstream that has only stale data is appended for a second attempt, after all others.
        attempts = [(upstream, not has_alternatives) for upstream in self.upstreams]
        retry_times: dict[RemoteServer, float] = {}
        for index, (upstream, accepts_stale) in enumerate(attempts):
            session = _ReplicaSession(context, sink, self, retry_times, accepts_stale=accepts_stale)
            try:
                await session.run(upstream)
                return
            except _StaleUpstreamError:
                attempts.append((upstream, True))
            except SourceError:
                if sink.is_subscribed and has_alternatives:
                    return  # the next run starts at once, and tries all upstreams before any entry is marked stale
                if index == len(attempts) - 1:
                    raise
                if session.has_read_root_dse:
                    # A probe would find it healthy although the copy fails, and interrupt the next upstream in vain.
                    retry_times[upstream] = context.reactor.seconds() + self.options.period_seconds


class _ReplicaSession(PullSession):
    def __init__(
        self,
        context: SourceContext,
        sink: Sink,
        feed: ReplicaFeed,
        retry_times: dict[RemoteServer, float],
        *,
        accepts_stale: bool,
    ) -> None:
        """`retry_times` gives, for some upstreams of `feed`, the time before which they are not probed."""
        super().__init__(context, sink, feed.queries, feed.options)
        self.has_read_root_dse = False
        self._upstreams = feed.upstreams
        self._retry_times = retry_times
        self._accepts_stale = accepts_stale

    @override
    async def run(self, server: RemoteServer) -> None:
        self._server = server
        try:
            await super().run(server)
        finally:
            del self._context.replication_chain[1:]

    @override
    async def _refresh_root_dse(self) -> None:
        await super()._refresh_root_dse()
        # Replicas that list each other would otherwise report each other's frozen data as current for ever.
        if self._is_copy_of_this_node(self._root_dse):
            raise SourceError("the upstream is a copy of this node", code=SourceErrorCode.REPLICATION_LOOP)
        if not (self._accepts_stale or self.has_read_root_dse) and self._is_all_stale(self._root_dse):
            raise _StaleUpstreamError
        self.has_read_root_dse = True
        self._context.replication_chain[1:] = self._root_dse.replication_chain[:MAX_REPLICATION_CHAIN_LENGTH]

    @override
    def _select_queries(self) -> list[PullQuery]:
        if self._queries:
            return list(self._queries)
        contexts = {context.lower() for context in self._root_dse.naming_contexts} | {b"o=grid", b"o=glue"}
        return [
            build_copy_query(self._normalizer, context)
            for context in sorted(contexts)
            if context + b"," not in _SKIPPED_SUBTREES
            and not any(context.endswith(b"," + other) for other in contexts)
            and self._is_valid_dn(context)
        ]

    @override
    def _is_incomplete(self, stream: QueryStream) -> bool:
        # A stale copy may be older than what we got from another upstream, so it must not delete anything.
        if self._accepts_stale and len(self._upstreams) > 1 and self._is_all_stale(self._root_dse):
            return True
        # A server that pushes its changes is copied as it is.
        is_subscription = any(other.consumer.is_persisting for other in self._streams)
        return not is_subscription and super()._is_incomplete(stream)

    @override
    async def _follow_changes(self) -> None:
        probing = Deferred.fromCoroutine(self._wait_for_better_upstream())
        try:
            await super()._follow_changes()
        finally:
            probing.cancel()

    async def _wait_for_better_upstream(self) -> None:
        """End the session once an earlier upstream is usable, or any other while this one has only stale data."""
        reactor = self._context.reactor
        interval_seconds = min(HEARTBEAT_SECONDS, self._options.timeout_seconds)
        with suppress(CancelledError):
            while len(self._upstreams) > 1:
                await task.deferLater(reactor, interval_seconds * random.uniform(0.5, 1))
                candidates = self._upstreams
                if not self._is_all_stale(self._root_dse):
                    candidates = candidates[: candidates.index(self._server)]
                for candidate in candidates:
                    is_due = candidate != self._server and self._retry_times.get(candidate, 0) <= reactor.seconds()
                    if is_due and await self._is_usable(candidate):
                        # Not directly: the end of the session cancels this coroutine, which must have returned by then.
                        reactor.callLater(0, self._request_restart)
                        return

    async def _is_usable(self, upstream: RemoteServer) -> bool:
        try:
            async with connect(self._context, upstream, self._options.timeout_seconds) as connection:
                with connection.limit_time(self._options.timeout_seconds):
                    root_dse = await read_root_dse(connection)
        except SourceError:
            return False
        return not (self._is_copy_of_this_node(root_dse) or self._is_all_stale(root_dse))

    def _is_valid_dn(self, name: bytes) -> bool:
        try:
            return bool(self._normalizer.parse(name).normalized)
        except LdapError:
            return False

    def _is_copy_of_this_node(self, root_dse: RootDse) -> bool:
        return self._context.replication_chain[0] in root_dse.replication_chain

    def _is_all_stale(self, root_dse: RootDse) -> bool:
        return root_dse.get_health((), self._normalizer).is_all_stale
