"""The parser of OpenLDAP's `.schema` files."""

import random
import re
from pathlib import Path

import pytest

from infosys.errors import UserError
from infosys.ldap import matching_rules
from infosys.ldap.schema_parser import load_schema
from tests.support.files import write_file

TEXT = """\
# A site's own schema
objectidentifier Arc 1.3.6.1.4.1.32473

attributetype ( Arc:1 NAME ( 'size' 'bulk' )
  DESC 'Größe (SINGLE-VALUE'
  EQUALITY integerMatch ORDERING integerOrderingMatch
  SYNTAX 1.3.6.1.4.1.1466.115.121.1.27{9} )

attributetype ( Arc:2 NAME 'width' SUP bulk SINGLE-VALUE X-ORIGIN 'here' )

objectclass ( Arc:3 NAME 'box' SUP top AUXILIARY
  MUST size MAY ( width $ cn ) )
"""
EXPECTED_DEFINITIONS = [
    "( 1.3.6.1.4.1.32473.1 NAME ( 'size' 'bulk' ) EQUALITY integerMatch ORDERING integerOrderingMatch"
    f" SYNTAX {matching_rules.INTEGER} )",
    "( 1.3.6.1.4.1.32473.2 NAME 'width' SUP bulk SINGLE-VALUE )",
    "( 1.3.6.1.4.1.32473.3 NAME 'box' SUP top AUXILIARY MUST size MAY ( width $ cn ) )",
]
SYNTAX = f"SYNTAX {matching_rules.DIRECTORY_STRING}"


@pytest.fixture
def load_schema_text(tmp_path):
    return lambda text: load_schema([write_file(tmp_path / "site.schema", text)])


def get_definitions(schema):
    return [schema["size"].definition, schema["width"].definition, schema.find_class(b"box").definition]


def test_subtype_inherits_its_rules(load_schema_text):
    schema = load_schema_text(TEXT)
    width = schema["WIDTH"]
    assert get_definitions(schema) == EXPECTED_DEFINITIONS
    assert (width.rule.name, width.has_ordering, width.is_single_valued, schema["size"].is_single_valued) == (
        "integerMatch",
        True,
        True,
        False,
    )


@pytest.mark.parametrize("seed", range(10))
def test_whitespace_and_comments_do_not_affect_the_definitions(load_schema_text, seed):
    rng = random.Random(seed)
    separators = [" ", "\t", "  ", "\n ", "\n\t", " \n\n  ", "\n# SINGLE-VALUE )\n "]
    text = re.sub(r"(?<=[^\ne]) (?=[A-Z]{3,}|\)|\$)", lambda _: rng.choice(separators), TEXT)
    text = text.replace("attributetype (", rng.choice(["attributeType (", "ATTRIBUTETYPE(", "attributetype\n ("]))
    text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"])).rstrip()
    assert get_definitions(load_schema_text(text)) == EXPECTED_DEFINITIONS


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (f"attributetype ( 1.2 NAME 'a' {SYNTAX}", "parentheses"),
        (f"attributetype ( 1.2 NAME 'a' SINGLE_VALUE {SYNTAX} )", "unknown keyword 'SINGLE_VALUE'"),
        (f"attributetype ( Nowhere:2 NAME 'a' {SYNTAX} )", "neither an OID"),
        (f"attributetype ( 1.2 NAME 'a b' {SYNTAX} )", "'a b'"),
        (f"attributetype ( 1.2 NAME 'dn' {SYNTAX} )", "'dn'"),
        ("attributetype ( 1.2 NAME 'a' )", "needs SYNTAX or SUP"),
        ("attributetype ( 1.2 NAME 'a' SUP nosuch )", "nosuch is not defined"),
        ("objectclass ( 1.2 NAME 'a' SUP nosuch )", "nosuch is not defined"),
        ("objectclass ( 1.2 NAME 'a' MUST 1.2.3 )", "1.2.3"),
        ("objectclass ( 1.2 NAME 'a' MUST )", "MUST has no value"),
        ("include other.schema", "not 'include'"),
    ],
)
def test_error_names_its_file_and_line(load_schema_text, statement, cause):
    with pytest.raises(UserError, match=rf"site\.schema:13: .*{re.escape(cause)}"):
        load_schema_text(TEXT + statement)


def test_name_keeps_its_first_definition(load_schema_text):
    text = f"attributetype ( 1.2 NAME 'CN' {SYNTAX} )\nattributetype ( 2.5.4.10 NAME ( 'a' 'sn' ) {SYNTAX} )"
    schema = load_schema_text(text)
    assert (schema["cn"].oid, schema["sn"].oid, schema["2.5.4.10"].name) == ("2.5.4.3", "2.5.4.4", "o")


@pytest.mark.peer("/etc/ldap/schema/nis.schema", "/etc/ldap/schema/GLUE20.schema")
def test_openldap_and_bdii_files_load():
    names = "core", "cosine", "nis", "inetorgperson", "Glue-CORE", "Glue-MDS", "Glue-CE", "Glue-SE", "GLUE20"
    schema = load_schema(Path(f"/etc/ldap/schema/{name}.schema") for name in names)
    assert schema["ipServicePort"].rule.name == "integerMatch"


def test_globus_files_load(samples):
    paths = [samples / "mds2" / name for name in ("mds-core.rebuilt.schema", "grid-info-gram-reporter.schema")]
    assert not load_schema(paths)["Mds-Gram-Job-Queue-status"].is_auto_registered


INTEGER_RULES = f"EQUALITY integerMatch ORDERING integerOrderingMatch SYNTAX {matching_rules.INTEGER}"


def test_definition_takes_precedence_over_a_mention_in_an_earlier_class(load_schema_text):
    text = f"objectclass ( 1.9.2 NAME 'box' AUXILIARY MAY size )\nattributetype ( 1.9.1 NAME 'size' {INTEGER_RULES} )\n"
    assert load_schema_text(text)["size"].has_ordering


@pytest.mark.parametrize(
    "text",
    [
        f"attributetype ( 1.9.1 NAME 'id' EQUALITY caseExactMach SYNTAX {matching_rules.DIRECTORY_STRING} )",
        f"attributetype ( 1.9.1 NAME 'size' {INTEGER_RULES} )\nattributetype ( 1.9.1 NAME 'width' {INTEGER_RULES} )",
    ],
    ids=["a misspelled rule", "one OID twice"],
)
def test_unknown_rule_or_duplicate_oid_is_rejected(load_schema_text, text):
    with pytest.raises(UserError, match=r"site\.schema:\d"):
        load_schema_text(text)


def test_subschema_describes_every_syntax_and_rule_that_a_type_names():
    schema = load_schema()
    syntaxes = dict(re.fullmatch(r"\( (\S+) DESC '(.+)' \)", text).groups() for text in schema.get_syntax_definitions())
    rules = " ".join(schema.get_matching_rule_definitions())
    types = " ".join(attribute_type.definition for attribute_type in schema.attributes)
    assert syntaxes[matching_rules.DIRECTORY_STRING] == "Directory String"
    assert all(syntaxes[oid] != oid for oid in re.findall(r"SYNTAX (\S+)", f"{types} {rules}"))
    assert set(re.findall(r"(?:EQUALITY|ORDERING|SUBSTR) (\w+)", types)) <= set(re.findall(r"NAME '(\w+)'", rules))
