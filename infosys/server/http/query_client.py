"""XPath, XQuery and SQL queries. Each dialect has a worker process (query_worker.py), which ends when it is idle.

Just before a query, the tables that it can read are updated to hold exactly the sites that its caller may see. Sites
are compared by cache key, so only changes are sent, and no query can read data that was loaded for another caller.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from functools import cache, partial
from http import HTTPStatus
from importlib.util import find_spec

from twisted.internet import defer
from twisted.internet.defer import Deferred, DeferredLock

from infosys.config.settings import MIB
from infosys.directory.view import View
from infosys.errors import UserError
from infosys.glue.site import Site, group_by_site
from infosys.glue.sql.catalog import Partition, get_all_definitions, list_partitions
from infosys.glue.sql.database import find_table_names
from infosys.glue.sql.queue_tables import QUEUE_TABLE_DEFINITIONS
from infosys.glue.xml.renderer import render_site_xml
from infosys.ldap.schema import Schema
from infosys.runtime.timer import Timer
from infosys.server.context import ServerContext
from infosys.server.http.messages import BusyError, HttpError, Request
from infosys.server.http.query_connection import Call, QueryResult, WorkerConnection, start_worker
from infosys.server.http.query_protocol import (
    SERVICES_TABLE,
    Completion,
    CreateTables,
    Dialect,
    QueryLimits,
    ReplaceSite,
    ResultFormat,
    RunQuery,
)
from infosys.steps import Steps

log = logging.getLogger(__name__)

# All the services of a grid of 350 sites are 55 MiB of XML.
LIMITS = QueryLimits(seconds=10, memory_bytes=384 * MIB, result_bytes=128 * MIB)
MAX_RUNNING_QUERIES = 4
MAX_WAITING_QUERIES = 64
# While queries wait, one that has run this long is preempted, so that costly queries cannot starve cheap ones.
PREEMPTION_SECONDS = 1
IDLE_SECONDS = 300
# The worker loads some sites while the node builds the next ones.
_MAX_SITES_IN_FLIGHT = 8


class DialectNotInstalledError(UserError):
    """The library of a dialect is an optional extra, which this node lacks."""


async def run_query(request: Request, dialect: Dialect, text: str, result_format: ResultFormat) -> QueryResult:
    """Run the query `text` on the data that the caller of `request` may see. Raise UserError if it is rejected."""
    if dialect is Dialect.XQUERY and find_spec("saxonche") is None:
        raise DialectNotInstalledError(f"{dialect} needs the extra 'xquery' on this node; run: pip install saxonche")
    if not text.strip():
        raise UserError("the query is empty")
    return await _get_client(request.context, dialect).run_query(request, RunQuery(text, result_format, LIMITS))


class _QueryClient:
    """Manages the worker of one dialect."""

    def __init__(self, context: ServerContext, dialect: Dialect) -> None:
        self._reactor = context.reactor
        self._dialect = dialect
        self._worker: WorkerConnection | None = None
        self._worker_schema: Schema | None = None
        self._loaded_cache_keys: dict[str, dict[str, Hashable]] = defaultdict(dict)  # by table, then by site name
        self._lock = DeferredLock()  # held from the update of the worker's data until the query has been sent
        self._running_queries: dict[int, tuple[Call, float]] = {}  # with their start times, oldest first
        self._query_ended: Deferred[None] | None = None
        self._idle_timer = Timer(context.reactor)

    async def run_query(self, request: Request, query: RunQuery) -> QueryResult:
        table_names = frozenset({SERVICES_TABLE})
        if self._dialect is Dialect.SQL:
            table_names = find_table_names(query.text, get_all_definitions(request.context.directory.schema))
        # Only the queue tables have data from outside o=glue.
        view = await request.wait_for_view("o=glue" if table_names.isdisjoint(QUEUE_TABLE_DEFINITIONS) else "")
        if len(self._lock.waiting) >= MAX_WAITING_QUERIES:
            raise BusyError(f"{MAX_WAITING_QUERIES} queries are already waiting")
        async with self._lock:
            worker = await self._ensure_worker(view.schema)
            partitions = await request.run_steps(self._list_partitions(view, table_names))
            await self._remove_other_sites(worker, table_names, partitions)
            await self._load_changed_sites(worker, request, partitions)
            await self._wait_for_capacity(worker)
            call = worker.send_command(query)
            self._running_queries[id(call)] = (call, self._reactor.seconds())
            call.completed.addBoth(self._release_capacity, id(call))
        completion = await call.completed
        if completion.error:
            raise UserError(completion.error)
        if completion.exit_status != 0:
            log.warning("a query in %s ended with exit status %d", self._dialect, completion.exit_status)
            raise HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "the query could not be completed")
        return call.result

    def _list_partitions(self, view: View, table_names: frozenset[str]) -> Steps[list[Partition]]:
        sites = yield from group_by_site(view)
        if self._dialect is Dialect.SQL:
            return (yield from list_partitions(sites, table_names, self._reactor.seconds()))
        return [Partition(site.name, site.cache_key, table_names, partial(_build_services, site)) for site in sites]

    async def _ensure_worker(self, schema: Schema) -> WorkerConnection:
        self._idle_timer.schedule(IDLE_SECONDS, self._stop_idle_worker)
        if self._worker is None or self._worker.is_closed:
            self._worker = await start_worker(self._reactor, self._dialect)
            self._worker_schema = None
            self._loaded_cache_keys.clear()
        if self._dialect is Dialect.SQL and self._worker_schema is not schema:
            self._worker_schema = schema
            self._loaded_cache_keys.clear()
            await self._worker.send_command(CreateTables(get_all_definitions(schema))).completed
        return self._worker

    async def _remove_other_sites(
        self, worker: WorkerConnection, table_names: frozenset[str], partitions: list[Partition]
    ) -> None:
        """Remove from `table_names` the rows of each site that is not among `partitions`."""
        for table in table_names:
            cache_keys = self._loaded_cache_keys[table]
            visible_sites = {partition.site_name for partition in partitions if table in partition.table_names}
            for site_name in cache_keys.keys() - visible_sites:
                del cache_keys[site_name]
                await worker.send_command(ReplaceSite(site_name, {table: []})).completed

    async def _load_changed_sites(
        self, worker: WorkerConnection, request: Request, partitions: list[Partition]
    ) -> None:
        in_flight: deque[Deferred[Completion]] = deque()
        try:
            for site_name, cache_key, table_names, build_rows in partitions:
                outdated = [
                    table for table in table_names if self._loaded_cache_keys[table].get(site_name) != cache_key
                ]
                if not outdated:
                    continue
                rows_by_table = await request.run_steps(build_rows(outdated))
                if len(in_flight) == _MAX_SITES_IN_FLIGHT:
                    await in_flight.popleft()
                for table in outdated:
                    self._loaded_cache_keys[table][site_name] = cache_key
                in_flight.append(worker.send_command(ReplaceSite(site_name, dict(rows_by_table))).completed)
            while in_flight:
                await in_flight.popleft()
        finally:
            for completed in in_flight:  # nothing waits for these after a failure or a cancellation
                completed.addErrback(lambda _: None)

    async def _wait_for_capacity(self, worker: WorkerConnection) -> None:
        if len(self._running_queries) < MAX_RUNNING_QUERIES:
            return
        oldest_call, start_time = next(iter(self._running_queries.values()))
        remaining_seconds = max(start_time + PREEMPTION_SECONDS - self._reactor.seconds(), 0)
        self._query_ended = Deferred()
        with suppress(defer.TimeoutError):
            await self._query_ended.addTimeout(remaining_seconds, self._reactor)
        if len(self._running_queries) >= MAX_RUNNING_QUERIES:
            worker.fail_call(oldest_call, BusyError("the query is costly, and others were waiting"))

    def _release_capacity[T](self, outcome: T, query_key: int) -> T:
        del self._running_queries[query_key]
        if self._query_ended is not None and not self._query_ended.called:
            self._query_ended.callback(None)
        return outcome

    def _stop_idle_worker(self) -> None:
        if self._lock.locked or self._running_queries:
            self._idle_timer.schedule(IDLE_SECONDS, self._stop_idle_worker)
        elif self._worker is not None and not self._worker.is_closed:
            self._worker.transport.loseConnection()
            self._worker = None


_get_client = cache(_QueryClient)


def _build_services(site: Site, table_names: object) -> Steps[dict[str, list[bytes]]]:
    fragments = yield from render_site_xml(site)
    return {SERVICES_TABLE: [service.content for service in fragments.services]}
