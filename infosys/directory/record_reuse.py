"""Recognizes the records that are unchanged since the previous run, so that they need not be parsed again.

A provider writes the current time into GLUE2EntityCreationTime on every run, even if nothing else has changed. That
attribute is therefore excluded from the hash, and its new value is patched into the published entry.
"""

from collections.abc import Iterable

from infosys.directory.entry import Entry
from infosys.ldap import ber

# `hash` is SipHash with a random key, so a source cannot construct a collision. A 60-bit int takes the least memory.
_HASH_MASK = (1 << 60) - 1
_CREATION_TIME_PREFIX = b"\nGLUE2EntityCreationTime: "
_ENCODED_CREATION_TIME_NAME = ber.encode_string(b"GLUE2EntityCreationTime")
_SHORT_HEADER_BYTES = 2

# The hash of an input without its creation time, and the part of the input with that time, which may be empty.
type HashedInput = tuple[int, bytes]


def hash_record(record: bytes) -> HashedInput:
    """Return the hash of the LDIF `record`, and its line with the creation time."""
    before, prefix, after = record.rpartition(_CREATION_TIME_PREFIX)
    if not prefix:
        return hash(record) & _HASH_MASK, b""
    value, _, after = after.partition(b"\n")
    return hash((before, after)) & _HASH_MASK, prefix[1:] + value


def hash_search_entry(content: bytes, salt: int) -> HashedInput:
    """Return the hash of the search result entry `content`, and its encoded creation time.

    `salt` is the hash of all else that decides the resulting entry. `content` is not decoded, so the caller must check
    that the second item is one of its attributes, and not a part of a value, before it stores the hash.
    """
    start = content.find(_ENCODED_CREATION_TIME_NAME) - _SHORT_HEADER_BYTES
    is_unique = start >= 0 and content.rfind(_ENCODED_CREATION_TIME_NAME) == start + _SHORT_HEADER_BYTES
    if not is_unique or content[start + 1] >= ber.LONG_FORM:
        return hash((salt, content)) & _HASH_MASK, b""
    end = start + _SHORT_HEADER_BYTES + content[start + 1]
    return hash((salt, content[: start + _SHORT_HEADER_BYTES], content[end:])) & _HASH_MASK, content[start:end]


def index_by_input_hash(entries: Iterable[Entry]) -> dict[int, Entry]:
    """Return those of `entries` that may be reused, by their `input_hash`."""
    return {entry.input_hash: entry for entry in entries if entry.input_hash}
