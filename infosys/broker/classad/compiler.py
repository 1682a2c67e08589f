"""Compiles an expression of a job into a function of the candidate, with the job's attributes substituted."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from infosys.broker.classad import operators, syntax_tree
from infosys.broker.classad.compiled import (
    RANDOM,
    WHOLE_CANDIDATE,
    CompiledExpression,
    Converter,
    bind_operands,
    build_attribute_read,
    build_call,
    build_conditional,
    build_constant,
    build_operation,
    build_parent,
    build_size_error,
)
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.functions import FUNCTIONS, Function
from infosys.broker.classad.parser import MAX_DEPTH
from infosys.broker.classad.patterns import compile_pattern
from infosys.broker.classad.syntax_tree import Expression
from infosys.broker.classad.values import ERROR, UNDEFINED, List, Record, Value, format_value, to_condition
from infosys.errors import escape_unprintable

CANDIDATE_NAMES = ("other", "target")
SELF_NAMES = ("self", "my")
_CHARACTERS_PER_TERM = 64

# Computes the result of a gang match from all the records and those that matched.
type _GangResult = Callable[[Sequence[Value], list[Value]], Value]
GANG_FUNCTIONS: dict[str, _GangResult] = {
    "anymatch": lambda records, matches: bool(matches),
    "allmatch": lambda records, matches: len(matches) == len(records),
    "whichmatch": lambda records, matches: List(matches) if matches else UNDEFINED,
}
_SPECIAL_FUNCTIONS = (*GANG_FUNCTIONS, "ifthenelse", "random", "retrieveclosesesinfo")


@dataclass(eq=False, slots=True)
class _Scope:
    """The attributes of the job, or of a record expression inside it."""

    attributes: Mapping[str, Expression]
    parent: _Scope | None = None
    compiled: dict[str, CompiledExpression] = field(default_factory=dict)
    in_progress: set[str] = field(default_factory=set)
    children: dict[int, _Scope] = field(default_factory=dict)  # by the id of the record expression


class _Binding(NamedTuple):
    scope: _Scope
    name: str


class ExpressionCompiler:
    """Compiles the expressions of one job."""

    def __init__(
        self,
        job_attributes: Mapping[str, Expression],
        context: EvaluationContext,
        resolvers: Mapping[str, Converter] | None = None,
    ) -> None:
        """`resolvers` convert the candidate attributes whose value depends on the job, by lowercase name."""
        self._job_scope = _Scope(job_attributes)
        self._context = context
        self._resolvers = resolvers or {}
        self._depth = 0
        self._cycle_count = 0
        self.referenced_names: set[str] = set()  # every job attribute that was looked up, defined or not

    def compile(self, expression: Expression) -> CompiledExpression:
        """Compile `expression` in the scope of the job. Raise UserError if it is too large."""
        return self._compile_in_scope(expression, self._job_scope)

    def _compile_in_scope(self, expression: Expression, scope: _Scope) -> CompiledExpression:
        if type(expression) is syntax_tree.Literal:
            length = len(expression.value) if expression.value_type is str else 0
            return build_constant(expression.value, 1 + length // _CHARACTERS_PER_TERM)
        self._context.check_deadline()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise build_size_error()
        compiled = self._compile_node(expression, scope)
        self._depth -= 1
        return compiled

    def _compile_all(self, expressions: Iterable[Expression], scope: _Scope) -> list[CompiledExpression]:
        return [self._compile_in_scope(expression, scope) for expression in expressions]

    def _compile_node(self, expression: Expression, scope: _Scope) -> CompiledExpression:
        match expression:
            case syntax_tree.Select(syntax_tree.Name(base), name) if base.lower() in CANDIDATE_NAMES:
                resolve = self._resolvers.get(name.lower())
                attribute = build_attribute_read(name.lower())
                return build_call(resolve, [attribute]) if resolve else attribute
            case syntax_tree.Operation(operator, operands):
                return build_operation(operator, self._compile_all(operands, scope))
            case syntax_tree.Call():
                return self._compile_call(expression, scope)
            case syntax_tree.Name(name) if name.lower() in CANDIDATE_NAMES:
                return CompiledExpression(lambda candidate: candidate, frozenset([WHOLE_CANDIDATE]))
            case syntax_tree.Name() | syntax_tree.Select() if binding := self._find_binding(expression, scope):
                return self._compile_attribute(*binding)
            case syntax_tree.Select(base, name):
                record = self._compile_in_scope(base, scope)
                return build_call(operators.select_field, [record, build_constant(name.lower())])
            case syntax_tree.Index(base, index):
                return build_call(operators.get_item, self._compile_all((base, index), scope))
            case syntax_tree.Unary(operator, operand):
                return build_call(operators.UNARY_OPERATORS[operator], [self._compile_in_scope(operand, scope)])
            case syntax_tree.Conditional(condition, if_true, if_false):
                return build_conditional(*self._compile_all((condition, if_true, if_false), scope))
            case syntax_tree.ListExpression(items):
                return build_call(lambda *values: List(values), self._compile_all(items, scope))
            case syntax_tree.RecordExpression():
                record_scope = _get_child_scope(scope, expression)
                names = list(record_scope.attributes)
                fields = [self._compile_attribute(record_scope, name) for name in names]
                return build_call(lambda *values: Record(zip(names, values, strict=True)), fields)
        return build_constant(UNDEFINED)

    def _is_defined(self, scope: _Scope, name: str) -> bool:
        if scope is self._job_scope:
            self.referenced_names.add(name)
        return name in scope.attributes

    def _find_binding(self, expression: Expression, scope: _Scope) -> _Binding | None:
        """Find the scope of `expression`, if it is a name or a field of a record expression."""
        if isinstance(expression, syntax_tree.Name):
            name = expression.name.lower()
            while not self._is_defined(scope, name) and scope.parent:
                scope = scope.parent
            return _Binding(scope, name)
        if isinstance(expression, syntax_tree.Select):
            record_scope = self._find_record_scope(expression.base, scope)
            if record_scope:
                return _Binding(record_scope, expression.name.lower())
        return None

    def _find_record_scope(self, expression: Expression, scope: _Scope) -> _Scope | None:
        """Find the scope that `expression` names. Its fields are compiled one by one, and may refer to each other."""
        if isinstance(expression, syntax_tree.Name) and expression.name.lower() in SELF_NAMES:
            return scope if expression.name.lower() == "self" else self._job_scope
        binding = self._find_binding(expression, scope)
        if binding and self._is_defined(*binding):
            scope = binding.scope
            expression = scope.attributes[binding.name]
        if not isinstance(expression, syntax_tree.RecordExpression):
            return None
        return _get_child_scope(scope, expression)

    def _compile_attribute(self, scope: _Scope, name: str) -> CompiledExpression:
        if name in scope.compiled:
            return scope.compiled[name]
        if name in scope.in_progress:
            self._cycle_count += 1
            return build_constant(UNDEFINED)
        if not self._is_defined(scope, name):
            return build_constant(UNDEFINED)
        previous_cycle_count = self._cycle_count
        scope.in_progress.add(name)
        compiled = self._compile_in_scope(scope.attributes[name], scope)
        scope.in_progress.remove(name)
        # Inside a cycle, the value depends on where the cycle was entered, so it is not cached.
        if self._cycle_count == previous_cycle_count:
            scope.compiled[name] = compiled
        return compiled

    def _compile_call(self, call: syntax_tree.Call, scope: _Scope) -> CompiledExpression:
        name = call.name.lower()
        arguments = self._compile_all(call.arguments, scope)
        function = FUNCTIONS.get(name)
        if function and function.min_arguments <= len(arguments) <= function.max_arguments:
            if name.startswith("regexp") and not arguments[0].dependencies:
                self._warn_if_invalid_pattern(arguments[0].value)
            return self._build_function_call(function, arguments)
        if name == "ifthenelse" and len(arguments) == 3:
            return build_conditional(*arguments)
        if name in GANG_FUNCTIONS and len(arguments) == 2:
            return self._build_gang_match(GANG_FUNCTIONS[name], *arguments)
        if name == "random" and len(arguments) < 2:
            return build_call(self._draw_random, arguments, [RANDOM])
        if name == "retrieveclosesesinfo" and len(arguments) == 1:
            return build_call(operators.get_item, [build_attribute_read("storage"), *arguments])
        if function or name in _SPECIAL_FUNCTIONS:
            self._context.add_warning(f"{call.name} does not take {len(arguments)} arguments, so it gives error")
        else:
            self._context.add_warning(f"{call.name[:80]} is not a known function, so it gives error")
        return build_constant(ERROR)

    def _build_function_call(self, function: Function, arguments: list[CompiledExpression]) -> CompiledExpression:
        check_deadline = self._context.check_deadline
        apply_function = partial(function.apply, check_deadline) if function.needs_deadline_check else function.apply
        evaluate = bind_operands(apply_function, arguments)

        def evaluate_within_deadline(candidate: Record) -> Value:
            check_deadline()
            return evaluate(candidate)

        return build_parent(evaluate_within_deadline, arguments)

    def _warn_if_invalid_pattern(self, pattern: Value) -> None:
        message = compile_pattern(pattern, "").error_message if type(pattern) is str else None
        if message:
            quoted_pattern = format_value(pattern[:80])
            self._context.add_warning(f"the pattern {quoted_pattern} gives error: {escape_unprintable(message[:120])}")

    def _draw_random(self, limit: Value = 1.0) -> Value:
        if type(limit) not in (int, float) or not 0 < limit < math.inf:
            return ERROR
        return self._context.random.randrange(limit) if type(limit) is int else self._context.random.random() * limit

    def _build_gang_match(
        self, get_result: _GangResult, record_list: CompiledExpression, condition: CompiledExpression
    ) -> CompiledExpression:
        def evaluate_gang_match(candidate: Record) -> Value:
            records = record_list.evaluate(candidate)
            if type(records) is not List:
                return operators.get_mismatch_result(records)
            matches = []
            for record in records.items:
                self._context.check_deadline()
                if not isinstance(record, Record):
                    return ERROR
                if to_condition(condition.evaluate(record)) is True:
                    matches.append(record)
            return get_result(records.items, matches)

        # The condition reads the listed records, not the candidate.
        condition_without_reads = condition._replace(dependencies=condition.dependencies & {RANDOM})
        return build_parent(evaluate_gang_match, [record_list, condition_without_reads])


def _get_child_scope(scope: _Scope, record: syntax_tree.RecordExpression) -> _Scope:
    if id(record) not in scope.children:
        scope.children[id(record)] = _Scope(record.get_attributes(), scope)
    return scope.children[id(record)]
