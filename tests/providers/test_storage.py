"""Converting a storage report (SRR) to GLUE."""

import json
import time

import pytest

from infosys.errors import UserError
from infosys.glue.validation import Severity, ValidatingLoader, validate_view
from infosys.providers.storage import build_ldif, parse_report
from tests.config.file_variants import assert_only_user_errors
from tests.sources.helpers import build_gris_settings, search_source_statuses
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.ldif import RESOURCE_SUFFIX
from tests.support.processes import run_infosys, start_node
from tests.support.storage import TB, build_storage_report

NOW = 1_800_000_000


def convert_text(text, now=NOW):
    ldif = build_ldif(parse_report(text.encode()), site_name="SITE", default_host="default.example.org", now=now)
    loader = ValidatingLoader()
    loader.add_ldif("storage", ldif)
    return loader


def convert_report(now=NOW, **service_fields):
    loader = convert_text(json.dumps(build_storage_report(NOW, **service_fields)), now)
    assert loader.diagnostics["storage"].error_count == 0
    return loader.directory.view()


def get_values(view, object_class, *attributes):
    entries = view.find_entries(filter_text=f"(objectClass={object_class})")
    return sorted(tuple(" ".join(entry.get(attribute)) for attribute in attributes) for entry in entries)


def get_capacities(view, object_class):
    return get_values(
        view, object_class, *(object_class + name for name in ("Type", "TotalSize", "UsedSize", "FreeSize"))
    )


def test_entries_are_valid_under_the_egi_profile():
    loader = convert_text(json.dumps(build_storage_report(NOW)))
    findings = validate_view(loader.directory.view(), NOW, loader)
    assert [str(finding) for finding in findings if finding.severity == Severity.ERROR] == []


def test_service_capacity_defaults_to_the_sum_of_the_shares_in_gb():
    view = convert_report()
    assert get_capacities(view, "GLUE2StorageServiceCapacity") == [
        ("nearline", "900000", "800000", "100000"),
        ("online", "502500", "201000", "301500"),
    ]
    sizes = ("GlueSETotalOnlineSize", "GlueSEUsedOnlineSize", "GlueSETotalNearlineSize")
    assert get_values(view, "GlueSE", "GlueSEUniqueID", *sizes) == [("se.example.org", "502500", "201000", "900000")]
    assert get_values(view, "GlueSA", "GlueSALocalID", "GlueSAFreeOnlineSize", "GlueSAFreeNearlineSize") == [
        ("ATLASDISK", "300000", "0"),
        ("ATLASTAPE", "0", "100000"),
        ("SCRATCH", "1500", "0"),
    ]


def test_stated_capacity_has_precedence():
    online = {"totalsize": 600 * TB, "usedsize": 201 * TB, "reservedsize": 9 * TB}
    view = convert_report(storagecapacity={"online": online, "offline": {"totalsize": 0, "usedsize": 0}})
    assert get_capacities(view, "GLUE2StorageServiceCapacity")[1:] == [("online", "600000", "201000", "390000")]


@pytest.mark.parametrize(
    ("used_bytes", "expected"), [(-TB, ("0", "1000")), (3 * TB, ("3000", "0")), (1_999_999_999, ("1", "999"))]
)
def test_sizes_are_rounded_down_and_never_negative(used_bytes, expected):
    view = convert_report(storageshares=[{"totalsize": TB, "usedsize": used_bytes}])
    assert get_capacities(view, "GLUE2StorageShareCapacity") == [("online", "1000", *expected)]


def test_policies_follow_the_assignment_of_shares_to_endpoints():
    view = convert_report()
    assert get_values(view, "GLUE2AccessPolicy", "GLUE2AccessPolicyEndpointForeignKey", "GLUE2PolicyRule") == [
        ("se.example.org/endpoint/webdav", "VO:atlas VO:dteam"),
        ("se.example.org/endpoint/xrootd", "VO:atlas VO:dteam VOMS:/atlas/Role=production"),
    ]
    assert get_values(view, "GLUE2StorageShare", "GLUE2StorageShareTag", "GLUE2StorageShareServingState") == [
        ("ATLASDISK", "production"),
        ("ATLASTAPE", "draining"),
        ("SCRATCH", "production"),
    ]


def test_repeated_and_unusual_names_give_distinct_entries():
    names = ["a", "A", "a", "", "é,x=\ndn: o=x", "a:2", "\ud800"]
    shares = [{"name": name, "totalsize": TB, "usedsize": 0, "vos": ["<unknown>"]} for name in names]
    view = convert_report(storageshares=shares)
    assert len(get_values(view, "GlueSA")) == len(get_values(view, "GLUE2StorageShare")) == len(names)
    assert get_values(view, "GLUE2MappingPolicy") == []


@pytest.mark.parametrize("size", ["many", None, float("nan"), 10**400])
def test_invalid_share_is_skipped_and_reported(size):
    shares = [{"totalsize": size, "usedsize": 0}, {"totalsize": TB, "usedsize": 0, "name": None}]
    report = parse_report(json.dumps(build_storage_report(NOW, storageshares=shares)).encode("utf-8-sig"))
    assert len(report.shares) == 1
    (warning,) = report.warnings
    assert "storageshares[0]" in warning
    assert "totalsize" in warning


def test_stale_report_has_unknown_states():
    view = convert_report(now=NOW + 7 * 3600)
    assert get_values(view, "GlueSE", "GlueSEStatus") == [("Unknown",)]
    assert set(get_values(view, "GLUE2StorageEndpoint", "GLUE2EndpointHealthState")) == {("unknown",)}
    assert set(get_values(view, "GLUE2StorageShare", "GLUE2StorageShareServingState")) == {("Unknown",)}


@pytest.mark.parametrize(
    "text",
    ["", "<html>", "[]", '{"storageservice": {}}', json.dumps(build_storage_report(NOW))[:-9], "[" * 100_000],
    ids=lambda text: text[:20],
)
def test_other_documents_are_refused(text):
    with pytest.raises(UserError, match="not a storage report"):
        parse_report(text.encode())


def test_corrupted_report_raises_only_user_errors():
    assert_only_user_errors(convert_text, json.dumps(build_storage_report(NOW)), 150)


def test_command_prints_both_models_and_names_a_missing_file(tmp_path):
    path = write_file(tmp_path / "srr.json", json.dumps(build_storage_report(time.time())))
    result = run_infosys("provide", "storage", "--srr", path, "--site", "SITE")
    assert (result.returncode, result.stderr) == (0, "")
    assert "dn: GlueSEUniqueID=se.example.org,Mds-Vo-name=resource,o=grid\n" in result.stdout
    assert "GLUE2ServiceAdminDomainForeignKey: SITE\n" in result.stdout
    result = run_infosys("provide", "storage", "--srr", tmp_path / "absent")
    assert (result.returncode, result.stdout) == (1, "")
    assert "absent: No such file" in result.stderr


@pytest.mark.parametrize(("age_hours", "expected"), [(0, ("Production", "ok")), (7, ("Unknown", "partial"))])
def test_node_serves_the_report_as_a_resource_and_reports_a_stale_one(tmp_path, age_hours, expected):
    path = write_file(tmp_path / "srr.json", json.dumps(build_storage_report(time.time() - age_hours * 3600)))
    gris = build_gris_settings({"command": f"infosys provide storage --srr {path}"})
    with start_node("-c", write_config(tmp_path / "se.yaml", gris=gris)) as node:
        (entry,) = search_entries(node.url, RESOURCE_SUFFIX, "(objectClass=GlueSE)").values()
        assert (entry["GlueSEStatus"][0], search_source_statuses(node.url)["storage"]["State"]) == expected
