"""The HTTP client that fetches GOCDB's site list and the documents of ARC and storage services."""

import ipaddress
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from twisted.internet import defer
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import wrapClientTLS
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web.client import Agent, ResponseDone
from twisted.web.http import PotentialDataLoss
from twisted.web.http_headers import Headers
from twisted.web.iweb import IAgentEndpointFactory
from zope.interface import implementer

from infosys.config.settings import GRID_SECURITY
from infosys.config.url_list import validate_http_url
from infosys.errors import UserError
from infosys.sources.feeds.connections import ResponseCache, build_tcp_endpoint, build_timeout_error
from infosys.sources.spec import SourceContext, SourceError, SourceErrorCode

# A dCache server redirects once, to a pool. Browsers stop at 20.
MAX_REDIRECTS = 5
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_NOT_MODIFIED = 304
# Each validator of a response, and the request header that sends it back (RFC 9110 section 13).
_CONDITIONAL_HEADERS = {b"ETag": b"If-None-Match", b"Last-Modified": b"If-Modified-Since"}

# Returns the IOpenSSLClientConnectionCreator that verifies a host name. Raises UserError.
type TlsPolicy = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class DocumentRequest:
    url: str
    accept: str  # the media type
    timeout_seconds: float  # for all redirects and the complete body
    max_bytes: int
    cafile: Path | None = None  # with `capath`, replaces the default CAs
    capath: Path | None = None


class _Response(NamedTuple):
    status: int
    headers: Headers
    body: bytes


async def fetch_document(context: SourceContext, request: DocumentRequest, cache: ResponseCache) -> bytes:
    """Return the body for `request`, from `cache` if the server says that it is unchanged. Raises SourceError."""
    fetching: Any = Deferred.fromCoroutine(_Fetch(context, request, cache).follow_redirects())
    try:
        body: bytes = await fetching.addTimeout(request.timeout_seconds, context.reactor)
    except defer.TimeoutError:
        raise build_timeout_error(request.timeout_seconds) from None
    return body


def is_internal_address(address: str) -> bool:
    """Return whether the IP `address` reaches only this host or its link, where services often trust any caller."""
    parsed = ipaddress.ip_address(address)
    return parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified


def resolve_redirect(url: str, location: str) -> str:
    """Return the URL to which a response from `url` redirects with `location`. Raises SourceError if it is unsafe."""
    try:
        next_url = urljoin(url, location).partition("#")[0]
        validate_http_url(next_url)
    except (UserError, ValueError) as error:
        raise _build_fetch_error(f"invalid redirect: {error}") from None
    if urlsplit(url).scheme == "https" and urlsplit(next_url).scheme != "https":
        raise _build_fetch_error(f"the redirect to {next_url} leaves HTTPS")
    return next_url


def _build_fetch_error(detail: str) -> SourceError:
    return SourceError("the document could not be fetched", detail, code=SourceErrorCode.FETCH_FAILED)


def _get_tls_policies(context: SourceContext, request: DocumentRequest) -> list[TlsPolicy]:
    """Return the policies to try in order. Grid hosts have certificates from either a grid CA or a public one."""
    from infosys.security.tls import create_web_client_tls  # OpenSSL is loaded only by a node that uses TLS

    if request.cafile or request.capath:
        return [partial(create_web_client_tls, cafile=request.cafile, capath=request.capath)]
    if context.credentials:
        return [partial(context.credentials.create_client_tls, authenticate=True), create_web_client_tls]
    grid_ca_directory = Path(os.environ.get("X509_CERT_DIR") or GRID_SECURITY / "certificates")
    if os.path.isdir(grid_ca_directory):
        return [partial(create_web_client_tls, capath=grid_ca_directory), create_web_client_tls]
    return [create_web_client_tls]


@implementer(IAgentEndpointFactory, IStreamClientEndpoint)
class _Fetch:
    """One fetch. It is also the Agent's endpoint, so that it can check the address of each connection."""

    def __init__(self, context: SourceContext, request: DocumentRequest, cache: ResponseCache) -> None:
        self._context = context
        self._request = request
        self._cache = cache
        self._tls_creator: Any = None
        self._endpoint: Any = None
        self._allows_internal: bool | None = None  # decided by the first connection

    async def follow_redirects(self) -> bytes:
        url = self._request.url
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._send_with_each_policy(url)
            if response.status == 200:
                self._store_response(response)
                return response.body
            if response.status == _NOT_MODIFIED and self._cache.conditional_headers:
                return zlib.decompress(self._cache.compressed_body)
            locations = response.headers.getRawHeaders(b"Location")
            if response.status not in _REDIRECT_STATUSES or not locations:
                raise _build_fetch_error(f"HTTP status {response.status} from {url}")
            url = resolve_redirect(url, locations[0].decode("latin-1"))
        raise _build_fetch_error(f"more than {MAX_REDIRECTS} redirects")

    def endpointForURI(self, uri: Any) -> Any:
        host = uri.host.decode()
        endpoint = build_tcp_endpoint(self._context.reactor, host, uri.port, self._request.timeout_seconds)
        self._endpoint = wrapClientTLS(self._tls_creator, endpoint) if self._tls_creator else endpoint
        return self

    def connect(self, protocolFactory: Any) -> Any:
        return self._endpoint.connect(protocolFactory).addCallback(self._check_peer_address)

    def _check_peer_address(self, protocol: Any) -> Any:
        address = protocol.transport.getPeer().host
        if self._allows_internal is None:
            self._allows_internal = is_internal_address(address)
        elif is_internal_address(address) and not self._allows_internal:
            protocol.transport.abortConnection()
            raise _build_fetch_error(f"a remote server redirects to the internal address {address}")
        return protocol

    def _store_response(self, response: _Response) -> None:
        headers = {}
        for response_name, request_name in _CONDITIONAL_HEADERS.items():
            values = response.headers.getRawHeaders(response_name)
            if values:
                headers[request_name] = list(values[:1])
        self._cache.conditional_headers = headers
        self._cache.compressed_body = zlib.compress(response.body, 1) if headers else b""

    async def _send_with_each_policy(self, url: str) -> _Response:
        parts = urlsplit(url)
        if parts.scheme == "http":
            self._tls_creator = None
            return await self._send_request(url)
        errors = []
        for policy in _get_tls_policies(self._context, self._request):
            try:
                self._tls_creator = policy(parts.hostname or "")
                return await self._send_request(url)
            except SourceError:
                raise
            except UserError as error:
                errors.append(str(error))
        raise SourceError("TLS failed", "; ".join(dict.fromkeys(errors)), code=SourceErrorCode.TLS_FAILED)

    async def _send_request(self, url: str) -> _Response:
        """Raises SourceError, or another UserError if the server's certificate is rejected."""
        agent: Any = Agent.usingEndpointFactory(self._context.reactor, self)
        headers = {b"Accept": [self._request.accept.encode()], b"User-Agent": [b"infosys"]}
        try:
            response = await agent.request(b"GET", url.encode(), Headers(headers | self._cache.conditional_headers))
        except Exception as error:  # the errors of Agent have no common base class
            raise _translate_agent_error(error) from None
        reader = _BodyReader(self._request.max_bytes)
        response.deliverBody(reader)
        return _Response(response.code, response.headers, await reader.body)


def _translate_agent_error(error: Exception) -> Exception:
    reasons = getattr(error, "reasons", None)
    cause = reasons[0].value if reasons else error
    if isinstance(cause, CancelledError | ConnectingCancelledError):
        return CancelledError()
    if isinstance(cause, UserError):
        return cause
    if isinstance(cause, ConnectError | DNSLookupError):
        return SourceError("cannot connect", str(cause).rstrip("."), code=SourceErrorCode.CONNECTION_FAILED)
    return _build_fetch_error(str(cause)[:300])


class _BodyReader(Protocol):
    transport: Any

    def __init__(self, max_bytes: int) -> None:
        self.body = Deferred[bytes](self._cancel_transfer)
        self._buffer = bytearray()
        self._max_bytes = max_bytes

    def dataReceived(self, data: bytes) -> None:
        if self.body.called:
            return
        self._buffer += data
        if len(self._buffer) > self._max_bytes:
            cause = f"the document is larger than {self._max_bytes} bytes"
            self.body.errback(SourceError(cause, code=SourceErrorCode.OUTPUT_TOO_LARGE))
            self.transport.stopProducing()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self.body.called:
            return
        if isinstance(reason.value, ResponseDone | PotentialDataLoss):
            self.body.callback(bytes(self._buffer))
        else:
            detail = "the document is incomplete"
            self.body.errback(SourceError("connection lost", detail, code=SourceErrorCode.CONNECTION_LOST))

    def _cancel_transfer(self, body: Deferred[bytes]) -> None:
        body.errback(CancelledError())
        self.transport.stopProducing()
