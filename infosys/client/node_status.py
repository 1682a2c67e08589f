"""Reads the state of a node and its sources from o=infosys."""

from typing import NamedTuple

import msgspec

from infosys.client.ldap import build_search_request, connect
from infosys.errors import UserError
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.url import Url

_DETAIL_RDN = "cn=detail,"

type _Attributes = dict[str, list[str]]


class SourceReport(msgspec.Struct, kw_only=True):
    """Each field holds an attribute of the source's entry: `age_seconds` holds InfosysAgeSeconds."""

    source: str
    kind: str
    state: str
    following: bool = False
    age_seconds: int | None = None
    duration_ms: int | None = None
    entries: int = 0
    error: str = ""
    error_code: str = ""
    failing_since: str = ""  # an LDAP generalized time
    data_errors: int = 0
    data_warnings: int = 0
    # Only operators can read these.
    origin: str = ""
    detail: str = ""
    fault: list[str] = []


class NodeReport(NamedTuple):
    """What a node reports about itself. `state_error` is empty unless its state directory cannot be written."""

    entry_count: int
    state_error: str
    sources: list[SourceReport]


def fetch_node_report(url: Url, *, start_tls: bool, timeout: float) -> NodeReport:
    """Return the report of the node at `url`, waiting `timeout` seconds for each response. `start_tls` requires TLS."""
    entries: dict[str, _Attributes] = {}
    with connect(url, start_tls=start_tls, timeout=timeout) as connection:
        try:
            for entry in connection.search(build_search_request("o=infosys")):
                entries.setdefault(entry.dn.removeprefix(_DETAIL_RDN), {}).update(entry.attributes)
        except LdapError as error:
            if error.code != ResultCode.NO_SUCH_OBJECT:
                raise
    try:
        totals = next(attributes for attributes in entries.values() if "InfosysHeartbeat" in attributes)
        return NodeReport(
            entry_count=int(totals["TotalEntries"][0]),
            state_error="; ".join(totals.get("InfosysStateError", [])),
            sources=[_parse_source(attributes) for attributes in entries.values() if "InfosysSource" in attributes],
        )
    except StopIteration, KeyError, IndexError, ValueError, msgspec.ValidationError:
        raise UserError(f"{url} responds, but it is not an infosys node, or it hides o=infosys") from None


def _parse_source(attributes: _Attributes) -> SourceReport:
    fields: dict[str, object] = {}
    for field_name in SourceReport.__struct_fields__:
        values = attributes.get("Infosys" + field_name.title().replace("_", ""))
        if values:
            fields[field_name] = values if field_name == "fault" else values[0]
    return msgspec.convert(fields, SourceReport, strict=False)
