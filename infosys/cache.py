"""A cache that is bounded in items and in bytes."""

import sys
from collections.abc import Callable

# Approximate memory of a dict slot and of the headers of a small key and value.
ITEM_OVERHEAD_BYTES = 150


class BoundedCache[K, V](dict[K, V]):
    """A dict in which `cache[key]` computes and stores a missing value. It is cleared when it is full.

    A hit runs no Python code, so `map(cache.__getitem__, keys)` is as fast as with a plain dict. An LRU policy would
    need bookkeeping on each hit.
    """

    __slots__ = ("_compute", "_get_size", "_max_bytes", "_max_entries", "_size_bytes")

    def __init__(
        self,
        compute: Callable[[K], V] | None = None,
        max_entries: int = sys.maxsize,
        *,
        max_bytes: int = sys.maxsize,
        get_size: Callable[[K, V], int] | None = None,
    ) -> None:
        """`compute` gives the value of a missing key. Without it, use `get` and `store`.

        `get_size` gives the bytes that a key and its value retain; ITEM_OVERHEAD_BYTES is added. Their sum stays
        within `max_bytes`, and the number of items within `max_entries`.
        """
        self._compute = compute
        self._get_size = get_size
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._size_bytes = 0

    def __missing__(self, key: K) -> V:
        if self._compute is None:
            raise KeyError(key)
        return self.store(key, self._compute(key))

    def store(self, key: K, value: V) -> V:
        """Cache `value` under `key` and return it. An item over an eighth of `max_bytes` is not cached."""
        item_bytes = self._measure_item(key, value)
        if 8 * item_bytes > self._max_bytes:
            self.pop(key, None)
            return value
        if self._size_bytes + item_bytes > self._max_bytes or len(self) >= self._max_entries:
            self.clear()
        self._size_bytes += item_bytes
        self[key] = value
        return value

    def evict(self, key: K) -> V:
        """Remove and return the value of `key`. Unlike `pop`, this makes its bytes available to other items."""
        value = self.pop(key)
        self._size_bytes -= self._measure_item(key, value)
        return value

    def _measure_item(self, key: K, value: V) -> int:
        if self._get_size is None:
            return ITEM_OVERHEAD_BYTES
        return ITEM_OVERHEAD_BYTES + self._get_size(key, value)

    def clear(self) -> None:
        super().clear()
        self._size_bytes = 0
