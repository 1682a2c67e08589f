"""The provider on a real Grid Engine, through a GIIS. Run it as root, with `bin/test -m extra tests/batch`."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from tests.batch.checks import assert_passes_validation, start_gris_and_giis
from tests.batch.replay import run_provider_in_process
from tests.batch.sandbox import SANDBOX_DIRECTORY, run_checked, run_in_sandbox
from tests.support.files import write_file
from tests.support.processes import run_command, wait_for_value, wait_until

pytestmark = [pytest.mark.extra, pytest.mark.peer("unshare", "ip", "apt-get", "ldapsearch")]
COUNTS = "StateRunningJobs StateWaitingJobs StateFreeJobSlots"
VOS = ["atlas", "cms"]
PROGRAM_DIRECTORY = Path("/usr/lib/gridengine")
DATA_DIRECTORY = Path("/usr/share/gridengine")
run_with_gridengine = run_in_sandbox("bookworm", "gridengine-master", "gridengine-exec", "gridengine-client")


def replace_values(text, **values):
    """Return `text` with new values in its `key value` lines."""
    for key, value in values.items():
        text, match_count = re.subn(rf"(?m)^{key}\s.*", f"{key} {value}", text)
        assert match_count, key
    return text


def load_configuration(*command, text, **values):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(replace_values(text, **values))
        file.flush()
        run_checked(*command, file.name)


def start_gridengine(root):
    """Start a host of 8 slots with the queues grid and short, of 6 slots each."""
    os.environ.update(SGE_ROOT=str(root), SGE_CELL="default", SGE_ARCH="lx-amd64")
    os.environ.update(SGE_QMASTER_PORT="6444", SGE_EXECD_PORT="6445", LD_LIBRARY_PATH=str(PROGRAM_DIRECTORY))
    os.environ["PATH"] = f"{PROGRAM_DIRECTORY}:{os.environ['PATH']}"
    for name in ("default/common", "qmaster/job_scripts", "spooldb", "execd", "bin", "lib", "utilbin"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "utilbin"):
        (root / name / "lx-amd64").symlink_to(PROGRAM_DIRECTORY)
    (root / "util").symlink_to(DATA_DIRECTORY / "util")
    bootstrap = replace_values(
        (DATA_DIRECTORY / "default-bootstrap").read_text(),
        admin_user="none",
        ignore_fqdn="true",
        binary_path=root / "bin",
        spooling_params=root / "spooldb",
        qmaster_spool_dir=root / "qmaster",
    )
    (root / "default/common/bootstrap").write_text(bootstrap)
    (root / "default/common/act_qmaster").write_text("ce01\n")
    run_checked("spoolinit", "berkeleydb", "libspoolb", root / "spooldb", "init")
    settings = {"execd_spool_dir": root / "execd", "mailer": "/bin/true", "load_report_time": "00:00:02"}
    defaults = (DATA_DIRECTORY / "default-configuration").read_text()
    load_configuration("spooldefaults.bin", "configuration", text=defaults, **settings)
    run_checked("spooldefaults.bin", "complexes", DATA_DIRECTORY / "util/resources/centry")
    run_checked("spooldefaults.bin", "usersets", DATA_DIRECTORY / "util/resources/usersets")
    run_checked("spooldefaults.bin", "managers", "root")
    run_checked("sge_qmaster")
    wait_until(lambda: run_command("qconf", "-as", "ce01").returncode == 0)
    run_checked("sge_execd")
    load_configuration("qconf", "-Msconf", text=run_checked("qconf", "-ssconf"), schedule_interval="0:0:1")
    for name, max_wall in (("grid", "72:00:00"), ("short", "0:30:00")):
        values = {"hostlist": "ce01", "load_thresholds": "NONE", "shell": "/bin/sh", "pe_list": "NONE", "slots": 6}
        load_configuration("qconf", "-Aq", text=run_checked("qconf", "-sq"), qname=name, h_rt=max_wall, **values)
    run_checked("qconf", "-mattr", "exechost", "complex_values", "slots=8", "ce01")


def submit_job(user, *options):
    run_checked("qsub", "-b", "y", "-o", "/dev/null", "-j", "y", *options, "/bin/sleep", "600", user=user)


def wait_for_running_jobs(count):
    wait_for_value(lambda: run_checked("qstat", "-u", "*").count(" r "), count, 60)


@run_with_gridengine
def test_giis_shows_jobs_then_deletion_then_master_failure(tmp_path):
    start_gridengine(SANDBOX_DIRECTORY)
    submit_job("atlas001", "-q", "short")
    submit_job("cms001", "-q", "grid", "-t", "1-10")
    submit_job("atlas001", "-q", "gr*", "-h", "-t", "1-199:3")
    wait_for_running_jobs(7)
    output = run_provider_in_process("--system", "gridengine")
    assert output.log == ""
    assert_passes_validation(tmp_path, output)
    with start_gris_and_giis(tmp_path, os.environ, system="gridengine", vos=VOS) as read_output:
        output = read_output()
        assert [output.get_ce_values(queue, COUNTS) for queue in ("grid", "short")] == [(6, 4, 0), (1, 0, 1)]
        assert output.get_share_values("grid", "atlas", "RunningJobs HeldJobs MaxWallTime") == (0, 67, 259200)
        run_checked("qdel", "-u", "cms001")
        wait_for_value(lambda: read_output().get_ce_values("grid", COUNTS), (0, 0, 6))
        run_checked("qconf", "-km")
        wait_for_value(lambda: read_output().get_ce_values("grid", "StateStatus StateWaitingJobs"), ("Closed", 444444))


@run_with_gridengine
def test_consumables_and_access_lists_limit_free_slots(tmp_path):
    start_gridengine(SANDBOX_DIRECTORY)
    complexes = run_checked("qconf", "-sc") + "gpu gpu INT <= YES YES 0 0\n"
    load_configuration("qconf", "-Mc", text=complexes, h_vmem="h_vmem MEMORY <= YES YES 2G 0")
    run_checked("qconf", "-mattr", "exechost", "complex_values", "h_vmem=9G,gpu=4", "ce01")
    run_checked("qconf", "-au", "@cms", "banned")
    run_checked("qconf", "-mattr", "queue", "xuser_lists", "banned", "short")
    submit_job("atlas001", "-q", "grid", "-l", "gpu=3")
    wait_for_running_jobs(1)
    settings_file = write_file(tmp_path / "batch.yaml", "system: gridengine\nvos: [atlas, cms]")
    output = run_provider_in_process("--config", settings_file)
    assert (output.list_vos("grid"), output.list_vos("short")) == (VOS, ["atlas"])
    assert output.get_share_values("grid", "atlas", "FreeSlots FreeGPUs UsedGPUs") == (3, 1, 3)
    assert output.get_values("GLUE2ExecutionEnvironment", "GPUs") == 4
    submit_job("cms001", "-q", "short")
    submit_job("atlas001", "-q", "grid", "-t", "1-8")
    wait_for_running_jobs(1 + 3)
    assert " r " not in run_checked("qstat", "-u", "cms001")
