"""The paths below `/arex` that ARC clients use: EMI-ES ResourceInfo over SOAP, and ARC's REST interface."""

from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from importlib.resources import files
from itertools import chain
from xml.etree.ElementTree import Element

import msgspec

from infosys.errors import UserError
from infosys.glue.site import Site, group_by_site
from infosys.glue.xml.layout import NAMESPACE
from infosys.glue.xml.renderer import Fragment, SiteFragments, render_site_json, render_site_xml
from infosys.glue.xml.values import escape_xml
from infosys.ldap.result import LdapError
from infosys.server.http import query_client, soap
from infosys.server.http.messages import (
    JSON,
    XML,
    Handler,
    HttpError,
    Request,
    Response,
    compute_etag,
    run_steps_in_body,
)
from infosys.server.http.query_protocol import Dialect, ResultFormat
from infosys.server.http.soap import SoapFault
from infosys.steps import Steps

_REST_VERSIONS = ("1.0", "1.1")
_GLUE2_XMLNS = f' xmlns="{NAMESPACE}"'.encode()
# ARC reads the services of the first domain only. Unless there is exactly one, this domain is first and has them all.
_ROOT_DOMAIN_XML = Fragment("AdminDomain", b'<AdminDomain BaseType="Domain"><ID>urn:ad:all</ID></AdminDomain>')
_ROOT_DOMAIN_JSON = Fragment("AdminDomain", b'{"ID":"urn:ad:all","_attributes":{"BaseType":"Domain"}}')


async def _get_visible_sites(request: Request) -> list[Site]:
    return await request.run_steps(group_by_site(await request.wait_for_view("o=glue")))


async def _handle_soap(request: Request) -> Response:
    try:
        operation = await request.run_steps(soap.parse_operation(request.body))
        namespace, name = soap.get_name(operation)
        if namespace == soap.RESOURCE_INFO_NAMESPACE and name == "GetResourceInfo":
            content = await _get_resource_info(request)
        elif namespace == soap.RESOURCE_INFO_NAMESPACE and name == "QueryResourceInfo":
            content = await _query_resource_info(request, operation)
        else:
            message = f"Operation not supported: {name[:100]}. This service has only the ResourceInfo port-type"
            is_emi_es = namespace.startswith(soap.EMI_ES_NAMESPACE_PREFIX)
            raise SoapFault(message, "estypes:InternalBaseFault" if is_emi_es else "")
    except SoapFault as fault:
        return fault.build_response()
    tag = f"esrinfo:{name}Response".encode()
    body = chain([b"<%s%s>" % (tag, _GLUE2_XMLNS)], content, [b"</%s>" % tag])
    return Response(soap.wrap_in_envelope(body), XML)


async def _get_resource_info(request: Request) -> Iterable[bytes]:
    try:
        return _stream_services(await _get_visible_sites(request))
    except UserError as error:
        raise SoapFault(str(error), "esrinfo:InternalResourceInfoFault", code="Server") from None


def _stream_services(sites: list[Site]) -> Iterator[bytes]:
    yield b"<esrinfo:Services>"
    for site in sites:
        fragments = yield from run_steps_in_body(render_site_xml(site))
        for service in fragments.services:
            yield service.content
    yield b"</esrinfo:Services>"


async def _query_resource_info(request: Request, operation: Element) -> Iterable[bytes]:
    arguments = {soap.get_name(child).local_name: child for child in operation}
    dialect_name = (arguments.get("QueryDialect", Element("")).text or "").strip()
    if dialect_name not in Dialect:
        message = f"unsupported QueryDialect {dialect_name[:100]!r}; the dialects are {', '.join(Dialect)}"
        raise SoapFault(message, "esrinfo:NotSupportedQueryDialectFault")
    expression = arguments.get("QueryExpression", Element(""))
    if len(expression) > 0:  # CREAM's clients wrap the expression in an element
        expression = expression[0]
    try:
        return await query_client.run_query(request, Dialect(dialect_name), expression.text or "", ResultFormat.XML)
    except query_client.DialectNotInstalledError as error:
        raise SoapFault(str(error), "esrinfo:NotSupportedQueryDialectFault") from None
    except (HttpError, LdapError) as error:
        raise SoapFault(str(error), "estypes:InternalBaseFault", code="Server") from None
    except UserError as error:
        raise SoapFault(str(error), "esrinfo:NotValidQueryStatementFault") from None


async def _get_wsdl(request: Request) -> Response:
    wsdl = files(__package__).joinpath("resourceinfo.wsdl").read_text()
    return Response(wsdl.replace("{origin}", escape_xml(request.origin)).encode(), XML)


def _prefers_json(request: Request) -> bool:
    return request.choose_preferred("accept", "text/xml", "application/xml", JSON) == JSON


async def _get_rest_versions(request: Request) -> Response:
    if _prefers_json(request):
        return Response.from_json({"version": _REST_VERSIONS})
    elements = "".join(f"<version>{version}</version>" for version in _REST_VERSIONS)
    return Response(f"<versions>{elements}</versions>".encode(), XML)


async def _get_rest_info(request: Request) -> Response:
    schema_name = request.get_parameter("schema", "glue2")
    if schema_name != "glue2":
        raise HttpError(HTTPStatus.NOT_IMPLEMENTED, f"unsupported schema {schema_name[:100]!r}; expected glue2")
    sites = await _get_visible_sites(request)
    cache_keys = tuple(site.cache_key for site in sites)
    if _prefers_json(request):
        return Response(_stream_info_json(sites), JSON, etag=compute_etag((JSON, cache_keys)))
    return Response(_stream_info_xml(sites), XML, etag=compute_etag((XML, cache_keys)))


def _collect_fragments(
    sites: list[Site], render_site: Callable[[Site], Steps[SiteFragments]], root_domain: Fragment
) -> Steps[SiteFragments]:
    """Return the fragments of all `sites`. The first domain is the one that contains the services."""
    services: list[Fragment] = []
    domains: list[Fragment] = []
    for site in sites:
        fragments = yield from render_site(site)
        services += fragments.services
        domains += fragments.domains
    domains.sort(key=lambda domain: domain.tag)
    if [domain.tag for domain in domains].count("AdminDomain") != 1:
        domains.insert(0, root_domain)
    return SiteFragments(services, domains)


def _stream_info_xml(sites: list[Site]) -> Iterator[bytes]:
    fragments = yield from run_steps_in_body(_collect_fragments(sites, render_site_xml, _ROOT_DOMAIN_XML))
    first_domain, *other_domains = fragments.domains
    yield b"<InfoRoot><Domains%s>%s<Services>" % (_GLUE2_XMLNS, first_domain.content.removesuffix(b"</AdminDomain>"))
    yield from (service.content for service in fragments.services)
    yield b"</Services></AdminDomain>"
    yield from (domain.content for domain in other_domains)
    yield b"</Domains></InfoRoot>"


def _stream_info_json(sites: list[Site]) -> Iterator[bytes]:
    """Stream the document, which is too large to join in memory for each client."""
    fragments = yield from run_steps_in_body(_collect_fragments(sites, render_site_json, _ROOT_DOMAIN_JSON))
    first_domain, *other_domains = fragments.domains
    services = _stream_object((service.tag, [service.content]) for service in fragments.services)
    domain_with_services = chain([first_domain.content.removesuffix(b"}"), b',"Services":'], services, [b"}"])
    members: list[tuple[str, Iterable[bytes]]] = [(first_domain.tag, domain_with_services)]
    members += [(domain.tag, [domain.content]) for domain in other_domains]
    yield b'{"Domains":'
    yield from _stream_object(members)
    yield b"}"


def _stream_object(members: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    """Yield a JSON object with `members`. The values of a repeated name become an array."""
    values_by_name: dict[str, list[Iterable[bytes]]] = {}
    for name, value in members:
        values_by_name.setdefault(name, []).append(value)
    encoded_members = []
    for name, values in values_by_name.items():
        encoded_value = values[0] if len(values) == 1 else _stream_sequence(b"[", values, b"]")
        encoded_members.append(chain([msgspec.json.encode(name), b":"], encoded_value))
    return _stream_sequence(b"{", encoded_members, b"}")


def _stream_sequence(start: bytes, items: Iterable[Iterable[bytes]], end: bytes) -> Iterator[bytes]:
    yield start
    for index, item in enumerate(items):
        if index > 0:
            yield b","
        yield from item
    yield end


ROUTES: dict[str, Handler] = {
    "POST /arex": _handle_soap,
    "GET /arex": _get_wsdl,
    "GET /arex/rest": _get_rest_versions,
    **{f"GET /arex/rest/{version}/info": _get_rest_info for version in _REST_VERSIONS},
}
