"""A real Slurm on loopback, in a private directory: `with start_slurm_cluster() as slurm`.

By default, the node wn01 has 8 CPUs and runs jobs, and wn02 has 4 and is down. Jobs run as the system users in
`USERS_BY_VO`, which every Debian has, so no user is added to the machine.
"""

import os
import pwd
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, Popen

import pytest

from tests.support.processes import find_free_port, run_command, run_in_background, wait_until

PROGRAMS = ("munged", "mungekey", "slurmctld", "slurmd", "sbatch")
# Each user, and the group of the same name, represents the pool accounts of a VO.
USERS_BY_VO = {"atlas": "daemon", "cms": "bin", "dteam": "sys"}
VOS_YAML = "vos: {atlas: daemon, cms: bin, dteam: sys}\n"
NODES = {
    "wn01": "CPUs=8 Sockets=2 CoresPerSocket=4 RealMemory=16000",
    "wn02": "CPUs=4 RealMemory=8000 State=DOWN Reason=broken",
}
PARTITIONS = """\
PartitionName=grid Nodes=wn01,wn02 Default=YES MaxTime=3-00:00:00 DefaultTime=12:00:00 MaxMemPerCPU=4000
PartitionName=long Nodes=wn01 MaxTime=UNLIMITED AllowGroups=daemon,bin
PartitionName=dteam.sdj Nodes=wn01 MaxTime=30 AllowGroups=sys MaxNodes=1
PartitionName=stopped Nodes=wn01 MaxTime=60 State=DOWN
"""
_DEFAULT_SETTINGS = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket={directory}/munge/socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool/%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
SlurmctldLogFile={directory}/slurmctld.log
SlurmdLogFile={directory}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
MessageTimeout=3
ReturnToService=2
SlurmdParameters=config_overrides
SlurmdTimeout=0
DefMemPerCPU=1000
"""


@dataclass
class SlurmCluster:
    directory: Path
    # The environment of a process that is to see the cluster. A provider needs its SLURM_CONF.
    env: dict
    controller: Popen

    def run_command(self, *command):
        result = run_command(*command, env=self.env, cwd="/")
        assert result.returncode == 0, f"{command}: {result.stderr}"
        return result.stdout.strip()

    def run_sbatch(self, *options, vo="atlas"):
        """Try to submit a job that sleeps, as the user of `vo`, and return the completed process."""
        user = pwd.getpwnam(USERS_BY_VO[vo])
        command = ["sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", "exec sleep 600"]
        return run_command(*command, env=self.env, cwd="/", user=user.pw_uid, group=user.pw_gid, extra_groups=[])

    def submit_job(self, *options, vo="atlas"):
        """Submit a job that sleeps, with these options of sbatch, and return its ID."""
        result = self.run_sbatch(*options, vo=vo)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def count_running_jobs(self, *filter_options):
        return len(self.run_command("squeue", "-aht", "RUNNING", "-o", "%i", *filter_options).split())

    def wait_for_running_jobs(self, count):
        wait_until(lambda: self.count_running_jobs() == count)

    def cancel_jobs(self, *filter_options):
        # Pending jobs go first, or they would start on the slots that the running ones release.
        for state_options in (["-t", "PENDING"], []):
            job_ids = set(self.run_command("squeue", "-aho", "%F", *state_options, *filter_options).split())
            if job_ids:
                run_command("scancel", *state_options, *job_ids, env=self.env)
        wait_until(lambda: not self.run_command("squeue", "-ah", *filter_options), 60)

    def cancel_all_jobs(self):
        self.cancel_jobs()


def _write_configuration(directory, nodes, partitions, settings):
    defaults = _DEFAULT_SETTINGS.format(directory=directory, controller_port=find_free_port())
    overridden_keys = {line.partition("=")[0] for line in settings.splitlines()}
    lines = [line for line in defaults.splitlines() if line.partition("=")[0] not in overridden_keys]
    lines += [
        f"NodeName={name} NodeHostname={name} NodeAddr=127.0.0.1 Port={find_free_port()} {description}"
        for name, description in nodes.items()
    ]
    (directory / "slurm.conf").write_text("\n".join([*lines, partitions, settings.format(directory=directory)]))


@contextmanager
def start_slurm_cluster(partitions=PARTITIONS, settings="", nodes=NODES, gres="", before_start=None):
    """Start a cluster, or skip the test if that is not possible.

    `settings` are lines of slurm.conf that replace the defaults, and `gres` is gres.conf. Each of `nodes` that is not
    down gets a slurmd. `before_start(directory, env)` returns a context to enter between munged and slurmctld.
    """
    if os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("needs root, slurmctld, slurmd, slurm-client and munge")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        directory.chmod(0o755)
        for name in ("munge", "state", "spool"):
            (directory / name).mkdir()
        _write_configuration(directory, nodes, partitions, settings)
        (directory / "gres.conf").write_text(gres)
        env = {**os.environ, "SLURM_CONF": f"{directory}/slurm.conf", "XDG_STATE_HOME": f"{directory}/provider"}

        def start_daemon(*command):
            return stack.enter_context(run_in_background(command, env=env, stdout=DEVNULL, stderr=DEVNULL))

        run_command("mungekey", "-c", "-k", directory / "munge/key-file", check=True)
        file_options = ("socket", "key-file", "pid-file", "log-file", "seed-file")
        start_daemon("munged", "-F", "--force", *(f"--{name}={directory}/munge/{name}" for name in file_options))
        wait_until((directory / "munge/socket").exists)
        if before_start:
            stack.enter_context(before_start(directory, env))
        cluster = SlurmCluster(directory, env, start_daemon("slurmctld", "-D", "-c"))
        running_nodes = {name for name, description in nodes.items() if "State=DOWN" not in description}
        for name in running_nodes:
            start_daemon("slurmd", "-D", "-N", name)

        def list_idle_nodes():
            rows = map(str.split, run_command("sinfo", "-ahN", "-o", "%N %T", env=env).stdout.splitlines())
            return {name for name, state in rows if state == "idle"}

        wait_until(lambda: list_idle_nodes() >= running_nodes, 40)
        try:
            yield cluster
        finally:
            if cluster.controller.poll() is None:
                cluster.cancel_all_jobs()
