"""HTTP and SOAP clients for tests, and small GLUE 2 data sets."""

import json
import random
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode
from xml.sax.saxutils import escape

from lxml import etree

from infosys.directory.loading import Loader
from infosys.directory.view import finish
from infosys.glue.entities import get_field_name, get_key_target, get_parent_classes, get_superclass_chain
from infosys.glue.site import group_by_site
from infosys.glue.xml.layout import LAYOUT
from infosys.ldap import matching_rules
from infosys.ldap.ldif import format_record
from infosys.ldap.schema_parser import load_schema
from tests.support.ldif import build_glue2_entity

GLUE2_NAMESPACE = "http://schemas.ogf.org/glue/2009/03/spec_2.0_r1"
RESOURCE_INFO_NAMESPACE = "http://www.eu-emi.eu/es/2010/12/resourceinfo/types"
SOAP_1_1_NAMESPACE = "http://schemas.xmlsoap.org/soap/envelope/"
GET_RESOURCE_INFO = f'<GetResourceInfo xmlns="{RESOURCE_INFO_NAMESPACE}"/>'
ENDLESS_SQL = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
FREE_SLOTS_SQL = """SELECT s.Site, sum(s.FreeSlots) FROM ComputingShare s JOIN MappingPolicy p ON p.ShareID = s.ID
    JOIN Policy_Rule r ON r.ID = p.ID WHERE r.Rule = 'vo:ops' GROUP BY 1 ORDER BY 1"""
# With this header, a request on loopback does not count as local.
REMOTE_HEADERS = {"X-Forwarded-For": "192.0.2.1"}

EDGE_CASE_INTEGERS = [-1, 0, 7, 2**31, 2**32, 2**64]
EDGE_CASE_TEXTS = [
    *("a\x01<&]]>\r\uffff", "%zz#a#[b]", "1host:2119/x", "TRUE", "Production", "-180", "1e999", "1.5", "é 1", "nan"),
    *("2027-01-02T03:04:05Z", "2027-02-30T03:04:05Z", "2027-01-02", "20270102030405Z", "2027-01-02T03:04:05+23:00"),
    "{0}{Extension}",
]


class HttpResponse(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def xml(self):
        return etree.fromstring(self.body)


def send_request(node, path, body=None, headers=(), **query):
    """Send a GET to `node`, or a POST if there is a `body`."""
    with closing(HTTPConnection("127.0.0.1", node.http_port, timeout=120)) as client:
        client.request("GET" if body is None else "POST", f"{path}?{urlencode(query)}".rstrip("?"), body, dict(headers))
        response = client.getresponse()
        return HttpResponse(response.status, response.headers, response.read())


def select_rows(node, statement):
    response = send_request(node, "/api/sql", statement.encode())
    assert response.status == 200, response.body
    return response.json["rows"]


def build_envelope(operation, namespace=SOAP_1_1_NAMESPACE):
    return f'<s:Envelope xmlns:s="{namespace}"><s:Body>{operation}</s:Body></s:Envelope>'.encode()


def build_query_request(expression, dialect="XPATH 1.0"):
    arguments = f"<QueryDialect>{dialect}</QueryDialect><QueryExpression>{escape(expression)}</QueryExpression>"
    return build_envelope(f'<QueryResourceInfo xmlns="{RESOURCE_INFO_NAMESPACE}">{arguments}</QueryResourceInfo>')


def send_query(node, expression, dialect="XPATH 1.0", headers=()):
    return send_request(node, "/arex", build_query_request(expression, dialect), headers)


def get_item_texts(response):
    assert response.status == 200, response.body
    items = response.xml.iter(f"{{{RESOURCE_INFO_NAMESPACE}}}QueryResourceInfoItem")
    return ["".join(item.itertext()) for item in items]


def get_fault(response):
    """Return the fault code of `response`, and the name of its detail element."""
    assert response.status == 500, response.body
    detail = response.xml.find(".//detail/*")
    return response.xml.findtext(".//faultcode"), None if detail is None else etree.QName(detail).localname


def load_view(*records):
    """Return a view of the LDIF `records`, which are text or bytes."""
    loader = Loader()
    loader.add_ldif("test", b"".join(record.encode() if isinstance(record, str) else record for record in records))
    return loader.directory.view()


def load_sites(*records):
    return finish(group_by_site(load_view(*records)))


def build_cluster(site, vos=("atlas",), *, cores=8, memory_mb=16000, gpus=0, endpoint=(), **share_fields):
    """Return the GLUE 2 records of one cluster at `site`, with the queue `long` and one share for each of `vos`."""
    domain = build_glue2_entity("Domain AdminDomain", site)
    service = build_glue2_entity("Service ComputingService", f"{site}-ce", domain.dn)
    endpoint_fields = {
        "URL": f"https://ce.{site.lower()}.example/arex",
        "InterfaceName": "org.nordugrid.arcrest",
        "Capability": "executionmanagement.jobexecution",
        "HealthState": "ok",
        "ServingState": "production",
    } | dict(endpoint)
    endpoint_attributes = {f"Endpoint{name}": value for name, value in endpoint_fields.items()}
    manager = build_glue2_entity("Manager ComputingManager", f"{site}-lrms", service.dn, ManagerProductName="slurm")
    nodes = build_glue2_entity(
        "Resource ExecutionEnvironment",
        f"{site}-nodes",
        manager.dn,
        ExecutionEnvironmentLogicalCPUs=cores,
        ExecutionEnvironmentMainMemorySize=memory_mb,
    )
    records = [domain, service, manager, nodes]
    records.append(build_glue2_entity("Endpoint ComputingEndpoint", f"{site}-rest", service.dn, **endpoint_attributes))
    if gpus:
        accelerator = {"AcceleratorEnvironmentType": "GPU", "AcceleratorEnvironmentNumbers": gpus}
        accelerator["AcceleratorEnvironmentModel"] = "A100"
        records.append(build_glue2_entity("AcceleratorEnvironment", f"{site}-gpus", nodes.dn, **accelerator))
    share_fields = {"MappingQueue": "long", "ServingState": "production", "FreeSlots": 5} | share_fields
    share_attributes = {f"ComputingShare{name}": value for name, value in share_fields.items()}
    for index, vo in enumerate(vos):
        share = build_glue2_entity("Share ComputingShare", f"{site}-{index}", service.dn, **share_attributes)
        rule = f"VOMS:{vo}" if vo.startswith("/") else f"VO:{vo}"
        records += [share, build_glue2_entity("Policy MappingPolicy", f"{site}-p{index}", share.dn, PolicyRule=rule)]
    return "".join(records)


def generate_edge_case_records(seed):
    """Return two entities of every class that XML has, in which any attribute may be missing or invalid."""
    generator = random.Random(seed)
    schema = load_schema(())
    records = []
    dns_by_class = {}
    pending_classes = [name for name in LAYOUT for _ in range(2)]
    for index, class_name in enumerate(pending_classes):
        classes = get_superclass_chain(schema, class_name)
        parent_dns = [dn for parent in sorted(get_parent_classes(classes)) for dn in dns_by_class.get(parent, [])]
        if not parent_dns and "Domain" not in classes and index < 1000:
            pending_classes.append(class_name)  # retry when a parent exists
            continue
        dn = f"cn=n{index},{generator.choice(parent_dns or ['o=glue'])}"
        attributes = _generate_attributes(generator, schema, classes)
        records.append(format_record(dn, [("objectClass", f"GLUE2{class_name}"), *attributes]))
        for name in classes:
            dns_by_class.setdefault(name, []).append(dn)
    return records


def _generate_attributes(generator, schema, classes):
    for class_name in classes:
        definition = schema.find_class(f"GLUE2{class_name}".encode())
        for attribute_type in [schema[name] for name in definition.must + definition.may]:
            field = get_field_name(attribute_type.name, classes)
            values = EDGE_CASE_INTEGERS if attribute_type.syntax == matching_rules.INTEGER else EDGE_CASE_TEXTS
            probability = 0.95 if field == "ID" or get_key_target(field) else 0.7
            if generator.random() < probability:
                yield attribute_type.name, generator.sample(values, 1 if attribute_type.is_single_valued else 2)
