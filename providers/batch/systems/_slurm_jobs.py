"""Reads Slurm's jobs from `squeue`, with the nodes that the scheduler keeps for waiting jobs."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from sys import intern

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.hostlist import expand_hostlist
from infosys.providers.batch.model import Job, JobState, Node, WaitReason
from infosys.providers.batch.parsing import count_range_members, parse_user_integer

# These share one column, which is split only for the few jobs that need it.
_DETAIL_FIELDS = (
    *("SchedNodes", "NodeList", "NumNodes", "NumTasks"),
    *("tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task"),
)
# The account is not listed: its value is free text, which may hold a separator or a line break.
_FORMAT = (
    f"JobArrayID:|,Partition:|,State:|,UserName:|,GroupName:|,{':;,'.join(_DETAIL_FIELDS)}:|,"
    "NumCPUs:|,SubmitTime:|,StartTime:|,TimeLimit:|,Reason:"
)
_STATE_NAMES: dict[JobState | None, str] = {
    "running": "RUNNING CONFIGURING COMPLETING SIGNALING STAGE_OUT RESIZING",
    "waiting": "PENDING REQUEUED REQUEUE_FED EXPEDITING",
    "held": "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
    "suspended": "SUSPENDED STOPPED",
    None: "COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE OUT_OF_MEMORY REVOKED",
}
_JOB_STATES = {name: state for state, names in _STATE_NAMES.items() for name in names.split()}
_HOLD_REASON = re.compile(r"JobHeld|Dependency|BeginTime|JobHoldMaxRequeue|ReservationDeleted|.*requeued.(in.)?held")
# The job is in line for the nodes of its partitions.
_QUEUED_REASONS = ("Resources", "Priority")
_UNAVAILABLE_NODES_REASON = re.compile(r"ReqNodeNotAvail|Nodes.required|Reserv|NodeDown|Partition(Down|Inactive)")
_UNEVALUATED_REASONS = ("None", "SchedDefer")
# A limit that the job shares with other users, on a resource that every job needs.
_SHARED_LIMIT_REASON = re.compile(
    r"(Assoc|QOS)Grp(Cpu|CPU|Jobs|Wall|Billing)|Max(Cpu|Jobs|Billing)\w*PerAccount|QOSUsageThreshold"
)
# `gres/gpu=2` in tres-alloc; `gres:gpu:a100:2`, `gres/gpu:2` or `gres/gpu` in a request.
_ALLOCATED_GPUS = re.compile(r"gres/gpu=(\d+)")
_REQUESTED_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::(?!\d+(?:,|$))[^:=,]+)?(?:[:=](\d+))?(?=,|$)")


@dataclass(slots=True)
class JobListing:
    jobs: list[Job] = field(default_factory=list)
    # By partition, then by node: the earliest time at which the backfill scheduler plans to start a job there.
    planned_starts: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    # The partitions with a job in line that has no plan. No later job starts on their nodes.
    blocked_partitions: set[str] = field(default_factory=set)
    # By partition, then by node.
    used_slots: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def read_jobs(
    commands: Commands,
    nodes: Mapping[str, Node],
    *,
    partitions_with_node_limit: Collection[str],
    partitions_with_quota: Collection[str],
    has_backfill: bool,
) -> JobListing:
    """Return all jobs on `nodes`. `JobListing.used_slots` is counted only for `partitions_with_node_limit`."""
    listing = JobListing()
    now = time.time()
    # Arrays stay folded: `-r` is slow, and loses the last task of a range with a step.
    for line in commands.lines("squeue", "-a", "-h", "-O", _FORMAT):
        job_id, partition_list, state_name, user, group, details, cpus, submitted, started, _, reason = line.split(
            "|", 10
        )
        state = commands.job_state(_JOB_STATES, state_name)
        if state is None:
            continue
        partitions = _split_partitions(partition_list)
        slots = int(cpus)
        wait_reason: WaitReason = "vo"
        gpus = 0
        since = submitted
        if state == "running":
            since = started
            if "gpu" in details:
                gpus = _count_gpus(details)
            if partition_list in partitions_with_node_limit:
                _add_used_slots(listing.used_slots[partition_list], details, slots, nodes)
        elif state == "waiting" and _is_hold_reason(reason):
            state = "held"
        elif state == "waiting":
            # If a job of one slot exceeds a shared limit, so does every other job. That inference is not needed for
            # the limits of the partition's QOS, which are read directly.
            is_known_limit = partition_list in partitions_with_quota and reason.startswith("QOSGrp")
            wait_reason = _classify_reason(reason, implies_vo_limit=slots == 1 and not is_known_limit)
            if wait_reason == "resources":
                start_time = int(started) if has_backfill and started.isdecimal() else None
                wait_reason = _record_plan(listing, partitions, details.partition(";")[0], start_time, reason, now)
        task_count = _count_tasks(commands, job_id) if "[" in job_id else 1
        since_time = int(since) if since.isdecimal() else 0
        listing.jobs.append(
            Job(state, partitions, intern(user), intern(group), slots, since_time, task_count, gpus, wait_reason)
        )
    return listing


@lru_cache(1024)
def _split_partitions(partition_list: str) -> tuple[str, ...]:
    return tuple(partition_list.split(","))


@lru_cache(1024)
def _is_hold_reason(reason: str) -> bool:
    return bool(_HOLD_REASON.match(reason))


@lru_cache(1024)
def _classify_reason(reason: str, *, implies_vo_limit: bool) -> WaitReason:
    if reason in _QUEUED_REASONS or _UNAVAILABLE_NODES_REASON.match(reason):
        return "resources"
    if reason in _UNEVALUATED_REASONS:
        return "vo"
    if _SHARED_LIMIT_REASON.match(reason):
        return "vo" if implies_vo_limit else "resources"
    return "own_limit"


def _record_plan(
    listing: JobListing,
    partitions: tuple[str, ...],
    planned_nodes: str,
    start_time: int | None,
    reason: str,
    now: float,
) -> WaitReason:
    """Record in `listing` the nodes that a waiting job keeps from later jobs, and return its wait reason."""
    if start_time is not None and planned_nodes not in ("", "(null)"):
        for partition in partitions:
            planned_starts = listing.planned_starts[partition]
            for name in expand_hostlist(planned_nodes):
                planned_starts[name] = min(start_time, planned_starts.get(name, start_time))
    elif reason in _QUEUED_REASONS:
        if start_time is None:
            listing.blocked_partitions.update(partitions)
        elif start_time <= now:
            # The plan is out of date. A later start without nodes lies beyond bf_window, and keeps no node.
            return "vo"
    return "resources"


def _count_tasks(commands: Commands, job_id: str) -> int:
    if not job_id.endswith("]"):
        raise commands.build_truncation_error()
    return count_range_members(job_id.partition("[")[2].removesuffix("]"))


def _parse_details(details: str) -> dict[str, str]:
    return defaultdict(str, zip(_DETAIL_FIELDS, details.split(";"), strict=False))


def _add_used_slots(used_slots: Counter[str], details: str, slots: int, nodes: Mapping[str, Node]) -> None:
    """squeue does not show how a job's `slots` are distributed, so an equal number of cores per node is assumed."""
    job_nodes = [nodes[name] for name in expand_hostlist(_parse_details(details)["NodeList"]) if name in nodes]
    thread_count = sum(node.threads_per_core for node in job_nodes)
    for node in job_nodes:
        used_slots[node.name] += round(slots * node.threads_per_core / thread_count)


def _count_gpus(details: str) -> int:
    """tres-alloc has GPUs only if they are in AccountingStorageTRES. Otherwise the job's request is used."""
    fields = _parse_details(details)
    allocated = _ALLOCATED_GPUS.search(fields["tres-alloc"])
    if allocated:
        return int(allocated[1])
    multipliers = {
        "tres-per-job": 1,
        "tres-per-node": parse_user_integer(fields["NumNodes"]),
        "tres-per-task": parse_user_integer(fields["NumTasks"]),
    }
    return max(
        multiplier * sum(int(count or 1) for count in _REQUESTED_GPUS.findall(fields[name]))
        for name, multiplier in multipliers.items()
    )
