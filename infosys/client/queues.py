"""Lists queues from a node, any BDII or LDIF files, once or each time that the list changes."""

from collections.abc import Generator, Iterator
from http import HTTPStatus

import msgspec

from infosys.client.data_source import DataSource, WarningHandler
from infosys.client.http import send_request
from infosys.client.ldap import ServerUnreachableError
from infosys.client.retry import RetryDelay
from infosys.errors import UserError
from infosys.glue.queue_record import QueueList, QueueQuery, QueueRecord

_QUEUES_PATH = "/api/queues"
# Below the usual read timeouts of reverse proxies, which are 30 to 60 s.
_LONG_POLL_SECONDS = 25


def fetch_queues(source: DataSource, query: QueueQuery, report_warning: WarningHandler) -> list[QueueRecord]:
    """Return the queues of `source` that satisfy `query`. `report_warning` is called if invalid data was skipped."""
    if source.node_url:
        response = send_request(source.node_url, _QUEUES_PATH, parameters=msgspec.to_builtins(query))
        return response.decode_json(QueueList).queues
    from infosys.client.local_queues import load_queues  # it doubles the start-up time of a request to a node

    return load_queues(source, query, report_warning)


def generate_queue_lists(
    source: DataSource, query: QueueQuery, poll_seconds: float, report_warning: WarningHandler
) -> Generator[list[QueueRecord]]:
    """Yield the queues of `source` that satisfy `query`, and then the whole list again after each change.

    A node reports changes by long poll. A BDII is read every `poll_seconds`; files are also read when they change.
    A failure before the first list is raised. A later one goes to `report_warning`, and is retried.
    """
    previous_queues = None
    previous_warning = None
    retry_delay = RetryDelay()

    def report_new_warning(warning: str) -> None:
        nonlocal previous_warning
        if warning != previous_warning:
            previous_warning = warning
            report_warning(warning)

    while True:
        if source.node_url:
            queue_lists = _long_poll_node(source.node_url, query)
        else:
            from infosys.client.local_queues import poll_queues

            queue_lists = poll_queues(source, query, poll_seconds, report_new_warning)
        try:
            for queues in queue_lists:
                retry_delay.reset()
                # The age rises with the clock, which is not a change of the queue.
                ageless_queues = [msgspec.structs.replace(queue, data_age_seconds=None) for queue in queues]
                if ageless_queues != previous_queues:
                    previous_queues = ageless_queues
                    yield queues
        except (UserError, OSError) as error:
            if previous_queues is None:
                raise
            report_new_warning(f"{error}; trying again")
            retry_delay.wait_before_retry()


def _long_poll_node(node_url: str, query: QueueQuery) -> Iterator[list[QueueRecord]]:
    parameters = msgspec.to_builtins(query) | {"wait": _LONG_POLL_SECONDS}
    etag = None
    while True:
        response = send_request(node_url, _QUEUES_PATH, parameters=parameters, etag=etag)
        if response.status != HTTPStatus.NOT_MODIFIED:
            queues = response.decode_json(QueueList).queues
            etag = response.etag
            if not etag:
                raise ServerUnreachableError(f"{node_url}: the response has no ETag header, which a watch needs")
            yield queues
