"""The provider side of content synchronization (RFC 4533).

No changes are queued for a subscriber. Its state is a tree version and the set of nodes that it has. When it can
receive more, its search is evaluated again, and the journal shows which of the matching nodes have changed.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import batched, chain
from typing import NamedTuple

from pyroaring import BitMap

from infosys.directory.entry import Entry
from infosys.directory.operational import compute_entry_uuid, format_csn
from infosys.directory.search import SearchResult
from infosys.ldap import controls, dn, framing, messages
from infosys.ldap.controls import SyncRequest, SyncState
from infosys.ldap.messages import SEARCH_DONE, SUCCESS, SearchRequest
from infosys.ldap.result import LdapError, ResultCode
from infosys.server.address_counter import AddressCounter
from infosys.server.context import ServerContext
from infosys.server.ldap.cursor import MAX_BATCH_ENTRIES, EntryCursor
from infosys.server.ldap.journal import EntryName, Journal, TreeUpdate, get_changed_nodes
from infosys.server.ldap.operation import OperationSteps, TimeLimit, WaitingSteps
from infosys.server.ldap.result_writer import write_entries
from infosys.server.ldap.session import Session

MAX_SUBSCRIPTIONS_PER_CONNECTION = 16
# For results up to this size, a change to attributes that the subscriber does not receive is not sent.
_MAX_HASHED_ENTRIES = 20_000
_UUIDS_PER_MESSAGE = 1000
_REPLICA_ID = re.compile(rb"rid=\d{1,3}")
_COOKIE_CSN = re.compile(rb"csn=(?P<time>\d{14})\.(?P<microseconds>\d{6})Z#\w+#\w+#(?P<generation>[0-9a-f]{6})")


class SyncProvider:
    """What the sync operations of a node share: the journal, and the limits on subscriptions."""

    def __init__(self, context: ServerContext) -> None:
        self.journal = Journal(context.directory.tree)
        self._context = context
        self._subscriptions_by_address = AddressCounter()

    def handle_sync_search(
        self, session: Session, message_id: int, request: SearchRequest, sync_request: SyncRequest
    ) -> OperationSteps:
        """Answer the search `request` of `session`, which has `message_id` and the control `sync_request`."""
        if sync_request.mode not in (controls.REFRESH_ONLY, controls.REFRESH_AND_PERSIST):
            raise LdapError(ResultCode.PROTOCOL_ERROR, f"unknown sync mode {sync_request.mode}")
        operation = SyncOperation(session, self.journal, message_id, request, sync_request)
        if sync_request.mode == controls.REFRESH_ONLY:
            yield TimeLimit(request.time_limit)
            yield from operation.refresh_only()
            return
        self._check_subscription_limits(session)
        if request.time_limit:
            yield TimeLimit(request.time_limit)
        self._count_subscription(session, 1)
        self._context.source_manager.add_subscription(operation.base, request.scope)
        try:
            yield from operation.refresh_and_persist()
        finally:
            self._count_subscription(session, -1)
            self._context.source_manager.remove_subscription(operation.base, request.scope)

    def _check_subscription_limits(self, session: Session) -> None:
        limits = self._context.settings.limits
        if self._subscriptions_by_address.is_at_limit(session.host, limits.subscriptions_per_address):
            limit_name = "subscriptions_per_address"
        elif (
            session.subscription_count >= MAX_SUBSCRIPTIONS_PER_CONNECTION
            or self._context.counters.open_subscriptions >= limits.subscriptions
        ):
            limit_name = "subscriptions"
        else:
            return
        self._context.record_rejection(limit_name, session.host)
        raise LdapError(ResultCode.ADMIN_LIMIT_EXCEEDED, "too many subscriptions; use refreshOnly instead")

    def _count_subscription(self, session: Session, delta: int) -> None:
        session.count_subscription(delta)
        self._subscriptions_by_address.add(session.host, delta)
        self._context.counters.open_subscriptions += delta


class _EntryChange(NamedTuple):
    operation: bytes
    state: SyncState
    normalized_dn: bytes

    def encode(self, cookie: bytes | None = None) -> bytes:
        control = controls.build_sync_state_control(self.state, compute_entry_uuid(self.normalized_dn), cookie)
        return self.operation + framing.encode_controls([control])


class SyncOperation:
    """One search with the sync request control."""

    def __init__(
        self, session: Session, journal: Journal, message_id: int, request: SearchRequest, sync_request: SyncRequest
    ) -> None:
        """Raise LdapError if the base of `request` or the cookie of `sync_request` is unusable."""
        self._session = session
        self._view = session.bind_state.view
        self._tree = session.context.directory.tree
        self._journal = journal
        self._generation = journal.generation
        self._message_id = message_id
        self._request = request
        self.base = self._view.schema.dn_normalizer.parse(request.base).normalized
        if not self.base:
            raise LdapError(ResultCode.NO_SUCH_OBJECT)
        replica_id = _REPLICA_ID.match(sync_request.cookie)
        self._replica_id = replica_id[0] if replica_id else b"rid=000"
        self._cookie_version = self._parse_cookie(sync_request)
        self._sent_nodes = BitMap()
        self._sent_version = 0
        self._sent_hashes: dict[bytes, int] | None = None  # by normalized DN

    def refresh_only(self) -> OperationSteps:
        """Bring the client up to date, and end the search."""
        refresh_deletes = yield from self._refresh_client()
        done_control = controls.build_sync_done_control(self._format_cookie(), refresh_deletes)
        self._session.send_response(self._message_id, SUCCESS.encode(SEARCH_DONE), [done_control])

    def refresh_and_persist(self) -> OperationSteps:
        """Bring the client up to date, and then send it changes until the search is abandoned."""
        refresh_deletes = yield from self._refresh_client()
        refresh_done = controls.encode_refresh_done(self._format_cookie(), refresh_deletes)
        self._session.send_response(self._message_id, refresh_done)
        while True:
            while self._sent_version == self._tree.version and self._generation == self._journal.generation:
                yield self._journal.wait_for_update()
            # This also leaves the call stack of the update that fired the Deferred.
            yield from self._session.wait_until_writable()
            yield from self._push_changes()

    # Cookies

    def _format_cookie(self) -> bytes:
        """Use OpenLDAP's format, because an OpenLDAP consumer stores only the CSN."""
        return b"%b,csn=%b" % (self._replica_id, format_csn(self._sent_version, self._generation))

    def _parse_cookie(self, sync_request: SyncRequest) -> int | None:
        """Return the tree version that the client has: None if it has no data, and 0 if the version is unknown."""
        csn = _COOKIE_CSN.search(sync_request.cookie)
        if not csn:
            return None
        if int(csn["generation"], 16) != self._generation:
            if sync_request.reload_hint:
                return 0
            raise LdapError(ResultCode.SYNC_REFRESH_REQUIRED, "the cookie is from another server or before a restart")
        try:
            seconds = datetime.strptime(csn["time"].decode(), "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
        except ValueError:
            return None
        version = int(seconds) * 1_000_000 + int(csn["microseconds"])
        if version > self._tree.version:
            raise LdapError(ResultCode.UNWILLING_TO_PERFORM, "the cookie is newer than the directory")
        return version

    # The refresh stage

    def _refresh_client(self) -> WaitingSteps[bool]:
        """Return refreshDeletes: False if the client must delete every entry that was not sent."""
        view = self._view
        request = self._request
        refresh = self._session.context.source_manager.refresh_for_search(self.base, request.scope)
        if refresh:
            yield refresh
        missed_updates: list[TreeUpdate] | None = None

        def select_nodes(matches: BitMap) -> BitMap:
            nonlocal missed_updates
            missed_updates = self._get_missed_updates()
            return matches if missed_updates is None else matches & get_changed_nodes(missed_updates)

        condition = yield from view.compiler.compile_in_steps(request.filter)
        result = yield from view.search(self.base, request.scope, condition, select_nodes)
        self._sent_nodes = result.nodes
        self._sent_version = result.version
        omits_attributes = bool(request.attributes) or not view.is_subtree_unrestricted(self.base)
        if omits_attributes and len(result.nodes) <= _MAX_HASHED_ENTRIES:
            self._sent_hashes = {}
        if missed_updates:
            yield from self._send_deleted_uuids(missed_updates, result.nodes)
        cursor = EntryCursor(result.entries, len(result.selected_nodes), self._encode_additions)
        cursor.apply_size_limit(request.size_limit)
        yield from write_entries(self._session, self._message_id, cursor, cursor.remaining_count)
        if cursor.result_code:
            raise LdapError(cursor.result_code)
        return self._cookie_version is None or missed_updates is not None

    def _get_missed_updates(self) -> list[TreeUpdate] | None:
        """Return the updates since the client's cookie, or None if the client needs a full refresh."""
        version = self._cookie_version
        # A list of deleted entries would reveal entries that the caller may not see.
        if version and self._view.is_subtree_unrestricted(self.base, since=version):
            return self._journal.get_updates_since(version)
        return None

    def _send_deleted_uuids(self, missed_updates: list[TreeUpdate], matches: BitMap) -> OperationSteps:
        """List the entries in scope that `missed_updates` removed, or changed so that they are not in `matches`."""
        normalized_dns = {name.normalized_dn for update in missed_updates for name in update.removed_names.values()}
        changed_entries = map(self._tree.get_entry, get_changed_nodes(missed_updates) - matches)
        normalized_dns.update(entry.normalized_dn for entry in changed_entries)
        for batch in batched(normalized_dns, _UUIDS_PER_MESSAGE, strict=False):
            uuids = [compute_entry_uuid(name) for name in batch if dn.is_in_scope(name, self.base, self._request.scope)]
            if uuids:
                self._session.send_response(self._message_id, controls.encode_sync_id_set(uuids, deleted=True))
            yield from self._session.wait_until_writable()

    def _encode_entries(self, entries: Sequence[Entry]) -> list[bytes]:
        return self._view.get_projection(self._request.attributes, self._request.types_only).encode_all(entries)

    def _encode_additions(self, entries: Sequence[Entry]) -> list[bytes]:
        normalized_dns = [entry.normalized_dn for entry in entries]
        operations = self._encode_entries(entries)
        if self._sent_hashes is not None:
            self._sent_hashes.update(zip(normalized_dns, map(hash, operations), strict=True))
        return [
            operation + controls.encode_sync_add_controls(compute_entry_uuid(normalized_dn))
            for normalized_dn, operation in zip(normalized_dns, operations, strict=True)
        ]

    # The persist stage

    def _push_changes(self) -> OperationSteps:
        """Send all changes since `_sent_version`. Only the last message has a cookie, which marks the end of them."""
        sent_nodes = self._sent_nodes
        deleted_names: dict[int, EntryName] = {}
        retained_nodes = BitMap()  # those that the client has, and that still match

        def select_nodes(matches: BitMap) -> BitMap:
            updates = self._journal.get_updates_since(self._sent_version)
            if updates is None or self._generation != self._journal.generation:
                message = "the client is too far behind, or the access rules have changed"
                raise LdapError(ResultCode.SYNC_REFRESH_REQUIRED, message)
            # Node IDs are reused, so the first removal of a node has the name that the client knows.
            for update in reversed(updates):
                deleted_names.update({node: name for node, name in update.removed_names.items() if node in sent_nodes})
            surviving_nodes = sent_nodes - BitMap(deleted_names)
            retained_nodes.update(surviving_nodes & matches)
            for node in surviving_nodes - matches:
                deleted_names[node] = EntryName.from_entry(self._tree.get_entry(node))
            return (matches - retained_nodes) | (retained_nodes & get_changed_nodes(updates))

        condition = yield from self._view.compiler.compile_in_steps(self._request.filter)
        result = yield from self._view.search(self.base, self._request.scope, condition, select_nodes, missing_ok=True)
        self._sent_nodes = result.nodes
        self._sent_version = result.version
        if len(result.nodes) > _MAX_HASHED_ENTRIES:
            self._sent_hashes = None
        batches = chain(self._batch_deletions(deleted_names), self._batch_changes(result, retained_nodes))
        yield from self._write_changes(batches)

    def _write_changes(self, batches: Iterator[list[_EntryChange]]) -> OperationSteps:
        unsent: list[_EntryChange] = []  # always retains the newest change, which may be the one to carry the cookie
        for batch_index, batch in enumerate(batches):
            if batch_index:
                yield from self._session.wait_until_writable()
            unsent += batch
            operations = [change.encode() for change in unsent[:-1]]
            self._session.transport.write(framing.encode_messages(self._message_id, operations))
            del unsent[:-1]
        if unsent:
            self._session.send_response(self._message_id, unsent[0].encode(self._format_cookie()))

    def _batch_deletions(self, deleted_names: dict[int, EntryName]) -> Iterator[list[_EntryChange]]:
        children_first = sorted(deleted_names.values(), reverse=True)
        for names in batched(children_first, MAX_BATCH_ENTRIES, strict=False):
            if self._sent_hashes is not None:
                for name in names:
                    self._sent_hashes.pop(name.normalized_dn, None)
            yield [
                _EntryChange(messages.encode_entry(name.dn, b""), SyncState.DELETE, name.normalized_dn)
                for name in names
            ]

    def _batch_changes(self, result: SearchResult, retained_nodes: BitMap) -> Iterator[list[_EntryChange]]:
        nodes = iter(result.selected_nodes)
        cursor = EntryCursor(result.entries, len(result.selected_nodes), self._encode_entries)
        while cursor.remaining_count:
            entries = cursor.take_batch(cursor.remaining_count)
            changes = []
            for entry, operation in zip(entries, self._encode_entries(entries), strict=True):
                state = SyncState.MODIFY if next(nodes) in retained_nodes else SyncState.ADD
                if self._update_sent_hash(entry.normalized_dn, operation):
                    changes.append(_EntryChange(operation, state, entry.normalized_dn))
            yield changes

    def _update_sent_hash(self, normalized_dn: bytes, operation: bytes) -> bool:
        """Record that the client gets `operation` for `normalized_dn`. Return False if it already has the same."""
        if self._sent_hashes is None:
            return True
        is_changed = self._sent_hashes.get(normalized_dn) != hash(operation)
        self._sent_hashes[normalized_dn] = hash(operation)
        return is_changed
