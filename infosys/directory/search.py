"""Evaluates a condition over the tree, and fetches the matching entries."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from msgspec import Struct
from pyroaring import BitMap

from infosys.directory.conditions import WORK_PER_TERM, BudgetExceeded, Condition, EvaluationContext, WorkBudget
from infosys.directory.entry import Entry
from infosys.directory.masking import Permissions
from infosys.directory.tree import Tree, select_entries
from infosys.steps import Steps, Task

# A larger result is read in batches from the snapshot that all such searches share, not from a list of its own.
MAX_LISTED_ENTRIES = 8192
_NODES_PER_BATCH = 512


class SearchResult(Struct, frozen=True):
    """The result of a search. Later updates of the tree do not affect it."""

    nodes: BitMap  # all matches; the caller must not modify it
    selected_nodes: BitMap  # those whose entries are returned
    entries: Iterator[Entry]  # parents first; but below a GRIS or GIIS, source by source
    version: int  # of the tree
    # If it is set, `entries` is empty. The caller must read `nodes` from the tree before it changes, and mask the
    # entries with these permissions. See View.search.
    unfetched_with: Permissions | None = None


def search_nodes(
    permissions: Permissions,
    condition: Condition,
    candidates: BitMap,
    select_nodes: Callable[[BitMap], BitMap] | None,
    fetch_entries: bool,
) -> Steps[SearchResult | None]:
    """Return the `candidates` that match `condition` for a caller with `permissions`, which must be current.

    See View.search for the other parameters. Return None if there is a `select_nodes` and the tree changed between
    two steps, because that function must see the version that was searched.
    """
    tree = permissions.tree
    context = EvaluationContext(tree, permissions.mask_entry, permissions.masked_attributes)
    matches: BitMap | None
    try:
        context.charge_or_raise(WORK_PER_TERM * condition.term_count)
        matches = condition.select_matches(context, candidates)
    except BudgetExceeded:
        matches = None
    if matches is None:
        context.reset_budget()
        with tree.use_listener(context.record_changes):
            matches = yield from condition.select_matches_in_steps(context, candidates)
            if tree.version != permissions.version:
                if select_nodes:
                    return None
                entries = yield from _fetch_old_entries(context, tree.order_nodes(matches))
                return SearchResult(matches, matches, iter(entries), permissions.version)
    if select_nodes:
        selected_nodes = select_nodes(matches)
        return SearchResult(matches, selected_nodes, fetch_masked_entries(permissions, selected_nodes), tree.version)
    ordered_nodes = tree.order_nodes(matches)
    if not fetch_entries and ordered_nodes is matches:
        return SearchResult(matches, matches, iter(()), tree.version, unfetched_with=permissions)
    return SearchResult(matches, matches, fetch_masked_entries(permissions, ordered_nodes), tree.version)


def select_unrestricted(tree: Tree, condition: Condition, candidates: BitMap) -> BitMap:
    """Return the `candidates` of `tree` that match `condition`, in one step and without any access rules."""
    context = EvaluationContext(tree, lambda node, entry: entry, {})
    return Task(condition.select_matches_in_steps(context, candidates)).run()


def filter_entries(condition: Condition, entries: Iterable[Entry]) -> Steps[list[Entry]]:
    """Return the `entries` that match `condition`. They need not be in a tree."""
    matches = []
    budget = WorkBudget()
    for entry in entries:
        if (yield from condition.matches_in_steps(budget, entry)):
            matches.append(entry)
    return matches


def fetch_masked_entries(permissions: Permissions, nodes: BitMap | list[int]) -> Iterator[Entry]:
    """Return the current entries of `nodes`. They are masked only as the iterator is consumed."""
    tree = permissions.tree
    if len(nodes) <= MAX_LISTED_ENTRIES:
        if not permissions.masked_nodes:
            return iter(tree.get_entries(nodes))
        listed_batches = [(batch, tree.get_entries(batch)) for batch in _split_into_batches(nodes)]
        return chain.from_iterable(permissions.mask_entries(*batch) for batch in listed_batches)
    snapshot = tree.get_snapshot()
    batches = _split_into_batches(nodes)
    return chain.from_iterable(permissions.mask_entries(batch, select_entries(snapshot, batch)) for batch in batches)


def _fetch_old_entries(context: EvaluationContext, nodes: BitMap | list[int]) -> Steps[list[Entry]]:
    """Return the entries that `nodes` had when the evaluation started."""
    entries: list[Entry] = []
    for batch in _split_into_batches(nodes):
        entries += map(context.get_entry, batch)
        yield from context.charge_or_yield(len(batch))
    return entries


def _split_into_batches(nodes: BitMap | list[int]) -> Iterator[BitMap | list[int]]:
    return (nodes[start : start + _NODES_PER_BATCH] for start in range(0, len(nodes), _NODES_PER_BATCH))
