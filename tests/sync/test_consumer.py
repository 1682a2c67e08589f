"""The I/O-free consumer of RFC 4533 responses."""

import pytest

from infosys.ldap import ber, controls, framing, messages
from infosys.ldap.controls import SyncState
from infosys.ldap.sync_consumer import SyncConsumer

PARENT, CHILD = b"cn=parent,o=grid", b"cn=child,cn=parent,o=grid"
UUIDS = {PARENT: b"p" * 16, CHILD: b"c" * 16}


def deliver_response(consumer, operation, encoded_controls=b""):
    start, _ = ber.get_content_range(operation)
    consumer.handle_response(operation[0], operation[start:], encoded_controls)
    return operation[start:]


def deliver_entry(consumer, state, dn, uuid=None, cookie=None):
    control = controls.build_sync_state_control(state, uuid or UUIDS[dn], cookie)
    return deliver_response(consumer, messages.encode_entry(dn, b""), framing.encode_controls([control]))


def start_subscription(**options):
    consumer = SyncConsumer(**options)
    entries = [deliver_entry(consumer, SyncState.ADD, dn) for dn in UUIDS]
    assert not consumer.is_persisting
    deliver_response(consumer, controls.encode_refresh_done(b"cookie", True))
    assert (consumer.is_persisting, consumer.take_initial_entries(), consumer.entry_count) == (True, entries, 2)
    return consumer


def test_plain_search_gives_entries_references_and_result():
    consumer = SyncConsumer()
    entry = deliver_response(consumer, messages.encode_entry(PARENT, b""))
    deliver_response(
        consumer, ber.encode_sequence(ber.encode_string("ldap://other/o=grid"), tag=messages.SEARCH_REFERENCE)
    )
    deliver_response(consumer, messages.SUCCESS.encode(messages.SEARCH_DONE))
    assert (consumer.take_initial_entries(), consumer.references) == ([entry], ["ldap://other/o=grid"])
    assert (consumer.is_persisting, consumer.result.code, consumer.entry_count) == (False, 0, 1)


def test_change_without_cookie_is_applied_at_once():
    consumer = start_subscription()
    content = deliver_entry(consumer, SyncState.MODIFY, CHILD)
    assert consumer.take_changes() == {CHILD: content}
    assert not consumer.has_changes


def test_batch_from_infosys_is_withheld_until_its_cookie():
    consumer = start_subscription(server_is_infosys=True)
    deliver_entry(consumer, SyncState.DELETE, CHILD)
    assert (consumer.has_changes, consumer.entry_count) == (False, 2)
    content = deliver_entry(consumer, SyncState.MODIFY, PARENT, cookie=b"next")
    assert (consumer.take_changes(), consumer.entry_count) == ({CHILD: None, PARENT: content}, 1)


def test_deletion_by_uuid_set_names_the_dn():
    consumer = start_subscription()
    deliver_response(consumer, controls.encode_sync_id_set([UUIDS[CHILD], b"unknown"], deleted=True))
    assert (consumer.take_changes(), consumer.entry_count) == ({CHILD: None}, 1)


@pytest.mark.parametrize(("old_dn", "needs_refresh"), [(CHILD, False), (PARENT, True)])
def test_rename_deletes_old_dn_and_needs_refresh_only_for_a_parent(old_dn, needs_refresh):
    consumer = start_subscription()
    content = deliver_entry(consumer, SyncState.MODIFY, b"cn=new,o=grid", UUIDS[old_dn])
    assert consumer.take_changes() == {old_dn: None, b"cn=new,o=grid": content}
    assert (consumer.needs_refresh, consumer.entry_count) == (needs_refresh, 2)
