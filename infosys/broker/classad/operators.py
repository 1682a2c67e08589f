"""The operators that always evaluate all their operands."""

import math
import operator
from collections.abc import Callable

from infosys.broker.classad.values import (
    ERROR,
    MAX_INTEGER,
    NUMBER_TYPES,
    UNDEFINED,
    List,
    Record,
    Value,
    fold_case,
    to_condition,
    wrap_to_int64,
)

BinaryOperator = Callable[[Value, Value], Value]


def get_mismatch_result(*operands: Value) -> Value:
    """Return the result for `operands` of unsuitable types: undefined if one is undefined and none is error."""
    return UNDEFINED if UNDEFINED in operands and ERROR not in operands else ERROR


def _make_comparison(compare: BinaryOperator) -> BinaryOperator:
    def apply_operator(left: Value, right: Value) -> Value:
        left_type = type(left)
        if left_type in NUMBER_TYPES and type(right) in NUMBER_TYPES:
            return compare(left, right) if left_type is type(right) else compare(float(left), float(right))
        if left_type is str and type(right) is str:
            return compare(fold_case(left), fold_case(right))
        return get_mismatch_result(left, right)

    return apply_operator


def _make_arithmetic(on_integers: BinaryOperator, on_reals: BinaryOperator) -> BinaryOperator:
    def apply_operator(left: Value, right: Value) -> Value:
        if type(left) not in NUMBER_TYPES or type(right) not in NUMBER_TYPES:
            return get_mismatch_result(left, right)
        try:
            if type(left) is not float and type(right) is not float:
                return wrap_to_int64(on_integers(left, right))
            result = on_reals(left, right)
        except ZeroDivisionError:
            return ERROR
        return ERROR if result is ERROR or math.isinf(result) else result

    return apply_operator


def _make_bitwise(combine: BinaryOperator) -> BinaryOperator:
    def apply_operator(left: Value, right: Value) -> Value:
        if type(left) is type(right) is int:
            return wrap_to_int64(combine(left, right))
        return get_mismatch_result(left, right)

    return apply_operator


def _divide_integers(left: int, right: int) -> int:
    """Round toward zero, unlike Python's floor division."""
    return min(left // right, MAX_INTEGER) if (left < 0) == (right < 0) else -(-left // right)


def _get_remainder(left: int, right: int) -> int:
    return left % abs(right) if left >= 0 else -(-left % abs(right))


def is_identical(left: Value, right: Value) -> Value:
    """Evaluate `left =?= right`. Two lists or two records cannot be compared."""
    if isinstance(left, List | Record) and isinstance(right, List if type(left) is List else Record):
        return ERROR
    return type(left) is type(right) and left == right


def _is_not_identical(left: Value, right: Value) -> Value:
    return negate_condition(is_identical(left, right))


def negate_condition(value: Value) -> Value:
    """Evaluate `!value`."""
    value = to_condition(value)
    return not value if type(value) is bool else value


def _negate_number(value: Value) -> Value:
    if type(value) is int:
        return wrap_to_int64(-value)
    return -value if type(value) is float else get_mismatch_result(value)


def select_field(base: Value, name: str) -> Value:
    """Evaluate `base.name` for a lowercase `name`. On a list, it applies to each item."""
    if isinstance(base, Record):
        return base[name]
    return List(select_field(item, name) for item in base.items) if type(base) is List else get_mismatch_result(base)


def get_item(base: Value, index: Value) -> Value:
    """Evaluate `base[index]`."""
    if type(base) is List and type(index) is int:
        return base.items[index] if 0 <= index < len(base.items) else ERROR
    return base[index.lower()] if isinstance(base, Record) and type(index) is str else get_mismatch_result(base, index)


BINARY_OPERATORS: dict[str, BinaryOperator] = {
    "==": _make_comparison(operator.eq),
    "!=": _make_comparison(operator.ne),
    "<": _make_comparison(operator.lt),
    "<=": _make_comparison(operator.le),
    ">": _make_comparison(operator.gt),
    ">=": _make_comparison(operator.ge),
    "=?=": is_identical,
    "is": is_identical,
    "=!=": _is_not_identical,
    "isnt": _is_not_identical,
    "+": _make_arithmetic(operator.add, operator.add),
    "-": _make_arithmetic(operator.sub, operator.sub),
    "*": _make_arithmetic(operator.mul, operator.mul),
    "/": _make_arithmetic(_divide_integers, operator.truediv),
    "%": _make_arithmetic(_get_remainder, lambda left, right: ERROR),
    "&": _make_bitwise(operator.and_),
    "|": _make_bitwise(operator.or_),
    "^": _make_bitwise(operator.xor),
    "<<": _make_bitwise(lambda bits, count: bits << count % 64),
    ">>": _make_bitwise(lambda bits, count: bits >> count % 64),
    ">>>": _make_bitwise(lambda bits, count: bits % (1 << 64) >> count % 64),
}
UNARY_OPERATORS: dict[str, Callable[[Value], Value]] = {
    "!": negate_condition,
    "-": _negate_number,
    "+": lambda value: value if type(value) in (int, float) else get_mismatch_result(value),
    "~": lambda value: ~value if type(value) is int else get_mismatch_result(value),
}
