"""Server-side sorting (RFC 2891)."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import batched
from typing import NamedTuple

from infosys.cache import BoundedCache
from infosys.directory.conditions import BYTES_PER_WORK_UNIT, WorkBudget
from infosys.directory.entry import Entry, decode_values
from infosys.directory.operational import AttributeReader
from infosys.ldap import controls
from infosys.ldap.controls import SortKey
from infosys.ldap.matching_rules import MatchingRule, NormalizedValue
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.schema import AttributeType, Schema
from infosys.steps import Steps

MAX_SORT_KEYS = 8
_VALUES_PER_RUN = 4096
_SORT_VALUE_CACHE_BYTES = 2 << 20


class SortError(LdapError):
    """A search cannot be sorted. `response_control` gives the client `code` and the `attribute` that caused it."""

    def __init__(self, code: ResultCode, message: str, attribute: bytes = b"") -> None:
        super().__init__(code, message)
        self.response_control = controls.build_sort_response_control(code, attribute)


class ResolvedSortKey(NamedTuple):
    attribute_type: AttributeType
    rule: MatchingRule
    reverse: bool


def resolve_sort_keys(schema: Schema, requested_keys: list[SortKey]) -> list[ResolvedSortKey]:
    """Look up the attribute type and ordering rule of each of `requested_keys` in `schema`. Raises SortError."""
    if len(requested_keys) > MAX_SORT_KEYS:
        raise SortError(ResultCode.UNWILLING_TO_PERFORM, f"at most {MAX_SORT_KEYS} sort keys are allowed")
    keys: list[ResolvedSortKey] = []
    for name, rule_name, reverse in requested_keys:
        attribute_type = schema.find_attribute(name)
        if not attribute_type:
            raise SortError(ResultCode.NO_SUCH_ATTRIBUTE, "a sort key is not a known attribute", name)
        if any(key.attribute_type is attribute_type for key in keys):
            raise SortError(ResultCode.UNWILLING_TO_PERFORM, f"{attribute_type.name} is a sort key twice", name)
        rule = _find_ordering_rule(schema, attribute_type, rule_name)
        if not rule:
            message = f"name an ordering rule for {attribute_type.name}, such as caseIgnoreOrderingMatch"
            raise SortError(ResultCode.INAPPROPRIATE_MATCHING, message, name)
        keys.append(ResolvedSortKey(attribute_type, rule, reverse))
    return keys


def _find_ordering_rule(schema: Schema, attribute_type: AttributeType, name: bytes | None) -> MatchingRule | None:
    if not name:
        return attribute_type.rule if attribute_type.has_ordering else None
    rule = schema.find_matching_rule(name.decode(errors="replace"))
    return rule if rule and rule.is_ordering else None


def sort_entries(
    entries: Iterable[Entry], keys: list[ResolvedSortKey], operational_readers: Mapping[AttributeType, AttributeReader]
) -> Steps[list[Entry]]:
    """Return `entries` sorted by `keys`. `operational_readers` compute the attributes that are not stored.

    An entry is sorted by its least value. Entries without a value come last, or first in reverse order.
    """
    for key in reversed(keys):
        entries = yield from _sort_by_key(entries, key, operational_readers.get(key.attribute_type))
    return list(entries)


def _find_least_value(rule: MatchingRule, attribute: bytes) -> NormalizedValue | None:
    values = rule.normalize_all(decode_values(attribute))
    return min((value for value in values if value is not None), default=None)


def _sort_by_key(entries: Iterable[Entry], key: ResolvedSortKey, reader: AttributeReader | None) -> Steps[list[Entry]]:
    """A stable sort: group the entries by value, sort the values in runs, and merge the runs."""
    budget = WorkBudget()
    least_values = BoundedCache(
        partial(_find_least_value, key.rule), max_bytes=_SORT_VALUE_CACHE_BYTES, get_size=lambda text, _: 2 * len(text)
    )
    entries_by_value = defaultdict[NormalizedValue, list[Entry]](list)
    for entry in entries:
        attribute = (reader(entry) if reader else entry.get_attribute(key.attribute_type)) or b""
        entries_by_value[least_values[attribute] if attribute else None].append(entry)
        yield from budget.charge_or_yield(1 + len(attribute) // BYTES_PER_WORK_UNIT)
    entries_without_value = entries_by_value.pop(None, [])
    runs = []
    for values in batched(entries_by_value, _VALUES_PER_RUN, strict=False):
        runs.append(sorted(values, reverse=key.reverse))
        yield from budget.charge_or_yield(len(values))
    sorted_entries = []
    for values in batched(heapq.merge(*runs, reverse=key.reverse), _VALUES_PER_RUN, strict=False):
        for value in values:
            sorted_entries += entries_by_value.pop(value)
        yield from budget.charge_or_yield(len(values))
    if key.reverse:
        return entries_without_value + sorted_entries
    return sorted_entries + entries_without_value
