"""Detects programs and configuration files that other users could modify."""

import grp
import os
import pwd
import stat
from pathlib import Path

# Root and the user who started the process. The current user is trusted too, after privileges are dropped.
_STARTUP_UIDS = {0, os.getuid(), int(os.environ.get("SUDO_UID", 0))}


def find_unsafe_permission(path: Path, trusted_uid: int = 0) -> str | None:
    """Describe the first component of `path` through which an untrusted user could replace the file.

    `trusted_uid` is one more user to trust. Returns None if every component is safe.
    """
    trusted_uids = {*_STARTUP_UIDS, os.getuid(), trusted_uid}
    absolute_path = path.absolute()
    resolved_path = path.resolve()
    for symlink in filter(Path.is_symlink, (absolute_path, *absolute_path.parents)):
        if symlink.lstat().st_uid not in trusted_uids:
            return f"the link {symlink} belongs to another user"
    for component in dict.fromkeys([resolved_path, *resolved_path.parents, *absolute_path.parents]):
        status = component.stat()
        if status.st_uid not in trusted_uids:
            return f"{component} belongs to another user (uid {status.st_uid}); chown it"
        if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX:
            continue  # in a sticky directory, only its owner can replace a file
        if status.st_mode & stat.S_IWOTH:
            return f"{component} can be written by anyone; chmod o-w it"
        if status.st_mode & stat.S_IWGRP and not _has_private_group(status):
            return f"{component} can be written by its group; chmod g-w it"
    return None


def _has_private_group(status: os.stat_result) -> bool:
    """Many systems give each user a private group, and a umask that makes files writable by that group."""
    try:
        group = grp.getgrgid(status.st_gid)
        owner_name = pwd.getpwuid(status.st_uid).pw_name
    except KeyError:
        return False
    return group.gr_name in (owner_name, "root") and set(group.gr_mem) <= {owner_name}
