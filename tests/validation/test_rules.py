import random
import re
import time

import pytest

from infosys.glue.validation.codes import CODE_TITLES
from tests.validation.sample import DOMAIN, NOW, build_ldif, get_codes, validate_texts

MILLION = 10**6


def format_time(seconds=0, days=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(NOW + seconds + days * 86400))


def build_cases(entry, prefix, *rows):
    return [(entry, {prefix + name: value for name, value in change.items()}, expected) for expected, change in rows]


def number_cases(first, names, value):
    """Return a case for each of `names`, with consecutive codes from `first`."""
    return [(f"{first[0]}{int(first[1:]) + n:03}", {name: value}) for n, name in enumerate(names.split())]


def build_million_cases(first, names):
    return [(code, {"TotalJobs": MILLION, **change}) for code, change in number_cases(first, names, MILLION)]


STATES = "RunningJobs WaitingJobs StagingJobs SuspendedJobs PreLRMSWaitingJobs"
SHARE_STATES = "RunningJobs LocalRunningJobs WaitingJobs LocalWaitingJobs SuspendedJobs LocalSuspendedJobs StagingJobs"
NO_LIMIT = 999999999
CASES = [
    *build_cases(
        "contact",
        "Entity",
        ("", {"CreationTime": format_time(120)}),
        ("E001", {"CreationTime": format_time(121)}),
        ("W001", {"CreationTime": format_time(days=-731)}),
        ("E002", {"CreationTime": format_time(-301), "Validity": 300}),
        ("", {"CreationTime": format_time(-599), "Validity": 60}),
        ("I095 W002", {"CreationTime": None, "Validity": 60}),
        ("W037", {"CreationTime": "2027-02-30T00:00:00Z", "Validity": 60}),
        ("W037", {"Validity": "soon"}),
        ("W038", {"Name": ""}),
        ("W036", {"Name": ["a", "b"]}),
        ("W047", {"Nmae": "a"}),
        *[
            (code, {"OtherInfo": lines.split()})
            for code, lines in [
                ("", "free-text Share=a:40 Share=b:60 GRID=EGI WLCG_TIER=2 CPUScalingReferenceSI00=1 ProfileName=EGI"),
                ("E003", "Share=a:101"),
                ("E003", "Share=a:-1"),
                ("E004", "Share=a:1 Share=a:2"),
                ("E005", "Share=a"),
                ("E007", "Share=a:60 Share=b:41"),
                ("W003 W004", "ProfileName=X ProfileVersion="),
                ("I001 I002 I003 I004 I005 I006", "GRID=x CONFIG=x EGI_NGI=x BLOG=x ICON=x WLCG_TIER=4"),
                ("I007 I008 I009 I010", "WLCG_NAME= WLCG_NAMEICON=x MiddlewareName=x MiddlewareVersion="),
                ("I011 I012 I013", "HostDN=x Share=A/b:1 CPUScalingReferenceX=1"),
            ]
        ],
    ),
    *build_cases("contact", "", ("E021", {"objectClass": ["GLUE2Contact", "GLUE2Kontact"]})),
    *build_cases(
        "location", "Location", *number_cases("E008", "Longitude Latitude", -180), ("E026", {"DomainForeignKey": "s"})
    ),
    *build_cases("location", "Location", ("W037", {"Latitude": "59,9"}), ("W037", {"Latitude": "nan"})),
    *build_cases("ce", "Service", ("I098", {"Type": "new"}), ("E027 W034", {"AdminDomainForeignKey": None})),
    *build_cases("ce", "Service", ("", {"Type": "SRM", "AdminDomainForeignKey": "other"})),
    *build_cases(
        "ce",
        "ComputingService",
        ("", {"TotalJobs": 33}),
        ("W005", {"TotalJobs": 34}),
        *build_million_cases("I014", STATES),
    ),
    *build_cases("endpoint", "ComputingEndpoint", ("W013", {"TotalJobs": 0}), *build_million_cases("I021", STATES)),
    *build_cases(
        "endpoint",
        "Endpoint",
        ("W034", {"ImplementationName": None}),
        ("E027", {"ServiceForeignKey": None}),
        ("E028", {"ServiceForeignKey": "CE"}),
        ("W037", {"HealthState": "OK"}),
        ("I100 I100", {"HealthState": "Unknown", "HealthStateInfo": "Unknown", "ServingState": "Unknown"}),
        ("W037", {"URL": "ce.example.org"}),
        ("W037", {"URL": "https://ce.example.org:https/"}),
        ("", {"URL": "condor://ce.example.org:9619", "InterfaceName": "org.opensciencegrid.htcondorce"}),
        ("I098", {"URL": "new://ce.example.org"}),
        ("I099", {"URL": "https://ce/"}),
        ("W041", {"ImplementationVersion": "package ce is not installed"}),
        ("I019", {"IssuerCA": "unknown"}),
        ("I020", {"TrustedCA": ["/CN=a", "unknown"]}),
        ("E010", {"StartTime": format_time(121)}),
        ("W006", {"StartTime": format_time(days=-731)}),
        ("E011", {"DowntimeAnnounce": format_time(121), "DowntimeStart": format_time()}),
        ("W007 W008", {"DowntimeAnnounce": format_time(days=-366)}),
        ("E012", {"DowntimeStart": format_time(2), "DowntimeEnd": format_time(1)}),
        ("E013", {"DowntimeEnd": format_time()}),
        ("W009", {"DowntimeStart": format_time(days=366)}),
        ("W010", {"DowntimeStart": format_time(days=-366)}),
        ("W011", {"DowntimeStart": format_time(days=366), "DowntimeEnd": format_time(days=367)}),
        ("W012", {"DowntimeStart": format_time(days=-366), "DowntimeEnd": format_time(days=-8)}),
    ),
    *build_cases(
        "queue",
        "ComputingShare",
        ("E022 W025", {"WaitingJobs": 444444}),
        *number_cases("E023", "EstimatedAverageWaitingTime EstimatedWorstWaitingTime", 2146660842),
        ("I026 I027 I028", dict.fromkeys(["MaxWallTime", "MaxMultiSlotWallTime", "DefaultWallTime"], NO_LIMIT)),
        ("I029 I030 I031", dict.fromkeys(["MaxCPUTime", "MaxTotalCPUTime", "DefaultCPUTime"], NO_LIMIT)),
        ("I032 I033 I034", dict.fromkeys(["MaxTotalJobs", "MaxRunningJobs", "MaxWaitingJobs"], NO_LIMIT)),
        ("I096 I097", {"MaxMainMemory": 444444, "MaxVirtualMemory": 444444}),
        ("I043 I044 I045", dict.fromkeys(["MaxMainMemory", "GuaranteedMainMemory", "MaxVirtualMemory"], 100_000)),
        ("W014 W016", {"MinWallTime": 7201}),
        ("W015 W046", {"DefaultWallTime": 7201}),
        ("W017 W019", {"MinCPUTime": 7201}),
        ("W018", {"DefaultCPUTime": 7201}),
        ("W020 W021", {"MaxTotalJobs": 0}),
        ("W021", {"MaxWaitingJobs": 101}),
        ("W022", {"MaxUserRunningJobs": 0}),
        ("W023", {"MaxUserRunningJobs": 101}),
        ("W024", {"MaxSlotsPerJob": 0}),
        ("W026 W027", {"MaxMainMemory": 99}),
        ("W028 W029", {"MaxVirtualMemory": 1999}),
        *[
            (c, change)
            for c, change in build_million_cases("I035", f"{SHARE_STATES} PreLRMSWaitingJobs")
            if "Local" not in str(change)
        ],
        ("I036 I038 I040", dict.fromkeys(["LocalRunningJobs", "LocalWaitingJobs", "LocalSuspendedJobs"], MILLION)),
        *number_cases(
            "I046", "EstimatedAverageWaitingTime EstimatedWorstWaitingTime FreeSlots UsedSlots RequestedSlots", MILLION
        ),
        ("I095", {"RunningJobs": None}),
        ("W037", {"FreeSlots": "n/a"}),
        ("W037", {"FreeSlots": "008"}),
        ("W037", {"RunningJobs": -1}),
        ("W037", {"UsedSlots": 2**32}),
        ("W038", {"FreeSlots": ""}),
    ),
    *build_cases(
        "manager",
        "ComputingManager",
        ("W030", {"TotalPhysicalCPUs": 101}),
        ("", {"TotalSlots": 200}),
        ("W031", {"TotalSlots": 201}),
        *number_cases("W032", "SlotsUsedByLocalJobs SlotsUsedByGridJobs", 101),
        ("I051 I053 I055 W033", dict.fromkeys(["TotalLogicalCPUs", "TotalPhysicalCPUs", "TotalSlots"], 9)),
        ("I052 I054 I056", dict.fromkeys(["TotalLogicalCPUs", "TotalPhysicalCPUs", "TotalSlots"], MILLION)),
        *number_cases(
            "I057", "WorkingAreaTotal WorkingAreaFree WorkingAreaMultiSlotTotal WorkingAreaMultiSlotFree", MILLION
        ),
        *number_cases("I061", "CacheTotal CacheFree", MILLION),
    ),
    *build_cases(
        "nodes",
        "ExecutionEnvironment",
        ("I063 I065", {"TotalInstances": 9}),
        ("I064", {"TotalInstances": MILLION}),
        *number_cases("I066", "UnavailableInstances PhysicalCPUs", 11),
        ("I068 I069", {"LogicalCPUs": 1000, "CPUClockSpeed": 10_001}),
        ("I070 I076 I078", dict.fromkeys(["CPUClockSpeed", "MainMemorySize", "VirtualMemorySize"], 99)),
        ("I071 I074", {"CPUTimeScalingFactor": 5.5, "WallTimeScalingFactor": 0.1}),
        ("I072 I073", {"CPUTimeScalingFactor": 0, "WallTimeScalingFactor": 2}),
        ("I075 I077", {"MainMemorySize": MILLION, "VirtualMemorySize": MILLION}),
        ("I098 W042 W043", {"Platform": "vax", "OSFamily": "Linux", "OSName": "New"}),
        ("W037", {"ConnectivityIn": "yes"}),
    ),
    *build_cases(
        "app",
        "ApplicationEnvironment",
        ("", {"RemovalDate": format_time(days=1)}),
        ("I079", {"RemovalDate": format_time(-1)}),
        ("I080 I083", {"MaxSlots": 0, "FreeSlots": 1}),
        ("I081 I084", {"MaxJobs": 0, "FreeJobs": 1}),
        ("I082 I085", {"MaxUserSeats": 0, "FreeUserSeats": 1}),
    ),
    *build_cases(
        "service_capacity",
        "StorageServiceCapacity",
        ("", {"FreeSize": 1011}),
        ("E014", {"FreeSize": 1012}),
        ("E014 E015 E016 E017 I086", {"TotalSize": 99}),
        ("E014 I087", {"TotalSize": 10**9 + 1}),
    ),
    *build_cases(
        "share_capacity",
        "StorageShareCapacity",
        ("", {"FreeSize": 1100, "ReservedSize": 2000}),
        ("E018 E019 E020 I091", {"TotalSize": 99}),
        ("E018 I092", {"TotalSize": 10**9 + 1}),
    ),
    *build_cases("storage_share", "StorageShare", ("I088", {"AccessLatency": "offline"})),
    *build_cases("storage_share", "StorageShare", *number_cases("I089", "DefaultLifeTime MaximumLifeTime", 99_999)),
    *build_cases("link", "ToComputingService", ("I093", {"Bandwidth": 99}), ("I094", {"Bandwidth": 100_001})),
    *build_cases("link", "ToComputingService", ("E028", {"ComputingServiceForeignKey": "gone"})),
    *build_cases(
        "glue1_ce",
        "Glue",
        ("E022 W025", {"CEStateWaitingJobs": 444444}),
        ("E023 E024", dict.fromkeys(["CEStateEstimatedResponseTime", "CEStateWorstResponseTime"], 2146660842)),
        ("W021", {"CEPolicyMaxTotalJobs": 1, "CEPolicyMaxRunningJobs": 2}),
        ("W046", {"CEPolicyMaxObtainableWallClockTime": 7200}),
        ("", {"CEPolicyMaxObtainableWallClockTime": None, "CEPolicyMaxWallClockTime": 120}),
        ("I026", {"CEPolicyMaxObtainableWallClockTime": NO_LIMIT}),
        ("W034", {"CECapability": None}),
        ("W038", {"CEInfoDataDir": ""}),
        ("W037", {"CEStateStatus": "Open"}),
        ("E028", {"ForeignKey": "GlueClusterUniqueID=gone"}),
        ("W037", {"ForeignKey": "c"}),
    ),
]


def test_valid_site_has_no_findings():
    assert validate_texts(build_ldif()) == []


@pytest.mark.parametrize(("entry", "change", "expected"), CASES, ids=[case[2] or "valid" for case in CASES])
def test_each_violation_has_its_code_and_no_other(entry, change, expected):
    assert get_codes(build_ldif(**{entry: change})) == expected


def format_lines(dn, *lines):
    return "\n".join([f"dn: {dn}", *lines, "", ""]).encode()


USER_DOMAIN = format_lines("GLUE2DomainID=vo,o=glue", "objectClass: GLUE2UserDomain", "GLUE2UserDomainMember: ann")
SECOND_CONTACT = re.search(rb"(?s)dn: GLUE2ContactID.*?\n\n", build_ldif())[0]


def format_accelerator(class_name, **fields):
    lines = [f"GLUE2{class_name}{field}: {value}" for field, value in fields.items()]
    dn = f"GLUE2{class_name}ID=gpu,{DOMAIN}"
    return format_lines(dn, f"objectClass: GLUE2{class_name}", f"GLUE2EntityCreationTime: {format_time()}", *lines)


GPUS = {"Type": "GPU", "Numbers": 4, "ExecutionEnvironmentForeignKey": "nodes"}
GPU_TOTALS = {"Type": "GPU", "TotalSlots": 4, "ComputingManagerForeignKey": "manager"}
WHOLE_INPUTS = [
    ("", [build_ldif(), format_accelerator("AcceleratorEnvironment", **GPUS)]),
    ("I098", [build_ldif(), format_accelerator("AcceleratorEnvironment", **GPUS | {"Type": "TPU"})]),
    ("W037", [build_ldif(), format_accelerator("AcceleratorEnvironment", **GPUS | {"Numbers": -1})]),
    ("E028 W034", [build_ldif(), format_accelerator("ComputingShareAccelerator", ComputingShareForeignKey="gone")]),
    ("W049", [build_ldif(), format_accelerator("ComputingManagerAccelerator", **GPU_TOTALS, UsedSlots=5)]),
    (
        "",
        [build_ldif() + b"# search result\nsearch: 2\nresult: 0 Success\ncontrol: 1.2 false\npagedresults: cookie=\n"],
    ),
    ("E031", [build_ldif() + b"# search result\nsearch: 2\nresult: 4 Size limit exceeded\n"]),
    ("E025", [build_ldif(access=None)]),
    ("E025", [build_ldif(contact=None)]),
    ("E025", [build_ldif(endpoint={"objectClass": "GLUE2ComputingEndpoint"})]),
    ("E029", [build_ldif(), SECOND_CONTACT.replace(DOMAIN.encode(), f"GLUE2GroupID=g,{DOMAIN}".encode())]),
    ("E029", [build_ldif(), SECOND_CONTACT.replace(b"=S,", b"=T,").replace(b": S\n", b": T\n")]),
    ("", [build_ldif(), SECOND_CONTACT.replace(DOMAIN.encode(), b"GLUE2GroupID=resource,o=glue")]),
    ("E030", [build_ldif() + SECOND_CONTACT]),
    ("E030", [build_ldif(), SECOND_CONTACT.replace(b"General", b"security")]),
    ("", [build_ldif(), *[format_lines("GLUE2GroupID=resource,o=glue", "objectClass: GLUE2Group")] * 2]),
    ("E031", [build_ldif() + b"Error: no luck\n"]),
    ("E031", [build_ldif() + format_lines("GLUE2ServiceID", "objectClass: GLUE2Service")]),
    ("E021", [build_ldif() + format_lines(f"GLUE2ServiceID=bare,{DOMAIN}")]),
    ("I095 W035", [build_ldif() + USER_DOMAIN]),
    ("W039", [re.sub(rb"(=|: )se\b", rb"\1_se", build_ldif())]),
    ("W040", [build_ldif().replace(b"endpoint", b"_endpoint")]),
    ("", [build_ldif() + format_lines("Mds-Host-hn=h,Mds-Vo-name=local,o=grid", "objectClass: Custom", "colour: red")]),
]


@pytest.mark.parametrize(("expected", "texts"), WHOLE_INPUTS, ids=[case[0] or "valid" for case in WHOLE_INPUTS])
def test_relations_between_entries(expected, texts):
    assert get_codes(*texts) == expected


def test_every_code_has_test_case():
    expectations = [expected for _, _, expected in CASES] + [expected for expected, _ in WHOLE_INPUTS]
    tested_separately = {"W044", "W048"}
    assert set(" ".join(expectations).split()) | tested_separately == set(CODE_TITLES)


def test_site_beyond_limits_of_queue_model_is_reported(monkeypatch):
    monkeypatch.setattr("infosys.glue.compute.builder.MAX_SITE_COST", 1)
    assert get_codes(build_ldif()) == "W048"


def test_external_keys_are_checked_only_in_whole_site():
    changes = {"link": {"ToComputingServiceComputingServiceForeignKey": "elsewhere"}, "S": None, "site": None}
    text = build_ldif(**changes).replace(DOMAIN.encode(), b"GLUE2GroupID=resource,o=glue")
    assert get_codes(text) == ""


def test_site_can_extend_open_list():
    text = build_ldif(nodes={"ExecutionEnvironmentPlatform": "vax", "EntityOtherInfo": "GRID=Mine"})
    assert get_codes(text, allowed={"Platform": ["vax"], "GRID": ["Mine"]}) == ""


def test_all_diagnostics_are_reported_beyond_listing_limit():
    text = b"".join(format_lines(f"GLUE2GroupID={n},o=glue", "objectClass: GLUE2Group", "bad line") for n in range(250))
    assert [finding.line for finding in validate_texts(text)] == list(range(3, 1000, 4))


def test_letter_case_and_base64_do_not_hide_violation():
    text = build_ldif(endpoint={"EndpointHealthState": "sickly"}).replace(b": sickly", b":: c2lja2x5")
    (finding,) = validate_texts(re.sub(rb"(?m)^\w+:", lambda match: match[0].lower(), text).replace(b"\n", b"\r\n"))
    assert (finding.code, finding.site, finding.attribute) == ("W037", "S", "GLUE2EndpointHealthState")
    assert finding.detail.startswith(f"0.ldif:{finding.line}: GLUE2EndpointID=endpoint,{DOMAIN}: GLUE2End")


def test_random_values_give_printable_findings():
    rng = random.Random(4)
    lines = build_ldif().split(b"\n")
    junk = [b"", b"-1", b"9" * 900, b"1e999", b"\xff", b"a=b=c", b"=", b"http://[", b"0000-00-00T00:00:00Z", b"\x1b[0m"]
    for _ in range(25):
        mutated = lines.copy()
        for index in rng.sample(range(len(lines)), 25):
            mutated[index] = lines[index].partition(b" ")[0] + b" " + rng.choice(junk)
        findings = validate_texts(b"\n".join(mutated))
        assert findings
        assert all(finding.code in CODE_TITLES and finding.detail.isprintable() for finding in findings)
