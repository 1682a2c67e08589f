"""A node that replaces a stock site or top BDII."""

import pytest

from infosys.config.loader import NodeOptions, load_configuration
from infosys.sources.feeds import site_list
from infosys.sources.spec import SourceError, SourceErrorCode
from tests.sources.helpers import build_ldap_url, build_print_command, search_queue_states, write_bdii_conf
from tests.support.files import write_config, write_file, write_script
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, RESOURCE_GROUP, RESOURCE_SUFFIX, build_queue, build_record
from tests.support.processes import find_free_port, start_node, wait_until

PULL_PROGRAM = "/usr/libexec/glite-info-provider-ldap"
SITE_SUFFIX = "Mds-Vo-name=S,o=grid"
SITE_DOMAIN = "GLUE2DomainID=S,o=glue"
# `cksum` of the text "123456789", a standard check value.
CHECKSUM = 930766865


@pytest.fixture(scope="module")
def stock_site(tmp_path_factory):
    """A site that has the stock scripts' names and variables, and lists itself as the stock site-urls.conf does."""
    directory = tmp_path_factory.mktemp("site")
    conf = write_bdii_conf(directory, USER="root")
    port = find_free_port()
    write_file(directory / "gip/glite-info-site-defaults.conf", "SITE_NAME=S\nSITE_BDII_HOST=alias.example.org\n")
    url_list = write_file(directory / "urls", f"SITE_BDII ldap://localhost:{port}/{RESOURCE_SUFFIX}\n")
    write_script(directory / "provider/glite-info-provider-site", f"{PULL_PROGRAM} -c {url_list} -m $SITE_NAME")
    for suffix, model in ("", "service"), ("-glue2", "glue2"):
        template = write_file(directory / f"glite-info-{model}-bdii-site.conf.template", "123456789")
        script = directory / f"provider/glite-info-provider-service-bdii-site{suffix}"
        write_script(script, f"CONFIG={directory}/absent.conf\nTEMPLATE={template}\nexit 1")
    site_entry = build_record(
        f"GlueSiteUniqueID=S,{RESOURCE_SUFFIX}", "GlueTop GlueSite", GlueSiteSecurityContact="mailto:a@example.org"
    )
    write_script(directory / "provider/about", f"cat {write_file(directory / 'about.txt', site_entry)}")
    write_script(directory / "provider/queue", build_print_command(build_queue("q")))
    config = write_config(directory / "a.yaml", hostname="localhost")
    with start_node("--bdii-conf", conf, "-c", config, port=port) as node:
        wait_until(lambda: search_queue_states(node.url, SITE_SUFFIX))
        yield node


def test_built_in_site_entry_does_not_hide_a_provided_one(stock_site):
    (entry,) = search_entries(stock_site.url, SITE_SUFFIX, "(objectClass=GlueSite)").values()
    assert "GlueSiteSecurityContact" in entry


@pytest.mark.parametrize("base", [RESOURCE_SUFFIX, SITE_SUFFIX])
def test_glue1_service_record_matches_the_stock_one(stock_site, base):
    filter_text = "(&(objectClass=GlueService)(GlueServiceType=bdii_site))"
    (service,) = search_entries(stock_site.url, base, filter_text).values()
    assert service["GlueServiceUniqueID"] == [f"localhost_bdii_site_{CHECKSUM}"]
    assert service["GlueServiceEndpoint"] == [f"ldap://alias.example.org:{stock_site.port}/mds-vo-name=S,o=grid"]


@pytest.mark.parametrize("base", [RESOURCE_GROUP, SITE_DOMAIN])
def test_glue2_service_record_matches_the_stock_one(stock_site, base):
    filter_text = "(&(objectClass=Glue2Service)(Glue2ServiceType=bdii_site))"
    (service,) = search_entries(stock_site.url, base, filter_text).values()
    (endpoint,) = search_entries(stock_site.url, base, "(objectClass=GLUE2Endpoint)").values()
    assert service["GLUE2ServiceID"] == [f"localhost_bdii-site_{CHECKSUM}"]
    assert endpoint["GLUE2EndpointID"] == [f"localhost_bdii-site_{CHECKSUM}_bdii_site_{CHECKSUM}"]
    assert endpoint["GLUE2EndpointURL"] == [f"ldap://alias.example.org:{stock_site.port}/{SITE_DOMAIN}"]


def test_top_uses_the_list_of_bdii_while_gocdb_fails(make_node, servers, tmp_path, monkeypatch):
    async def fail_to_fetch(feed, context, sink):
        raise SourceError("the list could not be fetched", code=SourceErrorCode.FETCH_FAILED)

    monkeypatch.setattr(site_list.GocdbList, "run", fail_to_fetch)
    conf = write_bdii_conf(tmp_path)
    generated_list = write_file(tmp_path / "top-urls.conf", f"A {build_ldap_url('a', 'A')}\n")
    write_script(tmp_path / "provider/glite-info-provider-top", f"{PULL_PROGRAM} -c {generated_list} -m local")
    endpoints_conf = f"[configuration]\nEGI = True\noutput_file = {generated_list}\n"
    write_file(tmp_path / "glite/glite-info-update-endpoints.conf", endpoints_conf)
    servers["a"] = build_queue("A", f"Mds-Vo-name=A,{LOCAL_SUFFIX}")
    fake_node = make_node(top=load_configuration(NodeOptions(bdii_conf=conf)).settings.top).start()
    fake_node.advance_time(10)
    assert fake_node.get_queues() == {"A": "Production"}
