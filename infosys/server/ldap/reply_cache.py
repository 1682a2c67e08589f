"""Reuses the encoded messages of search results until one of their entries changes.

The filter and the access rules are evaluated for every search. Only the next step is cached: fetching, projecting and
framing a batch of entries. The key has the nodes and their masked attributes, so different searches with the
same matches share a batch.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyroaring import BitMap

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry
from infosys.directory.masking import Permissions
from infosys.directory.projection import Projection
from infosys.directory.search import MAX_LISTED_ENTRIES
from infosys.directory.tree import NodeChange, Tree, select_entries
from infosys.ldap.framing import MessageBatch, count_id_octets
from infosys.ldap.result import ResultCode
from infosys.server.ldap.cursor import MAX_BATCH_ENTRIES, SearchCursor, count_entries_in_batch

MAX_CACHE_BYTES = 48 << 20
MAX_JOINED_BYTES = 32 << 20
_MAX_CACHED_BATCHES = 8192  # each update of the tree tests all of them, which takes about 1 ms
MIN_CACHED_ENTRIES = 8  # fewer are encoded faster than they are looked up
_INDEX_BYTES_PER_ENTRY = 32  # three references in the MessageBatch, and the node in the key and in the bitmap
_BYTES_OBJECT_OVERHEAD = 40


@dataclass(slots=True, eq=False)
class _CachedBatch:
    nodes: BitMap
    version: int  # of the tree; the batch is valid from this version to the current one
    messages: MessageBatch  # for the first `entry_count` of `nodes`
    entry_count: int
    size_bytes: int
    last_request: _BatchRequest | None = None
    last_use_time: int = 0  # counted in uses of any batch


# The message ID and the final operation.
type _BatchRequest = tuple[int, bytes]


class _JoinedBatch(NamedTuple):
    request: _BatchRequest
    data: bytes


class ReplyCache:
    """The cached batches of `tree`, at two levels.

    A batch refers to the bytes of its entries. It is small and serves any message ID, but must be joined for each
    search. A batch that is requested twice in the same way is also kept joined, and is then sent without a copy.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._batches = BoundedCache[Hashable, _CachedBatch](
            None, _MAX_CACHED_BATCHES, max_bytes=MAX_CACHE_BYTES, get_size=lambda _, batch: batch.size_bytes
        )
        self._joined_batches = OrderedDict[_CachedBatch, _JoinedBatch]()  # least recently used first
        self._joined_bytes = 0
        self._use_count = 0
        tree.add_listener(self._evict_changed_batches)

    def find_batch(self, key: Hashable, version: int) -> _CachedBatch | None:
        """Return the batch with `key`, if it is cached and was valid at the tree's `version`."""
        batch = self._batches.get(key)
        return batch if batch and batch.version <= version else None

    def add_batch(self, key: Hashable, batch: _CachedBatch) -> None:
        """Cache `batch` under `key`, unless it was encoded from an earlier version of the tree."""
        if batch.version != self.tree.version:
            return
        batch_count = len(self._batches)
        self._batches.store(key, batch)
        if len(self._batches) <= batch_count:  # the cache was full, and has been cleared
            self._joined_batches.clear()
            self._joined_bytes = 0

    def encode_batch(self, batch: _CachedBatch, message_id: int, final_operation: bytes) -> bytes:
        """Return the messages of `batch` with `message_id`, followed by `final_operation` unless that is empty."""
        request = (message_id, final_operation)
        is_repeated = request == batch.last_request
        self._use_count += 1
        reuse_interval = self._use_count - batch.last_use_time
        batch.last_request = request
        batch.last_use_time = self._use_count
        joined = self._joined_batches.get(batch)
        if joined:
            self._joined_batches.move_to_end(batch)
            if joined.request == request:
                return joined.data
        data = batch.messages.encode(message_id, final_operation)
        if is_repeated:
            self._discard_joined(batch)
            if self._free_joined_bytes(len(data), reuse_interval):
                self._joined_batches[batch] = _JoinedBatch(request, data)
                self._joined_bytes += len(data)
        return data

    def _free_joined_bytes(self, size_bytes: int, reuse_interval: int) -> bool:
        """Evict until `size_bytes` fit, and return whether they do.

        Only batches that have been unused for twice `reuse_interval` are evicted. With plain LRU, a cycle of searches
        that is larger than the cache would evict each batch before its next use.
        """
        while self._joined_bytes + size_bytes > MAX_JOINED_BYTES:
            oldest = next(iter(self._joined_batches), None)
            if oldest is None or self._use_count - oldest.last_use_time <= 2 * reuse_interval:
                return False
            self._discard_joined(oldest)
        return True

    def _discard_joined(self, batch: _CachedBatch) -> None:
        joined = self._joined_batches.pop(batch, None)
        if joined:
            self._joined_bytes -= len(joined.data)

    def _evict_changed_batches(self, changes: list[NodeChange]) -> None:
        if self._batches:
            changed_nodes = BitMap([node for node, _, _ in changes])
            for key in [key for key, batch in self._batches.items() if changed_nodes.intersect(batch.nodes)]:
                self._discard_joined(self._batches.evict(key))


class CachingCursor(SearchCursor):
    """A cursor over the current entries of `nodes`, reduced by `permissions` and `projection`.

    The `cache_key` of `projection` must not be None.
    """

    __slots__ = (
        "_cache",
        "_listed_entries",
        "_listed_offset",
        "_nodes",
        "_offset",
        "_permissions",
        "_projection",
        "_snapshot",
        "_version",
    )

    def __init__(self, cache: ReplyCache, nodes: BitMap, permissions: Permissions, projection: Projection) -> None:
        self.remaining_count = len(nodes)
        self.result_code = ResultCode.SUCCESS
        self._cache = cache
        self._nodes = nodes
        self._permissions = permissions
        self._projection = projection
        self._version = cache.tree.version
        self._offset = 0  # of the next node in `_nodes`
        # `take_snapshot` sets one of these: the entries of the whole tree, or those from `_listed_offset` on.
        self._snapshot: Sequence[Entry] | None = None
        self._listed_entries: Sequence[Entry] | None = None
        self._listed_offset = 0

    def take_snapshot(self) -> None:
        if self._snapshot is not None or self._listed_entries is not None:
            return
        if self.remaining_count > MAX_LISTED_ENTRIES:
            self._snapshot = self._cache.tree.get_snapshot()
        else:
            self._listed_entries = self._cache.tree.get_entries(self._get_next_nodes(self.remaining_count))
            self._listed_offset = self._offset

    def encode_batch(self, message_id: int, max_count: int, final_operation: bytes) -> bytes:
        nodes = self._get_next_nodes(min(max_count, MAX_BATCH_ENTRIES))
        mask_key = self._permissions.get_mask_key(nodes)
        key = (nodes.serialize(), mask_key, self._projection.cache_key, count_id_octets(message_id))
        batch = self._cache.find_batch(key, self._version)
        if batch is None:
            batch = self._build_batch(nodes, message_id, is_masked=bool(mask_key))
            self._cache.add_batch(key, batch)
        self._offset += batch.entry_count
        self.remaining_count -= batch.entry_count
        return self._cache.encode_batch(batch, message_id, final_operation if batch.entry_count == max_count else b"")

    def _get_next_nodes(self, count: int) -> BitMap:
        if count == len(self._nodes):
            return self._nodes
        if count == 0:
            return BitMap()
        # This is more than twice as fast as a slice of the bitmap.
        first_node = self._nodes[self._offset]
        last_node = self._nodes[self._offset + count - 1]
        return self._nodes & BitMap(range(first_node, last_node + 1))

    def _fetch_entries(self, next_nodes: BitMap) -> Sequence[Entry]:
        if self._listed_entries is not None:
            start = self._offset - self._listed_offset
            return self._listed_entries[start : start + len(next_nodes)]
        if self._snapshot is not None:
            return select_entries(self._snapshot, next_nodes)
        assert self._version == self._cache.tree.version, "take_snapshot was not called before a wait"
        return self._cache.tree.get_entries(next_nodes)

    def _build_batch(self, next_nodes: BitMap, message_id: int, *, is_masked: bool) -> _CachedBatch:
        entries = self._fetch_entries(next_nodes)
        entry_count = count_entries_in_batch(entries)
        masked_entries = self._permissions.mask_entries(next_nodes[:entry_count], entries[:entry_count])
        operations = self._projection.encode_all(masked_entries)
        size_bytes = _INDEX_BYTES_PER_ENTRY * len(entries)
        if is_masked or not self._projection.is_identity:
            size_bytes += sum(map(len, operations)) + _BYTES_OBJECT_OVERHEAD * len(operations)
        return _CachedBatch(
            next_nodes, self._version, MessageBatch(message_id, operations), len(operations), size_bytes
        )
