"""Slurm. Plain columns are read, because `--json` changes between versions and is fifty times as large."""

import re
import time
from collections import defaultdict
from dataclasses import replace
from typing import Literal

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import (
    ANY_GROUP,
    NO_VO_GROUPS,
    AdvanceReservation,
    Allocation,
    Cluster,
    Limits,
    Node,
    Queue,
    Quota,
    ServingState,
    combine_limits,
    get_lowest_limit,
    get_lowest_quota,
)
from infosys.providers.batch.parsing import parse_duration, parse_integer
from infosys.providers.batch.settings import Settings
from infosys.providers.batch.systems import _slurm_control as scontrol
from infosys.providers.batch.systems._slurm_control import Account, Qos, Record
from infosys.providers.batch.systems._slurm_jobs import JobListing, read_jobs
from infosys.providers.batch.systems._slurm_nodes import NodeListing, read_nodes

PRODUCT = LRMS = "slurm"

_PARTITION_STATES: dict[str, ServingState] = {"UP": "production", "DOWN": "queueing", "DRAIN": "draining"}
# From this version, AllowAccounts and DenyAccounts apply to subaccounts too.
_FIRST_VERSION_WITH_INHERITED_ACCESS = 23
# The end time of a reservation whose end does not matter.
_FAR_FUTURE = 1 << 40


def read(commands: Commands, settings: Settings) -> Cluster:
    """Return the cluster that `commands` reach. No key of `settings` is particular to Slurm."""
    commands.environment |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    configuration = scontrol.read_configuration(commands)
    scontrol.check_private_data(commands, configuration)
    version = commands.read_text("sinfo", "-V").split()[-1]
    partitions = list(map(scontrol.parse_record, scontrol.read_record_lines(commands, "PartitionName", "partition")))
    node_listing = read_nodes(
        commands,
        allocates_memory=any("MEMORY" in _get_select_parameters(record, configuration) for record in partitions),
        has_gpus="gpu" in configuration.get("GresTypes", "").split(","),
    )
    reservations = scontrol.read_reservations(commands, node_listing.nodes)
    _withhold_unlisted_reservations(node_listing, reservations)
    enforcement = configuration.get("AccountingStorageEnforce", "")
    accounts = scontrol.read_accounts(commands) if "associations" in enforcement else {}
    qos_by_name = {}
    account_quotas = {}
    if "limits" in enforcement:
        qos_by_name = scontrol.read_qos(commands)
        account_quotas = {
            name: account.remaining_quota for name, account in accounts.items() if account.remaining_quota != Quota()
        }
    qos_by_partition = {
        record["PartitionName"]: qos_by_name[record["QoS"]] for record in partitions if record.get("QoS") in qos_by_name
    }
    job_listing = read_jobs(
        commands,
        node_listing.nodes,
        partitions_with_node_limit={
            record["PartitionName"] for record in partitions if parse_integer(record.get("MaxCPUsPerNode"))
        },
        partitions_with_quota={name for name, qos in qos_by_partition.items() if qos.remaining_quota != Quota()},
        has_backfill=configuration.get("SchedulerType") != "sched/builtin",
    )
    queues = []
    for record in partitions:
        qos = qos_by_partition.get(record["PartitionName"])
        queue = _build_queue(record, configuration, qos, node_listing, job_listing)
        if qos:
            _apply_qos(queue, qos)
        if (parse_integer(version.partition(".")[0]) or 0) >= _FIRST_VERSION_WITH_INHERITED_ACCESS:
            queue.accounts = _add_subaccounts(queue.accounts, accounts)
            queue.denied_groups = _add_subaccounts(queue.denied_groups, accounts)
        queues.append(queue)
    return Cluster(
        version,
        queues,
        list(node_listing.nodes.values()),
        job_listing.jobs,
        advance_reservations=reservations + _reserve_for_waiting_jobs(queues, node_listing, job_listing),
        remaining_group_quotas=account_quotas,
    )


def _withhold_unlisted_reservations(node_listing: NodeListing, reservations: list[AdvanceReservation]) -> None:
    """A node can be in a reservation that PrivateData hides, which then takes the whole node."""
    now = time.time()
    listed_names = {name for active in reservations if active.start <= now for name in active.slots_by_node}
    for name in set(node_listing.reserved_names) - listed_names:
        node_listing.nodes[name].withheld = node_listing.nodes[name].slots


def _build_queue(
    partition: Record, configuration: Record, qos: Qos | None, node_listing: NodeListing, job_listing: JobListing
) -> Queue:
    name = partition["PartitionName"]
    nodes = node_listing.nodes_by_partition[name]
    max_slots_per_node = parse_integer(partition.get("MaxCPUsPerNode"))
    slot_limit = None
    if max_slots_per_node:
        slot_limit = sum(min(node.in_service, max_slots_per_node) for node in nodes)
        used_slots = job_listing.used_slots[name]
        nodes = [_limit_free_slots(node, max_slots_per_node - used_slots[node.name]) for node in nodes]
    allocation = _build_default_allocation(partition, configuration)
    if qos:
        allocation = replace(allocation, min_size=qos.min_job_size)
    groups = _parse_list(partition.get("AllowGroups"))
    if "YES" in (partition.get("RootOnly"), partition.get("ReqResv")):
        groups = NO_VO_GROUPS
    return Queue(
        name=name,
        state=_PARTITION_STATES.get(partition["State"], "closed"),
        limits=_build_limits(partition, configuration, qos, nodes),
        nodes=nodes,
        groups=groups,
        priority=parse_integer(partition.get("PriorityTier")),
        slot_limit=slot_limit,
        # scontrol shows DenyAccounts only if there is no AllowAccounts, which would override it.
        accounts=_parse_list(partition.get("AllowAccounts")),
        denied_groups=_parse_list(partition.get("DenyAccounts")),
        default_allocation=allocation,
        gpu_allocation=_build_gpu_allocation(partition, configuration, allocation),
    )


def _parse_list(text: str | None) -> tuple[str, ...]:
    return () if text in (None, "", "ALL") else tuple(str(text).split(","))


def _add_subaccounts(names: tuple[str, ...], accounts: dict[str, Account]) -> tuple[str, ...]:
    return (*names, *(name for name, account in accounts.items() if not set(names).isdisjoint(account.path[1:])))


def _limit_free_slots(node: Node, max_free_slots: int) -> Node:
    return replace(node, withheld=node.withheld + max(node.free - max_free_slots, 0))


def _get_select_parameters(partition: Record, configuration: Record) -> str:
    parameters = partition.get("SelectTypeParameters", "NONE")
    return (configuration.get("SelectTypeParameters", "") if parameters == "NONE" else parameters).upper()


def _get_memory_setting(prefix: str, partition: Record, configuration: Record) -> tuple[int, int]:
    """Return the MiB per CPU and per node for `prefix`, "DefMem" or "MaxMem". At most one is not 0."""
    for record in (partition, configuration):
        per_cpu = parse_integer(record.get(f"{prefix}PerCPU")) or 0
        per_node = parse_integer(record.get(f"{prefix}PerNode")) or 0
        if per_cpu or per_node:
            return per_cpu, per_node
    return 0, 0


def _build_limits(partition: Record, configuration: Record, qos: Qos | None, nodes: list[Node]) -> Limits:
    per_node_limits = qos.per_node_limits if qos else Quota()
    max_slots_per_node = get_lowest_limit(parse_integer(partition.get("MaxCPUsPerNode")), per_node_limits.slots)
    max_node_count = get_lowest_quota(parse_integer(partition.get("MaxNodes")), qos.max_node_count if qos else None)
    job_slots = [min(node.slots, max_slots_per_node or node.slots) for node in nodes]
    job_gpus = [node.gpus if per_node_limits.gpus is None else min(node.gpus, per_node_limits.gpus) for node in nodes]
    max_memory_per_cpu, max_memory = _get_memory_setting("MaxMem", partition, configuration)
    if max_memory_per_cpu:
        # Slurm gives more CPUs to a job that requests more memory, up to those of one node.
        max_memory = max(
            (
                get_lowest_limit(max_memory_per_cpu * slots, node.memory) or 0
                for node, slots in zip(nodes, job_slots, strict=True)
            ),
            default=0,
        )
    return Limits(
        max_wall=parse_duration(partition["MaxTime"]),
        default_wall=parse_duration(partition.get("DefaultTime")),
        max_slots=sum(sorted(job_slots, reverse=True)[:max_node_count]),
        max_memory=get_lowest_limit(max_memory, per_node_limits.memory),
        default_memory=max(_get_memory_setting("DefMem", partition, configuration)) or None,
        max_gpus=sum(sorted(job_gpus, reverse=True)[:max_node_count]),
    )


def _build_default_allocation(partition: Record, configuration: Record) -> Allocation:
    # cons_tres never gives the threads of one core to different jobs.
    unit: Literal["core", "node"] = "core"
    is_exclusive = partition.get("OverSubscribe") == "EXCLUSIVE" or partition.get("Exclusive") in ("NODE", "TOPO")
    if is_exclusive or configuration.get("SelectType") == "select/linear":
        unit = "node"
    if "MEMORY" not in _get_select_parameters(partition, configuration):
        return Allocation(unit=unit)
    memory_per_cpu, memory_per_node = _get_memory_setting("DefMem", partition, configuration)
    max_memory_per_cpu, max_memory_per_node = _get_memory_setting("MaxMem", partition, configuration)
    if not (memory_per_cpu or memory_per_node):
        memory_per_cpu = max_memory_per_cpu
        memory_per_node = max_memory_per_node
    return Allocation(
        memory_per_slot=memory_per_cpu,
        memory_per_job=memory_per_node,
        unit=unit,
        takes_all_memory=not (memory_per_cpu or memory_per_node),
    )


def _build_gpu_allocation(partition: Record, configuration: Record, default_allocation: Allocation) -> Allocation:
    defaults_text = f"{configuration.get('JobDefaults', '')},{partition.get('JobDefaults', '')}"
    defaults = configuration | dict(re.findall(r"(\w+)=(\d+)", defaults_text))
    allocation = replace(default_allocation, gpus=1, slots=parse_integer(defaults.get("DefCpuPerGPU")) or 1)
    memory_per_gpu = parse_integer(defaults.get("DefMemPerGPU"))
    if memory_per_gpu and "MEMORY" in _get_select_parameters(partition, configuration):
        return replace(allocation, memory_per_slot=0, memory_per_job=memory_per_gpu, takes_all_memory=False)
    return allocation


def _apply_qos(queue: Queue, qos: Qos) -> None:
    queue.limits = combine_limits(queue.limits, qos.job_limits)
    queue.slot_limit = get_lowest_limit(queue.slot_limit, qos.slot_limit)
    queue.remaining_quotas.append(qos.remaining_quota)
    queue.group_quotas[ANY_GROUP] = qos.account_quota


def _reserve_for_waiting_jobs(
    queues: list[Queue], node_listing: NodeListing, job_listing: JobListing
) -> list[AdvanceReservation]:
    """Return the nodes that the scheduler keeps for waiting jobs. It keeps whole nodes, even for a small job."""
    reservations = []
    for queue in queues:
        start_times = job_listing.planned_starts[queue.name]
        if queue.name in job_listing.blocked_partitions and queue.state in ("production", "draining"):
            start_times = {node.name: 0 for node in node_listing.nodes_by_partition[queue.name]}
        slots_by_start_time: dict[int, dict[str, int]] = defaultdict(dict)
        for node in node_listing.nodes_by_partition[queue.name]:
            if node.name in start_times:
                slots_by_start_time[start_times[node.name]][node.name] = node.slots
        # A job in a partition of a higher tier is scheduled first, whatever waits here.
        lower_queues = frozenset(other.name for other in queues if (other.priority or 0) <= (queue.priority or 0))
        for start_time, slots_by_node in slots_by_start_time.items():
            reservations.append(AdvanceReservation(slots_by_node, start_time, _FAR_FUTURE, queues=lower_queues))
    return reservations
