"""The names by which a job reads GLUE 2: `other.GLUE2.Computing.Share.MaxWallTime`, and the GLUE 1.3 aliases."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce
from typing import NamedTuple

from msgspec import Struct

from infosys.broker.candidate import LayeredRecord, StaticLayer
from infosys.broker.candidate_builder.entries import EntityLayer, build_entity_record, get_shared_list
from infosys.broker.classad.functions import FUNCTIONS
from infosys.broker.classad.operators import select_field
from infosys.broker.classad.values import UNDEFINED, List, Value
from infosys.directory.entry import Entry
from infosys.glue.access_rules import RuleSet
from infosys.glue.compute.model import ComputingEndpoint, ComputingService, ComputingShare, NodeGroup
from infosys.glue.constants import GLUE1_SHARE_ATTRIBUTES
from infosys.glue.values import get_text

_SHARE = "Computing.Share"
_ENDPOINT = "Computing.Endpoint"
_MANAGER = "Computing.Manager"
# Each alias has the value of the first of its paths that is defined.
_QUEUE_ALIASES = {
    **{alias: [f"{_SHARE}.{field}"] for field, alias in GLUE1_SHARE_ATTRIBUTES.items()},
    "GlueCEPolicyMaxWallClockTime": [f"{_SHARE}.MaxWallTime"],
    "GlueCEPolicyMaxCPUTime": [f"{_SHARE}.MaxCPUTime"],
    "GlueCEStateStatus": [f"{_SHARE}.ServingState"],
    "GlueCEStateFreeCPUs": [f"{_SHARE}.FreeSlots"],
    "QueueName": [f"{_SHARE}.MappingQueue"],
    "LRMSType": [f"{_MANAGER}.ProductName"],
    "GlueCEInfoLRMSType": [f"{_MANAGER}.ProductName"],
    "GlueCEInfoLRMSVersion": [f"{_MANAGER}.ProductVersion"],
    "GlueCEInfoTotalCPUs": [
        f"{_MANAGER}.TotalLogicalCPUs",
        f"{_MANAGER}.TotalSlots",
        "ExecutionEnvironment.LogicalCPUs",
    ],
    "GlueCECapability": [f"{_ENDPOINT}.Capability"],
    "GlueCEImplementationName": [f"{_ENDPOINT}.ImplementationName"],
    "GlueCEImplementationVersion": [f"{_ENDPOINT}.ImplementationVersion"],
    "GlueHostApplicationSoftwareRunTimeEnvironment": ["ApplicationEnvironment.AppName"],
}
_ALIAS_PATHS = {alias.lower(): [path.lower().split(".") for path in paths] for alias, paths in _QUEUE_ALIASES.items()}
_ALIASES_IN_MINUTES = frozenset(name for name in _ALIAS_PATHS if name.endswith(("wallclocktime", "cputime")))
# The field of the execution environment for each attribute of a subcluster.
_HARDWARE_ALIASES = {
    "GlueHostArchitecturePlatformType": "Platform",
    "GlueHostProcessorModel": "CPUModel",
    "GlueHostProcessorVendor": "CPUVendor",
    "GlueHostProcessorClockSpeed": "CPUClockSpeed",
    "GlueHostOperatingSystemName": "OSName",
    "GlueHostOperatingSystemRelease": "OSVersion",
    "GlueHostMainMemoryRAMSize": "MainMemorySize",
    "GlueHostMainMemoryVirtualSize": "VirtualMemorySize",
    "GlueHostNetworkAdapterInboundIP": "ConnectivityIn",
    "GlueHostNetworkAdapterOutboundIP": "ConnectivityOut",
    "GlueSubClusterLogicalCPUs": "LogicalCPUs",
    "GlueSubClusterPhysicalCPUs": "PhysicalCPUs",
}
_HARDWARE_FIELDS = {alias.lower(): field.lower() for alias, field in _HARDWARE_ALIASES.items()}
_APPLICATION = "GLUE2ApplicationEnvironment"
# The environments of one service that get their own copy of the applications that are common to all.
MAX_SOFTWARE_LISTS = 200


class _Application(NamedTuple):
    name: str
    versioned_name: str


class HardwareAliasLayer(Struct, eq=False, gc=False):
    """An execution environment under the attribute names of a GLUE 1.3 subcluster."""

    environment: EntityLayer
    cores: int | None

    def get_value(self, name: str) -> Value:
        if name == "gluehostarchitecturesmpsize":
            return self.cores or UNDEFINED
        field = _HARDWARE_FIELDS.get(name)
        return self.environment.get_value(field) if field else UNDEFINED

    def get_names(self) -> Iterable[str]:
        return ("GlueHostArchitectureSMPSize", *_HARDWARE_ALIASES)


class ServiceRecords:
    """The records that all shares of one computing service have in common. Each is built when a job first reads it."""

    def __init__(self, service: ComputingService) -> None:
        self._service = service
        self._endpoint_records: dict[ComputingEndpoint, Value] = {}
        self._node_layers: dict[Entry | None, StaticLayer] = {}

    @cached_property
    def computing_layer(self) -> StaticLayer:
        service = self._service
        return StaticLayer(Service=build_entity_record(service.entry), Manager=build_entity_record(service.manager))

    @cached_property
    def _applications_by_environment(self) -> dict[str | None, list[_Application]]:
        """The applications by environment ID. Those under None are installed on all environments."""
        applications: dict[str | None, list[_Application]] = defaultdict(list)
        for entry in self._service.applications:
            name = get_text(entry, f"{_APPLICATION}AppName")
            version = get_text(entry, f"{_APPLICATION}AppVersion")
            for environment_id in entry.get(f"{_APPLICATION}ExecutionEnvironmentForeignKey") or (None,):
                applications[environment_id].append(_Application(name, f"{name}-{version}" if version else name))
        return applications

    @cached_property
    def _common_software(self) -> LayeredRecord:
        return _build_software_record(self._applications_by_environment[None])

    def _get_software_record(self, environment_id: str) -> LayeredRecord:
        applications = self._applications_by_environment
        is_over_limit = applications[None] and len(self._node_layers) >= MAX_SOFTWARE_LISTS
        if is_over_limit or not applications[environment_id]:
            return self._common_software
        return _build_software_record(applications[None] + applications[environment_id])

    def get_endpoint_record(self, endpoint: ComputingEndpoint | None) -> Value:
        """Return the record of `endpoint`, or undefined if there is none."""
        if endpoint is None:
            return UNDEFINED
        if endpoint not in self._endpoint_records:
            self._endpoint_records[endpoint] = _build_record_with_policy(endpoint.entry, endpoint.rules)
        return self._endpoint_records[endpoint]

    def get_node_layer(self, group: NodeGroup) -> StaticLayer:
        """Return the fields of `other.GLUE2` that describe the nodes in `group`."""
        if group.environment not in self._node_layers:
            self._node_layers[group.environment] = StaticLayer(
                ExecutionEnvironment=build_entity_record(group.environment),
                ApplicationEnvironment=self._get_software_record(get_text(group.environment, "GLUE2ResourceID")),
                Benchmark=List(map(_build_benchmark_record, group.benchmarks)),
            )
        return self._node_layers[group.environment]


def _build_software_record(applications: list[_Application]) -> LayeredRecord:
    names = List(application.name for application in applications)
    versioned_names = List(application.versioned_name for application in applications)
    return LayeredRecord(StaticLayer(AppName=names, Software=versioned_names))


def _build_record_with_policy(entry: Entry, rules: RuleSet) -> LayeredRecord:
    return LayeredRecord(StaticLayer(Policy=get_shared_list(rules.texts)), EntityLayer(entry))


def _build_benchmark_record(entry: Entry) -> LayeredRecord:
    value = FUNCTIONS["real"].apply(get_text(entry, "GLUE2BenchmarkValue"))
    benchmark_type = get_text(entry, "GLUE2BenchmarkType")
    return LayeredRecord(StaticLayer(Value=value if type(value) is float else UNDEFINED, Type=benchmark_type))


class ShareLayer(Struct, eq=False, gc=False):
    """The record `GLUE2` of one share, endpoint and node type, and its attributes under GLUE 1.3 names."""

    share: ComputingShare
    endpoint: ComputingEndpoint | None
    node_group: NodeGroup
    service_records: ServiceRecords
    _glue2_record: LayeredRecord | None = None

    def get_value(self, name: str) -> Value:
        if name == "glue2":
            return self._get_glue2_record()
        for path in _ALIAS_PATHS.get(name, ()):
            value: Value = reduce(select_field, path, self._get_glue2_record())
            if value is not UNDEFINED:
                return value // 60 if name in _ALIASES_IN_MINUTES and type(value) is int else value
        return UNDEFINED

    def get_names(self) -> Iterable[str]:
        return ("GLUE2", *_QUEUE_ALIASES)

    def _get_glue2_record(self) -> LayeredRecord:
        if self._glue2_record is None:
            records = self.service_records
            own_layer = StaticLayer(
                Share=_build_record_with_policy(self.share.entry, self.share.rules),
                Endpoint=records.get_endpoint_record(self.endpoint),
            )
            computing = StaticLayer(Computing=LayeredRecord(own_layer, records.computing_layer))
            self._glue2_record = LayeredRecord(computing, records.get_node_layer(self.node_group))
        return self._glue2_record
