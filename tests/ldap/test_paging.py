"""Paged results (RFC 2696) and server-side sorting (RFC 2891), on a fake transport."""

from typing import NamedTuple

import pytest

from infosys.ldap import controls
from infosys.ldap.controls import build_paging_control
from infosys.server.ldap.paging import LARGE_SEARCH_ENTRIES, MAX_LARGE_PAGED_SEARCHES
from tests.ldap.fake_transport import FakeLdapClient, FakeLdapNode, encode_search, make_queues_ldif, make_sort_control

LARGE_COUNT = LARGE_SEARCH_ENTRIES + 10
SEARCH_ALL = encode_search()


class Page(NamedTuple):
    entries: list
    code: int
    cookie: bytes | None


@pytest.fixture(scope="module")
def large_node():
    return FakeLdapNode(make_queues_ldif(LARGE_COUNT))


def fetch_page(client, cookie, size, operation=SEARCH_ALL, *other_controls):
    entries, final_reply = client.send_request(operation, build_paging_control(cookie, size), *other_controls)
    return Page(entries, final_reply.result.code, final_reply.paging_cookie)


@pytest.mark.parametrize("count", [10, 100, 9000])
def test_all_pages_come_from_one_snapshot(count):
    fake_node = FakeLdapNode(make_queues_ldif(count))
    client = FakeLdapClient(fake_node)
    expected = [entry.content for entry in client.get_entries(SEARCH_ALL)]
    first_page = fetch_page(client, b"", 4)
    fake_node.publish_ldif(make_queues_ldif(7, lambda index: 99))
    last_page = fetch_page(client, first_page.cookie, count - 3)
    assert [entry.content for entry in first_page.entries + last_page.entries] == expected
    assert (last_page.code, last_page.cookie) == (0, b"")


def test_empty_result_has_paging_control(client):
    assert fetch_page(client, b"", 4, encode_search(filter_text="(cn=a)")) == Page([], 0, b"")


def test_page_size_0_ends_paged_search(client):
    cookie = fetch_page(client, b"", 4).cookie
    assert fetch_page(client, cookie, 0) == Page([], 0, b"")
    assert fetch_page(client, cookie, 4) == Page([], 2, None)


def test_cookie_is_valid_only_for_its_request_and_connection(small_node, client):
    cookie = fetch_page(client, b"", 4).cookie
    assert fetch_page(FakeLdapClient(small_node), cookie, 4).code == 2
    assert fetch_page(client, cookie, 4, encode_search(filter_text="(cn=*)")).code == 2


def test_cookies_are_limited_in_number_and_age():
    fake_node = FakeLdapNode(make_queues_ldif(10), paged_searches_per_connection=2, idle_seconds=10**6)
    client = FakeLdapClient(fake_node)
    cookies = [fetch_page(client, b"", 1).cookie for _ in range(3)]
    assert fetch_page(client, cookies[0], 1).code == 2
    assert fetch_page(client, cookies[1], 1).code == 0
    fake_node.advance_clock(602)
    assert fetch_page(client, cookies[2], 1).code == 2


def test_idle_timeout_does_not_apply_between_pages():
    fake_node = FakeLdapNode(make_queues_ldif(5))
    client = FakeLdapClient(fake_node)
    fetch_page(client, b"", 2)
    fake_node.advance_clock(300)
    assert not client.closed


def test_oldest_large_search_is_evicted_across_connections(large_node):
    clients = [FakeLdapClient(large_node) for _ in range(MAX_LARGE_PAGED_SEARCHES + 1)]
    cookies = [fetch_page(client, b"", 1).cookie for client in clients]
    assert [fetch_page(clients[index], cookies[index], 1).code for index in (0, 1, -1)] == [2, 0, 0]


def test_many_large_searches_from_one_address_do_not_evict_those_of_another(large_node):
    client = FakeLdapClient(large_node, host="192.0.2.1")
    cookie = fetch_page(client, b"", 1).cookie
    for _ in range(2 * MAX_LARGE_PAGED_SEARCHES):
        fetch_page(FakeLdapClient(large_node, host="192.0.2.2"), b"", 1)
    assert fetch_page(client, cookie, 1).code == 0


def test_sorting_is_numeric_and_combines_with_paging(large_node):
    client = FakeLdapClient(large_node)
    sort_control = make_sort_control("-GlueCEStateFreeCPUs", critical=True)
    first_page = fetch_page(client, b"", 2, SEARCH_ALL, sort_control)
    entries, final_reply = client.send_request(SEARCH_ALL, build_paging_control(first_page.cookie, 2), sort_control)
    free_cpus = [entry.attributes.get("GlueCEStateFreeCPUs") for entry in first_page.entries + entries]
    assert free_cpus == [None, [str(LARGE_COUNT - 1)], [str(LARGE_COUNT - 2)], [str(LARGE_COUNT - 3)]]
    assert final_reply.controls[controls.SORT_RESPONSE] == b"\x30\x03\x0a\x01\x00"


def test_size_limit_applies_after_sorting(client):
    sort_control = make_sort_control("-GlueCEStateFreeCPUs")
    entries, final_reply = client.send_request(
        encode_search(filter_text="(objectClass=GlueCE)", size_limit=2), sort_control
    )
    assert [entry.attributes["GlueCEStateFreeCPUs"] for entry in entries] == [["9"], ["8"]]
    assert final_reply.result.code == 4


IMPOSSIBLE_SORTS = [(["nosuch"], 16), (["GlueCEUniqueID"], 18), (["GlueCEStateFreeCPUs"] * 9, 53)]


def get_sort_result(final_reply):
    """Return the first field of the sort response control, which is a short SEQUENCE that starts with an ENUMERATED."""
    return final_reply.controls[controls.SORT_RESPONSE][4]


@pytest.mark.parametrize(("keys", "expected_sort_result"), IMPOSSIBLE_SORTS)
def test_impossible_critical_sort_returns_no_entries(client, keys, expected_sort_result):
    entries, final_reply = client.send_request(SEARCH_ALL, make_sort_control(*keys, critical=True))
    assert (entries, final_reply.result.code) == ([], 12)
    assert get_sort_result(final_reply) == expected_sort_result


@pytest.mark.parametrize(("keys", "expected_sort_result"), IMPOSSIBLE_SORTS)
def test_impossible_optional_sort_returns_unsorted_entries_on_every_page(client, keys, expected_sort_result):
    expected_dns = [entry.dn for entry in client.get_entries(SEARCH_ALL)]
    dns = []
    cookie = b""
    for _ in range(2):
        entries, final_reply = client.send_request(
            SEARCH_ALL, make_sort_control(*keys), build_paging_control(cookie, 6)
        )
        assert (final_reply.result.code, get_sort_result(final_reply)) == (0, expected_sort_result)
        dns += [entry.dn for entry in entries]
        cookie = final_reply.paging_cookie
    assert dns == expected_dns
