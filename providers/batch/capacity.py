"""Computes how many default jobs a queue could start now."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from infosys.providers.batch.model import (
    AdvanceReservation,
    Allocation,
    Cluster,
    JobSize,
    Node,
    Queue,
    Quota,
    Reservation,
)
from infosys.providers.batch.report import NO_LIMIT
from infosys.providers.batch.settings import Settings

# Slurm schedules a job without a time limit as if it ran for a year.
UNLIMITED_WALL_SECONDS = 365 * 86_400


# The number of jobs of each size that could start. Sizes differ where nodes differ in threads per core or in memory.
StartableJobs = Counter[JobSize]


def get_gpu_allocation(queue: Queue) -> Allocation:
    """Return the allocation of a job in `queue` that requests one GPU."""
    return queue.gpu_allocation or replace(queue.default_allocation, gpus=1)


def get_job_size(node: Node, allocation: Allocation) -> JobSize:
    """Return the resources of `node` that one job with `allocation` takes."""
    slots = allocation.slots
    gpus = allocation.gpus
    if allocation.unit == "core":
        slots += -slots % node.threads_per_core
    elif allocation.unit == "node":
        slots = max(slots, node.slots)
        gpus = max(gpus, node.gpus)
    if allocation.takes_all_memory:
        return JobSize(slots, node.memory, gpus)
    return JobSize(slots, allocation.memory_per_job + allocation.memory_per_slot * slots, gpus)


def count_startable_jobs(
    nodes: Iterable[Node], allocation: Allocation, reserved_slots: Mapping[str, int]
) -> StartableJobs:
    """Return the jobs with `allocation` that fit on `nodes`, without the `reserved_slots` of each node."""
    startable_jobs: StartableJobs = Counter()
    for node in nodes:
        free_slots = node.free - reserved_slots.get(node.name, 0)
        if free_slots <= 0:
            continue
        size = get_job_size(node, allocation)
        job_count = free_slots // size.slots
        if size.memory and node.memory:
            job_count = min(job_count, (node.memory - node.used_memory) // size.memory)
        if size.gpus:
            job_count = min(job_count, (node.gpus - node.used_gpus - node.withheld_gpus) // size.gpus)
        if job_count > 0:
            startable_jobs[size] += job_count
    return Counter({size: count for size, count in startable_jobs.items() if _meets_minimum(size, allocation.min_size)})


def _meets_minimum(size: JobSize, min_size: JobSize) -> bool:
    """A `size.memory` of 0 is unknown, because the scheduler does not allocate memory."""
    return size.slots >= min_size.slots and size.gpus >= min_size.gpus and not 0 < size.memory < min_size.memory


def apply_quotas(startable_jobs: StartableJobs, quotas: Iterable[Quota]) -> int:
    """Return how many of `startable_jobs` every one of `quotas` allows. Small jobs are taken first."""
    allowed_count = startable_jobs.total()
    for quota in quotas:
        remaining_jobs, *remaining_resources = (NO_LIMIT if limit is None else max(limit, 0) for limit in quota)
        job_count = 0
        for size, count in sorted(startable_jobs.items()):
            resources = list(zip(remaining_resources, size, strict=True))
            fitting_count = min(count, *(remaining // amount for remaining, amount in resources if amount))
            remaining_resources = [remaining - fitting_count * amount for remaining, amount in resources]
            job_count += fitting_count
        allowed_count = min(allowed_count, job_count, remaining_jobs)
    return allowed_count


def find_reserved_slots(
    reservations: Iterable[AdvanceReservation], queue_name: str, wall_seconds: int | None, now: int
) -> Counter[str]:
    """Return, by node, the slots that `reservations` deny to a job in `queue_name` that runs for `wall_seconds`."""
    job_end = now + (wall_seconds or UNLIMITED_WALL_SECONDS)
    reserved_slots: Counter[str] = Counter()
    for reservation in reservations:
        applies_to_queue = reservation.queues is None or queue_name in reservation.queues
        if applies_to_queue and reservation.start < job_end and reservation.end > now:
            reserved_slots.update(reservation.slots_by_node)
    return reserved_slots


def build_configured_reservations(
    cluster: Cluster, settings: Settings, used_slots_by_queue: Mapping[str, int]
) -> Iterator[Reservation]:
    """Yield the virtual slots of `reserved_slots_per_node`, for the queues that have none in `cluster`."""
    queues_with_reservations = {name for reservation in cluster.reservations for name in reservation.queues}
    for queue in cluster.queues:
        slots_per_node = settings.get_queue_settings(queue.name).reserved_slots_per_node
        if not slots_per_node or queue.name in queues_with_reservations:
            continue
        unassigned_slots = used_slots_by_queue.get(queue.name, 0)
        for node in cluster.get_queue_nodes(queue):
            used_slots = min(unassigned_slots, slots_per_node, node.used)
            unassigned_slots -= used_slots
            yield Reservation((queue.name,), node.name, min(slots_per_node, node.slots), used_slots)


class SlotCounts(NamedTuple):
    total: int
    idle: int


def count_queue_slots(queue_name: str, nodes: list[Node], reservations: list[Reservation]) -> SlotCounts:
    """Return the slots of `nodes`, without the virtual slots that `reservations` keep for other queues."""
    total_slots = sum(node.in_service for node in nodes)
    idle_slots = sum(node.free for node in nodes)
    usable_nodes = {node.name for node in nodes if node.usable}
    unreserved_idle_slots = idle_slots
    own_idle_slots = 0
    for reservation in reservations:
        if reservation.node not in usable_nodes:
            continue
        unreserved_idle_slots -= reservation.slots - reservation.used
        if queue_name in reservation.queues:
            own_idle_slots += reservation.slots - reservation.used
        else:
            total_slots -= reservation.slots
    return SlotCounts(max(total_slots, 0), min(max(unreserved_idle_slots, 0) + own_idle_slots, idle_slots))
