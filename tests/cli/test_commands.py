"""The demo, help, completion, progress and the systemd unit."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from infosys.cli.group import COMMANDS
from tests.http.support import send_request
from tests.support.processes import BIN, ROOT, run_command, run_in_background, run_infosys, start_node, wait_until

ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}


def test_each_command_that_the_demo_prints_works(demo):
    commands = re.findall(r"(?m)^  (.*infosys (\w+).*)", demo.log)
    assert [name for _, name in commands] == ["status", "search", "sql", "match", "watch"]
    for command, _ in commands[:-1]:
        result = run_command("sh", "-c", command, env=ENVIRONMENT)
        assert "DEMO-CEDAR" in result.stdout and not result.stderr, command
    with (
        run_in_background(["sh", "-c", f"exec {commands[-1][0]}"], env=ENVIRONMENT, stdout=subprocess.PIPE) as watch,
        watch.stdout,
    ):
        assert any(b"changetype: modify" in line for line in watch.stdout)


def test_demo_names_only_reserved_hosts(demo):
    assert {queue["host"].rpartition(".")[2] for queue in send_request(demo, "/api/queues").json["queues"]} == {
        "example"
    }


def test_closed_pipe_prints_no_error(demo):
    result = run_command("sh", "-c", f"infosys search -H {demo.url} -b o=glue | head -1", env=ENVIRONMENT)
    assert (result.stdout.count("\n"), result.stderr) == (1, "")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name):
    assert re.search(rf"(?is)examples?:.*infosys {name}", run_infosys(name, "--help").stdout)


@pytest.mark.peer("bash")
@pytest.mark.parametrize(("typed", "offered"), [("s", "search serve sql status"), ("serve --bd", "--bdii-conf")])
def test_bash_completes_commands_and_options(typed, offered):
    lines = [
        'eval "$(_INFOSYS_COMPLETE=bash_source infosys)"',
        f"COMP_WORDS=(infosys {typed}); COMP_CWORD={len(typed.split())}",
        '_infosys_completion infosys; echo "${COMPREPLY[@]}"',
    ]
    assert sorted(run_command("bash", "-c", "\n".join(lines), env=ENVIRONMENT).stdout.split()) == offered.split()


def test_progress_is_drawn_and_cleared_on_a_terminal_only():
    program = (
        "from infosys.cli.output.progress import show_progress\nwith show_progress('reading\\n' + 'x' * 200): input()"
    )
    primary_fd, secondary_fd = pty.openpty()
    options = {"stdin": subprocess.PIPE, "stderr": secondary_fd, "env": os.environ | {"TERM": "xterm"}}
    with (
        run_in_background([sys.executable, "-c", program], **options) as process,
        open(primary_fd, "rb", 0) as terminal,
    ):
        drawn = terminal.read(4096)
        process.communicate(b"\n")
        os.close(secondary_fd)
        with suppress(OSError):  # EIO marks the end of the output
            while chunk := terminal.read(4096):
                drawn += chunk
    assert b" s  reading\\nxx" in drawn and drawn.endswith(b"\r\x1b[K")
    assert max(map(len, drawn.split(b"\r\x1b[K"))) < 80
    assert run_command(sys.executable, "-c", program.replace("input()", "__import__('time').sleep(0.7)")).stderr == ""


@pytest.mark.peer("systemd-analyze")
def test_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "infosys.service"
    unit.write_text((ROOT / "conf/infosys.service").read_text().replace("/opt/infosys/bin", str(BIN)))
    verified = run_command("systemd-analyze", "verify", unit)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    exposure = run_command("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    assert exposure.returncode == 0, exposure.stdout


def test_systemd_is_notified_of_readiness_reload_and_stop(tmp_path):
    (tmp_path / "a.ldif").write_text("dn: o=grid\nobjectClass: organization\n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := str(tmp_path / "notify"))
        manager.settimeout(20)
        with start_node("--ldif", tmp_path, env=os.environ | {"NOTIFY_SOCKET": address}) as server:
            notifications = [manager.recv(100)]
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "reloaded" in server.log)
        notifications += [manager.recv(100).split()[0] for _ in range(3)]
    assert notifications == [b"READY=1", b"RELOADING=1", b"READY=1", b"STOPPING=1"]
    assert server.process.returncode == 0


@pytest.mark.parametrize("command", ["validate - <&-", "provide cpu >&-"])
def test_closed_standard_stream_acts_as_empty(command):
    assert run_command("sh", "-c", f'"$0" {command}', BIN / "infosys").stderr == ""
