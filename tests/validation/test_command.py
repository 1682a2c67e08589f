import json

import pytest

from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.support.processes import find_free_port, run_infosys
from tests.validation.sample import TIME, build_ldif


def run_validate(text, *arguments):
    return run_infosys("validate", "-", "--now", TIME, *arguments, input=text.decode())


@pytest.mark.parametrize(
    ("change", "status", "line"),
    [
        ({"LocationCountry": None}, 0, "OK - errors 0, warnings 0, info 1 | errors=0;warnings=0;info=1"),
        ({"LocationLatitude": "x"}, 1, "WARNING - errors 0, warnings 1, info 0 | errors=0;warnings=1;info=0"),
        ({"LocationLatitude": 91}, 2, "CRITICAL - errors 1, warnings 0, info 0 | errors=1;warnings=0;info=0"),
    ],
)
def test_output_follows_nagios_convention(change, status, line):
    result = run_validate(build_ldif(location=change))
    assert (result.returncode, result.stdout.splitlines()[0], result.stderr) == (status, line, "")


def test_strict_warns_of_value_that_default_accepts():
    assert run_validate(build_ldif()).returncode == 0
    result = run_validate(build_ldif(), "--strict")
    assert result.returncode == 1
    assert "W044" in result.stdout


def test_findings_are_grouped_by_site_and_code():
    text = build_ldif(location={"LocationLatitude": 91, "LocationCountry": None})
    lines = run_validate(text).stdout.splitlines()[1:]
    assert lines[:3] == ["", "S", "  E009 Location Latitude is not between -90 and 90 (1)"]
    assert lines[3].endswith("GLUE2LocationLatitude: 91 is not between -90 and 90")
    assert lines[4:] == ["  I095 a recommended attribute is missing (1)"]
    assert run_validate(text, "--all").stdout.endswith("GLUE2LocationCountry: missing\n")


def test_json_with_ignored_codes_and_extended_lists():
    text = build_ldif(
        nodes={"ExecutionEnvironmentPlatform": "vax", "ExecutionEnvironmentOSFamily": "vms", "EntityName": ""}
    )
    report = json.loads(run_validate(text, "--json", "--ignore", "w038,I095", "--allow", "platform=vax").stdout)
    (finding,) = report["findings"]
    assert (report["status"], report["entries"], report["warnings"]) == ("WARNING", 20, 1)
    assert (finding["code"], finding["severity"], finding["site"]) == ("W043", "warning", "S")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["/absent.ldif"], "UNKNOWN - /absent.ldif: No such file"),
        (["-"], "UNKNOWN - no GLUE entries"),
        (["http://127.0.0.1/"], "is not a URL like ldap://"),
        (["-", "--ignore", "E999"], "no code E999"),
        (["-", "--strict"], "UNKNOWN - no GLUE 2 entries"),
        (["-", "--strict", "--allow", "OSName=a"], "--allow cannot be used with --strict"),
        ([], "Missing argument"),
    ],
)
def test_unreadable_input_is_unknown(arguments, cause):
    result = run_infosys("validate", *arguments, input="")
    assert result.returncode == 3
    assert cause in result.stdout + result.stderr


def test_unreachable_server_is_unknown():
    result = run_infosys("validate", f"ldap://127.0.0.1:{find_free_port()}", "--json")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (3, "UNKNOWN")


@pytest.mark.peer("slapd", "slapadd", "/etc/bdii/bdii.conf")
def test_server_gives_same_findings_as_its_files(tmp_path):
    def fetch_findings(source):
        report = json.loads(run_infosys("validate", source, "--json").stdout)
        return sorted(
            (item["code"], item["dn"], item["attribute"]) for item in report["findings"] if item["code"] != "E025"
        )

    for name in "grid", "home":
        (tmp_path / name).mkdir()
    write_grid(tmp_path / "grid", 2)
    with start_slapd(tmp_path / "home", tmp_path / "grid") as (port, _):
        assert fetch_findings(f"ldap://127.0.0.1:{port}") == fetch_findings(tmp_path / "grid") != []
        assert "no such object" in run_infosys("validate", f"ldap://127.0.0.1:{port}/o=absent").stdout


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("site-glue2-infn-bari-cloud", "GLUE2LocationDomainForeignKey: '16.88' is not 'PRISMA-INFN-BARI'"),
        ("top-glue2-infn-bologna-storm", "no entry has the GLUE2ServiceID 'bostorm.bo.infn.it/cms'"),
        ("resource-glue2-service-provider", "only one value is allowed; '2.0.0'"),
    ],
)
def test_errors_of_real_sites_are_found(samples, name, finding):
    assert finding in run_infosys("validate", samples / "ldif" / f"{name}.ldif", "--all").stdout


def test_non_utf8_file_name_gives_valid_json(tmp_path):
    path = tmp_path / "caf\udce9.ldif"
    assert json.loads(run_infosys("validate", "--json", path).stdout)["status"] == "UNKNOWN"
    assert json.loads(run_infosys("status", "--json", "-c", path).stdout)["status"] == "UNKNOWN"
    path.write_bytes(build_ldif(location={"LocationLatitude": 91}))
    assert json.loads(run_infosys("validate", "--json", "--now", TIME, path).stdout)["errors"] == 1
