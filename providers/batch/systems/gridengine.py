"""Grid Engine. Queue instances share hosts, so the free slots of a queue are limited by those of its hosts too."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import (
    NO_VO_GROUPS,
    Cluster,
    Job,
    JobState,
    Limits,
    Node,
    Queue,
    get_lowest_limit,
    get_serving_state,
)
from infosys.providers.batch.parsing import (
    count_range_members,
    iterate_xml_elements,
    parse_duration,
    parse_integer,
    parse_size_mib,
)
from infosys.providers.batch.settings import Settings
from infosys.providers.batch.vo_mapping import get_primary_group

PRODUCT = LRMS = "sge"

# The first entry that shares a letter with the state of a job applies.
_JOB_STATES: list[tuple[str, JobState | None]] = [("z", None), ("sST", "suspended"), ("rt", "running"), ("Eh", "held")]
# A queue instance over a load threshold, or suspended by a superordinate queue, is busy. Any other state disables it.
_BUSY_INSTANCE_STATES = set("aAS")
# The complexes that sites make consumable in order to allocate memory.
_MEMORY_RESOURCES = ("h_vmem", "mem_free", "virtual_free")
_JOB_ELEMENT = re.compile(r"<(JB_owner|state|JAT_start_time|JB_submission_time|queue_name|slots|tasks)>([^<]+)")
_REQUESTED_QUEUE = re.compile(r"<hard_req_queue>([^<]+)")
_parse_size = partial(parse_size_mib, lowercase_base=1000)


class _Complex(NamedTuple):
    # Whether a request is multiplied by the number of slots.
    is_per_slot: bool
    default_request: str


class _Host(NamedTuple):
    name: str
    values: dict[str, str]
    # The remaining amount of each consumable resource.
    consumables: dict[str, str]
    # The values of each queue instance, by queue name.
    instances: dict[str, dict[str, str]]


def read(commands: Commands, settings: Settings) -> Cluster:
    """Return the cluster that `commands` reach. Its GPUs are the consumable `settings.gpu_resource`."""
    commands.environment["SGE_SINGLE_LINE"] = "1"
    version = re.findall(r"\d[\w.]*", commands.read_text("qstat", "-help"))[0]
    hosts = list(_read_hosts(commands, settings.gpu_resource))
    has_other_consumables = any(host.consumables.keys() - {"slots"} for host in hosts)
    complexes = _read_complexes(commands) if has_other_consumables else {}
    used_gpus: dict[str, int] = defaultdict(int)
    jobs: Iterable[Job] = _read_jobs(commands, settings.gpu_resource, complexes, used_gpus)
    if any(settings.gpu_resource in host.consumables for host in hosts):
        # qhost shows only the remaining GPUs, so the used ones must be counted before the nodes are built.
        jobs = list(jobs)
    nodes = []
    nodes_by_queue: dict[str, list[Node]] = defaultdict(list)
    for host in hosts:
        node = _build_node(host, settings.gpu_resource, used_gpus[host.name])
        max_free_slots = _count_startable_slots(host, complexes)
        for queue_name, instance in host.instances.items():
            nodes_by_queue[queue_name].append(_build_queue_instance(node, instance, max_free_slots))
        nodes.append(node)
    queue_names = ",".join(commands.lines("qconf", "-sql"))
    queues = []
    for block in re.split(r"(?m)^(?=qname )", _read_configuration(commands, "-sq", queue_names))[1:]:
        values = dict(re.findall(r"(?m)^(\w+) +(.*\S)", block))
        queues.append(_build_queue(commands, settings, values, nodes_by_queue[values["qname"]]))
    return Cluster(version, queues, nodes, jobs)


def _read_configuration(commands: Commands, *arguments: str) -> str:
    return commands.read_text("qconf", *arguments).replace("\\\n", "")


def _read_complexes(commands: Commands) -> dict[str, _Complex]:
    complexes = {}
    for line in commands.lines("qconf", "-sc"):
        if not line.startswith("#"):
            name, _, _, _, _, consumable, default_request, *_ = line.split()
            complexes[name] = _Complex(consumable == "YES", default_request)
    return complexes


def _get_named_values(parent: Element, tag: str) -> dict[str, str]:
    return {element.attrib["name"]: element.text or "" for element in parent.findall(tag)}


def _read_hosts(commands: Commands, gpu_resource: str) -> Iterator[_Host]:
    resources = ",".join(["slots", gpu_resource, *_MEMORY_RESOURCES])
    for element in iterate_xml_elements(commands.stream_output("qhost", "-xml", "-q", "-F", resources), "host"):
        instances = {queue.attrib["name"]: _get_named_values(queue, "queuevalue") for queue in element.findall("queue")}
        consumables = {
            resource.attrib["name"]: resource.text or ""
            for resource in element.findall("resourcevalue")
            # "hc" is a consumable of the host. The others are fixed values, load values and global consumables.
            if resource.get("dominance", "hc") == "hc"
        }
        if instances:
            yield _Host(element.attrib["name"], _get_named_values(element, "hostvalue"), consumables, instances)


def _build_node(host: _Host, gpu_resource: str, used_gpus: int) -> Node:
    instances = host.instances.values()
    used_slots = sum(int(instance["slots_used"]) for instance in instances)
    if "slots" in host.consumables:
        slots = used_slots + (parse_integer(host.consumables["slots"]) or 0)
    else:
        slots = max(used_slots, *(int(instance["slots"]) for instance in instances))
    return Node(
        name=host.name,
        slots=slots,
        used=used_slots,
        usable=any(_BUSY_INSTANCE_STATES.issuperset(instance["state_string"]) for instance in instances),
        sockets=parse_integer(host.values.get("m_socket")) or 1,
        memory=_parse_size(host.values.get("mem_total")) or 0,
        # `lx-amd64`, `lx26-x86` or `linux-x64`.
        platform=host.values.get("arch_string", "").partition("-")[2],
        gpus=used_gpus + (parse_integer(host.consumables.get(gpu_resource)) or 0),
        used_gpus=used_gpus,
    )


def _count_startable_slots(host: _Host, complexes: dict[str, _Complex]) -> int | None:
    """Return how many default jobs the consumables of `host` allow, or None if they set no limit."""
    limits = []
    if "slots" in host.consumables:
        limits.append(parse_integer(host.consumables["slots"]) or 0)
    for resource in host.consumables.keys() & _MEMORY_RESOURCES:
        default_request = _parse_size(complexes[resource].default_request)
        if default_request:
            limits.append((_parse_size(host.consumables[resource]) or 0) // default_request)
    return min(limits, default=None)


def _build_queue_instance(node: Node, instance: dict[str, str], max_free_slots: int | None) -> Node:
    slots = min(int(instance["slots"]), node.slots)
    used_slots = int(instance["slots_used"])
    withheld_slots = 0
    # An instance without the type BATCH takes only parallel or interactive jobs.
    if instance["state_string"] or "B" not in instance.get("qtype_string", "B"):
        withheld_slots = slots
    elif max_free_slots is not None:
        withheld_slots = max(slots - used_slots - max_free_slots, 0)
    is_usable = _BUSY_INSTANCE_STATES.issuperset(instance["state_string"])
    return Node(
        node.name,
        slots,
        used_slots,
        is_usable,
        withheld_slots,
        memory=node.memory,
        gpus=node.gpus,
        used_gpus=node.used_gpus,
    )


def _build_queue(commands: Commands, settings: Settings, values: dict[str, str], nodes: list[Node]) -> Queue:
    def parse_limit(parse_value: Callable[[str], int | None], *keys: str) -> int | None:
        """Return the lowest of each default and its overrides, as in `INFINITY,[ce01=96:00:00]`."""
        terms = (term.strip("[] ").rpartition("=")[2] for key in keys for term in values[key].split(","))
        return get_lowest_limit(*map(parse_value, terms))

    allowed_groups: list[str] = []
    for name in _parse_list(values["user_lists"]):
        allowed_groups += _expand_access_list(commands, settings, name, includes_users=True) or NO_VO_GROUPS
    denied_groups: list[str] = []
    for name in _parse_list(values.get("xuser_lists", "")):
        denied_groups += _expand_access_list(commands, settings, name, includes_users=False)
    return Queue(
        name=values["qname"],
        state=get_serving_state(accepts_jobs=True, starts_jobs=any(node.usable for node in nodes)),
        limits=Limits(
            max_wall=parse_limit(parse_duration, "h_rt", "s_rt"),
            max_cpu=parse_limit(parse_duration, "h_cpu", "s_cpu"),
            max_memory=parse_limit(_parse_size, "h_rss"),
            max_virtual_memory=parse_limit(_parse_size, "h_vmem"),
        ),
        nodes=nodes,
        groups=tuple(allowed_groups),
        denied_groups=tuple(denied_groups),
    )


def _parse_list(text: str) -> list[str]:
    """Return the names in `text`, without the overrides for single hosts."""
    return [name for name in re.findall(r"[^,\s]+", text.partition("[")[0]) if name != "NONE"]


def _expand_access_list(commands: Commands, settings: Settings, name: str, *, includes_users: bool) -> list[str]:
    """Return the groups in the access list `name`, and with `includes_users` the group or VO of each user in it.

    A list whose own name matches a configured VO stands for that VO.
    """
    if settings.find_configured_vo(name):
        return [name]
    (entries,) = re.findall(r"(?m)^entries +(.*)", _read_configuration(commands, "-su", name))
    groups = []
    for entry in _parse_list(entries):
        if entry.startswith("@"):
            groups.append(entry.removeprefix("@"))
        elif includes_users:
            groups.append(entry if settings.find_configured_vo(entry) else get_primary_group(entry))
    return list(filter(None, groups))


def _read_jobs(
    commands: Commands, gpu_resource: str, complexes: dict[str, _Complex], used_gpus: dict[str, int]
) -> Iterator[Job]:
    """Yield the jobs, and add their GPUs to `used_gpus` by host. A regular expression is twice as fast as a parser."""
    gpu_complex = complexes.get(gpu_resource)
    gpu_request = re.compile(rf'<hard_request name="{re.escape(gpu_resource)}"[^>]*>(\d+)')
    for block in commands.split_records(commands.stream_output("qstat", "-u", "*", "-xml", "-r"), "</job_list>"):
        values = dict(_JOB_ELEMENT.findall(block))
        if not values and block.rstrip().endswith("</job_info>"):
            return
        state = _parse_job_state(values["state"])
        if state is None:
            continue
        slots = int(values["slots"])
        gpus = 0
        if "queue_name" in values:
            queue_name, _, host_name = values["queue_name"].partition("@")
            queue_names: tuple[str, ...] = (queue_name,)
            request = gpu_complex and gpu_request.search(block)
            if gpu_complex and request:
                gpus = int(request[1]) * slots if gpu_complex.is_per_slot else int(request[1])
                used_gpus[host_name] += gpus
        else:
            queue_names = _parse_requested_queues(*_REQUESTED_QUEUE.findall(block))
        timestamp = values.get("JAT_start_time") or values.get("JB_submission_time")
        since = int(datetime.fromisoformat(f"{timestamp}Z").timestamp()) if timestamp else 0
        task_count = count_range_members(values["tasks"]) if "tasks" in values else 1
        yield Job(state, queue_names, values["JB_owner"], "", slots, since, task_count, gpus)
    raise commands.build_truncation_error()


@lru_cache(1024)
def _parse_requested_queues(*requests: str) -> tuple[str, ...]:
    """A request is a pattern for `QUEUE`, `QUEUE@HOST` or `@HOST`."""
    return tuple(request.partition("@")[0] or "*" for request in requests)


@cache
def _parse_job_state(letters: str) -> JobState | None:
    return next((state for state_letters, state in _JOB_STATES if set(letters) & set(state_letters)), "waiting")
