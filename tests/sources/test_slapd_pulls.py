"""Pulls from a real slapd that has a size limit, referrals or content synchronization."""

from contextlib import contextmanager

import pytest

from tests.sources.helpers import search_queue_states, search_source_statuses
from tests.support.files import write_file
from tests.support.ldap import search_entries
from tests.support.ldif import RESOURCE_SUFFIX, build_queue, build_record
from tests.support.processes import (
    find_free_port,
    is_listening,
    run_command,
    run_in_background,
    run_infosys,
    start_node,
    wait_for_value,
    wait_until,
)

pytestmark = pytest.mark.peer("slapd", "slapadd", "ldapmodrdn", "/etc/ldap/schema/Glue-CE.schema")
SCHEMAS = ("core", "Glue-CORE", "Glue-MDS", "Glue-CE")
SITE_SUFFIX = "Mds-Vo-name=EX,o=grid"


@contextmanager
def start_slapd(directory, ldif, *configuration_lines):
    """Yield the URL of a slapd that has `ldif` below its resource suffix."""
    (directory / "database").mkdir()
    lines = [f"include /etc/ldap/schema/{name}.schema" for name in SCHEMAS]
    lines += ["modulepath /usr/lib/ldap", "moduleload back_mdb", "moduleload syncprov", "database mdb", "dbnosync"]
    lines += ["suffix o=grid", "rootdn o=grid", "rootpw secret", f"directory {directory}/database"]
    config = write_file(directory / "slapd.conf", "\n".join([*lines, *configuration_lines, ""]))
    ldif = build_record("o=grid", "organization") + build_record(RESOURCE_SUFFIX, "Mds") + ldif
    run_command("slapadd", "-q", "-w", "-f", config, input=ldif, check=True)
    port = find_free_port()
    with run_in_background(["slapd", "-d", "0", "-f", config, "-h", f"ldap://127.0.0.1:{port}"]):
        wait_until(lambda: is_listening(port))
        yield f"ldap://127.0.0.1:{port}"


def start_site(directory, slapd_url):
    return start_node(
        "--site", "EX", "--site-urls", write_file(directory / "urls", f"CE {slapd_url}/{RESOURCE_SUFFIX}\n")
    )


@pytest.mark.parametrize("limit", ["sizelimit 500", "sizelimit size=500 size.prtotal=unlimited"])
def test_pull_gets_all_entries_despite_a_size_limit(tmp_path, limit):
    names = [f"q{number}" for number in range(1300)]
    with start_slapd(tmp_path, "".join(map(build_queue, names)), limit) as url, start_site(tmp_path, url) as site:
        wait_for_value(lambda: len(search_queue_states(site.url)), len(names))
        assert search_source_statuses(site.url)["resource/CE"]["State"] == "ok"


def test_continuation_reference_is_reported(tmp_path):
    referral = build_record(f"cn=more,{RESOURCE_SUFFIX}", "referral extensibleObject", ref="ldap://127.0.0.1:1/o=grid")
    with start_slapd(tmp_path, build_queue("a") + referral) as url, start_site(tmp_path, url) as site:
        wait_for_value(lambda: search_queue_states(site.url), {"a": "Production"})
        assert search_source_statuses(site.url)["resource/CE"]["DataErrors"] == "1"
        assert "ldap://127.0.0.1:1/o=grid" in site.log


def test_subscription_follows_the_rename_of_a_parent_and_a_deletion(tmp_path):
    parent = build_record(f"Mds-Vo-name=old,{RESOURCE_SUFFIX}", "Mds")
    ldif = parent + build_queue("a", parent.dn) + build_queue("b")

    def search_queue_dns():
        return set(search_entries(site.url, "o=grid", "(objectClass=GlueCE)"))

    with start_slapd(tmp_path, ldif, "overlay syncprov") as url, start_site(tmp_path, url) as site:
        wait_for_value(lambda: search_source_statuses(site.url)["resource/CE"]["Following"], "TRUE")
        bind_options = ("-x", "-H", url, "-D", "o=grid", "-w", "secret")
        run_command("ldapdelete", *bind_options, f"GlueCEUniqueID=b,{RESOURCE_SUFFIX}", check=True)
        wait_for_value(search_queue_dns, {f"GlueCEUniqueID=a,Mds-Vo-name=old,{SITE_SUFFIX}"})
        run_command("ldapmodrdn", *bind_options, "-r", parent.dn, "Mds-Vo-name=new", check=True)
        wait_for_value(search_queue_dns, {f"GlueCEUniqueID=a,Mds-Vo-name=new,{SITE_SUFFIX}"})


def test_register_command_joins_a_slapd_to_a_giis_and_withdraws_it(tmp_path):
    config = write_file(tmp_path / "giis.yaml", "giis: {name: EX, policy: (Mds-Service-hn=127.0.0.1)}\n")
    with start_slapd(tmp_path, build_queue("a")) as url, start_node("-c", config) as giis:
        arguments = (f"{giis.url}/{SITE_SUFFIX}", "--port", url.rpartition(":")[2], "--suffix", RESOURCE_SUFFIX)
        result = run_infosys("register", *arguments)
        assert (result.returncode, result.stderr) == (0, "")
        assert "valid for 1200 s" in result.stdout
        assert search_entries(giis.url, "o=grid", "(objectClass=GlueCE)").keys() == {f"GlueCEUniqueID=a,{SITE_SUFFIX}"}
        assert run_infosys("register", *arguments, "--withdraw").returncode == 0
        assert search_queue_states(giis.url) == {}
