"""Synthetic output, in the format of each batch system, for one cluster of any size.

The cluster has the queues `grid` and `short`, and nodes of 8 slots. Of every four jobs, two run, one waits and one is
held. Each `build_*_responses` function returns the argument of `install_commands`.
"""

import time
from typing import NamedTuple

NOW = int(time.time())
GROUPS = ("atlas", "cms", "lhcb")
VOS_YAML = "vos: {atlas: atlas*, cms: cms*, lhcb: lhcb*}\n"
_JOB_STATE_CYCLE = ("running", "running", "waiting", "held")


class _Job(NamedTuple):
    job_id: int
    state: str
    queue: str
    user: str
    group: str
    since: int


def _generate_jobs(job_count):
    for index in range(job_count):
        group = GROUPS[index % 3]
        queue = "short" if index % 5 == 4 else "grid"
        user = f"{group}{index % 199:03}"
        yield _Job(index + 1, _JOB_STATE_CYCLE[index % 4], queue, user, group, NOW - 600 - index % 80_000)


def _distribute_running_jobs(job_count, node_count):
    """Return the used slots of each node, by name."""
    running_count = sum(1 for index in range(job_count) if _JOB_STATE_CYCLE[index % 4] == "running")
    return {f"wn{index:05}": min(len(range(index, running_count, node_count)), 8) for index in range(node_count)}


def format_squeue_line(
    job_id=1,
    queue="grid",
    state="PENDING",
    user="atlas001",
    group="atlas",
    cpus=1,
    age=600,
    reason="None",
    start=None,
    planned_nodes="(null)",
    nodes="",
    gpus="N/A",
):
    details = f"{planned_nodes};{nodes};1;1;cpu={cpus},mem=2000M,node=1,billing={cpus};N/A;{gpus};N/A"
    return (
        f"{job_id}|{queue}|{state}|{user}|{group}|{details}|{cpus}|{NOW - age}|{start or NOW - age}|12:00:00|{reason}\n"
    )


def format_slurm_configuration(**values):
    values = {"PrivateData": "none", **values, "SlurmUser": "slurm(64030)"}
    return "".join(f"{key:<23} = {value}\n" for key, value in values.items())


def build_slurm_responses(job_count=8, node_count=2):
    def format_job(job):
        state = "RUNNING" if job.state == "running" else "PENDING"
        reason = {"running": "None", "waiting": "Priority", "held": "JobHeldUser"}[job.state]
        return format_squeue_line(job.job_id, job.queue, state, job.user, job.group, 1, NOW - job.since, reason)

    return {
        "scontrol show config": format_slurm_configuration(),
        "sinfo -V": "slurm 23.11.4\n",
        "sinfo -a": "".join(
            f"{name}|{queue}|mixed|{used}/{8 - used}/0/8|16000|2|4|1\n"
            for name, used in _distribute_running_jobs(job_count, node_count).items()
            for queue in ("grid", "short")
        ),
        "scontrol -a -o show partition": (
            "PartitionName=grid AllowGroups=ALL DefaultTime=12:00:00 MaxTime=3-00:00:00 State=UP\n"
            "PartitionName=short AllowGroups=ALL DefaultTime=NONE MaxTime=30:00 MaxNodes=1 State=UP\n"
        ),
        "scontrol -a -o show reservation": "No reservations in the system\n",
        "squeue": "".join(map(format_job, _generate_jobs(job_count))),
    }


def format_pbs_record(heading, **values):
    """A double underscore in a key stands for a dot."""
    return heading + "".join(f"\n    {key.replace('__', '.')} = {value}" for key, value in values.items()) + "\n\n"


def format_pbs_queue(name, **values):
    return format_pbs_record(f"Queue: {name}", **{"queue_type": "Execution", "enabled": True, "started": True} | values)


def _build_pbs_responses(job_count):
    def format_job(job):
        timestamp = time.asctime(time.gmtime(job.since))
        allocation = {"exec_host": "wn00000/0", "start_time": timestamp} if job.state == "running" else {}
        return format_pbs_record(
            f"Job Id: {job.job_id}.ce",
            Job_Name="analysis",
            Job_Owner=f"{job.user}@ce",
            job_state={"running": "R", "waiting": "Q", "held": "H"}[job.state],
            queue=job.queue,
            **allocation,
            qtime=timestamp,
            Variable_List="PBS_O_HOME=/home/pool,PBS_O_LANG=C,\n\tPBS_O_PATH=/usr/local/bin:/usr/bin:/bin",
            egroup=job.group,
        )

    return {
        "qstat -B": format_pbs_record("Server: ce", scheduling=True, query_other_jobs=True, pbs_version="6.1.3"),
        "qstat -Q": format_pbs_queue("grid", resources_max__walltime="72:00:00", resources_default__walltime="12:00:00")
        + format_pbs_queue("short", resources_max__walltime="00:30:00"),
        "qstat -f": "".join(map(format_job, _generate_jobs(job_count))),
    }


def build_torque_responses(job_count=8, node_count=2):
    def format_node(name, used):
        jobs = ", ".join(f"{index}/{index}.ce" for index in range(used))
        return format_pbs_record(name, state="free", np=8, jobs=jobs, status="physmem=16384000kb,state=free")

    nodes = _distribute_running_jobs(job_count, node_count)
    return _build_pbs_responses(job_count) | {"pbsnodes": "".join(map(format_node, nodes, nodes.values(), strict=True))}


def format_openpbs_node(name, used=0, **values):
    available = {"resources_available__ncpus": 8, "resources_available__mem": "16000mb"}
    return format_pbs_record(name, **{"state": "free", **available, "resources_assigned__ncpus": used} | values)


def build_openpbs_responses(job_count=8, node_count=2):
    nodes = _distribute_running_jobs(job_count, node_count)
    return _build_pbs_responses(job_count) | {
        "pbsnodes": "".join(map(format_openpbs_node, nodes, nodes.values(), strict=True))
    }


def format_lsf_queue(name, limits="", slots=0, hosts="all", status="Open:Active", users="all"):
    return (
        f"QUEUE: {name}\n  -- A queue.\n\nPARAMETERS/STATISTICS\nPRIO NICE STATUS MAX JL/U JL/P JL/H NJOBS PEND\n"
        f" 30 0 {status} - - - - {slots} 0\n\n{limits}\nUSERS: {users}\nHOSTS:  {hosts}\n\n"
    )


def build_lsf_responses(job_count=8, node_count=2):
    def format_job(job):
        state = {"running": "RUN", "waiting": "PEND", "held": "PSUSP"}[job.state]
        timestamp = time.strftime("%b %e %H:%M", time.gmtime(job.since))
        allocation = f"1|1|{timestamp}|{timestamp}" if job.state == "running" else f"-|1|{timestamp}|-"
        return f"{job.job_id}|{state}|{job.queue}|{job.user}|{allocation}\n"

    nodes = _distribute_running_jobs(job_count, node_count)
    limits = "DEFAULT LIMITS:\n RUNLIMIT\n 720.0 min\n\nMAXIMUM LIMITS:\n RUNLIMIT\n 4320.0 min\n"
    return {
        "lsid": "IBM Spectrum LSF Standard 10.1.0.13, Apr 15 2022\nMy cluster name is test\n",
        "lshosts": "HOST_NAME type model cpuf ncpus maxmem maxswp server RESOURCES\n"
        + "".join(f"{name} X86_64 Fast 20.0 8 15.6G 2G Yes (mg)\n" for name in nodes),
        "bhosts -w": "HOST_NAME STATUS JL/U MAX NJOBS RUN\n"
        + "".join(f"{name} ok - 8 {used} {used}\n" for name, used in nodes.items()),
        "bhosts -gpu": "The hosts do not have GPUs.\n",
        "bqueues": format_lsf_queue("grid", limits, job_count) + format_lsf_queue("short", " RUNLIMIT\n 30.0 min\n"),
        "bjobs": "".join(map(format_job, _generate_jobs(job_count))),
    }


def format_htcondor_slot(
    machine="wn",
    slot_type="Partitionable",
    state="Unclaimed",
    cpus=8,
    total_cpus=8,
    memory=8000,
    backfill="undefined",
    gpus="undefined\tundefined\tundefined",
):
    return (
        f"slot1@{machine}\t{machine}\t{slot_type}\t{state}\tIdle\t{cpus}\t{memory}\t{total_cpus}\t8.0\t64\t16000"
        f"\tX86_64\tLINUX\tA\t9\t{backfill}\t{gpus}\n"
    )


def format_htcondor_job(status=1, universe=5, user="atlas001", group="atlas", cpus=1, since=NOW, memory=2000, gpus=0):
    values = [1, 0, status, universe, user, f"group_{group}.prod", "undefined", cpus, since, since, memory, gpus]
    return "\t".join(map(str, values)) + "\n"


def build_htcondor_responses(job_count=8, node_count=2):
    statuses = {"running": 2, "waiting": 1, "held": 5}
    return {
        "condor_version": "$CondorVersion: 24.0.1 2024-10-31 $\n",
        "condor_config_val": "ifThenElse(MemoryUsage =!= UNDEFINED, MemoryUsage, 128)\n",
        "condor_status": "".join(
            format_htcondor_slot(name, cpus=8 - used) + format_htcondor_slot(name, "Dynamic", "Claimed", 1, 1) * used
            for name, used in _distribute_running_jobs(job_count, node_count).items()
        ),
        "condor_q": "".join(
            format_htcondor_job(statuses[job.state], user=job.user, group=job.group, since=job.since)
            for job in _generate_jobs(job_count)
        ),
    }


def format_gridengine_job(state, queue="", requested_queues=(), tasks="", user="atlas001", since=NOW, requests=""):
    timestamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since))
    tag = "JAT_start_time" if queue else "JB_submission_time"
    return (
        f"<job_list><JB_name>analysis</JB_name><JB_owner>{user}</JB_owner><state>{state}</state>"
        f"<{tag}>{timestamp}</{tag}><queue_name>{queue}</queue_name><slots>1</slots><tasks>{tasks}</tasks>{requests}"
        + "".join(f"<hard_req_queue>{name}</hard_req_queue>" for name in requested_queues)
        + "</job_list>\n"
    )


def format_gridengine_listing(jobs):
    return f"<?xml version='1.0'?>\n<job_info>\n{''.join(jobs)}</job_info>\n"


def build_gridengine_responses(job_count=8, node_count=2):
    def format_instance(name, used):
        values = {"qtype_string": "BIP", "slots_used": used, "slots": 8, "state_string": ""}
        elements = "".join(f"<queuevalue name='{key}'>{value}</queuevalue>" for key, value in values.items())
        return f"<queue name='{name}'>{elements}</queue>"

    def format_host(name, used):
        return (
            f"<host name='{name}'><hostvalue name='mem_total'>15.6G</hostvalue>"
            f"<resourcevalue name='slots' dominance='hc'>{8 - used}.0</resourcevalue>"
            f"{format_instance('grid', used)}{format_instance('short', 0)}</host>\n"
        )

    def format_queue(name, max_wall):
        unset_limits = "".join(f"{key} INFINITY\n" for key in ("s_rt", "h_cpu", "s_cpu", "h_rss", "h_vmem"))
        return f"qname {name}\nuser_lists NONE\nxuser_lists NONE\nh_rt {max_wall}\n{unset_limits}"

    def format_job(job):
        state = {"running": "r", "waiting": "qw", "held": "hqw"}[job.state]
        instance = f"{job.queue}@wn00000" if job.state == "running" else ""
        return format_gridengine_job(state, instance, [job.queue], "", job.user, job.since)

    nodes = _distribute_running_jobs(job_count, node_count)
    return {
        "qstat -help": "SGE 8.1.9\nusage: qstat [options]\n",
        "qhost": f"<qhost>{''.join(map(format_host, nodes, nodes.values(), strict=True))}</qhost>\n",
        "qconf -sql": "grid\nshort\n",
        "qconf -sq ": format_queue("grid", "INFINITY,[@big=72:00:00]") + format_queue("short", 1800),
        "qstat -u": format_gridengine_listing(map(format_job, _generate_jobs(job_count))),
    }


RESPONSE_BUILDERS = {
    "slurm": build_slurm_responses,
    "torque": build_torque_responses,
    "openpbs": build_openpbs_responses,
    "lsf": build_lsf_responses,
    "htcondor": build_htcondor_responses,
    "gridengine": build_gridengine_responses,
}
JOB_LIST_COMMANDS = {
    "slurm": "squeue",
    "torque": "qstat -f",
    "openpbs": "qstat -f",
    "lsf": "bjobs",
    "htcondor": "condor_q",
    "gridengine": "qstat -u",
}
