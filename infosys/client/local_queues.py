"""Builds the queue list in the client, from the entries of any BDII or of LDIF files."""

import time
from collections.abc import Iterator
from pathlib import Path

from infosys.client.data_source import DataSource, WarningHandler
from infosys.client.directory_loader import build_class_filter, is_url, load_directory
from infosys.directory.loading import list_ldif_files
from infosys.directory.view import finish
from infosys.file_changes import get_file_signature, is_being_written
from infosys.glue.constants import QUEUE_CLASSES
from infosys.glue.queue_list import list_queues
from infosys.glue.queue_record import QueueQuery, QueueRecord
from infosys.glue.site import group_by_site

_FILE_POLL_SECONDS = 0.5


def load_queues(source: DataSource, query: QueueQuery, report_warning: WarningHandler) -> list[QueueRecord]:
    """Load `source`, and return its queues that satisfy `query`. Skipped data is reported to `report_warning`."""
    directory = load_directory(source.inputs, filter_text=build_class_filter(QUEUE_CLASSES))
    for warning in directory.get_warnings():
        report_warning(warning)
    sites = finish(group_by_site(directory.view))
    return finish(list_queues(sites, query, time.time()))


def poll_queues(
    source: DataSource, query: QueueQuery, poll_seconds: float, report_warning: WarningHandler
) -> Iterator[list[QueueRecord]]:
    """Like `load_queues`, every `poll_seconds` and whenever a file of `source` has changed."""
    while True:
        while any(map(is_being_written, _list_files(source))):
            time.sleep(_FILE_POLL_SECONDS)
        signatures = _get_signatures(source)
        yield load_queues(source, query, report_warning)
        next_read_time = time.monotonic() + poll_seconds
        while time.monotonic() < next_read_time and _get_signatures(source) == signatures:
            time.sleep(_FILE_POLL_SECONDS)


def _list_files(source: DataSource) -> list[Path]:
    return [file for location in source.inputs if not is_url(location) for file in list_ldif_files(Path(location))]


def _get_signatures(source: DataSource) -> dict[Path, object]:
    return {file: get_file_signature(file) for file in _list_files(source)}
