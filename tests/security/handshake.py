"""Real TLS handshakes between two of Twisted's TLS protocols, over in-memory transports."""

import time

import pytest
from OpenSSL import SSL
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure

from infosys.security.tls import ClientTls


class RecordingProtocol(Protocol):
    close_reason = None

    def connectionLost(self, reason):
        self.close_reason = self.close_reason or reason


def create_tls_protocol(connection_creator, is_client):
    factory = TLSMemoryBIOFactory(connection_creator, is_client, Factory.forProtocol(RecordingProtocol), Clock())
    protocol = factory.buildProtocol(None)
    protocol.makeConnection(StringTransport())
    return protocol


def run_handshake(server_tls, client_tls):
    """Return the server's SSL.Connection, or raise the error of the first side that closes."""
    client = create_tls_protocol(client_tls, is_client=True)
    server = create_tls_protocol(server_tls, is_client=False)
    for sender, receiver in [(client, server), (server, client)] * 2:
        application_protocol = receiver.wrappedProtocol
        data = sender.transport.value()
        sender.transport.clear()
        if data:
            receiver.dataReceived(data)
        if receiver.transport.disconnecting:
            receiver.connectionLost(Failure(ConnectionError()))
            application_protocol.close_reason.raiseException()
    return server.getHandle()


def create_unverified_client(identity, max_version=SSL.TLS1_3_VERSION):
    """Return a client that presents `identity`, even if it is invalid, and accepts any server."""
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_max_proto_version(max_version)
    if identity:
        context.use_certificate_chain_file(str(identity.certificate))
        context.use_privatekey_file(str(identity.key))
    client_tls = ClientTls("localhost", lambda: context)
    client_tls.clientConnectionForTLS = lambda _protocol: SSL.Connection(context)
    return client_tls


def connect_as(credentials, identity, max_version=SSL.TLS1_3_VERSION):
    """Return the connection of a server with `credentials` to a client that presents `identity`."""
    return run_handshake(credentials.create_server_tls(), create_unverified_client(identity, max_version))


def identify_peer(credentials, connection, delay_seconds=0):
    return credentials.identify_caller(connection, local=False, now=time.time() + delay_seconds)


def get_caller(credentials, identity, delay_seconds=0):
    """Return the caller that a server with `credentials` sees, `delay_seconds` after `identity` connects."""
    return identify_peer(credentials, connect_as(credentials, identity), delay_seconds)


def assert_handshake_fails(credentials, identity):
    with pytest.raises(SSL.Error, match="certificate verify failed"):
        connect_as(credentials, identity)
