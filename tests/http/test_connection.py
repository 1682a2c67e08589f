"""The HTTP channel. Most tests use a fake transport and a fake clock."""

import gzip
import itertools
import socket
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from infosys.config.settings import NodeLimits, Settings
from infosys.directory.caller import Caller
from infosys.errors import UserError
from infosys.runtime.scheduler import FairScheduler
from infosys.server.http import routing
from infosys.server.http.channel import build_http_factory
from infosys.server.http.messages import Response

LIMITS = NodeLimits(http_body_bytes=100)


class UnreadTransport(StringTransport):
    """Pauses its producer, as a socket does whose peer is not reading."""

    def write(self, data):
        super().write(data)
        if self.producer and len(self.value()) > 65536:
            self.producer.pauseProducing()

    def writeSequence(self, data):
        self.write(b"".join(data))


class FakeClient:
    def __init__(self):
        self.clock = Clock()
        self.transport = UnreadTransport()
        self.rejections = []
        self.context = SimpleNamespace(
            settings=Settings(limits=LIMITS),
            reactor=self.clock,
            scheduler=FairScheduler(self.clock),
            identify_caller=lambda transport: Caller(local=True),
            record_rejection=lambda limit_name, host: self.rejections.append(limit_name),
        )
        self.connection = build_http_factory(self.context).buildProtocol(None)
        self.connection.makeConnection(self.transport)

    def send_bytes(self, data):
        """Send `data`, and return what the server writes at once."""
        self.transport.clear()
        self.connection.dataReceived(data)
        self.clock.advance(0)
        return self.transport.value()

    def send_request(self, *headers, line="GET /health HTTP/1.1"):
        return self.send_bytes("\r\n".join([line, *headers, "", ""]).encode())


@pytest.fixture
def client():
    return FakeClient()


@pytest.fixture
def set_handler(monkeypatch):
    """Replace the handler of /health with a function that returns a Response, or a Deferred of one."""

    def replace_handler(build_response):
        async def handle_request(request):
            response = build_response(request)
            return await response if isinstance(response, Deferred) else response

        for method in ("GET", "POST"):
            monkeypatch.setitem(routing.ROUTES, f"{method} /health", handle_request)

    return replace_handler


@pytest.mark.parametrize("target", ["/health", "//health/", "http://localhost:1/health", "/%68ealth?x"])
def test_request_target_is_normalized(client, target):
    assert client.send_request(line=f"GET {target} HTTP/1.1").endswith(b"\r\n\r\nup\n")


@pytest.mark.parametrize(("is_ready", "expected_status"), [(False, b"503"), (True, b"200")])
def test_ready_reports_readiness(client, is_ready, expected_status):
    client.context.ready = is_ready
    assert client.send_request(line="GET /ready HTTP/1.1").split()[1] == expected_status


def test_other_methods_and_paths(client):
    assert b"Allow: GET\r\n" in client.send_request(line="DELETE /health HTTP/1.1")
    assert client.send_request(line="GET /health/x HTTP/1.1").startswith(b"HTTP/1.1 404")
    assert client.send_request(line="HEAD /health HTTP/1.1").endswith(b"Content-Length: 3\r\n\r\n")


@pytest.mark.parametrize(
    ("headers", "is_local"),
    [
        (["Host: localhost:8135"], True),
        (["Host: [::1]:8135"], True),
        (["Host: 127.0.0.1"], True),
        (["Host: localhost.example.org"], False),
        (["Host: 127.0.0.1.example.org"], False),
        (["Host: localhost", "Host: example.org"], False),
        (["Host: localhost", "X-Forwarded-For: 127.0.0.1"], False),
        (["Host: localhost", "Forwarded: for=192.0.2.1"], False),
    ],
)
def test_headers_decide_whether_loopback_caller_is_local(client, set_handler, headers, is_local):
    set_handler(lambda request: Response(str(request.caller.local).encode()))
    assert client.send_request(*headers).endswith(str(is_local).encode())


def test_large_body_is_rejected_before_it_is_sent(client):
    response = client.send_request("Content-Length: 101", "Expect: 100-continue", line="POST /health HTTP/1.1")
    assert response.startswith(b"HTTP/1.1 413")
    assert b"Continue" not in response
    client.clock.advance(2)
    assert client.transport.disconnecting


def test_chunked_body_is_rejected_when_it_exceeds_limit(client, set_handler):
    set_handler(lambda request: Response(request.body))
    head = b"POST /health HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunk = b"32\r\n" + b"x" * 50 + b"\r\n"
    assert client.send_bytes(head + chunk * 2 + b"0\r\n\r\n").endswith(b"x" * 100)
    response = client.send_bytes(head + chunk * 3 + b"0\r\n\r\n")
    assert response.startswith(b"HTTP/1.1 413")
    assert response.count(b"HTTP/1.1") == 1


@pytest.mark.parametrize("header", ["X: " + "x" * 9000 + "\r\nY: " + "y" * 9000, "Content-Length: " + "9" * 5000])
def test_oversized_headers_are_rejected(client, header):
    assert client.send_request(header).startswith(b"HTTP/1.1 400")


def test_partial_request_does_not_restart_timeout(client):
    for byte in b"GET":
        assert not client.transport.disconnecting
        client.send_bytes(bytes([byte]))
        client.clock.advance(LIMITS.handshake_seconds / 3)
    assert client.transport.disconnecting


def test_idle_connection_is_closed(client):
    client.send_request()
    client.clock.advance(LIMITS.idle_seconds - 1)
    assert not client.transport.disconnecting
    client.clock.advance(1)
    assert client.transport.disconnecting


def test_body_is_produced_as_it_is_read_and_stalled_reader_is_disconnected(client, set_handler):
    chunk_counter = itertools.count()
    set_handler(lambda request: Response(bytes(50_000) for _ in chunk_counter))
    client.send_request()
    client.clock.advance(LIMITS.slow_reader_seconds - 1)
    client.transport.clear()
    client.connection.resumeProducing()
    client.clock.pump([0, LIMITS.slow_reader_seconds - 1])
    assert client.transport.value()
    assert not client.transport.disconnecting
    client.clock.advance(1)
    assert client.transport.disconnecting
    assert next(chunk_counter) < 10
    assert client.rejections == ["slow_reader_seconds"]


def test_work_is_cancelled_when_client_disconnects(client, set_handler):
    cancellations = []
    set_handler(lambda request: Deferred(cancellations.append))
    client.send_request()
    client.clock.advance(LIMITS.idle_seconds)
    assert not client.transport.disconnecting
    client.connection.connectionLost()
    assert cancellations
    assert not client.clock.getDelayedCalls()


@pytest.mark.parametrize("delay_seconds", [0, 1, 20])
def test_half_closed_client_gets_every_pipelined_response(client, set_handler, delay_seconds):
    pending = [Deferred(), Deferred()]
    set_handler(lambda request: pending[int(request.get_parameter("n"))])
    client.send_bytes(b"GET /health?n=0 HTTP/1.1\r\n\r\nGET /health?n=1 HTTP/1.1\r\n\r\n")
    client.connection.readConnectionLost()
    for response in pending:
        client.clock.pump([0.25] * 4 * delay_seconds)
        assert not client.transport.disconnecting
        response.callback(Response(b"<end>"))
    *responses, remainder = client.transport.value().split(b"<end>")
    assert [response.partition(b"\r\n")[0] for response in responses] == [b"HTTP/1.1 200 OK"] * 2
    assert remainder == b""
    assert client.transport.disconnecting


def test_half_close_during_request_closes_connection(client):
    client.send_bytes(b"GET /hea")
    client.connection.readConnectionLost()
    assert client.transport.disconnecting


@pytest.mark.parametrize("target", ["/health", "/api/search", "/api/sql?query=SELECT+1", "/metrics", "/"])
def test_half_closed_socket_gets_complete_response(grid_node, target):
    with socket.create_connection(("127.0.0.1", grid_node.http_port), timeout=60) as connection:
        connection.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        connection.shutdown(socket.SHUT_WR)
        response = HTTPResponse(connection)
        response.begin()
        assert response.status == 200
        assert response.read()  # raises IncompleteRead for a truncated body
        assert connection.recv(1) == b""


def test_user_error_is_sent_and_internal_error_is_only_logged(client, set_handler, caplog):
    def raise_error(request):
        raise (UserError if request.query else KeyError)("the cause")

    set_handler(raise_error)
    assert client.send_request(line="GET /health?a HTTP/1.1").endswith(b'{"error":"the cause"}')
    response = client.send_request()
    assert response.startswith(b"HTTP/1.1 500")
    assert b"the cause" not in response
    assert "the cause" in caplog.text


def test_failed_body_is_not_terminated_as_complete(client, set_handler, caplog):
    set_handler(lambda request: Response(bytes(1 // divisor - 1) for divisor in (1, 1, 1, 0)))
    assert not client.send_request().endswith(b"0\r\n\r\n")
    assert client.transport.disconnecting
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(("accepted", "is_compressed"), [("br, gzip", True), ("gzip;q=0", False), ("", False)])
def test_gzip_is_used_if_accepted(client, set_handler, accepted, is_compressed):
    set_handler(lambda request: Response(b"x" * 5000))
    response = client.send_request(f"Accept-Encoding: {accepted}", line="GET /health HTTP/1.0")
    body = response.partition(b"\r\n\r\n")[2]
    assert (gzip.decompress(body) if is_compressed else body) == b"x" * 5000
