"""The conditions that are the terms of a filter."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import batched

from pyroaring import BitMap

from infosys.directory.conditions import (
    BYTES_PER_WORK_UNIT,
    WORK_PER_STEP,
    WORK_PER_TERM,
    BudgetExceeded,
    Condition,
    EvaluationContext,
)
from infosys.directory.entry import Entry
from infosys.directory.index import AttributeIndex, find_values_containing
from infosys.ldap.matching_rules import NormalizedValue
from infosys.ldap.schema import AttributeType
from infosys.steps import Steps

# Testing fewer candidates than this one by one is faster than building or scanning an index.
MIN_INDEXED_CANDIDATES = 24
_NODES_PER_INDEX_BATCH = 1000
_VALUES_PER_SCAN_BATCH = 1000
_WORK_PER_INDEXED_NODE = 2
# Operations on whole bitmaps and buffers run in C.
_NODES_PER_WORK_UNIT = 2048
_SCANNED_BYTES_PER_WORK_UNIT = 1024
_LISTED_NODES_PER_WORK_UNIT = 32


class BitmapCondition(Condition):
    """A term that looks up the nodes that match it, instead of testing each candidate."""

    __slots__ = ()

    def _look_up_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        """Return the `candidates` that match. The result need not be correct for `context.changed_nodes`."""
        yield from ()
        return self.select_matches(context, candidates)

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        matches = yield from self._look_up_in_steps(context, candidates)
        if context.changed_nodes:
            changed_candidates = candidates & context.changed_nodes
            retested_matches = yield from super().select_matches_in_steps(context, changed_candidates)
            matches = (matches - changed_candidates) | retested_matches
        yield from context.charge_or_yield(WORK_PER_TERM + len(candidates) // _NODES_PER_WORK_UNIT)
        return matches


def _select_readable(
    context: EvaluationContext, attribute_type: AttributeType, nodes: BitMap, candidates: BitMap
) -> BitMap:
    """Return the `candidates` among `nodes` at which the caller may read `attribute_type`."""
    matches = nodes & candidates
    if attribute_type in context.masked_attributes:
        return matches - context.masked_attributes[attribute_type]
    return matches


class PresenceAssertion(BitmapCondition):
    """The entry has `attribute_type`. `nodes` is the current set of nodes that have it."""

    def __init__(self, attribute_type: AttributeType, nodes: BitMap) -> None:
        self._attribute_type = attribute_type
        self._nodes = nodes

    def matches(self, entry: Entry) -> bool:
        return self._attribute_type in entry.layout.index_by_type

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        return _select_readable(context, self._attribute_type, self._nodes, candidates)


class ValueAssertion(BitmapCondition):
    """A term about the values in an index. For an index of RDNs, it also holds for the descendants of a match."""

    __slots__ = ("index",)
    index: AttributeIndex

    @abstractmethod
    def _accepts_any(self, values: Sequence[NormalizedValue]) -> bool:
        """Return whether one of the normalized `values` satisfies this term."""

    @abstractmethod
    def _find_nodes(self) -> BitMap | None:
        """Return the indexed nodes that match, or None if that requires a scan of the index."""

    def _scan_index(self, context: EvaluationContext) -> Steps[BitMap]:
        """Return the indexed nodes that match, after `_find_nodes` returned None."""
        raise NotImplementedError

    def matches(self, entry: Entry) -> bool:
        index = self.index
        if index.in_rdn:
            attributes = filter(None, map(index.read_rdn, entry.raw_dn.split(b",")))
            return any(self._accepts_any(index.normalized_values[attribute]) for attribute in attributes)
        attribute = index.read_attribute(entry)
        return attribute is not None and self._accepts_any(index.normalized_values[attribute])

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        index = self.index
        if not index.in_rdn and not (index.pending and index.pending.intersect(candidates)):
            nodes = self._find_nodes()
            if nodes is not None:
                return _select_readable(context, index.attribute_type, nodes, candidates)
        if len(candidates) < MIN_INDEXED_CANDIDATES:
            return super().select_matches(context, candidates)
        raise BudgetExceeded

    def _look_up_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        index = self.index
        if not index.nodes:
            return BitMap()
        if index.pending:
            yield from self._index_pending_nodes(context, candidates)
        nodes = self._find_nodes()
        if nodes is None:
            nodes = yield from self._scan_index(context)
        if not index.in_rdn:
            return _select_readable(context, index.attribute_type, nodes, candidates)
        context.record_work(len(nodes))
        return context.tree.hierarchy.expand_subtrees(nodes) & candidates

    def _index_pending_nodes(self, context: EvaluationContext, candidates: BitMap) -> Steps[None]:
        """Index the nodes that this term depends on. None of them is pending when this returns."""
        index = self.index
        while True:
            pending = index.pending if index.in_rdn else index.pending & candidates
            if context.changed_nodes and not index.in_rdn:
                pending -= context.changed_nodes
            if not pending:
                return
            nodes = list(pending[:_NODES_PER_INDEX_BATCH])
            size_bytes = index.index_nodes(nodes, context.tree.get_entries(nodes), WORK_PER_STEP * BYTES_PER_WORK_UNIT)
            yield from context.charge_or_yield(_WORK_PER_INDEXED_NODE * len(nodes) + size_bytes // BYTES_PER_WORK_UNIT)


class EqualityAssertion(ValueAssertion):
    __slots__ = ("_value",)

    def __init__(self, index: AttributeIndex, value: NormalizedValue) -> None:
        self.index = index
        self._value = value

    def _accepts_any(self, values: Sequence[NormalizedValue]) -> bool:
        return self._value in values

    def _find_nodes(self) -> BitMap:
        return self.index.find_equal(self._value)


class ScanAssertion(ValueAssertion):
    """A term that tests the values of its index one by one. The result is cached under `_scan_key`."""

    priority = 3
    _scan_key: Hashable

    @abstractmethod
    def _accepts_value(self, value: NormalizedValue) -> bool: ...

    def _get_candidate_values(self, context: EvaluationContext) -> Iterable[NormalizedValue]:
        """Return the current values of the index that might be accepted. Later updates must not affect the result."""
        return self.index.get_all_values()

    def _estimate_scan_work(self, values: Sequence[NormalizedValue]) -> int:
        return len(values)

    def _accepts_any(self, values: Sequence[NormalizedValue]) -> bool:
        return any(map(self._accepts_value, values))

    def _find_nodes(self) -> BitMap | None:
        return self.index.get_cached_scan(self._scan_key)

    def _scan_index(self, context: EvaluationContext) -> Steps[BitMap]:
        revision = self.index.revision
        scan = self.index.start_scan()
        for values in batched(self._get_candidate_values(context), _VALUES_PER_SCAN_BATCH, strict=False):
            scan.add_values(filter(self._accepts_value, values))
            yield from context.charge_or_yield(self._estimate_scan_work(values))
        self.index.store_scan(self._scan_key, scan.nodes, revision)
        return scan.nodes


class RangeAssertion(ScanAssertion):
    """A value is related to `bound` by `compare`, a function such as `operator.ge`."""

    def __init__(
        self, index: AttributeIndex, compare: Callable[[NormalizedValue, NormalizedValue], bool], bound: NormalizedValue
    ) -> None:
        self.index = index
        self._compare = compare
        self._bound = bound
        self._scan_key = compare, hashlib.sha256(repr(bound).encode()).digest()

    def _accepts_value(self, value: NormalizedValue) -> bool:
        return self._compare(value, self._bound)


class SubstringAssertion(ScanAssertion):
    """A value starts with `initial`, then contains each of `middle` in order, and ends with `final`."""

    def __init__(self, index: AttributeIndex, initial: bytes, middle: list[bytes], final: bytes) -> None:
        self.index = index
        self.term_count = 1 + len(middle)
        self._initial = initial
        self._middle = [substring for substring in middle if substring]
        self._final = final
        self._scan_key = hashlib.sha256(b"\xff".join([initial, *middle, final])).digest()

    def _accepts_value(self, value: bytes) -> bool:
        offset = len(self._initial)
        end = len(value) - len(self._final)
        if offset > end or not value.startswith(self._initial) or not value.endswith(self._final):
            return False
        for substring in self._middle:
            offset = value.find(substring, offset, end)
            if offset < 0:
                return False
            offset += len(substring)
        return True

    def _get_candidate_values(self, context: EvaluationContext) -> Iterable[bytes]:
        longest_substring = max(self._initial, *self._middle, self._final, key=len)
        if not longest_substring:
            return self.index.get_all_values()
        joined_values = self.index.get_joined_values()
        context.record_work(len(joined_values) // _SCANNED_BYTES_PER_WORK_UNIT)
        return find_values_containing(joined_values, longest_substring)

    def _estimate_scan_work(self, values: Sequence[bytes]) -> int:
        return len(values) + sum(map(len, values)) // BYTES_PER_WORK_UNIT


class DnAssertion(BitmapCondition):
    """The entry has `normalized_dn`."""

    def __init__(self, normalized_dn: bytes) -> None:
        self._normalized_dn = normalized_dn

    def matches(self, entry: Entry) -> bool:
        return entry.normalized_dn == self._normalized_dn

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        node = context.tree.hierarchy.find_node(self._normalized_dn)
        return BitMap([node] if node is not None and node in candidates else [])


class HasChildrenAssertion(Condition):
    """`has_children` is true for the normalized DN of the entry."""

    priority = 5

    def __init__(self, has_children: Callable[[bytes], bool]) -> None:
        self._has_children = has_children

    def matches(self, entry: Entry) -> bool:
        return self._has_children(entry.normalized_dn)

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        parents = context.tree.hierarchy.select_parents(candidates)
        yield from context.charge_or_yield(WORK_PER_TERM + len(context.tree.hierarchy) // _LISTED_NODES_PER_WORK_UNIT)
        return (yield from super().select_matches_in_steps(context, parents))
