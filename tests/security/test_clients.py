"""How a node, as a TLS client, verifies servers and authenticates itself."""

import shutil
import sys

import pytest
from OpenSSL import SSL

from infosys.errors import UserError
from infosys.security.credentials import Credentials
from infosys.security.tls import ServerTls, create_web_client_tls
from tests.security.handshake import identify_peer, run_handshake
from tests.security.pki import CertificateAuthority
from tests.support.processes import run_command


def create_server_with(identity):
    context = SSL.Context(SSL.TLS_METHOD)
    context.use_certificate_chain_file(str(identity.certificate))
    context.use_privatekey_file(str(identity.key))
    return ServerTls(lambda: context)


def get_presented_subject(credentials, client_tls):
    return identify_peer(credentials, run_handshake(credentials.create_server_tls(), client_tls)).subject


@pytest.mark.parametrize(("name", "expected_sni"), [("LocalHost.", b"LocalHost"), ("127.0.0.1", None), ("0::1", None)])
def test_server_is_accepted_under_each_of_its_names(credentials, name, expected_sni):
    client_tls = credentials.create_client_tls(name, authenticate=False)
    connection = run_handshake(credentials.create_server_tls(), client_tls)
    assert connection.get_peer_finished()
    assert connection.get_servername() == expected_sni
    assert identify_peer(credentials, connection).subject is None


@pytest.mark.parametrize("has_crl", [True, False])
def test_invalid_server_certificate_is_rejected_with_reason(credentials, ca, host, tmp_path, has_crl):
    cases = [
        (ca.issue_host("other.example.org"), r"is for other\.example\.org"),
        (ca.issue_user("Alice"), "is for no host"),
        (ca.issue_host(hours=-1), "has expired"),
        (CertificateAuthority(tmp_path / "other", "Other CA").issue_host(), "is not from a trusted CA"),
        (host.create_proxy(), "is a proxy"),
    ]
    if has_crl:
        ca.revoke(host)
        cases.append((host, "is revoked"))
    else:
        ca.crl.unlink()
    credentials.reload_files()
    for identity, reason in cases:
        with pytest.raises(UserError, match=f"the certificate of localhost {reason}"):
            run_handshake(create_server_with(identity), credentials.create_client_tls("localhost", authenticate=False))


def test_client_presents_host_certificate(credentials, host):
    client_tls = credentials.create_client_tls("localhost", authenticate=True)
    assert get_presented_subject(credentials, client_tls) == host.subject


def test_user_proxy_takes_precedence_and_is_reloaded(credentials, ca, alice, monkeypatch):
    proxy = alice.create_proxy()
    bob = ca.issue_user("Bob")
    monkeypatch.setenv("X509_USER_PROXY", str(proxy.certificate))
    client_tls = credentials.create_client_tls("localhost", authenticate=True)
    assert get_presented_subject(credentials, client_tls) == alice.subject
    assert get_presented_subject(credentials, credentials.create_client_tls("localhost", authenticate=False)) is None
    shutil.move(bob.create_proxy().certificate, proxy.certificate)
    credentials.reload_files()
    assert get_presented_subject(credentials, client_tls) == bob.subject


def test_error_names_missing_or_expired_credential(ca, alice, monkeypatch):
    credentials = Credentials(None, None, ca.ca_directory)
    with pytest.raises(UserError, match="needs the host's certificate"):
        credentials.create_server_tls()
    for proxy_path, reason in [
        ("", "no credential"),
        (ca.directory / "missing", "No such file"),
        (alice.create_proxy(hours=-1).key, "expired"),
    ]:
        monkeypatch.setenv("X509_USER_PROXY", str(proxy_path))
        with pytest.raises(UserError, match=reason):
            credentials.create_client_tls("localhost", authenticate=True)


def test_web_client_trusts_configured_cas_or_else_system_cas(ca, host, monkeypatch):
    server_tls = create_server_with(host)
    assert run_handshake(server_tls, create_web_client_tls("localhost", cafile=ca.certificate)).get_peer_finished()
    assert run_handshake(server_tls, create_web_client_tls("localhost", capath=ca.ca_directory)).get_peer_finished()
    with pytest.raises(UserError, match=r"is for 127\.0\.0\.1"):
        run_handshake(server_tls, create_web_client_tls("goc.example.org", capath=ca.ca_directory))
    with pytest.raises(UserError, match="not from a trusted CA"):
        run_handshake(server_tls, create_web_client_tls("localhost"))
    with pytest.raises(UserError, match="not a readable file of CA"):
        create_web_client_tls("localhost", cafile=host.key)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca.certificate))
    assert run_handshake(server_tls, create_web_client_tls("localhost")).get_peer_finished()


def test_importing_package_does_not_load_openssl():
    process = run_command(sys.executable, "-c", "import infosys.security, sys; print('OpenSSL' in sys.modules)")
    assert process.stdout == "False\n"
