"""Requests to a node's HTTP port. Over HTTPS they present the user's grid credential."""

import http.client
from collections.abc import Mapping
from contextlib import closing
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec

from infosys.client.ldap import ServerUnreachableError
from infosys.client.tls import Credential, create_tls_context
from infosys.errors import UserError, escape_unprintable

DEFAULT_NODE_URL = "http://127.0.0.1:8135"
# A first SQL query on ten times today's grid takes half a minute.
TIMEOUT_SECONDS = 300
# A node that is starting, or a proxy in front of a node that is down, answers with one of these.
_UNAVAILABLE_STATUSES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class _ErrorBody(msgspec.Struct):
    error: str


class NodeResponse(NamedTuple):
    """A node's response to one request."""

    node_url: str
    status: int
    etag: str | None
    body: bytes

    def decode_json[T](self, body_type: type[T]) -> T:
        """Return the body as `body_type`. Raises UserError with the node's message unless the status is 200."""
        try:
            if self.status == HTTPStatus.OK:
                return msgspec.json.decode(self.body, type=body_type)
            lines = msgspec.json.decode(self.body, type=_ErrorBody).error.split("\n")
            message = "\n".join(map(escape_unprintable, lines))
        except msgspec.DecodeError, UnicodeError:
            message = f"{self.node_url} is not an infosys node: it responded with status {self.status}"
        if self.status in _UNAVAILABLE_STATUSES:
            raise ServerUnreachableError(message)
        raise UserError(message)


def is_http_url(url: str) -> bool:
    """Return whether `url` has the scheme http or https."""
    return url.lower().startswith(("http://", "https://"))


def send_request(
    node_url: str,
    path: str,
    *,
    parameters: Mapping[str, object] | None = None,
    body: bytes | None = None,
    etag: str | None = None,
) -> NodeResponse:
    """GET `path` with the query `parameters`, or POST `body` to it. With `etag`, the request is conditional.

    `path` is appended to the path of `node_url`, which a proxy in front of the node may need. A parameter whose value
    is None is omitted.
    """
    query = urlencode(
        {name: value for name, value in (parameters or {}).items() if value is not None}, errors="replace"
    )
    headers = {"If-None-Match": etag} if etag else {}
    try:
        target = urlsplit(node_url).path.rstrip("/").removesuffix(path) + path
        if query:
            target += f"?{query}"
        with closing(_create_connection(node_url)) as connection:
            connection.request("GET" if body is None else "POST", target, body, headers)
            response = connection.getresponse()
            return NodeResponse(node_url, response.status, response.getheader("ETag"), response.read())
    except http.client.RemoteDisconnected:
        raise ServerUnreachableError(f"{node_url}: the server closed the connection without a response") from None
    except http.client.BadStatusLine:
        raise ServerUnreachableError(f"{node_url}: the response is not HTTP; for an LDAP port, use ldap://") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or escape_unprintable(str(error))
        raise ServerUnreachableError(f"{node_url}: {cause}") from None


def _create_connection(node_url: str) -> http.client.HTTPConnection:
    url = urlsplit(node_url)
    host = url.hostname or ""
    if url.scheme == "https":
        tls_context = create_tls_context(Credential.from_environment())
        return http.client.HTTPSConnection(host, url.port, timeout=TIMEOUT_SECONDS, context=tls_context)
    return http.client.HTTPConnection(host, url.port, timeout=TIMEOUT_SECONDS)
