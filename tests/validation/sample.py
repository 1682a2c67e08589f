"""A small site without findings, in which tests change one attribute at a time."""

from infosys.glue.validation import ValidatingLoader, validate_view
from infosys.ldap.ldif import format_record

NOW = 1_800_000_000
TIME = "2027-01-15T08:00:00Z"
DOMAIN = "GLUE2DomainID=S,o=glue"
GROUP = "Mds-Vo-name=S,o=grid"
CE = "ce.example.org:8443/cream-slurm-long"

_JOBS = {"TotalJobs": 30, "RunningJobs": 10, "WaitingJobs": 20}
_SIZES = {"Type": "online", "TotalSize": 2000, "FreeSize": 1000, "UsedSize": 900, "ReservedSize": 100}
_POLICY = {"Scheme": "basic", "Rule": "vo:ops", "UserDomainForeignKey": "ops"}


def _build_service(service_type):
    return {
        "Type": service_type,
        "QualityLevel": "production",
        "AdminDomainForeignKey": "S",
        "Capability": "data.transfer",
    }


def _set_all(names, value):
    return dict.fromkeys(names.split(), value)


# By ID: each class with its attributes. The first class names the entry.
GLUE2 = {
    "S": {"Domain": {}, "AdminDomain": {}},
    "location": {"Location": {"Country": "Norway", "Latitude": 59.9, "Longitude": -10.7, "DomainForeignKey": "S"}},
    "contact": {"Contact": {"Detail": "mailto:a@example.org", "Type": "General", "DomainForeignKey": "S"}},
    "ce": {"Service": _build_service("org.glite.ce.CREAM"), "ComputingService": _JOBS},
    "endpoint": {
        "Endpoint": {
            "URL": "https://ce.example.org:8443/",
            "InterfaceName": "org.glite.ce.CREAM",
            "Capability": "data.transfer",
            "HealthState": "ok",
            "ServiceForeignKey": "ce",
            **_set_all("QualityLevel ServingState", "production"),
            **_set_all("ImplementationName ImplementationVersion InterfaceVersion IssuerCA", "1"),
        },
        "ComputingEndpoint": _JOBS,
    },
    "access": {"Policy": _POLICY, "AccessPolicy": {"EndpointForeignKey": "endpoint"}},
    "mapping": {"Policy": _POLICY, "MappingPolicy": {"ShareForeignKey": "queue"}},
    "queue": {
        "Share": {"ServiceForeignKey": "ce"},
        "ComputingShare": {
            "MappingQueue": "long",
            "ServingState": "production",
            **_JOBS,
            **_set_all("MaxWallTime MaxCPUTime MaxMultiSlotWallTime MaxTotalCPUTime", 7200),
            **_set_all("DefaultWallTime DefaultCPUTime", 3600),
            **_set_all("MinWallTime MinCPUTime EstimatedAverageWaitingTime EstimatedWorstWaitingTime", 60),
            **_set_all("MaxTotalJobs MaxRunningJobs MaxWaitingJobs MaxUserRunningJobs", 100),
            **_set_all("MaxSlotsPerJob FreeSlots UsedSlots RequestedSlots", 8),
            **_set_all("MaxMainMemory GuaranteedMainMemory MaxVirtualMemory GuaranteedVirtualMemory", 2000),
        },
    },
    "manager": {
        "Manager": {"ProductName": "slurm", "ProductVersion": "1", "ServiceForeignKey": "ce"},
        "ComputingManager": {
            "ComputingServiceForeignKey": "ce",
            **_set_all("TotalPhysicalCPUs TotalLogicalCPUs TotalSlots SlotsUsedByGridJobs", 100),
        },
    },
    "nodes": {
        "Resource": {"ManagerForeignKey": "manager"},
        "ExecutionEnvironment": {
            "Platform": "x86_64",
            "OSFamily": "linux",
            "OSName": "AlmaLinux",
            "CPUMultiplicity": "multicpu-multicore",
            "ComputingManagerForeignKey": "manager",
            **_set_all("OSVersion CPUVendor CPUModel CPUVersion CPUTimeScalingFactor WallTimeScalingFactor", 1),
            **_set_all("TotalInstances UsedInstances PhysicalCPUs LogicalCPUs", 10),
            **_set_all("MainMemorySize VirtualMemorySize CPUClockSpeed", 2000),
            **_set_all("ConnectivityIn ConnectivityOut", "TRUE"),
        },
    },
    "app": {"ApplicationEnvironment": {"AppName": "a", "ComputingManagerForeignKey": "manager"}},
    "se": {"Service": _build_service("org.dcache.storage"), "StorageService": {}},
    "protocol": {"StorageAccessProtocol": {"Type": "https", "Version": 1, "StorageServiceForeignKey": "se"}},
    "service_capacity": {"StorageServiceCapacity": {**_SIZES, "StorageServiceForeignKey": "se"}},
    "storage_share": {
        "Share": {"ServiceForeignKey": "se"},
        "StorageShare": {
            "ServingState": "production",
            "SharingID": "dedicated",
            "AccessLatency": "online",
            "RetentionPolicy": "replica",
            "ExpirationMode": "neverexpire",
            "StorageServiceForeignKey": "se",
        },
    },
    "share_capacity": {"StorageShareCapacity": {**_SIZES, "StorageShareForeignKey": "storage_share"}},
    "link": {
        "ToComputingService": {
            "NetworkInfo": "infiniband",
            "Bandwidth": 1000,
            "ComputingServiceForeignKey": "ce",
            "StorageServiceForeignKey": "se",
        }
    },
}
GLUE1 = {
    "site": (f"GlueSiteUniqueID=S,{GROUP}", {"objectClass": ["GlueSite"]}),
    "cluster": (
        f"GlueClusterUniqueID=c,{GROUP}",
        {"objectClass": ["GlueCluster", "GlueKey"], "GlueForeignKey": ["GlueSiteUniqueID=s", f"GlueCEUniqueID={CE}"]},
    ),
    "glue1_ce": (
        f"GlueCEUniqueID={CE},{GROUP}",
        {
            "objectClass": ["GlueCE", "GlueKey"],
            "GlueCEName": "long",
            **_set_all("GlueCEImplementationName GlueCEImplementationVersion GlueCECapability", "1"),
            **{f"GlueCEState{name}": value for name, value in _JOBS.items()},
            "GlueCEStateStatus": "Production",
            "GlueCEInfoLRMSType": "Slurm",
            "GlueCEAccessControlBaseRule": "VO:ops",
            "GlueCEPolicyMaxObtainableWallClockTime": 120,
            "GlueCEPolicyMaxWallClockTime": 60,
            "GlueForeignKey": "GlueClusterUniqueID=c",
        },
    ),
}


def _build_glue2_entry(entity_id, classes):
    naming_attribute = f"GLUE2{next(iter(classes))}ID"
    attributes = {
        "objectClass": [f"GLUE2{class_name}" for class_name in classes],
        naming_attribute: entity_id,
        "GLUE2EntityCreationTime": TIME,
    }
    for class_name, fields in classes.items():
        attributes |= {f"GLUE2{class_name}{field}": value for field, value in fields.items()}
    return DOMAIN if entity_id == "S" else f"{naming_attribute}={entity_id},{DOMAIN}", attributes


def build_ldif(**changes):
    """Return the site. `changes` has attributes to set by entry ID, without `GLUE2`. None removes one, or the entry."""
    entries = GLUE1 | {entity_id: _build_glue2_entry(entity_id, classes) for entity_id, classes in GLUE2.items()}
    records = []
    for entry_id, (dn, attributes) in entries.items():
        change = changes.get(entry_id, {})
        if change is None:
            continue
        change = {name if name.startswith(("Glue", "object")) else f"GLUE2{name}": change[name] for name in change}
        empty_lines = "".join(f"{name}:\n" for name, value in change.items() if value == "").encode()
        records.append(format_record(dn, attributes | change).removesuffix(b"\n") + empty_lines + b"\n")
    return b"".join(records)


def load_texts(*texts):
    loader = ValidatingLoader()
    for number, text in enumerate(texts):
        loader.add_ldif(f"{number}.ldif", text)
    return loader


def validate_texts(*texts, **options):
    loader = load_texts(*texts)
    return validate_view(loader.directory.view(), NOW, loader, **options)


def get_codes(*texts, **options):
    return " ".join(sorted(finding.code for finding in validate_texts(*texts, **options)))
