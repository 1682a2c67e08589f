"""How a server identifies clients from their certificates, proxies and CRLs."""

import shutil
import time

import pytest
from OpenSSL import SSL

from infosys.directory.caller import ANONYMOUS, Caller
from infosys.security.peer import get_peer_hosts
from tests.security.handshake import (
    assert_handshake_fails,
    connect_as,
    create_unverified_client,
    get_caller,
    identify_peer,
)
from tests.security.pki import INDEPENDENT_POLICY, CertificateAuthority, build_alternative_names

ALICE = Caller("/DC=org/DC=example/CN=Alice Test")
TLS_RECORD_HEADER_BYTES = 5


def test_client_without_certificate_is_anonymous(credentials):
    connection = connect_as(credentials, None)
    assert credentials.identify_caller(connection, local=True, now=time.time()) == Caller(local=True)


@pytest.mark.parametrize("version", [SSL.TLS1_2_VERSION, SSL.TLS1_3_VERSION])
def test_certificate_and_its_proxies_identify_the_user(credentials, alice, version):
    for identity in alice, alice.create_proxy(), alice.create_proxy().create_proxy():
        assert identify_peer(credentials, connect_as(credentials, identity, version)) == ALICE


@pytest.mark.peer("grid-proxy-init")
@pytest.mark.parametrize(("options", "expected"), [([], ALICE), (["-limited"], ALICE), (["-independent"], ANONYMOUS)])
def test_globus_proxy_types(credentials, ca, alice, options, expected):
    assert get_caller(credentials, ca.create_grid_proxy(alice, *options)) == expected


@pytest.mark.peer("grid-proxy-init")
def test_legacy_proxy_and_exceeded_path_length_are_rejected(credentials, ca, alice):
    assert_handshake_fails(credentials, ca.create_grid_proxy(alice, "-old"))
    assert_handshake_fails(credentials, ca.create_grid_proxy(alice, "-path-length", 1).create_proxy().create_proxy())


def test_independent_proxy_anywhere_in_chain_is_anonymous(credentials, alice):
    assert get_caller(credentials, alice.create_proxy(policy=INDEPENDENT_POLICY).create_proxy()) == ANONYMOUS
    assert get_caller(credentials, alice.create_proxy().create_proxy(policy=INDEPENDENT_POLICY)) == ANONYMOUS


def test_expired_certificate_or_proxy_is_rejected(credentials, ca, alice):
    assert_handshake_fails(credentials, alice.create_proxy(hours=-1))
    assert_handshake_fails(credentials, ca.issue_user("Bob", hours=-1).create_proxy())


def test_untrusted_ca_is_rejected_even_with_name_of_trusted_ca(credentials, tmp_path):
    other_ca = CertificateAuthority(tmp_path / "other", "Other CA")
    assert_handshake_fails(credentials, other_ca.issue_user("Alice Test").create_proxy())
    same_name_ca = CertificateAuthority(tmp_path / "same-name")
    assert_handshake_fails(credentials, same_name_ca.issue_user("Alice Test"))


def test_revocation_applies_to_proxies_and_open_connections(credentials, ca, alice):
    connection = connect_as(credentials, alice.create_proxy())
    ca.revoke(alice)
    credentials.reload_files()
    assert_handshake_fails(credentials, alice)
    assert_handshake_fails(credentials, alice.create_proxy())
    assert identify_peer(credentials, connection) == ANONYMOUS
    assert get_caller(credentials, ca.issue_user("Bob")).subject == "/DC=org/DC=example/CN=Bob"


@pytest.mark.parametrize("subordinate_has_crl", [True, False])
def test_revoking_subordinate_ca_revokes_its_users(credentials, ca, tmp_path, subordinate_has_crl):
    subordinate_ca = CertificateAuthority(tmp_path / "sub", "Sub CA", parent=ca)
    if not subordinate_has_crl:
        subordinate_ca.crl.unlink()
    credentials.reload_files()
    user = subordinate_ca.issue_user("Alice Test")
    connection = connect_as(credentials, user)
    assert identify_peer(credentials, connection) == ALICE
    ca.revoke(subordinate_ca.identity)
    credentials.reload_files()
    assert_handshake_fails(credentials, user)
    assert identify_peer(credentials, connection) == ANONYMOUS


def test_caller_is_anonymous_after_proxy_expires(credentials, alice):
    assert get_caller(credentials, alice.create_proxy(hours=1), delay_seconds=3500) == ALICE
    assert get_caller(credentials, alice.create_proxy(hours=1), delay_seconds=3700) == ANONYMOUS


def test_ca_without_crl_is_accepted_with_warning(credentials, ca, alice):
    assert credentials.get_crl_warnings(time.time()) == []
    ca.crl.unlink()
    credentials.reload_files()
    assert get_caller(credentials, alice.create_proxy()) == ALICE
    assert_handshake_fails(credentials, alice.create_proxy(hours=-1))
    assert "CN=Test CA has no CRL" in credentials.get_crl_warnings(time.time())[0]


def test_ca_with_expired_crl_is_rejected(credentials, ca, alice):
    ca.write_crl(hours=-1)
    credentials.reload_files()
    assert_handshake_fails(credentials, alice)
    assert get_caller(credentials, None) == ANONYMOUS
    assert "CN=Test CA has no current CRL" in credentials.get_crl_warnings(time.time())[0]


@pytest.mark.parametrize("signer_name", ["Test CA", "Other CA"])
def test_crl_with_wrong_signer_does_not_count_as_missing_crl(credentials, ca, alice, tmp_path, signer_name):
    shutil.copy(CertificateAuthority(tmp_path / "other", signer_name).crl, ca.crl)
    credentials.reload_files()
    assert_handshake_fails(credentials, alice)


def test_caller_is_anonymous_until_it_proves_possession_of_key(credentials, alice):
    client = create_unverified_client(alice, SSL.TLS1_2_VERSION).clientConnectionForTLS(None)
    server = credentials.create_server_tls().serverConnectionForTLS(None)
    client.set_connect_state()
    server.set_accept_state()
    for sender, receiver in (client, server), (server, client), (client, server):
        with pytest.raises(SSL.WantReadError):
            sender.do_handshake()
        records = sender.bio_read(1 << 16)
        if sender is client and client.get_peer_certificate():
            certificate_record_bytes = TLS_RECORD_HEADER_BYTES + int.from_bytes(records[3:5])
            records = records[:certificate_record_bytes]
        receiver.bio_write(records)
    with pytest.raises(SSL.WantReadError):
        server.do_handshake()
    assert server.get_verified_chain()
    assert identify_peer(credentials, server) == ANONYMOUS


def test_peer_hosts_come_only_from_certificate_that_ca_signed(credentials, ca, alice):
    def get_hosts(identity):
        return get_peer_hosts(connect_as(credentials, identity))

    gris = ca.issue_host("GRIS.example.org", "192.0.2.1")
    assert get_hosts(gris) == get_hosts(gris.create_proxy()) == {"gris.example.org", "192.0.2.1"}
    assert get_hosts(ca.issue_user("host/old.example.org")) == {"old.example.org"}
    assert get_hosts(ca.issue_user("a.example.org", build_alternative_names("b.example.org"))) == {"b.example.org"}
    assert get_hosts(None) == get_hosts(alice) == get_hosts(gris.create_proxy(policy=INDEPENDENT_POLICY)) == set()
    assert_handshake_fails(credentials, alice.create_proxy(build_alternative_names("gris.example.org")))
