"""Two nodes have the same access rules, but only one has hidden data. An anonymous caller cannot tell which.

An authorized caller sends each probe first. That fills the caches, and shows that the probe would find the data.
"""

import re

import pytest

from infosys.ldap import controls
from infosys.ldap.messages import Scope
from tests.access.support import connect_ldap, request_https, run_tls_node
from tests.http.support import GET_RESOURCE_INFO, build_envelope, build_query_request
from tests.ldap.fake_transport import encode_compare, encode_search, make_sort_control
from tests.support.ldif import build_record
from tests.validation import sample

HIDDEN_SITE_DN = "GLUE2DomainID=Hidden,o=glue"
QUEUE_DN = f"GLUE2ShareID=queue,{sample.DOMAIN}"
FREE_SLOTS = "GLUE2ComputingShareFreeSlots"
GLUE1_FREE_SLOTS = "GlueCEStateFreeJobSlots"
SECRET_VALUE = 7777
SECRET_JOB = (
    f'Executable = "a"; Requirements = other.{GLUE1_FREE_SLOTS} == {SECRET_VALUE}; Rank = other.{GLUE1_FREE_SLOTS};'
)
ANY_JOB = 'Executable = "a"; Requirements = true; Rank = 0;'
REFRESH_ONLY = controls.build_sync_request_control(controls.REFRESH_ONLY)
NO_ATTRIBUTES = ["1.1"]
# These differ between any two nodes.
PORTS_AND_TIMES = re.compile(
    r"127\.0\.0\.1:\d+|\d{14}(\.\d+)?Z(#\w+)*|\d{4}-\d\d-\d\d[T ][\d:]+|\"\w*seconds\":[\d.e-]+"
)
TRAFFIC_METRICS = re.compile(r"(?m)^(process_|infosys_(search|open_|accepted_)).*\n")


def build_hidden_site():
    ldif = sample.build_ldif().replace(b"ce.example", b"hidden.example")
    for site_reference in b"=S,", b"ID: S\n", b"Key: S\n":
        ldif = ldif.replace(site_reference, site_reference.replace(b"S", b"Hidden"))
    return ldif


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, ca, host, alice):
    """The node with hidden data, and the node without."""
    only_alice = [f"subject={alice.subject} read"]
    access = [
        {"attributes": [FREE_SLOTS, GLUE1_FREE_SLOTS, "GLUE2ComputingShareRunningJobs"], "by": only_alice},
        {"subtree": HIDDEN_SITE_DN, "by": only_alice},
        {"filter": "(Mds-Vo-name=Hidden)", "by": only_alice},
        {"class": "GLUE2Contact", "by": only_alice},
        {"by": ["* read"]},
    ]
    settings = {"access": access, "operators": only_alice}
    roots = (build_record("o=grid", "organization") + build_record("o=glue", "organization")).encode()
    site_with_secrets = sample.build_ldif(
        queue={"ComputingShareFreeSlots": SECRET_VALUE}, glue1_ce={GLUE1_FREE_SLOTS: SECRET_VALUE}
    )
    site_without_secrets = sample.build_ldif(
        queue={"ComputingShareFreeSlots": None, "ComputingShareRunningJobs": None}, contact=None
    )
    data_with_secrets = {"open": roots + site_with_secrets, "hidden": build_hidden_site()}
    directory = tmp_path_factory.mktemp("hidden")
    with (
        run_tls_node(directory / "a", ca, host, data_with_secrets, **settings) as node_with_secrets,
        run_tls_node(directory / "b", ca, host, {"open": roots + site_without_secrets}, **settings) as reference_node,
    ):
        yield node_with_secrets, reference_node


def build_ldap_probe(operation, *request_controls):
    def run_probe(node, identity):
        with connect_ldap(node, identity) as client:
            entries, final_reply = client.send_request(operation, *request_controls)
        decoded_entries = [(entry.dn, entry.attributes, entry.encoded_controls) for entry in entries]
        return repr([decoded_entries, final_reply.result, final_reply.encoded_controls])

    return run_probe


def build_paging_probe(operation):
    def run_probe(node, identity):
        pages = []
        cookie = b""
        with connect_ldap(node, identity) as client:
            while cookie or not pages:
                entries, final_reply = client.send_request(operation, controls.build_paging_control(cookie, 2))
                size_estimate, cookie = controls.decode_paging(final_reply.controls[controls.PAGING])
                pages.append((size_estimate, [entry.content for entry in entries]))
        return repr(pages)

    return run_probe


def build_http_probe(path, body=None, headers=(), **query):
    def run_probe(node, identity):
        status, text = request_https(node, identity, path, body, headers, **query)
        assert status in (200, 404), text
        return f"{status} {TRAFFIC_METRICS.sub('', text)}"

    return run_probe


PROBES = {
    "search": build_ldap_probe(encode_search("o=glue")),
    "search GLUE 1": build_ldap_probe(encode_search("o=grid")),
    "search for the entry": build_ldap_probe(encode_search(HIDDEN_SITE_DN, scope=Scope.BASE)),
    "search for a synthetic parent": build_ldap_probe(encode_search("o=grid", scope=Scope.ONE)),
    "search for the attribute": build_ldap_probe(encode_search(QUEUE_DN, attributes=[FREE_SLOTS], scope=Scope.BASE)),
    "search for types": build_ldap_probe(encode_search(QUEUE_DN, types_only=True)),
    "search by class": build_ldap_probe(encode_search(QUEUE_DN, attributes=["@GLUE2ComputingShare"])),
    "size limit": build_ldap_probe(
        encode_search("o=glue", "(objectClass=GLUE2AdminDomain)", NO_ATTRIBUTES, size_limit=1)
    ),
    "filter on the entry": build_ldap_probe(encode_search("o=glue", "(GLUE2DomainID=Hid*)", NO_ATTRIBUTES)),
    "filter on the DN": build_ldap_probe(encode_search("o=glue", "(GLUE2DomainID:dn:=Hidden)", NO_ATTRIBUTES)),
    "filter on entryDN": build_ldap_probe(encode_search("o=glue", f"(entryDN={HIDDEN_SITE_DN})", NO_ATTRIBUTES)),
    "filter on presence": build_ldap_probe(encode_search(sample.DOMAIN, f"({FREE_SLOTS}=*)", NO_ATTRIBUTES)),
    "filter on the value": build_ldap_probe(encode_search("o=glue", f"({FREE_SLOTS}={SECRET_VALUE})", NO_ATTRIBUTES)),
    "filter on one entry": build_ldap_probe(
        encode_search(QUEUE_DN, f"({FREE_SLOTS}={SECRET_VALUE})", NO_ATTRIBUTES, Scope.BASE)
    ),
    "filter on a range": build_ldap_probe(encode_search("o=grid", f"({GLUE1_FREE_SLOTS}>=7000)", NO_ATTRIBUTES)),
    "filter with NOT": build_ldap_probe(
        encode_search(sample.DOMAIN, f"(!({FREE_SLOTS}={SECRET_VALUE}))", NO_ATTRIBUTES)
    ),
    "filter on any attribute": build_ldap_probe(
        encode_search("o=glue", f"(:integerMatch:={SECRET_VALUE})", NO_ATTRIBUTES)
    ),
    "compare the entry": build_ldap_probe(encode_compare(HIDDEN_SITE_DN, "GLUE2DomainID", "Hidden")),
    "compare the right value": build_ldap_probe(encode_compare(QUEUE_DN, FREE_SLOTS, str(SECRET_VALUE))),
    "compare a wrong value": build_ldap_probe(encode_compare(QUEUE_DN, FREE_SLOTS, "1")),
    "sort by the attribute": build_ldap_probe(
        encode_search("o=grid", attributes=NO_ATTRIBUTES), make_sort_control(f"{GLUE1_FREE_SLOTS}:2.5.13.15")
    ),
    "sort entries": build_ldap_probe(
        encode_search("o=glue", attributes=NO_ATTRIBUTES), make_sort_control("GLUE2DomainID:caseExactOrderingMatch")
    ),
    "paging": build_paging_probe(encode_search("o=glue")),
    "sync": build_ldap_probe(encode_search("o=glue"), REFRESH_ONLY),
    "sync of the entry": build_ldap_probe(encode_search(HIDDEN_SITE_DN), REFRESH_ONLY),
    "matchedDN": build_ldap_probe(encode_search(f"GLUE2ShareID=absent,{HIDDEN_SITE_DN}")),
    "matchedDN of a compare": build_ldap_probe(
        encode_compare(f"GLUE2ShareID=absent,{HIDDEN_SITE_DN}", FREE_SLOTS, "1")
    ),
    "o=infosys": build_ldap_probe(
        encode_search("o=infosys", attributes=["TotalEntries", "NewEntries", "InfosysEntries"])
    ),
    "o=infosys by name": build_ldap_probe(
        encode_search("InfosysSource=ldif/hidden.ldif,o=infosys", attributes=NO_ATTRIBUTES)
    ),
    "XML": build_http_probe("/arex", build_envelope(GET_RESOURCE_INFO)),
    "XPath": build_http_probe("/arex", build_query_request("count(//ComputingShare)")),
    "XPath on the attribute": build_http_probe("/arex", build_query_request(f"count(//*[FreeSlots = {SECRET_VALUE}])")),
    "XQuery": build_http_probe(
        "/arex", build_query_request("for $s in //ComputingShare return <S>{$s/*}</S>", "XQUERY 1.0")
    ),
    "XQuery on the attribute": build_http_probe(
        "/arex", build_query_request(f"//FreeSlots = {SECRET_VALUE}", "XQUERY 1.0")
    ),
    "SQL on the queues": build_http_probe("/api/sql", query="SELECT * FROM Queue JOIN Queue_VO USING (Site, ID)"),
    "SQL in SOAP": build_http_probe("/arex", build_query_request("SELECT Site, FreeSlots FROM ComputingShare", "SQL")),
    "SQL": build_http_probe("/api/sql", query="SELECT count(*) FROM ComputingShare"),
    "SQL on the attribute": build_http_probe(
        "/api/sql", query="SELECT max(FreeSlots) FROM ComputingShare WHERE Site = 'S'"
    ),
    "REST": build_http_probe("/arex/rest/1.0/info"),
    "REST as JSON": build_http_probe("/arex/rest/1.0/info", headers={"Accept": "application/json"}),
    "JSON search": build_http_probe("/api/search", base="o=glue"),
    "JSON total": build_http_probe("/api/search", filter=f"({FREE_SLOTS}>=1)", limit=1, attributes="o"),
    "JSON search for the entry": build_http_probe("/api/search", base=HIDDEN_SITE_DN),
    "JSON queues": build_http_probe("/api/queues"),
    "match": build_http_probe("/match", ANY_JOB, vo="ops", seed=1),
    "match on the attribute": build_http_probe("/match", SECRET_JOB, vo="ops", seed=1, explain=""),
    "overview page": build_http_probe("/"),
    "queues page": build_http_probe("/queues"),
    "queues page for another VO": build_http_probe("/queues", vo="other"),
    "sources page": build_http_probe("/sources"),
    "source page": build_http_probe("/source", name="ldif/hidden.ldif"),
    "tree page": build_http_probe("/tree", base="o=glue"),
    "tree page of the entry": build_http_probe("/tree", base=HIDDEN_SITE_DN),
    "tree page of the attribute": build_http_probe("/tree", base=QUEUE_DN),
    "matching page": build_http_probe("/matching", job=SECRET_JOB, vo="ops"),
    "metrics": build_http_probe("/metrics"),
}


@pytest.mark.parametrize("probe_name", PROBES)
def test_anonymous_response_does_not_depend_on_hidden_data(nodes, alice, probe_name):
    def get_responses(identity):
        return [PORTS_AND_TIMES.sub("", PROBES[probe_name](node, identity)) for node in nodes]

    response, reference_response = get_responses(alice)
    assert response != reference_response
    response, reference_response = get_responses(None)
    assert response == reference_response
