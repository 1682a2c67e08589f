"""The functions that `infosys.client` exports. docs/client.md describes them."""

import logging
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

import msgspec

from infosys.broker import Options, Report
from infosys.client.data_source import DataSource
from infosys.client.ldap import DEFAULT_FILTER, SearchEntry, build_search_request, connect
from infosys.client.match import JobDescription, request_match
from infosys.client.queues import fetch_queues, generate_queue_lists
from infosys.client.watch import EntryChange, SearchWatcher
from infosys.config.settings import Matchmaking
from infosys.errors import UserError
from infosys.glue.queue_record import QueueQuery, QueueRecord
from infosys.ldap.url import Url

log = logging.getLogger("infosys.client")


class QueueFilters(TypedDict, total=False):
    """The keyword arguments that select queues. They are the parameters of `GET /api/queues`."""

    vo: str
    fqan: str
    dn: str
    site: str
    cores: int
    memory_mb: int
    gpus: int
    wall_seconds: int


def list_queues(location: str | Path, **filters: Unpack[QueueFilters]) -> list[QueueRecord]:
    """Return the queues at `location` that satisfy `filters`, unavailable ones included.

    `location` is a node's HTTP URL, the LDAP URL of any BDII, or the `Path` of an LDIF file or directory.
    """
    return fetch_queues(DataSource.from_location(location), _build_query(filters), log.warning)


def watch_queues(
    location: str | Path, *, poll_seconds: float = 60, **filters: Unpack[QueueFilters]
) -> Generator[list[QueueRecord]]:
    """Yield what `list_queues` returns for `location` and `filters`, and again after each change.

    A BDII is read every `poll_seconds`. After the first list, a failure is logged and retried.
    """
    return generate_queue_lists(DataSource.from_location(location), _build_query(filters), poll_seconds, log.warning)


def match_job(
    location: str | Path,
    description: str | bytes,
    *,
    vo: str | None = None,
    fqan: str | None = None,
    dn: str | None = None,
    limit: int | None = None,
    explain: bool = False,
) -> Report:
    """Match the JDL or ADL `description` against the queues at `location`, as the user `vo`, `fqan` and `dn`.

    The report has the best `limit` matches, or all. With `explain`, it counts what each clause removed.
    """
    document = description.encode() if isinstance(description, str) else description
    options = Options(vo=vo, fqan=fqan, dn=dn, limit=limit, explain=explain)
    source = DataSource.from_location(location)
    return request_match(JobDescription.from_document(document), options, source, Matchmaking())


def search_entries(
    url: str,
    filter_text: str = DEFAULT_FILTER,
    attributes: Sequence[str] = (),
    *,
    scope: str = "sub",
    start_tls: bool = False,
    timeout: float = 30,
) -> list[SearchEntry]:
    """Return `attributes` (none means all) of the entries that match `filter_text`, in `scope` of the base of `url`.

    `start_tls` requires TLS on an ldap:// URL. `timeout` is in seconds. An incomplete result raises LdapError.
    """
    server_url = Url.parse(url)
    request = build_search_request(server_url.base, filter_text, attributes, scope)
    with connect(server_url, start_tls=start_tls, timeout=timeout) as connection:
        return list(connection.search(request))


def watch_entries(
    url: str,
    filter_text: str = DEFAULT_FILTER,
    attributes: Sequence[str] = (),
    *,
    scope: str = "sub",
    start_tls: bool = False,
    poll_seconds: float = 60,
) -> Generator[list[EntryChange]]:
    """Yield the entries that `search_entries` finds with these arguments, as additions, and then each batch of changes.

    A server that cannot push changes is searched every `poll_seconds`. A lost connection is reopened.
    """
    server_url = Url.parse(url)
    request = build_search_request(server_url.base, filter_text, attributes, scope)
    open_connection = partial(connect, server_url, start_tls=start_tls)
    return SearchWatcher(open_connection, request, poll_seconds=poll_seconds, report_state=log.info).generate_changes()


def _build_query(filters: QueueFilters) -> QueueQuery:
    try:
        return msgspec.convert(filters, QueueQuery)
    except msgspec.ValidationError as error:
        known_names = ", ".join(QueueQuery.__struct_fields__)
        raise UserError(f"invalid queue filter: {error}; the filters are {known_names}") from None
