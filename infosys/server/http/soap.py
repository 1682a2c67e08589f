"""SOAP envelopes and EMI-ES faults. A request may be SOAP 1.1 or 1.2. As at A-REX, a response is always 1.1."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from infosys.glue.xml.values import escape_xml
from infosys.server.http.messages import XML, Response
from infosys.steps import Steps

EMI_ES_NAMESPACE_PREFIX = "http://www.eu-emi.eu/es/2010/12/"
RESOURCE_INFO_NAMESPACE = f"{EMI_ES_NAMESPACE_PREFIX}resourceinfo/types"

_SOAP_1_1_NAMESPACE = "http://schemas.xmlsoap.org/soap/envelope/"
_SOAP_1_2_NAMESPACE = "http://www.w3.org/2003/05/soap-envelope"
_ENVELOPE_START = (
    f'<?xml version="1.0" encoding="UTF-8"?><soap:Envelope xmlns:soap="{_SOAP_1_1_NAMESPACE}"'
    f' xmlns:esrinfo="{RESOURCE_INFO_NAMESPACE}" xmlns:estypes="{EMI_ES_NAMESPACE_PREFIX}types"><soap:Body>'
).encode()
_ENVELOPE_END = b"</soap:Body></soap:Envelope>"
_BYTES_PER_STEP = 8192


class QualifiedName(NamedTuple):
    namespace: str
    local_name: str


class SoapFault(Exception):
    """A fault with the SOAP `code`, and with an EMI-ES fault element if there is a `detail_tag`."""

    def __init__(self, message: str, detail_tag: str = "", code: str = "Client") -> None:
        super().__init__(message)
        self._detail_tag = detail_tag
        self._code = code

    def build_response(self) -> Response:
        message = escape_xml(str(self))
        content = f"<faultcode>soap:{self._code}</faultcode><faultstring>{message}</faultstring>"
        if self._detail_tag:
            timestamp = datetime.now(UTC).isoformat(timespec="seconds")
            detail = f"<estypes:Message>{message}</estypes:Message><estypes:Timestamp>{timestamp}</estypes:Timestamp>"
            content += f"<detail><{self._detail_tag}>{detail}</{self._detail_tag}></detail>"
        body = b"".join(wrap_in_envelope([f"<soap:Fault>{content}</soap:Fault>".encode()]))
        return Response(body, XML, HTTPStatus.INTERNAL_SERVER_ERROR)


def wrap_in_envelope(body: Iterable[bytes]) -> Iterator[bytes]:
    """Yield an envelope around `body`, which may use the prefixes `soap`, `esrinfo` and `estypes`."""
    yield _ENVELOPE_START
    yield from body
    yield _ENVELOPE_END


def get_name(element: Element) -> QualifiedName:
    """Return the name of an `element` from `parse_operation`."""
    namespace, _, local_name = element.tag.rpartition("}")
    return QualifiedName(namespace, local_name)


def parse_operation(message: bytes) -> Steps[Element]:
    """Return the first child of the Body in `message`. Raise SoapFault if `message` is not a SOAP request."""
    root = yield from _parse_xml(message)
    namespace, local_name = get_name(root)
    if local_name == "Envelope" and namespace not in (_SOAP_1_1_NAMESPACE, _SOAP_1_2_NAMESPACE):
        raise SoapFault("unknown envelope namespace; expected SOAP 1.1 or 1.2", code="VersionMismatch")
    body = next((child for child in root if get_name(child) == (namespace, "Body")), None)
    if local_name != "Envelope" or body is None or len(body) == 0:
        raise SoapFault("the request is not a SOAP envelope with an operation in its Body")
    return body[0]


def _parse_xml(message: bytes) -> Steps[Element]:
    """Parse with Expat, because it can be stopped before it reads a DTD."""
    builder = TreeBuilder()
    parser = expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.StartDoctypeDeclHandler = _reject_doctype
    try:
        for offset in range(0, len(message), _BYTES_PER_STEP):
            if offset > 0:
                yield
            parser.Parse(message[offset : offset + _BYTES_PER_STEP])
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise SoapFault(f"the request is not XML: {error}") from None
    return builder.close()


def _reject_doctype(*_: object) -> None:
    raise SoapFault("a SOAP message may not have a DTD")
