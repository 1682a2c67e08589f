"""Compiled expressions, and the combinators that build them.

A compiled expression is a tree of closures, so no text ever becomes Python code. A part that does not depend on the
candidate is evaluated once, when it is built.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.operators import BINARY_OPERATORS
from infosys.broker.classad.parser import MAX_DEPTH
from infosys.broker.classad.values import ERROR, UNDEFINED, Record, Value, to_condition
from infosys.errors import UserError

# After substituting the job's attributes. A list of every CE of a large grid has about 10,000 terms.
MAX_TERMS = 50_000
# Dependencies other than the name of a candidate's attribute.
WHOLE_CANDIDATE = "<whole candidate>"
RANDOM = "<random>"
_NO_CANDIDATE = Record()
_READS_PER_DEADLINE_CHECK = 256
_TERMS_PER_DEADLINE_CHECK = 1000

type Evaluator = Callable[[Record], Value]
type Converter = Callable[[Value], Value]


class CompiledExpression(NamedTuple):
    evaluate: Evaluator
    dependencies: frozenset[str] = frozenset()  # empty for a constant
    term_count: int = 1
    height: int = 0

    @property
    def value(self) -> Value:
        """The value when there is no candidate."""
        return self.evaluate(_NO_CANDIDATE)

    def evaluate_all(
        self, records: Sequence[Record], context: EvaluationContext, convert: Converter = lambda value: value
    ) -> Iterable[Value]:
        """Return `convert` of the value for each of `records`, within the deadline of `context`.

        Records that agree on all the dependencies share one evaluation.
        """
        if not self.dependencies:
            return [convert(self.value)] * len(records)
        if WHOLE_CANDIDATE in self.dependencies or RANDOM in self.dependencies:
            keys: Sequence[object] = range(len(records))
        else:
            keys = _map_in_batches(itemgetter(*self.dependencies), records, _READS_PER_DEADLINE_CHECK, context)
        record_by_key = dict(zip(keys, records, strict=True))
        batch_size = 1 + _TERMS_PER_DEADLINE_CHECK // self.term_count
        values = _map_in_batches(self.evaluate, list(record_by_key.values()), batch_size, context)
        value_by_key = dict(zip(record_by_key, map(convert, values), strict=True))
        return map(value_by_key.__getitem__, keys)


def _map_in_batches(
    evaluate: Evaluator, records: Sequence[Record], batch_size: int, context: EvaluationContext
) -> list[Value]:
    values: list[Value] = []
    for start in range(0, len(records), batch_size):
        context.check_deadline()
        values += map(evaluate, records[start : start + batch_size])
    return values


def build_size_error() -> UserError:
    """Return the error for an expression that exceeds MAX_TERMS or MAX_DEPTH."""
    return UserError(
        f"an expression has more than {MAX_TERMS} terms or {MAX_DEPTH} levels after its attributes are substituted"
    )


def build_constant(value: Value, term_count: int = 1) -> CompiledExpression:
    """Build the expression that is always `value`, and counts as `term_count` terms."""
    return CompiledExpression(lambda _: value, term_count=term_count)


def build_attribute_read(name: str) -> CompiledExpression:
    """Build the expression that reads the attribute with the lowercase `name` from the candidate."""
    return CompiledExpression(itemgetter(name), frozenset([name]))


def build_parent(
    evaluate: Evaluator, operands: Sequence[CompiledExpression], extra_dependencies: Iterable[str] = ()
) -> CompiledExpression:
    """Build the expression that `evaluate` computes from `operands`. Without dependencies, it becomes a constant."""
    term_count = 1
    height = 0
    dependencies = set(extra_dependencies)
    for operand in operands:
        term_count += operand.term_count
        height = max(height, operand.height)
        dependencies |= operand.dependencies
    if term_count > MAX_TERMS or height >= MAX_DEPTH:
        raise build_size_error()
    if not dependencies:
        return build_constant(evaluate(_NO_CANDIDATE), term_count)
    return CompiledExpression(evaluate, frozenset(dependencies), term_count, height + 1)


def build_call(
    function: Callable[..., Value], operands: Sequence[CompiledExpression], extra_dependencies: Iterable[str] = ()
) -> CompiledExpression:
    """Build the expression that applies `function` to the values of `operands`."""
    return build_parent(bind_operands(function, operands), operands, extra_dependencies)


def bind_operands(function: Callable[..., Value], operands: Sequence[CompiledExpression]) -> Evaluator:
    """Return an evaluator that applies `function` to the values of `operands`.

    One or two operands get special closures, which save a call or a list for each candidate.
    """
    evaluators = [operand.evaluate for operand in operands]
    if len(operands) not in (1, 2):
        return lambda candidate: function(*[evaluate(candidate) for evaluate in evaluators])
    evaluate_left = evaluators[0]
    if len(operands) == 1:
        return lambda candidate: function(evaluate_left(candidate))
    evaluate_right = evaluators[1]
    if not operands[1].dependencies:
        right = operands[1].value
        return lambda candidate: function(evaluate_left(candidate), right)
    if not operands[0].dependencies:
        left = operands[0].value
        return lambda candidate: function(left, evaluate_right(candidate))
    return lambda candidate: function(evaluate_left(candidate), evaluate_right(candidate))


def build_operation(operator: str, operands: Sequence[CompiledExpression]) -> CompiledExpression:
    """Build the expression that has the binary `operator` between all of `operands`."""
    evaluators = [operand.evaluate for operand in operands]
    if operator in ("&&", "||"):
        evaluate = _make_logical_evaluator(evaluators, short_circuit_value=operator == "||")
    elif operator == "?:":
        evaluate = _make_fallback_evaluator(*evaluators)
    elif len(operands) == 2:
        evaluate = bind_operands(BINARY_OPERATORS[operator], operands)
    else:
        evaluate = _make_chain_evaluator(BINARY_OPERATORS[operator], *evaluators)
    return build_parent(evaluate, operands)


def _make_logical_evaluator(evaluators: list[Evaluator], *, short_circuit_value: bool) -> Evaluator:
    def evaluate_logical(candidate: Record) -> Value:
        result: Value = not short_circuit_value
        for evaluate in evaluators:
            value = evaluate(candidate)
            if type(value) is not bool:
                value = to_condition(value)
            if value is short_circuit_value or value is ERROR:
                return value
            if value is UNDEFINED:
                result = value
        return result

    return evaluate_logical


def _make_fallback_evaluator(evaluate_preferred: Evaluator, evaluate_fallback: Evaluator) -> Evaluator:
    def evaluate_with_fallback(candidate: Record) -> Value:
        value = evaluate_preferred(candidate)
        return evaluate_fallback(candidate) if value is UNDEFINED else value

    return evaluate_with_fallback


def _make_chain_evaluator(function: Callable[..., Value], evaluate_first: Evaluator, *others: Evaluator) -> Evaluator:
    def evaluate_chain(candidate: Record) -> Value:
        value = evaluate_first(candidate)
        for evaluate in others:
            value = function(value, evaluate(candidate))
        return value

    return evaluate_chain


def build_conditional(
    condition: CompiledExpression, if_true: CompiledExpression, if_false: CompiledExpression
) -> CompiledExpression:
    """Build `condition ? if_true : if_false`."""
    if not condition.dependencies:
        choice = to_condition(condition.value)
        if type(choice) is bool:
            return if_true if choice else if_false
    evaluate_condition = condition.evaluate
    evaluate_true = if_true.evaluate
    evaluate_false = if_false.evaluate

    def evaluate_conditional(candidate: Record) -> Value:
        value = to_condition(evaluate_condition(candidate))
        if value is True:
            return evaluate_true(candidate)
        return evaluate_false(candidate) if value is False else value

    return build_parent(evaluate_conditional, [condition, if_true, if_false])
