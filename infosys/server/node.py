"""A node: it creates the directory, the sources and the front ends, and starts, reconfigures and stops them."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from infosys.config.settings import Matchmaking, RegistrationSettings, Settings
from infosys.directory.access import AccessRule
from infosys.directory.access_validation import validate_operators, validate_rules
from infosys.errors import UserError
from infosys.ldap.messages import Scope
from infosys.ldap.result import LdapError
from infosys.ldap.schema_parser import load_schema
from infosys.runtime.timer import Timer
from infosys.server.aliases import AliasTable
from infosys.server.context import ServerContext, build_node_identity
from infosys.server.ldap.service import LdapService
from infosys.server.listener import BoundSocket, ConnectionLimiter, Listener, ProtocolFactory, bind_address
from infosys.server.poller import SocketPoller
from infosys.server.statistics import build_statistics_specs
from infosys.sources.builder import SourceBuilder
from infosys.sources.grrp.registrant import Registrant
from infosys.sources.identity import NodeIdentity

if TYPE_CHECKING:  # a node without TLS does not load OpenSSL
    from infosys.security.credentials import Credentials

log = logging.getLogger(__name__)

CREDENTIAL_RELOAD_SECONDS = 5


class StartupResources:
    """What a node acquires before it drops root privileges: its schema, its credentials and its sockets."""

    def __init__(self, settings: Settings) -> None:
        """Read the files that `settings` names. Raise UserError if one is unusable."""
        self._settings = settings
        self.schema = load_schema(settings.schemas)
        self.credentials = _load_credentials(settings)
        self.sockets: list[BoundSocket] = []

    def bind_sockets(self) -> None:
        """Bind every configured address. Connections are refused until the node starts."""
        settings = self._settings
        for addresses, is_http, is_tls in [
            (settings.listen, False, False),
            (settings.ldaps, False, True),
            (settings.http, True, False),
            (settings.https, True, True),
        ]:
            for address in addresses:
                for server_socket in bind_address(address, share_port=settings.share_port):
                    self.sockets.append(BoundSocket(server_socket, address, is_http=is_http, is_tls=is_tls))


def _load_credentials(settings: Settings) -> Credentials | None:
    tls = settings.tls
    if not tls:
        return None
    from infosys.security.credentials import Credentials

    return Credentials(tls.certificate, tls.key, tls.ca_folder, tls.voms_folder, tls.gridmap)


class Node:
    def __init__(self, reactor: Any, settings: Settings, resources: StartupResources | None = None) -> None:
        """Create a node with `settings`, as the user that it will run as. Without `resources` it has no sockets."""
        resources = resources or StartupResources(settings)
        context = ServerContext(reactor, settings, resources.schema, resources.credentials)
        self.context = context
        self.ldap_service = LdapService(context)
        self._sockets = resources.sockets
        self._source_builder = SourceBuilder(context.source_context, context.source_manager, context.state_store)
        self._registrants: dict[tuple[RegistrationSettings, NodeIdentity], Registrant] = {}
        self._credential_timer = Timer(reactor)
        self._logged_crl_warnings: set[str] = set()
        context.source_manager.reconcile_group("statistics", build_statistics_specs(context))
        self.apply_settings(settings)
        if context.credentials:
            self._reload_credentials(context.credentials)

    def apply_settings(self, settings: Settings) -> None:
        """Switch to `settings`. If they are invalid, raise UserError and change nothing."""
        context = self.context
        rules = [rule.to_access_rule() for rule in settings.access]
        self._validate_settings(settings, rules)
        aliases = AliasTable(settings.aliases, context.directory.schema)
        identity = build_node_identity(settings)
        try:
            self._source_builder.apply_settings(settings, identity)
        except LdapError as error:
            raise UserError(f"the configuration has an invalid DN: {error.message}") from None
        context.set_settings(settings, identity)
        self.ldap_service.set_aliases(aliases)
        if (rules, settings.operators) != (context.directory.rules, context.directory.operators):
            self._apply_access_rules(settings, rules)
        context.registry.configure(settings, identity)
        if context.ready or self._registrants:  # `start` creates the registrants before the node is ready
            self._update_registrants()
        if context.ready:
            # The current statistics entries may contain data that the new rules hide.
            context.source_manager.refresh_for_search(b"o=infosys,", Scope.SUB)

    def _validate_settings(self, settings: Settings, rules: list[AccessRule]) -> None:
        validate_operators(settings.operators)
        if rules:
            validate_rules(rules, self.context.directory.schema)
            # The rules must also be valid at the next start, when the schema has no auto-registered names.
            validate_rules(rules, load_schema(settings.schemas))
        if settings.matchmaking != Matchmaking():
            from infosys.broker import Policy

            Policy(settings.matchmaking)

    def _apply_access_rules(self, settings: Settings, rules: list[AccessRule]) -> None:
        directory = self.context.directory
        directory.set_access_rules(rules, settings.operators)
        normalize_dn = directory.schema.dn_normalizer.normalize
        self.context.source_manager.set_access_group_keys(normalize_dn(dn) for rule in rules for dn in rule.groups)
        self.ldap_service.invalidate_cookies()

    async def start(self) -> None:
        """Open the HTTP ports at once, so that they can report progress, and the LDAP ports when the data is loaded."""
        context = self.context
        poller = SocketPoller(context.reactor, context.scheduler)
        limiter = ConnectionLimiter(context)

        def start_listeners(sockets: list[BoundSocket], create_protocol: ProtocolFactory) -> None:
            for bound_socket in sockets:
                context.add_stop_callback(Listener(context, poller, limiter, bound_socket, create_protocol).close)

        http_sockets = [bound for bound in self._sockets if bound.is_http]
        ldap_sockets = [bound for bound in self._sockets if not bound.is_http]
        start_listeners(http_sockets, self._create_http_channel)
        await context.source_manager.start()
        start_listeners(ldap_sockets, self.ldap_service.create_session)
        context.source_manager.notify_listening()
        self._update_registrants()
        for registrant in list(self._registrants.values()):
            if registrant.is_internal:
                await registrant.current_attempt  # so that this node's own GIIS is not empty when it is ready
        context.mark_ready()
        if http_sockets:
            from infosys.server.precompute import start_precomputing  # a node without HTTP does not load the models

            start_precomputing(context)

    def _create_http_channel(self, host: str) -> Any:
        from infosys.server.http.channel import build_http_factory  # loaded by the first HTTP connection

        return build_http_factory(self.context).buildProtocol(None)

    def _update_registrants(self) -> None:
        context = self.context
        previous_registrants = self._registrants
        self._registrants = {}
        for registration in dict.fromkeys(context.settings.register):
            key = (registration, context.identity)
            existing = previous_registrants.pop(key, None)
            self._registrants[key] = existing or Registrant(context.source_context, registration, context.identity)
        for registrant in previous_registrants.values():
            registrant.stop()

    def _reload_credentials(self, credentials: Credentials) -> None:
        self._credential_timer.schedule(CREDENTIAL_RELOAD_SECONDS, lambda: self._reload_credentials(credentials))
        try:
            credentials.reload_files()
        except UserError as error:
            log.error("%s", error)
        warnings = set(credentials.get_crl_warnings(self.context.reactor.seconds()))
        for warning in sorted(warnings - self._logged_crl_warnings):
            log.warning("%s", warning)
        self._logged_crl_warnings = warnings

    def add_stop_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the node stops."""
        self.context.add_stop_callback(callback)

    def stop(self) -> None:
        """Close the ports, stop the sources and save the state."""
        context = self.context
        context.mark_stopped()
        for registrant in self._registrants.values():
            registrant.stop()
        self._credential_timer.cancel()
        self._source_builder.stop()
        context.registry.stop()
        context.source_manager.stop()
        if context.state_store:
            context.state_store.close()
