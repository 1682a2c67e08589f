"""Values and names that the two GLUE versions and their providers have in common."""

# Placeholders that providers publish where an integer attribute is mandatory but has no real value.
NO_LIMIT = 999_999_999
NO_DATA = 444_444
UNKNOWN_WAIT_SECONDS = 2_146_660_842
PLACEHOLDERS = frozenset({NO_LIMIT, NO_DATA, UNKNOWN_WAIT_SECONDS})

# The GLUE 1.3 attribute for each field of a GLUE 2 ComputingShare. GLUE 1.3 time limits are minutes, not seconds.
GLUE1_SHARE_ATTRIBUTES = {
    "TotalJobs": "GlueCEStateTotalJobs",
    "RunningJobs": "GlueCEStateRunningJobs",
    "WaitingJobs": "GlueCEStateWaitingJobs",
    "FreeSlots": "GlueCEStateFreeJobSlots",
    "EstimatedAverageWaitingTime": "GlueCEStateEstimatedResponseTime",
    "EstimatedWorstWaitingTime": "GlueCEStateWorstResponseTime",
    "MaxTotalJobs": "GlueCEPolicyMaxTotalJobs",
    "MaxRunningJobs": "GlueCEPolicyMaxRunningJobs",
    "MaxWaitingJobs": "GlueCEPolicyMaxWaitingJobs",
    "MaxSlotsPerJob": "GlueCEPolicyMaxSlotsPerJob",
    "MaxWallTime": "GlueCEPolicyMaxObtainableWallClockTime",
    "DefaultWallTime": "GlueCEPolicyMaxWallClockTime",
    "MaxCPUTime": "GlueCEPolicyMaxObtainableCPUTime",
    "DefaultCPUTime": "GlueCEPolicyMaxCPUTime",
}

# The object classes that a client must fetch from an LDAP server to list its queues.
QUEUE_CLASSES = (
    "GlobusStub",  # marks the suffix of a GIIS, whose name is not part of a site's name
    "GlueCE",
    "GlueVOView",
    "GlueCluster",
    "GlueSubCluster",
    "GLUE2ComputingService",
    "GLUE2Endpoint",
    "GLUE2ComputingEndpoint",
    "GLUE2ComputingShare",
    "GLUE2ComputingShareAccelerator",
    "GLUE2ComputingManager",
    "GLUE2ExecutionEnvironment",
    "GLUE2AcceleratorEnvironment",
    "GLUE2Benchmark",
    "GLUE2MappingPolicy",
    "GLUE2AccessPolicy",
)
# Matching jobs also needs software and storage.
MATCHMAKING_CLASSES = (
    *QUEUE_CLASSES,
    "GlueCESEBind",
    "GlueSE",
    "GlueSA",
    "GlueSEAccessProtocol",
    "GLUE2ApplicationEnvironment",
    "GLUE2ToStorageService",
    "GLUE2StorageService",
    "GLUE2StorageEndpoint",
    "GLUE2StorageAccessProtocol",
)
