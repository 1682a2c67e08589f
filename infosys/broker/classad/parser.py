"""Parses ClassAd text, including the comments and optional punctuation of JDL files."""

import re
from collections.abc import Callable
from itertools import islice
from typing import NoReturn

from infosys.broker.classad import syntax_tree
from infosys.broker.classad.syntax_tree import PRECEDENCE, Expression, RecordExpression, make_literal
from infosys.broker.classad.values import ERROR, MAX_INTEGER, UNDEFINED, wrap_to_int64
from infosys.errors import UserError, escape_unprintable

# Generated requirements nest about 10 deep. Every recursive walk of a tree this deep fits Python's stack.
MAX_DEPTH = 100
_EXCERPT_COLUMNS = 160
_MAX_INTEGER_DIGITS = 40
_TOKEN = re.compile(
    r"""(?: \s++ | (?:\#|//)[^\n]*+ | /\*.*?\*/ )*+
    ( [A-Za-z_]\w*+ | "(?:[^"\\]++|\\.)*+" | (?:\d*+\.)?\d++(?:[eE][-+]?\d++)?
    | =[?!]= | [=!<>]= | && | \|\| | << | >>>? | /\*.* | ".* | . | \Z )""".replace(r"\s", r"[\s\xa0]"),
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_END = ""  # the token at the end of the text
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.DOTALL)
_CONTROL_CHARACTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_KEYWORDS = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
_TERMINATORS = frozenset(";,)]}")


class ParseError(UserError):
    """A syntax error. The message shows the line, with a caret under the position."""

    def __init__(self, source: str, text: str, offset: int, cause: str) -> None:
        line_start = text.rfind("\n", 0, offset) + 1
        self.line = text.count("\n", 0, offset) + 1
        self.column = offset - line_start + 1
        start = max(line_start, offset - _EXCERPT_COLUMNS * 3 // 4)
        excerpt = text[start : start + _EXCERPT_COLUMNS].partition("\n")[0].replace("\t", " ")
        caret = " " * len(escape_unprintable(excerpt[: offset - start])) + "^"
        super().__init__(f"{source}:{self.line}:{self.column}: {cause}\n    {escape_unprintable(excerpt)}\n    {caret}")


def parse_expression(text: str, source: str = "expression") -> Expression:
    """Parse `text` as one expression. Raise ParseError, which names `source`."""
    parser = _Parser(text, source)
    expression = parser.parse_expression(depth=0)
    parser.skip_semicolons()
    parser.expect_token(_END)
    return expression


def parse_record(text: str, source: str, add_warning: Callable[[str], None]) -> RecordExpression:
    """Parse `text` as `name = expression; ...`, with or without square brackets around it.

    Text after the closing bracket is reported to `add_warning`. Raise ParseError, which names `source`.
    """
    parser = _Parser(text, source)
    closing_token = "]" if parser.accept_token("[") else _END
    record = parser.parse_record(closing_token, depth=0)
    parser.skip_semicolons()
    if not parser.accept_token(_END):
        add_warning(str(parser.build_error("the text after the closing ']' is ignored")).partition("\n")[0])
    return record


def _decode_escape(match: re.Match[str]) -> str:
    if match[1][0] in "01234567":
        return chr(int(match[1], 8))
    return _CONTROL_CHARACTERS.get(match[1], match[1])


def _is_name(token: str) -> bool:
    return token.isidentifier() and token.isascii()


class _Parser:
    """Precedence climbing over a list of tokens. The offset of a token is computed only for an error message."""

    def __init__(self, text: str, source: str) -> None:
        self._text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._source = source
        self._atoms: dict[str, Expression] = {}
        self._height = 0  # of the tree that was parsed last
        self._tokens = [match[1] for match in _TOKEN.finditer(self._text)] + [_END, _END]
        self._index = 0

    def build_error(self, cause: str, *, after_previous_token: bool = False) -> ParseError:
        match = next(islice(_TOKEN.finditer(self._text), self._index, None))
        offset = match.start() if after_previous_token or match[1] == _END else match.start(1)
        return ParseError(self._source, self._text, offset, cause)

    def _raise_unexpected(self, expected: str) -> NoReturn:
        token = self._tokens[self._index]
        if token.startswith("/*"):
            raise self.build_error("this comment is never closed")
        if token.startswith('"') and not _STRING.fullmatch(token):
            raise self.build_error("this string is never closed")
        raise self.build_error(f"expected {expected}, found {_describe_token(token)}")

    def accept_token(self, token: str) -> bool:
        if self._tokens[self._index] != token:
            return False
        self._index += 1
        return True

    def expect_token(self, token: str) -> None:
        if not self.accept_token(token):
            self._raise_unexpected(_describe_token(token))

    def skip_semicolons(self) -> None:
        while self._tokens[self._index] == ";":
            self._index += 1

    def _parse_name(self) -> str:
        name = self._tokens[self._index]
        if not _is_name(name):
            self._raise_unexpected("an attribute name")
        self._index += 1
        return name

    def _record_parent_height(self, child_height: int) -> None:
        """Record the height of a node whose children are the tree parsed last and trees of `child_height`."""
        self._height = max(child_height, self._height) + 1
        if self._height > MAX_DEPTH:
            raise self.build_error(f"nested more than {MAX_DEPTH} deep")

    def parse_record(self, closing_token: str, depth: int) -> RecordExpression:
        names = []
        values = []
        height = 0
        tokens = self._tokens
        self.skip_semicolons()
        while tokens[self._index] not in (_END, closing_token):
            names.append(self._parse_name())
            self.expect_token("=")
            values.append(self.parse_expression(depth))
            height = max(height, self._height)
            token = tokens[self._index]
            if token not in (";", closing_token, _END):
                if _is_name(token) and tokens[self._index + 1] == "=":
                    raise self.build_error(f"a ';' is missing here, before {token[:40]}", after_previous_token=True)
                self._raise_unexpected("'==' to compare" if token == "=" else "';' or an operator")
            self.skip_semicolons()
        self.expect_token(closing_token)
        self._height = 0
        self._record_parent_height(height)
        return RecordExpression(tuple(names), tuple(values))

    def _parse_items(self, closing_token: str, depth: int) -> tuple[Expression, ...]:
        items = []
        height = 0
        while not self.accept_token(closing_token):
            items.append(self.parse_expression(depth))
            height = max(height, self._height)
            if not self.accept_token(",") and self._tokens[self._index] != closing_token:
                self._raise_unexpected(f"',' or {closing_token!r}")
        self._height = 0
        self._record_parent_height(height)
        return tuple(items)

    def parse_expression(self, depth: int, min_level: int = 0) -> Expression:
        tokens = self._tokens
        left = self._parse_operand(depth + 1)
        if tokens[self._index] in _TERMINATORS:
            return left
        while True:
            operator = tokens[self._index].lower()
            level = PRECEDENCE.get(operator)
            if level is None or level < min_level:
                break
            operands = [left]
            height = self._height
            while tokens[self._index].lower() == operator:
                self._index += 1
                operands.append(self.parse_expression(depth + 1, level + 1))
                height = max(height, self._height)
            left = syntax_tree.Operation(operator, tuple(operands))
            self._record_parent_height(height)
        if min_level > 0 or not self.accept_token("?"):
            return left
        height = self._height
        if self.accept_token(":"):
            left = syntax_tree.Operation("?:", (left, self.parse_expression(depth + 1)))
        else:
            if_true = self.parse_expression(depth + 1)
            height = max(height, self._height)
            self.expect_token(":")
            left = syntax_tree.Conditional(left, if_true, self.parse_expression(depth + 1))
        self._record_parent_height(height)
        return left

    def _parse_operand(self, depth: int) -> Expression:
        # One level of the tree can take two levels of recursion.
        if depth > 2 * MAX_DEPTH:
            raise self.build_error(f"nested more than {MAX_DEPTH} deep")
        tokens = self._tokens
        token = tokens[self._index]
        self._index += 1
        self._height = 0
        if token == "(":
            expression = self.parse_expression(depth)
            self.expect_token(")")
        elif token == "{":
            expression = syntax_tree.ListExpression(self._parse_items("}", depth))
        elif token == "[":
            expression = self.parse_record("]", depth)
        elif token in ("!", "-", "+", "~"):
            expression = syntax_tree.Unary(token, self._parse_operand(depth + 1))
            self._record_parent_height(0)
        elif tokens[self._index] == "(" and _is_name(token):
            self._index += 1
            expression = syntax_tree.Call(token, self._parse_items(")", depth))
        else:
            expression = self._atoms.get(token) or self._atoms.setdefault(token, self._parse_atom(token))
        while tokens[self._index] in (".", "["):
            token = tokens[self._index]
            self._index += 1
            height = self._height
            if token == ".":
                expression = syntax_tree.Select(expression, self._parse_name())
            else:
                expression = syntax_tree.Index(expression, self.parse_expression(depth))
                self.expect_token("]")
            self._record_parent_height(height)
        return expression

    def _parse_atom(self, token: str) -> Expression:
        """Parse `token`, which was just consumed, as a literal or a name."""
        if token.startswith('"') and _STRING.fullmatch(token):
            text = token[1:-1].replace("\n", " ")
            return make_literal(_ESCAPE.sub(_decode_escape, text) if "\\" in text else text)
        if _is_name(token):
            return make_literal(_KEYWORDS[token.lower()]) if token.lower() in _KEYWORDS else syntax_tree.Name(token)
        self._index -= 1  # so that an error points at this token
        if not token.lstrip(".")[:1].isdigit() or not token.isascii():
            self._raise_unexpected("a value")
        if token.isdigit() and (len(token) > _MAX_INTEGER_DIGITS or int(token) > MAX_INTEGER + 1):
            raise self.build_error("this integer does not fit 64 bits")
        self._index += 1
        return make_literal(wrap_to_int64(int(token)) if token.isdigit() else float(token))


def _describe_token(token: str) -> str:
    return "the end of the text" if token == _END else repr(token[:40])
