"""The node's asynchronous LDAP client, for pulls and registrations."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.endpoints import connectProtocol
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure

from infosys.errors import UserError
from infosys.ldap import messages
from infosys.ldap.ber import BerError
from infosys.ldap.client import FINAL_RESPONSE_TAGS, ClientCodec
from infosys.ldap.controls import RELAYING
from infosys.ldap.framing import Control
from infosys.ldap.messages import LdapResult
from infosys.ldap.result import LdapError
from infosys.ldap.sync_consumer import decode_reference
from infosys.ldap.url import Url
from infosys.sources.feeds.connections import build_tcp_endpoint, build_timeout_error
from infosys.sources.spec import SourceContext, SourceError, SourceErrorCode

# Enough for the responses to StartTLS, a bind and an add.
_INITIAL_BYTE_LIMIT = 1 << 20

# Called with the tag, the content and the encoded controls of each response to one request.
type ResponseHandler = Callable[[int, bytes, bytes], None]


@dataclass(frozen=True)
class RemoteServer:
    url: Url
    bindmethod: str = "ANONYM-ONLY"
    address: str = ""  # the IP address to connect to; by default the URL's host is resolved


@dataclass
class Response:
    """All that a server sent for one request."""

    result: LdapResult = messages.SUCCESS
    entries: list[bytes] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    encoded_controls: bytes = b""  # of the final message


class LdapConnection(Protocol):
    transport: Any

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._codec = ClientCodec()
        self._handlers: dict[int, ResponseHandler] = {}
        self._waiter: Deferred[None] | None = None
        self._error: SourceError | None = None
        self._byte_limit = _INITIAL_BYTE_LIMIT
        self._byte_count = 0

    def start_tls(self, connection_creator: object) -> None:
        """Start the TLS handshake with `connection_creator`, an IOpenSSLClientConnectionCreator."""
        self._codec.discard_buffered_input()
        self.transport.startTLS(connection_creator)

    def reset_byte_limit(self, max_bytes: int) -> None:
        """Abort the connection if more than `max_bytes` arrive before the next call."""
        self._byte_limit = max_bytes
        self._byte_count = 0

    @contextmanager
    def limit_time(self, timeout_seconds: float) -> Iterator[None]:
        """Abort the connection if the block takes longer than `timeout_seconds`."""
        timeout_call = self._reactor.callLater(
            timeout_seconds, self.abort_with_error, build_timeout_error(timeout_seconds)
        )
        try:
            yield
        finally:
            if timeout_call.active():
                timeout_call.cancel()

    def send_request(self, operation: bytes, handler: ResponseHandler, controls: Sequence[Control] = ()) -> None:
        """Send the encoded `operation` with `controls`, and pass each response to `handler`."""
        data = self._codec.encode_request(operation, controls)
        self._handlers[self._codec.last_message_id] = handler
        self.transport.write(data)

    async def execute_request(self, operation: bytes, controls: Sequence[Control] = ()) -> Response:
        """Send the encoded `operation` with `controls`, and wait for its result."""
        response = Response()

        def collect_response(tag: int, content: bytes, encoded_controls: bytes) -> None:
            if tag == messages.SEARCH_ENTRY:
                response.entries.append(content)
            elif tag == messages.SEARCH_REFERENCE:
                response.references += decode_reference(content)
            elif tag in FINAL_RESPONSE_TAGS:
                response.result = LdapResult.decode(content)
                response.encoded_controls = encoded_controls

        self.send_request(operation, collect_response, controls)
        message_id = self._codec.last_message_id
        await self.wait_until(lambda: message_id not in self._handlers)
        return response

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for responses, or a call of `wake_waiter`, to make `condition` true. Raises SourceError on failure."""
        while not condition():
            if self._error:
                raise self._error
            self._waiter = Deferred()
            await self._waiter

    def wake_waiter(self) -> None:
        """Make `wait_until` evaluate its condition again."""
        if self._waiter and not self._waiter.called:
            self._waiter.callback(None)

    def abort_with_error(self, error: SourceError) -> None:
        """Drop the connection, and make `wait_until` raise `error` unless an earlier one is recorded."""
        self._error = self._error or error
        self.transport.abortConnection()
        self.wake_waiter()

    def close(self) -> None:
        if self._error or self._handlers:
            self.transport.abortConnection()
        else:
            self.transport.write(self._codec.encode_request(messages.UNBIND_REQUEST))
            self.transport.loseConnection()

    def connectionMade(self) -> None:
        self.transport.setTcpNoDelay(True)

    def dataReceived(self, data: bytes) -> None:
        self._byte_count += len(data)
        if self._byte_count > self._byte_limit:
            cause = "the response exceeds limits.pull_bytes (limits.source_bytes on a replica)"
            self.abort_with_error(
                SourceError(cause, f"{self._byte_limit} bytes", code=SourceErrorCode.OUTPUT_TOO_LARGE)
            )
            return
        try:
            for message_id, tag, content, encoded_controls in self._codec.decode_responses(data):
                handler = self._handlers.get(message_id)
                if handler:
                    handler(tag, content, encoded_controls)
                    if tag in FINAL_RESPONSE_TAGS:
                        del self._handlers[message_id]
        except (BerError, LdapError) as error:
            self.abort_with_error(_build_malformed_error(error))
        else:
            self.wake_waiter()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        # Certificate verification closes the connection with a UserError.
        if isinstance(reason.value, UserError):
            error = SourceError("TLS failed", reason.getErrorMessage(), code=SourceErrorCode.TLS_FAILED)
        else:
            error = SourceError("connection lost", reason.getErrorMessage(), code=SourceErrorCode.CONNECTION_LOST)
        self._error = self._error or error
        self.wake_waiter()


@asynccontextmanager
async def connect(
    context: SourceContext, server: RemoteServer, timeout_seconds: float
) -> AsyncIterator[LdapConnection]:
    """Yield a bound connection to `server`. Connecting and binding may each take `timeout_seconds`.

    Raises SourceError. Where TLS is required, there is no fallback to clear text.
    """
    endpoint = build_tcp_endpoint(context.reactor, server.address or server.url.host, server.url.port, timeout_seconds)
    connection = LdapConnection(context.reactor)
    try:
        await connectProtocol(endpoint, connection)
    except ConnectingCancelledError:
        raise CancelledError from None
    except (ConnectError, DNSLookupError, ValueError) as error:
        raise SourceError("cannot connect", str(error).rstrip("."), code=SourceErrorCode.CONNECTION_FAILED) from None
    try:
        with connection.limit_time(timeout_seconds):
            await _bind_connection(context, server, connection)
        yield connection
    except BerError as error:
        raise _build_malformed_error(error) from None
    finally:
        connection.close()


def describe_result(result: LdapResult) -> str:
    """Return the code and the message of a failed `result` as text."""
    return str(LdapError(result.code, result.message))


def _build_malformed_error(error: Exception) -> SourceError:
    return SourceError("the response is not valid LDAP", str(error), code=SourceErrorCode.MALFORMED_RESPONSE)


async def _bind_connection(context: SourceContext, server: RemoteServer, connection: LdapConnection) -> None:
    """AUTHC-FIRST binds anonymously if the server offers no TLS or rejects our credential."""
    requires_authentication = server.bindmethod == "AUTHC-ONLY"
    authenticates = requires_authentication or (server.bindmethod == "AUTHC-FIRST" and bool(context.credentials))
    if authenticates and not server.url.tls:
        result = (await connection.execute_request(messages.encode_extended_request(messages.START_TLS))).result
        if result.code and requires_authentication:
            raise SourceError("the server offers no TLS", result.message, code=SourceErrorCode.TLS_FAILED)
        authenticates = not result.code
    if authenticates or server.url.tls:
        connection.start_tls(_build_tls_creator(context, server.url.host, authenticates))
    if authenticates:
        result = (await connection.execute_request(messages.encode_sasl_bind(), [Control(RELAYING)])).result
        if not result.code:
            return
        if requires_authentication:
            cause = "the server rejected our credential"
            raise SourceError(cause, describe_result(result), code=SourceErrorCode.CREDENTIAL_REJECTED)
    result = (await connection.execute_request(messages.encode_simple_bind(), [Control(RELAYING)])).result
    if result.code:
        raise SourceError("the server rejected the bind", describe_result(result), code=SourceErrorCode.BIND_FAILED)


def _build_tls_creator(context: SourceContext, host: str, authenticates: bool) -> object:
    from infosys.security.tls import create_web_client_tls  # OpenSSL is loaded only by a node that uses TLS

    try:
        if context.credentials:
            return context.credentials.create_client_tls(host, authenticates)
        if authenticates:
            raise UserError("bindmethod AUTHC-ONLY needs a tls section in the configuration")
        return create_web_client_tls(host)
    except UserError as error:
        raise SourceError("TLS failed", str(error), code=SourceErrorCode.TLS_FAILED) from None
