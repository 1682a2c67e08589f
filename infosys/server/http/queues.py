"""`GET /api/queues`: the queue list, with a long poll on its ETag."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from itertools import batched
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from infosys.cache import BoundedCache
from infosys.directory.view import View
from infosys.errors import UserError
from infosys.glue.compute import SiteQueues, build_queue_model
from infosys.glue.queue_list import get_data_age, list_site_queues
from infosys.glue.queue_record import QueueQuery, QueueRecord
from infosys.glue.site import group_by_site
from infosys.server.http.changes import get_change_notifier
from infosys.server.http.messages import JSON, Request, Response, compute_etag
from infosys.steps import Steps

MAX_WAIT_SECONDS = 300
# A record has the figures of up to 500 VOs, and then takes a quarter of a millisecond to encode.
_RECORDS_PER_STEP = 50
# For each site. One query is cached for each VO that polls, and a record shares its nested values with the model.
_MAX_CACHED_QUERIES = 64
_MAX_CACHED_BYTES = 4 * 1024 * 1024
_BYTES_PER_RECORD = 400
_ALL_SUFFIXES = b""


class _SiteRecords(NamedTuple):
    records: list[QueueRecord]  # with no data age, which changes every second
    digest: bytes  # of the records; empty if there are none


class QueueListing(NamedTuple):
    records: list[QueueRecord]  # with no data age
    etag: str  # changes only when `records` do
    next_downtime_boundary: float  # the next time at which `records` can change without new data
    truncated_sites: list[str]  # the sites that exceed a limit of the queue model, and so lack some queues


_records_by_site: WeakKeyDictionary[SiteQueues, BoundedCache[tuple[QueueQuery, int], _SiteRecords]]
_records_by_site = WeakKeyDictionary()


def parse_queue_query(parameters: Mapping[str, str]) -> QueueQuery:
    """Return the query in `parameters`. Empty values, which a form sends, are ignored."""
    values = {name: parameters[name].strip() for name in parameters if parameters[name].strip()}
    try:
        return msgspec.convert(values, QueueQuery, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"invalid query parameter: {error}") from None


def build_queue_listing(view: View, query: QueueQuery, now: float) -> Steps[QueueListing]:
    """List the queues in `view` that `query` selects at the time `now`. Only changed sites are listed again."""
    records: list[QueueRecord] = []
    digests = []
    boundaries = [math.inf]
    truncated_sites = []
    model = yield from build_queue_model((yield from group_by_site(view)))
    for site, site_queues in model.items():
        site_records = yield from _get_site_records(site_queues, query, now)
        records += site_records.records
        digests.append(site_records.digest)
        passed_count = site_queues.count_passed_boundaries(now)
        boundaries += site_queues.downtime_boundaries[passed_count : passed_count + 1]
        if site_queues.is_truncated:
            truncated_sites.append(site.name)
    return QueueListing(records, compute_etag(b"".join(digests)), min(boundaries), truncated_sites)


def _get_site_records(site_queues: SiteQueues, query: QueueQuery, now: float) -> Steps[_SiteRecords]:
    cache = _records_by_site.get(site_queues)
    if cache is None:
        cache = _records_by_site[site_queues] = BoundedCache(
            max_entries=_MAX_CACHED_QUERIES,
            max_bytes=_MAX_CACHED_BYTES,
            get_size=lambda _, cached: _BYTES_PER_RECORD * len(cached.records),
        )
    cache_key = (query, site_queues.count_passed_boundaries(now))
    site_records = cache.get(cache_key)
    if site_records is None:
        records = yield from list_site_queues(site_queues, query, now)
        records = [replace(record, data_age_seconds=None) for record in records]
        records_hash = hashlib.sha256()
        for batch in batched(records, _RECORDS_PER_STEP, strict=False):
            records_hash.update(msgspec.json.encode(batch))
            yield
        site_records = _SiteRecords(records, records_hash.digest() if records else b"")
        cache.store(cache_key, site_records)
    return site_records


async def get_queues(request: Request) -> Response:
    """Return the queues that `request` selects. With `wait`, hold the response while the client's copy is current."""
    request.reject_unknown_parameters(*QueueQuery.__struct_fields__, "wait")
    query = parse_queue_query({name: request.get_parameter(name) for name in QueueQuery.__struct_fields__})
    wait_seconds = _parse_wait(request.get_parameter("wait") or "0")
    context = request.context
    deadline = context.reactor.seconds() + wait_seconds
    while True:
        view = await request.wait_for_view()
        version = context.directory.tree.version
        listing = await request.run_steps(build_queue_listing(view, query, context.reactor.seconds()))
        now = context.reactor.seconds()
        if not request.has_cached(listing.etag) or not 0 < deadline - now <= wait_seconds:
            return Response(_stream_records(listing.records, now), JSON, etag=listing.etag)
        # On-demand sources must keep running, or their data would never change.
        context.source_manager.add_subscription(_ALL_SUFFIXES)
        try:
            timeout_seconds = min(deadline, listing.next_downtime_boundary) - now
            await get_change_notifier(context).wait_for_change(version, timeout_seconds)
        finally:
            context.source_manager.remove_subscription(_ALL_SUFFIXES)


def _parse_wait(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_WAIT_SECONDS:
        raise UserError(f"invalid wait {text[:100]!r}; expected a number of seconds from 0 to {MAX_WAIT_SECONDS}")
    return seconds


def _stream_records(records: list[QueueRecord], now: float) -> Iterator[bytes]:
    yield b'{"queues":['
    for index, batch in enumerate(batched(records, _RECORDS_PER_STEP, strict=False)):
        if index > 0:
            yield b","
        dated_records = [replace(record, data_age_seconds=get_data_age(record.published_at, now)) for record in batch]
        yield msgspec.json.encode(dated_records)[1:-1]
    yield b"]}"
