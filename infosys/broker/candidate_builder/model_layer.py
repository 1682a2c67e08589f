"""The attributes of a candidate that the queue model computes, and that mean the same for both GLUE versions."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from msgspec import Struct

from infosys.broker.candidate import LayeredRecord, StaticLayer
from infosys.broker.candidate_builder.entries import get_shared_list
from infosys.broker.classad.values import UNDEFINED, List, Value
from infosys.glue.compute.model import Route
from infosys.glue.constants import NO_LIMIT
from infosys.glue.queue_record import Accelerator, NodeType

_GLUE1_RULE_PREFIXES = {"fqan": "VOMS:", "dn": ""}


class ModelLayer(Struct, eq=False, gc=False):
    route: Route
    node_type: NodeType

    def get_value(self, name: str) -> Value:
        get_attribute = _GETTERS_BY_LOWERCASE_NAME.get(name)
        value = get_attribute(self.route, self.node_type) if get_attribute else None
        return UNDEFINED if value is None else value

    def get_names(self) -> Iterable[str]:
        return _GETTERS


def _get_rules(route: Route, node_type: NodeType) -> Value:
    """Return the rules of the VO view, or else those of the share or its endpoint in GLUE 1.3 syntax."""
    if route.view:
        return get_shared_list(route.view.rules.texts)
    rule_sets = (source.rules.texts for source in (route.share, route.endpoint) if source)
    return get_shared_list(tuple(map(_to_glue1_rule, next(filter(None, rule_sets), ()))))


def _to_glue1_rule(rule: str) -> str:
    prefix, _, name = rule.partition(":")
    return _GLUE1_RULE_PREFIXES[prefix.lower()] + name if prefix.lower() in _GLUE1_RULE_PREFIXES else rule


def _get_capped_memory(route: Route, node_type: NodeType) -> Value:
    """Return the queue's memory limit if a job cannot use a whole node. Otherwise the published size applies."""
    limit_mb = route.figures.max_memory_mb
    return None if limit_mb and node_type.memory_mb and node_type.memory_mb <= limit_mb else limit_mb


def _to_minutes(limit_seconds: int | None) -> int:
    return NO_LIMIT if limit_seconds is None else limit_seconds // 60


@lru_cache(256)
def _build_accelerator_list(accelerators: tuple[Accelerator, ...]) -> List:
    layers = (
        StaticLayer(
            Type=accelerator.type,
            Numbers=accelerator.count,
            Vendor=accelerator.vendor or UNDEFINED,
            Model=accelerator.model or UNDEFINED,
            Memory=accelerator.memory_mb or UNDEFINED,
        )
        for accelerator in accelerators
    )
    return List(map(LayeredRecord, layers))


_GETTERS: dict[str, Callable[[Route, NodeType], Value]] = {
    # A job sees these three through its resolvers, which supply its user and the time.
    "Authorized": lambda route, node_type: route.policy,
    "Available": lambda route, node_type: route.availability,
    "UnavailableReason": lambda route, node_type: route.availability,
    "MaxJobCores": lambda route, node_type: route.get_job_limits(node_type).cores,
    "MaxJobMemory": lambda route, node_type: route.get_job_limits(node_type).memory_mb,
    "MaxJobGPUs": lambda route, node_type: route.get_job_limits(node_type).gpus,
    "MaxJobSlots": lambda route, node_type: route.figures.max_slots_per_job,
    "MaxJobWallTime": lambda route, node_type: route.figures.max_wall_seconds,
    "MaxJobCPUTime": lambda route, node_type: route.figures.max_cpu_seconds,
    "Accelerators": lambda route, node_type: _build_accelerator_list(node_type.accelerators),
    "GlueCEAccessControlBaseRule": _get_rules,
    "GlueHostMainMemoryRAMSize": _get_capped_memory,
    "GlueCEPolicyMaxObtainableWallClockTime": lambda route, node_type: _to_minutes(route.figures.max_wall_seconds),
    "GlueCEPolicyMaxObtainableCPUTime": lambda route, node_type: _to_minutes(route.figures.max_cpu_seconds),
}
_GETTERS_BY_LOWERCASE_NAME = {name.lower(): getter for name, getter in _GETTERS.items()}
