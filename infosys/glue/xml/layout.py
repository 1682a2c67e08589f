"""The elements of GLUE 2's hierarchical XML rendering, in the order that its XSD requires.

The table is used to write XML from entries, and to read entries from XML. It declares each child of an entity as
`[Wrapper/]Name[cardinality][:type]`:

- The cardinality is `!` for required, `*` for repeated, `+` for both, and empty for optional.
- The type is `entity` for a nested entity, or a key of `values.VALUE_TYPES`. The default is `text`.
"""

import re

from msgspec import Struct

NAMESPACE = "http://schemas.ogf.org/glue/2009/03/spec_2.0_r1"
SERVICE_ELEMENTS = ("ComputingService", "StorageService", "Service")
DOMAIN_ELEMENTS = ("AdminDomain", "UserDomain")
# The wrapper of the elements that refer to other entities by ID.
ASSOCIATIONS = "Associations"
# An element that inherits from one of these classes must name it in the attribute BaseType.
BASE_TYPES = ("Domain", "Service", "Endpoint", "Share", "Manager", "Resource", "Activity", "Policy")


class ChildElement(Struct, frozen=True, eq=False, kw_only=True):
    """One child element of an entity."""

    wrapper: str  # the tag of the enclosing element; empty for a direct child
    name: str  # the GLUE 2 field, or the class of a nested entity
    tag: str  # equal to `name`, except where the XSD misspells it
    value_type: str
    is_required: bool
    is_repeated: bool

    @property
    def is_entity(self) -> bool:
        return self.value_type == "entity"

    @property
    def is_association(self) -> bool:
        return self.wrapper == ASSOCIATIONS


def _add_type(names: str, value_type: str, prefix: str = "") -> str:
    return " ".join(f"{prefix}{name}:{value_type}" for name in names.split())


def _add_links(names: str) -> str:
    return _add_type(names, "uri", f"{ASSOCIATIONS}/")


_ENTITY = "ID!:uri Name OtherInfo* Extensions/Extension*:entity"
_DOMAIN = f"{_ENTITY} Description WWW*:uri Location:entity Contact*:entity"
_SERVICE = f"""{_ENTITY} Capability* Type! QualityLevel!:quality StatusInfo*:uri Complexity Location:entity
    Contact*:entity"""
_ENDPOINT = f"""{_ENTITY} URL!:uri Capability* Technology InterfaceName! InterfaceVersion*
    {_add_type("InterfaceExtension* WSDL* SupportedProfile* Semantics*", "uri")} Implementor ImplementationName
    ImplementationVersion QualityLevel!:quality HealthState!:health HealthStateInfo ServingState!:serving StartTime:time
    IssuerCA TrustedCA* {_add_type("DowntimeAnnounce DowntimeStart DowntimeEnd", "time")} DowntimeInfo
    AccessPolicy*:entity"""
_SHARE = f"{_ENTITY} Description MappingPolicy*:entity"
_POLICY = f"{_ENTITY} Scheme! Rule+ {_add_links('UserDomainID*')}"
_JOBS = _add_type("TotalJobs RunningJobs WaitingJobs StagingJobs SuspendedJobs PreLRMSWaitingJobs", "count")
_SIZES = "TotalSize FreeSize UsedSize ReservedSize"

_DECLARATIONS = {
    "Extension": "LocalID!:local Key! Value!",
    "Location": f"{_ENTITY} Address Place Country PostCode Latitude:latitude Longitude:longitude",
    "Contact": f"{_ENTITY} Detail!:uri Type!",
    "AdminDomain": f"{_DOMAIN} Distributed:boolean Owner*",
    "UserDomain": f"{_DOMAIN} Level:count UserManager*:uri Member*",
    "AccessPolicy": _POLICY,
    "MappingPolicy": _POLICY,
    "Service": f"{_SERVICE} Endpoint*:entity {_add_links('ServiceID*')}",
    "Endpoint": f"{_ENDPOINT} Activities/Activity*:entity",
    "Activity": f"{_ENTITY} {_add_links('UserDomainID ActivityID*')}",
    "ComputingService": f"""{_SERVICE} {_JOBS}
        {_add_type("ComputingEndpoint* ComputingShare* ComputingManager* ToStorageService", "entity")}
        {_add_links("ServiceID*")}""",
    "ComputingEndpoint": f"""{_ENDPOINT} Staging:staging JobDescription* {_JOBS} {_add_links("ComputingShareID*")}
        ComputingActivities/ComputingActivity*:entity""",
    "ComputingShare": f"""{_SHARE} MappingQueue
        {_add_type("MaxWallTime MaxMultiSlotWallTime MinWallTime DefaultWallTime", "size")}
        {_add_type("MaxCPUTime MaxTotalCPUTime MinCPUTime DefaultCPUTime", "size")}
        {_add_type("MaxTotalJobs MaxRunningJobs MaxWaitingJobs MaxPreLRMSWaitingJobs MaxUserRunningJobs", "count")}
        {_add_type("MaxSlotsPerJob MaxStageInStreams MaxStageOutStreams", "count")} SchedulingPolicy
        {_add_type("MaxMainMemory GuaranteedMainMemory MaxVirtualMemory GuaranteedVirtualMemory", "size")}
        MaxDiskSpace:size DefaultStorageService:uri Preemption:boolean ServingState!:serving
        {_add_type("TotalJobs RunningJobs LocalRunningJobs WaitingJobs LocalWaitingJobs", "count")}
        {_add_type("SuspendedJobs LocalSuspendedJobs StagingJobs PreLRMSWaitingJobs", "count")}
        EstimatedAverageWaitingTime:size EstimatedWorstWaitingTime:size FreeSlots:count FreeSlotsWithDuration
        UsedSlots:count RequestedSlots:count ReservationPolicy:reservation Tag*
        {_add_links("ComputingEndpointID* ExecutionEnvironmentID* ComputingActivityID*")}""",
    "ComputingManager": f"""{_ENTITY} ProductName! ProductVersion Reservation:boolean BulkSubmission:boolean
        {_add_type("TotalPhysicalCPUs TotalLogicalCPUs TotalSlots SlotsUsedByLocalJobs SlotsUsedByGridJobs", "count")}
        Homogeneous:boolean NetworkInfo* LogicalCPUDistribution
        {_add_type("Shared Guaranteed", "boolean", "WorkingArea")}
        {_add_type("Total Free LifeTime MultiSlotTotal MultiSlotFree MultiSlotLifeTime", "size", "WorkingArea")}
        CacheTotal:size CacheFree:size TmpDir ScratchDir ApplicationDir Benchmark*:entity
        ExecutionEnvironments/ExecutionEnvironment*:entity ApplicationEnvironments/ApplicationEnvironment*:entity""",
    "Benchmark": f"{_ENTITY} Type! Value!:real",
    "ExecutionEnvironment": f"""{_ENTITY} Platform! VirtualMachine:boolean
        {_add_type("TotalInstances UsedInstances UnavailableInstances PhysicalCPUs LogicalCPUs", "count")}
        CPUMultiplicity:multiplicity CPUVendor CPUModel CPUVersion CPUClockSpeed:count CPUTimeScalingFactor:real
        WallTimeScalingFactor:real MainMemorySize!:size VirtualMemorySize:size OSFamily! OSName OSVersion
        ConnectivityIn!:boolean ConnectivityOut!:boolean NetworkInfo* Benchmark*:entity
        {_add_links("ComputingShareID* ComputingActivityID* ApplicationEnvironmentID*")}""",
    "ApplicationEnvironment": f"""{_ENTITY} AppName! AppVersion State RemovalDate:time License Description
        BestBenchmark* ParallelSupport
        {_add_type("MaxSlots MaxJobs MaxUserSeats FreeSlots FreeJobs FreeUserSeats", "count")}
        ApplicationHandle*:entity {_add_links("ExecutionEnvironmentID*")}""",
    "ApplicationHandle": f"{_ENTITY} Type! Value!",
    "ComputingActivity": f"""{_ENTITY} Type:activity IDFromEndpoint:uri LocalIDFromManager JobDescription State+
        RestartState* ExitCode:integer ComputingManagerExitCode Error* WaitingPosition:count UserDomain Owner!
        LocalOwner RequestedTotalWallTime:size RequestedTotalCPUTime:size RequestedSlots:count
        RequestedApplicationEnvironment* StdIn StdOut StdErr LogDir ExecutionNode* Queue
        {_add_type("UsedTotalWallTime UsedTotalCPUTime UsedMainMemory", "size")}
        {_add_type("SubmissionTime ComputingManagerSubmissionTime StartTime ComputingManagerEndTime EndTime", "time")}
        WorkingAreaEraseTime:time ProxyExpirationTime:time SubmissionHost SubmissionClientName OtherMessages*
        {_add_links("UserDomainID ComputingShareID ExecutionEnvironmentID ActivityID*")}""",
    "ToStorageService": f"{_ENTITY} LocalPath! RemotePath! {_add_links('StorageServiceID!')}",
    "StorageService": f"""{_SERVICE} {_add_type("StorageEndpoint* StorageShare* StorageManager*", "entity")}
        {_add_type("StorageAccessProtocol* StorageServiceCapacity* ToComputingService*", "entity")}
        {_add_links("ServiceID*")}""",
    "StorageServiceCapacity": f"{_ENTITY} Type! {_add_type(_SIZES, 'size')}",
    "StorageAccessProtocol": f"Type! Version! MaxStreams:integer {_add_links('ToComputingServiceID*')}",
    "StorageEndpoint": _ENDPOINT,
    "StorageShare": f"""{_SHARE} ServingState!:serving Path AccessMode* SharingID!:local AccessLatency!:latency
        RetentionPolicy* ExpirationMode*:expiration DefaultLifeTime:integer MaximumLifeTime:integer Tag
        StorageShareCapacity*:entity {_add_links("StorageEndpointID* DataStoreID*")}""",
    "StorageShareCapacity": f"{_ENTITY} Type! {_add_type(_SIZES, 'integer')}",
    "StorageManager": f"{_ENTITY} ProductName! ProductVersion DataStore*:entity",
    "DataStore": f"{_ENTITY} Type! Latency!:latency {_add_type('TotalSize FreeSize UsedSize', 'integer')}",
    "ToComputingService": f"{_ENTITY} NetworkInfo Bandwidth:integer {_add_links('ComputingServiceID!')}",
}
_MISSPELLED_TAGS = {"MaxStageInStreams": "MaxStateInStreams"}


def _parse_declaration(declaration: str) -> ChildElement:
    match = re.fullmatch(r"(?:(\w+)/)?(\w+)([!*+]?)(?::(\w+))?", declaration)
    assert match, declaration
    wrapper, name, cardinality, value_type = match.groups("")
    return ChildElement(
        wrapper=wrapper,
        name=name,
        tag=_MISSPELLED_TAGS.get(name, name),
        value_type=value_type or "text",
        is_required=cardinality in ("!", "+"),
        is_repeated=cardinality in ("*", "+"),
    )


LAYOUT = {tag: tuple(map(_parse_declaration, declarations.split())) for tag, declarations in _DECLARATIONS.items()}
