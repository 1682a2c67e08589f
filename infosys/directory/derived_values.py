"""Caches values that are derived from single entries, such as projections, until those entries change."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

from infosys.cache import ITEM_OVERHEAD_BYTES, BoundedCache
from infosys.directory.entry import Entry

# The budget is the larger of these two. It holds the usual attribute lists of brokers for a whole grid several times.
MIN_BUDGET_BYTES = 32 << 20
BUDGET_BYTES_PER_ENTRY = 200
MAX_DERIVATIONS = 64
# A cached entry normally belongs to the tree and costs nothing. A slow search can also cache a replaced entry, and
# charging this fraction of each entry's size bounds the memory of those.
_ENTRY_SIZE_DIVISOR = 8


class DerivedValueCache:
    """A cache for each derivation, all under one byte budget. `count_entries` gives the size of the tree."""

    def __init__(self, count_entries: Callable[[], int]) -> None:
        self._count_entries = count_entries
        self._caches: dict[Hashable, BoundedCache[Entry, Any]] = {}  # least recently used first
        self._size_bytes = 0

    def get_cached_function[V](
        self, key: Hashable, derive: Callable[[Entry], V], get_size: Callable[[V], int]
    ) -> Callable[[Entry], V]:
        """Return `derive` with a cache that all callers with the same `key` share. `get_size` measures its results."""
        cache = self._caches.pop(key, None)
        if cache is None:
            if len(self._caches) >= MAX_DERIVATIONS:
                self._caches.pop(next(iter(self._caches))).clear()
            cache = self._create_cache(key, derive, get_size)
        self._caches[key] = cache
        return cache.__getitem__

    def evict_entries(self, entries: Collection[Entry]) -> None:
        """Remove the values derived from `entries`, and those derived from masked copies of them."""
        evicted_values: list[object] = []
        for cache in self._caches.values():
            if cache:
                evicted_values += map(cache.pop, cache.keys() & entries)
        masked_copies = [value for value in evicted_values if isinstance(value, Entry)]
        if masked_copies:
            self.evict_entries(masked_copies)

    def _create_cache[V](
        self, key: Hashable, derive: Callable[[Entry], V], get_size: Callable[[V], int]
    ) -> BoundedCache[Entry, V]:
        def derive_and_charge(entry: Entry) -> V:
            value = derive(entry)
            self._charge_bytes(get_size(value) + len(entry.encoded) // _ENTRY_SIZE_DIVISOR + ITEM_OVERHEAD_BYTES)
            if self._caches.get(key) is not cache:
                cache.clear()  # it was evicted, but a slow search still uses it
            return value

        cache = BoundedCache(derive_and_charge)
        return cache

    def _charge_bytes(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        if self._size_bytes > MIN_BUDGET_BYTES and self._size_bytes > BUDGET_BYTES_PER_ENTRY * self._count_entries():
            for cache in self._caches.values():
                cache.clear()
            self._size_bytes = size_bytes
