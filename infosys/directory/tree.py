"""The tree of entries that all sources publish into. Each source has a layer, and the tree merges the layers.

An update is one synchronous step, so a search never sees half of one.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter, itemgetter
from typing import NamedTuple

from pyroaring import BitMap

from infosys.directory import overlays
from infosys.directory.derived_values import DerivedValueCache
from infosys.directory.entry import Entry
from infosys.directory.hierarchy import ROOT, Hierarchy
from infosys.directory.index_set import IndexSet
from infosys.directory.layer import Layer, Visibility
from infosys.directory.operational import MICROSECONDS_PER_SECOND, build_operational_readers
from infosys.directory.overlays import Modification
from infosys.ldap import dn
from infosys.ldap.messages import Scope
from infosys.ldap.schema import Schema

# A node, its old entry and its new entry. The old one is None for an addition, and the new one for a removal.
type NodeChange = tuple[int, Entry | None, Entry | None]

# The entry of the root, and of a node ID that is not in use.
_NO_ENTRY = Entry.from_values(b"", b"", {})
# The object class of a synthetic parent, by its naming attribute.
_CONTAINER_CLASSES = {b"o": b"organization", b"Mds-Vo-name": b"Mds", b"GLUE2GroupID": b"GLUE2Group"}
_get_rank = attrgetter("rank")


class Orphan(NamedTuple):
    """The first published descendant of a synthetic parent."""

    synthetic_parent: Entry
    layer: Layer
    entry: Entry


def select_entries(entries: Sequence[Entry] | Mapping[int, Entry], nodes: BitMap | list[int]) -> Sequence[Entry]:
    """Return the items of `entries` at `nodes`, in that order."""
    if len(nodes) < 2:
        return [entries[node] for node in nodes]
    # Iterating over an array is much faster than over a bitmap.
    selected: Sequence[Entry] = itemgetter(*(nodes if isinstance(nodes, list) else nodes.to_array()))(entries)
    return selected


class Tree:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.version = 0  # microseconds since the epoch; increased by each update that changes anything
        self.private_version = 0  # the latest version that changed a grid entry which is not visible to anyone
        self.operational_readers = build_operational_readers(schema)
        self.hierarchy = Hierarchy()
        self.indexes = IndexSet(schema, self.operational_readers)
        self.derived_values = DerivedValueCache(self.hierarchy.__len__)
        self._entries = [_NO_ENTRY]  # by node
        self._owners: list[Layer | None] = [None]  # by node
        self._layers: dict[Layer, None] = {}
        self._private_layers: set[Layer] = set()
        self._plugin_layers: list[Layer] = []  # those with modifications, in order of rank
        self._conflicts: dict[bytes, list[Layer]] = {}
        self._synthetic_parents = BitMap()
        self._grouped_nodes = BitMap()  # those of layers with `groups_results`
        self._listeners: list[Callable[[list[NodeChange]], None]] = []
        self._snapshot: tuple[Entry, ...] | None = None
        # The update in progress: the entries that it has replaced, and the layers that it has changed.
        self._replaced_entries: dict[int, Entry] = {}
        self._changed_layers: set[Layer | None] = set()

    # Reading

    def get_entry(self, node: int) -> Entry:
        """Return the entry that is served at `node`."""
        return self._entries[node]

    def get_entries(self, nodes: BitMap | list[int]) -> Sequence[Entry]:
        """Return the entries that are served at `nodes`, in that order."""
        return select_entries(self._entries, nodes)

    def get_snapshot(self) -> Sequence[Entry]:
        """Return the current entries by node, for a reader that outlives this version. All such readers share it."""
        if self._snapshot is None:
            self._snapshot = tuple(self._entries)
        return self._snapshot

    def get_owner(self, node: int) -> Layer | None:
        """Return the layer whose entry is served at `node`, or None for a synthetic parent."""
        return self._owners[node]

    def get_layers(self) -> list[Layer]:
        return list(self._layers)

    def get_private_layers(self) -> list[Layer]:
        """Return the layers whose visibility is not ANYONE."""
        return list(self._private_layers)

    def get_synthetic_parents(self) -> BitMap:
        """Return the nodes that no source publishes, which exist only because they have descendants."""
        return self._synthetic_parents.copy()

    def get_conflicts(self) -> dict[bytes, list[Layer]]:
        """Return each normalized DN that several layers publish, with those layers in order of rank."""
        return {normalized_dn: sorted(layers, key=_get_rank) for normalized_dn, layers in self._conflicts.items()}

    def find_orphans(self) -> Iterator[Orphan]:
        """Yield each synthetic parent with its first published descendant."""
        for parent in self._synthetic_parents:
            node = (self.hierarchy.get_nodes_in_scope(parent, Scope.CHILDREN) - self._synthetic_parents).min()
            layer = self._owners[node]
            if layer:
                yield Orphan(self._entries[parent], layer, layer.entries[self._entries[node].normalized_dn])

    def find_nodes_ignoring_case(self, lowercase_dns: Collection[bytes]) -> list[int]:
        """Return the nodes whose normalized DN in lowercase is among `lowercase_dns`, by descending from the root."""
        dns_on_path: set[bytes] = set()
        for lowercase_dn in lowercase_dns:
            while lowercase_dn and lowercase_dn not in dns_on_path:
                dns_on_path.add(lowercase_dn)
                lowercase_dn = dn.get_parent_dn(lowercase_dn)
        if not dns_on_path:
            return []
        nodes = [ROOT]
        for node in nodes:
            children = self.hierarchy.get_nodes_in_scope(node, Scope.ONE)
            nodes += [child for child in children if self._entries[child].normalized_dn.lower() in dns_on_path]
        return [node for node in nodes if self._entries[node].normalized_dn.lower() in lowercase_dns]

    def order_nodes(self, nodes: BitMap) -> BitMap | list[int]:
        """Return `nodes` in the order of a search result: unchanged, unless a layer with `groups_results` has some."""
        if not self._grouped_nodes or not nodes.intersect(self._grouped_nodes):
            return nodes

        def get_group_rank(node: int) -> tuple[int, ...]:
            layer = self._owners[node]
            return layer.rank if layer and layer.groups_results else ()

        return sorted(nodes, key=get_group_rank)

    def add_listener(self, listener: Callable[[list[NodeChange]], None]) -> None:
        """Call `listener` after each update that increases `version`, with the nodes whose entry changed."""
        self._listeners.append(listener)

    @contextmanager
    def use_listener(self, listener: Callable[[list[NodeChange]], None]) -> Iterator[None]:
        """Add `listener` for the duration of the context."""
        self.add_listener(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    # Writing. `now` is the time in seconds since the epoch.

    def update(self, layer: Layer, now: float, put: Iterable[Entry] = (), drop: Iterable[bytes] = ()) -> None:
        """Add or replace the entries `put` in `layer`, and remove those with the normalized DNs `drop`.

        Put an entry again after it has become stale or fresh, so that the served copy follows.
        """
        self._layers[layer] = None
        if layer.visibility == Visibility.ANYONE:
            self._private_layers.discard(layer)
        else:
            self._private_layers.add(layer)
        self._put_entries(layer, put)
        # Children first, so that a removed parent does not become a synthetic one in between.
        for normalized_dn in sorted(drop, key=len, reverse=True):
            if layer.entries.pop(normalized_dn, None):
                self._withdraw_entry(layer, normalized_dn)
        self._commit_update(now)

    def set_modifications(self, layer: Layer, now: float, modifications: dict[bytes, list[Modification]]) -> None:
        """Replace the `modifications` of the plugin `layer`. Set them again after they have become stale or fresh."""
        if layer.modifications.keys() != modifications.keys():
            self._changed_layers.add(layer)
        affected_dns = layer.modifications.keys() | modifications.keys()
        layer.modifications = modifications
        plugin_layers = {*self._plugin_layers, layer}
        self._plugin_layers = sorted((plugin for plugin in plugin_layers if plugin.modifications), key=_get_rank)
        for node in self.find_nodes_ignoring_case(affected_dns):
            owner = self._owners[node]
            if owner:
                self._serve_entry(node, owner, owner.entries[self._entries[node].normalized_dn])
        self._commit_update(now)

    def remove_layer(self, layer: Layer, now: float) -> None:
        """Remove `layer` with its entries, its modifications and its auto-registered names."""
        self.set_modifications(layer, now, {})
        self.update(layer, now, drop=list(layer.entries))
        layer.entries.clear()  # frees the table
        del self._layers[layer]
        self._private_layers.discard(layer)
        self.schema.release_names(layer)
        self.indexes.discard_released_types()

    def apply_ranks(self, now: float) -> None:
        """Resolve conflicts and apply modifications again, after the ranks of layers have changed."""
        for normalized_dn in self._conflicts:
            self._resolve_conflict(normalized_dn)
        self._commit_update(now)
        for layer in list(self._plugin_layers):
            self.set_modifications(layer, now, layer.modifications)

    def _put_entries(self, layer: Layer, entries: Iterable[Entry]) -> None:
        has_overlays = bool(self._plugin_layers or layer.stale_until)
        new_nodes = []
        for entry in entries:
            normalized_dn = entry.normalized_dn
            node = self.hierarchy.find_node(normalized_dn)
            if node is not None:
                self._replace_entry(node, layer, entry)
                continue
            node = self._create_node(normalized_dn, entry)
            layer.entries[normalized_dn] = entry
            self._entries[node] = self._apply_overlays(layer, entry) if has_overlays else entry
            self._owners[node] = layer
            self._replaced_entries[node] = _NO_ENTRY
            new_nodes.append(node)
        layer.nodes.update(new_nodes)
        if layer.groups_results:
            self._grouped_nodes.update(new_nodes)

    def _replace_entry(self, node: int, layer: Layer, entry: Entry) -> None:
        entry.normalized_dn = self._entries[node].normalized_dn  # so that every table shares one copy
        layer.entries[entry.normalized_dn] = entry
        owner = self._owners[node]
        if owner is None or owner is layer:
            self._serve_entry(node, layer, entry)
            return
        layers = self._conflicts.setdefault(entry.normalized_dn, [owner])
        if layer not in layers:
            layers.append(layer)
        self._resolve_conflict(entry.normalized_dn)
        self._changed_layers.add(layer)

    def _create_node(self, normalized_dn: bytes, descendant: Entry) -> int:
        """Create the node with `normalized_dn` and its missing ancestors, whose DNs are taken from `descendant`."""
        parent_dn = dn.get_parent_dn(normalized_dn)
        parent = self.hierarchy.find_node(parent_dn)
        if parent is None:
            parent = self._create_node(parent_dn, descendant)
            self._add_synthetic_parent(parent, parent_dn, descendant)
        node = self.hierarchy.add_node(normalized_dn, parent)
        if node == len(self._entries):
            self._entries.append(_NO_ENTRY)
            self._owners.append(None)
        return node

    def _withdraw_entry(self, layer: Layer, normalized_dn: bytes) -> None:
        layers = self._conflicts.get(normalized_dn)
        if layers:
            layers.remove(layer)
            self._changed_layers.add(layer)
            self._resolve_conflict(normalized_dn)
            if len(layers) == 1:
                del self._conflicts[normalized_dn]
            return
        node = self.hierarchy.get_node(normalized_dn)
        if self.hierarchy.has_children(node):
            self._add_synthetic_parent(node, normalized_dn, self._entries[node])
        else:
            self._remove_leaf(node)

    def _remove_leaf(self, node: int) -> None:
        """Remove `node`, and each synthetic ancestor that then has no children."""
        self.hierarchy.remove_node(self._entries[node].normalized_dn)
        self._assign_entry(node, None, _NO_ENTRY)
        self._synthetic_parents.discard(node)
        parent = self.hierarchy.get_parent(node)
        if parent in self._synthetic_parents and not self.hierarchy.has_children(parent):
            self._remove_leaf(parent)

    def _add_synthetic_parent(self, node: int, normalized_dn: bytes, descendant: Entry) -> None:
        levels_above = descendant.normalized_dn.count(b",") - normalized_dn.count(b",")
        canonical_dn = descendant.raw_dn.split(b",", levels_above)[-1]
        (rdn,) = dn.parse_rdns(canonical_dn.partition(b",")[0])
        naming_attribute, _ = rdn[0]
        values = {self.schema["objectClass"]: [_CONTAINER_CLASSES.get(naming_attribute, b"extensibleObject")]}
        for name, value in rdn:
            attribute_type = self.schema.find_or_assume_attribute(name)
            if attribute_type and not attribute_type.is_operational:
                values[attribute_type] = [value]
        self._assign_entry(node, None, Entry.from_values(canonical_dn, normalized_dn, values))
        self._synthetic_parents.add(node)

    def _resolve_conflict(self, normalized_dn: bytes) -> None:
        layer = min(self._conflicts[normalized_dn], key=_get_rank)
        self._serve_entry(self.hierarchy.get_node(normalized_dn), layer, layer.entries[normalized_dn])

    def _serve_entry(self, node: int, layer: Layer, entry: Entry) -> None:
        if self._plugin_layers or layer.stale_until:
            entry = self._apply_overlays(layer, entry)
        self._assign_entry(node, layer, entry)

    def _apply_overlays(self, layer: Layer, entry: Entry) -> Entry:
        """Return the `entry` of `layer` after the modifications of plugins and the marking of stale data."""
        lowercase_dn = entry.normalized_dn.lower()
        is_stale = entry.normalized_dn in layer.stale_until
        for plugin in self._plugin_layers:
            if lowercase_dn in plugin.modifications:
                entry = overlays.apply_modifications(entry, plugin.modifications[lowercase_dn])
                is_stale = is_stale or lowercase_dn in plugin.stale_until
        return overlays.mark_stale(entry) if is_stale else entry

    def _assign_entry(self, node: int, layer: Layer | None, entry: Entry) -> None:
        self._replaced_entries.setdefault(node, self._entries[node])
        self._entries[node] = entry
        old_owner = self._owners[node]
        if old_owner is layer:
            return
        self._owners[node] = layer
        if old_owner:
            old_owner.nodes.remove(node)
            self._grouped_nodes.discard(node)
            self._changed_layers.add(old_owner)
        else:
            self._synthetic_parents.discard(node)
        if layer:
            layer.nodes.add(node)
            if layer.groups_results:
                self._grouped_nodes.add(node)
        self._changed_layers.add(layer)

    def _commit_update(self, now: float) -> None:
        """Finish an update: assign it a version, then update the indexes and notify the listeners."""
        self.hierarchy.update_bitmaps()
        version = max(self.version + 1, int(now * MICROSECONDS_PER_SECOND))
        changes = self._collect_changes(version)
        changed_layers = self._changed_layers
        self._changed_layers = set()
        if not changed_layers:
            return
        self.version = version
        self._snapshot = None
        for layer in filter(None, changed_layers):
            layer.version = version
            layer.cache = {}
            if layer.visibility != Visibility.ANYONE and not layer.is_internal:
                self.private_version = version
        self.indexes.apply_changes(changes)
        self.indexes.discard_released_types()
        self.derived_values.evict_entries([old_entry for _, old_entry, _ in changes if old_entry])
        for listener in list(self._listeners):
            listener(changes)

    def _collect_changes(self, version: int) -> list[NodeChange]:
        """Return the nodes whose content changed in this update, and set `version` on their new entries."""
        changes: list[NodeChange] = []
        for node, old_entry in self._replaced_entries.items():
            new_entry = self._entries[node]
            if new_entry.encoded == old_entry.encoded and new_entry.layout is old_entry.layout:
                self._entries[node] = old_entry
                continue
            self._changed_layers.add(self._owners[node])
            if new_entry is _NO_ENTRY:
                changes.append((node, old_entry, None))
                continue
            new_entry.created_version = old_entry.created_version or version
            new_entry.modified_version = version
            changes.append((node, None if old_entry is _NO_ENTRY else old_entry, new_entry))
        self._replaced_entries = {}
        return changes
