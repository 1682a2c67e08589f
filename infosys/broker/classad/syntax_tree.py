"""Syntax trees of ClassAd expressions. They compare by content, and `str` gives their source text."""

from collections.abc import Iterator

from msgspec import Struct

from infosys.broker.classad.values import Value, format_value

_OPERATORS_BY_LEVEL = (
    "?:",
    "||",
    "&&",
    "|",
    "^",
    "&",
    "== != =?= =!= is isnt",
    "< <= > >=",
    "<< >> >>>",
    "+ -",
    "* / %",
)
PRECEDENCE = {operator: level for level, operators in enumerate(_OPERATORS_BY_LEVEL) for operator in operators.split()}
_UNARY_LEVEL = len(_OPERATORS_BY_LEVEL)
_POSTFIX_LEVEL = _UNARY_LEVEL + 1


# Not tracked by the cyclic garbage collector: a tree has no cycles, and a large collection has very many nodes.
class Expression(Struct, frozen=True, cache_hash=True, gc=False):
    def __str__(self) -> str:
        return _format_expression(self, 0)


class Literal(Expression, frozen=True):
    value: Value
    value_type: type  # distinguishes 1, 1.0 and true, which are equal in Python


class Name(Expression, frozen=True):
    name: str


class Select(Expression, frozen=True):
    base: Expression
    name: str


class Index(Expression, frozen=True):
    base: Expression
    index: Expression


class Unary(Expression, frozen=True):
    operator: str
    operand: Expression


class Operation(Expression, frozen=True):
    """One binary operator between two or more operands, so that a long chain of `||` is not a deep tree."""

    operator: str
    operands: tuple[Expression, ...]


class Conditional(Expression, frozen=True):
    condition: Expression
    if_true: Expression
    if_false: Expression


class Call(Expression, frozen=True):
    name: str
    arguments: tuple[Expression, ...]


class ListExpression(Expression, frozen=True):
    items: tuple[Expression, ...]


class RecordExpression(Expression, frozen=True):
    names: tuple[str, ...]
    values: tuple[Expression, ...]

    def get_attributes(self) -> dict[str, Expression]:
        """Return the attributes by lowercase name. A repeated name has its last value."""
        return dict(zip(map(str.lower, self.names), self.values, strict=True))


def make_literal(value: Value) -> Literal:
    """Return the syntax tree of the constant `value`."""
    return Literal(value, type(value))


def get_children(expression: Expression) -> Iterator[Expression]:
    """Yield the direct subexpressions of `expression`."""
    for name in expression.__struct_fields__:
        field = getattr(expression, name)
        items = field if type(field) is tuple else (field,)
        yield from (item for item in items if isinstance(item, Expression))


def calls_function(expression: Expression, prefix: str) -> bool:
    """Return whether `expression` contains a call to a function whose lowercase name starts with `prefix`."""
    if isinstance(expression, Call) and expression.name.lower().startswith(prefix):
        return True
    return any(calls_function(child, prefix) for child in get_children(expression))


def _format_expression(expression: Expression, parent_level: int) -> str:
    """Format `expression`, in parentheses if its precedence is below `parent_level`."""
    level = _POSTFIX_LEVEL
    match expression:
        case Literal():
            text = format_value(expression.value)
            level = _UNARY_LEVEL if type(expression.value) in (int, float) else level
        case Name():
            text = expression.name
        case Select():
            text = f"{_format_expression(expression.base, level)}.{expression.name}"
        case Index():
            text = f"{_format_expression(expression.base, level)}[{expression.index}]"
        case Unary():
            level = _UNARY_LEVEL
            text = expression.operator + _format_expression(expression.operand, _UNARY_LEVEL)
        case Operation():
            level = PRECEDENCE[expression.operator]
            text = f" {expression.operator} ".join(
                [_format_expression(operand, level + 1) for operand in expression.operands]
            )
        case Conditional():
            level = 0
            text = f"{_format_expression(expression.condition, 1)} ? {expression.if_true} : {expression.if_false}"
        case Call():
            text = f"{expression.name}({', '.join(map(str, expression.arguments))})"
        case ListExpression():
            text = f"{{{', '.join(map(str, expression.items))}}}"
        case RecordExpression():
            attributes = zip(expression.names, expression.values, strict=True)
            text = "[" + "; ".join(f"{name} = {value}" for name, value in attributes) + "]"
    return f"({text})" if level < parent_level else text
