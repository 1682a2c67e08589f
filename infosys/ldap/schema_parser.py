"""Parses OpenLDAP `.schema` files: each statement is a keyword and an RFC 4512 definition, on one or more lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from infosys.errors import UserError
from infosys.ldap import matching_rules
from infosys.ldap.matching_rules import MatchingRule
from infosys.ldap.schema import VALID_NAME, AttributeType, ObjectClass, Schema

BUNDLED_SCHEMA_DIRECTORY = Path(__file__).parent.parent / "schema"

_STATEMENT_START = re.compile(r"\s*(attributetypes?|objectclass(es)?)\s*(\(|$)|\s*objectidentifier\s", re.IGNORECASE)
_TOKEN = re.compile(r"'[^']*'|[()]|[^\s()'$]+|'")
_NUMERIC_OID = re.compile(r"\d+(\.\d+)+")
_NAME_OR_OID = re.compile(r"[\w.:{}-]+", re.ASCII)
_FLAGS = {"OBSOLETE", "SINGLE-VALUE", "COLLECTIVE", "NO-USER-MODIFICATION", "ABSTRACT", "STRUCTURAL", "AUXILIARY"}
# In the order of RFC 4512, which the parsers of clients require.
_KEYWORDS = (
    *("NAME", "DESC", "OBSOLETE", "SUP", "EQUALITY", "ORDERING", "SUBSTR", "SYNTAX", "SINGLE-VALUE", "COLLECTIVE"),
    *("NO-USER-MODIFICATION", "USAGE", "ABSTRACT", "STRUCTURAL", "AUXILIARY", "MUST", "MAY"),
)

# The values of each keyword of a definition. A flag has none.
type Fields = dict[str, list[str]]


def load_schema(paths: Iterable[Path] = ()) -> Schema:
    """Return a schema of the bundled files and `paths`. A name that is defined twice keeps its first definition."""
    schema = Schema()
    parser = SchemaParser(schema)
    core_path = BUNDLED_SCHEMA_DIRECTORY / "core.schema"
    other_bundled_paths = sorted(set(BUNDLED_SCHEMA_DIRECTORY.glob("*.schema")) - {core_path})
    for path in [core_path, *other_bundled_paths, *paths]:
        parser.parse(path.read_text("utf-8-sig", errors="replace"), str(path))
    # A site's classes may name standard attribute types that are not bundled.
    for object_class in schema.classes:
        for name in object_class.must + object_class.may:
            schema.register_attribute(name.encode())
    return schema


class SchemaParser:
    """Adds the definitions of one or more files to `schema`. OID macros carry over from one file to the next."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._oid_macros: dict[str, str] = {}
        self._attribute_names_by_oid: dict[str, str] = {}  # of the current file

    def parse(self, text: str, origin: str) -> None:
        """Add the definitions in `text`. Raises UserError with the file name `origin` and the line."""
        self._attribute_names_by_oid.clear()
        for line_number, (keyword, *tokens) in _split_statements(text):
            try:
                self._parse_statement(keyword, tokens)
            except ValueError as error:
                raise UserError(f"{origin}:{line_number}: {error}") from None

    def _parse_statement(self, keyword: str, tokens: list[str]) -> None:
        match keyword.lower():
            case "attributetype" | "attributetypes":
                self._add_attribute_type(*self._parse_definition(tokens))
            case "objectclass" | "objectclasses":
                self._add_object_class(*self._parse_definition(tokens))
            case "objectidentifier" if len(tokens) == 2:
                macro, oid = tokens
                self._oid_macros[macro.lower()] = self._expand_oid(oid)
            case "ldapsyntax" | "ditcontentrule":
                pass
            case _:
                raise ValueError(f"expected attributetype, objectclass or objectidentifier, not {keyword!r}")

    def _expand_oid(self, text: str) -> str:
        prefix, _, suffix = text.partition(":")
        oid = self._oid_macros.get(prefix.lower(), prefix)
        if suffix:
            oid = f"{oid}.{suffix}"
        if not _NUMERIC_OID.fullmatch(oid):
            raise ValueError(f"{text!r} is neither an OID nor a known objectidentifier")
        return oid

    def _parse_definition(self, tokens: list[str]) -> tuple[str, Fields]:
        """Return the OID and the fields of the definition in `tokens`. NAME defaults to the OID."""
        if len(tokens) < 3 or tokens[0] != "(" or tokens[-1] != ")" or tokens.count("(") != tokens.count(")"):
            raise ValueError("the parentheses of this definition do not balance")
        fields: Fields = {}
        remaining_tokens = iter(tokens[2:-1])
        for token in remaining_tokens:
            keyword = token.upper()
            if keyword not in _KEYWORDS and not keyword.startswith("X-"):
                raise ValueError(f"unknown keyword {token!r}")
            fields[keyword] = _parse_values(keyword, remaining_tokens)
        for name in fields.get("NAME", ()):
            if not VALID_NAME.fullmatch(name.encode()):
                raise ValueError(f"{name!r} cannot be a name; use letters, digits and hyphens, and no LDIF keyword")
        oid = self._expand_oid(tokens[1])
        fields.setdefault("NAME", [oid])
        return oid, fields

    def _add_attribute_type(self, oid: str, fields: Fields) -> None:
        name = fields["NAME"][0]
        if self.schema.find_attribute(name.encode()):
            return
        first_name = self._attribute_names_by_oid.setdefault(oid, name)
        if first_name != name:
            raise ValueError(f"the OID {oid} is already that of {first_name}")
        supertype = None
        if "SUP" in fields:
            supertype = self.schema.find_attribute(fields["SUP"][0].encode())
            if not supertype:
                raise ValueError(f"the supertype {fields['SUP'][0]} is not defined yet")
        if "SYNTAX" in fields:
            syntax_without_length, _, _ = fields["SYNTAX"][0].partition("{")
            syntax = self._expand_oid(syntax_without_length)
            fields["SYNTAX"] = [syntax]
        elif supertype:
            syntax = supertype.syntax
        else:
            raise ValueError("an attribute type needs SYNTAX or SUP")
        usage = fields.get("USAGE", ["userApplications"])[0]
        attribute_type = AttributeType(
            names=tuple(fields["NAME"]),
            oid=oid,
            definition=_format_definition(oid, fields),
            syntax=syntax,
            rule=self._select_equality_rule(fields, syntax, supertype),
            has_equality="EQUALITY" in fields or bool(supertype and supertype.has_equality),
            has_ordering="ORDERING" in fields or bool(supertype and supertype.has_ordering),
            has_substrings="SUBSTR" in fields or bool(supertype and supertype.has_substrings),
            is_single_valued="SINGLE-VALUE" in fields,
            is_operational=usage.lower() != "userapplications",
            supertype=supertype,
        )
        self.schema.add_attribute(attribute_type)

    def _select_equality_rule(self, fields: Fields, syntax: str, supertype: AttributeType | None) -> MatchingRule:
        if "EQUALITY" in fields:
            rule_name = fields["EQUALITY"][0]
            rule = self.schema.find_matching_rule(rule_name)
            if rule:
                return rule
            if not matching_rules.SUBSTITUTED_RULES.fullmatch(rule_name):
                raise ValueError(f"the matching rule {rule_name} is unknown")
        if supertype:
            return supertype.rule
        return matching_rules.get_default_rule(syntax)

    def _add_object_class(self, oid: str, fields: Fields) -> None:
        names = tuple(fields["NAME"])
        if self.schema.find_class(names[0].encode()):
            return
        default_superclass_names = [] if names == ("top",) else ["top"]
        superclasses = []
        for name in fields.get("SUP", default_superclass_names):
            superclass = self.schema.find_class(name.encode())
            if not superclass:
                raise ValueError(f"the superclass {name} is not defined yet")
            superclasses.append(superclass)
        must = tuple(fields.get("MUST", ()))
        may = tuple(fields.get("MAY", ()))
        for name in must + may:
            if not (self.schema.find_attribute(name.encode()) or VALID_NAME.fullmatch(name.encode())):
                raise ValueError(f"the attribute type {name} is not defined yet")
        object_class = ObjectClass(
            names=names,
            oid=oid,
            definition=_format_definition(oid, fields),
            superclasses=tuple(superclasses),
            must=must,
            may=may,
            is_structural="ABSTRACT" not in fields and "AUXILIARY" not in fields,
        )
        self.schema.add_class(object_class)


def _parse_values(keyword: str, tokens: Iterator[str]) -> list[str]:
    """Consume the values of `keyword` from `tokens`: none, one, or a list in parentheses."""
    if keyword in _FLAGS:
        return []
    values = [next(tokens, "")]
    if values == ["("]:
        values = list(takewhile(lambda token: token != ")", tokens))
    values = [value.strip("'") for value in values]
    if keyword == "DESC":
        return values
    if not values or not all(values):
        raise ValueError(f"{keyword} has no value")
    if keyword in _KEYWORDS:
        for value in values:
            if not _NAME_OR_OID.fullmatch(value):
                raise ValueError(f"{value!r} after {keyword} is neither a name nor an OID")
    return values


def _split_statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the tokens of each statement in `text`."""
    lines_by_start: dict[int, list[str]] = {1: []}
    current_lines = lines_by_start[1]
    for line_number, line in enumerate(text.splitlines(), 1):
        if _is_statement_start(line, current_lines):
            current_lines = lines_by_start[line_number] = []
        if not line.lstrip().startswith("#"):
            current_lines.append(line)
    for line_number, lines in lines_by_start.items():
        tokens = _TOKEN.findall(" ".join(lines))
        if tokens:
            yield line_number, tokens


def _is_statement_start(line: str, current_lines: list[str]) -> bool:
    """An unindented `line` continues the statement in `current_lines` while that has an open parenthesis."""
    if _STATEMENT_START.match(line):
        return True
    if not line[:1].isalpha():
        return False
    statement = "".join(current_lines)
    return statement.count("(") <= statement.count(")")


def _format_definition(oid: str, fields: Fields) -> str:
    """Return the definition for the subschema. DESC is omitted, because a keyword inside it breaks ldap3's parser."""
    words = ["(", oid]
    for keyword in _KEYWORDS:
        if keyword not in fields or keyword == "DESC":
            continue
        values = fields[keyword]
        separator = " $ "
        if keyword == "NAME":
            if values == [oid]:
                continue
            values = [f"'{value}'" for value in values]
            separator = " "
        words.append(keyword)
        if len(values) > 1:
            words.append(f"( {separator.join(values)} )")
        else:
            words.extend(values)
    return " ".join([*words, ")"])
