"""Reads and writes the files of the state directory.

A file is the line `infosys-state <format version> <CRC-32 of the rest>` followed by one MessagePack value. It is
written under a temporary name, synced and renamed, so after a crash it is either the old or the new version.
"""

import logging
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

import msgspec
from msgspec import msgpack

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STATE_SUFFIX = ".state"
TEMPORARY_SUFFIX = ".draft"
_ITEMS_PER_CHUNK = 1000
# MessagePack's map and array types with a 32-bit length.
_MAP_32 = 0xDF
_ARRAY_32 = 0xDD
_HEADER = re.compile(rb"infosys-state (?P<version>\d{1,9}) (?P<checksum>\d{1,10})\n")


def read_state_file[T](path: Path, value_type: type[T]) -> T | None:
    """Return the value in `path` as `value_type`. Returns None if the file is missing, or unusable, which is logged."""
    try:
        return msgpack.decode(_verify_header(path.read_bytes()), type=value_type)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        log.error("state file %s is not used: %s", path, error)
        return None


def _verify_header(content: bytes) -> memoryview:
    """Return the part of `content` after the header."""
    header = _HEADER.match(content)
    if not header:
        raise ValueError("it has no valid header")
    version = int(header["version"])
    if version != FORMAT_VERSION:
        raise ValueError(f"its format version is {version}, expected {FORMAT_VERSION}")
    body = memoryview(content)[header.end() :]
    if zlib.crc32(body) != int(header["checksum"]):
        raise ValueError("its checksum does not match")
    return body


def write_state_file(path: Path, value: object) -> None:
    """Replace `path` atomically with a file that holds `value`. On OSError the previous file is unchanged."""
    temporary_path = path.with_suffix(TEMPORARY_SUFFIX)
    try:
        with open(temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            checksum = 0
            file.write(_format_header(checksum))
            for chunk in _encode_in_chunks(value):
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
            file.seek(0)
            file.write(_format_header(checksum))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError:
        with suppress(OSError):
            temporary_path.unlink()
        raise


def _format_header(checksum: int) -> bytes:
    """The `checksum` is padded, so that the header can be overwritten once the body has been written."""
    return b"infosys-state %d %010d\n" % (FORMAT_VERSION, checksum)


def _encode_in_chunks(value: object) -> Iterator[bytes]:
    """Yield the MessagePack encoding of `value`. In one buffer, it would double the memory of a large source."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        yield struct.pack("!BI", _MAP_32, len(fields))
        for field in fields:
            yield msgpack.encode(field.encode_name)
            yield from _encode_in_chunks(getattr(value, field.name))
    elif isinstance(value, list) and len(value) > _ITEMS_PER_CHUNK:
        yield struct.pack("!BI", _ARRAY_32, len(value))
        for items in batched(value, _ITEMS_PER_CHUNK, strict=False):
            yield b"".join(map(msgpack.encode, items))
    else:
        yield msgpack.encode(value)
