"""The parent-child structure of the tree, as bitmaps of node IDs.

Each DN is a *node* with a small integer ID, which stays the same while its entry changes. The ID of a node is greater
than that of its parent, so ascending IDs put parents first.
"""

from collections import defaultdict
from collections.abc import Iterator

from pyroaring import BitMap

from infosys.ldap import dn
from infosys.ldap.messages import Scope

ROOT = 0


class Hierarchy:
    """Additions and removals change `find_node` and `has_children` at once, and the bitmaps at `update_bitmaps`."""

    def __init__(self) -> None:
        self._nodes_by_dn = {b"": ROOT}
        self._parents = [ROOT]
        self._child_counts = defaultdict[int, int](int)  # of the nodes that have children
        self._descendants = defaultdict[int, BitMap](BitMap, {ROOT: BitMap()})  # likewise
        self._nodes_by_depth = [BitMap() for _ in range(dn.MAX_RDNS + 2)]
        self._depths = bytearray(1)
        self._free_nodes = BitMap()
        self._added_children = defaultdict[int, list[int]](list)
        self._removed_children = defaultdict[int, list[int]](list)
        self._peak_node_count = 1

    def __len__(self) -> int:
        """Return the number of nodes, including the root."""
        return len(self._nodes_by_dn)

    def find_node(self, normalized_dn: bytes) -> int | None:
        """Return the node with `normalized_dn`, if there is one."""
        return self._nodes_by_dn.get(normalized_dn)

    def get_node(self, normalized_dn: bytes) -> int:
        """Return the node with `normalized_dn`, which must exist."""
        return self._nodes_by_dn[normalized_dn]

    def get_parent(self, node: int) -> int:
        return self._parents[node]

    def has_children(self, node: int) -> bool:
        return node in self._child_counts

    def select_parents(self, nodes: BitMap) -> BitMap:
        """Return those of `nodes` that have children."""
        return nodes & BitMap(self._child_counts)

    def has_descendants_outside(self, node: int, excluded_nodes: BitMap) -> bool:
        """Return whether `node` has a descendant that is not among `excluded_nodes`."""
        return node in self._child_counts and not self._descendants[node] <= excluded_nodes

    def get_nodes_in_scope(self, node: int, scope: int) -> BitMap:
        """Return the nodes that a search of `node` with `scope` covers, as a new bitmap. The root is never included."""
        descendants = self._descendants.get(node)
        if descendants is None or scope == Scope.BASE:
            includes_base = node != ROOT and scope in (Scope.BASE, Scope.SUB)
            return BitMap([node] if includes_base else [])
        if scope == Scope.ONE:
            return descendants & self._nodes_by_depth[self._depths[node] + 1]
        if scope == Scope.SUB and node != ROOT:
            # `flip` copies and adds in one call, and skips the search for a smaller representation that `copy` makes.
            return descendants.flip(node, node + 1)
        return descendants.copy()

    def expand_subtrees(self, nodes: BitMap) -> BitMap:
        """Return `nodes` and all their descendants."""
        return nodes.union(*filter(None, map(self._descendants.get, nodes)))

    def add_node(self, normalized_dn: bytes, parent: int) -> int:
        """Add a child of `parent` with `normalized_dn` and return it. Its ID is a free one or the next unused one."""
        depth = self._depths[parent] + 1
        if self._free_nodes and self._free_nodes.max() > parent:
            node = self._free_nodes.next_set_bit(parent)
            self._free_nodes.remove(node)
            self._parents[node] = parent
            self._depths[node] = depth
        else:
            node = len(self._parents)
            self._parents.append(parent)
            self._depths.append(depth)
        self._nodes_by_dn[normalized_dn] = node
        self._child_counts[parent] += 1
        self._added_children[parent].append(node)
        return node

    def remove_node(self, normalized_dn: bytes) -> None:
        """Remove the node with `normalized_dn`, which has no children."""
        node = self._nodes_by_dn.pop(normalized_dn)
        parent = self._parents[node]
        self._child_counts[parent] -= 1
        if not self._child_counts[parent]:
            del self._child_counts[parent]
        self._removed_children[parent].append(node)

    def update_bitmaps(self) -> None:
        """Apply the additions and removals to the bitmaps, in bulk."""
        for parent, children in self._added_children.items():
            self._nodes_by_depth[self._depths[parent] + 1].update(children)
        for ancestor, nodes in self._group_by_ancestor(self._added_children):
            self._descendants[ancestor].update(nodes)
        for parent, children in self._removed_children.items():
            self._nodes_by_depth[self._depths[parent] + 1] -= BitMap(children)
            self._free_nodes.update(children)
        for ancestor, nodes in self._group_by_ancestor(self._removed_children):
            self._descendants[ancestor] -= BitMap(nodes)
        for parent in self._removed_children:
            if parent != ROOT and parent not in self._child_counts:
                del self._descendants[parent]
        self._added_children.clear()
        self._removed_children.clear()
        self._peak_node_count = max(self._peak_node_count, len(self))
        if 2 * len(self) < self._peak_node_count:
            self._nodes_by_dn = dict(self._nodes_by_dn)  # a dict never shrinks its table by itself
            self._peak_node_count = len(self)

    def _group_by_ancestor(self, nodes_by_parent: dict[int, list[int]]) -> Iterator[tuple[int, list[int]]]:
        """Yield each ancestor of the nodes in `nodes_by_parent`, one level at a time, with its share of them."""
        while nodes_by_parent:
            nodes_by_grandparent = defaultdict[int, list[int]](list)
            for parent, nodes in nodes_by_parent.items():
                yield parent, nodes
                if parent != ROOT:
                    nodes_by_grandparent[self._parents[parent]] += nodes
            nodes_by_parent = nodes_by_grandparent
