"""Reads LDIF (RFC 2849), including the deviations that real providers print, and writes it."""

import binascii
import re
from collections.abc import Iterable, Iterator, Mapping

_BOM = b"\xef\xbb\xbf"
_RECORD_START = re.compile(rb"\n(?=[dD][nN][ \t]*:)")
_BLANK_LINES = re.compile(rb"\n(?:[ \t]*\n)+")
# After a blank line: a `dn:` line that is indented or commented out, has a wrong separator, or has a typing error.
_MALFORMED_DN_LINE = re.compile(
    rb"\n[ \t]*\n(?:#.*\n)*?(?=[# \t]*+dn[ \t]*+:|dn[ =;]|(?:nd|d[abd-z]?):.*=.*,)", re.IGNORECASE
)
_LINE_FOLD = re.compile(rb"\n[ \t]")
_CRLF = re.compile(rb"(?<!\r)\r++\n")  # a file that was converted twice has several CRs
_ATTRIBUTE_DESCRIPTION = re.compile(rb"[A-Za-z0-9][\w.;-]*")
_PRINTABLE_ASCII = bytes(range(32, 127))
# Input is split a chunk at a time, so that a large one is neither copied whole nor processed in one step.
_CHUNK_BYTES = 1 << 17


class LdifError(ValueError):
    """A line is not of the form `attribute: value`."""


class Base64Error(LdifError):
    """The value after `::` is not base64."""


class UrlValueError(LdifError):
    """The value is given as `:< URL`."""


def split_records(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the first line number and the text of each record in `text`, with LF line endings.

    As in BDII, a record extends from one `dn:` line to the next. Any text before the first one is a record too.
    """
    return split_record_stream([text])


def split_record_stream(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Like `split_records` for the concatenation of `chunks`, which are consumed as they are needed."""
    line_number = 1
    for block in _regroup_at_record_starts(chunks):
        if line_number == 1:
            block = block.removeprefix(_BOM)
        if not block:
            continue
        if b"\r" in block:
            block = _CRLF.sub(b"\n", block).replace(b"\r", b"\n")
        if not block.isascii():
            block = block.replace(b"\n" + _BOM, b"\n")  # where files were concatenated
        for record in _RECORD_START.split(block.removesuffix(b"\n")):
            yield line_number, record
            # `replace` uses memchr and is three times as fast as `count`, which took 4% of the time to load an entry.
            line_number += len(record) - len(record.replace(b"\n", b"")) + 1


def _regroup_at_record_starts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the concatenation of `chunks` as blocks of whole records, each of about _CHUNK_BYTES or one record."""
    unfinished: list[bytes] = []
    for chunk in chunks:
        start = 0
        search_offset = 0 if unfinished else _CHUNK_BYTES
        while boundary := _RECORD_START.search(chunk, search_offset):
            yield b"".join([*unfinished, chunk[start : boundary.end()]])
            unfinished = []
            start = boundary.end()
            search_offset = start + _CHUNK_BYTES
        unfinished.append(chunk[start:])
    yield b"".join(unfinished)


def split_at_malformed_dn(record: bytes) -> tuple[bytes, bytes]:
    """Split `record` where a second record starts whose `dn:` line is malformed or missing.

    The second part is empty if there is none.
    """
    malformed_dn = _MALFORMED_DN_LINE.search(record)
    end = malformed_dn.end() if malformed_dn else len(record)
    block_ends = [blank_lines.end() for blank_lines in _BLANK_LINES.finditer(record, 0, end)]
    if not block_ends:
        return record[:end], record[end:]
    # Providers do print blank lines inside an entry. A block between them is another entry only if it has an object
    # class, and repeats a class or the naming attribute of an earlier block.
    dn_line_start, _, _ = record.partition(b"=")
    naming_prefix = dn_line_start.partition(b":")[2].strip().lower() + b":"
    earlier_markers: set[bytes] = set()
    block_start = 0
    for block_end in [*block_ends, end]:
        lines = unfold_lines(record[block_start:block_end].lower())
        class_lines = {line for line in lines if line.startswith(b"objectclass:")}
        markers = class_lines | {naming_prefix for line in lines if line.startswith(naming_prefix)}
        if class_lines and len(lines) > 1 and not markers.isdisjoint(earlier_markers):
            return record[:block_start], record[block_start:]
        earlier_markers |= markers
        block_start = block_end
    return record[:end], record[end:]


def unfold_lines(record: bytes) -> list[bytes]:
    """Return the lines of `record`, with each continuation line joined to the line before it."""
    return _LINE_FOLD.sub(b"", record.rstrip(b"\n")).split(b"\n")


def get_line_offsets(record: bytes) -> list[int]:
    """Return, for each unfolded line of `record`, the number of physical lines that precede it."""
    physical_lines = enumerate(record.split(b"\n"))
    return [offset for offset, line in physical_lines if offset == 0 or not line.startswith((b" ", b"\t"))]


def parse_line(line: bytes) -> tuple[bytes, bytes] | None:
    """Return the attribute name and value of the unfolded `line`, or None if it is blank or a comment.

    Raises LdifError.
    """
    name, colon, value = line.partition(b":")
    name = name.strip()
    if name.startswith(b"#") or not (name or colon):
        return None
    if not colon or not _ATTRIBUTE_DESCRIPTION.fullmatch(name):
        raise LdifError("this line is not of the form 'attribute: value'")
    if value.startswith(b":"):
        try:
            return name, binascii.a2b_base64(b"".join(value[1:].split()), strict_mode=True)
        except binascii.Error:
            raise Base64Error("the value after '::' is not base64") from None
    if value.startswith(b"<"):
        raise UrlValueError("a value given as ':< URL' is never fetched")
    return name, value.strip()


def format_line(name: bytes, value: bytes, width: int = 0) -> bytes:
    """Return the line for one `value` of the attribute `name`, with its LF. It is folded at a non-zero `width`."""
    if value.translate(None, _PRINTABLE_ASCII) or value.startswith((b" ", b":", b"<")) or value.endswith(b" "):
        line = b"%b:: %b" % (name, binascii.b2a_base64(value, newline=False))
    elif value:
        line = b"%b: %b" % (name, value)
    else:
        line = name + b":"
    if 0 < width < len(line):
        continuations = [line[offset : offset + width - 1] for offset in range(width, len(line), width - 1)]
        line = b"\n ".join([line[:width], *continuations])
    return line + b"\n"


def format_record(dn: str, attributes: Mapping[str, object] | Iterable[tuple[str, object]]) -> bytes:
    """Return the record with `dn` and `attributes`, followed by a blank line.

    A list gives a line for each distinct member. A boolean is written as TRUE or FALSE. None and "" give no line.
    """
    lines = [_format_value("dn", dn)]
    for name, value in attributes.items() if isinstance(attributes, Mapping) else attributes:
        members = dict.fromkeys(value) if isinstance(value, list) else (value,)
        for member in members:
            if member is not None and member != "":
                lines.append(_format_value(name, member))
    lines.append(b"\n")
    return b"".join(lines)


def _format_value(name: str, value: object) -> bytes:
    text = str(value).upper() if isinstance(value, bool) else str(value)
    # A file name that is not UTF-8 contains surrogates.
    return format_line(name.encode(), text.encode(errors="replace"))
