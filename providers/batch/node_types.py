"""Groups nodes into types. The nodes of one type have the same hardware, settings and published queues."""

import platform
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import translate
from functools import cache
from typing import NamedTuple

from infosys.providers.batch.commands import log_warning
from infosys.providers.batch.model import Node, Reservation
from infosys.providers.batch.report import Environment
from infosys.providers.batch.settings import NodeTypeSettings, Settings

# Maps the names that batch systems use to those of `uname -m`.
_PLATFORM_NAMES = {
    **dict.fromkeys(["amd64", "x64", "x86-64", "em64t", "intel64", "linux64", "linux86_64"], "x86_64"),
    **dict.fromkeys(["intel", "x86", "i386", "ia32", "linux86"], "i686"),
    **dict.fromkeys(["arm64", "armv8", "linux_arm64", "linuxarmv8"], "aarch64"),
    **dict.fromkeys(["ppc64el", "linuxppc64le"], "ppc64le"),
    "linuxppc64": "ppc64",
}
_KNOWN_PLATFORMS = {*_PLATFORM_NAMES.values(), "ia64", "ppc", "riscv64", "s390x", "sparc", "sparc64"}
_UNSAFE_ID_CHARACTERS = re.compile(r"[^A-Za-z0-9._-]")


class _OperatingSystem(NamedTuple):
    platform: str
    name: str
    version: str


class _TypeKey(NamedTuple):
    cpus: int
    sockets: int
    # Rounded, because identical machines report slightly different memory sizes.
    memory_gib: int
    operating_system: _OperatingSystem
    gpus: int
    gpu_model: str
    # The key under `node_types` in the settings, or an empty string.
    configured_name: str
    queue_names: tuple[str, ...]


class NodeTypes(NamedTuple):
    environments: list[Environment]
    environment_names_by_queue: dict[str, list[str]]


def normalize_platform(name: str) -> str:
    """Return the `uname -m` name for a batch system's architecture `name`, or an empty string if it is unknown."""
    normalized = _PLATFORM_NAMES.get(name.lower(), name.lower())
    return normalized if normalized in _KNOWN_PLATFORMS else ""


def group_nodes_by_type(
    nodes: list[Node], nodes_by_queue: Mapping[str, list[Node]], reservations: list[Reservation], settings: Settings
) -> NodeTypes:
    """Return the types of `nodes`, and those of each queue in `nodes_by_queue`. Slots in `reservations` are no CPUs."""
    queue_names_by_node = defaultdict(list)
    for queue_name, queue_nodes in sorted(nodes_by_queue.items()):
        for node in queue_nodes:
            queue_names_by_node[node.name].append(queue_name)
    virtual_slots: Counter[str] = Counter()
    for reservation in reservations:
        virtual_slots[reservation.node] += reservation.slots
    configured_names = _match_configured_types(nodes, settings)
    reference_nodes = {(node.slots, node.gpus): node for node in nodes if node.memory}

    nodes_by_key = defaultdict(list)
    for node in nodes:
        # A node that is down may report no hardware, which does not make it another type.
        if not (node.memory or node.usable) and (node.slots, node.gpus) in reference_nodes:
            node = replace(reference_nodes[node.slots, node.gpus], name=node.name, used=node.used, usable=False)
        # A reservation of a whole node consists of real CPUs.
        cpus = node.slots - virtual_slots[node.name] if virtual_slots[node.name] < node.slots else node.slots
        if cpus:
            queue_names = tuple(queue_names_by_node[node.name])
            key = _build_type_key(node, cpus, configured_names.get(node.name, ""), queue_names, settings)
            nodes_by_key[key].append(node)

    node_types = NodeTypes([], {queue_name: [] for queue_name in nodes_by_queue})
    for key, name in _assign_names(sorted(nodes_by_key), settings.host).items():
        node_types.environments.append(_build_environment(name, key, nodes_by_key[key], settings))
        for queue_name in key.queue_names:
            node_types.environment_names_by_queue[queue_name].append(name)
    return node_types


def _match_configured_types(nodes: list[Node], settings: Settings) -> dict[str, str]:
    """Return the first type in `settings.node_types` that matches the full or short name of each node."""
    configured_names: dict[str, str] = {}
    for type_name, type_settings in settings.node_types.items():
        # A host list can expand to thousands of names, which a set matches faster than a regular expression.
        patterns = [pattern for pattern in type_settings.nodes if set(pattern) & set("*?[")]
        literal_names = set(type_settings.nodes).difference(patterns)
        expression = re.compile("|".join(map(translate, patterns)) or "(?!)")
        for node in nodes:
            names = (node.name.lower(), node.name.lower().partition(".")[0])
            if any(name in literal_names or expression.match(name) for name in names):
                configured_names.setdefault(node.name, type_name)
        if nodes and type_name not in configured_names.values():
            log_warning(f"no node has the node type {type_name}; check its 'nodes'")
    return configured_names


@cache
def _get_local_operating_system() -> _OperatingSystem:
    release = {}
    with suppress(OSError):
        release = platform.freedesktop_os_release()
    name = release.get("NAME", "Linux").removesuffix(" GNU/Linux")
    return _OperatingSystem(platform.machine(), name, release.get("VERSION_ID", "unknown"))


_NO_OVERRIDES = NodeTypeSettings([])


def _build_type_key(
    node: Node, cpus: int, configured_name: str, queue_names: tuple[str, ...], settings: Settings
) -> _TypeKey:
    """Each value comes from the node type, `workers`, the batch system or this host, whichever has it first."""
    overrides = settings.node_types.get(configured_name, _NO_OVERRIDES)
    workers = settings.workers
    local_system = _get_local_operating_system()
    operating_system = _OperatingSystem(
        overrides.platform or workers.platform or normalize_platform(node.platform) or local_system.platform,
        overrides.os_name or workers.os_name or node.os_name or local_system.name,
        overrides.os_version or workers.os_version or node.os_version or local_system.version,
    )
    gpu_model = (overrides.gpu_model or workers.gpu_model or node.gpu_model) if node.gpus else ""
    memory_gib = round(node.memory / 1024)
    return _TypeKey(
        cpus, min(node.sockets, cpus), memory_gib, operating_system, node.gpus, gpu_model, configured_name, queue_names
    )


def _assign_names(keys: list[_TypeKey], host: str) -> dict[_TypeKey, str]:
    """Return a unique ID for each of `keys`, which stays the same while the cluster's configuration does."""
    has_several_systems = len({key.operating_system for key in keys}) > 1
    names = {}
    for key in keys:
        parts = [key.configured_name, f"{key.sockets}s{key.cpus}c{key.memory_gib}g"]
        if key.gpus:
            parts.append(f"{key.gpus}x{key.gpu_model or 'gpu'}")
        if has_several_systems:
            parts += key.operating_system
        names[key] = _UNSAFE_ID_CHARACTERS.sub("", "_".join([host, *filter(None, parts)]))
    # GLUE 1.3 compares IDs without regard to case.
    name_counts = Counter(name.lower() for name in names.values())
    for key, name in names.items():
        if name_counts[name.lower()] > 1:
            checksum = zlib.crc32(repr((tuple(key.operating_system), key.gpu_model, key.queue_names)).encode())
            names[key] = f"{name}_{checksum:08x}"
    return names


def _build_environment(name: str, key: _TypeKey, nodes: list[Node], settings: Settings) -> Environment:
    overrides = settings.node_types.get(key.configured_name, _NO_OVERRIDES)
    return Environment(
        name=name,
        cpus=key.cpus,
        sockets=key.sockets,
        memory=min(node.memory for node in nodes),
        platform=key.operating_system.platform,
        os_name=key.operating_system.name,
        os_version=key.operating_system.version,
        nodes=len(nodes),
        busy_nodes=sum(1 for node in nodes if node.used and not node.free),
        unusable_nodes=sum(1 for node in nodes if not (node.usable or node.used)),
        cpu_vendor=overrides.cpu_vendor or settings.workers.cpu_vendor,
        cpu_model=overrides.cpu_model or settings.workers.cpu_model,
        gpus=key.gpus,
        gpu_model=key.gpu_model,
        benchmarks=overrides.benchmarks or settings.benchmarks,
    )
