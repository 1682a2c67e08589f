"""Back-pressure, scheduling and timeouts of sessions, on a fake clock and a fake transport."""

import pytest

from infosys.ldap import controls, messages
from infosys.ldap.framing import encode_message
from infosys.ldap.messages import Scope
from infosys.ldap.result import ResultCode
from infosys.runtime import scheduler
from infosys.server.ldap import cursor, journal
from tests.ldap.fake_transport import (
    FakeLdapClient,
    FakeLdapNode,
    encode_abandon,
    encode_cancel,
    encode_search,
    get_result_codes,
    make_queues_ldif,
)
from tests.support.ldif import build_record

LARGE_COUNT = 5000
WINDOW_BYTES = 1000
QUEUE_DN = "GlueCEUniqueID=q3,o=grid"
PERSIST = controls.build_sync_request_control(controls.REFRESH_AND_PERSIST)


@pytest.fixture(scope="module")
def large_node():
    return FakeLdapNode(make_queues_ldif(LARGE_COUNT))


@pytest.fixture
def slow_client(large_node):
    """A client whose socket buffer is full after the first write."""
    return FakeLdapClient(large_node, WINDOW_BYTES)


def test_result_is_encoded_no_faster_than_it_is_read(slow_client):
    slow_client.send(encode_search())
    replies = slow_client.read_once()
    assert 0 < len(replies) < LARGE_COUNT / 5
    replies += slow_client.read()
    assert len(replies) == LARGE_COUNT + 2
    assert get_result_codes(replies) == [(1, 0)]


@pytest.mark.parametrize("attributes", [[], ["description"], ["*", "+"]])
def test_batch_of_large_entries_is_limited_in_bytes(monkeypatch, attributes):
    monkeypatch.setattr(cursor, "MAX_BATCH_BYTES", 50_000)
    ldif = "".join(build_record(f"cn={index},o=grid", description="x" * 10_000) for index in range(40))
    client = FakeLdapClient(FakeLdapNode(ldif), WINDOW_BYTES)
    for _ in range(2):
        client.send(encode_search(filter_text="(cn=*)", attributes=attributes))
        replies = client.read_once()
        assert len(replies) == 4
        *entries, _ = replies + client.read()
        assert [entry.dn for entry in entries] == [f"cn={index},o=grid" for index in range(40)]


def test_stalled_client_does_not_block_others(large_node, slow_client):
    slow_client.send(encode_search())
    assert len(FakeLdapClient(large_node).get_entries(encode_search())) == LARGE_COUNT + 1


@pytest.mark.parametrize("count", [1000, 9000], ids=["own list", "shared snapshot"])
def test_update_does_not_affect_search_in_progress(count):
    fake_node = FakeLdapNode(make_queues_ldif(count, lambda index: 1))
    client = FakeLdapClient(fake_node, WINDOW_BYTES)
    client.send(encode_search(filter_text="(GlueCEStateFreeCPUs=1)", attributes=["GlueCEStateFreeCPUs"]))
    replies = client.read_once()
    fake_node.publish_ldif(make_queues_ldif(count // 2, lambda index: 2))
    *entries, _ = replies + client.read()
    assert [entry.attributes for entry in entries] == [{"GlueCEStateFreeCPUs": ["1"]}] * count
    assert len(client.get_entries(encode_search(filter_text="(GlueCEStateFreeCPUs=2)"))) == count // 2


@pytest.mark.parametrize(
    ("operation", "expected_codes"),
    [(encode_abandon(1), []), (encode_cancel(1), [(1, 118), (2, 0)]), (messages.encode_simple_bind(), [(2, 0)])],
    ids=["abandon", "cancel", "bind"],
)
def test_slow_client_can_stop_its_search(slow_client, operation, expected_codes):
    slow_client.send(encode_search())
    slow_client.send(operation)
    replies = slow_client.read()
    assert get_result_codes(replies) == expected_codes
    assert len(replies) < LARGE_COUNT / 2
    assert slow_client.get_result_code(encode_search(QUEUE_DN)) == 0


def test_lookup_finishes_before_large_search_on_same_connection(slow_client):
    slow_client.send(encode_search())
    slow_client.send(encode_search(QUEUE_DN))
    assert get_result_codes(slow_client.read()) == [(2, 0), (1, 0)]


def test_requests_are_not_read_while_client_does_not_read(slow_client):
    for _ in range(500):
        slow_client.send(messages.encode_extended_request(messages.WHO_AM_I))
    assert len(slow_client.transport.value()) < 2 * WINDOW_BYTES
    assert get_result_codes(slow_client.read()) == [(message_id, 0) for message_id in range(1, 501)]


def test_searches_over_operation_limit_wait():
    client = FakeLdapClient(FakeLdapNode(make_queues_ldif(2500), operations_per_connection=3))
    message_ids = range(1, 11)
    client.write(b"".join(encode_message(message_id, encode_search(attributes=["1.1"])) for message_id in message_ids))
    replies = client.read()
    open_ids = set()
    max_open_count = 0
    for reply in replies:
        if reply.tag == messages.SEARCH_ENTRY:
            open_ids.add(reply.message_id)
        else:
            open_ids.remove(reply.message_id)
        max_open_count = max(max_open_count, len(open_ids))
    assert max_open_count == 3
    assert sorted(get_result_codes(replies)) == [(message_id, 0) for message_id in message_ids]


def test_connections_from_one_address_share_one_slice_under_overload(monkeypatch):
    fake_node = FakeLdapNode(make_queues_ldif(10))
    clients = [FakeLdapClient(fake_node, host=f"2001:db8::{index}") for index in range(1, 50)]
    clients.append(FakeLdapClient(fake_node, host="192.0.2.1"))
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.time, "perf_counter", lambda: 0)
        fake_node.context.scheduler.begin_iteration()
    answered_clients = []
    for client in clients:
        client.transport.write = lambda data, client=client: answered_clients.append(client)
        client.session.dataReceived(encode_message(1, encode_search(QUEUE_DN)))
    assert not answered_clients
    fake_node.clock.advance(0)
    assert answered_clients == [clients[0], clients[-1], *clients[1:-1]]


@pytest.mark.parametrize(
    ("base", "attribute"), [("cn=large,o=grid", "description"), ("cn=Subschema", "attributeTypes")], ids=str
)
def test_expensive_filter_on_one_entry_runs_in_slices(base, attribute):
    fake_node = FakeLdapNode(build_record("cn=large,o=grid", description=[f"value{index}" for index in range(2000)]))
    expensive_client = FakeLdapClient(fake_node)
    other_client = FakeLdapClient(fake_node)
    terms = "".join(f"(!({attribute}:caseIgnoreMatch:=x{index}))(!(description=*x{index}*))" for index in range(150))
    expensive_client.session.dataReceived(encode_message(1, encode_search(base, f"(&{terms})", ["1.1"], Scope.BASE)))
    other_client.session.dataReceived(encode_message(1, encode_search("o=grid", scope=Scope.BASE)))
    assert other_client.transport.value()
    assert not expensive_client.transport.value()
    fake_node.clock.advance(0)
    assert get_result_codes(expensive_client.read()) == [(1, 0)]


@pytest.mark.parametrize(("time_limit", "search_seconds"), [(5, 2400), (0, 5), (50, 5)])
def test_time_limit_includes_waiting_for_slow_reader(time_limit, search_seconds):
    fake_node = FakeLdapNode(make_queues_ldif(600), search_seconds=search_seconds)
    client = FakeLdapClient(fake_node, WINDOW_BYTES)
    client.send(encode_search(time_limit=time_limit))
    fake_node.advance_clock(5)
    assert get_result_codes(client.read()) == [(1, 3)]


@pytest.mark.parametrize(
    ("packet", "timeout"),
    [
        pytest.param(b"", 120, id="silent"),
        pytest.param(encode_message(1, encode_search(QUEUE_DN)), 120, id="idle"),
        pytest.param(encode_message(1, encode_search())[:-1], 30, id="incomplete request"),
        pytest.param(encode_message(1, encode_search()), 60, id="not reading"),
    ],
)
def test_inactive_connection_is_closed_after_its_timeout(packet, timeout):
    fake_node = FakeLdapNode(make_queues_ldif(600))
    client = FakeLdapClient(fake_node, WINDOW_BYTES)
    client.write(packet)
    fake_node.advance_clock(timeout)
    assert not client.closed
    fake_node.advance_clock(3)
    assert client.closed


def test_slow_reader_that_makes_progress_gets_whole_result():
    fake_node = FakeLdapNode(make_queues_ldif(2000))
    client = FakeLdapClient(fake_node, WINDOW_BYTES)
    client.send(encode_search())
    replies = []
    while not get_result_codes(replies):
        fake_node.advance_clock(50)
        assert not client.closed
        replies += client.read_once()
    assert get_result_codes(replies) == [(1, 0)]


def test_disconnect_during_search_leaves_no_timer_or_session():
    fake_node = FakeLdapNode(make_queues_ldif(600))
    timer_count = len(fake_node.clock.getDelayedCalls())
    client = FakeLdapClient(fake_node, WINDOW_BYTES)
    client.send(encode_search())
    client.disconnect()
    fake_node.advance_clock(3)
    assert len(fake_node.clock.getDelayedCalls()) == timer_count
    assert fake_node.node.ldap_service.sessions == set()


def test_subscriptions_are_limited_for_each_address():
    fake_node = FakeLdapNode(make_queues_ldif(1), subscriptions_per_address=2)
    clients = [FakeLdapClient(fake_node, host=host) for host in ("192.0.2.1", "192.0.2.1", "192.0.2.1", "192.0.2.2")]

    def try_subscribe(client):
        return client.get_final_reply(encode_search(), PERSIST).tag == messages.INTERMEDIATE

    assert [try_subscribe(client) for client in clients] == [True, True, False, True]
    clients[0].disconnect()
    assert try_subscribe(clients[2])


def test_subscriber_behind_journal_gets_refresh_required(monkeypatch):
    monkeypatch.setattr(journal, "MAX_UPDATES", 3)
    fake_node = FakeLdapNode(make_queues_ldif(50))
    client = FakeLdapClient(fake_node, window=100)
    client.send(encode_search(), PERSIST)
    for count in range(51, 56):
        fake_node.publish_ldif(make_queues_ldif(count))
    assert client.read()[-1].result.code == ResultCode.SYNC_REFRESH_REQUIRED


def test_large_update_is_pushed_with_one_cookie_on_last_message():
    fake_node = FakeLdapNode(make_queues_ldif(2000))
    client = FakeLdapClient(fake_node, WINDOW_BYTES)
    client.send_request(encode_search(), PERSIST)
    fake_node.publish_ldif(make_queues_ldif(1200, lambda index: index + 1))
    fake_node.clock.advance(0)
    replies = client.read()
    assert len({reply.dn for reply in replies}) == len(replies) == 2000
    assert [b"csn=" in reply.encoded_controls for reply in replies] == [False] * 1999 + [True]
