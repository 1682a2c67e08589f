"""The LDAP front end of a node: it connects the request handlers to the sessions."""

from functools import partial

from infosys.ldap import controls, messages
from infosys.server.aliases import AliasTable
from infosys.server.context import ServerContext
from infosys.server.ldap import operations
from infosys.server.ldap.root_dse import RootEntries
from infosys.server.ldap.search import SearchHandler
from infosys.server.ldap.session import RequestHandler, Session, SessionGroup
from infosys.server.ldap.sync import SyncProvider

# The directory has no referral entries, so ManageDsaIT needs no action.
_COMMON_CONTROLS = (controls.MANAGE_DSA_IT,)
_SEARCH_CONTROLS = (*_COMMON_CONTROLS, controls.PAGING, controls.SORT_REQUEST, controls.SYNC_REQUEST)


class LdapService:
    def __init__(self, context: ServerContext) -> None:
        root_entries = RootEntries(context)
        self._sync_provider = SyncProvider(context)
        self._search_handler = SearchHandler(context, root_entries, self._sync_provider)
        update_handler = RequestHandler(operations.reject_update, _COMMON_CONTROLS)
        handlers_by_tag = {
            messages.SEARCH: RequestHandler(self._search_handler.handle_search, _SEARCH_CONTROLS),
            messages.BIND: RequestHandler(operations.handle_bind, (controls.RELAYING,)),
            messages.UNBIND: RequestHandler(operations.handle_unbind),
            messages.ABANDON: RequestHandler(operations.handle_abandon),
            messages.COMPARE: RequestHandler(partial(operations.handle_compare, root_entries), _COMMON_CONTROLS),
            messages.EXTENDED: RequestHandler(operations.handle_extended),
            messages.ADD: RequestHandler(operations.handle_add, _COMMON_CONTROLS),
            messages.MODIFY: update_handler,
            messages.DELETE: update_handler,
            messages.MODIFY_DN: update_handler,
        }
        self._session_group = SessionGroup(context, handlers_by_tag)

    @property
    def sessions(self) -> set[Session]:
        return self._session_group.sessions

    def create_session(self, host: str) -> Session:
        """Return the protocol for a new connection from the IP address `host`."""
        return Session(self._session_group, host)

    def set_aliases(self, aliases: AliasTable) -> None:
        """Redirect new searches according to `aliases`."""
        self._search_handler.set_aliases(aliases)

    def invalidate_cookies(self) -> None:
        """Invalidate all sync and paging cookies. Their results were selected under access rules that have changed."""
        self._sync_provider.journal.start_new_generation()
        for session in self.sessions:
            session.paged_searches.clear()
