"""Parses endpoint URLs and GLUE 1.3 CE IDs."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

_CE_ID = re.compile(r"(?P<contact>.{1,300}/(?P<gateway>[^-/]{1,100})-(?P<batch_system>[^-]{1,100}))-(?P<queue>.+)")


class CeIdParts(NamedTuple):
    """The parts of an ID such as `host:8443/cream-pbs-long`."""

    contact: str  # host:8443/cream-pbs
    gateway: str  # cream
    batch_system: str  # pbs
    queue: str  # long


def parse_ce_id(ce_id: str) -> CeIdParts | None:
    """Split `ce_id` into its parts. Return None if it does not have the conventional form."""
    match = _CE_ID.fullmatch(ce_id)
    return CeIdParts(**match.groupdict()) if match else None


def get_host(address: str) -> str:
    """Return the lowercase host of `address`, a URL or a CE ID. Return "" if `address` is malformed."""
    try:
        return urlsplit(_add_authority_prefix(address)).hostname or ""
    except ValueError:
        return ""


def get_port(address: str) -> int | None:
    """Return the explicit port of `address`, a URL or a CE ID, or None."""
    try:
        return urlsplit(_add_authority_prefix(address)).port
    except ValueError:
        return None


def _add_authority_prefix(address: str) -> str:
    return address if "://" in address else f"//{address}"
