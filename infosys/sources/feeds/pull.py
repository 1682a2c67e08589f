"""Reads another LDAP server: once, or for as long as it pushes its changes (RFC 4533).

Each search asks for content synchronization in a control that is not critical. A server that lacks the control
returns an ordinary result, and is polled. A subscription applies single changes only. After anything else, such as a
base that appears or becomes empty, the session ends and the source starts a new one, which reads everything.
"""

import hashlib
import random
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode
from infosys.directory.entry_parser import EntryParser
from infosys.directory.overlays import UNKNOWN_STATE
from infosys.ldap import dn, messages
from infosys.ldap.filter_parser import encode_filter, escape_filter_value
from infosys.ldap.messages import Scope, SearchRequest
from infosys.ldap.result import ResultCode
from infosys.runtime.timer import Timer
from infosys.sources.feeds.connections import acquire_pull_permit
from infosys.sources.feeds.ldap_client import LdapConnection, RemoteServer, connect, describe_result
from infosys.sources.feeds.pull_queries import PullQuery
from infosys.sources.feeds.query_stream import MISSING_BASE_CODES, QueryStream, build_reference_diagnostics
from infosys.sources.feeds.root_dse import RootDse, collect_values, read_root_dse
from infosys.sources.feeds.size_limit import search_in_parts
from infosys.sources.spec import FeedOutput, FeedRecord, Sink, SourceContext, SourceError, SourceErrorCode

# Well below the idle timeouts of servers and firewalls.
HEARTBEAT_SECONDS = 10
_TRUNCATION_CODES = (ResultCode.TIME_LIMIT_EXCEEDED, ResultCode.SIZE_LIMIT_EXCEEDED)
_NO_ATTRIBUTES = messages.encode_attribute_list(["1.1"])


@dataclass(frozen=True, kw_only=True)
class PullOptions:
    timeout_seconds: float  # for connecting, binding and each heartbeat
    content_timeout_seconds: float  # for the complete initial content
    max_bytes: int
    subscribes: bool
    period_seconds: float  # between reads of a base for which the server refuses a subscription
    accepts_truncated: bool = False  # publish a result that a size or time limit has cut short


@dataclass(frozen=True)
class PullFeed:
    server: RemoteServer
    queries: tuple[PullQuery, ...]
    options: PullOptions

    @property
    def origin(self) -> str:
        return str(self.server.url)

    async def run(self, context: SourceContext, sink: Sink) -> None:
        await PullSession(context, sink, self.queries, self.options).run(self.server)


class PullSession:
    """One connection: a read of the full content, then a subscription if the server offers one."""

    _connection: LdapConnection
    _root_dse: RootDse

    def __init__(self, context: SourceContext, sink: Sink, queries: Sequence[PullQuery], options: PullOptions) -> None:
        self._context = context
        self._sink = sink
        self._queries = queries
        self._options = options
        self._normalizer = context.tree.schema.dn_normalizer
        self._streams: list[QueryStream] = []
        self._case_diagnostics: list[Diagnostic] = []
        self._read_time = 0.0
        self._is_restart_requested = False

    async def run(self, server: RemoteServer) -> None:
        """Publish the content of `server`, and its changes until a new session is needed. Raises SourceError."""
        async with AsyncExitStack() as stack:
            async with acquire_pull_permit(self._context) as release_timer:
                self._sink.start_timeout()
                opening = connect(self._context, server, self._options.timeout_seconds)
                self._connection = await stack.enter_async_context(opening)
                output = await self._read_content()
                release_timer.cancel()
                self._sink.set_subscribed(False)
                await self._sink.publish_output(output)
            if any(stream.consumer.is_persisting for stream in self._streams):
                self._sink.set_subscribed(True)
                await self._follow_changes()

    # Decisions that a replica overrides

    def _select_queries(self) -> list[PullQuery]:
        return [
            query
            for query in self._queries
            if not query.required_context or self._root_dse.has_naming_context(query.required_context, self._normalizer)
        ]

    def _is_incomplete(self, stream: QueryStream) -> bool:
        """Return whether the entries that `stream` lacks must be held instead of deleted."""
        if stream.response.result.code in _TRUNCATION_CODES:
            return True
        if stream.query.trusts_infosys and self._root_dse.is_infosys:
            return False
        return stream.consumer.entry_count < stream.query.min_entry_count

    async def _refresh_root_dse(self) -> None:
        self._connection.reset_byte_limit(self._options.max_bytes)
        with self._connection.limit_time(self._options.timeout_seconds):
            self._root_dse = await read_root_dse(self._connection)

    # The full content

    async def _read_content(self) -> FeedOutput:
        await self._refresh_root_dse()
        queries = self._select_queries()
        health = self._root_dse.get_health(queries, self._normalizer)
        with self._connection.limit_time(self._options.content_timeout_seconds):
            started_streams = [self._start_stream(query, subscribes=self._options.subscribes) for query in queries]
            self._streams = [await self._complete_stream(stream) for stream in started_streams]
            self._case_diagnostics = await self._find_case_mismatches()
        self._read_time = self._context.reactor.seconds()
        if self._root_dse.is_infosys:
            # The searches may have started on-demand sources on the server, and those may have failed.
            await self._refresh_root_dse()
            health = health.merge(self._root_dse.get_health(queries, self._normalizer))
        output = self._build_full_output()
        self._sink.set_peer_health(health)
        return output

    def _start_stream(self, query: PullQuery, *, subscribes: bool) -> QueryStream:
        return QueryStream(self._connection, query, subscribes=subscribes, server_is_infosys=self._root_dse.is_infosys)

    async def _complete_stream(self, stream: QueryStream) -> QueryStream:
        await stream.wait_for_content()
        final_codes = (ResultCode.SUCCESS, ResultCode.SIZE_LIMIT_EXCEEDED, *MISSING_BASE_CODES)
        if self._options.subscribes and stream.response.result.code not in final_codes:
            # A server may know the control and refuse it, for example because it has too many subscribers.
            stream = self._start_stream(stream.query, subscribes=False)
            await stream.wait_for_content()
        request = stream.query.request
        part_size = len(stream.response.entries)
        if stream.response.result.code == ResultCode.SIZE_LIMIT_EXCEEDED and part_size and not request.size_limit:
            stream.response = await search_in_parts(self._connection, request, part_size) or stream.response
        return stream

    async def _find_case_mismatches(self) -> list[Diagnostic]:
        """GLUE 2 IDs are case-sensitive and GLUE 1 names are not, so a URL can be right for only one of the two."""
        diagnostics = []
        for stream in self._streams:
            base = stream.query.request.base
            if not (stream.is_base_missing and base.startswith(b"GLUE2DomainID=")):
                continue
            _, requested_id = dn.parse_rdns(base)[0][0]
            requested_name = requested_id.decode(errors="replace")
            any_case = encode_filter(f"(GLUE2DomainID:caseIgnoreMatch:={escape_filter_value(requested_name)})")
            response = await self._connection.execute_request(SearchRequest(b"o=glue", Scope.ONE, any_case).encode())
            for published_id in collect_values(response.entries)[b"glue2domainid"]:
                message = (
                    f"the site publishes {published_id.decode(errors='replace')!r}, which differs in case from "
                    f"{requested_name!r} in its URL, so its GLUE 2 data is not found"
                )
                if published_id != requested_id:
                    diagnostics.append(Diagnostic(message, dn=base.decode(), code=DiagnosticCode.SITE_NAME_MISMATCH))
        return diagnostics

    def _build_full_output(self) -> FeedOutput:
        streams = self._streams
        if all(stream.is_base_missing for stream in streams):
            detail = "; ".join(map(str, self._case_diagnostics))
            raise SourceError("the server has no such base", detail, code=SourceErrorCode.NO_SUCH_BASE)

        def parse_records(parser: EntryParser) -> Iterator[FeedRecord]:
            for stream in streams:
                yield from stream.parse_initial_entries(parser)

        diagnostics = list(self._case_diagnostics)
        partial_failure = None
        for stream in streams:
            diagnostics += build_reference_diagnostics(stream.query.request.base, stream.response.references)
            result = stream.response.result
            if result.code in _TRUNCATION_CODES and self._options.accepts_truncated:
                cause = "the response was truncated"
                partial_failure = SourceError(cause, describe_result(result), code=SourceErrorCode.RESPONSE_TRUNCATED)
            elif result.code and not stream.is_base_missing:
                raise SourceError("the search failed", describe_result(result), code=SourceErrorCode.SEARCH_FAILED)
        return FeedOutput(
            parse_records,
            digest=self._compute_digest(),
            incomplete_subtrees=self._get_incomplete_subtrees(),
            partial_failure=partial_failure,
            diagnostics=diagnostics,
        )

    def _get_incomplete_subtrees(self) -> tuple[bytes, ...]:
        incomplete_streams = filter(self._is_incomplete, self._streams)
        return tuple(subtree for stream in incomplete_streams for subtree in stream.query.local_subtrees)

    def _compute_digest(self) -> bytes | None:
        """Return None for a subscription, because its changes make any digest obsolete."""
        if any(stream.consumer.is_persisting for stream in self._streams):
            return None
        digest = hashlib.sha256(repr(self._case_diagnostics).encode())
        for stream in self._streams:
            digest.update(repr((stream.query.rule, stream.response.result, stream.response.references)).encode())
            digest.update(b"".join(stream.response.entries))
        return digest.digest()

    # The subscription

    async def _follow_changes(self) -> None:
        """Return when a new session is needed."""
        connection = self._connection
        incomplete_subtrees = self._get_incomplete_subtrees()
        interval_seconds = min(HEARTBEAT_SECONDS, self._options.timeout_seconds)
        if any(not stream.consumer.is_persisting for stream in self._streams):
            interval_seconds = min(interval_seconds, max(self._options.period_seconds, 1))
        heartbeat = Timer(self._context.reactor)
        # Servers that were pulled at the same time must not all get their heartbeats at the same time.
        heartbeat.schedule(interval_seconds * random.uniform(0.2, 1), connection.wake_waiter)
        try:
            while True:
                await connection.wait_until(
                    lambda: heartbeat.due_time is None or self._is_interrupted() or self._has_changes()
                )
                connection.reset_byte_limit(self._options.max_bytes)
                if self._is_interrupted() or self._get_incomplete_subtrees() != incomplete_subtrees:
                    return
                if self._has_changes():
                    await self._publish_changes()
                if heartbeat.due_time is None:
                    if not await self._confirm_subscription():
                        return
                    heartbeat.schedule(interval_seconds, connection.wake_waiter)
        finally:
            heartbeat.cancel()

    def _request_restart(self) -> None:
        self._is_restart_requested = True
        self._connection.wake_waiter()

    def _is_interrupted(self) -> bool:
        return self._is_restart_requested or any(stream.is_interrupted for stream in self._streams)

    def _has_changes(self) -> bool:
        return any(stream.consumer.has_changes for stream in self._streams)

    async def _publish_changes(self) -> None:
        batches = [(stream, stream.consumer.take_changes()) for stream in self._streams]

        def parse_records(parser: EntryParser) -> Iterator[FeedRecord]:
            for stream, changes in batches:
                yield from stream.parse_changes(changes, parser)

        contents = (content for _, changes in batches for content in changes.values() if content)
        if self._root_dse.is_infosys and any(UNKNOWN_STATE in content for content in contents):
            await self._report_new_failures()
        await self._sink.publish_output(FeedOutput(parse_records, replaced_subtrees=()))

    async def _report_new_failures(self) -> None:
        """Read the server's health now, so that this node is not healthy with held entries until the next heartbeat."""
        queries = [stream.query for stream in self._streams]
        previous_health = self._root_dse.get_health(queries, self._normalizer)
        await self._refresh_root_dse()
        # A recovery is reported only by a heartbeat, after the changes that it causes.
        self._sink.set_peer_health(previous_health.merge(self._root_dse.get_health(queries, self._normalizer)))

    async def _confirm_subscription(self) -> bool:
        """Send a heartbeat, and return whether the session can continue."""
        await self._refresh_root_dse()
        queries = [stream.query for stream in self._streams]
        if self._select_queries() != queries:
            return False
        with self._connection.limit_time(self._options.content_timeout_seconds):
            for stream in self._streams:
                if not stream.consumer.is_persisting and await self._is_outdated(stream):
                    return False
            if await self._find_case_mismatches() != self._case_diagnostics:
                return False
        self._sink.set_peer_health(self._root_dse.get_health(queries, self._normalizer))
        return self._sink.confirm_freshness()

    async def _is_outdated(self, stream: QueryStream) -> bool:
        """Return whether `stream`, which has no subscription, must be read again."""
        if not stream.is_base_missing:
            return bool(self._context.reactor.seconds() - self._read_time >= self._options.period_seconds)
        probe = stream.query.request._replace(attributes=_NO_ATTRIBUTES, size_limit=1)
        response = await self._connection.execute_request(probe.encode())
        return response.result.code not in MISSING_BASE_CODES
