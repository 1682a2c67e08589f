"""An entry is stored as the BER bytes that a client receives. Its DN and values are decoded from those on demand."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from weakref import WeakValueDictionary

from msgspec import Struct

from infosys.cache import BoundedCache
from infosys.ldap import ber, messages
from infosys.ldap.schema import AttributeType, Schema

_OFFSET_BYTES = 4
_unpack_offset_pair = struct.Struct("<II").unpack_from


class EntryLayout:
    """The attribute types of an entry, in order. A grid has a few dozen layouts, so work per layout is cheap."""

    def __init__(self, attribute_types: tuple[AttributeType, ...]) -> None:
        self.attribute_types = attribute_types
        self.index_by_type: dict[AttributeType, int] = {}
        self.index_by_canonical_name: dict[bytes, int] = {}
        self.index_by_name: dict[str, int] = {}  # every name of each type, as defined and in lowercase
        for index, attribute_type in enumerate(attribute_types):
            self.index_by_type[attribute_type] = index
            self.index_by_canonical_name[attribute_type.canonical_name] = index
            for name in attribute_type.names:
                self.index_by_name[name] = self.index_by_name[name.lower()] = index
        self.unpack_offsets = struct.Struct(f"<{len(attribute_types) + 1}I").unpack

    @property
    def size_bytes(self) -> int:
        """The approximate memory that a reference to this layout retains."""
        return 1000 + 300 * len(self.attribute_types)


_layouts = WeakValueDictionary[tuple[AttributeType, ...], EntryLayout]()


def get_layout(attribute_types: tuple[AttributeType, ...]) -> EntryLayout:
    """Return the one layout with `attribute_types`. It is freed with the last entry that uses it."""
    layout = _layouts.get(attribute_types)
    if layout is None:
        layout = _layouts[attribute_types] = EntryLayout(attribute_types)
    return layout


def _pack_offsets(sizes: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{len(sizes)}I", *accumulate(sizes))


# Entries of one class often have attributes of the same sizes, and then share one copy of their offsets.
_offsets_by_sizes = BoundedCache(_pack_offsets, max_bytes=2 << 20, get_size=lambda _, offsets: 3 * len(offsets))


def decode_values(attribute: bytes) -> list[bytes]:
    """Return the values of an encoded `attribute` of an entry. The encoding is not validated."""
    if attribute[1] < ber.LONG_FORM:
        # Every header is two bytes. Most attributes are like this, and have one value.
        set_start = attribute[3] + 6
        if set_start < len(attribute) and set_start + 2 + attribute[set_start + 1] == len(attribute):
            return [attribute[set_start + 2 :]]
    return messages.decode_attribute(attribute)[1]


def decode_text_values(attribute: bytes) -> list[str]:
    """Return the values of an encoded `attribute` as text."""
    return [value.decode(errors="replace") for value in decode_values(attribute)]


# Not tracked by the cyclic garbage collector, which would otherwise pause to visit every entry of a grid.
class Entry(Struct, gc=False, eq=False):
    """An entry whose content never changes. It is compared and hashed by identity."""

    normalized_dn: bytes  # see ldap.dn
    encoded: bytes  # a SearchResultEntry
    layout: EntryLayout
    offsets: bytes  # packed: where each attribute starts in `encoded`, and where the last one ends
    created_version: int = 0  # see Tree.version; 0 outside the tree
    modified_version: int = 0
    line: int = 0  # of its `dn:` line in the output of its source
    input_hash: int = 0  # of the input that it was parsed from, or 0 if that must be parsed again: see EntryParser

    @classmethod
    def from_encoded_attributes(
        cls, dn: bytes, normalized_dn: bytes, layout: EntryLayout, attributes: Sequence[bytes]
    ) -> Entry:
        """Return the entry with the canonical `dn` and the encoded `attributes`, whose types are those of `layout`."""
        joined = b"".join(attributes)
        encoded = messages.encode_entry(dn, joined)
        offsets = _offsets_by_sizes[len(encoded) - len(joined), *map(len, attributes)]
        return cls(normalized_dn, encoded, layout, offsets)

    @classmethod
    def from_values(cls, dn: bytes, normalized_dn: bytes, values: Mapping[AttributeType, Sequence[bytes]]) -> Entry:
        """Return the entry with the canonical `dn` and `values`, which are not validated."""
        attributes = [
            messages.encode_attribute(attribute_type.canonical_name, attribute_values)
            for attribute_type, attribute_values in values.items()
        ]
        return cls.from_encoded_attributes(dn, normalized_dn, get_layout(tuple(values)), attributes)

    @classmethod
    def from_attributes(cls, schema: Schema, dn: str | bytes, attributes: Mapping[str, Iterable[str | bytes]]) -> Entry:
        """Return an entry that the node itself generates, with `dn` and the values in `attributes`.

        Each name must be in `schema`. Repeated values and attributes without values are omitted.
        """
        values_by_type = {}
        for name, values in attributes.items():
            distinct_values = list(dict.fromkeys(map(_encode_text, values)))
            if distinct_values:
                values_by_type[schema[name]] = distinct_values
        parsed_dn = schema.lenient_dn_normalizer.parse(_encode_text(dn))
        return cls.from_values(parsed_dn.canonical, parsed_dn.normalized, values_by_type)

    @property
    def raw_dn(self) -> bytes:
        """The canonical DN."""
        dn_offset, _ = ber.get_content_range(self.encoded)
        start, end = ber.get_content_range(self.encoded, dn_offset)
        return self.encoded[start:end]

    def get_attribute_at(self, index: int) -> bytes:
        """Return the encoded attribute at `index` of the layout."""
        start, end = _unpack_offset_pair(self.offsets, _OFFSET_BYTES * index)
        return self.encoded[start:end]

    def get_attributes_at(self, indexes: Iterable[int]) -> list[bytes]:
        """Return the encoded attributes at `indexes` of the layout."""
        encoded = self.encoded
        offsets = self.layout.unpack_offsets(self.offsets)
        return [encoded[offsets[index] : offsets[index + 1]] for index in indexes]

    def get_attribute(self, attribute_type: AttributeType) -> bytes | None:
        """Return the encoded attribute of `attribute_type`, or None if the entry has none."""
        index = self.layout.index_by_type.get(attribute_type)
        if index is None:
            return None
        start, end = _unpack_offset_pair(self.offsets, _OFFSET_BYTES * index)
        return self.encoded[start:end]

    def decode_attributes(self) -> dict[AttributeType, list[bytes]]:
        """Return the values of every attribute."""
        return {
            attribute_type: decode_values(self.get_attribute_at(index))
            for attribute_type, index in self.layout.index_by_type.items()
        }

    def replace_attributes(self, values: Mapping[AttributeType, Sequence[bytes]]) -> Entry:
        """Return a copy that has `values` in place of all its attributes."""
        return self._copy_versions_to(Entry.from_values(self.raw_dn, self.normalized_dn, values))

    def patch_attribute(self, attribute_type: AttributeType, attribute: bytes) -> Entry | None:
        """Return this entry if it has the encoded `attribute` of `attribute_type`, or else a copy that has it.

        Return None if the attribute that it would replace has another size.
        """
        start, end = _unpack_offset_pair(self.offsets, _OFFSET_BYTES * self.layout.index_by_type[attribute_type])
        if len(attribute) != end - start:
            return None
        if self.encoded[start:end] == attribute:
            return self
        encoded = b"".join((self.encoded[:start], attribute, self.encoded[end:]))
        return Entry(self.normalized_dn, encoded, self.layout, self.offsets, input_hash=self.input_hash)

    def omit_attributes(self, attribute_types: frozenset[AttributeType]) -> Entry:
        """Return a copy without the attributes of `attribute_types`."""
        layout, indexes = _reduced_layouts[self.layout, attribute_types]
        attributes = self.get_attributes_at(indexes)
        copy = Entry.from_encoded_attributes(self.raw_dn, self.normalized_dn, layout, attributes)
        return self._copy_versions_to(copy)

    def _copy_versions_to(self, copy: Entry) -> Entry:
        copy.created_version = self.created_version
        copy.modified_version = self.modified_version
        return copy

    # Access as text, for code that does not handle LDAP. Attribute names may have any case.

    @property
    def dn(self) -> str:
        return self.raw_dn.decode()

    def get(self, name: str) -> list[str]:
        """Return the values of the attribute `name`, which are none if the entry lacks it."""
        index_by_name = self.layout.index_by_name
        index = index_by_name.get(name if name in index_by_name else name.lower())
        if index is None:
            return []
        return decode_text_values(self.get_attribute_at(index))

    def get_first_value(self, name: str) -> str | None:
        """Return the first value of the attribute `name`, or None if the entry lacks it."""
        values = self.get(name)
        return values[0] if values else None

    def items(self) -> Iterator[tuple[AttributeType, list[str]]]:
        """Yield the type and the values of each attribute."""
        for attribute_type, index in self.layout.index_by_type.items():
            yield attribute_type, decode_text_values(self.get_attribute_at(index))


def _encode_text(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def _reduce_layout(key: tuple[EntryLayout, frozenset[AttributeType]]) -> tuple[EntryLayout, list[int]]:
    """Return a layout without some of its types, and the indexes that the remaining types had."""
    layout, omitted_types = key
    remaining = {
        attribute_type: index
        for attribute_type, index in layout.index_by_type.items()
        if attribute_type not in omitted_types
    }
    return get_layout(tuple(remaining)), list(remaining.values())


_reduced_layouts = BoundedCache(_reduce_layout, max_bytes=8 << 20, get_size=lambda key, _: 2 * key[0].size_bytes)
