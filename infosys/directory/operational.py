"""The operational attributes of an entry. They are not stored, but computed when a client requests them."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache, partial

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry, decode_values
from infosys.ldap import messages
from infosys.ldap.matching_rules import format_generalized_time
from infosys.ldap.schema import AttributeType, Schema

# Returns one encoded attribute of an entry.
type AttributeReader = Callable[[Entry], bytes | None]

SUBSCHEMA_DN = b"cn=Subschema"
MICROSECONDS_PER_SECOND = 1_000_000
# These never change during the life of a node of the tree.
IMMUTABLE_ATTRIBUTES = ("entryUUID", "creatorsName", "createTimestamp", "modifiersName", "subschemaSubentry")
_CREATOR_DN = b"o=infosys"


def compute_entry_uuid(normalized_dn: bytes) -> bytes:
    """Return the UUID of the entry with `normalized_dn`. It is the same after a restart and on every replica."""
    return uuid.uuid5(uuid.NAMESPACE_X500, normalized_dn).bytes


@lru_cache(1024)
def _format_timestamp(version: int) -> bytes:
    return format_generalized_time(version // MICROSECONDS_PER_SECOND).encode()


@lru_cache(1024)
def format_csn(version: int, origin: int = 0) -> bytes:
    """Return a `version` of the tree as a change sequence number, which OpenLDAP replicas require.

    `origin` is stored in the last field, to identify the server.
    """
    seconds, microseconds = divmod(version, MICROSECONDS_PER_SECOND)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y%m%d%H%M%S}.{microseconds:06}Z#000000#000#{origin:06x}".encode()


def _find_structural_class(schema: Schema, class_attribute: bytes | None) -> bytes:
    """Return the name of the most derived structural class in the encoded `class_attribute`."""
    names = decode_values(class_attribute) if class_attribute else []
    classes = filter(None, map(schema.find_class, names))
    structural_classes = [object_class for object_class in classes if object_class.is_structural]
    if not structural_classes:
        return b"top"
    return max(structural_classes, key=lambda object_class: len(object_class.get_superclass_chain())).name.encode()


def _encode_computed_attribute(name: bytes, compute_value: Callable[[Entry], bytes], entry: Entry) -> bytes:
    return messages.encode_attribute(name, [compute_value(entry)])


def build_operational_readers(schema: Schema) -> dict[AttributeType, AttributeReader]:
    """Return a reader for each operational type in `schema` except hasSubordinates, which depends on other entries."""
    class_type = schema["objectClass"]
    structural_classes = BoundedCache(
        partial(_find_structural_class, schema), max_bytes=256 << 10, get_size=lambda key, _: len(key or b"")
    )
    value_functions: dict[str, Callable[[Entry], bytes]] = {
        "structuralObjectClass": lambda entry: structural_classes[entry.get_attribute(class_type)],
        "entryUUID": lambda entry: str(uuid.UUID(bytes=compute_entry_uuid(entry.normalized_dn))).encode(),
        "creatorsName": lambda entry: _CREATOR_DN,
        "createTimestamp": lambda entry: _format_timestamp(entry.created_version),
        "entryCSN": lambda entry: format_csn(entry.modified_version),
        "modifiersName": lambda entry: _CREATOR_DN,
        "modifyTimestamp": lambda entry: _format_timestamp(entry.modified_version),
        "entryDN": lambda entry: entry.raw_dn,
        "subschemaSubentry": lambda entry: SUBSCHEMA_DN,
    }
    return {
        schema[name]: partial(_encode_computed_attribute, name.encode(), compute_value)
        for name, compute_value in value_functions.items()
    }
