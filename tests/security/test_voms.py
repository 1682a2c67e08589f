"""Verification of the VOMS attributes in proxies that voms-proxy-fake creates."""

import random
import time
from types import SimpleNamespace

import pytest
from cryptography import x509

from infosys.directory.caller import Caller
from infosys.errors import UserError
from infosys.security import voms
from infosys.security.peer import PeerChain, get_extension_der
from tests.security.handshake import get_caller
from tests.security.pki import VOMS_HOST, CertificateAuthority, build_extension

pytestmark = pytest.mark.peer("voms-proxy-fake")

VOMS_OID = "1.3.6.1.4.1.8005.100.100.5"
MEMBER_FQANS = ("/testvo/Role=NULL/Capability=NULL",)


@pytest.fixture
def signer(ca, credentials):
    signer = ca.issue_voms_signer("testvo")
    credentials.reload_files()
    return signer


@pytest.fixture
def member_proxy(ca, alice, signer):
    return ca.create_voms_proxy(alice, signer, "testvo")


@pytest.fixture
def assert_attributes_ignored(credentials, monkeypatch):
    """A check that a proxy keeps its subject and gets no FQAN, and that the expected reason is logged."""
    logged_reasons = []
    monkeypatch.setattr(voms, "log_rejection_once", lambda _type, _subject, reason: logged_reasons.append(reason))

    def check_proxy(proxy, expected_reason, delay_seconds=0):
        assert get_caller(credentials, proxy, delay_seconds) == Caller(proxy.subject)
        assert expected_reason in logged_reasons.pop()

    return check_proxy


@pytest.mark.parametrize("options", [[], ["-newformat"]])
def test_fqans_keep_their_order_and_survive_delegation(credentials, ca, alice, signer, options):
    fqans = ("/testvo/ops/Role=admin", "/testvo")
    proxy = ca.create_voms_proxy(alice, signer, "testvo", *fqans, options=options)
    expected = Caller(alice.subject, fqans)
    assert get_caller(credentials, proxy) == get_caller(credentials, proxy.create_proxy()) == expected


def test_only_listed_signer_is_accepted(ca, alice, signer, assert_attributes_ignored, tmp_path):
    untrusted_signer = CertificateAuthority(tmp_path / "same-name").issue_host(VOMS_HOST)
    assert_attributes_ignored(ca.create_voms_proxy(alice, alice, "testvo"), "not listed in testvo/voms.example.org.lsc")
    assert_attributes_ignored(ca.create_voms_proxy(alice, untrusted_signer, "testvo"), "issuer certificate")
    assert_attributes_ignored(ca.create_voms_proxy(alice, signer, "othervo"), "has no othervo/voms.example.org.lsc")


def test_revoked_or_expired_signer_is_ignored(credentials, ca, alice, signer, member_proxy, assert_attributes_ignored):
    proxy = ca.create_voms_proxy(alice, ca.issue_host(VOMS_HOST, hours=1), "testvo")
    assert_attributes_ignored(proxy, "certificate has expired", delay_seconds=7200)
    ca.revoke(signer)
    credentials.reload_files()
    assert_attributes_ignored(member_proxy, "revoked")


def test_attributes_of_another_holder_are_ignored(credentials, ca, alice, member_proxy, assert_attributes_ignored):
    copied_extension = build_extension(VOMS_OID, get_extension_der(member_proxy.x509, VOMS_OID))
    assert get_caller(credentials, alice.create_proxy(copied_extension)).fqans == MEMBER_FQANS
    assert_attributes_ignored(ca.issue_user("Bob").create_proxy(copied_extension), "the holder is not")
    assert_attributes_ignored(ca.issue_user("Alice Test").create_proxy(copied_extension), "the holder is not")


def test_altered_attributes_are_ignored(alice, member_proxy, assert_attributes_ignored, monkeypatch):
    altered_der = get_extension_der(member_proxy.x509, VOMS_OID).replace(b"Role=NULL", b"Role=root")
    assert_attributes_ignored(alice.create_proxy(build_extension(VOMS_OID, altered_der)), "signature is invalid")
    assert_attributes_ignored(alice.create_proxy(build_extension(VOMS_OID, b"\x04\x01x")), "malformed")
    monkeypatch.setattr(voms, "MAX_EXTENSION_BYTES", len(altered_der) - 1)
    assert_attributes_ignored(member_proxy, "more than")


def test_validity_vo_and_critical_extensions_are_checked(ca, alice, signer, member_proxy, assert_attributes_ignored):
    assert_attributes_ignored(member_proxy, "expired", delay_seconds=7 * 3600)
    assert_attributes_ignored(member_proxy, "not valid yet", delay_seconds=-3600)
    assert_attributes_ignored(ca.create_voms_proxy(alice, signer, "testvo", "/testvo2/Role=admin"), "outside that VO")
    proxy = ca.create_voms_proxy(alice, signer, "testvo", options=["-acextension", "1.3.6.1.4.1.99.1/true:x"])
    assert_attributes_ignored(proxy, "critical extension")


def test_lsc_file_is_reloaded(credentials, ca, signer, member_proxy, assert_attributes_ignored):
    lsc_path = ca.voms_directory / "testvo" / f"{VOMS_HOST}.lsc"
    lsc_path.write_text(f"\ufeff/CN=old\r\n/CN=CA\r\n------ NEXT CHAIN ------\r\n\r\n{signer.subject} \r\n{ca.subject}")
    credentials.reload_files()
    lsc_path.write_text(signer.subject)
    with pytest.raises(UserError, match="its issuer on the next"):
        credentials.reload_files()
    assert get_caller(credentials, member_proxy).fqans == MEMBER_FQANS
    lsc_path.write_text(f"{signer.subject}\n/CN=Another CA\n")
    credentials.reload_files()
    assert_attributes_ignored(member_proxy, "is not listed in")
    lsc_path.unlink()
    credentials.reload_files()
    assert_attributes_ignored(member_proxy, "has no testvo")


@pytest.mark.filterwarnings("ignore")
def test_corrupted_attributes_give_original_fqans_or_none(credentials, alice, member_proxy):
    rng = random.Random(1)
    original_der = get_extension_der(member_proxy.x509, VOMS_OID)
    user_certificate = alice.x509
    for _ in range(600):
        corrupted_der = bytearray(original_der)
        offset = rng.randrange(rng.choice([40, 500, len(original_der)]))
        replacement = rng.choice([rng.randbytes(1), b"\0", b"\x80", b"\x88"])
        corrupted_der[offset : offset + rng.choice([1, 1, 1, 9])] = replacement
        extension_value = build_extension(VOMS_OID, bytes(corrupted_der))
        proxy = SimpleNamespace(extensions=[x509.Extension(x509.ObjectIdentifier(VOMS_OID), False, extension_value)])
        peer = PeerChain([proxy], user_certificate, [])
        assert credentials._voms_verifier.get_verified_fqans(peer, time.time()) in [(), MEMBER_FQANS]
