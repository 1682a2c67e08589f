"""A CA may certify only the subjects that its signing policy file lists."""

import logging

import pytest

from infosys.directory.caller import ANONYMOUS
from infosys.errors import UserError
from infosys.security.signing_policy import matches_subject_pattern, read_signing_policy
from tests.security.handshake import get_caller, run_handshake
from tests.security.pki import CertificateAuthority


def write_policy(ca, *patterns):
    quoted_patterns = " ".join(f'"{pattern}"' for pattern in patterns)
    ca.signing_policy.write_text(
        f"access_id_CA X509 '{ca.subject}'\npos_rights globus CA:sign\ncond_subjects globus '{quoted_patterns}'\n"
    )


def test_subject_outside_policy_is_anonymous_and_logged(credentials, ca, alice, caplog):
    caplog.set_level(logging.INFO)
    excluded_user = ca.issue_user("Excluded User")
    write_policy(ca, "/C=XX/*", "/dc=org/dc=example/cn=alice*")
    credentials.reload_files()
    assert get_caller(credentials, alice.create_proxy()).subject == alice.subject
    assert get_caller(credentials, excluded_user) == get_caller(credentials, excluded_user.create_proxy()) == ANONYMOUS
    assert caplog.text.count(f"{excluded_user.subject}: the signing policy of {ca.subject} excludes") == 1
    ca.signing_policy.unlink()
    credentials.reload_files()
    assert get_caller(credentials, excluded_user).subject == excluded_user.subject


def test_policy_of_root_applies_to_subordinate_ca_but_not_to_its_users(credentials, ca, tmp_path):
    subordinate_ca = CertificateAuthority(tmp_path / "sub", "Sub CA", parent=ca)
    user = subordinate_ca.issue_user("Bob")
    write_policy(ca, subordinate_ca.subject)
    credentials.reload_files()
    assert get_caller(credentials, user).subject == user.subject
    write_policy(ca, user.subject)
    credentials.reload_files()
    assert get_caller(credentials, user) == ANONYMOUS


def test_server_outside_policy_is_rejected(credentials, ca, host):
    def connect_to_self():
        client_tls = credentials.create_client_tls("localhost", authenticate=False)
        return run_handshake(credentials.create_server_tls(), client_tls)

    write_policy(ca, host.subject)  # the root need not list itself
    credentials.reload_files()
    assert connect_to_self().get_peer_finished()
    write_policy(ca, "/C=XX/*")
    credentials.reload_files()
    with pytest.raises(UserError, match="the signing policy of its CA excludes"):
        connect_to_self()


@pytest.mark.parametrize(
    "text",
    [
        "access_id_CA X509 '/CN=A CA'\npos_rights globus CA:sign\ncond_subjects globus '\"/O=a b/*\"  \"/O=c\"'",
        "\ufeff#\r\n\r\n access_id_CA\tX509\t'/cn=a ca' # old\r\n COND_SUBJECTS globus '\"/O=a b/*\"\t\"/O=c\"' \r\n",
        "access_id_CA X509 '/CN=A CA'\ncond_subjects globus '/O=a\\ b/*'\ncond_subjects globus /O=c\n",
    ],
)
def test_policy_syntax_variants(tmp_path, text):
    path = tmp_path / "policy"
    path.write_text(text)
    assert read_signing_policy(path) == {"/cn=a ca": ["/o=a b/*", "/o=c"]}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "policy: expected an access_id_CA line"),
        ("access_id_CA X509 '/CN=A'", "policy: expected an access_id_CA line, and a cond_subjects line"),
        ("cond_subjects globus '/O=a'", "policy:1: expected access_id_CA first"),
        ("access_id_CA X509 '/CN=A'\nneg_rights globus CA:sign", "policy:2: expected access_id_CA, pos_rights or"),
        ("access_id_CA X509 '/CN=A", "policy:1: expected one statement"),
    ],
)
def test_invalid_policy_is_rejected_with_location(tmp_path, text, expected_message):
    path = tmp_path / "policy"
    path.write_text(text)
    with pytest.raises(UserError, match=expected_message):
        read_signing_policy(path)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("/o=a/cn=b", True), ("/o=a/*", True), ("/o=*/cn=b", True), ("*", True), ("/o=a", False), ("/o=a/cn=b*", False)],
)
def test_subject_patterns(pattern, expected):
    assert matches_subject_pattern(pattern, "/o=a/cn=b") is expected
