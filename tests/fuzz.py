"""Coverage-guided fuzzing of the infosys parsers.

    pip install -e '.[test,fuzz]'
    python -m tests.fuzz TARGET [libFuzzer options, such as -max_total_time=300]

A target takes any bytes, and fails on an unexpected exception or a violated invariant. tests/ldap/test_fuzz.py runs
the same targets on seeded mutations, without atheris, and on the inputs that fuzzing has found.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["infosys"]) if __name__ == "__main__" else nullcontext():
    from infosys import broker
    from infosys.directory.entry_parser import EntryParser
    from infosys.directory.layer import Layer
    from infosys.directory.view import Directory, finish
    from infosys.errors import UserError
    from infosys.ldap import ber, controls, dn, framing, ldif, messages
    from infosys.ldap.client import ClientCodec
    from infosys.ldap.filter_parser import encode_filter
    from infosys.ldap.result import ResultCode
    from infosys.ldap.schema import Schema
    from infosys.ldap.schema_parser import SchemaParser, load_schema
    from tests.ldap import fake_transport

LDIF = b"""\
version: 1
# A comment
dn: GlueCEUniqueID=ce.example.org:2119/jobmanager-pbs-grid,Mds-Vo-name=local, o=grid
objectClass: GlueCE
objectClass: GlueCEState
GlueCEName: Big  Site
 One
GlueCEStateStatus: Production
GlueCEAccessControlBaseRule: VO:ops
GlueCEStateFreeCPUs: 007
Mds-validto: 20270101120000Z
GlueHostNetworkAdapterInboundIP: TRUE

DN:: Y249YVwsYitzbj1jLG89Z2x1ZQ==\r
changetype: add\r
objectclass: GLUE2Group\r
description:: w6k=\r
Unheard-of:< file:///nowhere\r
"""
SCHEMA = b"""\
objectidentifier Arc 1.3.6.1.4.1.32473
attributetype ( Arc:1 NAME ( 'size' 'bulk' ) DESC 'a (b)' EQUALITY integerMatch
\tORDERING integerOrderingMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.27{9} SINGLE-VALUE)
# A comment
attributetype ( Arc:2 NAME 'width' SUP size X-ORIGIN 'here' )
objectclass ( Arc:3 NAME 'box' SUP Top AUXILIARY MUST size MAY ( width $ depth ) )
"""
_PRELUDE = """\
attributetype ( 2.5.4.0 NAME 'objectClass' SYNTAX 1.3.6.1.4.1.1466.115.121.1.38 )
objectclass ( 2.5.6.0 NAME 'top' ABSTRACT MUST objectClass )
"""
FILTERS = [
    b"(&(objectClass=GlueCE)(|(GlueCEName=b*\\20s*e)(!(GlueCEStateFreeCPUs>=7)))(Mds-validto<=2027010113+0100))",
    b"(|(Mds-Vo-name:dn:caseExactMatch:=local)(:2.5.13.2:=grid)(name~=x)(entryDN=o=grid)(hasSubordinates=TRUE)(cn=*))",
]
_REQUESTS = [
    (messages.encode_simple_bind("cn=a", "b", 2), []),
    (messages.encode_sasl_bind(), []),
    (
        fake_transport.encode_search("o=grid", FILTERS[0].decode(), attributes=["+", "@GlueCE", "name"], size_limit=1),
        [],
    ),
    (
        fake_transport.encode_search("o=grid", FILTERS[1].decode()),
        [controls.build_paging_control(b"", 2), fake_transport.make_sort_control("-cn:2.5.13.3")],
    ),
    (fake_transport.encode_search("", scope=0, types_only=True), []),
    (fake_transport.encode_search(), [controls.build_sync_request_control(3)]),
    (fake_transport.encode_compare("o=grid", "o", "grid"), []),
    (fake_transport.encode_cancel(1), []),
    (fake_transport.encode_abandon(1), []),
    (messages.encode_add_request("o=grid", {"objectClass": ["top"], "o": ["a", "b"]}), []),
    (
        messages.encode_entry(b"o=grid", messages.encode_attribute(b"cn", [b"a", b"b"])),
        [controls.build_sync_state_control(1, bytes(16), b"c")],
    ),
    (controls.encode_sync_id_set([bytes(16)], True), []),
]


class _ReraisingHandler(logging.Handler):
    """Raises the exception of an internal error, which the server would only log."""

    def emit(self, record):
        if record.exc_info:
            raise record.exc_info[1]


@cache
def _get_fake_node():
    return fake_transport.FakeLdapNode(LDIF + fake_transport.make_queues_ldif(30))


@cache
def _get_candidates():
    return finish(broker.candidates(_get_fake_node().context.directory.view()))


_get_schema = cache(load_schema)


def _get_schema_with_capacity():
    """Return a schema whose limit on auto-registered names is not reached."""
    if _get_schema().version > 3000:
        _get_schema.cache_clear()
    return _get_schema()


def fuzz_messages(data):
    """Send `data` to a server as requests, and to a client as responses."""
    client = fake_transport.FakeLdapClient(_get_fake_node())
    logger = logging.getLogger("infosys")
    handler = _ReraisingHandler()
    logger.addHandler(handler)
    try:
        client.write(data[: len(data) // 2], data[len(data) // 2 :])
        for reply in client.read():
            assert reply.tag in (messages.SEARCH_ENTRY, messages.INTERMEDIATE) or reply.result.code != ResultCode.OTHER
    finally:
        logger.removeHandler(handler)
        client.disconnect()
    with suppress(ber.BerError, UserError):
        for _, tag, content, encoded_controls in ClientCodec().decode_responses(data):
            if tag == messages.INTERMEDIATE:
                controls.SyncInfo.decode(content)
            else:
                controls.decode_sync_state(encoded_controls)
                EntryParser(_get_schema_with_capacity()).parse_ldap_entry(*messages.split_entry(content))


def fuzz_dn(data):
    """The canonical DN parses to itself, and both forms have a comma for each RDN."""
    normalizer = _get_fake_node().context.directory.schema.dn_normalizer
    try:
        canonical, normalized = normalizer.parse_uncached(data)
    except UserError:
        return
    assert len(canonical) > dn.MAX_DN_BYTES or normalizer.parse_uncached(canonical) == (canonical, normalized)
    assert (
        normalizer.parse_uncached(b" " + data[: dn.MAX_DN_BYTES - 1]) == (canonical, normalized)
        or len(data) == dn.MAX_DN_BYTES
    )
    assert normalized.count(b",") == len(dn.parse_rdns(data)) == canonical.count(b",") + bool(canonical)


def fuzz_filter(data):
    """Every filter that parses can be evaluated, and the indexes agree with a test of each entry."""
    view = _get_fake_node().context.directory.view()
    try:
        condition = view.compiler.compile(encode_filter(data.decode(errors="surrogateescape")))
    except UserError:
        return
    assert list(finish(view.search(b"", 2, condition)).entries) == list(filter(condition.matches, view.find_entries()))


def fuzz_ldif(data):
    """Every parsed entry can be served, and parses to the same entry after it has been formatted."""
    schema = _get_schema_with_capacity()
    directory = Directory(schema)
    parser = EntryParser(schema)
    entries = list(filter(None, parser.parse_ldif(data)))
    assert all(str(diagnostic).isprintable() for diagnostic in parser.diagnostics.listed)
    layer = Layer("fuzz")
    directory.tree.update(layer, 0, entries)
    directory.view().get_projection(messages.encode_attribute_list("*+")).encode_all(directory.view().find_entries())
    directory.tree.remove_layer(layer, 0)
    assert directory.view().find_entries() == []
    for entry in entries:
        lines = [
            ldif.format_line(attribute_type.canonical_name, value, 76)
            for attribute_type, values in entry.decode_attributes().items()
            for value in values
        ]
        *_, reparsed_entry = EntryParser(schema).parse_ldif(ldif.format_line(b"dn", entry.raw_dn) + b"".join(lines))
        assert reparsed_entry.encoded == entry.encoded


def fuzz_schema(data):
    """The definitions in the subschema parse to the same definitions."""

    def list_definitions(text):
        parser = SchemaParser(Schema())
        parser.parse(_PRELUDE, "prelude")
        parser.parse(text, "fuzz")
        attributes = [f"attributetype {item.definition}" for item in parser.schema.attributes]
        return [*attributes, *(f"objectclass {item.definition}" for item in parser.schema.classes)]

    try:
        definitions = list_definitions(data.decode(errors="replace"))
    except UserError:
        return
    assert list_definitions("\n".join(definitions)) == definitions


def fuzz_jdl(data):
    with suppress(UserError):
        broker.match(data, _get_candidates(), broker.Options(vo="ops", explain=True))


class Target(NamedTuple):
    check_input: Callable[[bytes], None]
    seeds: list[bytes]


TARGETS = {
    "messages": Target(fuzz_messages, [framing.encode_message(1, *request) for request in _REQUESTS]),
    "dn": Target(
        fuzz_dn, [b'cn=a\\,b+SN = "c;d" ; 2.5.4.10=\\C3\\A9 x\\ ,o=grid', b"GlueCEStateFreeCPUs=7,dc=b, o=Grid"]
    ),
    "filter": Target(fuzz_filter, FILTERS),
    "ldif": Target(fuzz_ldif, [LDIF]),
    "schema": Target(fuzz_schema, [SCHEMA]),
    "jdl": Target(
        fuzz_jdl,
        [
            b'[Executable = "a\\n"; /* c */ CpuNumber = 2; Rank = -other.GlueCEStateFreeCPUs * 1.5e1 % 3 << 1;\n'
            b'Requirements = RegExp("^ce.*", other.GlueCEUniqueID) && !Member("x", {"y", 1}) ? a[0].b isnt error :'
            b' size(substr(strcat("a", 1), int("2"))) >= floor(real(1) / 2);]',
            b'Type = "Collection"; # c\nNodes = {[Executable = "a"; ShortDeadlineJob = true], [JobType = "Parametric";'
            b' Parameters = 3; DataRequirements = {[InputData = {"lfn:/a"}; DataCatalogType = "DLI"]}]};',
        ],
    ),
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        raise SystemExit(f"usage: python -m tests.fuzz {{{','.join(TARGETS)}}} [libFuzzer options]")
    check_input, seeds = TARGETS[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{sys.argv[1]}-"))
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    defaults = ["-max_total_time=300", "-max_len=2048", "-timeout=20", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], *defaults, *sys.argv[2:], str(corpus)], check_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
