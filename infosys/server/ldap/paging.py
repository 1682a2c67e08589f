"""The open paged searches (RFC 2696) of each connection, and the limit on large ones across connections."""

from collections import Counter
from typing import NamedTuple

from infosys.ldap.framing import Control
from infosys.server.address_counter import ClientKey
from infosys.server.ldap.cursor import SearchCursor

PAGE_TIMEOUT_SECONDS = 600
# A paged search with this many entries left retains a snapshot of the tree, or a sorted list, of a megabyte or more.
LARGE_SEARCH_ENTRIES = 2000
MAX_LARGE_PAGED_SEARCHES = 64


class PagedSearch(NamedTuple):
    request_key: object  # equal for all requests that may continue this search
    cursor: SearchCursor
    sort_responses: list[Control]  # repeated on each page
    last_page_time: int


class PagedSearches:
    """The paged searches of one connection, by cookie. It is false if there are none."""

    __slots__ = ("_searches",)

    def __init__(self) -> None:
        self._searches: dict[bytes, PagedSearch] = {}

    def __bool__(self) -> bool:
        return bool(self._searches)

    def __contains__(self, cookie: bytes) -> bool:
        return cookie in self._searches

    def add(self, cookie: bytes, search: PagedSearch, max_searches: int) -> None:
        """Store `search` under `cookie`. If there are already `max_searches`, evict the least recently used."""
        if self._searches and len(self._searches) >= max_searches:
            del self._searches[next(iter(self._searches))]
        self._searches[cookie] = search

    def pop(self, cookie: bytes) -> PagedSearch | None:
        """Remove and return the search with `cookie`, if there is one."""
        return self._searches.pop(cookie, None)

    def remove_expired(self, now: int) -> None:
        """Remove the searches whose last page was more than PAGE_TIMEOUT_SECONDS before `now`."""
        for cookie, search in list(self._searches.items()):
            if now - search.last_page_time > PAGE_TIMEOUT_SECONDS:
                del self._searches[cookie]

    def clear(self) -> None:
        """Remove all searches."""
        self._searches.clear()


class _SearchOwner(NamedTuple):
    client_key: ClientKey
    searches: PagedSearches


class LargeSearchLimiter:
    """Limits the large paged searches of a node. A client that opens many can evict only its own."""

    def __init__(self) -> None:
        self._owners_by_cookie: dict[bytes, _SearchOwner] = {}  # least recently used first

    def add(self, cookie: bytes, client_key: ClientKey, searches: PagedSearches) -> None:
        """Count the search `cookie` in `searches` for `client_key`. Over the limit, evict from the largest client."""
        owners = {key: owner for key, owner in self._owners_by_cookie.items() if key in owner.searches}
        owners[cookie] = _SearchOwner(client_key, searches)
        self._owners_by_cookie = owners
        if len(owners) > MAX_LARGE_PAGED_SEARCHES:
            counts = Counter(owner.client_key for owner in owners.values())
            evicted_cookie = max(owners, key=lambda key: counts[owners[key].client_key])
            owners.pop(evicted_cookie).searches.pop(evicted_cookie)
