import random

import pytest

from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.functions import matches_fqan_rule
from infosys.broker.classad.parser import ParseError, parse_expression, parse_record
from infosys.broker.classad.syntax_tree import Name
from infosys.broker.classad.values import format_value
from infosys.errors import UserError


def evaluate_text(text, job="", context=None):
    attributes = parse_record(f"{job}; X = {text}", "job", print).get_attributes()
    return format_value(ExpressionCompiler(attributes, context or EvaluationContext()).compile(Name("x")).value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{-7/2, -7%3, 7/0, 5.5%2, true + true}", "{-3, -1, error, error, 2}"),
        ('{"a" == "A", "a" =?= "A", 1 == 1.0, 1 is 1.0, 1 == "1"}', "{true, false, true, false, error}"),
        ("{undefined && false, undefined || true, undefined && error, false && error}", "{false, true, error, false}"),
        (
            r'{"\.", "\\.", "\101", "it' + "'" + 's # not // a comment"}',
            r'{".", "\\.", "A", "it' + "'" + 's # not // a comment"}',
        ),
        ('{Member({"A"}, "a"), isMember("a", {1, "A"}), identicalMember("a", {"A"})}', "{true, true, false}"),
        ('{regexp("[[:digit:]]$", "ce1"), regexp("*.cern.ch", "x"), regexp("A", "a", "i")}', "{true, error, true}"),
        ("{anyMatch({}, true), allMatch({}, false), whichMatch({[a = 1]}, target.a > 1)}", "{false, true, undefined}"),
        ("{anyMatch({[b = 1], [a = 2]}, target.a > 1), allMatch({[b = 1], [a = 2]}, other.a > 1)}", "{true, false}"),
        (
            "{anyMatch(undefined, true), anyMatch(1, true), whichMatch({[a = 1], [a = 2]}, target.a > 1).a}",
            "{undefined, error, {2}}",
        ),
        ('{fqanMember({"VOMS:/a"}, "voms:/a/Role=NULL"), fqanMember(undefined, {"VOMS:*"})}', "{true, false}"),
        ('{successFraction("ce"), nonsense(1), size(), random(0)}', "{1.0, error, error, error}"),
        (
            '{string({1}), int(1e30), pow(2, 64), 0.0 / 0, regexpMember("*", {"a"}), -8 >>> 0}',
            "{error, error, error, error, error, -8}",
        ),
    ],
)
def test_expression_has_expected_value(text, expected):
    assert evaluate_text(text) == expected


def test_cycle_is_undefined_only_where_it_is_evaluated():
    assert evaluate_text("{a, b, c}", "a = true ? 1 : b; b = a + 1; c = c") == "{1, 2, undefined}"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("/atlas", "ynn"),
        ("/atlas/*", "nny"),
        ("/atlas/Role=production", "nyn"),
        ("/atlas/Role=*", "yyn"),
        ("/ATLAS", "nnn"),
    ],
)
def test_fqan_member_matches_group_and_role(rule, expected):
    fqans = ["/atlas/Role=NULL/Capability=NULL", "/VO=atlas/GROUP=/atlas/Role=production", "/atlas/it/Role=NULL"]
    assert "".join("y" if matches_fqan_rule(f"VOMS:{rule}", f"VOMS:{fqan}") else "n" for fqan in fqans) == expected
    assert not any(matches_fqan_rule(f"DENY:{rule}", f"VOMS:{fqan}") for fqan in fqans)


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ("a = 1\r\n# note\r\nb = 2", (1, 6), "';' is missing"),
        ('a = 1;\n\tb = "x;', (2, 6), "string is never closed"),
        ("a = 1; /* x", (1, 8), "comment is never closed"),
        ("a = other.b = 2;", (1, 13), "'==' to compare"),
        ("[a = (1 + ;]", (1, 11), "expected a value"),
        ("[a = 1;\n\n", (1, 8), "found the end of the text"),
        ("a = \u201cx\u201d", (1, 5), "expected a value"),
        ("a = 99999999999999999999", (1, 5), "64 bits"),
    ],
)
def test_syntax_error_shows_position_and_line(text, position, cause):
    with pytest.raises(ParseError, match=cause) as raised:
        parse_record(text, "job.jdl", print)
    message, line, caret = str(raised.value).split("\n")
    assert message.startswith("job.jdl:{}:{}: ".format(*position))
    assert line[4:] == text.splitlines()[position[0] - 1].replace("\t", " ")
    assert caret.index("^") - 3 == position[1]


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000,
        "-" * 5000 + "1",
        "a" + ".b" * 5000,
        "1" + "+1-1" * 5000,
        "{" * 5000,
        "[a=" * 5000,
        "1?" * 5000,
        "f(" * 5000,
    ],
    ids=lambda text: text[:4],
)
def test_deep_nesting_is_rejected(text):
    with pytest.raises(ParseError, match="nested more than 100 deep"):
        parse_expression(text)


@pytest.mark.parametrize("wrapper", ["{%s}", "[a = %s]", "size(%s)", "-%s", "anyMatch({[a = 1]}, %s)", "(%s).a"])
def test_maximum_nesting_fits_the_stack(wrapper):
    text = "other.a"
    for _ in range(90):
        text = wrapper % text
    assert evaluate_text(str(parse_expression(text))) == evaluate_text(text)


def test_long_disjunction_is_not_deep():
    assert evaluate_text(" || ".join(f'Host == "ce{n}"' for n in range(1000)), 'Host = "CE999"') == "true"


@pytest.mark.parametrize("step", ["a{0} + a{0}", "{{a{0}, a{0}}}", "strcat(a{0}, a{0})"])
def test_exponential_attribute_expansion_is_rejected(step):
    job = "a0 = other.x;" + ";".join(f"a{n + 1} = {step.format(n)}" for n in range(45))
    with pytest.raises(UserError, match="50000 terms"):
        evaluate_text("a45", job)


def test_backtracking_pattern_is_evaluated():
    assert evaluate_text(f'regexp("(a+)+$", "{"a" * 2000}!")') == "false"


def test_evaluation_stops_at_timeout():
    ticks = iter(range(10**9))
    text = "target.a == 0"
    for _ in range(30):
        text = f"anyMatch({{[a = 1], [a = 2]}}, {text} || random(1) > target.a)"
    with pytest.raises(UserError, match="stopped after 5000 s"):
        evaluate_text(text, context=EvaluationContext(seconds=5000, clock=lambda: next(ticks)))


def test_random_text_is_parsed_or_rejected():
    rng = random.Random(5)
    parsed_count = 0
    tokens = [
        *"[]{}();,.?:=!-+*/%<>&|~\"\\#'\n 0é",
        "a",
        "other",
        "self",
        "1.5",
        "1e999",
        '"x"',
        "size",
        "is",
        "/*",
        "\x00",
    ]
    for _ in range(20_000):
        text = "".join(rng.choices(tokens, k=rng.randint(1, 7)))
        try:
            expression = parse_expression(text)
        except ParseError:
            continue
        parsed_count += 1
        assert evaluate_text(str(expression), "a = [a = 1]") == evaluate_text(text + "\n", "a = [a = 1]")
    assert parsed_count > 500
