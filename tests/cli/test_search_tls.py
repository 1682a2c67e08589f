"""TLS and SASL EXTERNAL against slapd."""

import pytest

from tests.bench.bdii import find_daemon
from tests.support.processes import (
    BIN,
    find_free_port,
    is_listening,
    run_command,
    run_in_background,
    run_infosys,
    wait_until,
)

pytestmark = pytest.mark.peer("slapd", "openssl", "/etc/ldap/schema/core.schema")

SLAPD_CONF = """include /etc/ldap/schema/core.schema
TLSCACertificateFile {0}/ca/ca.pem
TLSCertificateFile {0}/host.pem
TLSCertificateKeyFile {0}/host.key
TLSVerifyClient try
access to attrs=supportedLDAPVersion by dn.exact="cn=alice" read
access to * by * read
"""
AUTHENTICATED, ANONYMOUS = "dn:\nsupportedLDAPVersion: 3\n\n", "dn:\n\n"
SEARCH_ARGUMENTS = "-LLL", "-b", "", "-s", "base", "supportedLDAPVersion"


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    tls_directory = tmp_path_factory.mktemp("tls")
    (tls_directory / "ca").mkdir()
    signing_options = "-CA ca/ca.pem -CAkey ca/ca.key -addext basicConstraints=CA:FALSE"
    for name, extra_options in [
        ("ca/ca", ""),
        ("host", f"{signing_options} -addext subjectAltName=IP:127.0.0.1"),
        ("alice", signing_options),
    ]:
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name.split('/')[0]} -out {name}.pem -keyout {name}.key"
        run_command("openssl", *request.split(), *extra_options.split(), cwd=tls_directory, check=True)
    run_command("openssl", "rehash", tls_directory / "ca", check=True)
    (tls_directory / "both.pem").write_text(
        (tls_directory / "alice.pem").read_text() + (tls_directory / "alice.key").read_text()
    )
    return tls_directory


@pytest.fixture(scope="module")
def urls(tls_directory):
    (tls_directory / "slapd.conf").write_text(SLAPD_CONF.format(tls_directory))
    ldap_port, ldaps_port = find_free_port(), find_free_port()
    urls = {"ldap": f"ldap://127.0.0.1:{ldap_port}", "ldaps": f"ldaps://127.0.0.1:{ldaps_port}"}
    with run_in_background(
        [find_daemon("slapd"), "-d", "0", "-f", tls_directory / "slapd.conf", "-h", " ".join(urls.values())]
    ):
        wait_until(lambda: is_listening(ldap_port) and is_listening(ldaps_port))
        yield urls


@pytest.fixture(autouse=True)
def user_credential(tls_directory, monkeypatch):
    monkeypatch.setenv("X509_CERT_DIR", str(tls_directory / "ca"))
    monkeypatch.setenv("X509_USER_CERT", str(tls_directory / "alice.pem"))
    monkeypatch.setenv("X509_USER_KEY", str(tls_directory / "alice.key"))


def run_search(url, *arguments):
    return run_command(BIN / "grid-info-search", "-H", url, *arguments, *SEARCH_ARGUMENTS)


@pytest.mark.parametrize(
    ("scheme", "flags", "expected"),
    [
        ("ldap", "", AUTHENTICATED),
        ("ldaps", "-ZZ", AUTHENTICATED),
        ("ldap", "-x -ZZ", ANONYMOUS),
        ("ldaps", "-x", ANONYMOUS),
    ],
)
def test_credential_is_used_unless_disabled(urls, scheme, flags, expected):
    result = run_search(urls[scheme], *flags.split())
    assert (result.stdout, result.stderr) == (expected, "")


@pytest.mark.parametrize(
    ("flags", "expected"), [("", ANONYMOUS), ("-Z", AUTHENTICATED), ("-Y EXTERNAL", AUTHENTICATED)]
)
def test_infosys_search_authenticates_when_tls_is_requested(urls, flags, expected):
    assert run_infosys("search", "-H", urls["ldap"], *flags.split(), *SEARCH_ARGUMENTS).stdout == expected


def test_proxy_overrides_user_certificate(urls, tls_directory, monkeypatch):
    monkeypatch.setenv("X509_USER_PROXY", str(tls_directory / "both.pem"))
    monkeypatch.setenv("X509_USER_CERT", str(tls_directory / "absent"))
    assert run_search(urls["ldap"]).stdout == AUTHENTICATED


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_server_name_and_chain_are_verified(urls, scheme, monkeypatch):
    name_mismatch = run_search(urls[scheme].replace("127.0.0.1", "localhost"), "-x", "-Z")
    monkeypatch.delenv("X509_CERT_DIR")
    for result in name_mismatch, run_search(urls[scheme], "-x", "-Z"):
        assert (result.returncode, result.stdout, "certificate is not trusted" in result.stderr) == (255, "", True)
    assert "is for 127.0.0.1" in name_mismatch.stderr


@pytest.mark.parametrize(
    ("variable", "name", "message"),
    [
        ("X509_USER_PROXY", "absent", "absent: No such file or directory"),
        ("X509_USER_KEY", "host.key", "host.key: not a PEM certificate with its key"),
        ("X509_CERT_DIR", "absent", "absent, which is not a directory"),
    ],
)
def test_invalid_x509_variable_stops_the_search(urls, tls_directory, monkeypatch, variable, name, message):
    monkeypatch.setenv(variable, str(tls_directory / name))
    result = run_search(urls["ldap"])
    assert (result.returncode, result.stdout, result.stderr.endswith(f"{message}\n")) == (1, "", True)
