"""Compiled filters. A condition is two-valued, because `filter_compiler` has already resolved Undefined terms.

A condition can be evaluated in these ways:

- `matches` tests one entry, and `matches_in_steps` does so at any cost.
- `select_matches` filters a bitmap of nodes in one step, with ready indexes or by testing a few entries. It raises
  BudgetExceeded if that is not enough.
- `select_matches_in_steps` does the same at any cost. It builds and scans indexes, and yields between steps.

Work is counted in units of about one microsecond, by the terms, values and bytes that are really processed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from operator import attrgetter

from pyroaring import BitMap

from infosys.directory.entry import Entry
from infosys.directory.tree import NodeChange, Tree
from infosys.ldap.schema import AttributeType
from infosys.steps import Steps

WORK_PER_STEP = 3000
WORK_PER_TERM = 2
BYTES_PER_WORK_UNIT = 32


class BudgetExceeded(Exception):
    """The evaluation is too costly for one step, so the caller must use `select_matches_in_steps`."""


class WorkBudget:
    """The work that may still be done in the current step."""

    __slots__ = ("_budget",)

    def __init__(self) -> None:
        self._budget = WORK_PER_STEP

    def reset_budget(self) -> None:
        self._budget = WORK_PER_STEP

    def record_work(self, work: int) -> None:
        """Deduct `work` that has been done at a point where yielding is not safe."""
        self._budget -= work

    def charge_or_raise(self, work: int) -> None:
        """Deduct `work` that is about to be done, and raise BudgetExceeded if it does not fit in this step."""
        self._budget -= work
        if self._budget < 0:
            raise BudgetExceeded

    def charge_or_yield(self, work: int) -> Steps[None]:
        """Deduct `work` that has been done, and yield if that exhausts the budget of this step."""
        self._budget -= work
        if self._budget < 0:
            yield
            self.reset_budget()


class EvaluationContext(WorkBudget):
    """One evaluation, of the version of `tree` in which it started.

    `mask_entry` returns a node's entry without the attributes that the caller may not read. `masked_attributes` has
    the nodes at which each type is masked.
    """

    __slots__ = ("_mask_entry", "_old_entries", "changed_nodes", "masked_attributes", "tree")

    def __init__(
        self, tree: Tree, mask_entry: Callable[[int, Entry], Entry], masked_attributes: Mapping[AttributeType, BitMap]
    ) -> None:
        self.tree = tree
        self.masked_attributes = masked_attributes
        self._budget = WORK_PER_STEP
        # The indexes no longer describe these nodes as they were, so their old entries are tested one by one.
        self.changed_nodes: BitMap | None = None
        self._mask_entry = mask_entry
        self._old_entries: dict[int, Entry] = {}

    def record_changes(self, changes: list[NodeChange]) -> None:
        """Keep the old entries of `changes` that the tree makes between two steps."""
        old_entries = {node: entry for node, entry, _ in changes if entry and node not in self._old_entries}
        self._old_entries.update(old_entries)
        self.changed_nodes = BitMap(old_entries) | (self.changed_nodes or BitMap())

    def get_entry(self, node: int) -> Entry:
        """Return the entry of `node` as the caller saw it when the evaluation started."""
        return self._mask_entry(node, self._old_entries.get(node) or self.tree.get_entry(node))


def estimate_test_work(entry: Entry) -> int:
    """Return an upper estimate of the work to test one term against `entry`."""
    return WORK_PER_TERM + len(entry.encoded) // BYTES_PER_WORK_UNIT


class Condition(ABC):
    __slots__ = ()
    priority = 0  # an AND evaluates lower values first, which leaves fewer candidates for the costlier terms
    term_count = 1

    @abstractmethod
    def matches(self, entry: Entry) -> bool:
        """Return whether `entry` matches. Unless the filter is trusted, check `is_cheap_for` first."""

    def is_cheap_for(self, entry: Entry) -> bool:
        """Return whether `matches` for `entry` fits in one step."""
        return self.term_count * estimate_test_work(entry) <= WORK_PER_STEP

    def matches_in_steps(self, budget: WorkBudget, entry: Entry) -> Steps[bool]:
        """Return whether `entry` matches, yielding whenever `budget` is exhausted."""
        is_match = self.matches(entry)
        yield from budget.charge_or_yield(estimate_test_work(entry))
        return is_match

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        """Return the `candidates` that match, or raise BudgetExceeded. The result may be `candidates` itself."""
        matches = BitMap()
        for node in candidates:
            entry = context.get_entry(node)
            context.charge_or_raise(estimate_test_work(entry))
            if self.matches(entry):
                matches.add(node)
        return matches

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        """Like `select_matches`, but yield instead of raising BudgetExceeded."""
        matches = BitMap()
        for node in candidates:
            if (yield from self.matches_in_steps(context, context.get_entry(node))):
                matches.add(node)
        return matches


class Constant(Condition):
    def __init__(self, value: bool) -> None:
        self._value = value

    def matches(self, entry: Entry) -> bool:
        return self._value

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        return candidates if self._value else BitMap()

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        yield from context.charge_or_yield(WORK_PER_TERM)
        return self.select_matches(context, candidates)


ALWAYS = Constant(True)
NEVER = Constant(False)


class Not(Condition):
    priority = 4

    def __init__(self, operand: Condition) -> None:
        self._operand = operand
        self.term_count = operand.term_count

    def matches(self, entry: Entry) -> bool:
        return not self._operand.matches(entry)

    def matches_in_steps(self, budget: WorkBudget, entry: Entry) -> Steps[bool]:
        return not (yield from self._operand.matches_in_steps(budget, entry))

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        excluded = self._operand.select_matches(context, candidates)
        return candidates - excluded if excluded else candidates

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        excluded = yield from self._operand.select_matches_in_steps(context, candidates)
        return candidates - excluded


_get_priority = attrgetter("priority")
_get_term_count = attrgetter("term_count")


class AllOf(Condition):
    priority = 2

    def __init__(self, operands: list[Condition]) -> None:
        self._operands = sorted(operands, key=_get_priority)
        self.term_count = sum(map(_get_term_count, operands))

    def matches(self, entry: Entry) -> bool:
        return all(operand.matches(entry) for operand in self._operands)

    def matches_in_steps(self, budget: WorkBudget, entry: Entry) -> Steps[bool]:
        for operand in self._operands:
            if not (yield from operand.matches_in_steps(budget, entry)):
                return False
        return True

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        for operand in self._operands:
            candidates = operand.select_matches(context, candidates)
            if not candidates:
                break
        return candidates

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        for operand in self._operands:
            candidates = yield from operand.select_matches_in_steps(context, candidates)
            if not candidates:
                break
        return candidates


class AnyOf(Condition):
    priority = 2

    def __init__(self, operands: list[Condition]) -> None:
        self._operands = operands
        self.term_count = sum(map(_get_term_count, operands))

    def matches(self, entry: Entry) -> bool:
        return any(operand.matches(entry) for operand in self._operands)

    def matches_in_steps(self, budget: WorkBudget, entry: Entry) -> Steps[bool]:
        for operand in self._operands:
            if (yield from operand.matches_in_steps(budget, entry)):
                return True
        return False

    def select_matches(self, context: EvaluationContext, candidates: BitMap) -> BitMap:
        return BitMap.union(*[operand.select_matches(context, candidates) for operand in self._operands])

    def select_matches_in_steps(self, context: EvaluationContext, candidates: BitMap) -> Steps[BitMap]:
        matches = BitMap()
        for operand in self._operands:
            matches |= yield from operand.select_matches_in_steps(context, candidates)
        return matches


def build_conjunction(operands: list[Condition]) -> Condition:
    """Return the simplest condition that matches if all `operands` do."""
    return _combine_operands(operands, AllOf, identity=ALWAYS, absorbing=NEVER)


def build_disjunction(operands: list[Condition]) -> Condition:
    """Return the simplest condition that matches if any of `operands` does."""
    return _combine_operands(operands, AnyOf, identity=NEVER, absorbing=ALWAYS)


def _combine_operands(
    operands: list[Condition], operator: type[AllOf | AnyOf], identity: Condition, absorbing: Condition
) -> Condition:
    if absorbing in operands:
        return absorbing
    if identity in operands:
        operands = [operand for operand in operands if operand is not identity]
    if len(operands) > 1:
        return operator(operands)
    return operands[0] if operands else identity
