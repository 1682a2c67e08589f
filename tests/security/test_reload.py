"""Reading credential files, and reading them again after a change."""

import shutil

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from infosys.errors import UserError
from infosys.security.credentials import Credentials
from tests.security.handshake import assert_handshake_fails, create_unverified_client, get_caller, run_handshake
from tests.security.pki import CertificateAuthority


def assert_reload_fails_once(credentials, message_pattern):
    with pytest.raises(UserError, match=message_pattern):
        credentials.reload_files()
    credentials.reload_files()


def test_context_is_reused_while_files_are_unchanged(credentials):
    context = credentials.create_server_tls().get_context()
    credentials.reload_files()
    assert credentials.create_server_tls().get_context() is context


def test_new_host_certificate_is_served_once_its_key_matches(credentials, ca, host):
    server_tls = credentials.create_server_tls()

    def get_served_certificate():
        return run_handshake(server_tls, create_unverified_client(None)).get_certificate(as_cryptography=True)

    old_certificate = host.x509
    new_host = ca.issue_host()
    shutil.copy(new_host.certificate, host.certificate)
    assert_reload_fails_once(credentials, "not the key of")
    assert get_served_certificate() == old_certificate
    shutil.copy(new_host.key, host.key)
    credentials.reload_files()
    assert get_served_certificate() == new_host.x509


def test_ca_can_be_added_and_removed(credentials, ca, tmp_path):
    other_ca = CertificateAuthority(tmp_path / "other", "Other CA")
    bob = other_ca.issue_user("Bob")
    (ca.ca_directory / other_ca.certificate.name).symlink_to(other_ca.certificate)
    credentials.reload_files()
    assert get_caller(credentials, bob).subject == bob.subject
    other_ca.certificate.unlink()
    credentials.reload_files()
    assert_handshake_fails(credentials, bob)


def test_corrupt_crl_keeps_its_revocations_and_other_files_reload(credentials, ca, alice, gridmap_path):
    ca.revoke(alice)
    credentials.reload_files()
    bob = ca.issue_user("Bob")
    ca.crl.write_text("<html>404</html>")
    gridmap_path.write_text(f'"{bob.subject}" bob\n')
    assert_reload_fails_once(credentials, r"\.r0: not a CRL")
    assert get_caller(credentials, bob).account == "bob"
    assert_handshake_fails(credentials, alice)


def test_ca_whose_crl_was_never_valid_is_rejected(credentials, ca, tmp_path):
    other_ca = CertificateAuthority(tmp_path / "other", "Other CA")
    shutil.copy(other_ca.certificate, ca.ca_directory)
    (ca.ca_directory / other_ca.crl.name).touch()
    assert_reload_fails_once(credentials, "not a CRL")
    assert_handshake_fails(credentials, other_ca.issue_user("Bob"))


def test_gridmap_is_reloaded_unless_it_is_invalid(credentials, alice, gridmap_path):
    gridmap_path.write_text(f'"{alice.subject}" alice\n')
    credentials.reload_files()
    gridmap_path.write_text(f"# users\n{alice.subject} alice\n")
    assert_reload_fails_once(credentials, "grid-mapfile:2: expected a quoted subject")
    assert get_caller(credentials, alice.create_proxy()).account == "alice"
    gridmap_path.write_text("")
    credentials.reload_files()
    assert get_caller(credentials, alice).account is None


def test_gridmap_is_not_read_while_it_is_being_written(credentials, alice, gridmap_path):
    mapping = f'"{alice.subject}" alice\n'
    gridmap_path.write_text(mapping)
    credentials.reload_files()
    with gridmap_path.open("w") as file:
        credentials.reload_files()
        assert get_caller(credentials, alice).account == "alice"
        file.write(mapping.replace("alice\n", "renamed\n"))
    credentials.reload_files()
    assert get_caller(credentials, alice).account == "renamed"


def test_error_names_unusable_file(ca, host, tmp_path):
    encrypted_key = tmp_path / "encrypted.key"
    encryption = BestAvailableEncryption(b"x")
    encrypted_key.write_bytes(host.private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption))
    expired_host = ca.issue_host(hours=-1)
    valid_arguments = {"certificate_path": host.certificate, "key_path": host.key, "ca_directory": ca.ca_directory}
    cases = [
        ({"certificate_path": host.key}, r"\.key: not a certificate"),
        ({"certificate_path": None}, "needs its certificate"),
        ({"certificate_path": expired_host.certificate, "key_path": expired_host.key}, "expired on"),
        ({"key_path": host.certificate}, r"\.pem: not a private key"),
        ({"key_path": encrypted_key}, "pass phrase"),
        ({"key_path": tmp_path}, "Is a directory"),
        ({"ca_directory": tmp_path}, "no CA certificate"),
    ]
    for name in [*valid_arguments, "voms_directory", "gridmap_path"]:
        cases.append(({name: tmp_path / "missing"}, "missing: No such file"))
    for changed_arguments, message_pattern in cases:
        with pytest.raises(UserError, match=message_pattern):
            Credentials(**valid_arguments | changed_arguments)


def test_pem_files_with_bom_and_crlf_are_read(ca, host, alice):
    for path in host.certificate, host.key, ca.certificate, ca.crl:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    credentials = Credentials(host.certificate, host.key, ca.ca_directory)
    assert get_caller(credentials, alice).subject == alice.subject
