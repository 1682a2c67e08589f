"""The provider on a real HTCondor pool with two schedds. Run it as root, with `bin/test -m extra tests/batch`."""

import os
import random
import shutil
import time

import pytest

from tests.batch.checks import assert_passes_validation, start_gris_and_giis
from tests.batch.replay import run_provider_in_process
from tests.batch.sandbox import SANDBOX_DIRECTORY, run_checked, run_in_sandbox
from tests.support.files import write_file
from tests.support.processes import run_command, wait_for_value, wait_until

pytestmark = [pytest.mark.extra, pytest.mark.peer("unshare", "ip", "apt-get", "ldapsearch"), pytest.mark.timeout(900)]
COUNTS = "StateRunningJobs StateWaitingJobs"
SCHEDD_NAMES = ("first@pool", "second@pool")
USERS_BY_VO = {"atlas": "atlas001", "cms": "cms001"}
# The settings are separated by newlines or by "; ".
POOL_SETTINGS = """
RELEASE_DIR=/usr; LIBEXEC=/usr/libexec/condor; LOCAL_DIR={0}; LOG={0}/log; SPOOL={0}/spool; EXECUTE={0}/execute
LOCK={0}/lock; RUN={0}/run; CONDOR_HOST=127.0.0.1; NETWORK_INTERFACE=127.0.0.1; BIND_ALL_INTERFACES=False
ENABLE_IPV6=False; USE_SHARED_PORT=False; MAIL=/bin/true; BASE_CGROUP=; RUNBENCHMARKS=False
DAEMON_LIST=MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD SCHEDD2; UID_DOMAIN=example.org; TRUST_UID_DOMAIN=True
FILESYSTEM_DOMAIN=example.org; SEC_DEFAULT_AUTHENTICATION_METHODS=FS; SEC_DEFAULT_AUTHENTICATION=REQUIRED
SEC_READ_AUTHENTICATION=OPTIONAL; ALLOW_READ=*; ALLOW_WRITE=*; ALLOW_DAEMON=condor@* root@*
ALLOW_NEGOTIATOR=$(ALLOW_DAEMON); ALLOW_ADMINISTRATOR=$(ALLOW_DAEMON)
NEGOTIATOR_INTERVAL=1; UPDATE_INTERVAL=1; SCHEDD_INTERVAL=1; NEGOTIATOR_CYCLE_DELAY=1; NEGOTIATOR_MIN_INTERVAL=1
SCHEDD_MIN_INTERVAL=1; CLAIM_WORKLIFE=0; NEGOTIATOR_CONSIDER_PREEMPTION=False; JOB_DEFAULT_REQUESTMEMORY=1500
SCHEDD2=$(SBIN)/condor_schedd; SCHEDD2_ARGS=-local-name SCHEDD2; SCHEDD_NAME=first@pool; SCHEDD2.SCHEDD_NAME=second@pool
SCHEDD2.SPOOL={0}/spool2; SCHEDD2.SCHEDD_LOG={0}/log/Schedd2Log; SCHEDD2.SCHEDD_ADDRESS_FILE={0}/spool2/address
SCHEDD2.SCHEDD_DAEMON_AD_FILE={0}/spool2/ad; DC_DAEMON_LIST=+SCHEDD2
NUM_CPUS=8; MEMORY=16000; MACHINE_RESOURCE_GPUs=GPU-0 GPU-1
NUM_SLOTS_TYPE_1=1; SLOT_TYPE_1=cpus=6, memory=12000, GPUs=2; SLOT_TYPE_1_PARTITIONABLE=True
NUM_SLOTS_TYPE_2=2; SLOT_TYPE_2=cpus=1, memory=2000, GPUs=0; SLOT_TYPE_2_PARTITIONABLE=False
"""
BACKFILL_SETTINGS = """
NUM_SLOTS_TYPE_3=1; SLOT_TYPE_3=cpus=8, memory=16000, GPUs=0; SLOT_TYPE_3_PARTITIONABLE=True; SLOT_TYPE_3_BACKFILL=True
SLOT_TYPE_3_START=TARGET.IsBackfill =?= True
"""
run_with_htcondor = run_in_sandbox("trixie", "condor")


def start_pool(directory, extra_settings=""):
    for name in ("log", "spool", "spool2", "execute", "lock", "run"):
        (directory / name).mkdir()
        shutil.chown(directory / name, "condor", "condor")
    os.environ["CONDOR_CONFIG"] = str(directory / "config")
    (directory / "config").write_text((POOL_SETTINGS.format(directory) + extra_settings).replace("; ", "\n"))
    run_checked("condor_master")
    wait_for_value(lambda: len(run_command("condor_status", "-schedd", "-af", "Name").stdout.split()), 2, 60)
    wait_until(lambda: run_command("condor_status", "-af", "Name").stdout, 60)


def submit_jobs(vo, count, *options, schedd=SCHEDD_NAMES[0]):
    job = ["executable=/bin/sleep", "arguments=900", "transfer_executable=false", "should_transfer_files=NO"]
    arguments = ["-name", schedd, *job, "request_disk=1000", *options, "/dev/null", "-queue", count]
    run_checked("condor_submit", *arguments, user=USERS_BY_VO[vo])


def count_jobs(constraint):
    queries = (["condor_q", "-name", name, "-allusers", "-const", constraint, "-af", "Owner"] for name in SCHEDD_NAMES)
    return sum(len(run_checked(*query).split()) for query in queries)


def wait_for_negotiator():
    """Wait until the collector agrees with the schedds, and no job has started for several negotiation cycles."""

    def read_state():
        return count_jobs("JobStatus == 2"), run_checked("condor_status", "-af", "State").split().count("Claimed")

    def is_stable():
        running_count, claimed_count = read_state()
        time.sleep(5)
        return read_state() == (running_count, claimed_count) and running_count == claimed_count

    wait_until(is_stable, 120)


def remove_jobs(constraint):
    for name in SCHEDD_NAMES:
        run_command("condor_rm", "-name", name, "-constraint", constraint)
    wait_for_value(lambda: count_jobs(constraint), 0, 60)


@run_with_htcondor
def test_giis_shows_jobs_then_removal_then_schedd_failure(tmp_path):
    start_pool(SANDBOX_DIRECTORY, BACKFILL_SETTINGS)
    assert run_provider_in_process("--system", "htcondor").get_ce_values("condor", "StateFreeJobSlots") == 8
    submit_jobs("atlas", 1, "request_cpus=2")
    submit_jobs("cms", 3, schedd=SCHEDD_NAMES[1])
    submit_jobs("atlas", 4, "request_cpus=8")
    submit_jobs("cms", 2, "hold=true")
    wait_for_value(lambda: count_jobs("JobStatus == 2"), 4, 60)
    wait_for_negotiator()
    output = run_provider_in_process("--system", "htcondor")
    assert output.log == ""
    assert_passes_validation(tmp_path, output)
    with start_gris_and_giis(tmp_path, os.environ, system="htcondor", vos=list(USERS_BY_VO)) as read_output:
        output = read_output()
        assert output.get_ce_values("condor", f"{COUNTS} InfoTotalCPUs StateFreeJobSlots") == (4, 4, 8, 3)
        assert output.get_share_values("condor", "cms", "RunningJobs WaitingJobs HeldJobs") == (3, 0, 2)
        remove_jobs('Owner == "cms001"')
        wait_for_value(lambda: read_output().get_ce_values("condor", COUNTS), (1, 4))
        for subsystem in ("schedd", "schedd2"):
            run_checked("condor_off", "-fast", "-subsystem", subsystem)
        expected = ("Closed", 444444)
        wait_for_value(lambda: read_output().get_ce_values("condor", "StateStatus StateWaitingJobs"), expected, 40)


@run_with_htcondor
def test_free_slots_equal_jobs_that_start(tmp_path):
    start_pool(SANDBOX_DIRECTORY)
    settings_file = write_file(tmp_path / "batch.yaml", "system: htcondor\nvos: [atlas, cms]")
    requests = ["request_cpus=2", "request_cpus=8", "request_memory=5000", "request_memory=9000", "request_gpus=1"]
    results = []
    for seed in range(8):
        generator = random.Random(seed)
        for _ in range(generator.randint(1, 3)):
            request = generator.choice([*requests, "hold=true"])
            schedd = generator.choice(SCHEDD_NAMES)
            submit_jobs(generator.choice(list(USERS_BY_VO)), generator.randint(1, 2), request, schedd=schedd)
        wait_for_negotiator()
        output = run_provider_in_process("--config", settings_file)
        assert output.job_counts == tuple(count_jobs(f"JobStatus == {status}") for status in (2, 1, 5))
        vo = generator.choice(list(USERS_BY_VO))
        name, options = ("FreeGPUs", ["request_gpus=1"]) if seed % 4 == 3 else ("FreeSlots", [])
        submit_jobs(vo, 9, "MY.IsProbe=true", *options, schedd=generator.choice(SCHEDD_NAMES))
        wait_for_negotiator()
        results.append((output.get_share_values("condor", vo, name), count_jobs("IsProbe && JobStatus == 2")))
        remove_jobs("true")
    assert [published for published, _ in results] == [started for _, started in results]
    assert len(set(results)) > 2
