"""Resource, site and top together, with a slapd and the searches of the stock pull among them."""

import pytest

from tests.bench.bdii import start_slapd
from tests.sources.helpers import search_queue_states, search_source_statuses
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_GROUP, RESOURCE_SUFFIX, build_queue, build_record, build_service
from tests.support.processes import find_free_port, run_command, start_node, wait_until

SITE_NAME = "My-Site"
STOCK_GLUE1_FILTER = (
    "(|(objectClass=GlueTop)(objectClass=MDS)(objectClass=GlueClusterTop)(objectClass=GlueCETop)"
    "(objectClass=GlueGeneralTop)(objectClass=GlueSETop)(objectClass=GlueSATop))"
)
STOCK_GLUE2_FILTER = "(!(|(objectClass=GLUE2ApplicationEnvironment)(objectClass=GLUE2Activity)))"
SUFFIX_AT_TOP = f"Mds-Vo-name={SITE_NAME},{LOCAL_SUFFIX}"
DOMAIN_AT_TOP = f"GLUE2DomainID={SITE_NAME},GLUE2GroupID=grid,o=glue"
pytestmark = pytest.mark.peer("slapd", "slapadd", "ldapsearch", "/usr/share/bdii/bdii-top-slapd.conf")


def write_site_ldif(directory, service_name):
    write_file(directory / "new.ldif", build_queue("new") + build_service("named", GLUE2EntityName=service_name))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("chain")


@pytest.fixture(scope="module")
def slapd_port(directory):
    service = build_service("old", GLUE2ServiceQualityLevel="testing", GLUE2ServiceAdminDomainForeignKey=SITE_NAME)
    records = [
        build_record("o=grid", "organization"),
        build_record(RESOURCE_SUFFIX, "Mds"),
        build_queue("old"),
        build_record("o=glue", "organization"),
        build_record(RESOURCE_GROUP, "GLUE2Group"),
        service,
        build_record(
            f"GLUE2ApplicationEnvironmentID=app,{service.dn}",
            "GLUE2ApplicationEnvironment",
            GLUE2ApplicationEnvironmentAppName="app",
            GLUE2ApplicationEnvironmentComputingManagerForeignKey="m",
        ),
    ]
    with start_slapd(directory, write_file(directory / "old/all.ldif", "".join(records)).parent) as (port, _):
        yield port


@pytest.fixture(scope="module")
def site(directory, slapd_port):
    """It lists itself, as the stock list does, to publish its own files and service record."""
    own_port = find_free_port()
    ports = {"OLD": slapd_port, "BDII": own_port}
    lines = [f"{label} ldap://127.0.0.1:{port}/mds-vo-name=resource,o=grid\n" for label, port in ports.items()]
    write_file(directory / "urls", "".join(lines))
    write_site_ldif(directory, "one")
    settings = {"name": SITE_NAME, "urls": "urls", "email": "admin@example.org", "country": "Norway"}
    with start_node("-c", write_config(directory / "site.yaml", site=settings, ldif="new.ldif"), port=own_port) as node:
        yield node


@pytest.fixture(scope="module")
def top(directory, site):
    names = {"RIGHT": SITE_NAME, "WRONG": SITE_NAME.lower()}
    url_list = "".join(f"{label} {site.url}/mds-vo-name={name},o=grid\n" for label, name in names.items())
    with start_node("--top-urls", write_file(directory / "top-urls", url_list)) as node:
        wait_until(lambda: len(search_queue_states(node.url)) == 2)
        yield node


def test_entries_reach_the_top_under_the_dns_that_bdii_uses(top):
    entries = search_entries(top.url, "o=grid") | search_entries(top.url, "o=glue")
    assert {
        SUFFIX_AT_TOP,
        f"GlueSiteUniqueID={SITE_NAME},{SUFFIX_AT_TOP}",
        f"GlueCEUniqueID=old,{SUFFIX_AT_TOP}",
        f"GlueCEUniqueID=new,{SUFFIX_AT_TOP}",
        DOMAIN_AT_TOP,
        f"GLUE2GroupID=resource,{DOMAIN_AT_TOP}",
        f"GLUE2ServiceID=old,GLUE2GroupID=resource,{DOMAIN_AT_TOP}",
    } <= entries.keys()
    assert entries[SUFFIX_AT_TOP]["Mds-Vo-name"] == [SITE_NAME]
    assert not [dn for dn in entries if "ApplicationEnvironment" in dn]
    own_entries = search_entries(top.url, DOMAIN_AT_TOP, "(|(objectClass=GLUE2Location)(GLUE2ServiceType=bdii_site))")
    assert len(own_entries) == 2
    assert search_source_statuses(top.url)["site/RIGHT"]["DataErrors"] == "0"


@pytest.mark.parametrize(
    ("base", "filter_text", "expected_dn"),
    [
        (f"mds-vo-name={SITE_NAME},o=grid", STOCK_GLUE1_FILTER, f"GlueCEUniqueID=old,Mds-Vo-name={SITE_NAME},o=grid"),
        (
            f"GLUE2DomainId={SITE_NAME},o=glue",
            STOCK_GLUE2_FILTER,
            f"GLUE2ServiceID=old,GLUE2GroupID=resource,GLUE2DomainID={SITE_NAME},o=glue",
        ),
        ("mds-vo-name=resource,o=grid", STOCK_GLUE1_FILTER, f"GlueCEUniqueID=new,{RESOURCE_SUFFIX}"),
        (RESOURCE_GROUP, STOCK_GLUE2_FILTER, f"GLUE2ServiceID=named,{RESOURCE_GROUP}"),
    ],
)
def test_stock_pull_gets_every_entry_with_parents_first(top, site, base, filter_text, expected_dn):
    result = run_command("ldapsearch", "-x", "-LLL", "-o", "ldif-wrap=no", "-H", site.url, "-b", base, filter_text)
    dns = [line.removeprefix("dn: ") for line in result.stdout.splitlines() if line.startswith("dn: ")]
    assert expected_dn in dns
    assert set(dns) == search_entries(site.url, base).keys()
    assert all(dn.partition(",")[2] in dns[:index] for index, dn in enumerate(dns) if index)


@pytest.mark.parametrize("name", ["two\nlines", " leading blank, ü"])
def test_values_pass_through_site_and_top_unchanged(directory, top, name):
    write_site_ldif(directory, name)
    dn = f"GLUE2ServiceID=named,GLUE2GroupID=resource,{DOMAIN_AT_TOP}"
    wait_until(lambda: search_entries(top.url, dn).get(dn, {}).get("GLUE2EntityName") == [name])


def test_site_name_listed_in_the_wrong_case_is_reported(top):
    wait_until(lambda: "differs in case" in top.log)
    [line] = [line for line in top.log.splitlines() if "differs in case" in line]
    assert all(word in line for word in ("site/WRONG", "'My-Site'", "'my-site'"))
