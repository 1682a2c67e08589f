"""Attempts to learn hidden data through a series of requests, on a fake clock."""

from infosys.config.settings import AccessRuleSettings, Settings
from infosys.directory.caller import LOCAL, Caller
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer, Visibility
from infosys.ldap import ber, controls, framing, messages
from infosys.ldap.result import ResultCode
from infosys.server.ldap.session import CREDENTIAL_RECHECK_SECONDS
from tests.access.rule_builders import build_rule
from tests.ldap.fake_transport import FakeLdapClient, FakeLdapNode, encode_search, make_queues_ldif
from tests.support.ldif import build_record

REFRESH_ONLY = controls.build_sync_request_control(controls.REFRESH_ONLY)


def test_result_code_of_a_costly_filter_does_not_depend_on_hidden_values():
    secrets = "".join(build_record(f"cn={number},o=grid", description=f"secret{number}") for number in range(30))
    fake_node = FakeLdapNode(make_queues_ldif(30) + secrets.encode())
    rules = [build_rule(attributes=("description",)), build_rule("* read")]
    fake_node.context.directory.set_access_rules(rules, ())

    def get_result_code(guess):
        request = encode_search("o=grid", f"(|(description=*{guess}{'*z' * 5000}*)(description=*y*))")
        return FakeLdapClient(fake_node).get_result_code(request, REFRESH_ONLY)

    assert get_result_code("secre") == get_result_code("wrong")


def test_old_cookie_does_not_reveal_a_removed_private_source():
    fake_node = FakeLdapNode(make_queues_ldif(1))
    directory = fake_node.context.directory
    directory.set_access_rules([], ())
    layer = Layer("private", visibility=Visibility.AUTHENTICATED)
    entries = EntryParser(directory.schema).parse_ldif(build_record("cn=secret,o=grid").encode())
    directory.tree.update(layer, fake_node.clock.seconds(), entries)
    sync_done = FakeLdapClient(fake_node).get_final_reply(encode_search(), REFRESH_ONLY).controls[controls.SYNC_DONE]
    (sync_done_fields,) = ber.decode_fields(sync_done, ber.SEQUENCE)
    (cookie,) = ber.decode_fields(sync_done_fields, ber.OCTET_STRING)
    directory.tree.remove_layer(layer, fake_node.clock.seconds())
    value = ber.encode_sequence(ber.encode_integer(controls.REFRESH_ONLY, ber.ENUMERATED), ber.encode_string(cookie))
    replies, _ = FakeLdapClient(fake_node).send_request(encode_search(), framing.Control(controls.SYNC_REQUEST, value))
    assert messages.INTERMEDIATE not in {reply.tag for reply in replies}


def test_new_rules_apply_to_open_connections_and_their_paged_searches():
    fake_node = FakeLdapNode(make_queues_ldif(5))
    client = FakeLdapClient(fake_node)
    cookie = client.get_final_reply(encode_search(), controls.build_paging_control(b"", 2)).paging_cookie
    fake_node.node.apply_settings(Settings(hostname="localhost", access=(AccessRuleSettings(by=()),)))
    assert client.get_entries(encode_search(), controls.build_paging_control(cookie, 2)) == []
    assert client.get_result_code(encode_search()) == ResultCode.NO_SUCH_OBJECT


def test_connection_is_closed_when_its_credential_becomes_invalid():
    fake_node = FakeLdapNode(make_queues_ldif(1), idle_seconds=3600)
    fake_node.context.identify_caller = lambda transport: Caller("/CN=Alice", local=True)
    client = FakeLdapClient(fake_node)
    assert client.get_result_code(messages.encode_sasl_bind()) == ResultCode.SUCCESS
    fake_node.advance_clock(2 * CREDENTIAL_RECHECK_SECONDS)
    assert not client.closed
    fake_node.context.identify_caller = lambda transport: LOCAL
    fake_node.advance_clock(CREDENTIAL_RECHECK_SECONDS + 2)
    assert client.closed
