"""Subjects in slash form, host name matching, and the grid-mapfile."""

import random

import pytest
from cryptography import x509

from infosys.errors import UserError
from infosys.security.gridmap import read_gridmap
from infosys.security.x509_names import format_slash_dn, matches_host, normalize_subject
from tests.support.processes import run_command


def format_common_names(*common_names):
    return format_slash_dn(x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name) for name in common_names]))


@pytest.mark.peer("openssl")
def test_slash_form_equals_openssl_output(ca):
    base_dn = "1.2.840.113549.1.9.1=z@example.org,2.5.4.5=7,UID=z,STREET=s,O=Grid,C=FR"
    ca.BASE_NAME = x509.Name.from_rfc4514_string(base_dn)
    user = ca.issue_user("Zoë O'Neil, PhD")
    process = run_command("openssl", "x509", "-in", user.certificate, "-noout", "-subject", "-nameopt", "compat")
    assert process.stdout == f"subject={format_slash_dn(user.x509.subject)}\n"


def test_different_names_have_different_slash_forms():
    assert format_common_names("host/ce.example.org") == "/CN=host/ce.example.org"
    rng = random.Random(1)
    tokens = ["a", "/", "+", "CN=", "/CN=", "\\", "\\x2F", "é", "\\xC3\\xA9", "\n"]
    values_by_subject = {}
    for _ in range(5000):
        values = ["".join(rng.choices(tokens, k=rng.randint(1, 3))) for _ in range(rng.randint(1, 2))]
        assert values_by_subject.setdefault(normalize_subject(format_common_names(*values)), values) == values


@pytest.mark.parametrize(
    ("host", "expected"),
    [("a.example.org", True), ("a.b.example.org", False), ("example.org", False), ("192.0.2.1", False)],
)
def test_wildcard_matches_one_label_of_dns_name(host, expected):
    assert matches_host({"*.example.org", "*.org", "*.0.2.1"}, host) is expected


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ('\ufeff# users\r\n\r\n  "/CN=A B"\tab , other \r\n"/CN=A B" later', "/CN=A B"),
        ("/cn=a ab # unquoted", "/CN=A"),
        (r'"/CN=A \"B\"" ab', '/CN=A "B"'),
        ('"/CN=A/Email=a@example.org" ab', "/CN=A/emailAddress=a@example.org"),
        ('"/CN=Zoë" ab', format_common_names("Zoë")),
        (r'"/CN=Zo\xc3\xab" ab', format_common_names("Zoë")),
        (r'"/CN=host\/ce.example.org" ab', format_common_names("host/ce.example.org")),
    ],
)
def test_gridmap_syntax_variants(gridmap_path, text, subject):
    gridmap_path.write_text(text)
    assert read_gridmap(gridmap_path) == {normalize_subject(subject): "ab"}


def test_random_gridmap_is_parsed_or_rejected_with_line_number(gridmap_path):
    rng = random.Random(1)
    tokens = [b'"', b"/CN=a", b" ", b"b", b"\\", b",", b"\n", b"\xff"]
    outcomes = set()
    for _ in range(1000):
        gridmap_path.write_bytes(b"".join(rng.choices(tokens, k=5)))
        try:
            outcomes.add("parsed" if read_gridmap(gridmap_path) else "empty")
        except UserError as error:
            assert str(error).removeprefix(f"{gridmap_path}:")[0].isdigit()
            outcomes.add("rejected")
    assert outcomes >= {"parsed", "rejected"}
