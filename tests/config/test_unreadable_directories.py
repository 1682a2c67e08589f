"""A file that cannot be accessed is reported as an error, and never treated as absent."""

import errno
import os
from pathlib import Path

import pytest
from twisted.internet.task import Clock

from infosys.cli import status
from infosys.config.loader import NodeOptions, load_configuration
from infosys.errors import UserError
from infosys.paths import is_directory, is_file
from infosys.sources.file_watcher import FileWatcher
from tests.sources.helpers import (
    write_bdii_conf,
)
from tests.support.files import write_file, write_script


@pytest.fixture
def deny_access(monkeypatch):
    """Makes stat() fail for a path as if its directory were unreadable, also for root."""
    real_stat = os.stat
    denied_paths = []

    def stat_or_deny(path, **options):
        if str(path) in denied_paths:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return real_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat_or_deny)
    return lambda path: denied_paths.append(str(path))


def test_absent_path_is_neither_file_nor_directory(tmp_path):
    file = write_file(tmp_path / "file", "")
    paths = file, tmp_path, tmp_path / "none", file / "below", Path("a\0b")
    assert [(is_file(path), is_directory(path)) for path in paths] == [
        (True, False),
        (False, True),
        *[(False, False)] * 3,
    ]


@pytest.mark.parametrize(
    "name",
    ["default/bdii", "ldif", "gip/glite-info-site-defaults.conf", "glite/glite-info-update-endpoints.conf", "sourced"],
)
def test_inaccessible_bdii_file_is_an_error(tmp_path, deny_access, name):
    conf = write_bdii_conf(tmp_path)
    urls = write_file(tmp_path / "urls", "")
    pull = f". {tmp_path}/sourced\n/usr/libexec/glite-info-provider-ldap -c {urls}"
    write_script(tmp_path / "provider/glite-info-provider-top", pull)
    assert load_configuration(NodeOptions(bdii_conf=conf)).settings.top
    deny_access(tmp_path / name)
    with pytest.raises((PermissionError, UserError), match="Permission denied"):
        load_configuration(NodeOptions(bdii_conf=conf))


def test_inaccessible_pid_file_does_not_mean_stopped(tmp_path, deny_access):
    pid_file = write_file(tmp_path / "pid", f"{os.getpid()}\n")
    deny_access(pid_file)
    with pytest.raises(PermissionError):
        status._get_process_state(pid_file)


def test_inaccessible_directory_keeps_its_files_after_reload(tmp_path, deny_access):
    file = write_file(tmp_path / "a.ldif", "")
    signatures = FileWatcher(Clock(), tmp_path, ".ldif", print, {}).signatures
    deny_access(tmp_path)
    assert list(FileWatcher(Clock(), tmp_path, ".ldif", print, signatures).signatures) == [str(file)]
