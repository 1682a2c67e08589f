"""The bundled schemas, compared with the originals. Both are read by ldap3's parser."""

import re
from pathlib import Path

import pytest
from ldap3.protocol.rfc4512 import AttributeTypeInfo, ObjectClassInfo

from infosys.ldap.schema_parser import load_schema
from tests.support.processes import ROOT

DEBIAN = Path("/etc/ldap/schema")
GLUE1 = [DEBIAN / f"Glue-{part}.schema" for part in ("CORE", "CE", "CESEBind", "SE")]


def parse_definitions(*paths):
    """Return the fields of each definition in `paths`, by its first name."""
    text = re.sub(r"(?m)^\s*#.*", "", "\n".join(path.read_text() for path in paths))
    macros = dict(re.findall(r"(?m)^objectidentifier (\w+) (\S+)", (ROOT / "schema/core.schema").read_text() + text))
    text = re.sub(r"(?m)^objectidentifier .*|DESC\s+'[^']*'", "", text)
    text = re.sub(r"\b(\w+):(?=\d)", lambda macro: macros[macro[1]] + ".", text)
    text = re.sub(r"SUP\s+'(\w+)'", r"SUP \1", text)
    _, *parts = re.split(r"(?mi)^\s*(attributetype|objectclass)(?=\s*\()", text)
    definitions = {}
    for keyword, body in zip(parts[::2], parts[1::2], strict=True):
        info_class = AttributeTypeInfo if keyword.lower() == "attributetype" else ObjectClassInfo
        (info,) = info_class.from_definition([" ".join(re.sub(r"[()$]", r" \g<0> ", body).split())]).values()
        assert info.name[0] not in definitions
        definitions[info.name[0]] = get_fields(info)
    return definitions


def get_fields(info):
    common = {"oid": info.oid, "names": info.name, "sup": [name.lower() for name in info.superior or []]}
    if isinstance(info, ObjectClassInfo):
        return common | {"kind": info.kind, "must": set(info.must_contain), "may": set(info.may_contain)}
    # ldap3 declares `substring` but fills in `substr`.
    rules = {name: getattr(info, name, None) for name in ("equality", "ordering", "substr")}
    return common | rules | {"syntax": info.syntax, "single": info.single_value}


def parse_bundled_schema(name):
    return parse_definitions(ROOT / "schema" / f"{name}.schema")


@pytest.mark.peer(str(GLUE1[0]))
def test_glue1_equals_the_debian_schema():
    bundled = parse_bundled_schema("glue1")
    assert bundled == parse_definitions(*GLUE1)
    assert bundled["GlueCEUniqueID"]["substr"] == ["caseIgnoreIA5SubstringsMatch"]
    assert "GlueCEUniqueID" in bundled["GlueCE"]["must"]


@pytest.mark.peer(str(DEBIAN / "GLUE20.schema"))
def test_glue2_equals_the_debian_schema_plus_accelerators():
    bundled = parse_bundled_schema("glue2")
    glue20_definitions = {name: fields for name, fields in bundled.items() if "Accelerator" not in name}
    assert glue20_definitions == parse_definitions(DEBIAN / "GLUE20.schema")
    assert bundled["GLUE2ComputingShare"]["sup"] == ["glue2share"]


@pytest.mark.peer(str(DEBIAN / "Glue-MDS.schema"))
def test_mds_allows_all_that_the_bdii_schema_does():
    bundled = parse_bundled_schema("mds2")
    for name, original in parse_definitions(DEBIAN / "Glue-MDS.schema").items():
        for field in original.keys() & {"oid", "names", "equality", "syntax", "single", "kind", "must"}:
            assert bundled[name][field] == original[field]
        assert bundled[name].get("may", set()) >= original.get("may", set())


@pytest.mark.peer("/etc/bdii/BDII.schema")
def test_statistics_schema_is_that_of_bdii_with_integer_rules():
    bundled = parse_bundled_schema("bdii")
    original = parse_definitions(Path("/etc/bdii/BDII.schema"))
    assert bundled.keys() == {"UpdateStats", *original["UpdateStats"]["must"]}
    assert all(bundled[name]["oid"] == original[name]["oid"] for name in bundled)
    for name in bundled.keys() - {"UpdateStats", "Hostname"}:
        assert bundled[name] == original[name] | {"equality": ["integerMatch"], "ordering": ["integerOrderingMatch"]}


def test_mds2_has_the_names_of_the_gram_reporter(samples):
    bundled = parse_bundled_schema("mds2")
    for name, original in parse_definitions(samples / "mds2/grid-info-gram-reporter.schema").items():
        for field in original.keys() - {"syntax", "may"}:
            assert bundled[name][field] == original[field]


def test_no_name_or_oid_is_defined_twice():
    definitions = parse_definitions(*(ROOT / "schema").glob("*.schema")).values()
    for is_class in (True, False):
        keys = [
            key.lower()
            for fields in definitions
            if ("kind" in fields) == is_class
            for key in (fields["oid"], *fields["names"])
        ]
        assert len(keys) == len(set(keys))


def test_classes_name_only_defined_types():
    assert [definition.name for definition in load_schema().attributes if definition.is_auto_registered] == []


def test_mds_is_the_superclass_of_mds2_classes_and_an_alias_of_mdsvo():
    schema = load_schema()
    assert schema.find_class(b"MdsVo") is schema.find_class(b"Mds")
    assert schema.find_class(b"Mds") in schema.find_class(b"MdsHost").get_superclass_chain()
