"""Real providers that fail in different ways, all under one real node."""

import os
from contextlib import suppress

import ldap3
import psutil
import pytest

from tests.sources.helpers import build_gris_settings, build_print_command, search_queue_states, search_source_statuses
from tests.support.files import write_config, write_file, write_script
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_queue
from tests.support.processes import is_alive, start_node, wait_until

# Each process that must not outlive the run appends its pid to "$0.pids".
SLEEP = '/bin/sh -c \'echo $$ >> "$0.pids"; exec /bin/sleep 100\' "$0"'
WAIT_FOR_PID = 'until [ -s "$0.pids" ]; do sleep 0.02; done'
TIMEOUT_SECONDS = 8  # it includes the start of all providers at once, on a loaded machine
TIMED_OUT = f"timed out after {TIMEOUT_SECONDS} s"
# By name: what the script does after it has printed a queue, and the expected error.
PROVIDERS = {
    "succeeds": ("", None),
    "warns": ("echo 'just a remark' >&2", None),
    "reads-stdin": ("cat", None),
    "closes-pipe": ("yes | head -1 >/dev/null", None),
    "signals-own-group": ("trap '' TERM; kill 0", None),
    "leaves-child": (f"{SLEEP} >/dev/null 2>&1 &\n{WAIT_FOR_PID}", None),
    "leaves-child-on-stderr": (f"{SLEEP} >/dev/null &\n{WAIT_FOR_PID}", None),
    "leaves-daemon": (f"setsid {SLEEP} >/dev/null 2>&1 &\n{WAIT_FOR_PID}", None),
    "leaves-daemon-without-environment": (f"setsid env -i {SLEEP} >/dev/null 2>&1 &\n{WAIT_FOR_PID}", None),
    "hangs": (f"echo 'waiting for qstat' >&2; {SLEEP}", TIMED_OUT),
    "hangs-with-closed-output": (f"exec >&- 2>&-; {SLEEP}", TIMED_OUT),
    "ignores-term": (f"trap '' TERM; setsid env -i {SLEEP}", TIMED_OUT),
    "child-holds-stdout": (f"{SLEEP} &", TIMED_OUT),
    "daemon-holds-stdout": (f"setsid {SLEEP} &", TIMED_OUT),
    "crashes": ("ulimit -c 0; kill -SEGV $$", "killed by signal 11"),
    "exits-3": ("echo 'no licence' >&2; exit 3", "exit status 3"),
    "floods-stdout": ('echo $$ >> "$0.pids"; exec yes', "printed more than 1000000 bytes"),
    "floods-stderr": ("head -c 5000000 /dev/zero | tr '\\0' x >&2; exit 1", "exit status 1"),
}
# By name: the content of an executable file that cannot run, and a part of the expected error.
BROKEN_SCRIPTS = {
    "missing-interpreter": ("#!/no/such/python\n", "interpreter in its #! line is missing"),
    "missing-in-path": ("#! /usr/bin/env python1\n", "interpreter in its #! line is missing"),
    "crlf": ("#!/bin/sh\r\ntrue\r\n", "CRLF"),
    "crlf-after-env": ("#!/usr/bin/env sh\r\ntrue\r\n", "CRLF"),
    "crlf-after-option": ("#!/bin/sh -e\r\ntrue\r\n", "CRLF"),
    "crlf-without-shebang": ("true\r\n\r\n", "CRLF"),
    "byte-order-mark": ("\ufeff#!/usr/bin/awk -f\nBEGIN { }\n", "byte order mark"),
}


def find_survivors(pid_file):
    processes = []
    for pid in pid_file.read_text().split():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            if is_alive(process) and process.name() in ("sh", "sleep", "yes"):
                processes.append(process)
    return processes


def build_provider(path, **settings):
    return {"command": str(path), "subtree": f"GlueCEUniqueID={path.name},{LOCAL_SUFFIX}", "cachetime": 600} | settings


def write_gris_config(directory, *providers, **settings):
    return write_config(directory / "node.yaml", gris=build_gris_settings(*providers), **settings)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def node(directory):
    providers = []
    for name, (commands, expected_error) in PROVIDERS.items():
        path = write_script(directory / name, build_print_command(build_queue(name, LOCAL_SUFFIX)) + commands)
        providers.append(build_provider(path, timelimit=TIMEOUT_SECONDS if expected_error == TIMED_OUT else 60))
    paths = [
        *(write_file(directory / name, content, 0o755) for name, (content, _) in BROKEN_SCRIPTS.items()),
        write_script(directory / "binary-output", "head -c 100000 /bin/sh"),
        write_file(directory / "no-shebang", build_print_command(build_queue("no-shebang", LOCAL_SUFFIX)), 0o755),
        write_file(directory / "not-executable", "#!/bin/sh\n"),
        write_file(directory / "world-writable", f"#!/bin/sh\ntouch {directory}/ran\n", 0o777),
        directory / "missing",
    ]
    providers += map(build_provider, paths)
    providers.append(build_provider(directory / "crlf", name="crlf-as-argument", command=f"sh {directory}/crlf"))
    queue = build_queue("echoes", LOCAL_SUFFIX, GlueCEName="$1|$CONFIGURED|$SECRET|$(env | grep -c ^INFOSYS)")
    path = write_script(directory / "echoes", f"cat <<END\n{queue}END")
    providers.append(build_provider(path, command=f"{path} '$(id); a'", environment={"CONFIGURED": "yes"}))
    config_path = write_gris_config(directory, *providers, limits={"source_bytes": 1000000})
    with start_node("-c", config_path, env=os.environ | {"SECRET": "password"}) as node:
        node.queue_states = search_queue_states(node.url, LOCAL_SUFFIX)
        node.statuses = search_source_statuses(node.url)
        yield node


@pytest.mark.parametrize("name", PROVIDERS)
def test_provider_affects_only_its_own_data_and_leaves_no_process(node, directory, name):
    commands, expected_error = PROVIDERS[name]
    assert node.statuses[name].get("Error") == expected_error
    assert (name in node.queue_states) == (expected_error is None)
    if expected_error:
        assert f"source {name} ({directory / name}) failed: {expected_error}" in node.log
    if ".pids" in commands:
        wait_until(lambda: not find_survivors(directory / f"{name}.pids"))


def test_log_has_end_of_each_stderr(node):
    assert f"{TIMED_OUT}: waiting for qstat" in node.log
    assert "exit status 3: no licence" in node.log
    assert "warns wrote to stderr: just a remark" in node.log
    assert "Broken pipe" not in node.log
    assert len(node.log) < 100_000


def test_error_names_why_program_cannot_run(node, directory):
    expected_errors = {name: expected_error for name, (_, expected_error) in BROKEN_SCRIPTS.items()} | {
        "binary-output": "no usable entry",
        "missing": "no such program",
        "not-executable": "chmod +x",
        "world-writable": "other users could change it",
    }
    for name, expected_error in expected_errors.items():
        assert expected_error in node.statuses[name]["Error"], name
    assert "/no/such/python does not exist" in node.log
    assert "python1 is not in PATH" in node.log
    assert not (directory / "ran").exists()
    assert "no-shebang" in node.queue_states


def test_crlf_is_named_for_script_given_to_shell(node):
    assert "CRLF" in node.statuses["crlf-as-argument"]["Error"]


def test_no_child_is_left_unreaped(node):
    wait_until(lambda: not psutil.Process(node.process.pid).children())


def test_arguments_are_not_expanded_and_environment_is_not_inherited(node):
    [entry] = search_entries(node.url, f"GlueCEUniqueID=echoes,{LOCAL_SUFFIX}").values()
    assert entry["GlueCEName"] == ["$(id); a|yes||0"]


def test_time_limit_returns_available_entries_and_shutdown_ends_provider(tmp_path):
    fast_script = write_script(tmp_path / "fast", build_print_command(build_queue("fast", LOCAL_SUFFIX)))
    slow_script = write_script(tmp_path / "slow", SLEEP)
    pid_file = tmp_path / "slow.pids"
    config_path = write_gris_config(tmp_path, build_provider(fast_script), build_provider(slow_script, timelimit=90))
    with start_node("-c", config_path) as node:
        assert search_queue_states(node.url, f"GlueCEUniqueID=fast,{LOCAL_SUFFIX}")
        assert search_source_statuses(node.url)["slow"]["State"] == "idle"
        connection = ldap3.Connection(node.url, auto_bind=True)
        connection.search(LOCAL_SUFFIX, "(objectClass=GlueCE)", time_limit=1)
        assert (connection.result["result"], len(connection.response)) == (3, 1)
        connection.unbind()
        wait_until(lambda: pid_file.exists() and find_survivors(pid_file))
    assert node.process.returncode == 0
    wait_until(lambda: not find_survivors(pid_file))


def test_provider_does_not_outlive_sigkill_of_node(tmp_path):
    script = write_script(tmp_path / "provider/slow", f"setsid {SLEEP}")
    pid_file = tmp_path / "slow.pids"
    script.with_suffix(".pids").symlink_to(pid_file)
    bdii = {"provider_dir": "provider", "skip": ["slow.pids"]}
    with start_node("-c", write_config(tmp_path / "node.yaml", bdii=bdii)) as node:
        assert search_source_statuses(node.url)["provider/slow"]["State"] == "overdue"
        wait_until(lambda: pid_file.exists() and find_survivors(pid_file))
        node.process.kill()
        wait_until(lambda: not find_survivors(pid_file))


def test_pipeline_with_missing_command_is_failure_despite_exit_status_0(tmp_path):
    write_file(tmp_path / "queue.ldif", build_queue("a"))
    write_file(tmp_path / "command", "cat")
    write_script(tmp_path / "provider/p", f"cd {tmp_path}; $(cat command) queue.ldif | sed s/x/x/")
    config_path = write_config(tmp_path / "node.yaml", bdii={"provider_dir": "provider", "interval": 0.2})
    with start_node("-c", config_path) as node:
        wait_until(lambda: search_queue_states(node.url) == {"a": "Production"})
        write_file(tmp_path / "command", "missing_command")
        wait_until(lambda: search_queue_states(node.url) == {"a": "Unknown"})
        assert search_source_statuses(node.url)["provider/p"]["ErrorCode"] == "empty_output"
