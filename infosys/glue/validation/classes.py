"""The attributes that the profile requires of each class, in addition to those of its superclasses."""


def _expand_names(prefix: str, **fields_by_class: str) -> dict[str, list[str]]:
    """Return the full names in `fields_by_class`, which omits `prefix` and, except after a `+`, the class name."""
    table = {}
    for class_name, fields in fields_by_class.items():
        names = (field[1:] if field.startswith("+") else class_name + field for field in fields.split())
        table[prefix + class_name] = [prefix + name for name in names]
    return table


_JOBS = "TotalJobs RunningJobs WaitingJobs"

# In addition to what the LDAP schema requires.
MANDATORY = _expand_names(
    "GLUE2",
    Service="AdminDomainForeignKey",
    Endpoint="ImplementationName ImplementationVersion",
    Manager="ProductVersion",
    ComputingShare="DefaultWallTime DefaultCPUTime MaxSlotsPerJob MaxMainMemory GuaranteedMainMemory MaxVirtualMemory"
    " GuaranteedVirtualMemory EstimatedAverageWaitingTime EstimatedWorstWaitingTime FreeSlots UsedSlots",
    ComputingManager="TotalPhysicalCPUs TotalLogicalCPUs ComputingServiceForeignKey",
    ExecutionEnvironment="CPUTimeScalingFactor WallTimeScalingFactor VirtualMemorySize OSName OSVersion"
    " ComputingManagerForeignKey",
    ToStorageService="ComputingServiceForeignKey StorageServiceForeignKey",
    ToComputingService="NetworkInfo Bandwidth ComputingServiceForeignKey StorageServiceForeignKey",
    StorageServiceCapacity="TotalSize",
    StorageShareCapacity="TotalSize",
    StorageShare="RetentionPolicy ExpirationMode StorageServiceForeignKey",
    StorageManager="StorageServiceForeignKey",
    DataStore="TotalSize StorageManagerForeignKey",
) | _expand_names(
    "Glue",
    CE="Name ImplementationName ImplementationVersion Capability StateTotalJobs AccessControlBaseRule",
    SubCluster="Name PhysicalCPUs LogicalCPUs",
    HostMainMemory="RAMSize VirtualSize",
    HostNetworkAdapter="InboundIP OutboundIP",
    HostArchitecture="PlatformType SMPSize",
    HostBenchmark="SI00 SF00",
)

RECOMMENDED = _expand_names(
    "GLUE2",
    Entity="CreationTime",
    Location="Country Latitude Longitude",
    Service="Capability",
    Endpoint="Capability InterfaceVersion IssuerCA",
    Policy="UserDomainForeignKey",
    ComputingService=_JOBS,
    ComputingShare=f"{_JOBS} MappingQueue MaxWallTime MinWallTime MaxCPUTime MinCPUTime MaxMultiSlotWallTime"
    " MaxTotalCPUTime MaxTotalJobs MaxRunningJobs MaxWaitingJobs MaxUserRunningJobs RequestedSlots",
    ComputingManager="TotalSlots SlotsUsedByGridJobs",
    ExecutionEnvironment="TotalInstances PhysicalCPUs LogicalCPUs CPUMultiplicity CPUVendor CPUModel CPUVersion"
    " CPUClockSpeed",
    StorageServiceCapacity="FreeSize UsedSize ReservedSize",
    StorageShareCapacity="FreeSize UsedSize ReservedSize",
)

# Attributes that disclose information about people and their jobs.
UNDESIRABLE = _expand_names(
    "GLUE2",
    UserDomain="Member",
    ComputingActivity="IDFromEndpoint LocalIDFromManager JobDescription RestartState ExitCode ComputingManagerExitCode"
    " Error WaitingPosition UserDomain LocalOwner RequestedTotalWallTime RequestedTotalCPUTime RequestedSlots"
    " RequestedApplicationEnvironment StdIn StdOut StdErr LogDir ExecutionNode Queue UsedTotalWallTime"
    " UsedTotalCPUTime UsedMainMemory SubmissionTime ComputingManagerSubmissionTime StartTime"
    " ComputingManagerEndTime EndTime WorkingAreaEraseTime ProxyExpirationTime SubmissionHost SubmissionClientName"
    " OtherMessages",
)

# If a class is published, the listed classes must be published too, anywhere in the input.
REQUIRED_COMPANIONS = _expand_names(
    "GLUE2",
    Domain="+Location +Contact",
    Endpoint="+AccessPolicy",
    Share="+MappingPolicy",
    ComputingService="+ComputingManager +Service",
    ComputingManager="+ExecutionEnvironment",
    ComputingEndpoint="+Endpoint",
    ComputingShare="+Share",
    StorageService="+StorageAccessProtocol +Service",
    StorageEndpoint="+Endpoint",
    StorageShare="+Share",
    StorageShareCapacity="+StorageShare",
)
