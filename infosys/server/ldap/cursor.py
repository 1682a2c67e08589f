"""Cursors over search results. A cursor encodes its entries in batches of bounded size."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice

from infosys.directory.entry import Entry
from infosys.directory.operational import AttributeReader
from infosys.directory.sorting import ResolvedSortKey, sort_entries
from infosys.ldap.framing import encode_messages
from infosys.ldap.result import ResultCode
from infosys.ldap.schema import AttributeType
from infosys.steps import Steps

# About 400 kB for grid data. That makes the cost of a system call negligible, fits the processor's cache, and is all
# the memory that a client that stops reading can occupy.
MAX_BATCH_ENTRIES = 512
MAX_BATCH_BYTES = 2 << 20

# Returns the protocol operation, with its controls, for each entry.
type EntryEncoder = Callable[[Sequence[Entry]], list[bytes]]


def count_entries_in_batch(entries: Sequence[Entry]) -> int:
    """Return how many of the first `entries` fit in MAX_BATCH_BYTES. A larger entry is a batch by itself."""
    if len(entries) <= 1:
        return len(entries)
    sizes = [len(entry.encoded) for entry in entries]
    if sum(sizes) <= MAX_BATCH_BYTES:
        return len(entries)
    return max(1, bisect_right(list(accumulate(sizes)), MAX_BATCH_BYTES))


class SearchCursor(ABC):
    """The unsent part of a result: `remaining_count` entries, and then `result_code`."""

    __slots__ = ("remaining_count", "result_code")

    remaining_count: int
    result_code: ResultCode

    def apply_size_limit(self, size_limit: int) -> None:
        """End with sizeLimitExceeded after `size_limit` entries, if there are more. 0 is no limit."""
        if 0 < size_limit < self.remaining_count:
            self.remaining_count = size_limit
            self.result_code = ResultCode.SIZE_LIMIT_EXCEEDED

    def mark_timed_out(self) -> None:
        """End with timeLimitExceeded, because not all sources answered in time."""
        self.result_code = ResultCode.TIME_LIMIT_EXCEEDED

    @abstractmethod
    def encode_batch(self, message_id: int, max_count: int, final_operation: bytes) -> bytes:
        """Return the messages, with `message_id`, for the next batch of at most `max_count` entries.

        If the batch has all `max_count` entries, `final_operation` follows them, unless it is empty.
        """

    @abstractmethod
    def take_snapshot(self) -> None:
        """Make the cursor independent of later updates. Call this before each wait."""


class EntryCursor(SearchCursor):
    """A cursor over `entry_count` entries that updates do not affect, which are encoded with `encode_entries`."""

    __slots__ = ("_encode_entries", "_entries", "_read_ahead", "_source")

    def __init__(self, entries: Iterator[Entry], entry_count: int, encode_entries: EntryEncoder) -> None:
        self.remaining_count = entry_count
        self.result_code = ResultCode.SUCCESS
        self._source = entries
        self._entries = entries  # `_read_ahead`, and then `_source`
        self._encode_entries = encode_entries
        self._read_ahead: Iterable[Entry] = ()

    def sort_entries(
        self, keys: list[ResolvedSortKey], operational_readers: Mapping[AttributeType, AttributeReader]
    ) -> Steps[None]:
        """Sort the entries by `keys`, with `operational_readers` for computed attributes. None may have been taken."""
        self._entries = self._source = iter((yield from sort_entries(self._entries, keys, operational_readers)))

    def take_batch(self, max_count: int) -> list[Entry]:
        """Consume and return the next batch of at most `max_count` entries."""
        entries = list(islice(self._entries, min(max_count, MAX_BATCH_ENTRIES)))
        count = count_entries_in_batch(entries)
        if count < len(entries):
            self._put_back(entries[count:])
            del entries[count:]
        self.remaining_count -= count
        return entries

    def _put_back(self, entries: list[Entry]) -> None:
        # The previous read-ahead is merged in, because nested chains would make each later entry slower.
        self._read_ahead = iter([*entries, *self._read_ahead])
        self._entries = chain(self._read_ahead, self._source)

    def encode_batch(self, message_id: int, max_count: int, final_operation: bytes) -> bytes:
        entries = self.take_batch(max_count)
        operations = self._encode_entries(entries)
        if final_operation and len(entries) == max_count:
            operations.append(final_operation)
        return encode_messages(message_id, operations)

    def take_snapshot(self) -> None:
        pass
