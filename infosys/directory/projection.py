"""Reduces entries to the attributes that a search requests."""

from collections.abc import Callable, Hashable, Iterable

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry, EntryLayout
from infosys.directory.operational import AttributeReader
from infosys.directory.tree import Tree
from infosys.ldap import ber, messages
from infosys.ldap.schema import AttributeType, Schema

_ALL_USER_ATTRIBUTES = b"*"
_ALL_OPERATIONAL_ATTRIBUTES = b"+"
_MAX_CACHED_LAYOUTS = 256
_LAYOUT_CACHE_BYTES = 2 << 20


def _resolve_requested_types(schema: Schema, names: Iterable[bytes]) -> set[AttributeType]:
    """Return the types that `names` select: each attribute with its subtypes, and the attributes of each `@class`."""
    attribute_types = set()
    for name in names:
        attribute_type = schema.find_attribute(name)
        object_class = schema.find_class(name[1:]) if name.startswith(b"@") else None
        if attribute_type:
            attribute_types.update(attribute_type.get_type_and_subtypes())
        elif object_class:
            for ancestor in object_class.get_superclass_chain():
                attribute_types.update(schema[allowed_name] for allowed_name in ancestor.must + ancestor.may)
    return attribute_types


def _remove_values(attribute: bytes) -> bytes:
    encoded_name, _ = ber.split_children(attribute)
    return ber.encode_sequence(encoded_name, ber.encode_tlv(ber.SET, b""))


class Projection:
    """The encoded attribute list `names` of a search of `tree`. With `types_only`, attributes have no values.

    `has_children` gives hasSubordinates for a normalized DN.
    """

    def __init__(self, tree: Tree, names: bytes, types_only: bool, has_children: Callable[[bytes], bool]) -> None:
        self.requested_names = {name.lower() for _, name in ber.decode_elements(names)} or {_ALL_USER_ATTRIBUTES}
        self._requested_types = _resolve_requested_types(tree.schema, self.requested_names)
        self._types_only = types_only
        self._has_children = has_children
        self._derived_values = tree.derived_values
        readers = tree.operational_readers | {tree.schema["hasSubordinates"]: self._read_has_subordinates}
        self._operational_readers: list[AttributeReader] = [
            reader for attribute_type, reader in readers.items() if self._is_requested(attribute_type)
        ]
        self._indexes_by_layout = BoundedCache(
            self._find_requested_indexes,
            _MAX_CACHED_LAYOUTS,
            max_bytes=_LAYOUT_CACHE_BYTES,
            get_size=lambda layout, _: layout.size_bytes,
        )
        requests_all = _ALL_USER_ATTRIBUTES in self.requested_names
        # Whether the output for an entry of the tree is `entry.encoded` itself.
        self.is_identity = requests_all and not types_only and not self._operational_readers
        # Equal for projections with equal output. None if the output depends on more than `entry.encoded`.
        self.cache_key: Hashable | None = None
        if not self._operational_readers:
            self.cache_key = frozenset(self._requested_types), requests_all, types_only

    @property
    def size_bytes(self) -> int:
        """The approximate memory of this object, without the layouts that it shares with entries."""
        return 100 * (len(self.requested_names) + len(self._requested_types) + _MAX_CACHED_LAYOUTS)

    def encode(self, entry: Entry) -> bytes:
        """Return the search result entry for `entry`. One that is not in the tree gets no computed attributes."""
        attributes = entry.get_attributes_at(self._indexes_by_layout[entry.layout])
        if self._operational_readers and entry.modified_version:
            attributes += filter(None, (read_attribute(entry) for read_attribute in self._operational_readers))
        if self._types_only:
            attributes = list(map(_remove_values, attributes))
        return messages.encode_entry(entry.raw_dn, b"".join(attributes))

    def encode_all(self, entries: Iterable[Entry]) -> list[bytes]:
        """Like `encode` for each of `entries`, with a cache. They must be entries of the tree."""
        if self.is_identity:
            return [entry.encoded for entry in entries]
        if self.cache_key is None:
            return list(map(self.encode, entries))
        return list(map(self._derived_values.get_cached_function(self.cache_key, self.encode, len), entries))

    def _is_requested(self, attribute_type: AttributeType) -> bool:
        wildcard = _ALL_OPERATIONAL_ATTRIBUTES if attribute_type.is_operational else _ALL_USER_ATTRIBUTES
        return attribute_type in self._requested_types or wildcard in self.requested_names

    def _find_requested_indexes(self, layout: EntryLayout) -> list[int]:
        return [index for attribute_type, index in layout.index_by_type.items() if self._is_requested(attribute_type)]

    def _read_has_subordinates(self, entry: Entry) -> bytes:
        value = b"TRUE" if self._has_children(entry.normalized_dn) else b"FALSE"
        return messages.encode_attribute(b"hasSubordinates", [value])
