"""The scheduling of TLS handshakes on the server's transport."""

import pytest
from OpenSSL import SSL
from twisted.internet.protocol import Protocol
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from infosys.runtime.scheduler import FairScheduler
from infosys.server.tls_transport import wrap_with_tls
from tests.security.handshake import create_unverified_client


@pytest.fixture
def client_hello():
    client = create_unverified_client(None).clientConnectionForTLS(None)
    client.set_connect_state()
    with pytest.raises(SSL.WantReadError):
        client.do_handshake()
    return client.bio_read(1 << 16)


@pytest.mark.parametrize("is_closed_meanwhile", [False, True])
def test_handshake_waits_for_slice_under_overload(credentials, client_hello, is_closed_meanwhile):
    clock = Clock()
    scheduler = FairScheduler(clock)
    scheduler.is_iteration_overdue = lambda: True
    transport = StringTransport(lenient=True)
    tls_layer = wrap_with_tls(Protocol(), credentials.create_server_tls(), clock, scheduler)
    tls_layer.makeConnection(transport)
    tls_layer.dataReceived(client_hello)
    assert (transport.value(), transport.producerState) == (b"", "paused")
    if is_closed_meanwhile:
        transport.loseConnection()
    clock.advance(0)
    assert (transport.value() == b"") is is_closed_meanwhile
    assert (transport.producerState == "paused") is is_closed_meanwhile
