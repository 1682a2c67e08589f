"""The search operation, with paging (RFC 2696) and sorting (RFC 2891)."""

import secrets
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from infosys.directory.conditions import Condition
from infosys.directory.projection import Projection
from infosys.directory.search import SearchResult, fetch_masked_entries, filter_entries
from infosys.directory.sorting import SortError, resolve_sort_keys
from infosys.directory.view import View
from infosys.ldap import controls, framing
from infosys.ldap.ber import BerError
from infosys.ldap.controls import PagingRequest, SortKey, SyncRequest
from infosys.ldap.framing import Control
from infosys.ldap.messages import SEARCH_DONE, SUCCESS, LdapResult, Scope, SearchRequest
from infosys.ldap.result import LdapError, ResultCode
from infosys.server.address_counter import get_client_key
from infosys.server.aliases import AliasTable
from infosys.server.context import ServerContext
from infosys.server.ldap.cursor import EntryCursor, SearchCursor
from infosys.server.ldap.operation import OperationSteps, TimeLimit, WaitingSteps
from infosys.server.ldap.paging import LARGE_SEARCH_ENTRIES, LargeSearchLimiter, PagedSearch
from infosys.server.ldap.reply_cache import MIN_CACHED_ENTRIES, CachingCursor, ReplyCache
from infosys.server.ldap.result_writer import write_entries
from infosys.server.ldap.root_dse import ROOT_ENTRY_DNS, RootEntries
from infosys.server.ldap.session import Session
from infosys.server.ldap.sync import SyncProvider
from infosys.steps import Steps

_SEARCH_SUCCEEDED = SUCCESS.encode(SEARCH_DONE)
# A base search of a GIIS that requests this attribute returns its registrations, as in MDS-2.
_REGISTRATION_STATUS_ATTRIBUTE = b"giisregistrationstatus"
_COOKIE_BYTES = 8


class _SearchControls(NamedTuple):
    paging: PagingRequest | None
    sort_keys: list[SortKey] | None
    is_sort_critical: bool
    sync: SyncRequest | None


def _decode_search_controls(request_controls: Sequence[Control]) -> _SearchControls:
    paging = None
    sort_keys = None
    is_sort_critical = False
    sync = None
    try:
        for control in request_controls:
            if control.oid == controls.PAGING:
                paging = controls.decode_paging(control.value)
            elif control.oid == controls.SORT_REQUEST:
                sort_keys = controls.decode_sort(control.value)
                is_sort_critical = control.critical
            elif control.oid == controls.SYNC_REQUEST:
                sync = controls.decode_sync_request(control.value)
    except BerError as error:
        raise LdapError(ResultCode.PROTOCOL_ERROR, f"malformed control: {error}") from None
    if paging and paging.size < 0:
        raise LdapError(ResultCode.PROTOCOL_ERROR, "the page size must not be negative")
    if sync and (paging or sort_keys is not None):
        raise LdapError(ResultCode.UNWILLING_TO_PERFORM, "content sync cannot be combined with paging or sorting")
    return _SearchControls(paging, sort_keys, is_sort_critical, sync)


class SearchHandler:
    def __init__(self, context: ServerContext, root_entries: RootEntries, sync_provider: SyncProvider) -> None:
        self._context = context
        self._root_entries = root_entries
        self._sync_provider = sync_provider
        self._reply_cache = ReplyCache(context.directory.tree)
        self._large_search_limiter = LargeSearchLimiter()
        self._aliases: AliasTable | None = None

    def set_aliases(self, aliases: AliasTable) -> None:
        """Redirect new searches according to `aliases`."""
        self._aliases = aliases or None

    def handle_search(
        self, session: Session, message_id: int, content: bytes, request_controls: Sequence[Control]
    ) -> OperationSteps:
        """Answer the search in `content`, which has `message_id` and `request_controls`, on `session`."""
        start_time = perf_counter()
        result_code: int = ResultCode.CANCELED  # if the generator is closed
        try:
            request = SearchRequest.decode(content)
            if self._aliases is not None:
                request = self._aliases.rewrite_request(request)
            if request_controls:
                result_code = yield from self._search_with_controls(session, message_id, request, request_controls)
            else:
                yield TimeLimit(request.time_limit)
                cursor = yield from self._open_cursor(session.bind_state.view, request)
                cursor.apply_size_limit(request.size_limit)
                result_code = cursor.result_code
                done = _encode_search_done(result_code) if result_code else _SEARCH_SUCCEEDED
                if cursor.remaining_count <= 1 and not session.is_output_paused:  # one batch, and no reason to wait
                    session.transport.write(cursor.encode_batch(message_id, cursor.remaining_count, done))
                else:
                    yield from write_entries(session, message_id, cursor, cursor.remaining_count, done)
        except LdapError as error:
            result_code = error.code
            raise
        finally:
            self._context.counters.record_search(result_code, perf_counter() - start_time)

    # Finding the entries

    def _open_cursor(
        self, view: View, request: SearchRequest, may_use_cache: bool = True
    ) -> WaitingSteps[SearchCursor]:
        """Evaluate `request` in `view`. Without `may_use_cache`, the result is an EntryCursor."""
        source_manager = self._context.source_manager
        scope = request.scope
        try:
            base = view.schema.dn_normalizer.parse(request.base).normalized
        except LdapError:
            # The DN may have an attribute type that an on-demand source registers in its first run.
            yield source_manager.refresh_for_dn(request.base, scope)
            base = view.schema.dn_normalizer.parse(request.base).normalized
        condition = yield from view.compiler.compile_in_steps(request.filter)
        is_base_scope = scope == Scope.BASE
        if base in ROOT_ENTRY_DNS or (is_base_scope and self._is_registration_listing(base, request)):
            return (yield from self._search_generated_entries(view, request, base, condition))
        has_timed_out = False
        refresh = source_manager.refresh_for_search(base, scope)
        if refresh:
            try:
                yield refresh
            except LdapError:
                if not view.is_visible(base):
                    raise  # timeLimitExceeded, because noSuchObject could be wrong
                has_timed_out = True
            condition = yield from view.compiler.compile_in_steps(request.filter)  # there may be new attribute types
        projection = view.get_projection(request.attributes, request.types_only)
        cursor: SearchCursor
        if is_base_scope:
            entry = view.get_entry(base)
            if condition.is_cheap_for(entry):
                entries = [entry] if condition.matches(entry) else []
            else:
                entries = yield from filter_entries(condition, [entry])
            cursor = EntryCursor(iter(entries), len(entries), projection.encode_all)
        else:
            must_fetch = not may_use_cache or projection.cache_key is None
            result = yield from view.search(base, scope, condition, fetch_entries=must_fetch)
            cursor = self._create_cursor(result, projection)
        if has_timed_out:
            cursor.mark_timed_out()
        return cursor

    def _create_cursor(self, result: SearchResult, projection: Projection) -> SearchCursor:
        entry_count = len(result.nodes)
        entries = result.entries
        if result.unfetched_with:
            if entry_count >= MIN_CACHED_ENTRIES:
                return CachingCursor(self._reply_cache, result.nodes, result.unfetched_with, projection)
            entries = fetch_masked_entries(result.unfetched_with, result.nodes)
        return EntryCursor(entries, entry_count, projection.encode_all)

    def _is_registration_listing(self, base: bytes, request: SearchRequest) -> bool:
        is_giis = base in self._context.registry.giis_by_key
        return is_giis and _REGISTRATION_STATUS_ATTRIBUTE in request.attributes.lower()

    def _search_generated_entries(
        self, view: View, request: SearchRequest, base: bytes, condition: Condition
    ) -> Steps[EntryCursor]:
        """Search entries that are not in the tree: the root DSE, the subschema, or the registrations of a GIIS."""
        root_entry = self._root_entries.find_entry(base, view)
        if root_entry:
            if request.scope != Scope.BASE:
                raise LdapError(ResultCode.NO_SUCH_OBJECT)
            candidates = [root_entry]
            projection = view.get_projection(request.attributes, request.types_only)
        else:
            view.get_node(base)  # raises noSuchObject if the GIIS is hidden
            registry = self._context.registry
            candidates = registry.build_status_entries(registry.giis_by_key[base], view)
            projection = view.get_projection(b"", request.types_only)
        matches = yield from filter_entries(condition, candidates)
        return EntryCursor(iter(matches), len(matches), lambda entries: list(map(projection.encode, entries)))

    # Controls

    def _search_with_controls(
        self, session: Session, message_id: int, request: SearchRequest, request_controls: Sequence[Control]
    ) -> WaitingSteps[int]:
        """Return the result code that was sent."""
        search_controls = _decode_search_controls(request_controls)
        if search_controls.sync:
            yield from self._sync_provider.handle_sync_search(session, message_id, request, search_controls.sync)
            return ResultCode.SUCCESS
        yield TimeLimit(request.time_limit)
        paging = search_controls.paging
        # The generation changes with the access rules, which can happen while this search waits.
        request_key = (
            request._replace(time_limit=0),
            search_controls.sort_keys,
            self._sync_provider.journal.generation,
        )
        if paging and paging.cookie:
            search = session.paged_searches.pop(paging.cookie)
            if search is None or search.request_key != request_key:
                message = "the paging cookie is unknown, has expired, or belongs to a different search"
                raise LdapError(ResultCode.PROTOCOL_ERROR, message)
            cursor = search.cursor
            sort_responses = search.sort_responses
        else:
            view = session.bind_state.view
            cursor = yield from self._open_cursor(view, request, may_use_cache=search_controls.sort_keys is None)
            try:
                sort_responses = yield from _sort_cursor(view, cursor, search_controls.sort_keys)
            except SortError as error:
                sort_responses = [error.response_control]
                if search_controls.is_sort_critical:
                    result = LdapResult(ResultCode.UNAVAILABLE_CRITICAL_EXTENSION, message=error.message)
                    session.send_response(message_id, result.encode(SEARCH_DONE), sort_responses)
                    return result.code
            cursor.apply_size_limit(request.size_limit)
        search = PagedSearch(request_key, cursor, sort_responses, session.group.now)
        return (yield from self._write_page(session, message_id, search, paging.size if paging else None))

    def _write_page(
        self, session: Session, message_id: int, search: PagedSearch, page_size: int | None
    ) -> WaitingSteps[int]:
        """Write `page_size` entries of `search`, or all if it is None. Return the result code that was sent."""
        cursor = search.cursor
        entry_count = cursor.remaining_count if page_size is None else min(page_size, cursor.remaining_count)
        unsent_count = cursor.remaining_count - entry_count
        if cursor.result_code == ResultCode.TIME_LIMIT_EXCEEDED or (cursor.result_code and not unsent_count):
            yield from write_entries(session, message_id, cursor, entry_count, _encode_search_done(cursor.result_code))
            return cursor.result_code
        response_controls = list(search.sort_responses)
        if page_size is not None:
            # A page size of 0 abandons the search.
            cookie = self._store_search(session, search, unsent_count) if page_size and unsent_count else b""
            response_controls.append(controls.build_paging_control(cookie))
        done = _SEARCH_SUCCEEDED
        if response_controls:
            done += framing.encode_controls(response_controls)
        yield from write_entries(session, message_id, cursor, entry_count, done)
        return ResultCode.SUCCESS

    def _store_search(self, session: Session, search: PagedSearch, unsent_count: int) -> bytes:
        """Keep `search`, of which `unsent_count` entries remain after this page, and return its cookie."""
        cookie = secrets.token_hex(_COOKIE_BYTES).encode()
        search.cursor.take_snapshot()
        session.paged_searches.add(cookie, search, self._context.settings.limits.paged_searches_per_connection)
        if unsent_count > LARGE_SEARCH_ENTRIES:
            self._large_search_limiter.add(cookie, get_client_key(session.host), session.paged_searches)
        return cookie


def _encode_search_done(result_code: int) -> bytes:
    return LdapResult(result_code).encode(SEARCH_DONE)


def _sort_cursor(view: View, cursor: SearchCursor, sort_keys: list[SortKey] | None) -> Steps[list[Control]]:
    """Sort `cursor` by `sort_keys`, if there are any, and return the response controls. Raise SortError."""
    if sort_keys is None:
        return []
    assert isinstance(cursor, EntryCursor)
    yield from cursor.sort_entries(resolve_sort_keys(view.schema, sort_keys), view.operational_readers)
    return [controls.SORT_SUCCEEDED]
