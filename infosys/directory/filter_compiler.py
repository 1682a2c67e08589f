"""Compiles an encoded filter into a condition, using the matching rules of the schema.

Whether a term is Undefined (RFC 4511, section 4.5.1.7) depends only on the schema, never on the entry. So each NOT is
pushed down to the terms, and an Undefined term becomes NEVER whether or not it is negated. In this module, None stands
for Undefined.
"""

import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

from infosys.cache import BoundedCache
from infosys.directory import assertions
from infosys.directory.conditions import ALWAYS, NEVER, Condition, Not, build_conjunction, build_disjunction
from infosys.directory.index import CLASS_ATTRIBUTES, AttributeIndex
from infosys.directory.tree import Tree
from infosys.ldap import ber, matching_rules
from infosys.ldap import filter_parser as tags
from infosys.ldap.ber import LONG_FORM, OCTET_STRING, SEQUENCE, BerError
from infosys.ldap.matching_rules import MatchingRule
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.schema import AttributeType
from infosys.steps import Steps, Task

# DIRAC sends up to 1,000 terms, and a BDII is known to accept 5,000.
MAX_TERMS = 20_000
_TERMS_PER_STEP = 1000
_TERM_CACHE_BYTES = 1 << 20  # enough for gfal2's two substring terms for each storage element of a grid
_BYTES_PER_COMPILED_TERM = 400
_MAX_CACHED_ATTRIBUTES = 1024
_OPERATOR_TAGS = (tags.AND, tags.OR, tags.NOT)
_RANGE_OPERATORS = {tags.GREATER_OR_EQUAL: operator.ge, tags.LESS_OR_EQUAL: operator.le}


class _TermCounter:
    """The progress of compiling one filter."""

    term_count = 0
    work = 0  # the terms and operators since the last yield


class _EqualityTarget(NamedTuple):
    attribute_index: AttributeIndex
    rule: MatchingRule


def _check_term_count(term_count: int) -> None:
    if term_count > MAX_TERMS:
        raise LdapError(ResultCode.ADMIN_LIMIT_EXCEEDED, f"a filter may have at most {MAX_TERMS} terms")


def _get_cached_term_size(key: tuple[bytes, bool], condition: Condition) -> int:
    encoded, _ = key
    return 2 * len(encoded) + _BYTES_PER_COMPILED_TERM * condition.term_count


def _join_defined(alternatives: Iterable[Condition | None]) -> Condition | None:
    defined = list(filter(None, alternatives))
    return build_disjunction(defined) if defined else None


class FilterCompiler:
    """Compiles filters for `tree`. `has_children` gives hasSubordinates for a normalized DN."""

    def __init__(self, tree: Tree, has_children: Callable[[bytes], bool]) -> None:
        self._tree = tree
        self._schema = tree.schema
        self._schema_version = tree.schema.version
        self._has_children = assertions.HasChildrenAssertion(has_children)
        # By the encoded term and whether it is negated.
        self._terms = BoundedCache[tuple[bytes, bool], Condition](
            max_bytes=_TERM_CACHE_BYTES, get_size=_get_cached_term_size
        )
        # By the encoded attribute name.
        self._equality_targets = BoundedCache[bytes, _EqualityTarget](None, _MAX_CACHED_ATTRIBUTES)

    def compile(self, encoded: bytes) -> Condition:
        """Like `compile_in_steps`, in one step. Use it for a filter that is small or trusted."""
        return Task(self.compile_in_steps(encoded)).run()

    def compile_in_steps(self, encoded: bytes) -> Steps[Condition]:
        """Return the condition for the filter `encoded`. Raises BerError, or LdapError if it has too many terms."""
        if self._schema_version != self._schema.version:
            self._schema_version = self._schema.version
            self._terms.clear()
            self._equality_targets.clear()
        if encoded[0] in _OPERATOR_TAGS:
            return (yield from self._compile_operator(encoded, False, 1, _TermCounter()))
        return self._compile_term(encoded, False)

    def has_undefined_term(self, encoded: bytes) -> bool:
        """Return whether any term of the filter `encoded` is Undefined."""
        for tag, content in ber.decode_elements(encoded):
            if tag in _OPERATOR_TAGS:
                if self.has_undefined_term(content):
                    return True
            elif self._compile_assertion(tag, content) is None:
                return True
        return False

    def compile_equality(
        self, attribute_type: AttributeType, value: bytes, rule: MatchingRule | None = None, in_rdn: bool = False
    ) -> Condition | None:
        """Return the condition that `attribute_type` matches `value` under `rule`, by default its equality rule.

        With `in_rdn`, the values are those in the DN. An ordering rule matches the values less than `value`.
        """
        rule = rule or attribute_type.rule
        normalized = rule.normalize_assertion(value)
        if normalized is None:
            return None
        if attribute_type.name in CLASS_ATTRIBUTES:
            return self._compile_class_equality(attribute_type, normalized, rule, in_rdn)
        if attribute_type.is_operational and not in_rdn:
            if attribute_type.name == "hasSubordinates":
                return self._has_children if normalized == b"TRUE" else Not(self._has_children)
            if attribute_type.name == "entryDN":
                return self._compile_dn_equality(value)
        index = self._tree.indexes.get_index(attribute_type, rule, in_rdn)
        if rule.is_ordering:
            return assertions.RangeAssertion(index, operator.lt, normalized)
        return assertions.EqualityAssertion(index, normalized)

    def _compile_operator(self, encoded: bytes, negated: bool, depth: int, counter: _TermCounter) -> Steps[Condition]:
        """Compile an AND, OR or NOT at `depth`, or its negation if `negated`."""
        tag = encoded[0]
        encoded_operands = ber.split_children(encoded)
        if encoded_operands and depth >= tags.MAX_DEPTH:
            raise BerError(f"a filter is nested more than {tags.MAX_DEPTH} deep")
        if tag == tags.NOT:
            if len(encoded_operands) != 1:
                raise BerError(f"NOT takes exactly one filter, not {len(encoded_operands)}")
            negated = not negated
        operands = []
        for encoded_operand in encoded_operands:
            if encoded_operand[0] in _OPERATOR_TAGS:
                operand = yield from self._compile_operator(encoded_operand, negated, depth + 1, counter)
                counter.work += 1
            else:
                operand = self._compile_term(encoded_operand, negated)
                counter.term_count += operand.term_count
                counter.work += operand.term_count
                _check_term_count(counter.term_count)
            operands.append(operand)
            if counter.work >= _TERMS_PER_STEP:
                counter.work = 0
                yield
        if len(operands) == 1:
            return operands[0]
        if (tag == tags.AND) != negated:
            return build_conjunction(operands)
        return build_disjunction(operands)

    def _compile_term(self, encoded: bytes, negated: bool) -> Condition:
        condition = self._compile_short_equality(encoded)
        if condition:
            return Not(condition) if negated else condition
        condition = self._terms.get((encoded, negated))
        if condition:
            return condition
        ((tag, content),) = ber.decode_elements(encoded)
        assertion = self._compile_assertion(tag, content)
        if assertion is None or (negated and assertion is ALWAYS):
            condition = NEVER
        else:
            condition = Not(assertion) if negated else assertion
        if tag == tags.EQUALITY_MATCH and isinstance(assertion, assertions.EqualityAssertion):
            self._cache_equality_target(content, assertion.index)
        return self._terms.store((encoded, negated), condition)

    def _compile_short_equality(self, encoded: bytes) -> Condition | None:
        """Compile an equality term with short-form lengths whose attribute was used before. Otherwise return None.

        Most terms are like this, and their values seldom recur. This takes a third of the time of the general case.
        """
        if encoded[0] != tags.EQUALITY_MATCH or len(encoded) <= 4 or encoded[1] >= LONG_FORM:
            return None
        name_end = 4 + encoded[3]
        target = self._equality_targets.get(encoded[2:name_end])
        value = encoded[name_end + 2 :]
        if not target or encoded[name_end : name_end + 2] != b"%c%c" % (OCTET_STRING, len(value)):
            return None
        normalized = target.rule.normalize_assertion(value)
        return None if normalized is None else assertions.EqualityAssertion(target.attribute_index, normalized)

    def _cache_equality_target(self, content: bytes, index: AttributeIndex) -> None:
        (name,) = ber.decode_fields(content, OCTET_STRING)
        attribute_type = index.attribute_type
        is_plain = attribute_type.name not in CLASS_ATTRIBUTES and not attribute_type.subtypes
        if is_plain and self._schema.find_attribute(name) is attribute_type:
            self._equality_targets.store(ber.encode_string(name), _EqualityTarget(index, attribute_type.rule))

    def _compile_assertion(self, tag: int, content: bytes) -> Condition | None:
        if tag == tags.EXTENSIBLE_MATCH:
            return self._compile_extensible_match(dict(ber.decode_elements(content)))
        if tag == tags.PRESENT:
            name = content
            value = b""
        elif tag == tags.SUBSTRINGS:
            name, value = ber.decode_fields(content, OCTET_STRING, SEQUENCE)
        elif tag in (tags.EQUALITY_MATCH, tags.APPROX_MATCH, *_RANGE_OPERATORS):
            name, value = ber.decode_fields(content, OCTET_STRING, OCTET_STRING)
        else:
            return None
        attribute_type = self._schema.find_attribute(name)
        if not attribute_type:
            return None
        family = attribute_type.get_type_and_subtypes()
        return _join_defined(self._compile_comparison(member, tag, value) for member in family)

    def _compile_comparison(self, attribute_type: AttributeType, tag: int, value: bytes) -> Condition | None:
        rule = attribute_type.rule
        if tag == tags.PRESENT:
            return self._compile_presence(attribute_type)
        if tag == tags.SUBSTRINGS:
            return self._compile_substrings(attribute_type, value)
        if tag in _RANGE_OPERATORS:
            bound = rule.normalize_assertion(value)
            if not attribute_type.has_ordering or bound is None:
                return None
            index = self._tree.indexes.get_index(attribute_type, rule)
            return assertions.RangeAssertion(index, _RANGE_OPERATORS[tag], bound)
        if not attribute_type.has_equality:
            return None
        if tag == tags.APPROX_MATCH and rule.normalize is matching_rules.normalize_case_exact:
            rule = matching_rules.CASE_IGNORE_MATCH
        return self.compile_equality(attribute_type, value, rule)

    def _compile_presence(self, attribute_type: AttributeType) -> Condition:
        if (
            attribute_type.name in ("objectClass", "hasSubordinates")
            or attribute_type in self._tree.operational_readers
        ):
            return ALWAYS
        return assertions.PresenceAssertion(attribute_type, self._tree.indexes.get_nodes_with(attribute_type))

    def _compile_class_equality(
        self, attribute_type: AttributeType, name: bytes, rule: MatchingRule, in_rdn: bool
    ) -> Condition | None:
        object_class = self._schema.find_class(name)
        if not object_class:
            return None
        index = self._tree.indexes.get_index(attribute_type, rule, in_rdn)
        condition = assertions.EqualityAssertion(index, object_class.name.lower().encode())
        if name == b"mdsvo" and attribute_type.name == "objectClass":
            # BDII made MdsVo an alias of Mds, which is the superclass of every MDS-2 class.
            return build_conjunction([self._compile_presence(self._schema["Mds-Vo-name"]), condition])
        return condition

    def _compile_dn_equality(self, dn: bytes) -> Condition | None:
        try:
            return assertions.DnAssertion(self._schema.dn_normalizer.parse(dn).normalized)
        except LdapError:
            return None

    def _compile_substrings(self, attribute_type: AttributeType, encoded: bytes) -> Condition | None:
        rule = attribute_type.rule
        allows_substrings = attribute_type.has_substrings or attribute_type.name == "objectClass"
        if not allows_substrings or rule.normalize not in matching_rules.SUBSTRING_NORMALIZERS:
            return None
        parts = ber.decode_elements(encoded)
        _check_term_count(len(parts))
        if not parts or any(rule.normalize_assertion(substring) is None for _, substring in parts):
            return None
        initial = final = b""
        if parts[0][0] == tags.INITIAL:
            initial = _normalize_substring(rule, parts.pop(0)[1])
        if parts and parts[-1][0] == tags.FINAL:
            final = _normalize_substring(rule, parts.pop()[1])
        if any(tag != tags.ANY for tag, _ in parts):
            return None
        middle = [_normalize_substring(rule, substring) for _, substring in parts]
        index = self._tree.indexes.get_index(attribute_type, rule)
        return assertions.SubstringAssertion(index, initial.lstrip(b" ") or initial, middle, final.rstrip(b" "))

    def _compile_extensible_match(self, fields: dict[int, bytes]) -> Condition | None:
        if tags.MATCH_VALUE not in fields:
            raise BerError("an extensible match has no matchValue")
        rule = self._schema.find_matching_rule(fields.get(tags.MATCHING_RULE, b"").decode(errors="replace"))
        if not rule and (tags.MATCHING_RULE in fields or tags.ATTRIBUTE_TYPE not in fields):
            return None
        if tags.ATTRIBUTE_TYPE in fields:
            named_type = self._schema.find_attribute(fields[tags.ATTRIBUTE_TYPE])
            attribute_types = named_type.get_type_and_subtypes() if named_type else []
        else:
            attribute_types = [candidate for candidate in self._schema.attributes if not candidate.is_operational]
        if rule:
            attribute_types = [candidate for candidate in attribute_types if rule.applies_to(candidate.syntax)]
        else:
            attribute_types = [candidate for candidate in attribute_types if candidate.has_equality]
        value = fields[tags.MATCH_VALUE]
        # The value is normalized once for each type, so a long one counts as several terms.
        _check_term_count(len(attribute_types) * (1 + len(value) // _BYTES_PER_COMPILED_TERM))
        alternatives = [self.compile_equality(candidate, value, rule) for candidate in attribute_types]
        if ber.decode_boolean(fields.get(tags.DN_ATTRIBUTES, b"")):
            alternatives += [
                self.compile_equality(candidate, value, rule, in_rdn=True) for candidate in attribute_types
            ]
        return _join_defined(alternatives)


def _normalize_substring(rule: MatchingRule, substring: bytes) -> bytes:
    """As in slapd, a DirectoryString substring keeps a space at either end; others are normalized like values."""
    if rule.normalize in matching_rules.TEXT_NORMALIZERS and rule.syntax != matching_rules.IA5_STRING:
        return matching_rules.fold_text(substring, rule.normalize is matching_rules.normalize_case_ignore) or b""
    return rule.normalize(substring) or b""
