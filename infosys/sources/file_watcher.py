"""Polls a file or a directory, and reports files that are added, changed or removed."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall

from infosys.file_changes import FileSignature, get_file_signature, is_being_written, read_write_events
from infosys.paths import is_backup_file, is_directory

log = logging.getLogger(__name__)

# A change is reported when two polls agree on it, so within a second. A file that an editor replaces in two steps is
# then not taken for removed.
POLL_SECONDS = 0.4
# A file that is rewritten between any two polls is reported after this many polls.
MAX_UNSTABLE_POLLS = 4
# A file that is still open for writing, or still growing, is reported after this many polls (one minute), so that
# its source shows a failure instead of old data.
MAX_WRITING_POLLS = 150


class FileState(NamedTuple):
    signature: FileSignature | None  # None if the file does not exist
    is_being_written: bool


FileSignatures = dict[str, FileState]  # by path


@dataclass
class _PendingChange:
    """A change that has been observed but not reported."""

    state: FileState | None  # at the latest poll; None if the file was not listed
    poll_count: int = 1


class FileWatcher:
    """Watches the file at `path`, or the files in the directory at `path` whose names end with `suffix`.

    `on_change` gets the new value of `signatures`. `previous_signatures` is used until the directory can be listed.
    """

    def __init__(
        self,
        clock: IReactorTime,
        path: Path,
        suffix: str,
        on_change: Callable[[FileSignatures], None],
        previous_signatures: FileSignatures,
    ) -> None:
        self.path = path
        self.signatures = previous_signatures
        self._suffix = suffix
        self._on_change = on_change
        self._listing_error = ""
        self._pending_changes: dict[str, _PendingChange] = {}
        try:
            self._is_directory = is_directory(path)
        except OSError:
            self._is_directory = bool(previous_signatures.keys() - {str(path)})
        current_states = self._read_states()
        if current_states is not None:
            # A reload must not make a source read a file that its previous watcher was still waiting for.
            self.signatures = {
                file: previous_signatures.get(file, state) if state.is_being_written else state
                for file, state in current_states.items()
            }
        self._poll_loop = LoopingCall(self._poll_and_log_errors)
        self._poll_loop.clock = clock
        self._poll_loop.start(POLL_SECONDS, now=False)

    def stop(self) -> None:
        """Stop polling."""
        if self._poll_loop.running:
            self._poll_loop.stop()

    def _read_states(self) -> FileSignatures | None:
        """Return the current state of each file, or None if the directory cannot be listed."""
        if not self._is_directory:
            return {str(self.path): self._read_state(str(self.path))}
        try:
            with os.scandir(self.path) as listing:
                files = [item.path for item in listing if item.name.endswith(self._suffix) and not item.is_dir()]
        except OSError as error:
            if str(error) != self._listing_error:
                log.error("%s cannot be listed, so its sources are unchanged: %s", self.path, error.strerror)
            self._listing_error = str(error)
            return None
        self._listing_error = ""
        return {file: self._read_state(file) for file in files}

    def _read_state(self, file: str) -> FileState:
        closed_state = FileState(get_file_signature(file), is_being_written=False)
        if closed_state == self.signatures.get(file):
            return closed_state
        return FileState(closed_state.signature, is_being_written(file))

    def _poll_and_log_errors(self) -> None:
        try:
            self._poll_files()
        except Exception:  # it would stop the LoopingCall permanently
            log.exception("internal error while watching %s", self.path)

    def _poll_files(self) -> None:
        read_write_events()
        current_states = self._read_states()
        if current_states is None:
            return
        if current_states == self.signatures:
            self._pending_changes.clear()
            return
        stable_states = dict(self.signatures)
        earlier_changes = self._pending_changes
        self._pending_changes = {}
        for file in current_states.keys() | self.signatures.keys():
            state = current_states.get(file)
            if state == self.signatures.get(file):
                continue
            earlier_change = earlier_changes.get(file)
            if earlier_change is None:
                self._pending_changes[file] = _PendingChange(state)
            elif not _is_ready_to_report(earlier_change, state):
                self._pending_changes[file] = _PendingChange(state, earlier_change.poll_count + 1)
            elif state is None:
                del stable_states[file]
            else:
                stable_states[file] = state
        if stable_states != self.signatures:
            self.signatures = stable_states
            self._on_change(stable_states)


def _is_ready_to_report(earlier_change: _PendingChange, state: FileState | None) -> bool:
    poll_count = earlier_change.poll_count + 1
    if state is None:
        return earlier_change.state is None
    if state.is_being_written or _has_grown(earlier_change.state, state):
        return poll_count >= MAX_WRITING_POLLS
    return state == earlier_change.state or poll_count >= MAX_UNSTABLE_POLLS


def _has_grown(earlier_state: FileState | None, state: FileState) -> bool:
    """A loop that appends with `>>` closes the file after each write."""
    if not (earlier_state and earlier_state.signature and state.signature):
        return False
    is_same_file = state.signature.inode == earlier_state.signature.inode
    return is_same_file and state.signature.size > earlier_state.signature.size


def select_source_files(signatures: FileSignatures, skipped_names: tuple[str, ...] = ()) -> list[Path]:
    """Return the paths in `signatures` in order of precedence, without backup files and `skipped_names`."""
    paths = map(Path, sorted(signatures))
    return [path for path in paths if not is_backup_file(path.name) and path.name not in skipped_names]
