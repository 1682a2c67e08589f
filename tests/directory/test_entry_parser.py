"""The parser skips only the invalid part of the data, and reports it with its location."""

import dataclasses
import gzip
import itertools
import random

import pytest

from infosys.directory import name_registrar
from infosys.directory.diagnostics import DiagnosticCode
from infosys.directory.entry_builder import MAX_ENTRY_BYTES
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.loading import Loader
from infosys.directory.record_reuse import hash_search_entry
from infosys.ldap import ber, ldif, messages
from infosys.ldap.schema_parser import load_schema

SCHEMA = load_schema()
DN = "GlueSiteUniqueID=a,o=grid"
SITE_RECORD = b"dn: GlueSiteUniqueID=a,o=grid\nobjectClass: GlueSite\nGlueSiteUniqueID: a\n"
GLUE_RECORD = b"dn: o=glue\nobjectClass: organization\no: glue\n"
SITE = {"objectClass": ["GlueSite"], "GlueSiteUniqueID": ["a"]}
GLUE = {"objectClass": ["organization"], "o": ["glue"]}


def decode_entries(entries):
    return {
        entry.dn: {attribute_type.name: values for attribute_type, values in entry.items()}
        for entry in entries
        if entry
    }


def parse_ldif(text, subtrees=(b"",)):
    parser = EntryParser(SCHEMA, subtrees)
    return decode_entries(parser.parse_ldif(text)), parser.diagnostics.listed


def get_codes(diagnostics):
    return [(diagnostic.line, diagnostic.code) for diagnostic in diagnostics]


def get_locations(diagnostics):
    return [(diagnostic.line, diagnostic.dn, diagnostic.attribute, diagnostic.is_error) for diagnostic in diagnostics]


@pytest.mark.parametrize(
    ("line", "attribute"),
    [
        (b"GlueCEStateFreeCPUs: 1.5", "GlueCEStateFreeCPUs"),
        (b"GlueCEStateFreeCPUs:", "GlueCEStateFreeCPUs"),
        (b"GlueCEStateFreeCPUs: " + b"9" * 5000, "GlueCEStateFreeCPUs"),
        (b"GlueHostNetworkAdapterInboundIP: yes", "GlueHostNetworkAdapterInboundIP"),
        (b"Mds-validto: 20270231120000Z", "Mds-validto"),
        (b"GLUE2EntityName:", "GLUE2EntityName"),
        (b"GlueSiteName: Gen\xe8ve", "GlueSiteName"),
        (b"GlueSiteName:: 6A==", "GlueSiteName"),
        (b"objectClass: not a class", "objectClass"),
        (b"GlueSiteName:: !!!", ""),
        (b"GlueSiteName:< file:///dev/zero", ""),
        (b"GlueSiteName;lang-fr: a", ""),
        (b"no colon here", ""),
        (b"two words: a", ""),
    ],
    ids=lambda value: f"{value[:40]}",
)
def test_invalid_value_is_skipped_alone(line, attribute):
    text = (
        b"# A comment\n"
        + SITE_RECORD
        + b"GlueSiteWeb: ht\n tp\n"
        + line
        + b"\nGlueSiteLocation: here\n\n"
        + GLUE_RECORD
    )
    entries, diagnostics = parse_ldif(text)
    assert entries == {DN: SITE | {"GlueSiteWeb": ["http"], "GlueSiteLocation": ["here"]}, "o=glue": GLUE}
    assert get_locations(diagnostics) == [(7, DN, attribute, True)]
    assert attribute or line[:12].decode() in diagnostics[0].message


@pytest.mark.parametrize(("published", "expected"), [("007", "7"), ("+7", "7"), ("-0", "0"), ("-007", "-7")])
def test_padded_integer_is_repaired(published, expected):
    entries, diagnostics = parse_ldif(SITE_RECORD + f"GlueCEStateFreeCPUs: {published}\n".encode())
    assert entries[DN]["GlueCEStateFreeCPUs"] == [expected]
    assert get_locations(diagnostics) == [(4, DN, "GlueCEStateFreeCPUs", False)]


@pytest.mark.parametrize(
    ("lines", "expected_attributes"),
    [
        ("GlueSiteName: Genève", {"GlueSiteName": ["Genève"]}),
        ("GlueSiteName:: R2Vuw6h2ZQ==", {"GlueSiteName": ["Genève"]}),
        ("GlueSiteName:", {"GlueSiteName": [""]}),
        ("gluesitename :   a  b \t", {"GlueSiteName": ["a  b"]}),
        ("GlueSiteName:: IGEg", {"GlueSiteName": [" a "]}),
        ("GlueSiteName: userdn: /DC=x", {"GlueSiteName": ["userdn: /DC=x"]}),
        ("GlueSiteName: a\n dn: b", {"GlueSiteName": ["adn: b"]}),
        ("GlueSiteName: a\nGlueSiteName: a", {"GlueSiteName": ["a"]}),
        ("GlueSiteOtherInfo: a\nGlueSiteOtherInfo: A", {"GlueSiteOtherInfo": ["a"]}),
        ("GLUE2EntityOtherInfo: a\nGLUE2EntityOtherInfo: A", {"GLUE2EntityOtherInfo": ["a", "A"]}),
        ("GlueCEStateFreeCPUs: -12345678901234567890123", {"GlueCEStateFreeCPUs": ["-12345678901234567890123"]}),
        ("\nGlueSiteName: a", {"GlueSiteName": ["a"]}),
        ("#dn: o=old\nGlueSiteName: a", {"GlueSiteName": ["a"]}),
        ("\n#dn: o=old\n#objectClass: top\n", {}),
        ("changetype: add\n\nversion: 1", {}),
    ],
)
def test_unusual_but_valid_input_has_no_diagnostic(lines, expected_attributes):
    assert parse_ldif(SITE_RECORD + lines.encode() + b"\n" + GLUE_RECORD) == (
        {DN: SITE | expected_attributes, "o=glue": GLUE},
        [],
    )


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(lambda text: text.replace(b"\n", b"\r"), id="CR"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="BOM"),
        pytest.param(lambda text: text.replace(b"dn:", b"\xef\xbb\xbfdn:"), id="joined files with BOMs"),
        pytest.param(lambda text: text.replace(b"dn:", b"DN:"), id="capitals"),
        pytest.param(lambda text: text.replace(b": ", b":"), id="no spaces"),
        pytest.param(lambda text: text.replace(b"\n", b" \n"), id="trailing spaces"),
        pytest.param(lambda text: text.replace(b"\n", b"\n\n"), id="double spacing"),
        pytest.param(lambda text: text.replace(b"\n\n", b"\n").rstrip(), id="no blank lines"),
        pytest.param(lambda text: text.replace(b"=a,", b"=a\n ,"), id="a folded DN"),
        pytest.param(lambda text: text.replace(b"dn: o=glue", b"dn:: bz1nbHVl"), id="a DN in base64"),
        pytest.param(lambda text: text.replace(b"dn:", b"version: 1\ndn:"), id="EOS's version lines"),
    ],
)
def test_file_variant_gives_the_same_entries(convert):
    assert parse_ldif(convert(SITE_RECORD + b"\n" + GLUE_RECORD)) == ({DN: SITE, "o=glue": GLUE}, [])


def test_second_value_of_a_single_valued_type_is_skipped_and_reported_at_its_line():
    entries, diagnostics = parse_ldif(b"\n" + SITE_RECORD + b"GlueSiteName: first\nGlueSiteName: second\n")
    assert (entries[DN]["GlueSiteName"], get_locations(diagnostics)) == (["first"], [(6, DN, "GlueSiteName", True)])
    assert "'second'" in diagnostics[0].message


@pytest.mark.parametrize("line", ["entryDN: o=glue", "creatorsName: o=grid", "modifyTimestamp: 20270101120000Z"])
def test_operational_attributes_are_skipped(line):
    entries, diagnostics = parse_ldif(SITE_RECORD + line.encode())
    assert (entries, get_locations(diagnostics)) == ({DN: SITE}, [(4, DN, line.partition(":")[0], False)])


@pytest.mark.parametrize(
    ("text", "expected", "attribute", "line"),
    [
        (b"dn: cn=a\nobjectClass: groupOfNames\ncn: a", {"objectClass": ["groupOfNames"], "cn": ["a"]}, "member", 1),
        (b"dn: cn=a\ncn: a", {"objectClass": ["top"], "cn": ["a"]}, "objectClass", 1),
        (b"dn: dc=a\nobjectClass: top\ndc: b", {"objectClass": ["top"], "dc": ["b"]}, "dc", 3),
    ],
    ids=["a required attribute is missing", "no class", "the DN disagrees"],
)
def test_schema_violations_are_tolerated(text, expected, attribute, line):
    entries, diagnostics = parse_ldif(text)
    ((dn, attributes),) = entries.items()
    assert (attributes, get_locations(diagnostics)) == (expected, [(line, dn, attribute, False)])


def test_missing_rdn_values_are_added():
    entries, diagnostics = parse_ldif(b"dn: cn=a\\,b+sn=c\nobjectClass: top\ncn: other\n")
    assert (entries, diagnostics) == (
        {"cn=a\\2Cb+sn=c": {"objectClass": ["top"], "cn": ["other", "a,b"], "sn": ["c"]}},
        [],
    )


def test_unknown_names_are_served_as_case_insensitive_text_and_reported_once():
    loader = Loader()
    loader.add_ldif(
        "file", b"".join(b"dn: cn=%d\nobjectClass: Gadget\nColour: Dark  Red\n\n" % number for number in range(3))
    )
    assert (
        len(loader.directory.view().find_entries(filter_text="(&(objectclass=GADGET)(colour=dark red)(COLOUR=*RED))"))
        == 3
    )
    assert get_locations(loader.diagnostics["file"].listed) == [(3, "cn=0", "Colour", False), (2, "cn=0", "", False)]


def test_auto_registration_has_a_limit(monkeypatch):
    monkeypatch.setattr(name_registrar, "MAX_NAMES_PER_SUFFIX_SOURCE", 2)
    parser = EntryParser(load_schema())
    entries = decode_entries(parser.parse_ldif(SITE_RECORD + b"one: 1\ntwo: 2\nthree: 3\n"))
    assert entries == {DN: SITE | {"one": ["1"], "two": ["2"]}}
    assert [diagnostic.line for diagnostic in parser.diagnostics.listed if diagnostic.is_error] == [6]


@pytest.mark.parametrize(
    "record_start",
    [
        *(b"dn: nonsense", b"dn: o=grid,", b"dn: o=,o=grid", b"dn:", b"dn:: !!!", b"dn: cn=\xe8,o=grid"),
        *(b"dn: o=infosys", b"dn: cn=Subschema", b"dn: " + b"cn=a," * 70 + b"o=grid", b"dn:< file:///dev/zero"),
        *(b"dn: cn=b,o=grid\nchangetype: modify", b"dn: cn=b,o=grid\nchangetype: delete"),
        *(b"#dn: cn=b,o=grid", b"dn= cn=b,o=grid", b"dn cn=b,o=grid", b" dn: cn=b,o=grid"),
    ],
    ids=lambda value: f"{value[:40]}",
)
def test_invalid_record_is_skipped_without_affecting_others(record_start):
    entries, diagnostics = parse_ldif(
        SITE_RECORD + b"\n" + record_start + b"\nobjectClass: GlueCE\nGlueCEName: b\n\n" + GLUE_RECORD
    )
    assert entries == {DN: SITE, "o=glue": GLUE}
    assert [(diagnostic.line, diagnostic.is_error) for diagnostic in diagnostics] == [(5, True)]


def test_log_output_between_entries_is_skipped():
    entries, diagnostics = parse_ldif(b"Starting\n" + SITE_RECORD + b"\nError: no space left\n" + GLUE_RECORD)
    assert entries == {DN: SITE, "o=glue": GLUE}
    assert [(diagnostic.line, diagnostic.is_error) for diagnostic in diagnostics] == [(1, True), (6, True)]


@pytest.mark.parametrize(
    "content", [SITE_RECORD.decode().encode("utf-16"), gzip.compress(SITE_RECORD, mtime=0)], ids=["UTF-16", "gzip"]
)
def test_binary_input_is_reported_as_such(content):
    entries, diagnostics = parse_ldif(content)
    assert (entries, get_codes(diagnostics)) == ({}, [(1, DiagnosticCode.BINARY_INPUT)])


def test_oversized_entry_is_skipped():
    entries, diagnostics = parse_ldif(SITE_RECORD + b"GlueSiteName: " + b"x" * MAX_ENTRY_BYTES + b"\n\n" + GLUE_RECORD)
    assert (entries, get_locations(diagnostics)) == ({"o=glue": GLUE}, [(1, DN, "", True)])


def test_entry_outside_the_subtrees_is_skipped():
    entries, diagnostics = parse_ldif(SITE_RECORD + b"\n" + GLUE_RECORD, [b"o=glue,"])
    assert (entries, get_locations(diagnostics)) == ({"o=glue": GLUE}, [(1, DN, "", True)])
    assert "its 'subtree' is o=glue" in diagnostics[0].message


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_line_numbers_are_correct_in_a_large_file(end):
    text = (
        (SITE_RECORD + b"GlueSiteWeb: " + b"x" * 200 + b"\n y\n\n") * 2000
        + SITE_RECORD
        + b"GlueCEStateFreeCPUs: many\n"
    )
    assert [diagnostic.line for diagnostic in parse_ldif(text.replace(b"\n", end))[1]] == [6 * 2000 + 4]


def test_all_errors_are_counted_and_the_first_hundred_listed():
    parser = EntryParser(SCHEMA)
    list(parser.parse_ldif(SITE_RECORD + b"\x1b[31m\n" * 500))
    assert (parser.diagnostics.error_count, len(parser.diagnostics.listed)) == (500, 100)
    assert str(parser.diagnostics.listed[0]).isprintable()


def test_first_record_of_a_dn_is_served():
    loader = Loader()
    loader.add_ldif("first", SITE_RECORD + b"\n" + SITE_RECORD + b"GlueSiteName: again\n")
    loader.add_ldif("second", SITE_RECORD + b"GlueSiteName: shadowed\n")
    assert decode_entries(loader.directory.view().find_entries(DN)) == {DN: SITE}
    assert get_locations(loader.diagnostics["first"].listed) == [(5, DN, "", True)]


def test_missing_parents_are_synthesized():
    loader = Loader()
    loader.add_ldif("file", b"dn: cn=a,cn=b,mds-vo-name=Local,o=grid\nobjectClass: top\n")
    assert list(decode_entries(loader.directory.view().find_entries()).items())[:3] == [
        ("o=grid", {"objectClass": ["organization"], "o": ["grid"]}),
        ("Mds-Vo-name=Local,o=grid", {"objectClass": ["Mds"], "Mds-Vo-name": ["Local"]}),
        ("cn=b,Mds-Vo-name=Local,o=grid", {"objectClass": ["extensibleObject"], "cn": ["b"]}),
    ]


def test_entry_received_over_ldap_is_validated_like_ldif():
    attributes = {b"OBJECTCLASS": [b"gluesite"], b"GlueSiteName": [b"a", b"b"], b"GlueCEStateFreeCPUs": [b"x", b"07"]}
    attributes |= {b"dn": [b"o=forged"], b"changetype": [b"delete"], b"a\nb": [b"c"], b"GlueSiteWeb": []}
    parser = EntryParser(SCHEMA)
    entry = parser.parse_ldap_entry(DN.encode(), [messages.encode_attribute(*pair) for pair in attributes.items()])
    assert decode_entries([entry]) == {DN: SITE | {"GlueSiteName": ["a"], "GlueCEStateFreeCPUs": ["7"]}}
    assert parser.diagnostics.error_count == 5


def test_repeated_warning_does_not_displace_others():
    _, diagnostics = parse_ldif(
        (SITE_RECORD + b"entryDN: o=grid\n\n") * 200 + SITE_RECORD + b"GlueCEStateFreeCPUs: 07\n"
    )
    assert [diagnostic.attribute for diagnostic in diagnostics] == ["entryDN", "GlueCEStateFreeCPUs"]


@pytest.mark.parametrize("record_start", ["\nnd: cn=b,o=grid\n", "\ndm: cn=b,o=grid\n", "\n", " \n#dn: cn=b,o=grid\n"])
def test_record_with_malformed_dn_line_does_not_merge_into_the_previous(record_start):
    first = "dn: cn=a,o=grid\nobjectClass: groupOfNames\ncn: a\nmember: /CN=Alice\n"
    loader = Loader()
    loader.add_ldif("file", f"{first}{record_start}objectClass: groupOfNames\ncn: b\nmember: /CN=Bob\n".encode())
    assert loader.directory.view().find_entries("cn=a,o=grid")[0].get("member") == ["/CN=Alice"]


def test_blank_lines_inside_an_entry_are_ignored():
    further_lines = b"\nobjectClass: GlueKey\nGlueForeignKey: a=b\n"
    assert (
        parse_ldif(SITE_RECORD + further_lines)[0]
        == parse_ldif((SITE_RECORD + further_lines).replace(b"\n", b"\n\n"))[0]
        == parse_ldif(SITE_RECORD + further_lines[1:])[0]
    )


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (b"GlueCEStateFreeCPUs: 1.5", DiagnosticCode.INVALID_INTEGER),
        (b"GlueCEStateFreeCPUs: 01", DiagnosticCode.PADDED_INTEGER),
        (b"GlueCEStateFreeCPUs:", DiagnosticCode.EMPTY_VALUE),
        (b"GlueHostNetworkAdapterInboundIP: yes", DiagnosticCode.INVALID_BOOLEAN),
        (b"Mds-validto: today", DiagnosticCode.INVALID_TIME),
        (b"GlueSiteName: Gen\xe8ve", DiagnosticCode.INVALID_UTF8),
        (b"objectClass: not a class", DiagnosticCode.INVALID_CLASS_NAME),
        (b"objectClass: GlueSiet", DiagnosticCode.UNKNOWN_CLASS),
        (b"GlueSiteNmae: a", DiagnosticCode.UNKNOWN_ATTRIBUTE),
        (b"GlueSiteUniqueID: b", DiagnosticCode.MULTIPLE_VALUES),
        (b"GlueSiteName:: !!!", DiagnosticCode.INVALID_BASE64),
        (b"GlueSiteName:< file:///dev/zero", DiagnosticCode.URL_VALUE),
        (b"GlueSiteName;lang-fr: a", DiagnosticCode.INVALID_ATTRIBUTE_NAME),
        (b"no colon", DiagnosticCode.MALFORMED_LINE),
        (b"entryDN: o=grid", DiagnosticCode.OPERATIONAL_ATTRIBUTE),
    ],
)
@pytest.mark.parametrize("preceding_lines", [b"", b"# A comment\nGlueSiteWeb: ht\n tp\n"])
def test_diagnostic_has_the_code_and_the_line_of_its_attribute(line, code, preceding_lines):
    _, diagnostics = parse_ldif(SITE_RECORD + preceding_lines + line + b"\nGlueSiteLocation: here\n")
    assert get_codes(diagnostics) == [(4 + preceding_lines.count(b"\n"), code)]


@pytest.mark.parametrize("line", [b"member:", b"member:: !!!", b"member: \xe8"])
def test_skipped_value_is_not_also_reported_as_missing(line):
    group = b"dn: cn=%b\nobjectClass: groupOfNames\n"
    _, diagnostics = parse_ldif(group % b"a" + line + b"\n\n" + group % b"b")
    assert get_locations(diagnostics)[1:] == [(5, "cn=b", "member", False)]
    assert diagnostics[0].line == 3


def test_skipped_class_is_not_also_reported_as_missing():
    entries, diagnostics = parse_ldif(b"dn: cn=a\nobjectClass: two words\n")
    assert (entries["cn=a"]["objectClass"], get_codes(diagnostics)) == (
        ["top"],
        [(2, DiagnosticCode.INVALID_CLASS_NAME)],
    )


LDAPSEARCH_HEADER = b"# extended LDIF\n#\n# LDAPv3\n# base <o=grid> with scope subtree\n#\n\n"
LDAPSEARCH_RESULT = b"\n# search result\nsearch: 2\nresult: %b\n"
PAGING_LINES = b"control: 1.2.840.113556.1.4.319 false MA0CAQAECAEAAAAAAA\n AA\npagedresults: cookie=AQAAAAAAAAA=\n"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r", b"\r\r\n", b" \n"])
def test_plain_ldapsearch_output_has_no_diagnostic(line_end):
    result = LDAPSEARCH_RESULT % b"0 Success"
    first_page = LDAPSEARCH_HEADER + SITE_RECORD + result + PAGING_LINES
    text = first_page + LDAPSEARCH_HEADER + b"# glue\n" + GLUE_RECORD + result + b"\n# numResponses: 3\n"
    assert parse_ldif(text.replace(b"\n", line_end)) == ({DN: SITE, "o=glue": GLUE}, [])
    assert parse_ldif(LDAPSEARCH_HEADER + result) == ({}, [])


def test_output_of_a_failed_ldapsearch_is_reported():
    entries, diagnostics = parse_ldif(SITE_RECORD + LDAPSEARCH_RESULT % b"4 Size limit exceeded\ntext: too many")
    assert (entries, get_codes(diagnostics)) == ({DN: SITE}, [(7, DiagnosticCode.FAILED_SEARCH_OUTPUT)])


def test_chunk_boundaries_do_not_affect_the_records():
    rng = random.Random(1)
    text = b"\xef\xbb\xbf" + (SITE_RECORD + b"GlueSiteWeb: ht\r\n tp\r\n\r\n" + GLUE_RECORD) * 40
    for _ in range(50):
        offsets = [0, *sorted(rng.choices(range(len(text)), k=rng.randint(1, 200))), len(text)]
        chunks = [text[start:end] for start, end in itertools.pairwise(offsets)]
        assert list(ldif.split_record_stream(chunks)) == list(ldif.split_records(text))


def test_unchanged_record_gives_the_published_entry_unless_it_has_a_diagnostic():
    records_with_diagnostics = [
        b"dn: cn=a\nobjectClass: groupOfNames\n",
        b"dn: cn=b\nobjectClass: groupOfNames\n",
        b"dn: dc=c\nobjectClass: top\ndc: other\n",
        b"dn: dc=d\nobjectClass: top\ndc: d\ndc: other\n",
    ]
    text = SITE_RECORD + b"".join(records_with_diagnostics)
    layer = Layer("source")
    first_parser = EntryParser(SCHEMA, layer=layer)
    layer.entries = {entry.normalized_dn: entry for entry in first_parser.parse_ldif(text)}
    parser = EntryParser(SCHEMA, layer=layer)
    _, *entries = parser.parse_ldif(GLUE_RECORD + text)
    assert [entry is layer.entries[entry.normalized_dn] for entry in entries] == [True, False, False, False, False]
    assert entries[0].line == 4
    assert [
        dataclasses.replace(item, line=item.line - 3) for item in parser.diagnostics.listed
    ] == first_parser.diagnostics.listed


def parse_received_entry(parser, dn, attributes, salt=0):
    """Parse an entry as a pull does. `attributes` is a list of names and values."""
    encoded_attributes = [messages.encode_attribute(name, [value]) for name, value in attributes]
    (content,) = ber.decode_fields(messages.encode_entry(dn, b"".join(encoded_attributes)), messages.SEARCH_ENTRY)
    hashed_input = hash_search_entry(content, salt)
    return parser.find_unchanged_ldap_entry(hashed_input) or parser.parse_ldap_entry(
        dn, encoded_attributes, hashed_input
    )


def test_unchanged_ldap_entry_gives_the_published_entry():
    layer = Layer("source")

    def parse_entry(description, salt=0):
        attributes = [(b"objectClass", b"top"), (b"description", description)]
        return parse_received_entry(EntryParser(SCHEMA, layer=layer), b"cn=a", attributes, salt)

    layer.entries[b"cn=a,"] = published_entry = parse_entry(b"old")
    assert parse_entry(b"old") is published_entry
    assert parse_entry(b"old", salt=1) is not published_entry
    assert parse_entry(b"new").get("description") == ["new"]


@pytest.mark.parametrize("seed", range(3))
def test_reusing_ldap_entries_gives_the_same_result_as_parsing_them(seed):
    rng = random.Random(seed)
    times = [b"2027-01-01T00:0%d:00Z" % minute for minute in range(5)] + [b"now", b"\xe8" * 20]
    # Each takes a time, and returns an attribute. The last has an encoded creation time inside its value.
    attribute_builders = [
        lambda time: (b"GLUE2EntityCreationTime", time),
        lambda time: (b"GLUE2EntityCreationTime", times[0]),
        lambda time: (b"glue2entitycreationtime", times[0]),
        lambda time: (b"GLUE2EntityName", b"a"),
        lambda time: (b"GLUE2EntityOtherInfo", messages.encode_attribute(b"GLUE2EntityCreationTime", [time])),
    ]
    builders_by_dn = {
        b"GLUE2GroupID=%d,o=glue" % number: rng.sample(attribute_builders, rng.randint(1, 3)) for number in range(100)
    }
    layer = Layer("source")
    patched_count = 0
    for _ in range(10):
        parser = EntryParser(SCHEMA, layer=layer)
        fresh_parser = EntryParser(SCHEMA)
        entries = []
        for dn, builders in builders_by_dn.items():
            time = rng.choice(times)
            attributes = [(b"objectClass", b"GLUE2Group"), *(build(time) for build in builders)]
            entry = parse_received_entry(parser, dn, attributes)
            expected = parse_received_entry(fresh_parser, dn, attributes)
            assert (entry.encoded, entry.offsets) == (expected.encoded, expected.offsets)
            published_entry = layer.entries.get(entry.normalized_dn, entry)
            patched_count += published_entry is not entry and published_entry.normalized_dn is entry.normalized_dn
            entries.append(entry)
        assert parser.diagnostics.listed == fresh_parser.diagnostics.listed
        layer.entries = {entry.normalized_dn: entry for entry in entries}
    assert patched_count > 10


@pytest.mark.parametrize("seed", range(3))
def test_reusing_entries_gives_the_same_result_as_parsing_them(seed):
    rng = random.Random(seed)
    times = ["2027-01-01T00:00:00Z", "2027-01-01T00:05:00Z", "2027-01-01T00:05:00Z ", "now", "", "\udce8" * 20]
    optional_lines = ["GLUE2EntityCreationTime: 2027-01-01T00:00:00Z", "GLUE2EntityName: a", "# comment"]
    records = [
        [f"dn: GLUE2GroupID={number},o=glue", "objectClass: GLUE2Group", *rng.sample(optional_lines, rng.randint(0, 2))]
        for number in range(60)
    ]
    time_positions = [rng.randint(1, len(lines)) for lines in records]
    layer = Layer("source")
    patched_count = 0
    for _ in range(10):
        text = "".join(
            "\n".join([*lines[:position], f"GLUE2EntityCreationTime: {rng.choice(times)}", *lines[position:], "\n"])
            for lines, position in zip(records, time_positions, strict=True)
        ).encode(errors="surrogateescape")
        parser = EntryParser(SCHEMA, layer=layer)
        fresh_parser = EntryParser(SCHEMA)
        entries = list(filter(None, parser.parse_ldif(text)))
        expected = [(entry.encoded, entry.offsets, entry.line) for entry in fresh_parser.parse_ldif(text) if entry]
        assert [(entry.encoded, entry.offsets, entry.line) for entry in entries] == expected
        assert parser.diagnostics.listed == fresh_parser.diagnostics.listed
        for entry in entries:
            published_entry = layer.entries.get(entry.normalized_dn, entry)
            patched_count += published_entry is not entry and published_entry.normalized_dn is entry.normalized_dn
        layer.entries = {entry.normalized_dn: entry for entry in entries}
    assert patched_count > 10
