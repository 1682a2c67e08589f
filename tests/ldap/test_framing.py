"""The encodings that a session accepts and rejects, on a fake transport."""

import random

import pytest

from infosys.ldap import ber, messages
from infosys.ldap.filter_parser import AND, MAX_DEPTH, encode_filter
from infosys.ldap.framing import encode_message
from tests.ldap.fake_transport import FakeLdapClient, FakeLdapNode, encode_search, get_result_codes, make_queues_ldif

CONSTRUCTED_BIT = 0x20


def use_four_byte_lengths(data):
    """Encode `data` as Windows clients do."""
    elements = []
    for tag, content in ber.decode_elements(data):
        if tag & CONSTRUCTED_BIT:
            content = use_four_byte_lengths(content)
        elements.append(bytes((tag, 0x84)) + len(content).to_bytes(4) + content)
    return b"".join(elements)


def encode_search_with_fields(**encoded_fields):
    (content,) = ber.decode_fields(encode_search(), messages.SEARCH)
    names = ["base", "scope", "aliases", "size", "time", "types_only", "filter", "attributes"]
    fields = {name: ber.encode_tlv(*field) for name, field in zip(names, ber.decode_elements(content), strict=True)}
    return ber.encode_sequence(*(fields | encoded_fields).values(), tag=messages.SEARCH)


def encode_nested_search(depth):
    encoded_filter = encode_filter("(objectClass=*)")
    for _ in range(depth - 1):
        encoded_filter = ber.encode_tlv(AND, encoded_filter)
    return encode_search(filter_text=encoded_filter)


VALID_PACKETS = {
    "long lengths": use_four_byte_lengths(
        encode_message(1, encode_search(filter_text="(&(objectClass=*)(!(cn=a*b)))"))
    ),
    "padded integers": ber.encode_sequence(b"\x02\x04\0\0\0\x01", encode_search_with_fields(size=b"\x02\x02\0\0")),
    "TRUE as 01": encode_message(1, encode_search_with_fields(types_only=b"\x01\x01\x01")),
    "empty controls": encode_message(1, encode_search() + b"\xa0\0"),
    "unknown field": encode_message(1, encode_search_with_fields(unknown=b"\x85\x01x")),
    "deepest filter": encode_message(1, encode_nested_search(MAX_DEPTH)),
    "wide filter": encode_message(1, encode_search(filter_text=f"(|{'(cn=x)' * 5000}(objectClass=*))")),
    **{f"alias mode {n}": encode_message(1, encode_search_with_fields(aliases=b"\x0a\x01%c" % n)) for n in range(4)},
}
MALFORMED_PACKETS = {
    "indefinite length": b"\x30\x80\x02\x01\x01\x42\0\0\0",
    "TLS hello": b"\x16",
    "HTTP": b"G",
    "empty message": b"\x30\x00",
    "header of an oversized message": b"\x30\x83\x04\0\x01",
    "unknown operation": encode_message(1, b"\x7e\0"),
    "response": encode_message(1, messages.SUCCESS.encode(messages.SEARCH_DONE)),
    "truncated search": encode_message(1, encode_search_with_fields(attributes=b"")),
    "filter one level too deep": encode_message(1, encode_nested_search(MAX_DEPTH + 1)),
    "filter 5000 levels deep": encode_message(1, encode_nested_search(5000)),
    **{f"message ID {n}": ber.encode_sequence(ber.encode_integer(n), encode_search()) for n in (0, -1, 2**31)},
}


@pytest.mark.parametrize("name", VALID_PACKETS)
def test_valid_encoding_is_accepted(client, name):
    client.write(VALID_PACKETS[name])
    replies = client.read()
    assert len(replies) == 12
    assert get_result_codes(replies) == [(1, 0)]


@pytest.mark.parametrize("name", MALFORMED_PACKETS)
def test_malformed_request_closes_only_its_connection(small_node, client, name):
    other_client = FakeLdapClient(small_node)
    client.write(MALFORMED_PACKETS[name] + encode_message(9, encode_search()))
    (notice,) = client.read()
    assert (notice.message_id, notice.tag, notice.result.code) == (0, 0x78, 2)
    assert dict(ber.decode_elements(notice.content))[0x8A] == b"1.3.6.1.4.1.1466.20036"
    assert client.closed
    assert other_client.get_result_code(encode_search()) == 0


def test_invalid_alias_mode_is_protocol_error(client):
    entries, final_reply = client.send_request(encode_search_with_fields(aliases=b"\x0a\x01\x04"))
    assert (entries, final_reply.tag, final_reply.result.code) == ([], 0x65, 2)
    assert not client.closed


def test_largest_anonymous_request_of_slapd_is_accepted(client):
    def encode_packet(name_length):
        return encode_message(1, encode_search(attributes=["x" * name_length]))

    content_bytes = 262_143
    overhead_bytes = len(encode_packet(200_000)) - 200_000
    packet = encode_packet(5 + content_bytes - overhead_bytes)
    assert packet[:5] == b"\x30\x83" + content_bytes.to_bytes(3)
    client.write(packet)
    assert get_result_codes(client.read()) == [(1, 0)]


@pytest.mark.parametrize("message_id", [1, 127, 128, 255, 256, 32767, 32768, 2**23, 2**31 - 1])
def test_message_id_is_echoed(client, message_id):
    client.write(encode_message(message_id, encode_search()))
    assert {reply.message_id for reply in client.read()} == {message_id}


@pytest.mark.parametrize("max_packet_bytes", [1, 7, 300, 10**6])
def test_requests_may_be_split_at_any_byte(client, max_packet_bytes):
    search = encode_search("GlueCEUniqueID=q3,o=grid")
    data = b"".join(use_four_byte_lengths(encode_message(message_id, search)) for message_id in range(1, 101))
    rng = random.Random(max_packet_bytes)
    while data:
        packet_bytes = rng.randint(1, max_packet_bytes)
        client.write(data[:packet_bytes])
        data = data[packet_bytes:]
    assert get_result_codes(client.read()) == [(message_id, 0) for message_id in range(1, 101)]


def test_request_is_rejected_by_its_declared_size():
    client = FakeLdapClient(FakeLdapNode(make_queues_ldif(1), request_bytes=1000))
    assert client.get_result_code(encode_search(filter_text=f"(cn={'x' * 900})")) == 0
    client.write(ber.encode_header(ber.SEQUENCE, 1001))
    assert client.closed


def test_haproxy_check_gets_shortest_encoding(client):
    client.write(bytes.fromhex("300c020101600702010304008000"))
    assert client.transport.value() == bytes.fromhex("300c02010161070a010004000400")


def test_unbind_closes_without_response(client):
    client.send(messages.UNBIND_REQUEST)
    assert client.read() == []
    assert client.closed
