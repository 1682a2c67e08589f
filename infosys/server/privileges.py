"""Drops root privileges after the ports are bound and the host key is read."""

import logging
import os
import pwd
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from infosys.config.settings import Settings
from infosys.errors import UserError, describe_error
from infosys.file_permissions import find_unsafe_permission
from infosys.hostname import is_loopback
from infosys.sources.state_files import STATE_SUFFIX, TEMPORARY_SUFFIX

log = logging.getLogger(__name__)

DEFAULT_USERS = ("infosys", "nobody")
BDII_USERS = ("ldap", "openldap")  # BDII's providers and their files expect one of these

_PRINT_FIRST_UNREADABLE = 'for path; do [ -r "$path" ] || { printf %s "$path"; exit; }; done'


def check_ownership(files: Iterable[Path], settings: Settings) -> None:
    """Raise UserError if another user could change one of `files`, or a file in `settings.tls` that grants access."""
    trusted_uid = _get_account(settings.user).pw_uid if settings.user else 0
    paths = list(files)
    if settings.tls:
        identity_paths = (settings.tls.ca_folder, settings.tls.voms_folder, settings.tls.gridmap)
        paths += [path for path in identity_paths if path and path.exists()]
    for path in paths:
        unsafe_permission = find_unsafe_permission(path, trusted_uid)
        if unsafe_permission:
            raise UserError(f"{path} is refused, because other users could change it: {unsafe_permission}")


def find_target_account(settings: Settings) -> pwd.struct_passwd | None:
    """Return the account that a node with `settings` switches to, or None if it keeps the current one."""
    if os.getuid() != 0:
        return None
    existing_users = {account.pw_name for account in pwd.getpwall()}
    candidates = (*BDII_USERS, *DEFAULT_USERS) if settings.bdii else DEFAULT_USERS
    account = _get_account(settings.user or next((name for name in candidates if name in existing_users), "root"))
    return account if account.pw_uid != 0 else None


def drop_privileges(
    account: pwd.struct_passwd, settings: Settings, files: Iterable[Path], *, is_listening: bool
) -> None:
    """Switch to `account`, which must be able to read the configuration `files` and all that `settings` name.

    If it cannot, a node stays root only if no user was configured and no other host can reach it.
    """
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    required_paths = [*_get_required_paths(settings), *files]
    if settings.state and not settings.is_default_state:
        settings.state.mkdir(0o700, parents=True, exist_ok=True)
        required_paths.append(settings.state.parent)
    unreadable_path = _find_unreadable_path(filter(Path.exists, required_paths), account, groups)
    if unreadable_path:
        problem = f"the user {account.pw_name} cannot read {unreadable_path}"
        is_exposed = is_listening and not all(is_loopback(address.host) for address in settings.all_addresses)
        if settings.user or is_exposed:
            raise UserError(f"{problem}; grant access, or choose another user with --user (--user root stays root)")
        log.warning("running as root, providers included, because %s; this is allowed on loopback only", problem)
        return
    if settings.state:
        try:
            _transfer_state_directory(settings.state, account)
        except (OSError, UserError) as error:
            if not settings.is_default_state:
                raise
            log.warning("the default state directory is not usable: %s", describe_error(error))
    os.setgroups(groups)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    log.info("running as user %s", account.pw_name)


def _get_account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise UserError(f"there is no user {name!r}; choose another with --user") from None


def _get_required_paths(settings: Settings) -> list[Path]:
    paths = [Path(os.__file__), Path(__file__), Path(sys.executable), *settings.source_paths]
    if settings.gris:
        paths += [Path(provider.command[0]) for provider in settings.gris.providers if "/" in provider.command[0]]
    return paths


def _find_unreadable_path(paths: Iterable[Path], account: pwd.struct_passwd, groups: list[int]) -> str:
    """Return the first of `paths` that `account` cannot read, or an empty string."""
    command = ["/bin/sh", "-c", _PRINT_FIRST_UNREADABLE, "sh", *map(str, paths)]
    result = subprocess.run(
        command, user=account.pw_uid, group=account.pw_gid, extra_groups=groups, capture_output=True
    )
    return os.fsdecode(result.stdout)


def _transfer_state_directory(directory: Path, account: pwd.struct_passwd) -> None:
    """Give `account` the `directory` and its state files, if they belong to root."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if directory.stat().st_uid == 0:
        for path in directory.iterdir():
            # The batch provider writes to infosys/, and a default state directory is named after its port.
            is_known_directory = path.name in ("infosys", "lost+found") or path.name.isdigit()
            if path.suffix not in (STATE_SUFFIX, TEMPORARY_SUFFIX) and not is_known_directory:
                raise UserError(f"{directory} has other files, such as {path.name}; give the node its own directory")
    for path in [directory, *directory.glob(f"*{STATE_SUFFIX}")]:
        status = path.lstat()
        # A file with several hard links could be any file of root's.
        if status.st_uid == 0 and (path.is_dir() or status.st_nlink == 1):
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
