"""The limits that need real sockets or processes. Those of one LDAP connection are tested in tests/ldap."""

import resource
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from infosys.ldap import framing, messages
from infosys.server.listener import ConnectionLimiter
from tests.access.support import connect_ldap, get_visible_names, request_https, run_tls_node
from tests.http.support import send_request
from tests.ldap.fake_transport import FakeLdapNode, encode_search, make_queues_ldif
from tests.support.files import write_config, write_file
from tests.support.ldif import LOCAL_SUFFIX, build_record
from tests.support.processes import run_infosys, wait_for_value, wait_until

DATA = {"data": build_record("cn=x,o=grid")}
PARTIAL_TLS_HELLO = b"\x16\x03\x01\x02\x00\x01"


def open_socket(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def wait_for_close(client_socket):
    """Raise TimeoutError unless the server closes the connection."""
    with suppress(ConnectionError):
        while client_socket.recv(1 << 16):
            pass


def count_accepted_connections(process):
    return sum(connection.status == psutil.CONN_ESTABLISHED for connection in process.net_connections())


def accepts_searches(node):
    with suppress(ConnectionError, StopIteration):
        return get_visible_names(node) == {"x"}
    return False


def test_connection_limit_is_shared_by_all_ports_and_released_on_close(tmp_path, ca, host):
    with run_tls_node(tmp_path, ca, host, DATA, limits={"connections": 8, "handshake_seconds": 600}) as node:
        ports = [node.port, node.ldaps_port, node.http_port, node.https_port]
        process = psutil.Process(node.process.pid)
        with ExitStack() as open_sockets:
            for port in ports * 2:
                open_sockets.enter_context(open_socket(port))
            wait_for_value(lambda: count_accepted_connections(process), 8)
            for port in ports:
                with open_socket(port) as client_socket:
                    wait_for_close(client_socket)
        wait_until(lambda: accepts_searches(node))
        wait_until(lambda: b"infosys_open_connections 1.0" in send_request(node, "/metrics").body)
        assert node.log.count("over limits.connections") == 1


def test_incomplete_handshake_and_idle_connection_time_out(tmp_path, ca, host):
    limits = {"handshake_seconds": 0.5, "idle_seconds": 1}
    start_tls = framing.encode_message(1, messages.encode_extended_request(messages.START_TLS))
    with run_tls_node(tmp_path, ca, host, DATA, limits=limits) as node, ExitStack() as open_sockets:
        client_sockets = []
        for port, data in [
            (node.port, start_tls),
            (node.ldaps_port, PARTIAL_TLS_HELLO),
            *((port, b"") for port in (node.port, node.ldaps_port, node.http_port, node.https_port)),
        ]:
            client_sockets.append(open_sockets.enter_context(open_socket(port)))
            client_sockets[-1].sendall(data)
        for client_socket in client_sockets:
            wait_for_close(client_socket)
        assert "over limits.handshake_seconds" in node.log


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["192.0.2.1"] * 3 + ["192.0.2.2"], [True, True, False, True]),
        (["2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8:0:1::1"], [True, True, False, True]),
        (["127.0.0.1"] * 3, [True] * 3),
    ],
)
def test_connections_are_limited_for_each_address(hosts, expected):
    limiter = ConnectionLimiter(FakeLdapNode(connections_per_address=2).context)
    assert [limiter.try_acquire(host) for host in hosts] == expected
    limiter.release(hosts[0])
    assert limiter.try_acquire(hosts[2])


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_node_survives_running_out_of_descriptors(tmp_path, ca, host, alice):
    provider_output = write_file(tmp_path / "output.ldif", build_record(f"cn=p,{LOCAL_SUFFIX}", "Mds"))
    gris = {"host_providers": False, "providers": [{"command": ["cat", provider_output], "cachetime": 0}]}
    search = encode_search(filter_text="(cn=*)")
    with (
        run_tls_node(tmp_path, ca, host, DATA, gris=gris, state=tmp_path / "state") as node,
        connect_ldap(node) as client,
    ):
        assert len(client.get_entries(search)) == 2
        process = psutil.Process(node.process.pid)
        soft_limit, hard_limit = process.rlimit(resource.RLIMIT_NOFILE)
        process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 5, hard_limit))
        with ExitStack() as open_sockets:
            client_sockets = [open_sockets.enter_context(open_socket(node.port)) for _ in range(40)]
            wait_for_close(client_sockets[-1])
            entries, final_reply = client.send_request(search)
            assert (len(entries), final_reply.result.code) == (2, 0)
        process.rlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
        write_file(provider_output, build_record(f"cn=q,{LOCAL_SUFFIX}", "Mds"))
        wait_until(lambda: client.get_entries(encode_search(filter_text="(cn=q)")))
        assert get_visible_names(node, alice) == {"x", "q"}
        status, _ = request_https(node, None, "/health")
        assert status == 200


def test_size_of_file_and_provider_output_is_limited(tmp_path):
    path = write_file(tmp_path / "large.ldif", make_queues_ldif(100))
    gris = {"host_providers": False, "providers": [{"command": ["cat", path]}]}
    config = write_config(tmp_path / "node.yaml", ldif=[path], gris=gris, limits={"source_bytes": 1000})
    process = run_infosys("check", "-c", config)
    assert "larger than 1000 bytes" in process.stdout + process.stderr
    assert "printed more than 1000 bytes" in process.stdout + process.stderr


def test_size_of_pull_is_limited(tmp_path, ca, host):
    with run_tls_node(tmp_path, ca, host, {"data": make_queues_ldif(100)}) as site:
        url_list = write_file(tmp_path / "urls", f"site {site.url}/o=grid\n")
        config = write_config(tmp_path / "top.yaml", top={"urls": [url_list]}, limits={"pull_bytes": 1000})
        process = run_infosys("check", "-c", config)
    assert process.returncode == 1
    assert "limits.pull_bytes" in process.stdout + process.stderr
