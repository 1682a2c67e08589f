"""The recent updates of the tree, from which content sync computes what each client has missed."""

import secrets
from collections import deque
from itertools import takewhile
from typing import NamedTuple

from pyroaring import BitMap
from twisted.internet.defer import Deferred

from infosys.directory.entry import Entry
from infosys.directory.tree import NodeChange, Tree

# Several hours of a top-level BDII's updates, in a few megabytes.
MAX_UPDATES = 20_000
MAX_REMOVED_ENTRIES = 100_000
# As many as 40 usual sites have. After a larger removal the clients reload, and its DNs take no memory.
MAX_REMOVED_ENTRIES_PER_UPDATE = 20_000
_GENERATION_BITS = 24  # the size of the last field of a CSN


class EntryName(NamedTuple):
    normalized_dn: bytes
    dn: bytes

    @classmethod
    def from_entry(cls, entry: Entry) -> EntryName:
        return cls(entry.normalized_dn, entry.raw_dn)


class TreeUpdate(NamedTuple):
    version: int
    changed_nodes: BitMap  # includes the added and the removed nodes
    removed_names: dict[int, EntryName]  # by node


def get_changed_nodes(updates: list[TreeUpdate]) -> BitMap:
    """Return the nodes that any of `updates` changed."""
    return BitMap().union(*[update.changed_nodes for update in updates])


class Journal:
    """`generation` is a random number that identifies the cookies that are valid for this journal."""

    def __init__(self, tree: Tree) -> None:
        self.generation = secrets.randbits(_GENERATION_BITS)
        self._tree = tree
        self._updates: deque[TreeUpdate] = deque()
        self._complete_since_version = tree.version
        self._removed_entry_count = 0
        self._waiters: dict[Deferred[None], None] = {}
        tree.add_listener(self._record_update)

    def start_new_generation(self) -> None:
        """Invalidate all cookies, and wake the subscribers so that they find out."""
        self.generation = secrets.randbits(_GENERATION_BITS)
        self._complete_since_version = self._tree.version
        self._notify_waiters()

    def wait_for_update(self) -> Deferred[None]:
        """Return a Deferred that fires at the next update or new generation."""
        waiter = Deferred[None](canceller=lambda cancelled: self._waiters.pop(cancelled, None))
        self._waiters[waiter] = None
        return waiter

    def get_updates_since(self, version: int) -> list[TreeUpdate] | None:
        """Return the updates after `version`, oldest first, or None if the journal no longer has all of them."""
        if version < self._complete_since_version:
            return None
        newest_first = list(takewhile(lambda update: update.version > version, reversed(self._updates)))
        return newest_first[::-1]

    def _record_update(self, changes: list[NodeChange]) -> None:
        removed_entries = {node: old for node, old, new in changes if old and not new}
        if len(removed_entries) > MAX_REMOVED_ENTRIES_PER_UPDATE:
            self._complete_since_version = self._tree.version
            removed_entries = {}
        removed_names = {node: EntryName.from_entry(entry) for node, entry in removed_entries.items()}
        changed_nodes = BitMap([node for node, _, _ in changes])
        changed_nodes.run_optimize()
        self._updates.append(TreeUpdate(self._tree.version, changed_nodes, removed_names))
        self._removed_entry_count += len(removed_names)
        while len(self._updates) > MAX_UPDATES or self._removed_entry_count > MAX_REMOVED_ENTRIES:
            evicted = self._updates.popleft()
            self._complete_since_version = max(self._complete_since_version, evicted.version)
            self._removed_entry_count -= len(evicted.removed_names)
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        waiters = self._waiters
        self._waiters = {}
        for waiter in waiters:
            waiter.callback(None)
