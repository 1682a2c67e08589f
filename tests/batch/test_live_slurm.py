"""The provider on a real Slurm."""

import os
import re
import socket
import time

import pytest

from infosys.providers import batch
from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import BatchError
from infosys.providers.batch.report import History
from tests.batch.checks import (
    CACHE_SECONDS,
    SCHEMA_FILES,
    assert_loads_into_slapd,
    assert_passes_validation,
    start_gris_and_giis,
)
from tests.batch.output import ProviderOutput
from tests.batch.slurm import USERS_BY_VO, start_slurm_cluster
from tests.support.files import write_file
from tests.support.processes import run_infosys, wait_until

COUNTS = "StateRunningJobs StateWaitingJobs"


@pytest.fixture(scope="module")
def busy_slurm():
    # PrivateData does not apply to root.
    with start_slurm_cluster(settings="PrivateData=jobs\n") as slurm:
        first_job_id = slurm.submit_job("-c", "2")
        slurm.submit_job("--array=1-10%2", vo="cms")
        slurm.submit_job("-p", "long")
        slurm.submit_job("-p", "dteam.sdj", vo="dteam")
        slurm.wait_for_running_jobs(5)
        slurm.submit_job("--hold", "--array=1-199:3", "--account=any|text\nat all", vo="cms")
        slurm.submit_job("-d", f"afterok:{first_job_id}")
        slurm.submit_job("-p", "grid,long", "-c", "8")
        slurm.submit_job("-p", "stopped", vo="dteam")
        wait_until(lambda: "Dependency" in slurm.run_command("squeue", "-aho", "%r"))
        yield slurm


@pytest.mark.peer("slapadd", *SCHEMA_FILES)
def test_default_settings_give_valid_output(busy_slurm, tmp_path):
    result = run_infosys("provide", "batch", "--system", "slurm", env=busy_slurm.env)
    output = ProviderOutput(result.stdout)
    assert (result.returncode, result.stderr, output.job_counts) == (0, "", (0, 0, 0))
    # Each group is named like its user, so all jobs belong to the VO "local".
    assert output.get_share_values("grid", "local", "RunningJobs WaitingJobs HeldJobs") == (3, 9, 68)
    assert_loads_into_slapd(tmp_path, output)
    assert_passes_validation(tmp_path, output)


def test_private_data_is_failure_for_unprivileged_user(busy_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", busy_slurm.env["SLURM_CONF"])
    monkeypatch.setattr(os, "geteuid", lambda: 65534)
    assert "PrivateData hides jobs" in batch.read_report(batch.Settings(system="slurm"), History()).failure


@pytest.mark.peer("ldapsearch")
def test_giis_shows_jobs_then_cancellation_then_controller_failure(busy_slurm, tmp_path):
    with start_gris_and_giis(tmp_path, busy_slurm.env, system="slurm", vos=USERS_BY_VO) as read_output:
        output = read_output()
        queues = ("grid", "long", "dteam.sdj", "stopped")
        assert [output.get_ce_values(queue, COUNTS) for queue in queues] == [(3, 9), (1, 1), (1, 0), (0, 1)]
        values = [output.get_view_values("grid", vo, COUNTS) for vo in ("atlas", "cms", "dteam")]
        assert values == [(1, 1), (2, 8), (0, 0)]
        values = [output.get_share_values("grid", vo, "HeldJobs UsedSlots") for vo in ("atlas", "cms")]
        assert values == [(1, 2), (67, 2)]
        assert output.get_ce_values("grid", "InfoTotalCPUs StateFreeJobSlots PolicyMaxWallClockTime") == (8, 2, 720)
        assert output.get_ce_values("stopped", "StateStatus StateFreeJobSlots") == ("Queueing", 0)
        assert output.get_mds_values("grid", "Computer-Total-nodeCount Gram-Job-Queue-maxtime") == (8, 4320)
        assert [output.list_vos(queue) for queue in ("long", "dteam.sdj")] == [["atlas", "cms"], ["dteam"]]

        busy_slurm.run_command("scancel", "--user=bin")
        wait_until(lambda: not busy_slurm.run_command("squeue", "-ahu", "bin"))
        # The GRIS's cache, the GIIS's, and a run of the provider that may have begun before the cancel.
        time.sleep(2 * CACHE_SECONDS + 1)
        output = read_output()
        assert (output.get_ce_values("grid", COUNTS), output.get_view_values("grid", "cms", COUNTS)) == ((1, 1), (0, 0))

        busy_slurm.cancel_all_jobs()
        busy_slurm.controller.terminate()
        wait_until(lambda: read_output().get_ce_values("grid", "StateStatus StateWaitingJobs") == ("Closed", 444444))
        wait_until(lambda: read_output().failure == "scontrol failed with status 1")


def test_hung_backup_controller_does_not_fail_provider(tmp_path):
    controllers = "SlurmctldHost=localhost(127.0.0.1)\nSlurmctldHost=backup(127.0.0.2)\n"
    with start_slurm_cluster(settings=controllers) as slurm:
        configuration = (slurm.directory / "slurm.conf").read_text()
        port = int(re.search(r"SlurmctldPort=(\d+)", configuration)[1])
        configuration = configuration.replace("MessageTimeout=3", "MessageTimeout=60")
        client_file = write_file(tmp_path / "slurm.conf", configuration)
        environment = {"SLURM_CONF": str(client_file)}
        # The kernel accepts each connection to this socket, and no process answers it.
        with socket.create_server(("127.0.0.2", port)):
            with pytest.raises(BatchError, match="timed out"):
                Commands(2, environment=environment).read_text("scontrol", "show", "config")
            report = batch.read_report(batch.Settings(system="slurm", environment=environment), History())
        assert (report.failure, report.slots) == (None, 8)
