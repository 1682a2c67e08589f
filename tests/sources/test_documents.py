"""HTTP documents as sources: the client, A-REX's REST information, and storage reports."""

import json
import random
import time
from contextlib import suppress

import pytest

from infosys.directory.entry_parser import EntryParser
from infosys.sources.feeds.arc_info import parse_arc_info
from infosys.sources.feeds.https import is_internal_address, resolve_redirect
from infosys.sources.spec import SourceError, SourceErrorCode
from tests.security.pki import CertificateAuthority
from tests.sources.document_server import Reply, serve_documents
from tests.sources.helpers import search_source_statuses
from tests.sources.sites import get_schema
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.processes import start_node, wait_for_value, wait_until
from tests.support.storage import build_storage_report

INFO_PATH = "/arex/rest/1.0/info"
SERVICES_AT_SITE = "GLUE2GroupID=services,GLUE2DomainID=EX,o=glue"
ARC_INFO = """<InfoRoot><Domains xmlns="http://schemas.ogf.org/glue/2009/03/spec_2.0_r1">
<AdminDomain><ID>urn:ad:EX</ID><Services><ComputingService Validity="600">
  <ID>urn:ce</ID><Type>org.nordugrid.arex</Type><QualityLevel>production</QualityLevel>
  <ComputingShare>
    <ID>long,o=glue</ID><MappingQueue>long</MappingQueue><ServingState>production</ServingState>
    <MaxStateInStreams>4</MaxStateInStreams><Unheard>of</Unheard><Tag>a</Tag><Tag>b</Tag>
    <Associations><ComputingEndpointID>urn:rest</ComputingEndpointID></Associations>
  </ComputingShare>
</ComputingService></Services></AdminDomain></Domains></InfoRoot>"""


def parse_document(document):
    """Return the attributes of each entry by DN, and the diagnostics."""
    parser = EntryParser(get_schema())
    entries = filter(None, parse_arc_info(document, b"o=glue", parser))
    return build_attribute_sets(entries), parser.diagnostics.listed


def build_attribute_sets(entries):
    return {entry.dn: {attribute.name: set(values) for attribute, values in entry.items()} for entry in entries}


def start_site(directory, url_list, **settings):
    write_file(directory / "urls", url_list)
    defaults = {"site": {"name": "EX", "urls": "urls"}, "pull": {"interval": 0.1, "timeout": 1}}
    return start_node("-c", write_config(directory / "site.yaml", **defaults | settings))


def search_share_states(node, base=SERVICES_AT_SITE):
    shares = search_entries(node.url, base, "(objectClass=GLUE2ComputingShare)").values()
    return [share["GLUE2ComputingShareServingState"][0] for share in shares]


def get_error_code(node, source_name="resource/CE"):
    return search_source_statuses(node.url)[source_name].get("ErrorCode")


def test_xml_fields_associations_and_nesting_become_attributes():
    entries, diagnostics = parse_document(ARC_INFO.encode())
    service_dn = "GLUE2ServiceID=urn:ce,GLUE2GroupID=services,o=glue"
    assert (len(entries), diagnostics) == (3, [])
    assert entries[service_dn]["GLUE2ServiceAdminDomainForeignKey"] == {"urn:ad:EX"}
    assert entries[service_dn]["GLUE2EntityValidity"] == {"600"}
    assert entries[f"GLUE2ShareID=long\\2Co\\3Dglue,{service_dn}"] == {
        "objectClass": {"GLUE2Share", "GLUE2ComputingShare"},
        "GLUE2ShareID": {"long,o=glue"},
        "GLUE2ComputingShareMappingQueue": {"long"},
        "GLUE2ComputingShareServingState": {"production"},
        "GLUE2ComputingShareMaxStageInStreams": {"4"},
        "GLUE2ComputingShareTag": {"a", "b"},
        "GLUE2ComputingShareComputingEndpointForeignKey": {"urn:rest"},
        "GLUE2ComputingShareComputingServiceForeignKey": {"urn:ce"},
        "GLUE2ShareServiceForeignKey": {"urn:ce"},
    }


def test_entity_without_id_and_invalid_value_are_skipped_alone():
    document = ARC_INFO.replace("<Type>", "<Location/><TotalJobs>many</TotalJobs><Type>")
    entries, diagnostics = parse_document(document.encode())
    assert (len(entries), len(diagnostics)) == (3, 2)


@pytest.mark.parametrize("document", ["", "{}", "<InfoRoot/>", ARC_INFO[:-30], f"<!DOCTYPE InfoRoot []>{ARC_INFO}"])
def test_document_without_usable_services_is_an_error(document):
    with pytest.raises(SourceError) as raised:
        parse_document(document.encode())
    assert raised.value.code == SourceErrorCode.INVALID_DOCUMENT


def test_corrupted_document_gives_entries_below_its_own_group_or_an_error():
    generator = random.Random(1)
    parsed_count = 0
    for _ in range(500):
        document = bytearray(ARC_INFO.encode())
        document[generator.randrange(len(document))] = generator.choice(b'<>/,=+\\"\xff a0')
        with suppress(SourceError):
            entries, _ = parse_document(bytes(document))
            assert all(dn.endswith("GLUE2GroupID=services,o=glue") for dn in entries)
            parsed_count += 1
    assert 0 < parsed_count < 500


def test_recorded_arex_gives_the_same_entries_over_rest_as_over_ldap(samples):
    rest_entries, diagnostics = parse_document((samples / "emi-es/arex/info.xml").read_bytes())
    ldif = (samples / "emi-es/arex/glue2.ldif").read_bytes()
    ldap_entries = build_attribute_sets(filter(None, EntryParser(get_schema()).parse_ldif(ldif)))
    del ldap_entries["GLUE2DomainID=urn:ad:EXAMPLE-SITE,o=glue"]
    for attributes in rest_entries.values():
        attributes.pop("GLUE2BenchmarkExecutionEnvironmentForeignKey", None)
    assert (rest_entries, diagnostics) == (ldap_entries, [])


def test_failed_fetch_holds_the_entries_until_the_document_returns(tmp_path):
    failures = [
        (Reply(status=503), "fetch_failed"),
        (Reply(ARC_INFO[:-30]), "invalid_document"),
        (Reply(ARC_INFO, headers={"Content-Length": 5000}), "connection_lost"),
        (Reply(ARC_INFO + " " * 20_000), "output_too_large"),
        (Reply(status=302, headers={"Location": INFO_PATH}), "fetch_failed"),
        (None, "response_timeout"),
    ]
    with serve_documents() as server:
        server.replies[INFO_PATH] = Reply(status=307, headers={"Location": "/moved"})
        server.replies["/moved"] = Reply(ARC_INFO)
        with start_site(tmp_path, f"CE arc+{server.url}/arex/\n", limits={"pull_bytes": 10_000}) as site:
            wait_for_value(lambda: search_share_states(site), ["production"])
            for reply, error_code in failures:
                server.replies[INFO_PATH] = reply
                wait_for_value(lambda: get_error_code(site), error_code)
                assert search_share_states(site) == ["Unknown"]
            server.replies[INFO_PATH] = Reply(ARC_INFO, headers={"ETag": '"1"'})
            wait_for_value(lambda: search_share_states(site), ["production"])
            server.replies[INFO_PATH] = Reply(status=503)
            wait_for_value(lambda: search_share_states(site), ["Unknown"])
            # The server now says "not modified", so the entries must come from the cached response.
            server.replies[INFO_PATH] = Reply("not sent", headers={"ETag": '"1"'})
            wait_for_value(lambda: search_share_states(site), ["production"])


def test_https_verifies_the_server_and_presents_the_host_credential(tmp_path):
    ca = CertificateAuthority(tmp_path / "ca")
    host = ca.issue_host()
    tls = {"certificate": host.certificate, "key": host.key, "ca_folder": ca.ca_directory}
    with serve_documents() as server:
        server.use_certificate(ca.issue_host(), client_ca=ca)
        server.replies[INFO_PATH] = Reply(ARC_INFO)
        with start_site(tmp_path, f"CE arc+{server.url}\n", tls=tls) as site:
            wait_for_value(lambda: search_share_states(site), ["production"])
            server.use_certificate(CertificateAuthority(tmp_path / "untrusted").issue_host())
            wait_for_value(lambda: get_error_code(site), "tls_failed")
            assert search_share_states(site) == ["Unknown"]


def test_storage_report_is_published_in_both_models_until_it_is_stale(tmp_path):
    def search_states():
        entries = search_entries(site.url, "o=grid") | search_entries(site.url, "GLUE2DomainID=EX,o=glue")
        names = ("GlueSEStatus", "GLUE2StorageShareServingState")
        return {entry[name][0].lower() for entry in entries.values() for name in names if name in entry}

    with serve_documents() as server:
        server.replies["/srr"] = Reply(json.dumps(build_storage_report(int(time.time()))))
        with start_site(tmp_path, f"CE srr+{server.url}/srr\n") as site:
            wait_for_value(search_states, {"production", "draining"})
            assert search_entries(site.url, "Mds-Vo-name=EX,o=grid", "(objectClass=GlueSA)")
            server.replies["/srr"] = Reply("<html/>")
            wait_for_value(lambda: (get_error_code(site), search_states()), ("invalid_document", {"unknown"}))
            server.replies["/srr"] = Reply(json.dumps(build_storage_report(int(time.time()) - 30 * 86400)))
            wait_for_value(lambda: get_error_code(site), "stale_document")
            assert "production" not in search_states()


def test_top_publishes_a_document_under_its_label(tmp_path):
    with serve_documents() as server:
        server.replies[INFO_PATH] = Reply(ARC_INFO)
        with start_node("--top-urls", write_file(tmp_path / "urls", f"A arc+{server.url}/arex\n")) as top:
            wait_until(lambda: search_share_states(top, "GLUE2DomainID=A,GLUE2GroupID=grid,o=glue"))
            status = search_source_statuses(top.url)["site/A"]
            assert (status["State"], status["DataErrors"]) == ("ok", "0")


@pytest.mark.parametrize("location", ["http://ce.example.org/info", "file:///info", "https://[bad/", "/a b"])
def test_redirect_must_be_a_valid_https_url(location):
    assert resolve_redirect("https://ce.example.org/a/b", "../c#d") == "https://ce.example.org/c"
    with pytest.raises(SourceError, match="redirect"):
        resolve_redirect("https://ce.example.org/", location)


def test_loopback_and_link_local_addresses_are_internal():
    assert all(map(is_internal_address, ["127.0.0.2", "::1", "::ffff:127.0.0.1", "169.254.0.7", "fe80::1"]))
    assert not any(map(is_internal_address, ["192.0.2.1", "10.0.0.1", "2001:db8::1"]))
