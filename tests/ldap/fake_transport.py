"""A node on a fake clock, a client that talks to it through a fake transport, and encoders of requests."""

import math
from typing import NamedTuple

from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport

from infosys.config.settings import NodeLimits, Settings
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.ldap import ber, controls, framing, messages
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.framing import MessageFramer
from infosys.ldap.messages import LdapResult, Scope, SearchRequest
from infosys.server.node import Node
from tests.support.ldif import build_record

START_TIME = 1_800_000_000
ORDERING_RULE_TAG = 0x80
REVERSE_ORDER_TAG = 0x81


class FakeLdapNode:
    """A node with one source, which publishes `ldif`, and with the settings `limits`."""

    def __init__(self, ldif=b"", **limits):
        self.clock = Clock()
        self.clock.advance(START_TIME)
        self.node = Node(self.clock, Settings(hostname="localhost", limits=NodeLimits(**limits)))
        self.context = self.node.context
        self._layer = Layer("test")
        self.publish_ldif(ldif)

    def publish_ldif(self, ldif):
        """Replace the entries of the source with those in `ldif`, which is text or bytes."""
        tree = self.context.directory.tree
        parsed_entries = EntryParser(tree.schema).parse_ldif(ldif.encode() if isinstance(ldif, str) else ldif)
        entries = {entry.normalized_dn: entry for entry in parsed_entries if entry}
        removed_dns = self._layer.entries.keys() - entries.keys()
        tree.update(self._layer, self.clock.seconds(), entries.values(), removed_dns)

    def advance_clock(self, seconds):
        self.clock.pump([1] * seconds)


class FakeTransport(StringTransport):
    """Pauses its producer when more than `window` bytes are unread, as a socket does."""

    def __init__(self, window):
        super().__init__()
        self.window = window

    def write(self, data):
        super().write(data)
        if self.producer and self.io.tell() > self.window:
            self.producer.pauseProducing()


class Reply(NamedTuple):
    message_id: int
    tag: int
    content: bytes
    encoded_controls: bytes

    @property
    def result(self):
        return LdapResult.decode(self.content)

    @property
    def controls(self):
        return {control.oid: control.value for control in framing.decode_controls(self.encoded_controls)}

    @property
    def paging_cookie(self):
        """The cookie of the paging control, or None if there is no such control."""
        value = self.controls.get(controls.PAGING)
        return None if value is None else controls.decode_paging(value)[1]

    @property
    def dn(self):
        dn, _ = messages.split_entry(self.content)
        return dn.decode()

    @property
    def attributes(self):
        _, encoded_attributes = messages.split_entry(self.content)
        attributes = map(messages.decode_attribute, encoded_attributes)
        return {name.decode(): [value.decode() for value in values] for name, values in attributes}


class FakeLdapClient:
    """A connection from `host` to `fake_node`, with a socket buffer of `window` bytes."""

    def __init__(self, fake_node, window=math.inf, host="127.0.0.1"):
        self.transport = FakeTransport(window)
        self._last_message_id = 0
        self.session = fake_node.node.ldap_service.create_session(host)
        self.session.makeConnection(self.transport)
        self._clock = fake_node.clock
        self._framer = MessageFramer(1 << 30)
        self._unsent_packets = []

    @property
    def closed(self):
        return self.transport.disconnecting

    def write(self, *packets):
        """Queue `packets`. They are delivered only while the server is reading."""
        self._unsent_packets += packets
        self._clock.advance(0)
        while self._unsent_packets and self.transport.producerState == "producing" and not self.closed:
            self.session.dataReceived(self._unsent_packets.pop(0))
            self._clock.advance(0)

    def send(self, operation, *request_controls):
        self._last_message_id += 1
        self.write(framing.encode_message(self._last_message_id, operation, request_controls))
        return self._last_message_id

    def read_once(self):
        """Return the replies that are in the socket buffer now."""
        data = self.transport.value()
        self.transport.clear()
        if self.transport.producer and len(data) > self.transport.window:
            self.transport.producer.resumeProducing()
        self.write()
        return [Reply(*message) for message in self._framer.feed(data)]

    def read(self):
        """Return all replies, reading until the server writes no more."""
        replies = []
        while self.transport.value():
            replies += self.read_once()
        return replies

    def send_request(self, operation, *request_controls):
        """Return the entries and the final reply."""
        self.send(operation, *request_controls)
        *entries, final_reply = self.read()
        return entries, final_reply

    def get_entries(self, operation, *request_controls):
        entries, _ = self.send_request(operation, *request_controls)
        return entries

    def get_final_reply(self, operation, *request_controls):
        _, final_reply = self.send_request(operation, *request_controls)
        return final_reply

    def get_result_code(self, operation, *request_controls):
        return self.get_final_reply(operation, *request_controls).result.code

    def disconnect(self):
        self.session.connectionLost()


def get_result_codes(replies):
    """Return the message ID and the result code of each of `replies` that is not an entry."""
    return [(reply.message_id, reply.result.code) for reply in replies if reply.tag != messages.SEARCH_ENTRY]


def encode_search(base="o=grid", filter_text="(objectClass=*)", attributes=(), scope=Scope.SUB, **options):
    """`filter_text` may also be an encoded filter."""
    encoded_filter = filter_text if isinstance(filter_text, bytes) else encode_filter(filter_text)
    attribute_list = messages.encode_attribute_list(attributes)
    return SearchRequest(base.encode(), scope, encoded_filter, attribute_list, **options).encode()


def encode_compare(dn, attribute, value):
    assertion = ber.encode_sequence(ber.encode_string(attribute), ber.encode_string(value))
    return ber.encode_sequence(ber.encode_string(dn), assertion, tag=messages.COMPARE)


def encode_abandon(message_id):
    return ber.encode_integer(message_id, messages.ABANDON)


def encode_cancel(message_id):
    request_name = ber.encode_string(messages.CANCEL, 0x80)
    request_value = ber.encode_string(ber.encode_sequence(ber.encode_integer(message_id)), 0x81)
    return ber.encode_sequence(request_name, request_value, tag=messages.EXTENDED)


def make_sort_control(*keys, critical=False):
    """Each of `keys` has the syntax of ldapsearch: [-]attribute[:rule]."""
    encoded_keys = []
    for key in keys:
        name, _, rule = key.removeprefix("-").partition(":")
        fields = [ber.encode_string(name)]
        if rule:
            fields.append(ber.encode_string(rule, ORDERING_RULE_TAG))
        if key.startswith("-"):
            fields.append(ber.encode_boolean(True, REVERSE_ORDER_TAG))
        encoded_keys.append(ber.encode_sequence(*fields))
    return framing.Control(b"1.2.840.113556.1.4.473", ber.encode_sequence(*encoded_keys), critical)


def make_queues_ldif(count, get_free_cpus=lambda index: index):
    """Return LDIF for o=grid and for `count` queues below it, which are named q0, q1 and so on."""
    queues = [
        build_record(f"GlueCEUniqueID=q{index},o=grid", "GlueCE", GlueCEStateFreeCPUs=get_free_cpus(index))
        for index in range(count)
    ]
    return "".join([build_record("o=grid", "organization"), *queues]).encode()
