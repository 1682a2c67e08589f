"""HTCondor. It has no queues or time limits, so those in the settings are published."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from infosys.providers.batch.commands import Commands, log_warning
from infosys.providers.batch.model import BatchError, Cluster, Job, JobState, Limits, Node, Queue, WaitReason
from infosys.providers.batch.parsing import parse_integer, parse_user_integer
from infosys.providers.batch.settings import Settings

PRODUCT = LRMS = "condor"

_JOB_STATES: dict[str, JobState | None] = {
    "1": "waiting",
    "2": "running",
    "3": None,
    "4": None,
    "5": "held",
    "6": "running",
    "7": "suspended",
}
# Scheduler (7) and local (12) jobs run beside the schedd, and grid (9) jobs at another site. None uses a slot.
_SLOTLESS_UNIVERSES = ("7", "9", "12")
_NO_JOBS_NOTICE = "All queues are empty"
# The smallest request of a job, after the startd has rounded it up (MODIFY_REQUEST_EXPR_REQUESTMEMORY).
_MIN_MEMORY_MIB = 128
_JOB_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "JobUniverse", "Owner", "AcctGroup", "x509UserProxyVOName"),
    *("RequestCpus", "QDate", "JobCurrentStartDate", "RequestMemory", "RequestGPUs"),
)
# The attributes up to Owner cannot be chosen by the submitter.
_TRUSTED_JOB_ATTRIBUTE_COUNT = 5
_MIN_JOB_ATTRIBUTE_COUNT = 10


class _Slot(NamedTuple):
    """The attributes of a slot. A missing one is empty."""

    Name: str
    Machine: str
    SlotType: str
    State: str
    Activity: str
    Cpus: str
    Memory: str
    TotalSlotCpus: str
    TotalCpus: str
    DetectedCpus: str
    TotalMemory: str
    Arch: str
    OpSys: str
    OpSysName: str
    OpSysMajorVer: str
    BackfillSlot: str = ""
    GPUs: str = ""
    TotalSlotGPUs: str = ""
    GPUs_DeviceName: str = ""


# By number of CPUs and of GPUs: the largest memory of an unclaimed slot.
_UnclaimedSlots = dict[tuple[int, int], int]


def read(commands: Commands, settings: Settings) -> Cluster:
    """Return the slots and the jobs of the whole pool, with the queues in `settings`."""
    version = commands.read_text("condor_version").split()[1]
    default_memory = settings.default_memory_mib or _read_default_memory(commands)
    nodes: dict[str, Node] = {}
    unclaimed_slots: _UnclaimedSlots = {}
    for line in commands.lines("condor_status", "-af:t", *_Slot._fields):
        slot = _parse_slot(line)
        # Backfill slots offer the CPUs of the primary slots a second time.
        if slot.BackfillSlot == "true":
            continue
        if slot.Machine not in nodes:
            nodes[slot.Machine] = _build_node(slot)
        _add_slot(nodes[slot.Machine], slot, default_memory or _MIN_MEMORY_MIB, unclaimed_slots)
    # A job runs on one machine.
    limits = Limits(
        max_slots=max((node.slots for node in nodes.values()), default=None),
        default_memory=default_memory,
        max_gpus=max((node.gpus for node in nodes.values()), default=None),
    )
    queues = [Queue(name, limits=limits) for name in settings.queues or ["condor"]]
    return Cluster(version, queues, list(nodes.values()), _read_jobs(commands, unclaimed_slots))


def _read_default_memory(commands: Commands) -> int | None:
    """Return JOB_DEFAULT_REQUESTMEMORY if it is a constant. Its default is an expression."""
    if not commands.has_program("condor_config_val"):
        return None
    value = "".join(commands.lines("condor_config_val", "JOB_DEFAULT_REQUESTMEMORY", empty_pattern="Not defined"))
    return parse_user_integer(value.strip()) or None


def _parse_slot(line: str) -> _Slot:
    try:
        return _Slot(*line.replace("\tundefined", "\t").split("\t"))
    except TypeError:
        raise ValueError(f"unexpected number of attributes in {line[:100]!r}") from None


def _build_node(slot: _Slot) -> Node:
    return Node(
        name=slot.Machine,
        slots=0,
        usable=False,
        memory=parse_integer(slot.TotalMemory) or 0,
        platform=slot.Arch,
        os_name=slot.OpSysName,
        os_version=slot.OpSysMajorVer,
    )


def _add_slot(node: Node, slot: _Slot, job_memory: int, unclaimed_slots: _UnclaimedSlots) -> None:
    """Add `slot` to `node`. A dynamic slot is part of a partitionable one, whose attributes show what remains."""
    cpus = parse_integer(slot.Cpus) or 0
    gpus = parse_integer(slot.GPUs) or 0
    if slot.SlotType != "Dynamic":
        node.slots += parse_integer(slot.TotalSlotCpus) or cpus
        node.gpus += parse_integer(slot.TotalSlotGPUs) or gpus
        node.gpu_model = node.gpu_model or slot.GPUs_DeviceName
        node.usable |= slot.State not in ("Drained", "Owner") and slot.Activity != "Retiring"
    if slot.State in ("Claimed", "Preempting"):
        node.used += cpus
        node.used_gpus += gpus
        return
    job_count = 0
    # In the state Backfill, a slot runs BOINC work until a job claims it.
    if slot.State in ("Unclaimed", "Backfill"):
        memory = parse_integer(slot.Memory) or 0
        unclaimed_slots[cpus, gpus] = max(memory, unclaimed_slots.get((cpus, gpus), 0))
        # The startd rounds each request up to a multiple of the minimum.
        job_count = min(cpus, memory // (job_memory + -job_memory % _MIN_MEMORY_MIB))
        if slot.SlotType != "Partitionable":
            job_count = min(cpus, memory // job_memory, 1)
    node.withheld += cpus - job_count
    node.withheld_gpus += max(gpus - job_count, 0)


def _read_jobs(commands: Commands, unclaimed_slots: _UnclaimedSlots) -> Iterator[Job]:
    @lru_cache(1024)
    def get_available_memory(cpus: int, gpus: int) -> int:
        """Return the largest memory of an unclaimed slot with at least `cpus` and `gpus`, or -1."""
        sizes = (
            size for (free_cpus, free_gpus), size in unclaimed_slots.items() if free_cpus >= cpus and free_gpus >= gpus
        )
        return max(sizes, default=-1)

    has_job_lines = has_other_lines = False
    for line in commands.lines("condor_q", "-global", "-allusers", "-af:t", *_JOB_ATTRIBUTES):
        values = line.split("\t")
        # The submitter chooses some values, and a tab or a line break in one must not fail the whole site.
        if len(values) < _TRUSTED_JOB_ATTRIBUTE_COUNT or not values[2].isdecimal():
            has_other_lines |= line != _NO_JOBS_NOTICE
            continue
        has_job_lines = True
        if len(values) != len(_JOB_ATTRIBUTES):
            values = _pad_job_values(values)
        _, _, status, universe, user, accounting_group, vo, cpus, submitted, started, memory, gpus = values
        if universe in _SLOTLESS_UNIVERSES:
            continue
        state = commands.job_state(_JOB_STATES, status)
        if state is None:
            continue
        slots = parse_user_integer(cpus) or 1
        gpu_count = parse_user_integer(gpus)
        since = parse_user_integer(started if state == "running" else submitted)
        # A job that waits although it fits an unclaimed slot is restricted by a quota or by the site's policy.
        wait_reason: WaitReason = "vo"
        if state == "waiting" and parse_user_integer(memory) > get_available_memory(slots, gpu_count):
            wait_reason = "resources"
        yield Job(state, (), user, _get_group(vo, accounting_group), slots, since, 1, gpu_count, wait_reason)
    if has_other_lines and not has_job_lines:
        raise ValueError("no line of the output describes a job")
    if "Failed to fetch" in commands.last_stderr:
        log_warning(f"the job counts lack a schedd that does not respond: {commands.last_stderr[:300]}")
    if not has_job_lines and not commands.read_text("condor_status", "-schedd", "-af", "Name"):
        raise BatchError("the pool has no schedd")


def _pad_job_values(values: list[str]) -> list[str]:
    """Return `values` with one for each attribute. Those that a separator may have shifted become undefined."""
    if not _MIN_JOB_ATTRIBUTE_COUNT <= len(values) < len(_JOB_ATTRIBUTES):
        values = values[:_TRUSTED_JOB_ATTRIBUTE_COUNT]
    return values + ["undefined"] * (len(_JOB_ATTRIBUTES) - len(values))


@lru_cache(1024)
def _get_group(proxy_vo: str, accounting_group: str) -> str:
    if proxy_vo != "undefined":
        return proxy_vo
    return "" if accounting_group == "undefined" else accounting_group.removeprefix("group_").partition(".")[0]
