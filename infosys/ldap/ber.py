"""The subset of BER that LDAP uses: one-byte tags and definite lengths (RFC 4511, section 5.1).

Lengths are decoded in any form, because Windows pads them, and encoded in the shortest, because HAProxy requires it.
"""

from struct import Struct

BOOLEAN = 0x01
INTEGER = 0x02
OCTET_STRING = 0x04
ENUMERATED = 0x0A
SEQUENCE = 0x30
SET = 0x31

# A length octet below this is the length itself. Above it, the low bits count the length octets that follow.
LONG_FORM = 0x80
_MAX_LENGTH_OCTETS = 8
_pack_short_header = Struct("!BB").pack
_pack_one_octet_header = Struct("!BBB").pack
_pack_two_octet_header = Struct("!BBH").pack


class BerError(ValueError):
    """The bytes are not a valid encoding of the expected LDAP element."""


def encode_header(tag: int, length: int) -> bytes:
    """Return the identifier and length octets of an element with `tag` and `length` bytes of content."""
    if length < LONG_FORM:
        return _pack_short_header(tag, length)
    if length < 0x100:
        return _pack_one_octet_header(tag, 0x81, length)
    if length < 0x10000:
        return _pack_two_octet_header(tag, 0x82, length)
    octet_count = (length.bit_length() + 7) // 8
    return bytes((tag, LONG_FORM | octet_count)) + length.to_bytes(octet_count)


def encode_tlv(tag: int, content: bytes) -> bytes:
    """Return the element with `tag` and `content`."""
    length = len(content)
    if length < LONG_FORM:
        return _pack_short_header(tag, length) + content
    return encode_header(tag, length) + content


def encode_sequence(*elements: bytes, tag: int = SEQUENCE) -> bytes:
    """Return a constructed element with `tag` that contains the encoded `elements`."""
    return encode_tlv(tag, b"".join(elements))


def encode_string(value: bytes | str, tag: int = OCTET_STRING) -> bytes:
    """Return `value` as an element with `tag`. Text is encoded as UTF-8."""
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return encode_tlv(tag, value)


def encode_integer(value: int, tag: int = INTEGER) -> bytes:
    """Return `value` in two's complement as an element with `tag`."""
    return encode_tlv(tag, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def encode_boolean(value: bool, tag: int = BOOLEAN) -> bytes:
    """Return `value` as an element with `tag`."""
    return encode_tlv(tag, b"\xff" if value else b"\0")


def get_content_range(data: bytes | bytearray, offset: int = 0) -> tuple[int, int]:
    """Return the start and end offsets of the content of the element at `offset`. Either may be past the end of `data`.

    Raises IndexError if the header itself is truncated.
    """
    length_octet = data[offset + 1]
    if length_octet < LONG_FORM:
        return offset + 2, offset + 2 + length_octet
    if length_octet == 0x81:
        return offset + 3, offset + 3 + data[offset + 2]
    if length_octet == 0x82:
        return offset + 4, offset + 4 + (data[offset + 2] << 8 | data[offset + 3])
    octet_count = length_octet - LONG_FORM
    if not 0 < octet_count <= _MAX_LENGTH_OCTETS:
        raise BerError(f"unsupported BER length octet {length_octet:#04x} at offset {offset + 1}")
    start = offset + 2 + octet_count
    if start > len(data):
        raise IndexError(start)
    return start, start + int.from_bytes(data[offset + 2 : start])


def decode_elements(data: bytes) -> list[tuple[int, bytes]]:
    """Return the tag and the content of each of the consecutive elements in `data`."""
    elements = []
    offset = 0
    end_of_data = len(data)
    try:
        while offset < end_of_data:
            start, end = get_content_range(data, offset)
            elements.append((data[offset], data[start:end]))
            offset = end
    except IndexError:
        raise BerError(f"truncated element header at offset {offset}") from None
    if offset != end_of_data:
        raise BerError(f"truncated element: expected {offset} bytes, got {end_of_data}")
    return elements


def split_children(data: bytes, offset: int = 0, *, with_headers: bool = True) -> list[bytes]:
    """Return the children of the constructed element at `offset` of `data`: whole if `with_headers`, else contents."""
    children = []
    try:
        offset, end_of_parent = get_content_range(data, offset)
        while offset < end_of_parent:
            # The short form is decoded inline, because this loop runs for every attribute and value.
            length_octet = data[offset + 1]
            if length_octet < LONG_FORM:
                start = offset + 2
                end = start + length_octet
            else:
                start, end = get_content_range(data, offset)
            children.append(data[offset:end] if with_headers else data[start:end])
            offset = end
    except IndexError:
        raise BerError(f"truncated element header at offset {offset}") from None
    if offset != end_of_parent or end_of_parent > len(data):
        raise BerError(f"truncated element: expected {offset} bytes, got {min(end_of_parent, len(data))}")
    return children


def decode_fields(data: bytes, *tags: int) -> list[bytes]:
    """Return the contents of the leading elements of `data`, which must have `tags`. Later ones are ignored."""
    elements = decode_elements(data)[: len(tags)]
    actual_tags = bytes([tag for tag, _ in elements])
    if actual_tags != bytes(tags):
        raise BerError(f"expected fields with tags [{bytes(tags).hex(' ')}], got [{actual_tags.hex(' ')}]")
    return [content for _, content in elements]


def decode_integer(content: bytes) -> int:
    """Return the value of an INTEGER or ENUMERATED element with `content`."""
    if not content:
        raise BerError("integer has no content octets")
    return int.from_bytes(content, signed=True)


def decode_boolean(content: bytes) -> bool:
    """Return the value of a BOOLEAN element with `content`. Empty content, as for an absent field, is false."""
    return any(content)
