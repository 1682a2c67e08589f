"""The directory browser: an entry with its children, or the result of a search."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from infosys.directory.entry import Entry
from infosys.directory.view import View
from infosys.errors import UserError, escape_unprintable
from infosys.glue.site import get_target_id_attribute
from infosys.ldap.filter_parser import escape_filter_value
from infosys.ldap.messages import Scope
from infosys.ldap.url import Url
from infosys.server import statistics
from infosys.server.http.messages import Request, Response, get_error_status
from infosys.server.web.pagination import Page, get_page, read_page
from infosys.server.web.rendering import render_page

_MATCH_ALL_FILTER = "(objectClass=*)"
_SCOPES = {"sub": Scope.SUB, "one": Scope.ONE, "base": Scope.BASE}
_VALUES_PER_PAGE = 300
# Sorting takes one step and needs all entries in memory, so a longer result stays in the order of the tree.
_MAX_SORTED_ENTRIES = 10_000
# GLUE 1.3 keys have the form `attribute=value`.
_GLUE1_KEY_ATTRIBUTES = ("GlueForeignKey", "GlueChunkKey")
_GLUE1_KEY = re.compile(r"\s*(?P<attribute>[A-Za-z][\w-]*)\s*=(?P<value>.*)", re.ASCII)
# The GLUE 1.3 attributes that have only an ID, and the naming attribute of their target.
_GLUE1_TARGET_ATTRIBUTES = {
    "GlueClusterService": "GlueCEUniqueID",
    "GlueCEInfoDefaultSE": "GlueSEUniqueID",
    "GlueCESEBindCEUniqueID": "GlueCEUniqueID",
    "GlueCESEBindSEUniqueID": "GlueSEUniqueID",
    "GlueCESEBindGroupCEUniqueID": "GlueCEUniqueID",
    "GlueCESEBindGroupSEUniqueID": "GlueSEUniqueID",
}


class _Search(NamedTuple):
    """The fields of the search form."""

    base: str
    scope: str
    filter_text: str


class _AttributeValue(NamedTuple):
    attribute: str
    text: str

    def build_target_filter(self) -> str:
        """Return a filter for the entry that this value refers to, or an empty string if it is not a foreign key."""
        if self.attribute in _GLUE1_KEY_ATTRIBUTES:
            key = _GLUE1_KEY.fullmatch(self.text)
            return f"({key['attribute']}={escape_filter_value(key['value'].strip())})" if key else ""
        target = get_target_id_attribute(self.attribute) or _GLUE1_TARGET_ATTRIBUTES.get(self.attribute)
        return f"({target}={escape_filter_value(self.text)})" if target else ""


async def show_tree(request: Request) -> Response:
    """Show the entry `base` of `request` with its children, or the entries that match its `filter`."""
    search = _parse_search(request)
    try:
        return await _show_result(request, search)
    except UserError as error:
        return render_page(request, "tree", get_error_status(error), search=search, scopes=_SCOPES, error=error)


def _parse_search(request: Request) -> _Search:
    scope = request.get_parameter("scope") or "sub"
    if scope not in _SCOPES:
        raise UserError(f"invalid scope {scope[:100]!r}; expected one of {', '.join(_SCOPES)}")
    filter_text = request.get_parameter("filter").strip()
    if filter_text and not filter_text.startswith("("):
        filter_text = f"({filter_text})"
    return _Search(request.get_parameter("base").strip(), scope, filter_text)


async def _show_result(request: Request, search: _Search) -> Response:
    if not search.base:
        await request.wait_for_view(statistics.SUFFIX)  # this suffix is built only for a search that names it
    # Browsing refreshes the whole subtree too. Otherwise the entries above an idle provider's data would be missing.
    view = await request.wait_for_view(search.base, _SCOPES[search.scope])
    normalized_base = view.schema.dn_normalizer.normalize(search.base)
    entry = view.get_entry(normalized_base) if normalized_base else None
    base_dn = entry.dn if entry else ""
    matches = None
    if search.filter_text:
        matches = await _find_entries(request, view, base_dn, _SCOPES[search.scope], search.filter_text)
        # A search with one match, such as a link from a foreign key, shows that entry as browsing does.
        entry = matches.rows[0] if matches.total == 1 else None
    shown_dn = entry.dn if entry else base_dn
    is_browsing = matches is None or entry is not None
    return render_page(
        request,
        "tree",
        search=search,
        scopes=_SCOPES,
        error=None,
        ancestor_dns=list(_iterate_ancestor_dns(shown_dn)),
        entry=entry,
        values=get_page(request, _list_values(entry) if entry else [], _VALUES_PER_PAGE, "values"),
        is_browsing=is_browsing,
        entries=await _find_entries(request, view, shown_dn, Scope.ONE, _MATCH_ALL_FILTER) if is_browsing else matches,
        has_children=view.has_children,
        commands=_format_commands(request, view, search._replace(base=base_dn)),
    )


async def _find_entries(request: Request, view: View, base: str, scope: Scope, filter_text: str) -> Page[Entry]:
    result = await request.run_steps(view.search_text(base, scope, filter_text))
    entries: Iterable[Entry] = result.entries
    if len(result.nodes) <= _MAX_SORTED_ENTRIES:
        entries = sorted(entries, key=lambda entry: entry.normalized_dn)
    return await request.run_steps(read_page(request, entries, len(result.nodes)))


def _list_values(entry: Entry) -> list[_AttributeValue]:
    return [_AttributeValue(attribute_type.name, text) for attribute_type, texts in entry.items() for text in texts]


def _iterate_ancestor_dns(dn: str) -> Iterator[str]:
    """Yield each DN from the suffix down to the canonical `dn`, in which every comma is a separator."""
    rdns = dn.split(",") if dn else []
    for index in reversed(range(len(rdns))):
        yield ",".join(rdns[index:])


def _format_commands(request: Request, view: View, search: _Search) -> list[str]:
    """Return the ldapsearch commands that show the same entries as `search`."""
    settings = request.context.settings
    addresses = settings.listen or settings.ldaps
    if not addresses:
        return []
    host = request.context.identity.hostname if addresses[0].host in ("0.0.0.0", "::") else addresses[0].host
    url = Url(host, addresses[0].port, tls=not settings.listen)
    scope = search.scope if search.filter_text else "base"
    bases = [search.base]
    if not search.base:  # LDAP has no base DN that stands for all suffixes
        if search.filter_text and search.scope == "base":
            return []
        bases = [suffix.dn for suffix in view.find_entries(scope=Scope.ONE)]
        scope = "sub" if scope == "sub" else "base"
    commands = []
    for base in bases:
        arguments = ["-H", str(url), "-b", base, "-s", scope, search.filter_text or _MATCH_ALL_FILTER]
        commands.append(shlex.join(["ldapsearch", "-x", "-LLL", *map(escape_unprintable, arguments)]))
    return commands
