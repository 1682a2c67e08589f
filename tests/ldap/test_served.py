"""A real node on real sockets, with third-party clients and files."""

import base64
import re
import socket

import ldap3
import pytest

from infosys.ldap import messages
from infosys.ldap.messages import Scope
from infosys.ldap.schema_parser import load_schema
from tests.ldap.fake_transport import encode_abandon, encode_search, make_queues_ldif
from tests.ldap.socket_client import SocketClient
from tests.support.files import write_file
from tests.support.processes import find_free_port, run_command, start_node

QUEUE_COUNT = 300
LARGE_ATTRIBUTE = b"description: " + b"x" * 100_000
NET_LDAP_SCRIPT = r"""
use Net::LDAP; use Net::LDAP::Control::Paged; use Net::LDAP::Control::Sort;
my $ldap = Net::LDAP->new($ARGV[0], onerror => "die") or die;
$ldap->bind;
print $ldap->root_dse->supported_control("1.2.840.113556.1.4.319"), "\n";
print $ldap->schema->attribute("gluecestatefreecpus")->{equality}, "\n";
my $page = Net::LDAP::Control::Paged->new(size => 2);
my $sort = Net::LDAP::Control::Sort->new(order => "-GlueCEStateFreeCPUs");
do {
    my $result = $ldap->search(base => "o=grid", filter => "(GlueCEStateFreeCPUs<=2)", control => [$page, $sort]);
    print join(",", map { $_->get_value("GlueCEUniqueID") } $result->entries), "\n";
    $page->cookie(($result->control("1.2.840.113556.1.4.319"))[0]->cookie);
} while ($page->cookie);
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A node with 30 MB of entries, which is more than the socket buffers hold."""
    ldif = make_queues_ldif(QUEUE_COUNT).replace(b"\n\n", b"\n" + LARGE_ATTRIBUTE + b"\n\n")
    with start_node("--ldif", write_file(tmp_path_factory.mktemp("served") / "queues.ldif", ldif)) as node:
        yield node


def test_ldap3_reads_schema_and_converts_values(node):
    server = ldap3.Server(node.url, get_info=ldap3.ALL)
    with ldap3.Connection(server, raise_exceptions=True) as connection:
        assert (server.info.naming_contexts[0], server.info.vendor_name) == ("o=grid", "infosys")
        assert server.schema.is_valid()
        assert "GLUE2Entity" in server.schema.object_classes["GLUE2Domain"].superior
        responses = connection.extend.standard.paged_search(
            "o=grid", "(objectClass=GlueCE)", attributes=["GlueCEStateFreeCPUs", "+"], paged_size=70
        )
        entries = [response["attributes"] for response in responses]
        assert sorted(entry["GlueCEStateFreeCPUs"] for entry in entries) == list(range(QUEUE_COUNT))
        assert entries[0]["hasSubordinates"] is False
        assert entries[0]["modifyTimestamp"].year > 2000
        assert connection.compare("o=grid", "o", "GRID")
        assert connection.extend.standard.who_am_i() is None


@pytest.mark.peer("perl", "/usr/share/perl5/Net/LDAP.pm")
def test_net_ldap_reads_schema_pages_and_sorts(node):
    process = run_command("perl", "-e", NET_LDAP_SCRIPT, node.url)
    assert (process.stdout.split(), process.stderr) == (["1", "integerMatch", "q2,q1", "q0"], "")


@pytest.mark.peer("ldapsearch")
@pytest.mark.parametrize(
    ("options", "expected_count", "expected_status"),
    [
        ("-P2", QUEUE_COUNT + 1, 0),
        ("-z5", 5, 4),
        ("-E!pr=90/noprompt -MM", QUEUE_COUNT + 1, 0),
        ("-Esss=nosuch", QUEUE_COUNT + 1, 0),
        ("-E!sss=nosuch", 0, 12),
    ],
)
def test_ldapsearch(node, options, expected_count, expected_status):
    process = run_command("ldapsearch", "-xLLL", "-H", node.url, "-b", "o=grid", *options.split(), "1.1")
    assert (process.stdout.count("dn: "), process.returncode) == (expected_count, expected_status)


def test_client_that_does_not_read_blocks_nobody_and_loses_nothing(node):
    with SocketClient(node.port) as slow_client, SocketClient(node.port) as other_client:
        slow_client.send(encode_search())
        assert len(other_client.get_entries(encode_search())) == QUEUE_COUNT + 1
        entries, _ = slow_client.read_response()
        assert len(entries) == QUEUE_COUNT + 1


def test_abandon_stops_search_in_progress(node):
    with SocketClient(node.port) as client:
        client.send(encode_search())
        next(client.replies)
        client.send(encode_abandon(1), message_id=2)
        client.send(messages.encode_extended_request(messages.WHO_AM_I), message_id=3)
        entries, final_reply = client.read_response()
        assert final_reply.message_id == 3
        assert len(entries) < QUEUE_COUNT


def test_http_request_gets_notice_of_disconnection(node):
    with SocketClient(node.port) as client:
        client.socket.sendall(b"GET / HTTP/1.1\r\n")
        assert [reply.message_id for reply in client.replies] == [0]


def test_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    path = write_file(tmp_path / "queues.ldif", make_queues_ldif(1))
    port = find_free_port()
    with start_node("--ldif", path, "--listen", f"[::1]:{port}", port=port):
        for host in "::1", "127.0.0.1":
            with SocketClient(port, host) as client:
                assert len(client.get_entries(encode_search())) == 2


def parse_ldif_independently(path):
    """Return the lowercase names and the values in the first record of each DN, without the product's parser."""
    values_by_dn = {}
    record_values = None
    for line in path.read_text().replace("\n ", "").splitlines():
        match = re.fullmatch(r"(?P<name>[\w-]+):(?P<base64>:?)(?P<value>.*)", line)
        if not match:
            continue
        value = base64.b64decode(match["value"]).decode() if match["base64"] else match["value"].strip()
        if match["name"] == "dn":
            record_values = []
            values_by_dn.setdefault(value, record_values)
        elif record_values is not None and match["name"] not in ("version", "changetype", "search", "result"):
            record_values.append((match["name"].lower(), value))
    return values_by_dn


def test_real_files_are_served_without_loss(samples):
    paths = [*sorted(samples.glob("ldif/*.ldif")), *sorted(samples.glob("mds2/gr[ai]*.ldif"))]
    expected = {dn: values for path in reversed(paths) for dn, values in parse_ldif_independently(path).items()}
    assert len(expected) > 100
    lost_values = []
    with start_node(*(f"--ldif={path}" for path in paths)) as node, SocketClient(node.port) as client:
        for dn, expected_values in expected.items():
            entries = client.get_entries(encode_search(dn, scope=Scope.BASE))
            assert entries, dn
            attributes = entries[0].attributes
            served = {(name.lower(), value.lower()) for name, values in attributes.items() for value in values}
            lost_values += [(name, value) for name, value in expected_values if (name, value.lower()) not in served]
    operational_names = {attribute.name.lower() for attribute in load_schema().attributes if attribute.is_operational}
    second_value_of_single_valued_attribute = ("glue2endpointinterfaceversion", "2.0.0")
    lost_user_values = [(name, value) for name, value in lost_values if name not in operational_names]
    assert lost_user_values == [second_value_of_single_valued_attribute]
