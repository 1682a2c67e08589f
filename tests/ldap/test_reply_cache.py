"""Cached replies must equal those that are encoded from the current entries."""

import gc
import random
import sys

import pytest

from infosys.config.settings import AccessRuleSettings, Settings
from infosys.directory.access import AccessClause
from infosys.directory.projection import Projection
from infosys.ldap import controls, framing, messages
from infosys.server.ldap import reply_cache
from tests.ldap.fake_transport import FakeLdapClient, FakeLdapNode, encode_search, make_queues_ldif
from tests.support.ldif import build_record

FREE_CPUS = "GlueCEStateFreeCPUs"
QUEUE_FILTER = "(objectClass=GlueCE)"


@pytest.fixture
def encoded_counts(monkeypatch):
    """The number of entries in each call that encodes entries."""
    counts = []
    encode_all = Projection.encode_all

    def count_and_encode(projection, entries):
        entries = list(entries)
        counts.append(len(entries))
        return encode_all(projection, entries)

    monkeypatch.setattr(Projection, "encode_all", count_and_encode)
    return counts


def get_free_cpus(entries):
    return {entry.dn: int(entry.attributes[FREE_CPUS][0]) for entry in entries}


@pytest.mark.parametrize("attributes", [[], [FREE_CPUS]])
def test_only_changed_batch_is_encoded_again(encoded_counts, attributes):
    fake_node = FakeLdapNode(make_queues_ldif(1100))
    client = FakeLdapClient(fake_node)
    client.send_request(encode_search(filter_text=QUEUE_FILTER, attributes=attributes))
    assert encoded_counts == [512, 512, 76]
    client.send_request(encode_search(filter_text=f"(&{QUEUE_FILTER}(!(cn=other filter)))", attributes=attributes))
    assert encoded_counts == [512, 512, 76]
    fake_node.publish_ldif(make_queues_ldif(1100, lambda index: -1 if index == 1099 else index))
    entries = client.get_entries(encode_search(filter_text=QUEUE_FILTER, attributes=attributes))
    assert encoded_counts == [512, 512, 76, 76]
    assert list(get_free_cpus(entries).values()) == [*range(1099), -1]


def test_cached_reply_has_message_id_of_each_request():
    client = FakeLdapClient(FakeLdapNode(make_queues_ldif(600)))
    expected = [reply.content for reply in client.get_entries(encode_search())]
    for message_id in 2, 127, 128, 3, 255, 256, 32767, 32768, 2**23, 2**31 - 1, 2:
        client.write(framing.encode_message(message_id, encode_search()))
        *entries, final_reply = client.read()
        assert [entry.content for entry in entries] == expected
        assert {reply.message_id for reply in [*entries, final_reply]} == {message_id}


def test_reply_cached_for_one_caller_is_not_served_to_a_caller_with_fewer_rights():
    fake_node = FakeLdapNode(make_queues_ldif(50))
    local_only = (AccessClause.parse("local read"),)
    rules = (
        AccessRuleSettings(by=local_only, attributes=(FREE_CPUS,)),
        AccessRuleSettings(by=local_only, subtree="GlueCEUniqueID=q7,o=grid"),
        AccessRuleSettings(by=(AccessClause.parse("* read"),)),
    )
    remote_client = FakeLdapClient(fake_node, host="192.0.2.1")
    search = encode_search(filter_text=QUEUE_FILTER)
    assert len(get_free_cpus(remote_client.get_entries(search))) == 50
    fake_node.node.apply_settings(Settings(hostname="localhost", access=rules))
    for _ in range(2):
        assert len(get_free_cpus(FakeLdapClient(fake_node).get_entries(search))) == 50
        entries = remote_client.get_entries(search)
        assert len(entries) == 49
        assert not [entry for entry in entries if FREE_CPUS in entry.attributes]


def test_masked_reply_is_cached_until_the_mask_changes(encoded_counts):
    fake_node = FakeLdapNode(make_queues_ldif(50))
    client = FakeLdapClient(fake_node)

    def search_with_mask(subtree):
        mask = AccessRuleSettings(by=(), attributes=(FREE_CPUS,), subtree=subtree)
        rules = (mask, AccessRuleSettings(by=(AccessClause.parse("* read"),)))
        fake_node.node.apply_settings(Settings(hostname="localhost", access=rules))
        entries = client.get_entries(encode_search(filter_text=QUEUE_FILTER))
        return [entry.dn for entry in entries if FREE_CPUS not in entry.attributes]

    for dn in "GlueCEUniqueID=q1,o=grid", "GlueCEUniqueID=q1,o=grid", "GlueCEUniqueID=q2,o=grid":
        assert search_with_mask(dn) == [dn]
    assert encoded_counts == [50, 50]


def test_computed_attribute_follows_changes_of_other_entries():
    queues = make_queues_ldif(20).decode()
    fake_node = FakeLdapNode(queues)
    client = FakeLdapClient(fake_node)
    search = encode_search(filter_text=QUEUE_FILTER, attributes=["hasSubordinates"])
    assert client.get_entries(search)[0].attributes == {"hasSubordinates": ["FALSE"]}
    fake_node.publish_ldif(queues + build_record("cn=child,GlueCEUniqueID=q0,o=grid"))
    assert client.get_entries(search)[0].attributes == {"hasSubordinates": ["TRUE"]}


def test_cache_releases_bytes_of_removed_entries():
    fake_node = FakeLdapNode(make_queues_ldif(50))
    (entry,) = fake_node.context.directory.view().find_entries("GlueCEUniqueID=q1,o=grid")
    encoded = entry.encoded
    del entry
    for _ in range(3):
        FakeLdapClient(fake_node).send_request(encode_search())
    fake_node.publish_ldif("")
    gc.collect()
    unreferenced = bytes(bytearray(encoded))
    assert sys.getrefcount(encoded) == sys.getrefcount(unreferenced)


def test_cache_is_cleared_at_its_byte_limit(monkeypatch, encoded_counts):
    monkeypatch.setattr(reply_cache, "MAX_CACHE_BYTES", 200_000)
    client = FakeLdapClient(FakeLdapNode(make_queues_ldif(100)))
    searches = [encode_search(filter_text=f"({FREE_CPUS}>={minimum})", attributes=[FREE_CPUS]) for minimum in range(40)]
    for search in [*searches, searches[-1], searches[0]]:
        client.send_request(search)
    assert encoded_counts == [*range(100, 60, -1), 100]


@pytest.fixture
def joined_batches(monkeypatch):
    """Each MessageBatch that has been joined."""
    batches = []
    encode = framing.MessageBatch.encode

    def record_and_encode(batch, *arguments):
        batches.append(batch)
        return encode(batch, *arguments)

    monkeypatch.setattr(framing.MessageBatch, "encode", record_and_encode)
    return batches


def test_repeated_request_is_not_joined_again_until_an_entry_changes(joined_batches):
    fake_node = FakeLdapNode(make_queues_ldif(50))
    search = encode_search(filter_text=QUEUE_FILTER)
    responses = [FakeLdapClient(fake_node).send_request(search) for _ in range(5)]
    assert responses == [responses[0]] * 5
    assert len(joined_batches) == 2
    limited_search = encode_search(filter_text="(objectClass=GlueCE)", size_limit=50)
    fake_node.publish_ldif(make_queues_ldif(51))  # the same batch, but now with a different result code
    assert FakeLdapClient(fake_node).get_result_code(limited_search) == 4
    fake_node.publish_ldif(make_queues_ldif(50, lambda index: 7))
    assert set(get_free_cpus(FakeLdapClient(fake_node).get_entries(search)).values()) == {7}


def test_cycle_larger_than_cache_keeps_some_batches_joined_and_new_searches_replace_them(monkeypatch, joined_batches):
    monkeypatch.setattr(reply_cache, "MAX_JOINED_BYTES", 45_000)  # three of these results
    fake_node = FakeLdapNode(make_queues_ldif(100))

    def count_joins(excluded_queues):
        joined_batches.clear()
        for index in excluded_queues:
            FakeLdapClient(fake_node).send_request(encode_search(filter_text=f"(!(GlueCEUniqueID=q{index}))"))
        return len(joined_batches)

    assert [count_joins(range(5)) for _ in range(4)] == [5, 5, 2, 2]
    assert [count_joins([10, 11]) for _ in range(6)][-1] == 0


@pytest.mark.parametrize("seed", range(4))
def test_interleaved_searches_and_updates_give_snapshot_results(monkeypatch, seed):
    """Each client reads slowly or in pages, while entries change, disappear and take the node IDs of others."""
    monkeypatch.setattr(reply_cache, "MAX_BATCH_ENTRIES", 16)
    monkeypatch.setattr(reply_cache, "MAX_LISTED_ENTRIES", 40)
    rng = random.Random(seed)
    fake_node = FakeLdapNode()
    published = {f"GlueCEUniqueID=q{index},o=grid": index % 5 for index in range(90)}

    def update_entries():
        dn = f"GlueCEUniqueID=q{rng.randrange(100)},o=grid"
        if rng.random() < 0.3:
            published.pop(dn, None)
        else:
            published[dn] = rng.randrange(5)
        fake_node.publish_ldif("".join(build_record(dn, "GlueCE", **{FREE_CPUS: n}) for dn, n in published.items()))

    def run_search():
        """A generator that yields after each read, and checks the result at the end."""
        minimum = rng.randrange(2)
        search = encode_search(filter_text=f"({FREE_CPUS}>={minimum})", attributes=rng.choice([[], [FREE_CPUS]]))
        expected = {dn: free_cpus for dn, free_cpus in published.items() if free_cpus >= minimum}
        client = FakeLdapClient(fake_node, window=100)
        page_size = rng.choice([16, 25, None, None])
        entries = []
        cookie = b""
        while cookie or not entries:
            client.send(search, *[controls.build_paging_control(cookie, page_size)] if page_size else [])
            while (replies := client.read_once())[-1].tag == messages.SEARCH_ENTRY:
                entries += replies
                yield
            entries += replies[:-1]
            cookie = replies[-1].paging_cookie
            yield
        assert len(entries) == len(expected)
        assert get_free_cpus(entries) == expected
        finished_searches.append(search)

    finished_searches = []
    update_entries()
    running_searches = [run_search() for _ in range(4)]
    for _ in range(600):
        if rng.random() < 0.15:
            update_entries()
        index = rng.randrange(len(running_searches))
        if next(running_searches[index], "finished") == "finished":
            running_searches[index] = run_search()
    assert len(finished_searches) > 40
