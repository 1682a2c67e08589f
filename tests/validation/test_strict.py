"""`validate --strict`, and its agreement with the real glue-validator where that is installed."""

import re
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from infosys.glue.validation import Severity, validate_strictly
from tests.validation.sample import NOW, build_ldif, load_texts
from tests.validation.test_rules import CASES, GPUS, format_accelerator

KNOWN_OS = {"nodes": {"ExecutionEnvironmentOSName": "CentOS"}}
STRICT_CASES = [
    ("", {}),
    ("W037 W044", {"nodes": {"ExecutionEnvironmentOSName": "AlmaLinux"}}),
    ("W037 W042", {"nodes": {"ExecutionEnvironmentOSName": "CentOS", "ExecutionEnvironmentPlatform": "aarch64"}}),
    ("W037", {"ce": {"ServiceType": "org.opensciencegrid.htcondorce"}}),
    ("W037", {"endpoint": {"EndpointInterfaceName": "org.nordugrid.arcrest"}}),
    ("W037", {"endpoint": {"EndpointURL": "condor://ce.example.org:9619"}}),
    ("W037", {"endpoint": {"EndpointURL": "https://localhost/"}}),
    ("W037", {"endpoint": {"EndpointHealthState": "Unknown"}}),
    ("W037", {"endpoint": {"EndpointImplementationName": ""}}),
    ("W037", {"protocol": {"StorageAccessProtocolType": "davs"}}),
    ("W033", {"manager": {"ComputingManagerSlotsUsedByGridJobs": 100}}),
    ("W025", {"queue": {"ComputingShareRunningJobs": None}}),
    ("E014", {"service_capacity": {"StorageServiceCapacityFreeSize": None}}),
    ("E021", {"contact": {"objectClass": ["top", "GLUE2Contact"]}}),
    ("E025", {"access": None}),
    ("W036", {"ce": {"ServiceAdminDomainForeignKey": ["S", "T"]}}),
    ("", {"endpoint": {"EndpointServiceForeignKey": None}}),
    ("", {"endpoint": {"EndpointServiceForeignKey": "gone"}}),
    ("", {"contact": {"objectClass": ["GLUE2Contact"], "EntityCreationTime": "yesterday"}}),
    ("W037", {"contact": {"objectClass": ["GLUE2Entity", "GLUE2Contact"], "EntityCreationTime": "yesterday"}}),
]


def build_passing_ldif(changes):
    """Return the GLUE 2 entries of the sample site, which glue-validator accepts unless there are `changes`."""
    defaults = {"site": None, "cluster": None, "glue1_ce": None, "manager": {"ComputingManagerSlotsUsedByGridJobs": 9}}
    merged = defaults | KNOWN_OS
    for entry_id, change in changes.items():
        merged[entry_id] = change and (merged.get(entry_id) or {}) | change
    return build_ldif(**merged)


def get_strict_codes(text, now=NOW):
    loader = load_texts(text)
    findings = validate_strictly(loader.directory.view(), now, loader)
    return sorted(finding.code for finding in findings if finding.severity is not Severity.INFO)


@pytest.mark.parametrize(("expected", "changes"), STRICT_CASES)
def test_strict_codes(expected, changes):
    assert get_strict_codes(build_passing_ldif(changes)) == expected.split()


def test_accelerator_class_is_error():
    assert get_strict_codes(build_passing_ldif({}) + format_accelerator("AcceleratorEnvironment", **GPUS)) == ["E021"]


def test_glue1_entries_are_ignored():
    text = (
        build_passing_ldif({}) + b"dn: GlueCEUniqueID=x,o=grid\nobjectClass: GlueCE\nGlueCEStateWaitingJobs: 444444\n"
    )
    assert get_strict_codes(text) == []


def run_glue_validator(path):
    result = subprocess.run(["glue-validator", "-f", path, "-v", "2"], capture_output=True, text=True, timeout=60)
    assert result.returncode < 3, result.stdout + result.stderr
    counts = re.findall(r"(?m)^([EW]\d{3}) - .*: (\d+)$", result.stdout)
    return sorted(Counter({code: int(count) for code, count in counts}).elements())


def shift_times(text, now):
    """Move each time in `text` from around NOW to around `now`, away from the thresholds of the rules."""

    def shift_time(match):
        offset = datetime.fromisoformat(match[0].decode()).timestamp() - NOW
        offset = offset * 100 if abs(offset) < 1000 else offset
        return datetime.fromtimestamp(now + offset, UTC).strftime("%Y-%m-%dT%H:%M:%SZ").encode()

    return re.sub(rb"\d{4}-(?!02-30)\d\d-\d\dT[\d:]{8}Z", shift_time, text)


# glue-validator checks the percentages of only the VOs in its own list, so these cases use two of them.
PEER_CASES = [
    *(build_passing_ldif(changes) for _, changes in STRICT_CASES),
    *(
        build_passing_ldif({entry_id: change}).replace(b"Share=a:", b"Share=atlas:").replace(b"Share=b:", b"Share=cms:")
        for entry_id, change, _ in CASES
        # For a share above 100%, glue-validator reports the sum of the shares as a second error.
        if entry_id != "glue1_ce" and change != {"EntityOtherInfo": ["Share=a:101"]}
    ),
]


@pytest.mark.extra
@pytest.mark.peer("glue-validator")
@pytest.mark.parametrize("index", range(len(PEER_CASES)))
def test_errors_and_warnings_equal_those_of_glue_validator(tmp_path, index):
    now = time.time()
    text = shift_times(PEER_CASES[index], now)
    (tmp_path / "site.ldif").write_bytes(text)
    assert get_strict_codes(text, now) == run_glue_validator(tmp_path / "site.ldif")
