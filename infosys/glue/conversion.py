"""What the XML renderer and the SQL row builder share: cached conversion of attributes, and pacing by entry size."""

from collections.abc import Callable, Iterable, Iterator

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry

# States, counts and foreign keys recur all over a grid. There is one cache for each field: a few hundred in all.
_MAX_CACHED_BYTES = 128 * 1024
# About 100 usual entries, or two milliseconds of conversion.
BYTES_PER_STEP = 64 * 1024


def cache_conversion[V](convert: Callable[[bytes], V]) -> BoundedCache[bytes, V]:
    """Return a mapping from an encoded attribute to the result of `convert` for it."""
    # A result is about as large as its attribute.
    return BoundedCache(convert, max_bytes=_MAX_CACHED_BYTES, get_size=lambda attribute, _: 2 * len(attribute))


def batch_by_size(entries: Iterable[Entry], batch_bytes: int = BYTES_PER_STEP) -> Iterator[list[Entry]]:
    """Split `entries` into batches of about `batch_bytes`, so that a step's cost does not depend on entry size."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += len(entry.encoded)
        if size >= batch_bytes:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
