"""The client side of one search that may use content synchronization (RFC 4533), with no I/O.

The search is assumed to carry no cookie, so it starts with the full content. A server that ignores the sync control
sends that content and a result, which this module handles as a search that does not persist.
"""

from infosys.ldap import ber, controls, messages
from infosys.ldap.controls import SyncInfo, SyncState
from infosys.ldap.messages import LdapResult

# The content of each added or modified entry, or None for a deleted entry, by DN as the server spells it.
type Changes = dict[bytes, bytes | None]


def decode_reference(content: bytes) -> list[str]:
    """Return the URLs in the `content` of a SearchResultReference."""
    return [url.decode(errors="replace") for _, url in ber.decode_elements(content)]


class SyncConsumer:
    """Turns the responses to one search into initial entries and batches of changes."""

    def __init__(self, *, server_is_infosys: bool = False) -> None:
        """`server_is_infosys` enables two guarantees that RFC 4533 does not give.

        Such a server ends each batch of changes with a cookie, so a partial batch is never returned. It also derives
        UUIDs from DNs, so no entry is renamed and the UUIDs need not be stored.
        """
        self.is_persisting = False  # the initial content is complete, and changes follow
        self.result: LdapResult | None = None
        self.needs_refresh = False  # the changes no longer describe the content: the caller must search again
        self.references: list[str] = []
        self.entry_count = 0  # on the server, as of the latest complete batch
        self._server_is_infosys = server_is_infosys
        self._dn_by_uuid: dict[bytes, bytes] = {}
        self._initial_entries: list[bytes] = []
        self._changes: Changes = {}
        self._open_batch: Changes = {}
        self._open_entry_count = 0

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def handle_response(self, tag: int, content: bytes, encoded_controls: bytes) -> None:
        """Process one response, given its `tag`, `content` and `encoded_controls`. Raises BerError if malformed."""
        if tag == messages.SEARCH_ENTRY and not (encoded_controls or self.is_persisting):
            self._initial_entries.append(content)
            self._open_entry_count += 1
        elif tag == messages.SEARCH_ENTRY:
            self._handle_entry(content, encoded_controls)
        elif tag == messages.INTERMEDIATE:
            self._handle_sync_info(SyncInfo.decode(content))
        elif tag == messages.SEARCH_REFERENCE:
            self.references += decode_reference(content)
        elif tag == messages.SEARCH_DONE:
            self.result = LdapResult.decode(content)
            if not self.is_persisting:
                self._close_batch()

    def take_initial_entries(self) -> list[bytes]:
        """Return and release the initial entries. They are complete once `is_persisting` or `result` is set."""
        entries = self._initial_entries
        self._initial_entries = []
        return entries

    def take_changes(self) -> Changes:
        """Return and release the net effect of the complete batches since the previous call."""
        changes = self._changes
        self._changes = {}
        return changes

    def _handle_entry(self, content: bytes, encoded_controls: bytes) -> None:
        state, uuid, has_cookie = controls.decode_sync_state(encoded_controls)
        if state == SyncState.DELETE:
            self._delete_entry(self._dn_by_uuid.pop(uuid, b"") or _get_dn(content))
        elif state != SyncState.PRESENT:
            self._store_entry(state, uuid, content)
        if self.is_persisting and (has_cookie or not self._server_is_infosys):
            self._close_batch()

    def _handle_sync_info(self, info: SyncInfo) -> None:
        for uuid in info.deleted_uuids:
            if uuid in self._dn_by_uuid:
                self._delete_entry(self._dn_by_uuid.pop(uuid))
        if info.refresh_done:
            self.is_persisting = True
        if self.is_persisting:
            self._close_batch()

    def _store_entry(self, state: int, uuid: bytes, content: bytes) -> None:
        if uuid and not self._server_is_infosys:
            self._track_uuid(uuid, _get_dn(content))
        elif state == SyncState.ADD:
            self._open_entry_count += 1
        if self.is_persisting:
            self._open_batch[_get_dn(content)] = content
        else:
            self._initial_entries.append(content)

    def _track_uuid(self, uuid: bytes, dn: bytes) -> None:
        previous_dn = self._dn_by_uuid.get(uuid)
        self._dn_by_uuid[uuid] = dn
        if previous_dn is None:
            self._open_entry_count += 1
        elif previous_dn != dn:
            self._open_batch[previous_dn] = None
            # A server reports only the renamed entry, although the DN of each descendant changes with it.
            ending = b"," + previous_dn.lower()
            if any(other_dn.lower().endswith(ending) for other_dn in self._dn_by_uuid.values()):
                self.needs_refresh = True

    def _delete_entry(self, dn: bytes) -> None:
        self._open_batch[dn] = None
        self._open_entry_count -= 1

    def _close_batch(self) -> None:
        self._changes.update(self._open_batch)
        self._open_batch = {}
        self.entry_count = self._open_entry_count


def _get_dn(content: bytes) -> bytes:
    dn, _ = messages.split_entry(content)
    return dn
