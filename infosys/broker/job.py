"""A job as the matchmaker sees it, whichever language it was written in."""

from collections.abc import Mapping
from dataclasses import dataclass

from infosys.broker.classad.compiler import CANDIDATE_NAMES, ExpressionCompiler
from infosys.broker.classad.syntax_tree import Expression, Name, Select, Unary
from infosys.broker.classad.values import UNDEFINED, List, Record, Value, format_value
from infosys.errors import UserError

# A collection of this many nodes, each with its own input files, takes 3 or 4 MiB.
MAX_JOBS = 20_000
MAX_BYTES = 8 << 20
COST_ATTRIBUTE = "dataaccesscost"
_TYPE_DESCRIPTIONS = {str: "a string", int: "a whole number", bool: "true or false"}
_MAX_QUOTED_INTEGER_DIGITS = 9


@dataclass(frozen=True, slots=True)
class Job:
    attributes: Mapping[str, Expression]  # by lowercase name
    node: str | None = None  # the job's name in a collection or DAG


def check_size(description: bytes, source: str) -> None:
    """Raise UserError, which names `source`, if `description` is longer than MAX_BYTES."""
    if len(description) > MAX_BYTES:
        raise UserError(f"{source}: a job description may have at most {MAX_BYTES >> 20} MiB")


def get_typed_attribute(compiler: ExpressionCompiler, name: str, expected_type: type) -> Value:
    """Return the attribute `name` of the job of `compiler`, or None. Raise UserError unless it has `expected_type`."""
    value = compiler.compile(Name(name)).value
    if value is UNDEFINED:
        return None
    is_quoted_integer = type(value) is str and value.isascii() and value.isdigit()
    if expected_type is int and is_quoted_integer and len(value) <= _MAX_QUOTED_INTEGER_DIGITS:
        return int(value)
    if type(value) is not expected_type:
        raise UserError(f"{name} must be {_TYPE_DESCRIPTIONS[expected_type]}, not {format_value(value)[:80]}")
    return value


def get_list_items(value: Value, name: str, item_type: type = str) -> tuple[Value, ...]:
    """Return the items of `value`, the attribute `name`. A single value counts as a list of one.

    Raise UserError unless each item has `item_type`, which is str or Record.
    """
    if value is UNDEFINED:
        return ()
    items = value.items if type(value) is List else (value,)
    for item in items:
        if type(item) is not item_type:
            description = "records" if item_type is Record else "strings"
            raise UserError(f"{name} must list {description}, not {format_value(item)[:80]}")
    return items


def negate_plain_cost(rank: Expression) -> Expression:
    """Negate `rank` if it is exactly `other.DataAccessCost`, which in JDL means "cheapest first"."""
    match rank:
        case Select(Name(base), name) if base.lower() in CANDIDATE_NAMES and name.lower() == COST_ATTRIBUTE:
            return Unary("-", rank)
    return rank
