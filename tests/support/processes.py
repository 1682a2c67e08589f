"""Starts real processes on loopback, and waits for them."""

import itertools
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

# No process that a test or a benchmark starts may use the real default state directory.
_STATE_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = _STATE_HOME.name
os.environ.pop("STATE_DIRECTORY", None)


def _generate_worker_ports():
    """Return ports below the ephemeral range that no other test worker uses, so that a bind finds them free."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    start = random.SystemRandom().randrange(len(ports))
    return itertools.chain(ports[start:], ports[:start])


_PORTS = _generate_worker_ports()


def find_free_port():
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("this test worker has used all of its ports")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, timeout=20):
    """Poll `condition` until its result is true, and return that result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.03)
    return result


def wait_for_value(read_value, expected, timeout=20):
    """Poll until `read_value()` equals `expected`. After `timeout` seconds, fail with the difference."""
    with suppress(AssertionError):
        wait_until(lambda: read_value() == expected, timeout)
        return
    actual = read_value()
    assert actual == expected, f"expected {expected!r}, got {actual!r}"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_command(*command, **options):
    """Run a command to its end, capturing text."""
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=120, **options)


def run_infosys(*arguments, **options):
    """Run the `infosys` command to its end, capturing text."""
    return run_command(BIN / "infosys", *arguments, **options)


@contextmanager
def run_in_background(command, **options):
    """Yield the process of `command`, and terminate it on exit."""
    process = subprocess.Popen([str(word) for word in command], **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@dataclass
class NodeProcess:
    process: subprocess.Popen
    port: int
    http_port: int
    log_file: Path

    @property
    def url(self):
        return f"ldap://127.0.0.1:{self.port}"

    @property
    def http_url(self):
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def log(self):
        return self.log_file.read_text()


@contextmanager
def start_demo():
    """Run `infosys demo` on free loopback ports, and yield it once it has printed its instructions."""
    port = find_free_port()
    http_port = find_free_port()
    command = [BIN / "infosys", "demo", "--listen", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{http_port}"]
    with tempfile.NamedTemporaryFile() as log, run_in_background(command, stdout=log, stderr=log) as process:
        node = NodeProcess(process, port, http_port, Path(log.name))
        with _supervise_node(node, "Ctrl-C", timeout=60):
            yield node


@contextmanager
def _supervise_node(node, ready_text, timeout):
    wait_until(lambda: ready_text in node.log or node.process.poll() is not None, timeout)
    assert node.process.poll() is None, node.log
    yield
    assert "Traceback" not in node.log, node.log


@contextmanager
def start_node(*arguments, port=None, http=False, timeout=30, program=None, **options):
    """Run `infosys serve` on free loopback ports, and yield it once it logs that it is ready.

    Its default state directory is a new temporary one, unless `options["env"]` sets its own XDG_STATE_HOME.
    """
    port = port or find_free_port()
    http_port = find_free_port()
    command = [*(program or [BIN / "infosys"]), "serve", *arguments, "--listen", f"127.0.0.1:{port}"]
    if http:
        command += ["--http", f"127.0.0.1:{http_port}"]
    environment = dict(options.pop("env", os.environ))
    with tempfile.TemporaryDirectory() as state_home, tempfile.NamedTemporaryFile() as log:
        os.chmod(state_home, 0o755)  # for a node that drops root
        if environment.get("XDG_STATE_HOME") in (None, _STATE_HOME.name):
            environment["XDG_STATE_HOME"] = state_home
        with run_in_background(command, stderr=log, env=environment, **options) as process:
            node = NodeProcess(process, port, http_port, Path(log.name))
            with _supervise_node(node, " ready: ", timeout):
                yield node
