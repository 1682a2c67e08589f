"""Builds the queues of Torque and OpenPBS from their records."""

import re
from collections.abc import Callable, Mapping
from dataclasses import astuple
from typing import NamedTuple

from infosys.providers.batch.model import (
    ANY_GROUP,
    NO_VO_GROUPS,
    Limits,
    Node,
    Queue,
    Quota,
    combine_limits,
    get_lowest_limit,
    get_lowest_quota,
    get_serving_state,
)
from infosys.providers.batch.parsing import parse_duration, parse_integer, parse_size_mib
from infosys.providers.batch.systems._pbs_records import Record, is_true

# One term of a limit attribute, such as `[o:PBS_ALL=16]` or `[g:atlas=4gb]`.
_LIMIT_TERM = re.compile(r"\[ *([a-z]) *: *([^\s=\]]+) *= *([^\s\]]+) *\]")
_ALL_JOBS = "o:PBS_ALL"
_EACH_USER = "u:PBS_GENERIC"
_EACH_GROUP = "g:PBS_GENERIC"


class _AccessList(NamedTuple):
    # Empty if everybody who is not denied is allowed.
    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()


def build_queues(
    records: list[Record], server: Record, nodes: list[Node], nodes_by_queue: Mapping[str, list[Node]]
) -> list[Queue]:
    """Return the queues in `records`. One that is not in `nodes_by_queue` runs jobs on all `nodes`."""
    server_defaults = {
        key: value for key, value in server.items() if key.startswith(("resources_max", "resources_default", "max_"))
    }
    job_counts = dict(re.findall(r"(\w+):(\d+)", server.get("state_count", "")))
    server_usage = Quota(
        jobs=parse_integer(job_counts.get("Running")),
        slots=sum(node.used for node in nodes),
        memory=sum(node.used_memory for node in nodes),
        gpus=sum(node.used_gpus for node in nodes),
    )
    server_quota = _parse_total_quota(server).subtract_usage(server_usage)
    # A stopped scheduler starts no job in any queue.
    is_scheduling = server.get("scheduling", "true").lower() == "true"
    queues = {}
    for record in records:
        accepts_jobs = is_true(record, "enabled") and not is_true(record, "from_route_only")
        group_access = _parse_access_list(record, "acl_groups", "acl_group_enable")
        user_access = _parse_access_list(record, "acl_users", "acl_user_enable")
        queue_quota = _parse_total_quota(record)
        queue_usage = Quota(
            memory=parse_size_mib(record.get("resources_assigned.mem")),
            gpus=parse_integer(record.get("resources_assigned.ngpus")),
        )
        queues[record["name"]] = Queue(
            name=record["name"],
            state=get_serving_state(accepts_jobs, is_true(record, "started") and is_scheduling),
            limits=_parse_limits(server_defaults | record),
            nodes=nodes_by_queue.get(record["name"]),
            # A queue for named users belongs to no VO.
            groups=group_access.allowed or (NO_VO_GROUPS if user_access.allowed else ()),
            priority=parse_integer(record.get("Priority")),
            slot_limit=queue_quota.slots,
            denied_groups=group_access.denied,
            remaining_quotas=[server_quota, queue_quota.subtract_usage(queue_usage)],
            group_quotas=_parse_group_quotas(server_defaults | record),
        )
    _resolve_routing_queues(queues, records)
    return list(queues.values())


def map_counting_queues(records: list[Record]) -> dict[str, tuple[str, ...]]:
    """Return, for each queue in `records`, its name and those of the routing queues that lead to it.

    A job counts in all of them, because a routing queue would otherwise always look empty.
    """
    counting_queues: dict[str, tuple[str, ...]] = {record["name"]: (record["name"],) for record in records}
    for name, destinations in _find_route_destinations(records).items():
        for destination in destinations:
            if destination in counting_queues:
                counting_queues[destination] += (name,)
    return counting_queues


def _parse_access_list(record: Record, key: str, enable_key: str) -> _AccessList:
    """The first entry that matches decides. A name that none matches is denied, unless there is a bare `+`."""
    if not is_true(record, enable_key):
        return _AccessList()
    is_allowed_by_name: dict[str, bool] = {}
    allows_others = False
    for entry in re.findall(r"[^,\s]+", record.get(key, "")):
        name = entry.lstrip("+-").partition("@")[0]
        if name:
            is_allowed_by_name.setdefault(name, not entry.startswith("-"))
        else:
            allows_others = entry == "+"
    denied = tuple(name for name, is_allowed in is_allowed_by_name.items() if not is_allowed)
    if allows_others:
        return _AccessList(denied=denied)
    allowed = tuple(name for name, is_allowed in is_allowed_by_name.items() if is_allowed)
    return _AccessList(allowed or NO_VO_GROUPS, denied)


def _parse_limit_terms(record: Record, key: str) -> Record:
    """Return the values of the limit attribute `key`, by entity, such as "o:PBS_ALL"."""
    return {f"{entity_type}:{name}": value for entity_type, name, value in _LIMIT_TERM.findall(record.get(key, ""))}


def _parse_total_quota(record: Record) -> Quota:
    """Return the limits of a queue or of the server on all its running jobs together."""

    def parse_cap(resource: str, parse_value: Callable[[str | None], int | None]) -> int | None:
        return get_lowest_quota(
            parse_value(_parse_limit_terms(record, f"max_run_res.{resource}").get(_ALL_JOBS)),
            parse_value(record.get(f"resources_available.{resource}")),
        )

    return Quota(
        jobs=parse_integer(_parse_limit_terms(record, "max_run").get(_ALL_JOBS)),
        slots=parse_cap("ncpus", parse_integer),
        memory=parse_cap("mem", parse_size_mib),
        gpus=parse_cap("ngpus", parse_integer),
    )


def _parse_group_quotas(record: Record) -> dict[str, Quota]:
    jobs = {_EACH_GROUP: record.get("max_group_run", "")} | _parse_limit_terms(record, "max_run")
    slots = {_EACH_GROUP: record.get("max_group_res.ncpus", "")} | _parse_limit_terms(record, "max_run_res.ncpus")
    gpus = {_EACH_GROUP: record.get("max_group_res.ngpus", "")} | _parse_limit_terms(record, "max_run_res.ngpus")
    quotas = {}
    for entity in jobs | slots | gpus:
        if entity.startswith("g:"):
            job_limit, slot_limit, gpu_limit = (
                parse_integer(terms.get(entity, terms[_EACH_GROUP])) for terms in (jobs, slots, gpus)
            )
            group = ANY_GROUP if entity == _EACH_GROUP else entity.removeprefix("g:")
            quotas[group] = Quota(jobs=job_limit, slots=slot_limit, gpus=gpu_limit)
    return quotas


def _parse_limits(record: Record) -> Limits:
    def parse_time_limit(attribute: str, *resources: str) -> int | None:
        return get_lowest_limit(*(parse_duration(record.get(f"{attribute}.{resource}")) for resource in resources))

    def parse_job_limit(torque_key: str, openpbs_key: str, entity: str) -> int | None:
        openpbs_limit = _parse_limit_terms(record, openpbs_key).get(entity)
        return get_lowest_limit(parse_integer(record.get(torque_key)), parse_integer(openpbs_limit))

    return Limits(
        max_wall=parse_time_limit("resources_max", "walltime"),
        default_wall=parse_time_limit("resources_default", "walltime"),
        max_cpu=parse_time_limit("resources_max", "cput", "pcput"),
        default_cpu=parse_time_limit("resources_default", "cput", "pcput"),
        max_running=parse_job_limit("max_running", "max_run", _ALL_JOBS),
        max_user_running=parse_job_limit("max_user_run", "max_run", _EACH_USER),
        max_total=parse_job_limit("max_queuable", "max_queued", _ALL_JOBS),
        max_slots=get_lowest_limit(
            parse_integer(record.get("resources_max.procct")), parse_integer(record.get("resources_max.ncpus"))
        ),
        max_memory=parse_size_mib(record.get("resources_max.mem")),
        default_memory=parse_size_mib(record.get("resources_default.mem")),
        max_virtual_memory=parse_size_mib(record.get("resources_max.vmem")),
        max_gpus=parse_integer(record.get("resources_max.ngpus")),
    )


def _find_route_destinations(records: list[Record]) -> dict[str, list[str]]:
    """Return each routing queue in `records` with all queues that it leads to, directly or through others."""
    destinations_by_queue = {
        record["name"]: [target.partition("@")[0].strip() for target in record["route_destinations"].split(",")]
        for record in records
        if "route_destinations" in record
    }
    for destinations in destinations_by_queue.values():
        # The list grows while it is iterated, until it is the transitive closure.
        for destination in destinations:
            destinations += [name for name in destinations_by_queue.get(destination, ()) if name not in destinations]
    return destinations_by_queue


def _resolve_routing_queues(queues: Mapping[str, Queue], records: list[Record]) -> None:
    active_names = {record["name"] for record in records if is_true(record, "enabled") and is_true(record, "started")}
    routes = _find_route_destinations(records)
    for name, destination_names in routes.items():
        destinations = [queues[target] for target in destination_names if target in queues and target not in routes]
        if destinations:
            _inherit_from_destinations(queues[name], [queue for queue in destinations if queue.name in active_names])


def _get_highest_limits(all_limits: list[Limits]) -> Limits:
    columns = zip(*map(astuple, all_limits), strict=True)
    highest_limits = Limits(*(max(column) if all(column) else None for column in columns))
    gpu_limits = [limits.max_gpus for limits in all_limits]
    if None not in gpu_limits:
        highest_limits.max_gpus = max(filter(None, gpu_limits), default=0)
    return highest_limits


def _inherit_from_destinations(queue: Queue, destinations: list[Queue]) -> None:
    """Give the routing `queue` the nodes and the highest limits of its active `destinations`."""
    if not destinations and queue.state == "production":
        queue.state = "queueing"
    if destinations:
        highest_limits = _get_highest_limits([destination.limits for destination in destinations])
        queue.limits = combine_limits(queue.limits, highest_limits)
    if all(destination.nodes is not None for destination in destinations):
        nodes = {node.name: node for destination in destinations for node in destination.nodes or ()}
        queue.nodes = list(nodes.values())
    if destinations and all(destination.slot_limit for destination in destinations):
        queue.slot_limit = sum(destination.slot_limit or 0 for destination in destinations)
