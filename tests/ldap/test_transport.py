"""The socket transport and its poller, on real socket pairs and a fake reactor."""

import socket

import pytest
from twisted.internet.error import ConnectionAborted, ConnectionDone, ConnectionLost
from twisted.internet.interfaces import IHalfCloseableProtocol
from twisted.internet.protocol import Protocol
from twisted.internet.testing import MemoryReactorClock
from zope.interface import implementer

from infosys.runtime.scheduler import FairScheduler
from infosys.server.poller import SocketPoller
from infosys.server.transport import SocketTransport

LARGE_DATA = bytes(range(256)) * 8192


class RecordingProtocol(Protocol):
    def __init__(self):
        self.received = b""
        self.close_reasons = []
        self.is_paused = False

    def connectionMade(self):
        self.transport.registerProducer(self, True)

    def dataReceived(self, data):
        if data == b"raise":
            raise RuntimeError("a bug in the protocol")
        self.received += data

    def connectionLost(self, reason):
        self.close_reasons.append(reason.type)

    def pauseProducing(self):
        self.is_paused = True

    def resumeProducing(self):
        self.is_paused = False

    def stopProducing(self):
        pass


@implementer(IHalfCloseableProtocol)
class HalfCloseableProtocol(RecordingProtocol):
    def readConnectionLost(self):
        self.transport.write(LARGE_DATA)
        self.transport.loseConnection()

    def writeConnectionLost(self):
        pass


class Connection:
    """A `protocol` on a transport, and the `client` socket at the other end."""

    def __init__(self, reactor, poller, protocol):
        self.client, server_socket = socket.socketpair()
        self.client.settimeout(10)
        self.protocol = protocol
        self.released_hosts = []
        self.transport = SocketTransport(poller, server_socket, ("192.0.2.1", 1), protocol, self.released_hosts.append)
        protocol.makeConnection(self.transport)
        self._reactor = reactor
        self._poller = poller

    def run_iteration(self):
        self._reactor.advance(0)
        self._poller.doRead()

    def read_to_end(self):
        chunks = []
        while True:
            self.run_iteration()
            chunks.append(self.client.recv(1 << 16))
            if not chunks[-1]:
                return b"".join(chunks)


@pytest.fixture
def connect():
    reactor = MemoryReactorClock()
    poller = SocketPoller(reactor, FairScheduler(reactor))
    connections = []

    def create_connection(protocol_class=RecordingProtocol):
        connections.append(Connection(reactor, poller, protocol_class()))
        return connections[-1]

    yield create_connection
    for connection in connections:
        connection.client.close()
        connection.run_iteration()


def test_output_is_sent_in_order_before_close(connect):
    connection = connect()
    for data in b"first", LARGE_DATA, b"", b"last":
        connection.transport.write(data)
    assert connection.protocol.is_paused
    connection.transport.loseConnection()
    assert connection.read_to_end() == b"first" + LARGE_DATA + b"last"
    assert not connection.protocol.is_paused
    assert connection.protocol.close_reasons == [ConnectionDone]
    assert connection.released_hosts == ["192.0.2.1"]


def test_paused_input_is_delivered_after_resume(connect):
    connection = connect()
    connection.transport.pauseProducing()
    connection.client.sendall(b"request")
    connection.run_iteration()
    assert connection.protocol.received == b""
    connection.transport.resumeProducing()
    connection.run_iteration()
    assert connection.protocol.received == b"request"


def test_half_closeable_protocol_can_reply_after_end_of_input(connect):
    connection = connect(HalfCloseableProtocol)
    connection.client.shutdown(socket.SHUT_WR)
    assert connection.read_to_end() == LARGE_DATA


@pytest.mark.parametrize("is_input_paused", [False, True])
def test_client_that_closes_with_unread_output_is_released(connect, is_input_paused):
    connection = connect()
    connection.transport.write(LARGE_DATA)
    if is_input_paused:
        connection.transport.pauseProducing()
    connection.client.close()
    connection.run_iteration()
    assert connection.protocol.close_reasons == [ConnectionLost]
    assert connection.released_hosts == ["192.0.2.1"]


def test_abort_discards_output_and_reports_once_after_returning(connect):
    connection = connect()
    connection.transport.write(LARGE_DATA)
    connection.transport.abortConnection()
    assert connection.protocol.close_reasons == []
    assert len(connection.read_to_end()) < len(LARGE_DATA)
    connection.transport.write(b"late")
    connection.transport.abortConnection()
    connection.run_iteration()
    assert connection.protocol.close_reasons == [ConnectionAborted]


def test_exception_in_protocol_closes_only_its_connection(connect, caplog):
    failing_connection = connect()
    other_connection = connect()
    failing_connection.client.sendall(b"raise")
    other_connection.client.sendall(b"request")
    other_connection.run_iteration()
    assert failing_connection.protocol.close_reasons == [RuntimeError]
    assert "a bug in the protocol" in caplog.text
    assert (other_connection.protocol.received, other_connection.protocol.close_reasons) == (b"request", [])
