"""Result codes, controls, the root DSE and operational attributes, on a fake transport."""

import pytest

from infosys.directory.filter_compiler import MAX_TERMS
from infosys.ldap import ber, controls, messages
from infosys.ldap.controls import build_paging_control
from infosys.ldap.filter_parser import AND, MAX_DEPTH, NOT, OR, SUBSTRINGS, encode_filter
from infosys.ldap.framing import Control
from infosys.ldap.messages import Scope, encode_extended_request, encode_sasl_bind, encode_simple_bind
from infosys.ldap.result import ResultCode
from tests.ldap.fake_transport import (
    FakeLdapClient,
    FakeLdapNode,
    encode_abandon,
    encode_cancel,
    encode_compare,
    encode_search,
    make_queues_ldif,
)
from tests.support.ldif import build_record

UNKNOWN_OID = b"1.3.6.1.4.1.32473.1"
QUEUE_DN = "GlueCEUniqueID=q3,o=grid"
MODIFY_REQUEST = ber.encode_sequence(ber.encode_string(QUEUE_DN), ber.encode_sequence(), tag=messages.MODIFY)
MODIFY_DN_REQUEST = ber.encode_sequence(
    ber.encode_string(QUEUE_DN), ber.encode_string("cn=a"), ber.encode_boolean(True), tag=messages.MODIFY_DN
)
CRITICAL_PAGING = build_paging_control(b"", 1)._replace(critical=True)


@pytest.mark.parametrize(
    ("operation", "expected_tag", "expected_code"),
    [
        (encode_simple_bind(version=1), 0x61, 2),
        (encode_simple_bind(version=2), 0x61, 0),
        (encode_simple_bind(version=3), 0x61, 0),
        (encode_simple_bind(version=4), 0x61, 2),
        (encode_simple_bind("o=grid"), 0x61, 53),
        (encode_simple_bind("", "secret"), 0x61, 49),
        (encode_simple_bind("o=grid", "secret"), 0x61, 49),
        (encode_simple_bind("nonsense", "secret"), 0x61, 34),
        (encode_sasl_bind("GSI-GSSAPI"), 0x61, 7),
        (encode_sasl_bind(""), 0x61, 7),
        (encode_sasl_bind("EXTERNAL"), 0x61, 48),
        (messages.encode_add_request("cn=a,o=grid", {"objectClass": ["top"]}), 0x69, 53),
        (MODIFY_REQUEST, 0x67, 53),
        (ber.encode_string(QUEUE_DN, messages.DELETE), 0x6B, 53),
        (MODIFY_DN_REQUEST, 0x6D, 53),
        (encode_compare(QUEUE_DN, "glueceuniqueid", "Q3"), 0x6F, 6),
        (encode_compare(QUEUE_DN, "objectClass", "GlueTop"), 0x6F, 6),
        (encode_compare("o=grid", "name", "GRID"), 0x6F, 6),
        (encode_compare("cn=Subschema", "objectClass", "subschema"), 0x6F, 6),
        (encode_compare(QUEUE_DN, "GlueCEStateFreeCPUs", "4"), 0x6F, 5),
        (encode_compare(QUEUE_DN, "GlueCEName", "a"), 0x6F, 16),
        (encode_compare(QUEUE_DN, "nosuch", "a"), 0x6F, 17),
        (encode_compare(QUEUE_DN, "GLUE2UserDomainLevel", "1"), 0x6F, 18),
        (encode_compare(QUEUE_DN, "GlueCEStateFreeCPUs", "03"), 0x6F, 21),
        (encode_compare("cn=a,o=grid", "cn", "a"), 0x6F, 32),
        (encode_extended_request(UNKNOWN_OID), 0x78, 2),
        (encode_extended_request(messages.START_TLS), 0x78, 2),
        (encode_extended_request(messages.CANCEL), 0x78, 2),
        (encode_cancel(77), 0x78, 119),
        (encode_search(scope=4), 0x65, 2),
        (encode_search(size_limit=-1), 0x65, 2),
        (encode_search("o=grid,"), 0x65, 34),
        (encode_search("cn=*,o=grid"), 0x65, 32),
        *((encode_search(base, scope=scope), 0x65, 32) for base in ("", "cn=Subschema") for scope in (1, 2)),
        (encode_search(filter_text=f"(|{'(cn=x)' * 20_001})"), 0x65, 11),
    ],
    ids=lambda value: f"{value[2:40]}" if isinstance(value, bytes) else None,
)
def test_result_codes(client, operation, expected_tag, expected_code):
    entries, final_reply = client.send_request(operation)
    assert entries == []
    assert (final_reply.message_id, final_reply.tag, final_reply.result.code) == (1, expected_tag, expected_code)
    assert not client.closed


def test_who_am_i_returns_empty_identity_for_anonymous_caller(client):
    reply = client.get_final_reply(encode_extended_request(messages.WHO_AM_I))
    assert reply.result.code == 0
    assert ber.decode_elements(reply.content)[3:] == [(0x8B, b"")]


def test_version_2_has_search_but_no_extensions(client):
    client.send_request(encode_simple_bind(version=2))
    assert client.get_result_code(encode_search()) == 0
    assert client.get_result_code(encode_extended_request(messages.WHO_AM_I)) == 2
    assert client.get_result_code(encode_search(), build_paging_control(b"", 5)) == 2
    assert client.closed


def test_abandon_of_unknown_message_id_is_ignored(client):
    client.send(encode_abandon(77), Control(controls.MANAGE_DSA_IT))
    assert client.read() == []
    assert not client.closed


@pytest.mark.parametrize(
    ("operation", "request_controls", "expected_code"),
    [
        (encode_search(), [Control(UNKNOWN_OID, b"\xff")], 0),
        (encode_search(), [Control(UNKNOWN_OID, critical=True)], 12),
        (encode_simple_bind(), [Control(UNKNOWN_OID)], 0),
        (encode_simple_bind(), [Control(UNKNOWN_OID, critical=True)], 12),
        (encode_search(), [Control(controls.MANAGE_DSA_IT, critical=True)], 0),
        (encode_compare("o=grid", "o", "grid"), [Control(controls.MANAGE_DSA_IT)], 6),
        (encode_compare("o=grid", "o", "grid"), [CRITICAL_PAGING], 12),
        (encode_search("", scope=Scope.BASE), [CRITICAL_PAGING], 0),
        (encode_search(), [build_paging_control(b"", 1)] * 2, 2),
        (encode_search(), [Control(controls.PAGING)], 2),
        (encode_search(), [build_paging_control(b"garbled", 1)], 2),
        (encode_search(), [build_paging_control(b"", -1)], 2),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_result_codes_with_controls(client, operation, request_controls, expected_code):
    assert client.get_result_code(operation, *request_controls) == expected_code
    assert not client.closed


def encode_substrings_filter(*substrings):
    return ber.encode_sequence(ber.encode_string("o"), ber.encode_sequence(*substrings), tag=SUBSTRINGS)


@pytest.mark.parametrize(
    "undefined_filter",
    [
        b"\xaa\x00",
        b"\xa7" + encode_filter("(GlueCEStateFreeCPUs<=5)")[1:],
        encode_substrings_filter(),
        encode_substrings_filter(ber.encode_string("d", 0x82), ber.encode_string("g", 0x80)),
    ],
)
def test_undefined_filter_and_its_negation_match_nothing(client, undefined_filter):
    for encoded_filter in undefined_filter, ber.encode_tlv(NOT, undefined_filter):
        entries, final_reply = client.send_request(encode_search(filter_text=encoded_filter))
        assert (entries, final_reply.result.code) == ([], 0)


def test_filter_term_count_is_limited(client):
    term = encode_filter("(o=*)")
    assert client.get_result_code(encode_search(filter_text=ber.encode_tlv(OR, term * MAX_TERMS))) == 0
    assert client.get_result_code(encode_search(filter_text=ber.encode_tlv(OR, term * (MAX_TERMS + 1)))) == 11


def test_filter_depth_is_limited(client):
    encoded_filter = encode_filter("(o=*)")
    for _ in range(MAX_DEPTH - 1):
        encoded_filter = ber.encode_tlv(AND, encoded_filter)
    assert len(client.get_entries(encode_search(filter_text=encoded_filter, scope=Scope.BASE))) == 1
    client.send(encode_search(filter_text=ber.encode_tlv(AND, encoded_filter)))
    assert client.closed


@pytest.mark.parametrize(
    ("base", "expected_dn"), [("cn=a,cn=b,glueceuniqueid=Q3,O=GRID", QUEUE_DN), ("cn=a,o=else", "")]
)
def test_matched_dn_of_missing_base_is_nearest_ancestor(client, base, expected_dn):
    result = client.get_final_reply(encode_search(base)).result
    assert (result.code, result.matched_dn) == (32, expected_dn.encode())


@pytest.mark.parametrize(
    ("size_limit", "expected_count", "expected_code"), [(1, 1, 4), (10, 10, 4), (11, 11, 0), (12, 11, 0)]
)
def test_size_limit(client, size_limit, expected_count, expected_code):
    entries, final_reply = client.send_request(encode_search(size_limit=size_limit))
    assert (len(entries), final_reply.result.code) == (expected_count, expected_code)


@pytest.mark.parametrize("filter_text", ["(description=*Σ)", "(description=οδοσ)"])
def test_final_sigma_matches_sigma(filter_text):
    client = FakeLdapClient(FakeLdapNode(build_record("cn=x,o=grid", description="ΟΔΟΣ")))
    assert len(client.get_entries(encode_search("cn=x,o=grid", filter_text))) == 1


@pytest.mark.parametrize("base", ["o=grid\n", "cn=x,\to=grid", "cn=x,\n o=grid"])
def test_tabs_and_newlines_around_rdns_are_ignored(base):
    client = FakeLdapClient(FakeLdapNode(build_record("cn=x,o=grid")))
    assert client.get_result_code(encode_search(base)) == ResultCode.SUCCESS


def test_root_dse(client):
    def search_root_dse(*names, filter_text="(objectClass=*)"):
        entries = client.get_entries(encode_search("", filter_text, names, Scope.BASE))
        return [(entry.dn, entry.attributes) for entry in entries]

    assert search_root_dse() == [("", {"objectClass": ["top"]})]
    assert search_root_dse(filter_text="(objectClass=GlueCE)") == []
    assert search_root_dse("supportedLdapVersion", "altServer") == [("", {"supportedLDAPVersion": ["3"]})]
    ((_, attributes),) = search_root_dse("+")
    assert attributes["namingContexts"] == ["o=grid", "o=infosys"]
    assert attributes["subschemaSubentry"] == ["cn=Subschema"]
    assert messages.START_TLS.decode() not in attributes["supportedExtension"]


def test_subschema_lists_auto_registered_names():
    fake_node = FakeLdapNode(make_queues_ldif(1))
    client = FakeLdapClient(fake_node)

    def search_subschema(*names):
        (entry,) = client.get_entries(encode_search("cn=subschema", "(objectClass=subschema)", names, Scope.BASE))
        return entry.attributes

    assert list(search_subschema()) == ["objectClass", "cn"]
    assert "'novelty'" not in str(search_subschema("+"))
    fake_node.publish_ldif("dn: o=grid\nobjectClass: novelClass\nnovelty: yes\n")
    attributes = search_subschema("attributeTypes", "objectClasses")
    assert "'novelty'" in attributes["attributeTypes"][-1]
    assert "'novelClass'" in attributes["objectClasses"][-1]


def test_timestamps_change_only_with_their_entry():
    fake_node = FakeLdapNode(make_queues_ldif(2))
    client = FakeLdapClient(fake_node)
    before = [entry.attributes for entry in client.get_entries(encode_search(attributes=["+"]))]
    fake_node.advance_clock(5)
    fake_node.publish_ldif(make_queues_ldif(2, lambda index: 0))
    after = [entry.attributes for entry in client.get_entries(encode_search(attributes=["+"]))]
    assert len(before[0]) == 10
    assert after[:2] == before[:2]
    assert {name for name in after[2] if after[2][name] != before[2][name]} == {"entryCSN", "modifyTimestamp"}
    (changed_entry,) = client.get_entries(
        encode_search(filter_text=f"(modifyTimestamp>={after[2]['modifyTimestamp'][0]})")
    )
    assert changed_entry.dn == "GlueCEUniqueID=q1,o=grid"
