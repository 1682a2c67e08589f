"""The commands against OpenLDAP's server, with its client as the oracle."""

import json
import re
import sys

import pytest

from infosys.client.ldap import connect
from infosys.ldap.messages import SearchRequest
from infosys.ldap.result import LdapError
from infosys.ldap.url import Url
from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.support.processes import BIN, run_command, run_infosys

pytestmark = pytest.mark.peer("slapd", "ldapsearch", "/usr/share/bdii/bdii-top-slapd.conf")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    write_grid(grid := tmp_path_factory.mktemp("grid"), 3)
    with start_slapd(tmp_path_factory.mktemp("slapd"), grid) as (port, _):
        yield f"ldap://127.0.0.1:{port}"


def run_search(url, *arguments):
    return run_command(BIN / "grid-info-search", "-H", url, *arguments)


def strip_header(text):
    """Today's ldapsearch prints another header than that of Globus, and folds comments a column later."""
    return re.sub(r"(?m)^#.*(\n .*)*", lambda comment: comment[0].replace("\n ", ""), text.split("\n#\n\n")[-1])


@pytest.mark.parametrize(
    "arguments",
    [
        "-b o=glue -LLL",
        "-b o=grid",
        "-b o=grid -L objectClass=GlueCE GlueCEUniqueID",
        "-b o=grid -LL -s one",
        "-b o=grid -LLL -A -P 2 objectClass=GlueSite",
        "-b o=grid -z 2",
        "-b o=grid -z 2 -LLL 1.1",
        "-b o=grid (objectClass=nothing)",
        "-b cn=absent,o=grid",
        "-b cn=absent,o=grid -L",
        "-b nonsense",
    ],
)
def test_output_and_exit_status_equal_those_of_ldapsearch(url, arguments):
    actual = run_search(url, "-x", *arguments.split())
    expected = run_command("ldapsearch", "-x", "-H", url, "-o", "ldif-wrap=78", *arguments.split())
    assert strip_header(actual.stdout) == strip_header(expected.stdout)
    assert (actual.returncode, actual.stderr) == (expected.returncode, expected.stderr)


def test_json_and_table_hold_the_entries_of_the_connection(url):
    with connect(Url.parse(url)) as connection:
        all_entries = dict(connection.search(SearchRequest(b"o=grid")))
        with pytest.raises(LdapError, match="no such object"):
            list(connection.search(SearchRequest(b"cn=absent,o=grid")))
    json_entries = json.loads(run_infosys("search", "-H", f"{url}/o=grid", "--json").stdout)
    assert {entry["dn"]: entry["attributes"] for entry in json_entries} == all_entries

    table = run_infosys("search", "-H", f"{url}/o=grid", "--table", "objectClass=GlueSite", "gluesitename", "cn").stdout
    sites = [[*entry["GlueSiteName"], "-", dn] for dn, entry in all_entries.items() if "GlueSiteName" in entry]
    assert len(sites) == 3
    assert [re.split("  +", row) for row in table.splitlines()] == [["GlueSiteName", "cn", "dn"], *sites]


def test_failed_search_prints_valid_json(url):
    result = run_search(url, "-x", "--json", "-b", "cn=absent,o=grid")
    assert (json.loads(result.stdout), result.returncode) == ([], 32)


def test_simple_bind_checks_the_password(url):
    assert run_search(url, "-b", "o=grid", "-s", "base", "-D", "o=grid", "-w", "scratch").returncode == 0
    result = run_search(url, "-D", "o=grid", "-w", "wrong")
    assert (result.returncode, result.stdout, result.stderr) == (49, "", "grid-info-search: invalid credentials\n")


def test_search_without_credential_is_anonymous_and_warns(url):
    result = run_command(
        BIN / "grid-info-host-search", "-p", Url.parse(url).port, "-b", "o=grid", "127.0.0.1", "o=grid"
    )
    assert (result.returncode, "dn: o=grid\n" in result.stdout, "anonymously" in result.stderr) == (0, True, True)


def test_start_tls_never_falls_back_to_clear_text(url):
    result = run_search(url, "-x", "-Z", "-b", "o=grid")
    assert (result.returncode, result.stdout, "does not offer TLS" in result.stderr) == (255, "", True)


def test_closed_pipe_prints_no_error(url):
    result = run_command("sh", "-c", '"$0" -x -H "$1" -b o=glue | head -1', BIN / "grid-info-search", url)
    assert (result.stdout, result.stderr) == ("version: 2\n", "")


def test_search_imports_no_slow_module(url):
    result = run_command(
        sys.executable, "-X", "importtime", BIN / "grid-info-search", "-x", "-H", f"{url}/o=grid", "-s", "base"
    )
    assert "numEntries: 1" in result.stdout
    assert re.findall(r"\| +(twisted|click|msgspec|ldap3|ssl|socket)\n", result.stderr) == ["socket"]
