"""Returns memory to the operating system after many entries or sources have been removed."""

import ctypes
import gc

from twisted.internet.task import LoopingCall

from infosys.directory.parser_caches import get_shared_caches
from infosys.server.context import ServerContext

_CHECK_INTERVAL_SECONDS = 1
# About 15 MiB, or 20 usual sites. Reclaiming takes tens of milliseconds, so it is not done for less.
MIN_REMOVED_ENTRIES = 10_000
_ENTRIES_PER_SOURCE = 10  # a source without data takes as much memory as this many entries


class MemoryReclaimer:
    """Reclaims memory whenever the data in `context` has shrunk by MIN_REMOVED_ENTRIES from its peak."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._peak_size = 0
        self._previous_size = 0

    def start(self) -> None:
        periodic_check = LoopingCall(self._check_size)
        periodic_check.clock = self._context.reactor
        periodic_check.start(_CHECK_INTERVAL_SECONDS)

    def _check_size(self) -> None:
        entry_count = len(self._context.directory.tree.hierarchy)
        size = entry_count + _ENTRIES_PER_SOURCE * len(self._context.source_manager.sources)
        self._peak_size = max(self._peak_size, size)
        is_shrinking = size < self._previous_size
        self._previous_size = size
        if self._peak_size - size >= MIN_REMOVED_ENTRIES and not is_shrinking:
            self._peak_size = size
            reclaim_memory()


def reclaim_memory() -> None:
    """Free unreachable objects and the parser's caches, then release the free pages of the C heap."""
    # The cached lines of removed entries are spread over their memory arenas, and would keep all of those allocated.
    get_shared_caches.cache_clear()
    gc.collect()
    # glibc by itself releases only the top of its heap. Other C libraries have no such function.
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if malloc_trim:
        malloc_trim(0)
