"""Formats JSON that is safe to print on a terminal."""

import json
import re

import msgspec

# msgspec escapes only the characters below U+0020. DEL, the C1 controls and the bidirectional overrides remain.
_ABOVE_PRINTABLE_ASCII = re.compile(r"[^\x00-\x7e]")


def format_json(value: object, *, is_indented: bool = False) -> str:
    """Return `value` as JSON with every unprintable character escaped: on one line, unless `is_indented`."""
    encoded = msgspec.json.encode(value)
    if is_indented:
        encoded = msgspec.json.format(encoded, indent=2)
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded.decode()
    return _ABOVE_PRINTABLE_ASCII.sub(_escape_character, encoded.decode())


def _escape_character(match: re.Match[str]) -> str:
    character = match[0]
    return character if character.isprintable() else json.dumps(character).strip('"')
