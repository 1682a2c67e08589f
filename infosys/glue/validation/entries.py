"""Validates entries one at a time.

The checks that apply depend only on the layout and the classes of an entry, so they are selected once, as a *plan*.
Most attribute values recur, so each distinct one is parsed and checked once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from infosys.cache import BoundedCache
from infosys.directory.entry import Entry, EntryLayout, decode_values
from infosys.directory.overlays import STATE_ATTRIBUTES, UNKNOWN_STATE
from infosys.glue.site import Site
from infosys.glue.validation.classes import MANDATORY, RECOMMENDED, UNDESIRABLE
from infosys.glue.validation.findings import Problem
from infosys.glue.validation.other_info import find_other_info_violations
from infosys.glue.validation.rules import RULES, ValueRule
from infosys.glue.validation.types import AllowedValues, ValueParser, get_value_parser
from infosys.ldap.schema import AttributeType, Schema

OTHER_INFO_ATTRIBUTE = "GLUE2EntityOtherInfo"
_MAX_CACHED_VALUES = 20_000
_ENCODED_EMPTY_VALUE = b"\x04\x00"
_ABSENT_INDEX = -1  # of the None that ends the parsed values of an entry


class _ParsedAttribute(NamedTuple):
    value: Any  # NaN if it is malformed; the attributes that rules compare have a single value
    problems: list[Problem]


type _AttributeCache = BoundedCache[bytes, _ParsedAttribute]
# A rule, with the index of each of its operands among the parsed values.
type _BoundRule = tuple[ValueRule, list[int]]


class _ValidationPlan(NamedTuple):
    presence_problems: list[Problem]
    parsers: list[tuple[int, _AttributeCache]]  # with the index of the attribute in the entry
    comparisons: list[tuple[int, list[_BoundRule]]]  # with the index of the checked value among the parsed values


def is_glue(entry: Entry) -> bool:
    """Return whether the profile applies to `entry`. It does not apply to those of MDS-2, for example."""
    return entry.normalized_dn.startswith(b"o=glue,glue") or _has_glue_attribute(entry.layout)


@lru_cache(4096)
def _has_glue_attribute(layout: EntryLayout) -> bool:
    return any(attribute_type.lowercase_name.startswith(b"glue") for attribute_type in layout.attribute_types)


class EntryValidator:
    def __init__(self, schema: Schema, now: float, allowed: AllowedValues) -> None:
        """Check times against `now`, and extend the open lists with `allowed`."""
        self._schema = schema
        self._now = now
        self._allowed = allowed
        self._plans: dict[tuple[EntryLayout, tuple[str, ...]], _ValidationPlan] = {}
        self._caches: dict[AttributeType, _AttributeCache | None] = {}
        self._rules_by_type: dict[AttributeType, list[ValueRule]] = defaultdict(list)
        for rule in RULES:
            self._rules_by_type[schema[rule.attribute]].append(rule)

    def find_problems(self, site: Site, entry: Entry) -> list[Problem]:
        """Return the problems of `entry`, which belongs to `site`, that involve no other entry."""
        plan_key = (entry.layout, site.get_classes(entry))
        plan = self._plans.get(plan_key) or self._plans.setdefault(plan_key, self._build_plan(*plan_key))
        problems = plan.presence_problems.copy()
        values = []
        for attribute_index, cache in plan.parsers:
            value, value_problems = cache[entry.get_attribute_at(attribute_index)]
            values.append(value)
            if value_problems:
                problems += value_problems
        values.append(None)
        for value_index, bound_rules in plan.comparisons:
            value = values[value_index]
            if value is math.nan:
                continue
            for rule, operand_indexes in bound_rules:
                if rule.check.is_violated(value, [values[index] for index in operand_indexes], self._now):
                    problems.append(describe_violation(rule, entry))
                    break
        if _ENCODED_EMPTY_VALUE in entry.encoded:
            empty_names = [attribute_type.name for attribute_type, texts in entry.items() if "" in texts]
            problems += [Problem("W038", name, "a value is empty") for name in empty_names]
        return problems

    def _build_plan(self, layout: EntryLayout, classes: tuple[str, ...]) -> _ValidationPlan:
        parsers: list[tuple[int, _AttributeCache]] = []
        value_indexes: dict[AttributeType, int] = {}
        for attribute_index, attribute_type in enumerate(layout.attribute_types):
            cache = self._get_cache(attribute_type)
            if cache is not None:
                value_indexes[attribute_type] = len(parsers)
                parsers.append((attribute_index, cache))
        comparisons = []
        for attribute_type, value_index in value_indexes.items():
            bound_rules = list(self._bind_rules(attribute_type, value_indexes))
            if bound_rules:
                comparisons.append((value_index, bound_rules))
        presence_problems = list(dict.fromkeys(self._find_presence_problems(layout, classes)))
        return _ValidationPlan(presence_problems, parsers, comparisons)

    def _bind_rules(self, attribute_type: AttributeType, indexes: dict[AttributeType, int]) -> Iterator[_BoundRule]:
        """Yield the comparison rules on `attribute_type` that can be violated, given the `indexes` of the values."""
        for rule in self._rules_by_type.get(attribute_type, ()):
            operand_indexes = [
                indexes.get(self._schema[name], _ABSENT_INDEX) if name else _ABSENT_INDEX for name in rule.operands
            ]
            has_operand = any(index != _ABSENT_INDEX for index in operand_indexes)
            if has_operand or (rule.operands and rule.check.applies_without_operands):
                yield rule, operand_indexes

    def _find_presence_problems(self, layout: EntryLayout, classes: tuple[str, ...]) -> Iterator[Problem]:
        def select_missing(names: Iterable[str]) -> list[str]:
            return [self._schema[name].name for name in names if name.lower() not in layout.index_by_name]

        for object_class in filter(None, (self._schema.find_class(name.encode()) for name in classes)):
            if object_class.is_auto_registered:
                yield Problem("E021", "objectClass", f"{object_class.name} is in no schema")
            for name in select_missing(object_class.must):
                yield Problem("E027" if name.endswith("ForeignKey") else "W034", name, "missing")
            for name in select_missing(MANDATORY.get(object_class.name, ())):
                yield Problem("W034", name, "missing")
            for name in select_missing(RECOMMENDED.get(object_class.name, ())):
                yield Problem("I095", name, "missing")
            for name in UNDESIRABLE.get(object_class.name, ()):
                if name in layout.index_by_name:
                    yield Problem("W035", name, "published")
        if classes == ("top",):
            yield Problem("E021", "objectClass", "the entry has no class")
        for attribute_type in layout.attribute_types:
            if attribute_type.is_auto_registered:
                yield Problem("W047", attribute_type.name, "in no schema")

    def _get_cache(self, attribute_type: AttributeType) -> _AttributeCache | None:
        """Return the cache of parsed values of `attribute_type`, or None if no check applies to it."""
        if attribute_type not in self._caches:
            parser = get_value_parser(attribute_type, self._allowed)
            cache = None
            if parser or attribute_type in self._rules_by_type or attribute_type.name == OTHER_INFO_ATTRIBUTE:
                cache = BoundedCache(partial(self._parse_attribute, attribute_type, parser), _MAX_CACHED_VALUES)
            self._caches[attribute_type] = cache
        return self._caches[attribute_type]

    def _parse_attribute(
        self, attribute_type: AttributeType, parser: ValueParser | None, encoded: bytes
    ) -> _ParsedAttribute:
        name = attribute_type.name
        texts = [value.decode(errors="replace") for value in decode_values(encoded) if value]
        if name == OTHER_INFO_ATTRIBUTE:
            violations = find_other_info_violations(texts, self._allowed)
            return _ParsedAttribute(None, [Problem(code, name, text) for code, text in violations])
        if parser and name in STATE_ATTRIBUTES and decode_values(encoded) == [UNKNOWN_STATE]:
            return _ParsedAttribute(None, [Problem("I100", name, "is 'Unknown'")])
        value = None
        problems = []
        for text in texts:
            value, violation = parser(text) if parser else (text, None)
            if violation:
                problems.append(Problem(violation.code, name, violation.text))
            if value is None:
                continue
            for rule in self._rules_by_type.get(attribute_type, ()):
                if not rule.operands and rule.check.is_violated(value, (), self._now):
                    problems.append(Problem(rule.code, name, f"{text[:200]} {rule.check}"))
                    break
        return _ParsedAttribute(math.nan if value is None else value, problems)


def describe_violation(rule: ValueRule, entry: Entry) -> Problem:
    """Return the problem that `entry` violates `rule`, with the values that the rule read."""
    text = f"{(entry.get_first_value(rule.attribute) or '')[:200]} {rule.check}"
    operands = {name: entry.get_first_value(name) for name in rule.operands}
    operand_text = ", ".join(f"{name} is {value[:80]}" for name, value in operands.items() if value)
    return Problem(rule.code, rule.attribute, f"{text} ({operand_text})" if operand_text else text)
