"""All indexes of a tree. An index is created when a filter first uses it, and is kept current from then on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from pyroaring import BitMap

from infosys.directory.entry import Entry, EntryLayout
from infosys.directory.index import AttributeIndex, Replacement
from infosys.directory.operational import IMMUTABLE_ATTRIBUTES, AttributeReader
from infosys.ldap.matching_rules import MatchingRule
from infosys.ldap.schema import AttributeType, Schema

# The normalizer of a matching rule, and whether the values are those of RDNs.
type _IndexKey = tuple[Callable[[bytes], object], bool]


class IndexSet:
    """An index holds each distinct normalized value once and frees it with its last node.

    Rules with the same normalizer share an index, so the total size is a small multiple of that of the entries.
    """

    def __init__(self, schema: Schema, operational_readers: Mapping[AttributeType, AttributeReader]) -> None:
        self._schema = schema
        self._operational_readers = operational_readers
        self._all_nodes = BitMap()
        self._nodes_by_type = defaultdict(BitMap, dict.fromkeys(operational_readers, self._all_nodes))
        self._indexes_by_type: dict[AttributeType, dict[_IndexKey, AttributeIndex]] = {}
        self._schema_version = schema.version

    def get_nodes_with(self, attribute_type: AttributeType) -> BitMap:
        """Return the nodes that have `attribute_type`. The bitmap is kept current; the caller must not modify it."""
        return self._nodes_by_type[attribute_type]

    def get_index(self, attribute_type: AttributeType, rule: MatchingRule, in_rdn: bool = False) -> AttributeIndex:
        """Return the index of `attribute_type` under `rule`: of its values in RDNs if `in_rdn`, else in entries."""
        indexes = self._indexes_by_type.setdefault(attribute_type, {})
        index = indexes.get((rule.normalize, in_rdn))
        if index is None:
            index = indexes[rule.normalize, in_rdn] = AttributeIndex(
                self._schema,
                attribute_type,
                rule,
                self._nodes_by_type[attribute_type],
                in_rdn=in_rdn,
                operational_reader=self._operational_readers.get(attribute_type),
            )
        return index

    def apply_changes(self, changes: Iterable[tuple[int, Entry | None, Entry | None]]) -> None:
        """Update every index for `changes` (see tree.NodeChange). A change of layout is a removal and an addition."""
        added_nodes = defaultdict[EntryLayout, list[int]](list)
        removed_entries = defaultdict[EntryLayout, dict[int, Entry]](dict)
        replacements = defaultdict[EntryLayout, list[Replacement]](list)
        for node, old_entry, new_entry in changes:
            if old_entry and new_entry and old_entry.layout is new_entry.layout:
                replacements[new_entry.layout].append((node, old_entry, new_entry))
                continue
            if old_entry:
                removed_entries[old_entry.layout][node] = old_entry
            if new_entry:
                added_nodes[new_entry.layout].append(node)
        for layout, old_entries in removed_entries.items():
            self._remove_nodes(layout, old_entries)
        for layout, nodes in added_nodes.items():
            self._add_nodes(layout, BitMap(nodes))
        for layout, layout_replacements in replacements.items():
            for index in self._find_indexes(layout):
                if index.attribute_type.name not in IMMUTABLE_ATTRIBUTES:
                    index.replace_entries(layout_replacements)

    def discard_released_types(self) -> None:
        """Free the indexes of auto-registered types that are no longer in the schema."""
        if self._schema_version == self._schema.version:
            return
        self._schema_version = self._schema.version
        for attribute_type, nodes in list(self._nodes_by_type.items()):
            if not nodes and self._schema.find_attribute(attribute_type.lowercase_name) is not attribute_type:
                del self._nodes_by_type[attribute_type]
                self._indexes_by_type.pop(attribute_type, None)

    def _find_indexes(self, layout: EntryLayout) -> list[AttributeIndex]:
        indexed_types = self._indexes_by_type.keys() & [*layout.attribute_types, *self._operational_readers]
        return [index for attribute_type in indexed_types for index in self._indexes_by_type[attribute_type].values()]

    def _add_nodes(self, layout: EntryLayout, nodes: BitMap) -> None:
        self._all_nodes |= nodes
        for attribute_type in layout.attribute_types:
            self._nodes_by_type[attribute_type] |= nodes
        for index in self._find_indexes(layout):
            index.add_nodes(nodes)

    def _remove_nodes(self, layout: EntryLayout, old_entries: dict[int, Entry]) -> None:
        nodes = BitMap(old_entries)
        self._all_nodes -= nodes
        for attribute_type in layout.attribute_types:
            self._nodes_by_type[attribute_type] -= nodes
        for index in self._find_indexes(layout):
            index.remove_nodes(old_entries, nodes)
