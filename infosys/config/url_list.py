"""Parses the lists of servers that a site or a top pulls: as administrators write them, and as GOCDB returns them."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from infosys.config.context import make_unique_name
from infosys.config.settings import LdapUrl
from infosys.directory.diagnostics import Diagnostic, DiagnosticCode
from infosys.errors import UserError
from infosys.ldap.url import Url

# The largest grid had under 400 sites.
MAX_URLS = 10_000
_LINE = re.compile(r"([A-Za-z0-9_.-]{1,200})\s+(\S.*)")
_DOCUMENT_URL = re.compile(r"(?i)(arc|srr)\+(https?)(://.*)")
_MAX_QUOTED_LENGTH = 200


class DocumentUrl(NamedTuple):
    format: Literal["arc", "srr"]
    url: str  # http:// or https://
    site_name: str  # the label as written; a top publishes the document under this site


class ListedServer(NamedTuple):
    label: str  # unique in its list
    url: Url | DocumentUrl


def parse_url_list(text: str, origin: str) -> tuple[list[ListedServer], list[Diagnostic]]:
    """Return the servers on the `LABEL URL` lines of `text`, and the diagnostics, which name the list as `origin`."""
    diagnostics: list[Diagnostic] = []
    servers = [server for server in parse_url_lines(text, origin, diagnostics) if server]
    return servers, diagnostics


def parse_url_lines(text: str, origin: str, diagnostics: list[Diagnostic]) -> Iterator[ListedServer | None]:
    """Yield the server, or None, for each line of `text`. Append to `diagnostics`, naming the list as `origin`."""
    labels_by_url: dict[Url | DocumentUrl, str] = {}
    label_counts: dict[str, int] = {}
    for line_number, raw_line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        line = raw_line.partition("#")[0].strip()
        if not line:
            yield None
            continue
        if len(labels_by_url) + len(diagnostics) == MAX_URLS:
            message = f"{origin} has more than {MAX_URLS} lines; the remaining lines are skipped"
            diagnostics.append(Diagnostic(message, line_number, code=DiagnosticCode.TOO_MANY_URLS))
            return
        try:
            label, url = _parse_line(line)
        except UserError as error:
            message = f"{error}; this line of {origin} is skipped"
            diagnostics.append(Diagnostic(message, line_number, code=DiagnosticCode.INVALID_URL_LINE))
            yield None
            continue
        if url in labels_by_url:
            message = f"{origin} already has this URL, with the label {labels_by_url[url]}"
            diagnostics.append(Diagnostic(message, line_number, is_error=False, code=DiagnosticCode.DUPLICATE_URL))
            yield None
        else:
            labels_by_url[url] = make_unique_name(label, label_counts)
            yield ListedServer(labels_by_url[url], url)


def _parse_line(line: str) -> ListedServer:
    match = _LINE.fullmatch(line)
    if not match:
        raise UserError(f"{line[:_MAX_QUOTED_LENGTH]!r} is not of the form 'LABEL ldap://HOST:PORT/BASE'")
    label, url_text = match.groups()
    document_match = _DOCUMENT_URL.fullmatch(url_text)
    if document_match:
        document_format, scheme, remainder = document_match.groups()
        url = scheme.lower() + remainder
        validate_http_url(url)
        return ListedServer(label, DocumentUrl("arc" if document_format.lower() == "arc" else "srr", url, label))
    if url_text.lower().startswith(("http://", "https://")):
        raise UserError(f"{url_text[:_MAX_QUOTED_LENGTH]!r} names no format; put arc+ or srr+ in front of it")
    return ListedServer(label, _parse_ldap_url(url_text))


def _parse_ldap_url(text: str) -> Url:
    url = LdapUrl.parse(text).parsed
    # LDAP's default port, 389, is never the intended one.
    if not re.match(r"\w+://[^/]*:\d+(/|$)", text):
        raise UserError(f"{text!r} has no port; a BDII uses 2170")
    if not url.base.strip():
        raise UserError(f"{text!r} has no base, such as /mds-vo-name=resource,o=grid")
    return url


def validate_http_url(url: str) -> None:
    """Raise UserError unless `url` is an http:// or https:// URL that can be written in a request line."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url):
        raise UserError(
            f"{url[:_MAX_QUOTED_LENGTH]!r} is not a URL like https://HOST:PORT/PATH, in ASCII with no space"
        )
    if parts.username is not None:
        raise UserError(f"the URL for {parts.hostname} has a user name; only certificates are supported")


def convert_gocdb_site_list(document: bytes) -> str:
    """Return GOCDB's response to `get_site_list`, given as `document`, as a URL list. Raises UserError."""
    from lxml import etree  # loaded only by a top that uses GOCDB

    first_text = document[:_MAX_QUOTED_LENGTH].decode("utf-8-sig", errors="replace").strip()
    if first_text and not first_text.startswith("<"):
        # GOCDB reports errors as plain text with status 200.
        raise UserError(f"the response is not XML; GOCDB says: {first_text!r}")
    try:
        root = etree.fromstring(document, etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True))
    except etree.XMLSyntaxError as error:
        raise UserError(f"the response is not XML: {error.msg}") from None
    if root.getroottree().docinfo.doctype:
        raise UserError("the response has a DTD, so it is not GOCDB's list of sites")
    lines = []
    for site in root.iter("SITE"):
        label = re.sub(r"[^A-Za-z0-9_.-]", "_", site.get("NAME", "").strip())
        url_text = " ".join(site.get("GIIS_URL", "").split())
        # Each site edits its own GIIS_URL, so that value must not make this node send HTTP requests.
        if label and url_text and not _DOCUMENT_URL.fullmatch(url_text):
            lines.append(f"{label} {url_text}\n")
    text = "".join(sorted(lines))
    if not any(parse_url_lines(text, "GOCDB", [])):
        raise UserError("the response lists no site with an LDAP URL")
    return text
