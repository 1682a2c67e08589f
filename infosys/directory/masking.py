"""What one caller may read of the tree, and the removal of masked attributes from entries."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import methodcaller

from pyroaring import BitMap

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry
from infosys.directory.tree import Tree, select_entries
from infosys.ldap.schema import AttributeType

# Most searches have one of a few large scopes, and copying its bitmap costs as much as evaluating a term.
_MIN_CACHED_SCOPE_NODES = 4096
_MAX_CACHED_SCOPES = 8


class Permissions:
    """The effective permissions of one caller for one version of `tree`.

    `hidden_nodes` do not exist for the caller. `masked_attributes` has the nodes at which each type does not.
    """

    def __init__(self, tree: Tree, hidden_nodes: BitMap, masked_attributes: dict[AttributeType, BitMap]) -> None:
        self.tree = tree
        self.version = tree.version
        self.hidden_nodes = hidden_nodes
        self.masked_attributes = masked_attributes
        self.masked_nodes = BitMap().union(*masked_attributes.values())
        self._nodes_by_mask = self._group_nodes_by_mask()
        self._large_scopes = BoundedCache[tuple[int, int], BitMap](None, _MAX_CACHED_SCOPES)

    def get_visible_nodes(self, base_node: int, scope: int) -> BitMap:
        """Return the nodes in `scope` of `base_node` that are not hidden. The caller must not modify the result."""
        nodes = self._large_scopes.get((base_node, scope))
        if nodes is None:
            nodes = self.tree.hierarchy.get_nodes_in_scope(base_node, scope)
            if self.hidden_nodes:
                nodes -= self.hidden_nodes
            if len(nodes) >= _MIN_CACHED_SCOPE_NODES:
                self._large_scopes.store((base_node, scope), nodes)
        return nodes

    def get_mask_key(self, nodes: BitMap) -> Hashable:
        """Return a key that is equal only for permissions that mask `nodes` alike. It is empty if none is masked."""
        if not self._nodes_by_mask:
            return ()
        return tuple(
            (mask, (nodes & masked_nodes).serialize())
            for mask, masked_nodes in self._nodes_by_mask.items()
            if nodes.intersect(masked_nodes)
        )

    def mask_entry(self, node: int, entry: Entry) -> Entry:
        """Return the `entry` of `node` without its masked attributes."""
        for mask, nodes in self._nodes_by_mask.items():
            if node in nodes:
                return self._get_mask_function(mask)(entry)
        return entry

    def mask_entries(self, nodes: BitMap | list[int], entries: Sequence[Entry]) -> Iterable[Entry]:
        """Like `mask_entry` for each of `nodes` and the corresponding `entries`, without Python code per entry."""
        if not self._nodes_by_mask:
            return entries
        requested_nodes = BitMap(nodes)
        entries_by_node = None
        for mask, masked_nodes in self._nodes_by_mask.items():
            affected_nodes = requested_nodes & masked_nodes
            if len(affected_nodes) == len(requested_nodes):
                return map(self._get_mask_function(mask), entries)
            if affected_nodes:
                entries_by_node = entries_by_node or dict(zip(nodes, entries, strict=True))
                masked_entries = map(self._get_mask_function(mask), select_entries(entries_by_node, affected_nodes))
                entries_by_node.update(zip(affected_nodes, masked_entries, strict=True))
        return entries_by_node.values() if entries_by_node else entries

    def _get_mask_function(self, mask: frozenset[AttributeType]) -> Callable[[Entry], Entry]:
        omit_attributes = methodcaller("omit_attributes", mask)
        return self.tree.derived_values.get_cached_function(mask, omit_attributes, lambda entry: len(entry.encoded))

    def _group_nodes_by_mask(self) -> dict[frozenset[AttributeType], BitMap]:
        """Partition `masked_nodes` by the set of types that are masked at each."""
        groups = {frozenset[AttributeType](): self.masked_nodes} if self.masked_nodes else {}
        for attribute_type, masked_nodes in self.masked_attributes.items():
            split_groups = {}
            for mask, nodes in groups.items():
                split_groups[mask | {attribute_type}] = nodes & masked_nodes
                split_groups[mask] = nodes - masked_nodes
            groups = {mask: nodes for mask, nodes in split_groups.items() if nodes}
        return groups
