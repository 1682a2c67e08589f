"""EMI-ES ResourceInfo and ARC REST."""

import pytest
import zeep
from lxml import etree

from tests.http.support import (
    GET_RESOURCE_INFO,
    GLUE2_NAMESPACE,
    build_envelope,
    build_query_request,
    get_fault,
    get_item_texts,
    send_query,
    send_request,
)

CREATE_ACTIVITY = '<CreateActivity xmlns="http://www.eu-emi.eu/es/2010/12/creation/types"/>'


def count_published(grid_directory, object_class):
    return sum(path.read_text().count(f"objectClass: {object_class}\n") for path in grid_directory.iterdir())


def get_ids(elements):
    return [element.findtext("{*}ID") for element in elements]


@pytest.fixture(scope="module")
def services(grid_node):
    return send_request(grid_node, "/arex", build_envelope(GET_RESOURCE_INFO)).xml.find(".//{*}Services")


@pytest.fixture(scope="module")
def zeep_service(grid_node):
    transport = zeep.Transport()
    transport.session.trust_env = False
    return zeep.Client(f"{grid_node.http_url}/arex?wsdl", transport=transport).service


def test_every_service_is_present_and_valid(services, grid_directory, xsd):
    for service in services:
        xsd.assertValid(service)
    for name in ("ComputingService", "StorageService", "ComputingShare", "MappingPolicy", "ApplicationEnvironment"):
        elements = services.findall(f".//{{{GLUE2_NAMESPACE}}}{name}")
        assert len(elements) == count_published(grid_directory, f"GLUE2{name}")


def test_xpath_uses_no_namespace_and_its_results_do(grid_node, services):
    shares = [share for share in services.iter("{*}ComputingShare") if int(share.findtext("{*}MaxWallTime")) > 7200]
    response = send_query(grid_node, "//ComputingShare[MaxWallTime>7200]/ID")
    assert get_item_texts(response) == get_ids(shares) != []
    assert len(response.xml.findall(f".//{{{GLUE2_NAMESPACE}}}ID")) == len(shares)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("count(/Services)", ["1"]),
        ("1 div 4", ["0.25"]),
        ("1 div 0", ["Infinity"]),
        ("0 div 0", ["NaN"]),
        ("0 div -1", ["0"]),
        ("1 div 10000000", ["0.0000001"]),
        ("10000000000000000 div 1", ["10000000000000000"]),
        ("boolean(ComputingService)", ["true"]),
        ("concat('<', '&é')", ["<&é"]),
        ("/Services/*[1]/@BaseType", ["Service"]),
        ("/Nothing", []),
    ],
)
def test_scalar_results_are_converted_to_text(grid_node, expression, expected):
    assert get_item_texts(send_query(grid_node, expression)) == expected


def test_expression_may_be_wrapped_in_element(grid_node):
    request = build_query_request("WRAPPED").replace(b"WRAPPED", b"\n<query>1+1</query>\n")
    assert get_item_texts(send_request(grid_node, "/arex", request)) == ["2"]


def test_sql_rows_name_their_columns(grid_node):
    response = send_query(grid_node, "SELECT 1 AS '\"<a', NULL AS b, char(1) AS c", "SQL")
    (row,) = response.xml.iter("{urn:infosys:sql}Row")
    cells = [(cell.get("name"), cell.get("null"), cell.text) for cell in row]
    assert cells == [('"<a', None, "1"), ("b", "true", None), ("c", None, "\ufffd")]


@pytest.mark.parametrize(
    ("request_body", "expected_code", "expected_detail"),
    [
        (build_query_request("/", "XQUERY 9.0"), "Client", "NotSupportedQueryDialectFault"),
        (build_query_request("/", "xpath 1.0"), "Client", "NotSupportedQueryDialectFault"),
        (build_query_request(" "), "Client", "NotValidQueryStatementFault"),
        (build_query_request("//["), "Client", "NotValidQueryStatementFault"),
        (build_query_request("(" * 20000 + "1" + ")" * 20000), "Client", "NotValidQueryStatementFault"),
        (build_query_request("document('a.xml')"), "Client", "NotValidQueryStatementFault"),
        (build_query_request("SELEC", "SQL"), "Client", "NotValidQueryStatementFault"),
        (build_envelope(CREATE_ACTIVITY), "Client", "InternalBaseFault"),
        (build_envelope("<GetResourceInfo/>"), "Client", None),
        (build_envelope(""), "Client", None),
        (build_envelope("<a>" * 100_000 + "</a>" * 100_000), "Client", None),
        (build_envelope(GET_RESOURCE_INFO, "urn:other"), "VersionMismatch", None),
        (b"", "Client", None),
        (b"\xff\x00", "Client", None),
        (b'<?xml version="1.0" encoding="no-such"?><a/>', "Client", None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_invalid_request_gives_fault(grid_node, request_body, expected_code, expected_detail):
    assert get_fault(send_request(grid_node, "/arex", request_body)) == (f"soap:{expected_code}", expected_detail)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_dtd_is_rejected(grid_node, tmp_path, encoding):
    (tmp_path / "secret").write_text("'leaked'")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{tmp_path}/secret">]>'
    request = doctype + build_query_request("ENTITY").decode().replace("ENTITY", "&e;")
    assert b"may not have a DTD" in send_request(grid_node, "/arex", request.encode(encoding)).body


def test_soap_1_2_and_utf_16_are_accepted(grid_node, services):
    request = build_envelope(GET_RESOURCE_INFO, "http://www.w3.org/2003/05/soap-envelope").decode().encode("utf-16")
    assert len(send_request(grid_node, "/arex", request).xml.find(".//{*}Services")) == len(services)


def test_zeep_client_works_from_wsdl(zeep_service, services):
    assert get_ids(zeep_service.GetResourceInfo()) == get_ids(services)
    assert zeep_service.QueryResourceInfo("XPATH 1.0", "count(/Services/*)") == [str(len(services))]
    ((id_element,),) = zeep_service.QueryResourceInfo("XPATH 1.0", "/Services/*[1]/ID")
    assert id_element.text == services[0].findtext("{*}ID")
    with pytest.raises(zeep.exceptions.Fault, match="dialects"):
        zeep_service.QueryResourceInfo("SPARQL", "x")


def test_zeep_client_runs_flwor_with_element_constructors(zeep_service, services):
    query = """
        for $service in /Services/ComputingService
        let $slots := sum($service/ComputingManager/TotalSlots)
        where $slots > 0
        order by $slots descending, $service/ID
        return <Cluster slots="{$slots}">{$service/ID}</Cluster>
    """
    clusters = [cluster for (cluster,) in zeep_service.QueryResourceInfo("XQUERY 1.0", query)]
    expected = sorted(
        (-int(service.findtext(".//{*}TotalSlots")), service.findtext("{*}ID"))
        for service in services.iter("{*}ComputingService")
    )
    assert [(-int(cluster.get("slots")), cluster.findtext("{*}ID")) for cluster in clusters] == expected != []


def test_rest_has_all_services_in_first_domain(grid_node, services):
    domains = send_request(grid_node, "/arex//rest/1.0/info").xml.find(f"{{{GLUE2_NAMESPACE}}}Domains")
    assert list(map(etree.QName, domains[0].find("{*}Services"))) == list(map(etree.QName, services))
    assert [domain.find("{*}Location") is not None for domain in domains[1:]] == [True] * 3


def test_rest_returns_json_if_preferred(grid_node, services):
    response = send_request(grid_node, "/arex/rest/1.0/info", headers={"Accept": "application/json"})
    domains = response.json["Domains"]["AdminDomain"]
    computing_services = domains[0]["Services"]["ComputingService"]
    assert [service["ID"] for service in computing_services] == get_ids(services.iter("{*}ComputingService"))
    assert computing_services[0]["_attributes"]["BaseType"] == "Service"
    assert computing_services[0]["ComputingManager"]["TotalSlots"] == services.findtext(".//{*}TotalSlots")
    assert domains[1]["OtherInfo"] == ["GRID=EGI", "GRID=WLCG"]


def test_rest_lists_versions_and_rejects_others(grid_node):
    assert send_request(grid_node, "/arex/rest").xml.findtext("version") == "1.0"
    assert send_request(grid_node, "/arex/rest/1.0/info", schema="crr").status == 501
    assert send_request(grid_node, "/arex/rest/9.9/info").status == 404
