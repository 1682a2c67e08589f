"""Encodes and decodes the requests and responses of LDAP (RFC 4511). An *operation* is an encoded protocolOp."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from infosys.cache import BoundedCache
from infosys.ldap import ber
from infosys.ldap.ber import BOOLEAN, ENUMERATED, INTEGER, OCTET_STRING, SEQUENCE, SET, BerError
from infosys.ldap.filter_parser import PRESENT
from infosys.ldap.result import LdapError, ResultCode

# Tags of operations.
BIND = 0x60
BIND_RESPONSE = 0x61
UNBIND = 0x42
SEARCH = 0x63
SEARCH_ENTRY = 0x64
SEARCH_DONE = 0x65
SEARCH_REFERENCE = 0x73
MODIFY = 0x66
ADD = 0x68
DELETE = 0x4A
MODIFY_DN = 0x6C
COMPARE = 0x6E
ABANDON = 0x50
EXTENDED = 0x77
EXTENDED_RESPONSE = 0x78
INTERMEDIATE = 0x79
# The tag of the final response to each request that has one.
RESPONSE_TAGS = {
    BIND: BIND_RESPONSE,
    SEARCH: SEARCH_DONE,
    MODIFY: 0x67,
    ADD: 0x69,
    DELETE: 0x6B,
    MODIFY_DN: 0x6D,
    COMPARE: 0x6F,
    EXTENDED: EXTENDED_RESPONSE,
}

# Tags of fields.
SIMPLE_AUTH = 0x80
SASL_AUTH = 0xA3
SERVER_SASL_CREDENTIALS = 0x87
REQUEST_NAME = 0x80
REQUEST_VALUE = 0x81
RESPONSE_NAME = 0x8A
RESPONSE_VALUE = 0x8B

# OIDs of extended operations.
START_TLS = b"1.3.6.1.4.1.1466.20037"
WHO_AM_I = b"1.3.6.1.4.1.4203.1.11.3"
CANCEL = b"1.3.6.1.1.8"
NOTICE_OF_DISCONNECTION = b"1.3.6.1.4.1.1466.20036"

MAX_INT = 2**31 - 1
_NEVER_DEREF_ALIASES = 0
_DEREF_ALWAYS = 3


class Scope(IntEnum):
    BASE = 0
    ONE = 1
    SUB = 2
    CHILDREN = 3


class LdapResult(NamedTuple):
    code: int
    matched_dn: bytes = b""
    message: str = ""

    @classmethod
    def decode(cls, content: bytes) -> LdapResult:
        """Decode the `content` of a response."""
        code, matched_dn, message = ber.decode_fields(content, ENUMERATED, OCTET_STRING, OCTET_STRING)
        return cls(ber.decode_integer(code), matched_dn, message.decode(errors="replace"))

    def encode(self, tag: int, extra: bytes = b"") -> bytes:
        """Return the response operation with `tag`. `extra` holds the encoded fields that follow the result."""
        return ber.encode_sequence(
            ber.encode_integer(self.code, ENUMERATED),
            ber.encode_string(self.matched_dn),
            ber.encode_string(self.message),
            extra,
            tag=tag,
        )

    def raise_for_code(self) -> None:
        """Raise LdapError unless the code is success."""
        if self.code != ResultCode.SUCCESS:
            raise LdapError(self.code, self.message, self.matched_dn)


SUCCESS = LdapResult(ResultCode.SUCCESS)
MATCH_ALL_FILTER = ber.encode_string(b"objectClass", PRESENT)


class _SearchOptions(NamedTuple):
    scope: int
    size_limit: int
    time_limit: int
    types_only: bool


_SEARCH_OPTION_TAGS = (ENUMERATED, ENUMERATED, INTEGER, INTEGER, BOOLEAN)
_MIN_SEARCH_OPTIONS_BYTES = 3 * len(_SEARCH_OPTION_TAGS)


def _decode_search_options(encoded: bytes) -> _SearchOptions:
    """Decode the five fields between the base and the filter of a search request."""
    *integers, types_only = ber.decode_fields(encoded, *_SEARCH_OPTION_TAGS)
    scope, deref_aliases, size_limit, time_limit = map(ber.decode_integer, integers)
    ranges = {
        "scope": (scope, Scope.CHILDREN),
        "derefAliases": (deref_aliases, _DEREF_ALWAYS),
        "sizeLimit": (size_limit, MAX_INT),
        "timeLimit": (time_limit, MAX_INT),
    }
    for name, (value, maximum) in ranges.items():
        if not 0 <= value <= maximum:
            raise LdapError(ResultCode.PROTOCOL_ERROR, f"{name} must be from 0 to {maximum:d}")
    return _SearchOptions(scope, size_limit, time_limit, ber.decode_boolean(types_only))


# Clients use few combinations of options. Decoding them takes three times as long as the rest of the request.
_search_options = BoundedCache(_decode_search_options, max_bytes=256 << 10, get_size=lambda encoded, _: len(encoded))


class SearchRequest(NamedTuple):
    base: bytes
    scope: int = Scope.SUB
    filter: bytes = MATCH_ALL_FILTER  # encoded: see filter_parser
    attributes: bytes = b""  # encoded: see encode_attribute_list
    size_limit: int = 0
    time_limit: int = 0
    types_only: bool = False

    @classmethod
    def decode(cls, content: bytes) -> SearchRequest:
        """Decode the `content` of a search operation. Raises BerError, or LdapError for a value out of range."""
        try:
            base_start, base_end = ber.get_content_range(content)
            # Each option nearly always has one content octet, so try that size before parsing the headers.
            filter_start = base_end + _MIN_SEARCH_OPTIONS_BYTES
            options = _search_options.get(content[base_end:filter_start])
            if options is None:
                filter_start = base_end
                for _ in _SEARCH_OPTION_TAGS:
                    _, filter_start = ber.get_content_range(content, filter_start)
                options = _search_options[content[base_end:filter_start]]
            _, filter_end = ber.get_content_range(content, filter_start)
            attributes_start, attributes_end = ber.get_content_range(content, filter_end)
        except IndexError:
            raise BerError("truncated search request") from None
        if content[0] != OCTET_STRING or content[filter_end] != SEQUENCE or attributes_end > len(content):
            raise BerError("malformed search request: expected a base DN first and an attribute list last")
        scope, size_limit, time_limit, types_only = options
        base = content[base_start:base_end]
        encoded_filter = content[filter_start:filter_end]
        attributes = content[attributes_start:attributes_end]
        return cls(base, scope, encoded_filter, attributes, size_limit, time_limit, types_only)

    def encode(self) -> bytes:
        return ber.encode_sequence(
            ber.encode_string(self.base),
            ber.encode_integer(self.scope, ENUMERATED),
            ber.encode_integer(_NEVER_DEREF_ALIASES, ENUMERATED),
            ber.encode_integer(self.size_limit),
            ber.encode_integer(self.time_limit),
            ber.encode_boolean(self.types_only),
            self.filter,
            ber.encode_tlv(SEQUENCE, self.attributes),
            tag=SEARCH,
        )


def encode_attribute_list(names: Iterable[str]) -> bytes:
    """Return the `attributes` field of a SearchRequest that selects `names`."""
    return b"".join(map(ber.encode_string, names))


def encode_attribute(name: bytes, values: Sequence[bytes]) -> bytes:
    """Return the PartialAttribute with `name` and `values`."""
    encoded_values = [ber.encode_tlv(OCTET_STRING, value) for value in values]
    value_set = ber.encode_tlv(SET, b"".join(encoded_values))
    return ber.encode_tlv(SEQUENCE, ber.encode_tlv(OCTET_STRING, name) + value_set)


def decode_attribute(encoded: bytes) -> tuple[bytes, list[bytes]]:
    """Return the name and the values of the PartialAttribute `encoded`."""
    try:
        name_offset, _ = ber.get_content_range(encoded)
        name_start, name_end = ber.get_content_range(encoded, name_offset)
        values_tag = encoded[name_end]
    except IndexError:
        raise BerError("truncated attribute") from None
    if encoded[name_offset] != OCTET_STRING or values_tag != SET:
        raise BerError("malformed attribute: expected a name and a set of values")
    return encoded[name_start:name_end], ber.split_children(encoded, name_end, with_headers=False)


# By content length. A lookup takes a quarter of the time of `encode_header`.
_STRING_HEADERS = BoundedCache(partial(ber.encode_header, OCTET_STRING), 4096)
_SEQUENCE_HEADERS = BoundedCache(partial(ber.encode_header, SEQUENCE), 4096)


def encode_entry(dn: bytes, attributes: bytes, tag: int = SEARCH_ENTRY) -> bytes:
    """Return the search result entry with `dn` and the encoded `attributes`. With `tag` ADD, it is an add request."""
    dn_header = _STRING_HEADERS[len(dn)]
    attributes_header = _SEQUENCE_HEADERS[len(attributes)]
    header = ber.encode_header(tag, len(dn_header) + len(dn) + len(attributes_header) + len(attributes))
    return b"".join((header, dn_header, dn, attributes_header, attributes))


def split_entry(content: bytes) -> tuple[bytes, list[bytes]]:
    """Return the DN and the attributes in the `content` of a search result entry or an add request.

    The attributes stay encoded, so that a cache can skip the decoding of repeated ones.
    """
    try:
        dn_start, dn_end = ber.get_content_range(content)
    except IndexError:
        raise BerError("truncated entry") from None
    return content[dn_start:dn_end], ber.split_children(content, dn_end)


def encode_add_request(dn: str, attributes: Mapping[str, Sequence[str]]) -> bytes:
    """Return the operation that adds an entry with `dn` and `attributes`."""
    encoded_attributes = (
        encode_attribute(name.encode(), [value.encode() for value in values]) for name, values in attributes.items()
    )
    return encode_entry(dn.encode(), b"".join(encoded_attributes), ADD)


def encode_simple_bind(dn: str = "", password: str = "", version: int = 3) -> bytes:
    """Return the operation that binds as `dn` with `password` under the LDAP `version`. The default is anonymous."""
    authentication = ber.encode_string(password, SIMPLE_AUTH)
    return ber.encode_sequence(ber.encode_integer(version), ber.encode_string(dn), authentication, tag=BIND)


def encode_sasl_bind(mechanism: str = "EXTERNAL") -> bytes:
    """Return the operation that binds with the SASL `mechanism`."""
    # Unless the empty credentials are sent, slapd asks for them in a second round trip.
    authentication = ber.encode_sequence(ber.encode_string(mechanism), ber.encode_string(""), tag=SASL_AUTH)
    return ber.encode_sequence(ber.encode_integer(3), ber.encode_string(""), authentication, tag=BIND)


def encode_extended_request(oid: bytes) -> bytes:
    """Return the extended operation with `oid` and no value."""
    return ber.encode_tlv(EXTENDED, ber.encode_string(oid, REQUEST_NAME))


UNBIND_REQUEST = ber.encode_tlv(UNBIND, b"")
