"""Detects that a file has changed, and that a process is still writing it."""

import fcntl
import os
import signal
from functools import cache
from pathlib import Path
from typing import NamedTuple

# These refuse a lease with EAGAIN whenever the server has granted no delegation, so EAGAIN proves no writer.
_NETWORK_FILESYSTEMS = frozenset({"nfs", "nfs4", "cifs", "smb3"})


class FileSignature(NamedTuple):
    """Equal signatures of one path mean that the file has not changed."""

    inode: int
    size: int
    modification_time_ns: int
    change_time_ns: int


def get_file_signature(path: str | Path) -> FileSignature | None:
    """Return the signature of the file at `path`, or None if stat() fails."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return FileSignature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def is_being_written(path: str | Path) -> bool:
    """Return whether a process on this host has the regular file at `path` open for writing.

    The kernel tells the file's owner and root directly. For other users the answer comes from inotify, which knows
    only of writes since the first call for a file in the same directory.
    """
    if not os.path.isfile(path):
        return False
    try:
        return _is_read_lease_refused(path)
    except OSError:
        pass
    try:
        return _get_write_monitor().has_unclosed_write(Path(path).resolve())
    except OSError:
        return False


def read_write_events() -> None:
    """Empty the inotify queue of `is_being_written`. Call this regularly: a full queue drops new events."""
    if _get_write_monitor.cache_info().currsize:
        _get_write_monitor().read_events()


def _is_read_lease_refused(path: str | Path) -> bool:
    """A read lease is refused while a writer has the file open. Raises OSError if leases are not available."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # A writer that opens the file during the lease triggers a signal. SIGIO, the default, would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        if _get_filesystem_type(Path(path).resolve()) in _NETWORK_FILESYSTEMS:
            raise
        return True
    finally:
        os.close(descriptor)
    return False


def _get_filesystem_type(resolved_path: Path) -> str:
    import psutil

    types_by_mount_point = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    for mount_point in (resolved_path, *resolved_path.parents):
        if mount_point in types_by_mount_point:
            return types_by_mount_point[mount_point]
    return ""


class _WriteMonitor:
    """Tracks, with inotify, the files that were modified and have not been closed since."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self._inotify = INotify()
        self._modify_mask = flags.MODIFY
        self._overflow_mask = flags.Q_OVERFLOW
        self._event_mask = flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_FROM | flags.MOVED_TO | flags.DELETE
        self._event_mask |= flags.EXCL_UNLINK
        self._unclosed_files: set[tuple[int, str]] = set()  # the watch descriptor of the directory, and the name

    def has_unclosed_write(self, resolved_path: Path) -> bool:
        """Start to watch the directory of `resolved_path`, and return whether that file is being written."""
        watch_descriptor = self._inotify.add_watch(resolved_path.parent, self._event_mask)
        self.read_events()
        return (watch_descriptor, resolved_path.name) in self._unclosed_files

    def read_events(self) -> None:
        """Apply the events that the kernel has queued."""
        for event in self._inotify.read(timeout=0):
            if event.mask & self._overflow_mask:
                self._unclosed_files.clear()
            elif event.mask & self._modify_mask:
                self._unclosed_files.add((event.wd, event.name))
            else:
                self._unclosed_files.discard((event.wd, event.name))


@cache
def _get_write_monitor() -> _WriteMonitor:
    return _WriteMonitor()
