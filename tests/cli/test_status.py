import json
import os
import signal

import pytest

from tests.support.files import write_script
from tests.support.processes import find_free_port, run_infosys, start_node


def test_table_lists_the_worst_source_first(demo):
    result = run_infosys("status", "--url", demo.url)
    first_line, columns, maple, hazel, *other_rows = result.stdout.splitlines()
    assert result.returncode == 1
    assert first_line.startswith("WARNING: 422 entries from 8 sources; 1 failing, 1 with invalid data | entries=422 ")
    assert columns.split() == ["ENTRIES", "AGE", "DURATION", "STATE", "SOURCE", "ERROR"]
    assert maple.split()[5:12] == ["held", "site/DEMO-MAPLE", "cannot", "connect:", "a", "simulated", "outage"]
    assert hazel.endswith("data errors: 1") and len(other_rows) == 6


@pytest.mark.parametrize(
    ("options", "code", "status_name"), [(["--warning", 3], 0, "OK"), (["--critical", 1], 2, "CRITICAL")]
)
def test_thresholds_set_the_status(demo, options, code, status_name):
    result = run_infosys("status", "--url", demo.url, "--json", *options)
    status = json.loads(result.stdout)
    assert (result.returncode, status["status"], status["process"]) == (code, status_name, "running")
    assert "'192 GB' is not a whole number" in status["sources"][1]["fault"][0]


@pytest.mark.parametrize("options", [["--colour"], ["--url", "nonsense"], ["-c", "/no/such.yaml"]])
def test_usage_error_is_unknown(options):
    result = run_infosys("status", *options)
    assert result.returncode == 3 and "Traceback" not in result.stderr


def test_all_sources_failing_is_critical_and_stderr_is_not_performance_data(tmp_path):
    write_script(tmp_path / "bad", r"printf 'a | b=1\n\033[2J' >&2; exit 4")
    (tmp_path / "node.yaml").write_text("gris: {host_providers: false, providers: [{command: ./bad}]}")
    with start_node("-c", tmp_path / "node.yaml") as server:
        run_infosys("search", "-H", server.url)
        result = run_infosys("status", "--url", server.url)
    assert result.returncode == 2 and "exit status 4" in result.stdout
    assert (result.stdout.count("|"), result.stdout.count("\n"), result.stdout.count("\x1b")) == (1, 3, 0)


def test_pid_file_distinguishes_stopped_crashed_and_hung(tmp_path):
    port, config, pid_file = find_free_port(), tmp_path / "node.yaml", tmp_path / "pid"
    (tmp_path / "a.ldif").write_text("dn: o=grid\nobjectClass: organization\n")
    config.write_text(f"ldif: a.ldif\npid_file: pid\nlisten: 127.0.0.1:{port}")

    def get_status(*options):
        result = run_infosys("status", "-c", config, "--json", *options)
        return result.returncode, json.loads(result.stdout)["process"]

    with start_node("-c", config, port=port) as server:
        server.process.send_signal(signal.SIGSTOP)
        hung = get_status("--timeout", 1)
        server.process.kill()
    assert (hung, get_status()) == ((2, "not answering"), (2, "crashed"))
    with start_node("-c", config, port=port):
        assert get_status() == (0, "running")
    assert get_status() == (2, "stopped")
    pid_file.write_text(f"{os.getpid()}\n")
    os.utime(pid_file, (0, 0))
    assert get_status() == (2, "crashed")
