"""The built-in functions whose result depends only on the values of their arguments."""

import math
import re
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from infosys.broker.classad.operators import BINARY_OPERATORS, get_mismatch_result, is_identical
from infosys.broker.classad.patterns import compile_pattern
from infosys.broker.classad.values import (
    ERROR,
    MAX_INTEGER,
    MIN_INTEGER,
    NUMBER_TYPES,
    UNDEFINED,
    List,
    Record,
    Special,
    Value,
    fold_case,
    format_value,
)
from infosys.glue.access_rules import Fqan

# Far above the length of the DNs, FQANs and URLs that jobs concatenate.
MAX_STRING_CHARACTERS = 1 << 16
_PREFIX_LENGTH = len("VOMS:")
_LEADING_NUMBER = re.compile(r"\s*[-+]?(inf|nan|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE | re.ASCII)


class Function(NamedTuple):
    apply: Callable[..., Value]
    min_arguments: int = 1
    max_arguments: float = 1
    needs_deadline_check: bool = False  # whether `apply` takes a deadline check as its first argument


def _to_string(value: Value) -> Value:
    match value:
        case str() | Special():
            return value
        case float():
            return f"{value:.15E}" if value else repr(value)
        case int():
            return format_value(value)
    return ERROR


def _with_string_arguments(function: Callable[..., Value]) -> Callable[..., Value]:
    """Wrap `function` so that numbers are converted to strings. Undefined has precedence over error."""

    def apply_to_strings(*values: Value) -> Value:
        texts = [_to_string(value) for value in values]
        if UNDEFINED in texts:
            return UNDEFINED
        return ERROR if ERROR in texts else function(*texts)

    return apply_to_strings


def _concatenate_strings(*values: Value) -> Value:
    texts = [_to_string(value) for value in values]
    for text in texts:
        if isinstance(text, Special):
            return text
    return "".join(texts) if sum(map(len, texts)) <= MAX_STRING_CHARACTERS else ERROR


def _get_substring(text: Value, start: Value, length: Value = MAX_INTEGER) -> Value:
    if (type(text), type(start), type(length)) != (str, int, int):
        return UNDEFINED if UNDEFINED in (text, start, length) else ERROR
    return text.encode()[start:][:length].decode(errors="replace")


def _get_size(value: Value) -> Value:
    if type(value) is str:
        return len(value.encode())
    if type(value) is List:
        return len(value.items)
    return len(value) if type(value) is Record else get_mismatch_result(value)


def _compare_strings(left: str, right: str) -> int:
    if left == right:
        return 0
    return -1 if left < right else 1


def _to_real(value: Value) -> Value:
    if type(value) is str:
        match = _LEADING_NUMBER.match(value)
        return float(match[0]) if match else ERROR
    return float(value) if type(value) in NUMBER_TYPES else get_mismatch_result(value)


def _make_integer_conversion(
    rounding: Callable[[float], int], undefined_result: Value = ERROR
) -> Callable[[Value], Value]:
    def convert_value(value: Value) -> Value:
        if type(value) is int:
            return value
        real = _to_real(value)
        if type(real) is not float:
            return undefined_result if real is UNDEFINED else ERROR
        return rounding(real) if MIN_INTEGER <= real <= MAX_INTEGER else ERROR

    return convert_value


def _raise_to_power(base: Value, exponent: Value) -> Value:
    try:
        result = math.pow(_to_real(base), _to_real(exponent))
    except TypeError, ValueError, OverflowError:
        return ERROR
    return _make_integer_conversion(round)(result) if type(base) is type(exponent) is int and exponent >= 0 else result


def _make_aggregate(combine: Callable[[list[Value]], Value], empty_result: Value) -> Callable[[Value], Value]:
    def aggregate_list(values: Value) -> Value:
        if type(values) is not List:
            return get_mismatch_result(values)
        numbers = [item for item in values.items if item is not UNDEFINED]
        if not NUMBER_TYPES.issuperset(map(type, numbers)):
            return ERROR
        return combine(numbers) if numbers else empty_result

    return aggregate_list


def _make_extremum(choose: Callable[[list[Value]], Value]) -> Callable[[Value], Value]:
    def choose_number(numbers: list[Value]) -> Value:
        if len(numbers) == 1:
            return numbers[0]
        result_type = float if float in map(type, numbers) else int
        return result_type(choose(numbers))

    return _make_aggregate(choose_number, UNDEFINED)


def _sum_numbers(numbers: list[Value]) -> Value:
    return reduce(BINARY_OPERATORS["+"], numbers)


def _is_member(value: Value, values: Value) -> Value:
    if type(value) is List and type(values) is not List:  # the argument order in the WMS manual
        value, values = values, value
    if type(values) is List:
        if type(value) is str:
            return fold_case(value) in values.normalized_items
        if type(value) in NUMBER_TYPES:
            return value in values.normalized_items
    return UNDEFINED if value is UNDEFINED or values is UNDEFINED else ERROR


def _is_identical_member(value: Value, values: Value) -> Value:
    if type(values) is not List or isinstance(value, List | Record):
        return UNDEFINED if values is UNDEFINED else ERROR
    return any(is_identical(value, item) is True for item in values.items)


def _search_pattern(pattern: Value, text: Value, flags: Value = "") -> Value:
    if type(pattern) is type(text) is type(flags) is str:
        return compile_pattern(pattern, flags).search(text)
    return get_mismatch_result(pattern, text, flags)


def _search_pattern_in_list(
    check_deadline: Callable[[], None], pattern: Value, texts: Value, flags: Value = ""
) -> Value:
    if (type(pattern), type(texts), type(flags)) != (str, List, str):
        return get_mismatch_result(pattern, texts, flags)
    result: Value = False
    for text in texts.items:
        check_deadline()
        outcome = _search_pattern(pattern, text, flags)
        if outcome is UNDEFINED:
            result = UNDEFINED
        elif outcome is not False:
            return outcome
    return result


def matches_fqan_rule(rule: str, text: str) -> bool:
    """Return whether `rule` and `text` have the same prefix, `VOMS:` or `DENY:`, and the FQAN of `text` matches."""
    prefix = rule[:_PREFIX_LENGTH].upper()
    if prefix not in ("VOMS:", "DENY:") or prefix != text[:_PREFIX_LENGTH].upper():
        return False
    return Fqan.from_text(text[_PREFIX_LENGTH:]).matches_pattern(Fqan.from_text(rule[_PREFIX_LENGTH:]))


def _is_fqan_member(text: Value, rules: Value) -> Value:
    if type(text) is List:
        text, rules = rules, text
    if type(text) is str and type(rules) is List:
        return any(type(rule) is str and matches_fqan_rule(rule, text) for rule in rules.items)
    return False if text is UNDEFINED else get_mismatch_result(text, rules)


def _make_type_test(value_type: type) -> Function:
    return Function(lambda value: type(value) is value_type)


FUNCTIONS = {
    "isundefined": Function(lambda value: value is UNDEFINED),
    "iserror": Function(lambda value: value is ERROR),
    "isstring": _make_type_test(str),
    "isinteger": _make_type_test(int),
    "isreal": _make_type_test(float),
    "isboolean": _make_type_test(bool),
    "islist": _make_type_test(List),
    "member": Function(_is_member, 2, 2),
    "ismember": Function(_is_member, 2, 2),
    "identicalmember": Function(_is_identical_member, 2, 2),
    "fqanmember": Function(_is_fqan_member, 2, 2),
    "regexp": Function(_search_pattern, 2, 3),
    "regexpmember": Function(_search_pattern_in_list, 2, 3, needs_deadline_check=True),
    "strcat": Function(_concatenate_strings, 0, math.inf),
    "substr": Function(_get_substring, 2, 3),
    "string": Function(_to_string),
    "toupper": Function(_with_string_arguments(lambda text: text.encode().upper().decode())),
    "tolower": Function(_with_string_arguments(fold_case)),
    "strcmp": Function(_with_string_arguments(_compare_strings), 2, 2),
    "stricmp": Function(
        _with_string_arguments(lambda left, right: _compare_strings(fold_case(left), fold_case(right))), 2, 2
    ),
    "size": Function(_get_size),
    "int": Function(_make_integer_conversion(math.trunc, UNDEFINED)),
    "real": Function(_to_real),
    "floor": Function(_make_integer_conversion(math.floor)),
    "ceiling": Function(_make_integer_conversion(math.ceil)),
    "round": Function(_make_integer_conversion(round)),
    "pow": Function(_raise_to_power, 2, 2),
    "min": Function(_make_extremum(min)),
    "max": Function(_make_extremum(max)),
    "sum": Function(_make_aggregate(_sum_numbers, 0)),
    "avg": Function(
        _make_aggregate(lambda numbers: BINARY_OPERATORS["/"](_sum_numbers(numbers), float(len(numbers))), 0)
    ),
    "successfraction": Function(lambda ce: 1.0),  # the result in the WMS when it has no job history
}
