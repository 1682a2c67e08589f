"""The directory as one caller may see it. Every front end reads through a View, so none can omit the access rules."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from pyroaring import BitMap, FrozenBitMap

from infosys.cache import BoundedCache
from infosys.directory.access import AccessClause, AccessEvaluator, AccessRule
from infosys.directory.caller import ANONYMOUS, Caller
from infosys.directory.conditions import Condition
from infosys.directory.entry import Entry
from infosys.directory.filter_compiler import FilterCompiler
from infosys.directory.hierarchy import ROOT
from infosys.directory.layer import Layer, Visibility
from infosys.directory.masking import Permissions
from infosys.directory.projection import Projection
from infosys.directory.search import SearchResult, search_nodes
from infosys.directory.tree import NodeChange, Tree, select_entries
from infosys.ldap import dn
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.messages import Scope
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.schema import Schema
from infosys.steps import Steps, Task

_MAX_CACHED_VIEWS = 256
_PROJECTION_CACHE_BYTES = 2 << 20
_MAX_SEARCH_ATTEMPTS = 8
_NODE_SUFFIX = b"o=infosys,"
_ALL_ENTRIES = "(objectClass=*)"


def finish[T](steps: Steps[T]) -> T:
    """Run `steps` to the end without pausing, and return the result."""
    return Task(steps).run()


class SourceSnapshot(NamedTuple):
    """The entries of one source that the caller may see. Later updates of the tree do not affect it."""

    cache_key: Hashable  # snapshots with equal keys have equal entries, even for different callers
    get_entries: Callable[[], list[Entry]]
    cache: dict[Hashable, Any]  # for values derived from the entries; the source discards it when they change


class Directory:
    """A tree with `schema`, and the access rules for it."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.tree = Tree(schema)
        self.tree.add_listener(self._invalidate_views)
        self.set_access_rules([], (AccessClause.parse("local read"),))

    def set_access_rules(self, rules: Sequence[AccessRule], operators: Sequence[AccessClause]) -> None:
        """Apply `rules` to all views, including existing ones. `operators` match the callers that are operators."""
        self.rules = rules
        self.operators = operators
        self._views = BoundedCache(partial(View, self), _MAX_CACHED_VIEWS)

    def view(self, caller: Caller = ANONYMOUS) -> View:
        """Return the view of `caller`."""
        return self._views[caller]

    def _invalidate_views(self, changes: list[NodeChange]) -> None:
        for view in self._views.values():
            view.discard_snapshots()


class View:
    """The current tree of `directory`, without the entries and attributes that `caller` may not read."""

    def __init__(self, directory: Directory, caller: Caller) -> None:
        self.caller = caller
        self.schema = directory.schema
        self.operational_readers = directory.tree.operational_readers
        self.compiler = FilterCompiler(directory.tree, self.has_children)
        self._directory = directory
        self._tree = directory.tree
        self._hierarchy = directory.tree.hierarchy
        # By attribute list, typesOnly and schema version.
        self._projections = BoundedCache[tuple[bytes, bool, int], Projection](
            max_bytes=_PROJECTION_CACHE_BYTES, get_size=lambda key, projection: len(key[0]) + projection.size_bytes
        )
        self._permissions: Permissions | None = None
        self._applied_rules = directory.rules
        self._snapshots: dict[str, SourceSnapshot] | None = None

    # Permissions

    @property
    def is_operator(self) -> bool:
        """Whether the caller may see paths, addresses and the stderr of providers."""
        clauses = (clause for clause in self._directory.operators if clause.matches_caller(self.caller))
        return next((clause.grants_read for clause in clauses), False)

    @property
    def permissions(self) -> Permissions:
        """The permissions of the caller under the current rules, for the current version of the tree."""
        permissions = self._permissions
        rules = self._directory.rules
        if permissions is None or permissions.version != self._tree.version or self._applied_rules is not rules:
            permissions = AccessEvaluator(self._tree, self.caller).compute_permissions(rules, self._clearance)
            self._permissions = permissions
            self._applied_rules = rules
            self._snapshots = None
        return permissions

    @property
    def _clearance(self) -> Visibility:
        """The most restricted visibility of the layers that the caller may see."""
        if self.is_operator:
            return Visibility.OPERATORS
        return Visibility.ANYONE if self.caller.subject is None else Visibility.AUTHENTICATED

    def is_visible(self, normalized_dn: bytes) -> bool:
        """Return whether the entry with `normalized_dn` exists for the caller."""
        node = self._hierarchy.find_node(normalized_dn)
        return node is not None and node not in self.permissions.hidden_nodes

    def is_subtree_unrestricted(self, normalized_dn: bytes, since: float = math.inf) -> bool:
        """Return whether nothing under `normalized_dn` is hidden, or could have been since the version `since`."""
        clearance = self._clearance
        if self._directory.rules or (since < self._tree.private_version and clearance == Visibility.ANYONE):
            return False
        hidden_layers = [layer for layer in self._tree.get_private_layers() if layer.visibility > clearance]
        if normalized_dn.startswith(_NODE_SUFFIX):
            return not hidden_layers
        return all(layer.is_internal for layer in hidden_layers)

    def may_see_source(self, visibility: Visibility) -> bool:
        """Return whether the caller may see the name, state and size of a source with `visibility`.

        Each of these could reveal something about hidden entries.
        """
        return self.is_operator or (not self._directory.rules and visibility <= self._clearance)

    # Single entries

    def get_node(self, normalized_dn: bytes) -> int:
        """Return the node with `normalized_dn`. Raises the same LdapError for a hidden node as for a missing one."""
        hidden_nodes = self.permissions.hidden_nodes
        node = self._hierarchy.find_node(normalized_dn)
        if node is not None and node not in hidden_nodes:
            return node
        while not self.is_visible(normalized_dn):
            normalized_dn = dn.get_parent_dn(normalized_dn)
        nearest_ancestor = self._tree.get_entry(self._hierarchy.get_node(normalized_dn))
        raise LdapError(ResultCode.NO_SUCH_OBJECT, matched_dn=nearest_ancestor.raw_dn)

    def get_entry(self, normalized_dn: bytes) -> Entry:
        """Return the entry with `normalized_dn`. Raises LdapError like `get_node`."""
        node = self.get_node(normalized_dn)
        return self.permissions.mask_entry(node, self._tree.get_entry(node))

    def has_children(self, normalized_dn: bytes) -> bool:
        """Return whether the entry with `normalized_dn` has a visible descendant."""
        node = self._hierarchy.find_node(normalized_dn)
        return node is not None and self._hierarchy.has_descendants_outside(node, self.permissions.hidden_nodes)

    def get_source_name(self, entry: Entry) -> str | None:
        """Return the name of the source of `entry`, or None for a synthetic parent."""
        layer = self._tree.get_owner(self._hierarchy.find_node(entry.normalized_dn) or ROOT)
        return layer.name if layer else None

    # Searches

    def search(
        self,
        base: bytes,
        scope: int,
        condition: Condition,
        select_nodes: Callable[[BitMap], BitMap] | None = None,
        missing_ok: bool = False,
        fetch_entries: bool = True,
    ) -> Steps[SearchResult]:
        """Return the entries in `scope` of the normalized `base` that match `condition`.

        `select_nodes` chooses the matches whose entries are returned. It is called while the tree is at the version
        that was searched. With `missing_ok`, a missing base gives an empty result instead of LdapError. Without
        `fetch_entries`, a result for the current version in node order has no entries, and sets `unfetched_with`.
        """
        for _ in range(_MAX_SEARCH_ATTEMPTS):
            permissions = self.permissions
            if missing_ok and not self.is_visible(base):
                candidates = BitMap()
            else:
                candidates = permissions.get_visible_nodes(self.get_node(base), scope)
            result = yield from search_nodes(permissions, condition, candidates, select_nodes, fetch_entries)
            if result:
                return result
        raise LdapError(ResultCode.ADMIN_LIMIT_EXCEEDED, "the filter is too costly to evaluate between two updates")

    def search_text(
        self, base: str = "", scope: int = Scope.SUB, filter_text: str = _ALL_ENTRIES
    ) -> Steps[SearchResult]:
        """Like `search`, with `base` and `filter_text` as text. The empty base stands for all suffixes.

        Raises LdapError for an invalid or missing base, and FilterError.
        """
        normalized_base = self.schema.dn_normalizer.normalize(base)
        condition = yield from self.compiler.compile_in_steps(encode_filter(filter_text))
        return (yield from self.search(normalized_base, scope, condition))

    def find_entries(self, base: str = "", scope: int = Scope.SUB, filter_text: str = _ALL_ENTRIES) -> list[Entry]:
        """Return the entries that `search_text` finds for `base`, `scope` and `filter_text`, in one step."""
        return list(finish(self.search_text(base, scope, filter_text)).entries)

    def get_projection(self, names: bytes, types_only: bool = False) -> Projection:
        """Return the projection for the encoded attribute list `names` and the flag `types_only` of a search."""
        key = names, types_only, self.schema.version
        projection = self._projections.get(key)
        if projection is None:
            projection = self._projections.store(key, Projection(self._tree, names, types_only, self.has_children))
        return projection

    def count_entries(self) -> int:
        """Return the number of visible entries, without those under o=infosys."""
        nodes = self._hierarchy.get_nodes_in_scope(ROOT, Scope.SUB) - self.permissions.hidden_nodes
        node_suffix = self._hierarchy.find_node(_NODE_SUFFIX)
        if node_suffix is not None:
            nodes -= self._hierarchy.get_nodes_in_scope(node_suffix, Scope.SUB)
        return len(nodes)

    # Snapshots by source

    def get_source_snapshots(self) -> dict[str, SourceSnapshot]:
        """Return the visible data of the grid by source name, in order of precedence."""
        permissions = self.permissions
        if self._snapshots is None:
            self._snapshots = {
                layer.name: _take_snapshot(layer, permissions)
                for layer in sorted(self._tree.get_layers(), key=attrgetter("rank"))
                if not layer.is_internal and not layer.nodes <= permissions.hidden_nodes
            }
        return self._snapshots

    def discard_snapshots(self) -> None:
        """Release the snapshots of a version of the tree that has been replaced."""
        self._snapshots = None


def _take_snapshot(layer: Layer, permissions: Permissions) -> SourceSnapshot:
    if SourceSnapshot not in layer.cache:
        layer.cache[SourceSnapshot] = layer.nodes.copy(), permissions.tree.get_entries(layer.nodes)
    all_nodes, all_entries = layer.cache[SourceSnapshot]
    hidden_nodes = FrozenBitMap(all_nodes & permissions.hidden_nodes)
    visible_nodes = all_nodes - hidden_nodes
    masks = tuple(
        (attribute_type.name, FrozenBitMap(masked_nodes & visible_nodes))
        for attribute_type, masked_nodes in permissions.masked_attributes.items()
        if masked_nodes.intersect(visible_nodes)
    )

    def get_entries() -> list[Entry]:
        entries = all_entries
        if hidden_nodes:
            entries = select_entries(dict(zip(all_nodes, all_entries, strict=True)), visible_nodes)
        return list(permissions.mask_entries(visible_nodes, entries))

    return SourceSnapshot((layer.name, layer.version, hidden_nodes, masks), get_entries, layer.cache)
