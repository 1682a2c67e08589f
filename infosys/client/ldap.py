"""A blocking LDAP client. Commands use it because it loads much faster than Twisted."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from infosys.client.tls import Credential, create_tls_context
from infosys.errors import UserError, escape_unprintable
from infosys.ldap import messages
from infosys.ldap.ber import BerError
from infosys.ldap.client import FINAL_RESPONSE_TAGS, ClientCodec
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.framing import Control, Message
from infosys.ldap.messages import LdapResult, Scope, SearchRequest
from infosys.ldap.result import LdapError
from infosys.ldap.url import Url

if TYPE_CHECKING:
    import ssl

DEFAULT_FILTER = "(objectclass=*)"
_RECEIVE_BYTES = 1 << 18
# The kernel detects a dead peer after 30 s: 10 s idle, then 4 probes at intervals of 5 s.
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


class ServerUnreachableError(UserError):
    """The server is down, timed out, failed certificate verification, or does not speak the protocol."""


class TlsUnavailableError(ServerUnreachableError):
    """The server rejected StartTLS."""


class SearchEntry(NamedTuple):
    """One entry of a search result, decoded as text."""

    dn: str
    attributes: dict[str, list[str]]


class LdapConnection:
    """A connection that carries one request at a time.

    `timeout` limits the seconds spent waiting for the responses to each request. None is no limit.
    """

    def __init__(self, url: Url, timeout: float | None) -> None:
        self.url = url._replace(base="")
        self._timeout = timeout
        self._codec = ClientCodec()
        with self._translate_errors():
            self._socket = socket.create_connection((url.host, url.port), timeout)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            for name, value in _KEEPALIVE_OPTIONS.items():
                if hasattr(socket, name):
                    self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def disable_timeout(self) -> None:
        """Wait for responses without a limit, as a persistent search needs. TCP keepalive detects a dead peer."""
        self._timeout = None

    def send_request(self, operation: bytes, controls: Sequence[Control] = ()) -> Iterator[Message]:
        """Send `operation` with `controls`, and yield its responses, up to the one that holds its result."""
        # Only the time in recv() counts, so a slow consumer, such as a pager, cannot cause a timeout.
        waited_seconds = 0.0
        with self._translate_errors():
            self._socket.settimeout(self._timeout)
            self._socket.sendall(self._codec.encode_request(operation, controls))
            while True:
                start_time = time.monotonic()
                data = self._receive_bytes(waited_seconds)
                waited_seconds += time.monotonic() - start_time
                for response in self._codec.decode_responses(data):
                    if response.message_id == self._codec.last_message_id:
                        yield response
                        if response.tag in FINAL_RESPONSE_TAGS:
                            return

    def execute(self, operation: bytes) -> None:
        """Send an `operation` that returns only a result. Raises LdapError unless the result is success."""
        for response in self.send_request(operation):
            if response.tag in FINAL_RESPONSE_TAGS:
                decode_result(response.content).raise_for_code()

    def search_encoded(self, request: SearchRequest) -> Iterator[bytes]:
        """Yield the encoded entries that `request` finds. Raises LdapError after the last if the search failed."""
        for response in self.send_request(request.encode()):
            if response.tag == messages.SEARCH_ENTRY:
                yield response.content
            elif response.tag in FINAL_RESPONSE_TAGS:
                decode_result(response.content).raise_for_code()

    def search(self, request: SearchRequest) -> Iterator[SearchEntry]:
        """Yield the entries that `request` finds. Raises LdapError after the last if the search failed."""
        return map(decode_entry, self.search_encoded(request))

    def start_tls(self, context: ssl.SSLContext) -> None:
        """Do the TLS handshake with `context`. For an ldap:// URL, send StartTLS first."""
        if not self.url.tls:
            try:
                self.execute(messages.encode_extended_request(messages.START_TLS))
            except LdapError as error:
                raise TlsUnavailableError(f"{self.url} does not offer TLS ({error})") from None
            self._codec.discard_buffered_input()
        with self._translate_errors():
            self._socket = context.wrap_socket(self._socket, server_hostname=self.url.host)

    def close(self) -> None:
        """Send an unbind request if that does not block, and close the socket."""
        with self._socket, suppress(OSError):
            self._socket.setblocking(False)
            self._socket.send(self._codec.encode_request(messages.UNBIND_REQUEST))

    def _receive_bytes(self, waited_seconds: float) -> bytes:
        if self._timeout is not None:
            if waited_seconds >= self._timeout:
                raise TimeoutError
            self._socket.settimeout(self._timeout - waited_seconds)
        data = self._socket.recv(_RECEIVE_BYTES)
        if not data:
            raise ServerUnreachableError(f"{self.url}: the server closed the connection before the end of its response")
        return data

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except LdapError as error:
            raise LdapError(error.code, escape_unprintable(error.message)) from None
        except TimeoutError:
            if self._timeout is None:
                raise ServerUnreachableError(f"{self.url}: the connection timed out") from None
            raise ServerUnreachableError(f"{self.url}: no response within {self._timeout:g} s") from None
        except UnicodeError:
            raise ServerUnreachableError(f"{self.url.host!r} is not a host name") from None
        except OSError as error:
            verification_error = getattr(error, "verify_message", None)
            if verification_error:
                message = f"{self.url}: its certificate is not trusted: {verification_error}"
                raise ServerUnreachableError(message) from None
            raise ServerUnreachableError(f"{self.url}: {error.strerror or error}") from None


@contextmanager
def connect(
    url: Url, *, start_tls: bool = False, timeout: float | None = 30, bind: bytes | None = None
) -> Iterator[LdapConnection]:
    """Yield a bound connection to `url`.

    With `start_tls` or an ldaps:// URL, the connection has verified TLS or fails; it never falls back to clear text.
    `bind` is an encoded bind request. Without it, a TLS connection authenticates with the credential that the
    environment names, and any other is anonymous. `timeout` is in seconds, for each request.
    """
    credential = None
    tls_context = None
    if start_tls or url.tls:
        if bind is None:
            credential = Credential.from_environment()
        tls_context = create_tls_context(credential)
    if bind is None:
        bind = messages.encode_sasl_bind() if credential else messages.encode_simple_bind()
    connection = LdapConnection(url, timeout)
    try:
        if tls_context:
            connection.start_tls(tls_context)
        connection.execute(bind)
        yield connection
    except BerError as error:
        raise ServerUnreachableError(f"{connection.url} sent a malformed response: {error}") from None
    finally:
        connection.close()


def build_search_request(
    base: str, filter_text: str = DEFAULT_FILTER, attributes: Sequence[str] = (), scope: str = "sub"
) -> SearchRequest:
    """Return a request for `attributes` (none means all) of the entries in `scope` of `base` that match `filter_text`.

    `scope` is base, one, sub or children. Raises UserError for another scope or a malformed filter.
    """
    if scope.upper() not in Scope.__members__:
        raise UserError(f"invalid scope {scope!r}; expected base, one, sub or children")
    return SearchRequest(
        base.encode(errors="surrogateescape"),
        Scope[scope.upper()],
        encode_filter(filter_text),
        messages.encode_attribute_list(attributes),
    )


def decode_result(content: bytes) -> LdapResult:
    """Decode the `content` of a final response. The server's message is escaped for a terminal."""
    result = LdapResult.decode(content)
    return result._replace(message=escape_unprintable(result.message))


def decode_entry(content: bytes) -> SearchEntry:
    """Decode the `content` of a search result entry."""
    dn, encoded_attributes = messages.split_entry(content)
    attributes: dict[str, list[str]] = {}
    for name, values in map(messages.decode_attribute, encoded_attributes):
        attributes.setdefault(decode_text(name), []).extend(map(decode_text, values))
    return SearchEntry(decode_text(dn), attributes)


def decode_text(value: bytes) -> str:
    """Decode `value` as UTF-8, with a backslash escape for each invalid byte."""
    return value.decode(errors="backslashreplace")
