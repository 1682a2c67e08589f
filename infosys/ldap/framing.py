"""The envelope around each operation (RFC 4511, section 4.1.1): its message ID and its controls."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from infosys.cache import BoundedCache
from infosys.ldap import ber
from infosys.ldap.ber import BOOLEAN, INTEGER, OCTET_STRING, SEQUENCE, BerError

CONTROLS = 0xA0
UNSOLICITED_MESSAGE_ID = 0
_MAX_MESSAGE_ID_OCTETS = 8


class Control(NamedTuple):
    oid: bytes
    value: bytes | None = None
    critical: bool = False

    def encode(self) -> bytes:
        criticality = ber.encode_boolean(True) if self.critical else b""
        value = b"" if self.value is None else ber.encode_string(self.value)
        return ber.encode_sequence(ber.encode_string(self.oid), criticality, value)


class Message(NamedTuple):
    message_id: int
    tag: int  # of the operation
    content: bytes  # of the operation
    controls: bytes  # encoded: see decode_controls


class MessageFramer:
    """Splits a byte stream into messages of at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._chunks: list[bytes] = []
        self._missing_bytes = 0

    @property
    def is_idle(self) -> bool:
        """Whether no partial message is buffered."""
        return not self._chunks

    def feed(self, data: bytes) -> Iterator[Message]:
        """Yield each message that `data` completes, and buffer the remainder. Raises BerError for invalid input."""
        if self._chunks:
            self._chunks.append(data)
            self._missing_bytes -= len(data)
            if self._missing_bytes > 0:
                return
            data = b"".join(self._chunks)
            self._chunks = []
        offset = 0
        size = len(data)
        while offset < size:
            if data[offset] != SEQUENCE:
                raise BerError(f"this is not LDAP: a message starts with byte {data[offset]:#04x}, not 0x30")
            try:
                start, end = ber.get_content_range(data, offset)
            except IndexError:
                start = end = size + 1  # the header is incomplete, so wait for at least one more byte
            # Check the declared length against max_bytes before buffering the body.
            if end - start > self._max_bytes:
                raise BerError(f"a message of {end - start} bytes is over the limit of {self._max_bytes}")
            if end > size:
                self._chunks = [data[offset:]]
                self._missing_bytes = end - size
                return
            try:
                id_start, id_end = ber.get_content_range(data, start)
                content_start, content_end = ber.get_content_range(data, id_end)
            except IndexError:
                raise BerError("truncated message: expected a message ID and an operation") from None
            if data[start] != INTEGER or content_end > end or not 0 < id_end - id_start <= _MAX_MESSAGE_ID_OCTETS:
                raise BerError("malformed message: expected a message ID and an operation")
            message_id = int.from_bytes(data[id_start:id_end], signed=True)
            yield Message(message_id, data[id_end], data[content_start:content_end], data[content_end:end])
            offset = end


def encode_controls(controls: Sequence[Control]) -> bytes:
    """Return the bytes that follow an operation that has `controls`."""
    return ber.encode_sequence(*(control.encode() for control in controls), tag=CONTROLS)


def decode_controls(encoded: bytes) -> list[Control]:
    """Return the controls in `encoded`, the bytes that follow an operation."""
    controls = []
    control_list = dict(ber.decode_elements(encoded)).get(CONTROLS, b"")
    for _, content in ber.decode_elements(control_list):
        (oid,) = ber.decode_fields(content, OCTET_STRING)
        optional_fields = dict(ber.decode_elements(content)[1:])
        critical = ber.decode_boolean(optional_fields.get(BOOLEAN, b""))
        controls.append(Control(oid, optional_fields.get(OCTET_STRING), critical))
    return controls


def _encode_envelope(id_octet_count: int, operation_size: int) -> bytes:
    """Return the bytes of a message that precede the content octets of its ID."""
    id_header = ber.encode_header(INTEGER, id_octet_count)
    return ber.encode_header(SEQUENCE, len(id_header) + id_octet_count + operation_size) + id_header


# Indexed by the octets in the message ID, then by the size of the operation. See encode_messages.
_ENVELOPES = [BoundedCache(partial(_encode_envelope, id_octet_count), 8192) for id_octet_count in range(5)]


def count_id_octets(message_id: int) -> int:
    """Return the number of content octets of `message_id`."""
    return message_id.bit_length() // 8 + 1


def encode_message(message_id: int, operation: bytes, controls: Sequence[Control] = ()) -> bytes:
    """Return the message with `message_id`, which is at most messages.MAX_INT, `operation` and `controls`."""
    if controls:
        operation += encode_controls(controls)
    id_octet_count = count_id_octets(message_id)
    return _ENVELOPES[id_octet_count][len(operation)] + message_id.to_bytes(id_octet_count) + operation


def encode_messages(message_id: int, operations: Sequence[bytes]) -> bytes:
    """Return a message with `message_id` for each of `operations`.

    With cached envelopes no Python code runs per operation, which is three times as fast as `encode_message` for each.
    """
    if len(operations) == 2:  # one entry and its result; setting up the general case would take twice as long
        return encode_message(message_id, operations[0]) + encode_message(message_id, operations[1])
    return b"".join(_list_message_parts(message_id, operations))


def _list_message_parts(message_id: int, operations: Sequence[bytes]) -> list[bytes]:
    """Return three items for each of `operations`: its envelope, the octets of `message_id`, and the operation."""
    id_octet_count = count_id_octets(message_id)
    parts = [message_id.to_bytes(id_octet_count)] * (3 * len(operations))
    parts[::3] = map(_ENVELOPES[id_octet_count].__getitem__, map(len, operations))
    parts[2::3] = operations
    return parts


class MessageBatch:
    """Messages for `operations`, which can be encoded again with any ID that has as many octets as `message_id`."""

    __slots__ = ("_message_id", "_parts")

    def __init__(self, message_id: int, operations: Sequence[bytes]) -> None:
        self._message_id = message_id
        self._parts = [*_list_message_parts(message_id, operations), b""]  # the last item is for the final message

    def encode(self, message_id: int, final_operation: bytes) -> bytes:
        """Return the messages with `message_id`, followed by one for `final_operation` unless that is empty."""
        parts = self._parts
        if message_id != self._message_id:
            self._message_id = message_id
            parts[1::3] = [message_id.to_bytes(count_id_octets(message_id))] * (len(parts) // 3)
        parts[-1] = encode_message(message_id, final_operation) if final_operation else b""
        return b"".join(parts)
