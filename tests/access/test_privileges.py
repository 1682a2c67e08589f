"""Dropping root privileges, the permissions of trusted files, and what a provider inherits."""

import os

import psutil
import pytest

from infosys.file_permissions import find_unsafe_permission
from tests.access.support import get_visible_names, run_tls_node
from tests.security.pki import CertificateAuthority
from tests.sources.helpers import build_gris_settings, build_print_command
from tests.support.files import write_config, write_file, write_script
from tests.support.installation import NOBODY, create_public_installation
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_record
from tests.support.processes import run_command, run_infosys, start_node

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root")
UNTRUSTED_ID = 54321
PRINT_PROCESS_DETAILS = f"""\
echo "dn: cn=report,{LOCAL_SUFFIX}
objectClass: Mds
cn: report
description: ids $(id -u) $(id -G)
description: variables $(env | cut -d= -f1 | sort | xargs)
description: descriptors $(ls -l /proc/$$/fd | grep -o '[-]> .*' | xargs)"
"""
PRINT_ONE_ENTRY = build_print_command(build_record(f"cn=x,{LOCAL_SUFFIX}", "Mds"))


def build_gris(*command):
    return build_gris_settings({"command": command})


def write_program(path, mode):
    return write_file(path, f"#!/bin/sh\n{PRINT_ONE_ENTRY}touch {path.parent}/ran\n", mode)


def get_process_details(node):
    (entry,) = search_entries(node.url, LOCAL_SUFFIX, "(cn=report)").values()
    return {name: words for name, *words in map(str.split, entry["description"])}


@pytest.fixture(scope="module")
def public_installation():
    with create_public_installation() as directory:
        yield directory


@pytest.fixture
def public_directory(public_installation, monkeypatch):
    """The directory of the public installation, whose `infosys` the test helpers then run."""
    monkeypatch.setattr("tests.support.processes.BIN", public_installation / "bin")
    return public_installation


@needs_root
def test_root_is_dropped_after_the_host_key_is_read(public_directory):
    ca = CertificateAuthority(public_directory / "ca")
    gris = build_gris(write_script(public_directory / "report", PRINT_PROCESS_DETAILS))
    state_directory = public_directory / "state"
    settings = {"gris": gris, "state": state_directory}
    with run_tls_node(public_directory / "node", ca, ca.issue_host(), options=("--user", "nobody"), **settings) as node:
        process = psutil.Process(node.process.pid)
        assert (set(process.uids()), set(process.gids())) == ({NOBODY.pw_uid}, {NOBODY.pw_gid})
        expected_ids = [NOBODY.pw_uid, *os.getgrouplist("nobody", NOBODY.pw_gid)]
        assert get_process_details(node)["ids"] == list(map(str, expected_ids))
        assert get_visible_names(node, ca.issue_user("Alice")) == {"report"}
        # The host key is in that memory, and a provider runs as the same user.
        result = run_command("head", "-c0", f"/proc/{process.pid}/mem", user=NOBODY.pw_uid, group=NOBODY.pw_gid)
        assert result.returncode
        assert "ERROR" not in node.log.upper()
    assert {path.stat().st_uid for path in state_directory.iterdir()} == {NOBODY.pw_uid}


@needs_root
def test_root_is_dropped_by_default(public_directory):
    with start_node("--ldif", write_file(public_directory / "open.ldif", build_record("cn=x,o=grid"))) as node:
        assert 0 not in psutil.Process(node.process.pid).uids()


@needs_root
def test_default_state_pid_file_and_log_belong_to_the_node_user(public_directory):
    pid_file = public_directory / "run/pid"
    log_file = public_directory / "log/node.log"
    config = write_config(public_directory / "a.yaml", user="nobody", top={}, pid_file=pid_file, log={"file": log_file})
    with start_node("-c", config, env=os.environ | {"XDG_STATE_HOME": str(public_directory / "xdg")}) as node:
        state_directory = public_directory / f"xdg/infosys/{node.port}"
        assert {path.stat().st_uid for path in (pid_file, log_file, state_directory)} == {NOBODY.pw_uid}


@needs_root
def test_error_names_the_file_that_the_user_cannot_read(public_directory):
    private_file = write_file(public_directory / "private.ldif", "", 0o600)
    result = run_infosys("check", "--ldif", private_file, "--user", "nobody")
    assert result.returncode == 1
    assert f"nobody cannot read {private_file}" in result.stderr


@needs_root
def test_state_directory_with_other_files_keeps_its_owner(public_directory):
    shared_directory = write_file(public_directory / "lib/empty.ldif", "").parent
    options = ("--ldif", shared_directory, "--state", shared_directory)
    with pytest.raises(AssertionError, match="its own directory"), start_node(*options):
        pass
    assert shared_directory.stat().st_uid == 0


def test_provider_inherits_no_socket_and_few_variables(tmp_path, ca, host, monkeypatch):
    monkeypatch.setenv("PASSWORD", "secret")
    program = write_script(tmp_path / "report", PRINT_PROCESS_DETAILS)
    with run_tls_node(tmp_path, ca, host, gris=build_gris(program)) as node:
        details = get_process_details(node)
    allowed_variables = "PATH LANG LC_ALL TZ GLOBUS_LOCATION HOME USER LOGNAME XDG_STATE_HOME PWD SHLVL _"
    assert "PATH" in details["variables"]
    assert set(details["variables"]) <= set(allowed_variables.split())
    assert {word.partition(":")[0] for word in details["descriptors"]} - {"->", "/dev/null"} == {"pipe", str(program)}


@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "unsafe_name"),
    [(0o755, 0o755, None), (0o755, 0o757, "program"), (0o757, 0o755, "directory"), (0o1777, 0o755, None)],
)
def test_permissions_of_every_ancestor_are_checked(tmp_path, directory_mode, file_mode, unsafe_name):
    program = write_program(tmp_path / "directory/program", file_mode)
    program.parent.chmod(directory_mode)
    link = tmp_path / "link"
    link.symlink_to(program)
    for path in program, link:
        if unsafe_name:
            assert f"{unsafe_name} can be written by anyone" in find_unsafe_permission(path)
        else:
            assert find_unsafe_permission(path) is None


@needs_root
def test_untrusted_owner_link_or_group_is_unsafe(tmp_path):
    program = write_program(tmp_path / "program", 0o775)
    link = tmp_path / "link"
    link.symlink_to(program)
    os.lchown(link, UNTRUSTED_ID, 0)
    assert find_unsafe_permission(program) is None
    assert "another user" in find_unsafe_permission(link)
    os.chown(program, 0, UNTRUSTED_ID)
    assert "its group" in find_unsafe_permission(program)
    os.chown(program, UNTRUSTED_ID, 0)
    assert "another user" in find_unsafe_permission(program)


@pytest.mark.parametrize("interpreter", [[], ["/bin/sh"]])
def test_world_writable_provider_is_not_run(tmp_path, interpreter):
    program = write_program(tmp_path / "program", 0o777)
    result = run_infosys("check", "-c", write_config(tmp_path / "node.yaml", gris=build_gris(*interpreter, program)))
    assert result.returncode == 1
    assert not (tmp_path / "ran").exists()
    assert f"{program} can be written by anyone" in result.stdout + result.stderr


@pytest.mark.parametrize("name", ["node.yaml", "gridmap"])
def test_world_writable_configuration_is_refused(tmp_path, ca, host, name):
    gridmap = write_file(tmp_path / "gridmap", "")
    tls = {"certificate": host.certificate, "key": host.key, "ca_folder": ca.ca_directory, "gridmap": gridmap}
    config = write_config(tmp_path / "node.yaml", tls=tls, gris=build_gris(write_program(tmp_path / "program", 0o755)))
    (tmp_path / name).chmod(0o666)
    result = run_infosys("check", "-c", config)
    assert result.returncode == 1
    assert f"{tmp_path / name} is refused" in result.stderr
