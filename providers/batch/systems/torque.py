"""Torque, with the group limits and standing reservations of Maui where Maui runs."""

import re
from collections.abc import Iterator, Mapping

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import Cluster, Job, Node, Reservation
from infosys.providers.batch.parsing import count_range_members, parse_integer, parse_size_mib
from infosys.providers.batch.report import NO_LIMIT
from infosys.providers.batch.settings import Settings
from infosys.providers.batch.systems._pbs_jobs import JOB_STATES, read_jobs
from infosys.providers.batch.systems._pbs_queues import build_queues, map_counting_queues
from infosys.providers.batch.systems._pbs_records import (
    Record,
    is_node_usable,
    read_node_records,
    read_records,
    read_server,
)

PRODUCT = "torque"
LRMS = "pbs"

_NODE_PROPERTY = re.compile(r"[A-Za-z_][\w.-]*")
# `1/136.s,0,3/138.s` or `0/1.s, 1/1.s`: a list of CPUs before each slash.
_JOB_CPUS = re.compile(r"(?:^|,)\s*(\d[\d,-]*)/")


def read(commands: Commands, settings: Settings) -> Cluster:
    """Return the cluster that `commands` reach, as `settings.maui` and `settings.brief_listing` select."""
    server = read_server(commands)
    nodes = []
    properties_by_node = {}
    for record in read_node_records(commands, "-a"):
        nodes.append(_build_node(record))
        properties_by_node[record["name"]] = {record["name"], *record.get("properties", "").split(",")}
    queue_records = list(read_records(commands, "qstat", "-Q", "-f"))
    nodes_by_queue = {}
    for record in queue_records:
        required_properties = _get_required_properties(record)
        if required_properties:
            matching_nodes = [node for node in nodes if required_properties <= properties_by_node[node.name]]
            nodes_by_queue[record["name"]] = matching_nodes
    counting_queues = map_counting_queues(queue_records)
    if settings.brief_listing:
        jobs = _read_brief_jobs(commands, counting_queues)
    else:
        jobs = read_jobs(commands, ["qstat", "-f", "-t", "-1"], counting_queues)
    queues = build_queues(queue_records, server, nodes, nodes_by_queue)
    cluster = Cluster(server.get("pbs_version", ""), queues, nodes, jobs, has_job_gpus=not settings.brief_listing)
    uses_maui = commands.has_program("diagnose") if settings.maui is None else settings.maui
    if uses_maui:
        cluster.group_limits = _parse_group_limits(commands.read_text("diagnose", "-g"))
        cluster.reservations = list(_parse_standing_reservations(commands.read_text("diagnose", "-r"), nodes))
    return cluster


def _get_required_properties(queue: Record) -> set[str]:
    """Return the node properties in a request such as `1:ppn=8:grid-el9:bigmem`."""
    return set(filter(_NODE_PROPERTY.fullmatch, queue.get("resources_default.neednodes", "").split(":")))


def _find_value(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    return match[1] if match else ""


def _build_node(record: Record) -> Node:
    slots = int(record["np"])
    gpu_status = record.get("gpu_status", "")
    return Node(
        name=record["name"],
        slots=slots,
        used=sum(map(count_range_members, _JOB_CPUS.findall(record.get("jobs", "")))),
        usable=is_node_usable(record),
        withheld=0 if "free" in record["state"] else slots,
        sockets=parse_integer(record.get("total_sockets")) or 1,
        memory=parse_size_mib(_find_value(r"physmem=(\w+)", record.get("status", ""))) or 0,
        gpus=parse_integer(record.get("gpus")) or 0,
        used_gpus=gpu_status.count("gpu_state=Exclusive") + gpu_status.count("gpu_state=Shared"),
        withheld_gpus=gpu_status.count("gpu_state=Unavailable"),
        gpu_model=gpu_status and _find_value(r"gpu_product_name=([^;,]+)", gpu_status),
    )


def _read_brief_jobs(commands: Commands, counting_queues: Mapping[str, tuple[str, ...]]) -> Iterator[Job]:
    """Read the plain table. It is a twentieth of the size, but has no slots, groups or times, and truncates names."""
    for line in commands.lines("qstat", "-t"):
        if line[0].isdigit():
            *_, user, _, state_letter, queue_name = line.split()
            state = commands.job_state(JOB_STATES, state_letter)
            if state:
                yield Job(state, counting_queues.get(queue_name, (f"{queue_name}*",)), user)


def _parse_group_limits(table: str) -> dict[str, int]:
    """Of `MAXJOB=soft,hard`, the hard limit applies. A group without a limit makes its whole VO unlimited."""
    rows = re.findall(r"(?m)^(\S+) (?:.*\bMAXJOB=(?:\d+,)?(\d+))?", table)
    return {group: int(max_jobs or NO_LIMIT) for group, max_jobs in rows}


def _parse_standing_reservations(listing: str, nodes: list[Node]) -> Iterator[Reservation]:
    nodes_by_name = {node.name.partition(".")[0]: node for node in nodes} | {node.name: node for node in nodes}
    for block in re.split(r"\n(?!\s|WARNING)", listing):
        classes = _find_value(r"ACL:.*CLASS(==\S+)", block)
        processors = _find_value(r"Task Resources: PROCS: (\S+)", block)
        hosts = _find_value(r"Host(?:List|Exp)='([^']*)'", block)
        # The next occurrence of a daily reservation is listed too, with a positive start time.
        has_started = re.match(r"(\S+ +){3}(-|00:00:00 )", block)
        if not ("STANDINGRES" in block and has_started and classes and processors):
            continue
        queue_names = tuple(name.rstrip("+-=") for name in re.findall(r"==([^:]+)", classes))
        warning = re.search(r"has (\d+) proc\(s\) allocated but (\d+) detected", block)
        unassigned_slots = int(warning[1]) - int(warning[2]) if warning else 0
        for host in re.findall(r"[^,\s]+", hosts):
            for node in _match_nodes(host, nodes, nodes_by_name):
                slots = min(parse_integer(processors) or node.slots, node.slots)
                used_slots = min(unassigned_slots, slots, node.used)
                unassigned_slots -= used_slots
                yield Reservation(queue_names, node.name, slots, used_slots)


def _match_nodes(host: str, nodes: list[Node], nodes_by_name: Mapping[str, Node]) -> list[Node]:
    """`host` is a full or short name, `ALL`, or a regular expression."""
    named_node = nodes_by_name.get(host) or nodes_by_name.get(host.partition(".")[0])
    if named_node:
        return [named_node]
    return [node for node in nodes if host == "ALL" or re.match(host, node.name)]
