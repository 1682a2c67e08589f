"""Generated expressions, evaluated here and by HTCondor's ClassAd library."""

import math
import random

import pytest

from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.parser import parse_expression, parse_record
from infosys.broker.classad.syntax_tree import PRECEDENCE, Call, Operation, get_children
from infosys.broker.classad.values import ERROR, UNDEFINED, List, Record

classad = pytest.importorskip("classad2")

JOB = 'Two = 2; Word = "pbs"; Half = other.Cpus / Two; Loop = Knot; Knot = Loop; Box = [a = 1; b = a + Two]'
CANDIDATE = '[Cpus = 17; Idle = 0; Load = 2.5; Lrms = "PBS"; Up = true; Tags = {"MPI", "vo-cms", "x1"}]'
# Returning a record to Python permanently switches the library to its old dialect, where bare names read the candidate.
SCALAR = 'isClassAd(X) ? "<record>" : isList(X) ? "<list>" : X'
NUMBERS = ["0", "1", "2", "3", "7", "-7", "0.0", "1.0", "2.5", "-3.5", ".5", "1e3", "true", "FALSE", "9000000000"]
NUMBERS += ["Two", "my.two", "self.Half", "Half", "Box.b", "other.Cpus", "target.IDLE", "other.Load", "other.Up"]
STRINGS = ['""', '"a"', '"A"', '"mpi"', '"12"', '"3.7x"', '"^v.*s$"', '"[[:digit:]]"', '"*."', r'"\.\101\t"', '"é"']
STRINGS += ["Word", "other.Lrms"]
IRREGULAR_OPERANDS = [
    "undefined",
    "error",
    "Cpus",
    "other.Missing",
    "other.Missing.x",
    "Loop",
    "other.Tags",
    "{}",
    "Box",
]
# Result type, then argument types: number, string, list.
SIGNATURES = {
    "n": "member:sl member:nl identicalMember:nl identicalMember:sl regexp:ss regexp:sso regexpMember:sl size:s size:l "
    "strcmp:ss stricmp:ss int:n int:s real:n real:s floor:n ceiling:n round:n pow:nn min:l max:l sum:l avg:l "
    "isUndefined:n isError:n isString:s isInteger:n isReal:n isBoolean:n isList:l ifThenElse:nnn size:ss",
    "s": "strcat:ss strcat:sns substr:sn substr:snn toUpper:s toLower:s string:n ifThenElse:nss",
}


def generate_expression(rng, value_type, depth):
    """Mostly well-typed, so that few expressions are normalize_value errors."""
    if value_type == "o":
        return rng.choice(['"i"', '""'])
    if rng.random() < 0.06:
        return (
            rng.choice(IRREGULAR_OPERANDS)
            if rng.random() < 0.6
            else generate_expression(rng, rng.choice("nsl"), depth - 1)
        )
    if value_type == "l":
        operand_type = rng.choice("nns")
        return rng.choice(
            [
                "other.Tags",
                *["{" + ", ".join(generate_expression(rng, operand_type, 0) for _ in range(n)) + "}" for n in (1, 3)],
            ]
        )
    if depth <= 0:
        return rng.choice(NUMBERS if value_type == "n" else STRINGS)

    def generate_operand(operand_type=value_type):
        text = generate_expression(rng, operand_type, depth - rng.randint(1, 2))
        return f"({text})" if rng.random() < 0.6 else text

    choice = rng.random()
    if choice < 0.08:
        return f"{generate_operand('n')} ? {generate_operand()} : {generate_operand()}"
    if choice < 0.1:
        return f"(({generate_operand()}) ?: ({generate_operand()}))"
    if choice < 0.4 or value_type == "s":
        name, arguments = rng.choice(SIGNATURES[value_type].split()).split(":")
        return f"{name}({', '.join(generate_expression(rng, operand_type, depth - 1) for operand_type in arguments)})"
    if choice < 0.48:
        return f"{rng.choice('!!--+~')} {generate_operand()}"
    if choice < 0.5:
        return f"({generate_expression(rng, 'l', 1)})[{generate_operand()}]"
    if choice < 0.58:
        return f"{generate_operand('s')} {rng.choice(['==', '!=', '<', '>=', '=?=', 'isnt'])} {generate_operand('s')}"
    return (
        f"{generate_operand()} {rng.choice([*list(PRECEDENCE)[1:], *['&&', '||'] * 4, '/', '%'])} {generate_operand()}"
    )


def has_documented_difference(expression, evaluate):
    """The cases that docs/matchmaking.md lists under "Differences from HTCondor"."""
    if any(has_documented_difference(child, evaluate) for child in get_children(expression)):
        return True
    values = [evaluate(child) for child in get_children(expression)]
    numbers = [value for value in values if type(value) in (int, float, bool)]
    if isinstance(expression, Operation):
        if expression.operator in (">>", ">>>"):
            return any(number < 0 for number in numbers) and not all(0 < n < 64 for n in numbers[1:])
        return expression.operator == "/" and 0 in numbers[1:] and float in map(type, numbers)
    if not isinstance(expression, Call):
        return False
    name = expression.name.lower()
    if name in ("strcat", "string", "toupper", "tolower", "strcmp", "stricmp"):
        return any(isinstance(value, List | Record) for value in values)
    if name in ("pow", "int", "floor", "ceiling", "round"):
        return evaluate(expression) is ERROR and len(numbers) == len(values)
    if name == "regexpmember":
        return values[0] == "*."
    if name == "substr":
        return "\ufffd" in str(evaluate(expression))
    return name == "member" and type(values[0]) is List


def normalize_value(value):
    match value:
        case classad.Value():
            return UNDEFINED if value == classad.Value.Undefined else ERROR
        case List():
            value = "<list>"
        case Record():
            value = "<record>"
        case float() if math.isnan(value):
            return "nan"
    return value if value is UNDEFINED or value is ERROR else (type(value), value)


@pytest.mark.parametrize("seed", [1, 2])
def test_generated_expressions_agree_with_htcondor(seed):
    rng = random.Random(seed)
    context = EvaluationContext(seconds=120)
    compiler = ExpressionCompiler(parse_record(JOB, "job", print).get_attributes(), context)
    candidate = compiler.compile(parse_expression(CANDIDATE)).value
    htcondor_candidate = classad.ClassAd(CANDIDATE)

    def evaluate(expression):
        return compiler.compile(expression).evaluate(candidate)

    compared = set()
    defined_count = 0
    disagreements = []
    while len(compared) < 5000:
        text = generate_expression(rng, rng.choice("nnns"), rng.randint(1, 4))
        expression = parse_expression(text)
        assert parse_expression(str(expression)) == expression, text
        if text in compared or has_documented_difference(expression, evaluate):
            continue
        compared.add(text)
        htcondor_job = classad.ClassAd(f"[{JOB}; X = {text}; Test = {SCALAR}]")
        actual = normalize_value(evaluate(expression))
        expected = normalize_value(htcondor_job.lookup("Test").eval(htcondor_job, htcondor_candidate))
        if actual not in (UNDEFINED, ERROR):
            defined_count += 1
        if actual != expected:
            disagreements.append(f"{text}: {actual} here, {expected} there")
    assert not disagreements, "\n".join(sorted(disagreements, key=len)[:25])
    assert defined_count > 2500
