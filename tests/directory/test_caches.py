"""Caches stay within their limits, and release what belongs to entries that are gone."""

import pytest

from infosys.cache import ITEM_OVERHEAD_BYTES, BoundedCache
from infosys.directory import derived_values
from infosys.directory.derived_values import MAX_DERIVATIONS, DerivedValueCache
from infosys.directory.entry import Entry
from infosys.steps import Task

MIB = 1 << 20
ENTRIES = [Entry.from_values(b"cn=%d" % number, b"cn=%d," % number, {}) for number in range(40)]


def test_missing_value_is_computed_once():
    computed_keys = []
    cache = BoundedCache(lambda key: computed_keys.append(key) or 2 * key)
    assert ([cache[1], cache[2], cache[1]], computed_keys) == ([2, 4, 2], [1, 2])


def test_cache_without_compute_function_raises_key_error():
    cache = BoundedCache()
    assert (cache.store("a", 1), cache["a"], cache.get("b")) == (1, 1, None)
    with pytest.raises(KeyError):
        cache["b"]


def test_cache_stays_within_max_entries():
    cache = BoundedCache(str, 10)
    assert max(cache[key] and len(cache) for key in range(100)) == 10


def test_cache_stays_within_max_bytes():
    cache = BoundedCache(bytes, max_bytes=100_000, get_size=lambda size, value: len(value))
    for size in range(0, 200_000, 333):
        assert len(cache[size]) == size
        assert sum(len(value) + ITEM_OVERHEAD_BYTES for value in cache.values()) <= 100_000


def test_oversized_item_does_not_evict_others():
    cache = BoundedCache(bytes, max_bytes=100_000, get_size=lambda size, value: len(value))
    assert (len(cache[1]), len(cache[99_000]), list(cache)) == (1, 99_000, [1])


def test_evicted_items_do_not_count_against_max_bytes():
    cache = BoundedCache(bytes, max_bytes=100_000, get_size=lambda size, value: len(value))
    cache[1]
    for _ in range(100):
        assert cache[10_000] is cache.evict(10_000)
    assert list(cache) == [1]


def create_recording_function(cache, key, value_size):
    """Return a cached identity function, and the list of the entries for which it was computed."""
    computed_entries = []

    def derive_value(entry):
        computed_entries.append(entry)
        return entry.normalized_dn

    return cache.get_cached_function(key, derive_value, lambda value: value_size), computed_entries


@pytest.mark.parametrize(
    ("entry_count", "expected_computations"), [(0, 2), (100 * MIB // derived_values.BUDGET_BYTES_PER_ENTRY, 1)]
)
def test_derived_value_budget_is_shared_and_grows_with_the_tree(entry_count, expected_computations):
    cache = DerivedValueCache(lambda: entry_count)
    derive_small, computed_entries = create_recording_function(cache, "small", 1)
    derive_large, _ = create_recording_function(cache, "large", MIB)
    derive_small(ENTRIES[0])
    list(map(derive_large, ENTRIES))
    derive_small(ENTRIES[0])
    assert computed_entries == [ENTRIES[0]] * expected_computations


def test_evicted_derivation_stops_caching():
    cache = DerivedValueCache(lambda: 0)
    derive_value, computed_entries = create_recording_function(cache, "evicted", 1)
    for key in range(MAX_DERIVATIONS):
        create_recording_function(cache, key, 1)
    entries = [ENTRIES[1], ENTRIES[2], ENTRIES[1]]
    assert list(map(derive_value, entries)) == [entry.normalized_dn for entry in entries]
    assert computed_entries == entries


def test_evicting_an_entry_evicts_the_values_of_its_masked_copy():
    cache = DerivedValueCache(lambda: 0)
    original, masked_copy = ENTRIES[:2]
    cache.get_cached_function("mask", lambda entry: masked_copy, lambda value: 1)(original)
    derive_value, computed_entries = create_recording_function(cache, "projection", 1)
    derive_value(masked_copy)
    cache.evict_entries([original])
    derive_value(masked_copy)
    assert computed_entries == [masked_copy, masked_copy]


def divide_in_two_steps(divisor):
    yield
    return 6 // divisor


def test_task_keeps_its_result():
    task = Task(divide_in_two_steps(2))
    assert [task.advance(), task.advance(), task.advance(), task.result, task.run()] == [False, True, True, 3, 3]


def test_failed_task_raises_for_every_caller():
    task = Task(divide_in_two_steps(0))
    for get_outcome in (task.run, task.advance, lambda: task.result):
        with pytest.raises(ZeroDivisionError):
            get_outcome()
