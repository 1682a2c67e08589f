"""Real clients with valid and invalid credentials, against a real node."""

import re
import ssl
from contextlib import suppress

import pytest

from infosys.ldap import framing, messages
from tests.access.support import (
    connect_ldap,
    create_ssl_context,
    get_visible_names,
    request_https,
    run_tls_node,
    search_common_names,
)
from tests.ldap.fake_transport import encode_search
from tests.ldap.socket_client import SocketClient
from tests.security.pki import VOMS_HOST, CertificateAuthority
from tests.support.files import write_file
from tests.support.ldif import build_glue2_entity, build_record
from tests.support.processes import BIN, run_command, run_infosys, start_node, wait_until

pytestmark = pytest.mark.peer("grid-proxy-init", "voms-proxy-fake")

# For each name there is a computing service that only these callers may read.
READERS = {"anyone": "*", "users": "users", "mapped": "mapped", "vo": "vo=ops", "role": "fqan=/ops/Role=admin"}
ADMIN_FQAN = "/ops/Role=admin/Capability=NULL"
EXPECTED_SERVICES = {
    "certificate": {"anyone", "users"},
    "proxy": {"anyone", "users", "mapped"},
    "VOMS": {"anyone", "users", "vo"},
    "VOMS role": {"anyone", "users", "vo", "role"},
    "untrusted signer": {"anyone", "users"},
}
INVALID_CREDENTIALS = ["independent", "expired", "revoked", "untrusted CA"]


def build_computing_service(name):
    """Return GLUE 2 records with the attributes that arcinfo needs to list the service."""
    service_id = f"for-{name}"
    service = build_glue2_entity("Service ComputingService", service_id, EntityName=service_id, ServiceType="t")
    return service + build_glue2_entity(
        "Endpoint ComputingEndpoint",
        f"{name}-endpoint",
        service.dn,
        EndpointURL=f"https://127.0.0.1/{service_id}",
        EndpointInterfaceName="org.nordugrid.arcrest",
        EndpointHealthState="ok",
    )


@pytest.fixture(scope="module")
def identities(tmp_path_factory, ca, alice):
    signer = ca.issue_voms_signer("ops")
    bob = ca.issue_user("Bob")
    untrusted_ca = CertificateAuthority(tmp_path_factory.mktemp("other"), "Other")
    revoked_user = ca.issue_user("Revoked")
    ca.revoke(revoked_user)
    return {
        "certificate": bob,
        "proxy": ca.create_grid_proxy(alice),
        "VOMS": ca.create_voms_proxy(bob, signer, "ops"),
        "VOMS role": ca.create_voms_proxy(bob, signer, "ops", ADMIN_FQAN),
        "untrusted signer": ca.create_voms_proxy(bob, untrusted_ca.issue_host(VOMS_HOST), "ops", ADMIN_FQAN),
        "independent": ca.create_grid_proxy(alice, "-independent"),
        "expired": alice.create_proxy(hours=-1),
        "revoked": revoked_user.create_proxy(),
        "untrusted CA": untrusted_ca.issue_user("Alice").create_proxy(),
    }


@pytest.fixture(scope="module")
def node(tmp_path_factory, ca, host, alice, identities):
    """It depends on `identities`, so that it starts with their CRL and their VOMS server."""
    directory = tmp_path_factory.mktemp("authentication")
    gridmap = write_file(directory / "gridmap", f'"{alice.subject}" alice\n')
    access = [{"subtree": f"GLUE2ServiceID=for-{name},o=glue", "by": [f"{who} read"]} for name, who in READERS.items()]
    access += [{"subtree": "cn=closed,o=grid", "by": ["users read"]}, {"by": ["* read"]}]
    data = {
        "glue": "".join(map(build_computing_service, READERS)),
        "grid": build_record("cn=open,o=grid") + build_record("cn=closed,o=grid"),
    }
    with run_tls_node(directory, ca, host, data, gridmap, access=access) as node:
        yield node


def build_client_command(client_name, node, identity):
    sasl_options = ["-Y", "EXTERNAL", "-b", "o=glue"]
    curl_options = ["--cacert", node.ca.certificate, "--cert", identity.certificate, "--key", identity.key]
    search_url = f"https://127.0.0.1:{node.https_port}/api/search?base=o=glue"
    commands = {
        "StartTLS": ["ldapsearch", "-H", node.url, "-ZZ", *sasl_options],
        "ldaps": ["ldapsearch", "-H", f"ldaps://127.0.0.1:{node.ldaps_port}", *sasl_options],
        "grid-info-search": [BIN / "grid-info-search", "-H", node.url, "-b", "o=glue"],
        "curl": ["curl", "-sS", "--noproxy", "*", *curl_options, search_url],
        "arcinfo": ["arcinfo", "-l", "-I", "org.nordugrid.arcrest", "-c", f"https://localhost:{node.https_port}/arex"],
    }
    return commands[client_name]


@pytest.mark.peer("ldapsearch", "curl", "arcinfo")
@pytest.mark.parametrize("client_name", ["StartTLS", "ldaps", "grid-info-search", "curl", "arcinfo"])
@pytest.mark.parametrize("credential_name", [*EXPECTED_SERVICES, *INVALID_CREDENTIALS])
def test_credential_grants_exactly_its_rights(identities, node, tmp_path, client_name, credential_name):
    identity = identities[credential_name]
    environment = node.ca.get_environment(identity) | {"HOME": str(tmp_path)}
    process = run_command(*build_client_command(client_name, node, identity), env=environment)
    visible_services = set(re.findall(r"for-([a-z]+)", process.stdout))
    if credential_name in EXPECTED_SERVICES:
        assert visible_services == EXPECTED_SERVICES[credential_name], process.stderr
    else:
        assert visible_services <= {"anyone"}


def test_ldap_identity_lasts_from_sasl_bind_to_next_bind(node, alice):
    with connect_ldap(node, alice) as client:
        who_am_i_reply = client.get_final_reply(messages.encode_extended_request(messages.WHO_AM_I))
        assert f"u:{alice.subject}".encode() in who_am_i_reply.content
        for bind_request, expected_code in [
            (messages.encode_simple_bind(), 0),
            (messages.encode_simple_bind("cn=x", "wrong"), 49),
        ]:
            assert client.get_result_code(messages.encode_sasl_bind()) == 0
            assert search_common_names(client) == {"open", "closed"}
            assert client.get_result_code(bind_request) == expected_code
            assert search_common_names(client) == {"open"}


def test_sasl_external_needs_tls(node):
    with connect_ldap(node) as client:
        assert client.get_result_code(messages.encode_sasl_bind()) == 48
        assert search_common_names(client) == {"open"}


def test_clear_text_after_starttls_request_is_discarded(node, alice):
    start_tls = messages.encode_extended_request(messages.START_TLS)
    requests = {5: start_tls, 6: messages.encode_sasl_bind(), 7: encode_search()}
    with SocketClient(node.port) as client:
        client.socket.sendall(b"".join(framing.encode_message(*request) for request in requests.items()))
        _, final_reply = client.read_response()
        assert final_reply.message_id == 5
        client.socket = create_ssl_context(node.ca, alice).wrap_socket(client.socket, server_hostname="127.0.0.1")
        assert search_common_names(client) == {"open"}
        assert client.get_result_code(start_tls) == 1


def test_new_crl_applies_without_restart(node, ca, alice):
    carol = ca.issue_user("Carol")
    proxy = carol.create_proxy()
    assert get_visible_names(node, proxy) == {"open", "closed"}
    ca.revoke(carol)

    def is_rejected():
        with suppress(ssl.SSLError, ConnectionError):
            request_https(node, proxy, "/health")
            return False
        return True

    wait_until(is_rejected, 30)
    with pytest.raises((ssl.SSLError, ConnectionError, StopIteration, RuntimeError)):
        get_visible_names(node, proxy)
    assert get_visible_names(node, alice) == {"open", "closed"}


def test_grid_info_search_does_not_fall_back_to_clear_text(tmp_path, ca, alice):
    with start_node("--ldif", write_file(tmp_path / "a.ldif", build_record("cn=open,o=grid"))) as node:
        for options in ["-ZZ"], ["-Y", "EXTERNAL"]:
            command = [BIN / "grid-info-search", "-H", node.url, "-b", "o=grid", *options]
            process = run_command(*command, env=ca.get_environment(alice))
            assert process.returncode != 0
            assert process.stdout == ""
            assert "does not offer TLS" in process.stderr


def test_commands_reject_revoked_server(tmp_path):
    root_ca = CertificateAuthority(tmp_path / "root")
    ca = CertificateAuthority(tmp_path / "ca", "Issuing CA", root_ca)
    host = ca.issue_host()
    with run_tls_node(tmp_path, ca, host, {"glue": build_computing_service("anyone")}) as node:
        commands = [
            ["search", "-H", f"ldaps://127.0.0.1:{node.ldaps_port}", "-b", "o=glue"],
            ["search", "-H", node.url, "-ZZ", "-b", "o=glue"],
            ["sql", "--url", f"https://127.0.0.1:{node.https_port}", "SELECT ID FROM Service"],
        ]

        def assert_outcome(*, is_revoked):
            for command in commands:
                process = run_infosys(*command, env=ca.get_environment())
                assert ("for-anyone" not in process.stdout) is is_revoked, process.stderr
                assert ("certificate revoked" in process.stderr) is is_revoked, process.stderr

        assert_outcome(is_revoked=False)
        ca.revoke(host)
        assert_outcome(is_revoked=True)
        ca.crl.unlink()
        assert_outcome(is_revoked=False)
        root_ca.revoke(ca.identity)
        assert_outcome(is_revoked=True)
