"""The index of one attribute type under one normalization. Nodes are indexed when a filter first needs them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from pyroaring import BitMap

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry, decode_values
from infosys.directory.operational import AttributeReader
from infosys.ldap import dn, messages
from infosys.ldap.matching_rules import MatchingRule, NormalizedValue
from infosys.ldap.schema import AttributeType, Schema

CLASS_ATTRIBUTES = ("objectClass", "structuralObjectClass")

# The nodes that have a normalized value. Most values have one node, and an int is much smaller than a bitmap.
type Posting = int | BitMap
# A node, its old entry and its new entry.
type Replacement = tuple[int, Entry, Entry]

_VALUE_CACHE_BYTES = 32 << 10
_SCAN_CACHE_BYTES = 2 << 20
_MAX_CACHED_SCANS = 2048  # clients look up each storage element of a grid by a substring
# An update indexes a changed attribute at once up to this size, and leaves a larger one pending.
_MAX_EAGER_ATTRIBUTE_BYTES = 4096
# If an update changes more than this, the index is cleared instead, and searches rebuild it in steps.
_MAX_EAGER_REMOVAL_BYTES = 256 << 10
_MAX_EAGER_CHANGES = 5000
_SEPARATOR = b"\xff"  # never part of UTF-8
_NO_NODES = BitMap()


def _get_scan_size(key: Hashable, nodes: BitMap) -> int:
    """A bitmap takes at most two bytes for each node, and at most one bit for each ID up to its largest."""
    return min(2 * len(nodes), nodes.max() // 8) if nodes else 0


class AttributeIndex:
    """Maps each normalized value of `attribute_type` under `rule` to its nodes, for all `nodes` that are not `pending`.

    `nodes` is the bitmap, kept current by IndexSet, of the nodes that have the attribute. With `in_rdn`, the index has
    the values in the RDN of each node. `operational_reader` computes the attribute if it is not stored.
    """

    def __init__(
        self,
        schema: Schema,
        attribute_type: AttributeType,
        rule: MatchingRule,
        nodes: BitMap,
        *,
        in_rdn: bool,
        operational_reader: AttributeReader | None,
    ) -> None:
        self.attribute_type = attribute_type
        self.in_rdn = in_rdn
        self.nodes = nodes
        self.normalized_values = BoundedCache(
            self._normalize_attribute, max_bytes=_VALUE_CACHE_BYTES, get_size=lambda attribute, _: 3 * len(attribute)
        )
        self._schema = schema
        self._rule = rule
        self._operational_reader = operational_reader
        self._holds_classes = attribute_type.name in CLASS_ATTRIBUTES
        self._scans = BoundedCache[Hashable, BitMap](
            None, _MAX_CACHED_SCANS, max_bytes=_SCAN_CACHE_BYTES, get_size=_get_scan_size
        )
        self.revision = 0  # incremented by each change of the postings
        self._clear()

    def _clear(self) -> None:
        self.pending = self.nodes.copy()
        self._postings: dict[NormalizedValue, Posting] = {}
        self._peak_value_count = 0
        self._joined_values: bytes | None = None
        self._invalidate_scans()

    def _invalidate_scans(self) -> None:
        self.revision += 1
        if self._scans:
            self._scans.clear()

    # Reading entries

    def read_attribute(self, entry: Entry) -> bytes | None:
        """Return the encoded attribute that this index holds for `entry`, if any."""
        if self.in_rdn:
            return self.read_rdn(entry.raw_dn.partition(b",")[0])
        attribute = entry.get_attribute(self.attribute_type)
        if attribute is None and self._operational_reader:
            return self._operational_reader(entry)
        return attribute

    def read_rdn(self, rdn: bytes) -> bytes | None:
        """Return the values of the indexed type in the canonical `rdn` as an encoded attribute, if there are any."""
        type_name = self.attribute_type.canonical_name
        if rdn.find(type_name + b"=") < 0:
            return None
        if rdn.find(b"\\") >= 0 or rdn.find(b"+") >= 0:
            (pairs,) = dn.parse_rdns(rdn)
        else:
            name, _, value = rdn.partition(b"=")
            pairs = [(name, value)]
        values = [value for name, value in pairs if name == type_name]
        return messages.encode_attribute(type_name, values) if values else None

    def _normalize_attribute(self, attribute: bytes) -> Sequence[NormalizedValue]:
        """Return the distinct normalized values of the encoded `attribute`."""
        values = decode_values(attribute)
        if self._holds_classes:
            return list({name for value in values for name in self._get_class_names(value)})
        if len(values) == 1:
            normalized = self._rule.normalize(values[0])
            return () if normalized is None else (normalized,)
        return list(set(self._rule.normalize_all(values)) - {None})

    def _get_class_names(self, name: bytes) -> list[bytes]:
        """An entry of a class also matches every alias of that class and of its superclasses."""
        object_class = self._schema.find_class(name)
        if not object_class:
            return [name.lower(), b"top"]  # it was auto-registered, and has been released
        return [alias.lower().encode() for ancestor in object_class.get_superclass_chain() for alias in ancestor.names]

    def _group_by_attribute(self, nodes: Iterable[int], entries: Iterable[Entry]) -> dict[bytes | None, list[int]]:
        nodes_by_attribute = defaultdict(list)
        for node, attribute in zip(nodes, map(self.read_attribute, entries), strict=True):
            nodes_by_attribute[attribute].append(node)
        return nodes_by_attribute

    # Lookups

    def find_equal(self, value: NormalizedValue) -> BitMap:
        """Return the indexed nodes that have the normalized `value`. The caller must not modify the result."""
        posting = self._postings.get(value, _NO_NODES)
        if isinstance(posting, int):
            return BitMap([posting])
        return posting

    def get_cached_scan(self, key: Hashable) -> BitMap | None:
        """Return the nodes that `store_scan` stored under `key`, unless the index has changed since."""
        return self._scans.get(key)

    def store_scan(self, key: Hashable, nodes: BitMap, revision: int) -> None:
        """Cache under `key` the `nodes` of a scan that started at `revision`, if that is still current."""
        if revision == self.revision:
            self._scans.store(key, nodes)

    def start_scan(self) -> IndexScan:
        """Return a reader that stays correct for unchanged nodes while the index is updated or cleared."""
        return IndexScan(self._postings)

    def get_all_values(self) -> list[NormalizedValue]:
        """Return the normalized values of all indexed nodes, as a new list."""
        return list(self._postings)

    def get_joined_values(self) -> bytes:
        """Return all normalized text values in one buffer, for `find_values_containing`."""
        if self._joined_values is None:
            self._joined_values = _SEPARATOR.join([b"", *self._postings, b""])
        return self._joined_values

    # Updates

    def index_nodes(self, nodes: Sequence[int], entries: Sequence[Entry], max_bytes: int) -> int:
        """Index the pending `nodes`, which have `entries`, and return the size of their distinct attributes.

        Once that size exceeds `max_bytes`, the remaining nodes stay pending.
        """
        size_bytes = 0
        indexed_nodes = []
        for attribute, group in self._group_by_attribute(nodes, entries).items():
            indexed_nodes += group
            if attribute:
                self._add_postings(self._normalize_attribute(attribute), group)
                size_bytes += len(attribute)
                if size_bytes > max_bytes:
                    break
        self.pending -= BitMap(indexed_nodes)
        self._invalidate_scans()
        return size_bytes

    def add_nodes(self, nodes: BitMap) -> None:
        """Mark `nodes`, which have gained the attribute, as pending."""
        self.pending |= nodes

    def remove_nodes(self, old_entries: dict[int, Entry], nodes: BitMap) -> None:
        """Remove `nodes`, which had `old_entries` and are no longer in `self.nodes`."""
        indexed_nodes = nodes - self.pending
        self.pending -= nodes
        if not indexed_nodes:
            return
        if len(indexed_nodes) > _MAX_EAGER_CHANGES:
            self._clear()
            return
        groups = self._group_by_attribute(indexed_nodes, map(old_entries.__getitem__, indexed_nodes))
        for attribute, group in groups.items():
            if attribute and not self._remove_attribute(attribute, group):
                return

    def replace_entries(self, replacements: list[Replacement]) -> None:
        """Apply `replacements`, whose old and new entries all have the attribute."""
        if len(replacements) > _MAX_EAGER_CHANGES:
            self._clear()
            return
        for node, old_entry, new_entry in replacements:
            old_attribute = self.read_attribute(old_entry)
            new_attribute = self.read_attribute(new_entry)
            if old_attribute == new_attribute or node in self.pending:
                continue
            if old_attribute and not self._remove_attribute(old_attribute, [node]):
                return
            if new_attribute and len(new_attribute) <= _MAX_EAGER_ATTRIBUTE_BYTES:
                self._add_postings(self.normalized_values[new_attribute], [node])
                self._invalidate_scans()
            else:
                self.pending.add(node)

    def _add_postings(self, values: Sequence[NormalizedValue], nodes: list[int]) -> None:
        postings = self._postings
        value_count = len(postings)
        for value in values:
            posting = postings.get(value)
            if posting is None:
                postings[value] = nodes[0] if len(nodes) == 1 else BitMap(nodes)
            elif isinstance(posting, int):
                postings[value] = BitMap([posting, *nodes])
            else:
                posting.update(nodes)
        if len(postings) > value_count:
            self._joined_values = None

    def _remove_attribute(self, attribute: bytes, nodes: list[int]) -> bool:
        """Remove `nodes` from the postings of their `attribute`. Return False if the index was cleared instead."""
        if len(attribute) > _MAX_EAGER_REMOVAL_BYTES:
            self._clear()
            return False
        postings = self._postings
        value_count = len(postings)
        for value in self.normalized_values[attribute]:
            posting = postings[value]
            if isinstance(posting, int) or len(posting) == len(nodes):
                del postings[value]
            elif len(nodes) == 1:
                posting.remove(nodes[0])
            else:
                posting -= BitMap(nodes)
        if len(postings) < value_count:
            self._joined_values = None
            self._peak_value_count = max(self._peak_value_count, value_count)
            if 4 * len(postings) < self._peak_value_count:
                self._postings = dict(postings)  # a dict never shrinks its table by itself
                self._peak_value_count = len(postings)
        self._invalidate_scans()
        return True


class IndexScan:
    """Collects the nodes of many values, in batches."""

    def __init__(self, postings: dict[NormalizedValue, Posting]) -> None:
        self._postings = postings
        self.nodes = BitMap()

    def add_values(self, values: Iterable[NormalizedValue]) -> None:
        """Add the nodes of the normalized `values` to `nodes`."""
        postings = list(map(self._postings.get, values))
        self.nodes.update([posting for posting in postings if isinstance(posting, int)])
        self.nodes = self.nodes.union(*[posting for posting in postings if isinstance(posting, BitMap)])


def find_values_containing(joined_values: bytes, text: bytes) -> Iterator[bytes]:
    """Yield each value in `joined_values` that contains the non-empty `text`."""
    end = 0
    while (offset := joined_values.find(text, end + 1)) > 0:
        start = joined_values.rfind(_SEPARATOR, 0, offset) + 1
        end = joined_values.find(_SEPARATOR, offset)
        yield joined_values[start:end]
