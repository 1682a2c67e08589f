"""Tests of paths and file names.

`is_file` and `is_directory` raise PermissionError for an inaccessible path, where pathlib returns False.
"""

import stat
from pathlib import Path

_BACKUP_PREFIXES = (".", "#")
_BACKUP_SUFFIXES = ("~", ".bak", ".old", ".orig", ".rej", ".swp", ".swo", ".tmp", ".save", ".disabled")
_PACKAGE_MANAGER_MARKERS = (".rpm", ".dpkg-", ".ucf-")


def _get_mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError, ValueError:
        return 0


def is_file(path: Path) -> bool:
    """Return whether `path` is a regular file or a link to one."""
    return stat.S_ISREG(_get_mode(path))


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory or a link to one."""
    return stat.S_ISDIR(_get_mode(path))


def is_backup_file(name: str) -> bool:
    """Return whether `name` is that of a hidden file, or of a copy made by an editor or a package manager."""
    if name.startswith(_BACKUP_PREFIXES) or name.endswith(_BACKUP_SUFFIXES):
        return True
    return any(marker in name for marker in _PACKAGE_MANAGER_MARKERS)
