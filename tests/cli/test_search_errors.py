"""The search commands with unusual operands and certificates."""

import os
import socket

import pytest

from infosys.client.ldap import connect
from infosys.ldap.url import Url
from tests.access.support import run_tls_node
from tests.ldap.fake_transport import encode_search, make_queues_ldif
from tests.security.pki import CertificateAuthority
from tests.support.ldif import build_record
from tests.support.processes import run_infosys, start_node


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def plain_node(tmp_path_factory):
    """A node without TLS."""
    file = tmp_path_factory.mktemp("plain") / "grid.ldif"
    file.write_bytes(make_queues_ldif(3) + build_record("cn=x,o=grid").encode())
    with start_node("--ldif", file) as server:
        yield server


def test_malformed_filter_without_equals_sign_is_not_an_attribute(plain_node):
    result = run_infosys("search", "-H", f"{plain_node.url}/o=grid", "-LLL", "(GlueCEStateFreeCPUs>1)")
    assert (result.returncode, result.stdout) == (1, "")


def test_conflicting_bind_options_are_rejected(plain_node, ca):
    environment = os.environ | ca.get_environment(ca.issue_user("Alice"))
    result = run_infosys("search", "-H", f"{plain_node.url}/o=grid", "-LLL", "-x", "-Y", "EXTERNAL", env=environment)
    assert (result.stdout, "only one of them" in result.stderr) == ("", True)


def test_host_certificate_in_globus_form_is_trusted(tmp_path, ca, monkeypatch):
    create_connection = socket.create_connection
    with run_tls_node(
        tmp_path, ca, ca.issue_user("host/gris.example.org"), {"data": build_record("o=grid").encode()}
    ) as node:
        monkeypatch.setenv("X509_CERT_DIR", str(ca.ca_directory))
        monkeypatch.setattr(
            socket, "create_connection", lambda _, timeout: create_connection(("127.0.0.1", node.port), timeout)
        )
        with connect(Url("gris.example.org", node.port), start_tls=True) as connection:
            assert len(list(connection.send_request(encode_search()))) == 2


@pytest.mark.parametrize("operands", [("commonName",), ("-A", "cn")])
def test_table_does_not_mark_present_attribute_as_absent(plain_node, operands):
    table = run_infosys("search", "-H", f"{plain_node.url}/cn=x,o=grid", "--table", *operands).stdout
    assert table.splitlines()[1].split()[0] != "-"


def test_unquoted_star_in_yaml_gets_a_hint(tmp_path):
    (tmp_path / "node.yaml").write_text("access:\n  - by: [* read]\n")
    assert "quot" in run_infosys("check", "-c", tmp_path / "node.yaml").stderr.rpartition("node.yaml")[2]
