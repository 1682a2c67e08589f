"""The state directory: the last good data of each source, and small records such as the registrations."""

import fcntl
import hashlib
import logging
import math
import os
import re
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from infosys.directory.layer import Visibility
from infosys.errors import UserError
from infosys.runtime.timer import Timer
from infosys.sources.saved_source import (
    SavedSource,
    compute_schema_digest,
    get_saved_identity,
    get_saved_origin,
    publish_saved_data,
    snapshot_source,
)
from infosys.sources.source import RunState, Source
from infosys.sources.spec import SourceContext, SourceType
from infosys.sources.state_files import STATE_SUFFIX, TEMPORARY_SUFFIX, read_state_file, write_state_file

log = logging.getLogger(__name__)

# Changes are batched for this long, so that a busy source is not written for each change.
WRITE_DELAY_SECONDS = 0.5
_RECORD_DELAY_SECONDS = 0.05
_RETRY_SECONDS = 10
# The delay is at least this multiple of the CPU time of the previous batch, which limits saving to 3% of a core.
_DELAY_PER_CPU_SECOND = 30
_AGES_RECORD = "ages"
_REMOVED_RECORD = "removed"


class _FileAge(NamedTuple):
    """Lets a run confirm unchanged data without rewriting the source's file."""

    saved_success: float  # the `last_success` inside the file
    confirmed_success: float


class _RemovedSource(NamedTuple):
    file_name: str
    expiry_time: float


@dataclass
class _WriteBatch:
    """The files to write and to delete, by name without STATE_SUFFIX. The writer thread calls the functions."""

    writes: dict[str, Callable[[], object]] = field(default_factory=dict)
    deletions: set[str] = field(default_factory=set)


class StateStore:
    """Saves to `directory` in a background thread.

    An unusable or locked directory raises an error if it `is_required`. Otherwise nothing is saved, and `write_error`
    has the cause.
    """

    def __init__(self, directory: Path, context: SourceContext, is_required: bool = True) -> None:
        self.write_error = ""
        self._directory = directory
        self._context = context
        self._schema_digest = compute_schema_digest(context.tree.schema)
        self._writer = ThreadPoolExecutor(1, "state")  # one thread keeps the batches in order
        self._flush_timer = Timer(context.reactor)
        self._expiry_timer = Timer(context.reactor)
        self._delay_seconds = WRITE_DELAY_SECONDS
        self._changed_sources: dict[str, Source] = {}  # by file name
        self._changed_records: dict[str, Callable[[], object]] = {}
        self._next_batch = _WriteBatch()
        self._running_batch: _WriteBatch | None = None
        self._saved_revisions: dict[str, int] = {}  # the Publisher.revision that each source's file holds
        self._lock_descriptor = self._lock_directory(is_required)
        self._ages = self.read_record(_AGES_RECORD, dict[str, _FileAge]) or {}
        self._removed_sources = self.read_record(_REMOVED_RECORD, dict[str, _RemovedSource]) or {}  # by identity
        # A file is restored by name only once, and only if its source was configured when the node stopped.
        self._unclaimed_files: set[str] = set()
        if self._is_open:
            self._unclaimed_files = {path.stem for path in directory.glob(f"source-*{STATE_SUFFIX}")}
            self._unclaimed_files -= {removed.file_name for removed in self._removed_sources.values()}
            for path in directory.glob(f"*{TEMPORARY_SUFFIX}"):
                self._writer.submit(path.unlink)

    def _lock_directory(self, is_required: bool) -> int | None:
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._directory, os.O_RDONLY)
        except OSError as error:
            if is_required:
                raise
            self._set_write_error(error.strerror or str(error))
            return None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            cause = "another node is using this state directory"
            if is_required:
                raise UserError(f"{self._directory}: {cause}") from None
            self._set_write_error(cause)
            return None
        return descriptor

    @property
    def _is_open(self) -> bool:
        return self._lock_descriptor is not None

    def close(self) -> None:
        """Write all pending changes, and release the directory."""
        if self._lock_descriptor is None:
            return
        self._flush_timer.cancel()
        self._expiry_timer.cancel()
        self._flush_changes()
        self._writer.shutdown()
        os.close(self._lock_descriptor)
        self._lock_descriptor = None

    # Records

    def read_record[T](self, name: str, value_type: type[T]) -> T | None:
        """Return the record `name` as `value_type`, or None if it is missing or damaged."""
        return read_state_file(self._get_path(name), value_type) if self._is_open else None

    def save_record(self, name: str, get_value: Callable[[], object]) -> None:
        """Save the result of `get_value` as the record `name`. It is called shortly, once for several changes."""
        self._changed_records[name] = get_value
        self._schedule_flush(_RECORD_DELAY_SECONDS)

    # Sources

    def save_source(self, source: Source) -> None:
        """Save the data of `source` shortly, if it has changed."""
        if source.last_success is not None:
            self._changed_sources[_get_file_name(source)] = source
            self._schedule_flush(self._delay_seconds)

    def restore_source(self, source: Source) -> None:
        """Publish the saved data of `source`, if it has saved data and no data of its own yet."""
        if not source.spec.is_persistent or source.last_success is not None or source.run_state is RunState.CLOSED:
            return
        if not (self._unclaimed_files or self._removed_sources):
            return
        file_name = _get_file_name(source)
        if file_name in self._unclaimed_files:
            self._unclaimed_files.remove(file_name)
            self._restore_file(source, file_name, was_removed=False)
            return
        removed = self._removed_sources.pop(get_saved_identity(source), None)
        if removed:
            self._restore_file(source, removed.file_name, was_removed=True)
            self._delete_file(removed.file_name)
            self._on_removed_sources_changed()

    def _restore_file(self, source: Source, file_name: str, *, was_removed: bool) -> None:
        saved = self._read_saved_source(file_name)
        if not saved or (saved.is_private and source.spec.visibility == Visibility.ANYONE):
            return
        publish_saved_data(source, saved, self._schema_digest)
        has_new_command = source.spec.source_type == SourceType.PROVIDER and saved.origin != get_saved_origin(source)
        is_outdated = was_removed or has_new_command
        source.resume_from_saved(self._get_last_success(file_name, saved), is_outdated)
        is_file_current = saved.schema_digest == self._schema_digest and saved.hold_seconds == source.spec.hold_seconds
        if is_file_current and not is_outdated:
            self._saved_revisions[file_name] = source.publisher.revision
            self._ages[file_name] = _FileAge(saved.last_success, source.last_success or 0)

    def _read_saved_source(self, file_name: str) -> SavedSource | None:
        for batch in filter(None, (self._next_batch, self._running_batch)):
            build_value = batch.writes.get(file_name)
            if build_value and isinstance(value := build_value(), SavedSource):
                return value
        return self.read_record(file_name, SavedSource)

    def _get_last_success(self, file_name: str, saved: SavedSource) -> float:
        age = self._ages.get(file_name)
        return age.confirmed_success if age and age.saved_success == saved.last_success else saved.last_success

    def discard_source(self, source: Source) -> None:
        """Delete the file that has the present name of `source`."""
        file_name = _get_file_name(source)
        self._changed_sources.pop(file_name, None)
        self._delete_file(file_name)

    def retain_removed_source(self, source: Source) -> None:
        """Keep the data of `source`, which is being removed, for its hold time in case it returns."""
        spec = source.spec
        if not (spec.is_persistent and self._is_open):
            return
        file_name = _get_file_name(source)
        self._changed_sources.pop(file_name, None)
        if spec.source_type == SourceType.REGISTRANT:  # its data ends with its registration
            self._delete_file(file_name)
        elif file_name in self._unclaimed_files:
            self._retain_unclaimed_file(file_name)
        elif not source.publisher.is_empty:
            self._queue_source(file_name, source)
            self._retain_file(file_name, get_saved_identity(source), spec.hold_seconds)
        elif file_name in self._ages:
            self._delete_file(file_name)

    def release_unclaimed_files(self, sources: Collection[Source]) -> None:
        """Treat the files that none of `sources` has claimed as those of removed sources."""
        # Until every list has been read, a source may still be added for such a file.
        lists = (source for source in sources if source.spec.source_type == SourceType.LIST)
        if self._unclaimed_files and all(source.last_success for source in lists):
            for file_name in self._unclaimed_files - set(map(_get_file_name, sources)):
                self._retain_unclaimed_file(file_name)
            # A source that was renamed while the node was stopped is found by its identity.
            for source in sources:
                self.restore_source(source)
        self._delete_expired_files()

    def _retain_unclaimed_file(self, file_name: str) -> None:
        self._unclaimed_files.remove(file_name)
        saved = self.read_record(file_name, SavedSource)
        if saved and saved.hold_seconds and not saved.identity.startswith(SourceType.REGISTRANT):
            self._retain_file(file_name, saved.identity, saved.hold_seconds)
        else:
            self._delete_file(file_name)

    def _retain_file(self, file_name: str, identity: str, hold_seconds: float) -> None:
        previous = self._removed_sources.get(identity)
        if previous and previous.file_name != file_name:
            self._delete_file(previous.file_name)
        self._removed_sources[identity] = _RemovedSource(file_name, self._context.reactor.seconds() + hold_seconds)
        self._on_removed_sources_changed()

    def _on_removed_sources_changed(self) -> None:
        self.save_record(_REMOVED_RECORD, lambda: self._removed_sources)
        self._expiry_timer.schedule(0, self._delete_expired_files)

    def _delete_expired_files(self) -> None:
        now = self._context.reactor.seconds()
        for identity, removed in list(self._removed_sources.items()):
            if removed.expiry_time <= now:
                del self._removed_sources[identity]
                self._delete_file(removed.file_name)
                self.save_record(_REMOVED_RECORD, lambda: self._removed_sources)
        next_expiry_time = min((removed.expiry_time for removed in self._removed_sources.values()), default=math.inf)
        self._expiry_timer.schedule(next_expiry_time - now, self._delete_expired_files)

    # Writing

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}{STATE_SUFFIX}"

    def _delete_file(self, file_name: str) -> None:
        self._saved_revisions.pop(file_name, None)
        self._ages.pop(file_name, None)
        self._unclaimed_files.discard(file_name)
        self._next_batch.writes.pop(file_name, None)
        self._next_batch.deletions.add(file_name)
        self._schedule_flush(self._delay_seconds)

    def _queue_source(self, file_name: str, source: Source) -> None:
        last_success = source.last_success
        if last_success is None:
            return
        if self._saved_revisions.get(file_name) == source.publisher.revision:
            self._ages[file_name] = self._ages[file_name]._replace(confirmed_success=last_success)
            return
        if file_name not in self._saved_revisions:
            self._release_file_name(file_name)
        self._saved_revisions[file_name] = source.publisher.revision
        self._ages[file_name] = _FileAge(last_success, last_success)
        self._next_batch.deletions.discard(file_name)
        self._next_batch.writes[file_name] = snapshot_source(
            source, last_success, self._context.tree.schema, self._schema_digest
        )

    def _release_file_name(self, file_name: str) -> None:
        """A new source takes the name of a removed one, and overwrites its file."""
        for identity, removed in list(self._removed_sources.items()):
            if removed.file_name == file_name:
                del self._removed_sources[identity]
                self._changed_records[_REMOVED_RECORD] = lambda: self._removed_sources

    def _schedule_flush(self, delay_seconds: float) -> None:
        if self._running_batch or not self._is_open:
            return
        if self._context.reactor.seconds() + delay_seconds < (self._flush_timer.due_time or math.inf):
            self._flush_timer.schedule(delay_seconds, self._flush_changes)

    def _flush_changes(self) -> None:
        for file_name, source in self._changed_sources.items():
            self._queue_source(file_name, source)
        self._changed_records[_AGES_RECORD] = lambda: self._ages
        batch = self._next_batch
        for name, get_value in self._changed_records.items():
            batch.writes[name] = partial(copy, copy(get_value()))
        self._changed_sources = {}
        self._changed_records = {}
        self._next_batch = _WriteBatch()
        self._running_batch = batch
        self._writer.submit(self._write_batch, batch)

    def _write_batch(self, batch: _WriteBatch) -> None:
        """Runs in the writer thread. Deletions come last, so that a crash does not lose a renamed source."""
        start_cpu_seconds = time.thread_time()
        errors: dict[str, str] = {}
        for name in [*batch.writes, *batch.deletions]:
            try:
                if name in batch.writes:
                    write_state_file(self._get_path(name), batch.writes[name]())
                else:
                    self._get_path(name).unlink(missing_ok=True)
            except OSError as error:
                errors[name] = error.strerror or str(error)
        cpu_seconds = time.thread_time() - start_cpu_seconds
        self._context.reactor.callFromThread(self._on_batch_written, batch, errors, cpu_seconds)

    def _on_batch_written(self, batch: _WriteBatch, errors: dict[str, str], cpu_seconds: float) -> None:
        self._running_batch = None
        self._set_write_error(next(iter(errors.values()), ""))
        next_batch = self._next_batch
        for name in errors.keys() - next_batch.writes.keys() - next_batch.deletions:
            if name in batch.writes:
                next_batch.writes[name] = batch.writes[name]
            else:
                next_batch.deletions.add(name)
        if errors:
            self._delay_seconds = _RETRY_SECONDS
        else:
            self._delay_seconds = max(WRITE_DELAY_SECONDS, _DELAY_PER_CPU_SECOND * cpu_seconds)
        if self._changed_records and not errors:
            self._schedule_flush(_RECORD_DELAY_SECONDS)
        elif self._changed_sources or self._changed_records or next_batch.writes or next_batch.deletions:
            self._schedule_flush(self._delay_seconds)

    def _set_write_error(self, cause: str) -> None:
        if cause and cause != self.write_error:
            log.error("saving to %s: %s", self._directory, cause)
        elif self.write_error and not cause:
            log.info("saving to %s: works again", self._directory)
        self.write_error = cause


def _get_file_name(source: Source) -> str:
    name = source.spec.name
    readable_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:80]
    return f"source-{readable_name}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"
