"""Runs a test again in private namespaces, with unpacked Debian packages as an overlay on /usr.

The machine is not changed. A daemon that listens on all addresses reaches only a private loopback interface, and every
process ends with the test. Inside, the host is ce01, and has the users and groups in `GROUPS_BY_USER`.
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import ROOT

GROUPS_BY_USER = {"atlas001": "atlas", "cms001": "cms", "condor": "condor"}
# An empty file system inside the sandbox, which all users can read.
SANDBOX_DIRECTORY = Path("/mnt")
_SANDBOX_VARIABLE = "INFOSYS_SANDBOX"
_SETUP_SCRIPT = """
set -e
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
hostname ce01
for file in hosts passwd group; do mount --bind "$1/$file" /etc/$file; done
mount -t overlay overlay -o "lowerdir=$2/usr:/usr" /usr
mount -t tmpfs -o mode=755 tmpfs /mnt
shift 2
"$@"
"""


def unpack_packages(suite, *packages):
    """Return a directory with the files of `packages` and of their dependencies, from the Debian release `suite`."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    cache_directory = Path(tempfile.gettempdir(), "infosys-packages", packages[0])
    if not (cache_directory / "root").exists():
        subprocess.run([ROOT / "tests/batch/unpack.sh", cache_directory, suite, *packages], check=True)
    return cache_directory / "root"


def _write_system_files(directory):
    users = ["root:x:0:0::/root:/bin/sh", "daemon:x:1:1::/:/bin/sh", "bin:x:2:2::/:/bin/sh"]
    users.append("nobody:x:65534:65534::/:/bin/sh")
    groups = ["root:x:0:", "daemon:x:1:", "bin:x:2:"]
    for uid, (user, group) in enumerate(GROUPS_BY_USER.items(), 5000):
        users.append(f"{user}:x:{uid}:{uid}::/tmp:/bin/sh")
        groups.append(f"{group}:x:{uid}:")
    (directory / "passwd").write_text("\n".join([*users, ""]))
    (directory / "group").write_text("\n".join([*groups, ""]))
    (directory / "hosts").write_text("127.0.0.1 ce01 localhost\n")


def run_in_sandbox(suite, *packages):
    """Decorate a test whose only argument is `tmp_path`."""

    def decorate_test(test):
        if _SANDBOX_VARIABLE in os.environ:
            return test

        @functools.wraps(test)
        def start_sandbox(tmp_path):
            package_root = unpack_packages(suite, *packages)
            _write_system_files(tmp_path)
            unshare = ["unshare", "-n", "-m", "-u", "-p", "-f", "--kill-child", "--mount-proc"]
            test_id = f"{test.__code__.co_filename}::{test.__name__}"
            pytest_command = [sys.executable, "-m", "pytest", "-n", "0", "-s", "-m", "extra", "--no-skips", test_id]
            command = [*unshare, "sh", "-c", _SETUP_SCRIPT, "sh", tmp_path, package_root, *pytest_command]
            env = os.environ | {_SANDBOX_VARIABLE: "1"}
            assert subprocess.run(command, env=env, cwd=ROOT).returncode == 0

        return start_sandbox

    return decorate_test


def run_checked(*command, user=None, **options):
    """Run a program that may leave a daemon running, as `user`, and return its output. It must succeed."""
    identity = {"user": user, "group": GROUPS_BY_USER[user], "extra_groups": []} if user else {}
    with tempfile.TemporaryFile("w+") as output_file:
        arguments = [str(word) for word in command]
        status = subprocess.call(arguments, stdout=output_file, stderr=output_file, cwd="/tmp", **identity, **options)
        output_file.seek(0)
        text = output_file.read()
    assert status == 0, text
    return text
