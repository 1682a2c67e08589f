"""The published free slots and GPUs equal the jobs that a real Slurm then starts."""

import os

import pytest

from infosys.providers.batch.hostlist import expand_hostlist
from tests.batch import slurm_accounting
from tests.batch.sandbox import run_in_sandbox
from tests.batch.slurm_oracle import start_oracle

# SLURM_ORACLE_SEEDS, such as 0-49,142, selects a part of the long test, so that several parts can run at once.
SEEDS = [int(seed) for seed in expand_hostlist(f"[{os.environ.get('SLURM_ORACLE_SEEDS', '0-199')}]")]
# An exclusive partition whose QOS allows fewer GPUs than a node has. docs/batch-figures.md lists it.
KNOWN_DIFFERENCES = {
    4: ["seed 4, atlas in gpu: 1 free slots, 0 started", "seed 4, cms in gpu: 1 free slots, 0 started"],
}


def assert_only_known_differences(oracle, seeds):
    differences = []
    for seed in seeds:
        state_differences = oracle.compare_free_slots(seed)
        print(f"seed {seed}: {len(state_differences)} differences", *state_differences, sep="\n", flush=True)
        differences += state_differences
    expected = [summary for seed in seeds for summary in KNOWN_DIFFERENCES.get(seed, ())]
    assert [difference.partition("\n")[0] for difference in differences] == expected


def test_free_slots_equal_started_jobs_in_two_states():
    with start_oracle() as oracle:
        assert_only_known_differences(oracle, [1, 2])


@pytest.mark.extra
@pytest.mark.peer("unshare", "ip", "apt-get")
@pytest.mark.timeout(14_400)
@run_in_sandbox("bookworm", *slurm_accounting.PACKAGES)
def test_free_slots_equal_started_jobs_in_200_states_with_accounting(tmp_path):
    with start_oracle(has_accounting=True) as oracle:
        assert_only_known_differences(oracle, SEEDS)


@pytest.mark.extra
@pytest.mark.peer("unshare", "ip", "apt-get")
@pytest.mark.timeout(1800)
@run_in_sandbox("trixie", "slurmctld", "slurmd", "slurm-client")
def test_free_slots_equal_started_jobs_in_slurm_24_11(tmp_path):
    with start_oracle(cgroup_settings="CgroupPlugin=disabled\n") as oracle:
        assert " 24.11" in oracle.slurm.run_command("sinfo", "-V")
        assert_only_known_differences(oracle, [200 + seed for seed in SEEDS[:30]])
