"""The controls for paging (RFC 2696), sorting (RFC 2891) and content synchronization (RFC 4533)."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from infosys.ldap import ber, framing, messages
from infosys.ldap.ber import BOOLEAN, ENUMERATED, INTEGER, OCTET_STRING, SEQUENCE, SET
from infosys.ldap.framing import Control
from infosys.ldap.result import ResultCode

PAGING = b"1.2.840.113556.1.4.319"
SORT_REQUEST = b"1.2.840.113556.1.4.473"
SORT_RESPONSE = b"1.2.840.113556.1.4.474"
MANAGE_DSA_IT = b"2.16.840.1.113730.3.4.2"
# An infosys control on a bind: the client serves what it reads to others, so it must not get the rights of `local`.
RELAYING = b"2.25.163745291870348125096513807345918264031.4.1"
SYNC_REQUEST = b"1.3.6.1.4.1.4203.1.9.1.1"
SYNC_STATE = b"1.3.6.1.4.1.4203.1.9.1.2"
SYNC_DONE = b"1.3.6.1.4.1.4203.1.9.1.3"
SYNC_INFO = b"1.3.6.1.4.1.4203.1.9.1.4"

# Modes of a sync request.
REFRESH_ONLY = 1
REFRESH_AND_PERSIST = 3

# Tags of the choices of a Sync Info message.
NEW_COOKIE = 0x80
REFRESH_DELETE = 0xA1
REFRESH_PRESENT = 0xA2
SYNC_ID_SET = 0xA3

# Tags of the optional fields of a sort key and of a sort response.
_ORDERING_RULE = 0x80
_REVERSE_ORDER = 0x81
_FAILED_ATTRIBUTE = 0x80

# Tags of the fields of an intermediate response.
_INTERMEDIATE_NAME = 0x80
_INTERMEDIATE_VALUE = 0x81

_UUID_BYTES = 16


class SyncState(IntEnum):
    PRESENT = 0
    ADD = 1
    MODIFY = 2
    DELETE = 3


class PagingRequest(NamedTuple):
    size: int
    cookie: bytes


class SortKey(NamedTuple):
    attribute: bytes
    rule: bytes | None
    reverse: bool


class SyncRequest(NamedTuple):
    mode: int
    cookie: bytes
    reload_hint: bool  # the client prefers a full reload to the result code syncRefreshRequired


class EntrySyncState(NamedTuple):
    state: int
    uuid: bytes  # empty if the entry has no Sync State control
    has_cookie: bool


def _decode_sequence(value: bytes | None) -> bytes:
    (content,) = ber.decode_fields(value or b"", SEQUENCE)
    return content


def _encode_optional_cookie(cookie: bytes | None) -> bytes:
    return ber.encode_string(cookie) if cookie else b""


def _encode_optional_flag(flag: bool) -> bytes:
    return ber.encode_boolean(True) if flag else b""


def decode_paging(value: bytes | None) -> PagingRequest:
    """Decode the `value` of a paging control."""
    size, cookie = ber.decode_fields(_decode_sequence(value), INTEGER, OCTET_STRING)
    return PagingRequest(ber.decode_integer(size), cookie)


def build_paging_control(cookie: bytes, size: int = 0) -> Control:
    """Return a paging control with `cookie`. In a request, `size` is the number of entries in a page."""
    return Control(PAGING, ber.encode_sequence(ber.encode_integer(size), ber.encode_string(cookie)))


def decode_sort(value: bytes | None) -> list[SortKey]:
    """Decode the `value` of a sort request control."""
    keys = []
    for _, content in ber.decode_elements(_decode_sequence(value)):
        (attribute,) = ber.decode_fields(content, OCTET_STRING)
        fields = dict(ber.decode_elements(content))
        reverse = ber.decode_boolean(fields.get(_REVERSE_ORDER, b""))
        keys.append(SortKey(attribute, fields.get(_ORDERING_RULE), reverse))
    return keys


def build_sort_response_control(code: int, attribute: bytes = b"") -> Control:
    """Return a sort response control with the result `code`. `attribute` is the sort key that caused a failure."""
    failed_attribute = ber.encode_string(attribute, _FAILED_ATTRIBUTE) if attribute else b""
    return Control(SORT_RESPONSE, ber.encode_sequence(ber.encode_integer(code, ENUMERATED), failed_attribute))


SORT_SUCCEEDED = build_sort_response_control(ResultCode.SUCCESS)


def build_sync_request_control(mode: int) -> Control:
    """Return a sync request control without a cookie. `mode` is REFRESH_ONLY or REFRESH_AND_PERSIST."""
    return Control(SYNC_REQUEST, ber.encode_sequence(ber.encode_integer(mode, ENUMERATED)))


def decode_sync_request(value: bytes | None) -> SyncRequest:
    """Decode the `value` of a sync request control."""
    content = _decode_sequence(value)
    (mode,) = ber.decode_fields(content, ENUMERATED)
    fields = dict(ber.decode_elements(content))
    reload_hint = ber.decode_boolean(fields.get(BOOLEAN, b""))
    return SyncRequest(ber.decode_integer(mode), fields.get(OCTET_STRING, b""), reload_hint)


def build_sync_state_control(state: SyncState, uuid: bytes, cookie: bytes | None = None) -> Control:
    """Return the control that gives the `state` of the entry with `uuid`, and optionally a new `cookie`."""
    fields = ber.encode_integer(state, ENUMERATED), ber.encode_string(uuid), _encode_optional_cookie(cookie)
    return Control(SYNC_STATE, ber.encode_sequence(*fields))


# Every entry of a refresh has these bytes as its controls, followed by its UUID.
_SYNC_ADD_PREFIX = framing.encode_controls([build_sync_state_control(SyncState.ADD, bytes(_UUID_BYTES))])[:-_UUID_BYTES]


def encode_sync_add_controls(uuid: bytes) -> bytes:
    """Return the encoded controls of an added entry with `uuid` and no cookie."""
    return _SYNC_ADD_PREFIX + uuid


def decode_sync_state(encoded_controls: bytes) -> EntrySyncState:
    """Decode the Sync State control among an entry's `encoded_controls`. An entry without one counts as added."""
    if encoded_controls[:-_UUID_BYTES] == _SYNC_ADD_PREFIX:
        return EntrySyncState(SyncState.ADD, encoded_controls[-_UUID_BYTES:], False)
    if encoded_controls:
        for control in framing.decode_controls(encoded_controls):
            if control.oid == SYNC_STATE:
                content = _decode_sequence(control.value)
                state, uuid = ber.decode_fields(content, ENUMERATED, OCTET_STRING)
                has_cookie = len(ber.decode_elements(content)) > 2
                return EntrySyncState(ber.decode_integer(state), uuid, has_cookie)
    return EntrySyncState(SyncState.ADD, b"", False)


def build_sync_done_control(cookie: bytes, deletes: bool) -> Control:
    """Return the control that ends a refreshOnly search with `cookie`. `deletes` is the field refreshDeletes."""
    return Control(SYNC_DONE, ber.encode_sequence(_encode_optional_cookie(cookie), _encode_optional_flag(deletes)))


def _encode_sync_info(choice: int, content: bytes) -> bytes:
    return ber.encode_sequence(
        ber.encode_string(SYNC_INFO, _INTERMEDIATE_NAME),
        ber.encode_string(ber.encode_tlv(choice, content), _INTERMEDIATE_VALUE),
        tag=messages.INTERMEDIATE,
    )


def encode_refresh_done(cookie: bytes, deletes: bool) -> bytes:
    """Return the message that ends a refresh with `cookie`: a delete phase if `deletes`, else a present phase."""
    choice = REFRESH_DELETE if deletes else REFRESH_PRESENT
    return _encode_sync_info(choice, _encode_optional_cookie(cookie))


def encode_sync_id_set(uuids: Iterable[bytes], deleted: bool) -> bytes:
    """Return the message that lists `uuids` as `deleted`, or else as present."""
    encoded_uuids = ber.encode_sequence(*map(ber.encode_string, uuids), tag=SET)
    return _encode_sync_info(SYNC_ID_SET, _encode_optional_flag(deleted) + encoded_uuids)


class SyncInfo(NamedTuple):
    refresh_done: bool = False
    deleted_uuids: tuple[bytes, ...] = ()

    @classmethod
    def decode(cls, content: bytes) -> SyncInfo:
        """Decode the `content` of an intermediate response. One that is not a Sync Info message gives the defaults."""
        name, value = ber.decode_fields(content, _INTERMEDIATE_NAME, _INTERMEDIATE_VALUE)
        if name != SYNC_INFO or not value:
            return cls()
        choice, choice_content = ber.decode_elements(value)[0]
        if choice == NEW_COOKIE:
            return cls()
        fields = dict(ber.decode_elements(choice_content))
        if choice != SYNC_ID_SET:
            return cls(refresh_done=BOOLEAN not in fields or ber.decode_boolean(fields[BOOLEAN]))
        if not ber.decode_boolean(fields.get(BOOLEAN, b"")):
            return cls()
        return cls(deleted_uuids=tuple(uuid for _, uuid in ber.decode_elements(fields.get(SET, b""))))
