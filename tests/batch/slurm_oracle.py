"""Puts a real Slurm into random states, and compares the published free slots with the jobs that then start."""

import random
import re
import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from infosys.providers.batch import Settings, read_report
from infosys.providers.batch.report import History
from tests.batch import slurm_accounting
from tests.batch.slurm import USERS_BY_VO, SlurmCluster, start_slurm_cluster
from tests.support.processes import run_command, wait_until

VOS = ("atlas", "cms")
NODES = {
    "wn1": "Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=6000",
    "wn2": "Sockets=1 CoresPerSocket=3 ThreadsPerCore=2 RealMemory=12000",
    "wn3": "Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=8000 Gres=gpu:a100:2",
}
# slurmd requires a device file for each GPU. No job opens it.
GRES = "NodeName=wn3 Name=gpu Type=a100 File=/dev/null,/dev/zero\n"
SETTINGS = "SelectTypeParameters=CR_Core_Memory\nGresTypes=gpu\nKillWait=1\n"
PARTITION_NAMES = ("grid", "gpu")
# More jobs than the cluster has CPUs.
PROBE_JOB_COUNT = 15
_POLL_SECONDS = 0.15
# A job that is pending for one of these reasons is not considered by the backfill scheduler.
_ELIGIBLE_JOB = re.compile("PENDING (?!JobHeld|JobArrayTaskLimit|Partition|QOS|Assoc|Max|Account)")


@contextmanager
def start_oracle(has_accounting=False, cgroup_settings=""):
    def prepare_directory(directory, env):
        (directory / "cgroup.conf").write_text(cgroup_settings)
        return slurm_accounting.start_accounting(directory, env) if has_accounting else nullcontext()

    settings = SETTINGS + (slurm_accounting.SETTINGS if has_accounting else "")
    with start_slurm_cluster("PartitionName=initial Nodes=ALL\n", settings, NODES, GRES, prepare_directory) as slurm:
        yield SlurmOracle(slurm, has_accounting)


@dataclass
class SlurmOracle:
    slurm: SlurmCluster
    has_accounting: bool

    def compare_free_slots(self, seed):
        """Return a description of each difference in the state for `seed`."""
        self._apply_random_state(random.Random(seed))
        settings = Settings(
            system="slurm",
            vos={vo: [USERS_BY_VO[vo]] for vo in VOS},
            environment={"SLURM_CONF": self.slurm.env["SLURM_CONF"]},
        )
        probes = [(queue, vo, "slots") for queue in PARTITION_NAMES for vo in VOS] + [("gpu", VOS[seed % 2], "gpus")]
        differences = []
        for queue, vo, resource in probes:
            # The plan of the backfill scheduler can change with each probe, so the provider runs again.
            self._wait_for_scheduler()
            report = read_report(settings, History())
            assert report.failure is None
            state = self._describe_state()
            load = next((item.shares.get(vo) for item in report.queues if item.name == queue), None)
            published_count = getattr(load, f"free_{resource}") if load else 0
            started_count = self._count_started_jobs(queue, vo, ["--gres=gpu:1"] if resource == "gpus" else [])
            if published_count != started_count:
                summary = f"seed {seed}, {vo} in {queue}: {published_count} free {resource}, {started_count} started"
                differences.append(f"{summary}\n{state}")
        return differences

    def _describe_state(self):
        commands = [
            ["sinfo", "-ahNO", "NodeList:5,PartitionName:6,StateLong:12,CPUsState:10,AllocMem:8,GresUsed"],
            ["squeue", "-aho", "%i %P %u %T cpus=%C %m %b %N start=%S end=%e planned=%Y %r"],
            ["scontrol", "-o", "show", "partition"],
            ["scontrol", "-o", "show", "reservation"],
        ]
        return "\n".join(self.slurm.run_command(*command) for command in commands)

    def _try_command(self, *command):
        """Slurm rejects some random requests, which leaves a valid state too."""
        run_command(*command, env=self.slurm.env)

    def _apply_random_state(self, generator):
        slurm = self.slurm
        self._reset_cluster()
        for name in PARTITION_NAMES:
            options = _choose_partition_options(name, generator)
            slurm.run_command("scontrol", "create", f"PartitionName={name}", *options)
        if self.has_accounting:
            self._apply_random_limits(generator)
        for _ in range(generator.randint(0, 4)):
            slurm.run_sbatch(*_choose_job_options(generator), vo=generator.choice(VOS))
        self._wait_for_scheduler()
        # Slurm applies account lists only if it has an accounting database.
        account_rules = ["AllowAccounts=bin", "DenyAccounts=bin"] if self.has_accounting else []
        for name in PARTITION_NAMES:
            rule = generator.choice(["AllowGroups=daemon", *account_rules, "State=DOWN", "State=DRAIN", *[""] * 12])
            if rule:
                slurm.run_command("scontrol", "update", f"PartitionName={name}", rule)
        if generator.random() < 0.5:
            self._try_command("scontrol", "create", "reservation", *_choose_reservation_options(generator))
        if generator.random() < 0.2:
            slurm.run_command(
                "scontrol", "update", f"NodeName={generator.choice(list(NODES))}", "State=DRAIN", "Reason=x"
            )

    def _apply_random_limits(self, generator):
        no_limits = ["GrpJobs=-1", "GrpTRES=cpu=-1,mem=-1,gres/gpu=-1"]
        limits = ["GrpJobs=3", "GrpTRES=cpu=4", "GrpTRES=mem=5000", "GrpTRES=gres/gpu=1"]
        qos = ["qos", slurm_accounting.PARTITION_QOS]
        self._try_command("sacctmgr", "-i", "modify", *qos, "set", *no_limits, "MaxWall=-1")
        self._try_command("sacctmgr", "-i", "modify", "account", "daemon,parent", "set", *no_limits)
        if generator.random() < 0.3:
            self.slurm.run_command("sacctmgr", "-i", "modify", *qos, "set", generator.choice([*limits, "MaxWall=300"]))
            partition = f"PartitionName={generator.choice(PARTITION_NAMES)}"
            self.slurm.run_command("scontrol", "update", partition, f"QoS={slurm_accounting.PARTITION_QOS}")
        elif generator.random() < 0.3:
            account = generator.choice(["daemon", "parent"])
            self.slurm.run_command("sacctmgr", "-i", "modify", "account", account, "set", generator.choice(limits))

    def _reset_cluster(self):
        slurm = self.slurm
        slurm.cancel_all_jobs()
        for entity in ("Reservation", "Partition"):
            listing = slurm.run_command("scontrol", "-a", "-o", "show", entity)
            for name in re.findall(rf"(?m)^{entity}Name=(\S+)", listing):
                slurm.run_command("scontrol", "delete", f"{entity}Name={name}")
        for name in re.findall(r"(?m)^NodeName=(\S+).*DRAIN", slurm.run_command("scontrol", "-o", "show", "node")):
            slurm.run_command("scontrol", "update", f"NodeName={name}", "State=UNDRAIN")

    def _wait_for_scheduler(self):
        """Wait until a complete scheduling cycle has changed no job."""
        slurm = self.slurm

        def list_jobs():
            return slurm.run_command("squeue", "-aho", "%i %T %r %Y")

        def count_cycles(scheduler_index):
            time.sleep(_POLL_SECONDS)
            return int(re.findall(r"Total cycles: *(\d+)", slurm.run_command("sdiag"))[scheduler_index])

        def is_stable():
            # On a loaded machine, a slurmd can miss a message and be marked as not responding for a moment.
            if "*" in slurm.run_command("sinfo", "-aho", "%T"):
                return False
            jobs = list_jobs()
            if "PENDING" not in jobs:
                return True
            # sdiag lists the main scheduler, then the backfill scheduler.
            scheduler_index = 1 if _ELIGIBLE_JOB.search(jobs) else 0
            cycle_count = count_cycles(scheduler_index)
            # The schedulers skip a cycle if nothing has changed.
            slurm.run_command("scontrol", "update", f"PartitionName={PARTITION_NAMES[0]}", "Hidden=NO")
            # A cycle in which no job is eligible is not counted.
            with suppress(AssertionError):
                wait_until(lambda: count_cycles(scheduler_index) > cycle_count, 4)
            return list_jobs() == jobs

        wait_until(is_stable, 120)

    def _count_started_jobs(self, queue, vo, options):
        arguments = ["--job-name=probe", f"--partition={queue}", f"--array=1-{PROBE_JOB_COUNT}", *options]
        if self.slurm.run_sbatch(*arguments, vo=vo).returncode:
            return 0
        self._wait_for_scheduler()
        started_count = self.slurm.count_running_jobs("--name=probe")
        self.slurm.cancel_jobs("--name=probe")
        return started_count


def _choose_partition_options(name, generator):
    nodes = ["wn[1-3]", "wn[1-2]"] if name == "grid" else ["wn3", "wn[2-3]"]
    options = [
        f"Nodes={generator.choice(nodes)}",
        "MaxTime=1-00:00:00",
        f"DefaultTime={generator.choice([30, 240])}",
        generator.choice(["", "", "DefMemPerCPU=2500", "DefMemPerCPU=500", "DefMemPerNode=3000", "MaxMemPerCPU=3000"]),
        generator.choice(["MaxCPUsPerNode=2", "OverSubscribe=EXCLUSIVE", "PriorityTier=2", *[""] * 9]),
    ]
    return list(filter(None, options))


def _choose_job_options(generator):
    size = generator.choice(
        [
            f"--cpus-per-task={generator.randint(1, 4)}",
            f"--mem={generator.choice([3000, 5500, 8000])}",
            f"--array=1-900%{generator.randint(1, 3)}",
            f"--gres=gpu:{generator.randint(1, 2)}",
            "--exclusive",
            "--nodes=2",
            "--hold",
        ]
    )
    return [f"--partition={generator.choice(PARTITION_NAMES)}", f"--time={generator.choice([100, 600])}", size]


def _choose_reservation_options(generator):
    node = generator.choice(list(NODES))
    start = f"StartTime={generator.choice(['now', 'now+1hour', 'now+20hours'])}"
    scope = generator.choice(
        [
            ["Nodes=ALL", "Flags=MAINT,IGNORE_JOBS"],
            [f"Nodes={node}", "Flags=MAINT,IGNORE_JOBS"],
            [f"Nodes={node}", "Flags=IGNORE_JOBS"],
            [f"Nodes={node}", "CoreCnt=1"],
        ]
    )
    return ["Users=root", start, "Duration=30", *scope]
