"""The receiving side of GRRP: each valid registration is a source of a GIIS, a site or a top."""

import logging
from functools import partial
from itertools import count
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from infosys.cache import BoundedCache
from infosys.config.settings import Settings
from infosys.directory.entry import Entry
from infosys.directory.view import View
from infosys.ldap.dn import ParsedDn
from infosys.ldap.result import LdapError
from infosys.runtime.timer import Timer
from infosys.sources.feeds.pull import PullFeed
from infosys.sources.feeds.pull_queries import TOP_MOUNT_POINT, get_top_site_names
from infosys.sources.grrp.admission import Admission, MessageOrigin
from infosys.sources.grrp.invitations import Invitations
from infosys.sources.grrp.messages import RegistrationMessage, build_rejection, build_time_attributes
from infosys.sources.grrp.receivers import Receiver, build_registrant_spec, get_receivers
from infosys.sources.identity import NodeIdentity, get_vo_suffix
from infosys.sources.manager import SourceManager
from infosys.sources.spec import SourceContext, SourceSpec
from infosys.sources.state_store import StateStore
from infosys.sources.status import RegistrationStatus

log = logging.getLogger(__name__)

_STATE_RECORD = "registrations"
_REGISTER_RDN = b"mds-vo-op-name=register,"
_MAX_LOGGED_REJECTIONS = 1000
# The default regperiod: by then each registrant has renewed what a node without saved state has forgotten.
_REREGISTRATION_SECONDS = 600


class Registration(Struct, kw_only=True):
    """The encoded field names are part of state format 1."""

    receiver_name: str = field(name="giis")
    message: RegistrationMessage = field(name="notice")
    address: str
    received_time: float = field(name="received")
    order: int  # the earlier registrant wins a conflict

    @property
    def valid_to(self) -> float:
        return self.received_time + self.message.valid_seconds

    @property
    def keep_to(self) -> float:
        return self.received_time + self.message.keep_seconds

    def get_status(self, now: float) -> Literal["VALID", "INVALID", "PURGED"]:
        if now < self.valid_to:
            return "VALID"
        return "INVALID" if now < self.keep_to else "PURGED"


class Registry:
    _settings: Settings
    _identity: NodeIdentity

    def __init__(self, context: SourceContext, manager: SourceManager, state_store: StateStore | None) -> None:
        self.giis_by_key: dict[bytes, Receiver] = {}  # by normalized suffix; a site and a top are included
        self._context = context
        self._manager = manager
        self._state_store = state_store
        self._normalizer = context.tree.schema.dn_normalizer
        self._suffix_normalizer = context.tree.schema.lenient_dn_normalizer
        self._admission = Admission(context)
        self._invitations = Invitations(context, self._admission, state_store)
        self._registrations: dict[str, Registration] = {}  # by source name
        self._timers: dict[str, Timer] = {}
        self._logged_rejections = BoundedCache[tuple[str, str], bool](None, _MAX_LOGGED_REJECTIONS)
        self._saved = state_store.read_record(_STATE_RECORD, list[Registration]) if state_store else None
        self._order_counter = count(max((saved.order for saved in self._saved or ()), default=0) + 1)

    def configure(self, settings: Settings, identity: NodeIdentity) -> None:
        """Apply `settings` and `identity`, and end the registrations and invitations that they no longer admit."""
        self._settings = settings
        self._identity = identity
        self.giis_by_key = {self._get_suffix_key(receiver.name): receiver for receiver in get_receivers(settings)}
        self._restore_registrations()
        for name, registration in list(self._registrations.items()):
            receiver = self._find_receiver(registration)
            try:
                if not receiver:
                    raise build_rejection(f"this node has no GIIS, site or top named {registration.receiver_name}")
                self._check_policy(receiver, registration.message)
                self._update_registration(name, self._build_spec(name, receiver, registration))
            except LdapError as error:
                message = registration.message
                log.warning("the registration of %s:%d is dropped: %s", message.host, message.port, error.message)
                self._remove_registration(name)
        self._invitations.apply_settings(settings.gris, identity)

    def stop(self) -> None:
        self._invitations.stop()

    async def handle_add_request(self, dn: bytes, attributes: list[bytes], origin: MessageOrigin) -> None:
        """Process the LDAP add of `dn` with the encoded `attributes`, sent by `origin`. Raises LdapError."""
        try:
            await self._dispatch_message(self._normalizer.parse(dn).normalized, attributes, origin)
        except LdapError as error:
            if not self._logged_rejections.get((origin.address, error.message)):
                self._logged_rejections.store((origin.address, error.message), True)
                log.warning("rejected an add request from %s: %s", origin.address, error.message)
            raise build_rejection(error.message) from None

    def get_statuses(self, view: View) -> list[RegistrationStatus]:
        """Return the status of each registration that the caller of `view` may see."""
        now = self._context.reactor.seconds()
        return [
            RegistrationStatus(
                giis=registration.receiver_name,
                host=registration.message.host,
                port=registration.message.port,
                suffix=registration.message.suffix,
                status=registration.get_status(now),
                valid_from=registration.received_time,
                valid_to=registration.valid_to,
                keep_to=registration.keep_to,
            )
            for registration in self._get_visible_registrations(view)
        ]

    def build_status_entries(self, receiver: Receiver, view: View) -> list[Entry]:
        """Return the response to `giisregistrationstatus` in `view`: entries that all have the DN of `receiver`."""
        now = self._context.reactor.seconds()
        entries = []
        for registration in self._get_visible_registrations(view):
            if registration.receiver_name.lower() == receiver.name.lower():
                attributes = registration.message.build_service_attributes()
                attributes["Mds-Reg-status"] = [registration.get_status(now)]
                attributes |= build_time_attributes(
                    registration.received_time, registration.valid_to, registration.keep_to
                )
                entries.append(Entry.from_attributes(view.schema, get_vo_suffix(receiver.name), attributes))
        return entries

    # Messages

    async def _dispatch_message(self, normalized_dn: bytes, attributes: list[bytes], origin: MessageOrigin) -> None:
        gris = self._settings.gris
        receiver = self.giis_by_key.get(normalized_dn.removesuffix(_REGISTER_RDN))
        if receiver and normalized_dn.endswith(_REGISTER_RDN):
            await self._accept_registration(receiver, RegistrationMessage.from_attributes(attributes), origin)
        elif gris and normalized_dn == self._get_suffix_key(gris.name) + b"mds-vo-op-name=invite,":
            message = RegistrationMessage.from_attributes(attributes)
            key = self._get_source_name("", message)
            await self._invitations.accept_invitation(key, message, origin)
        elif normalized_dn.endswith(_REGISTER_RDN):
            raise build_rejection("no GIIS, site or top here has that name")
        elif b"mds-vo-op-name=" in normalized_dn:
            raise build_rejection("the operation must be register, or invite at the suffix of a GRIS on this node")
        else:
            raise build_rejection("entries cannot be added")

    async def _accept_registration(
        self, receiver: Receiver, message: RegistrationMessage, origin: MessageOrigin
    ) -> None:
        self._check_policy(receiver, message)
        address = await self._admission.verify_address(message, origin, self._identity, receiver.third_parties)
        if self.giis_by_key.get(self._get_suffix_key(receiver.name)) != receiver:
            raise build_rejection("the configuration has just changed; try again")
        is_own_node = self._identity.find_own_address(address, message.port)
        if is_own_node and self._get_suffix_key(receiver.name).startswith(self._parse_suffix(message).normalized):
            raise build_rejection(f"{receiver} cannot register with itself")
        name = self._get_source_name(receiver.name, message)
        now = self._context.reactor.seconds()
        previous = self._registrations.get(name)
        if not previous and len(self._registrations) >= self._settings.limits.registrations:
            raise build_rejection(f"limits.registrations ({self._settings.limits.registrations}) is reached")
        is_renewal = previous is not None and previous.get_status(now) == "VALID"
        if previous and is_renewal and _is_older(message, previous.message):
            # Either it was delayed or the sender's clock was set back. So it shows that the sender is alive, but its
            # values may be obsolete. They apply from the next message, which is compared with this one's time.
            if not message.valid_seconds:
                now = previous.received_time
            message = replace(previous.message, creation_time=message.creation_time)
        registration = Registration(
            receiver_name=receiver.name,
            message=message,
            address=address,
            received_time=now,
            order=previous.order if previous else next(self._order_counter),
        )
        spec = self._build_spec(name, receiver, registration)
        if receiver.role == "top" and message.valid_seconds:
            self._check_site_is_unclaimed(spec, message)
        self._registrations[name] = registration
        if not is_renewal and message.valid_seconds:
            log.info("%s:%d registered with %s", message.host, message.port, receiver)
        self._update_registration(name, spec)
        source = self._manager.sources.get(name)
        if source and source.failure:
            source.start_run()  # the registrant is evidently running again

    def _check_policy(self, receiver: Receiver, message: RegistrationMessage) -> None:
        if receiver.policy is None:
            is_admitted = self._identity.find_own_address(message.host, message.port) is not None
        else:
            is_admitted = self._admission.matches_policy(message, receiver.policy)
        if not is_admitted:
            raise build_rejection(f"the policy of {receiver} does not admit {message.host}:{message.port}")

    def _check_site_is_unclaimed(self, spec: SourceSpec, message: RegistrationMessage) -> None:
        """At a top, a registrant must not add entries to a site that another host provides."""
        claimed_names = get_top_site_names(spec.subtrees)
        for source in self._manager.sources.values():
            feed = source.spec.feed
            is_same_host = isinstance(feed, PullFeed) and feed.server.url.host == message.host
            if source.spec.is_remote and not is_same_host and claimed_names & get_top_site_names(source.spec.subtrees):
                raise build_rejection(f"another host already provides the site {message.suffix!r}")

    # Soft state

    def _restore_registrations(self) -> None:
        if self._saved is None:
            for receiver in self.giis_by_key.values():
                if receiver.policy:
                    self._declare_incomplete(receiver)
        for registration in self._saved or ():
            try:
                name = self._get_source_name(registration.receiver_name, registration.message)
            except LdapError as error:
                log.warning("the saved registration of %s is dropped: %s", registration.message.host, error.message)
            else:
                self._registrations[name] = registration
        self._saved = []

    def _declare_incomplete(self, receiver: Receiver) -> None:
        subtrees = [receiver.mount_point.glue1_dn, receiver.mount_point.glue2_dn]
        if receiver.role == "GIIS":
            subtrees.append(TOP_MOUNT_POINT.glue2_dn)
        for subtree in subtrees:
            self._manager.declare_incomplete(self._normalizer.parse(subtree).normalized, _REREGISTRATION_SECONDS)

    def _update_registration(self, name: str, spec: SourceSpec) -> None:
        """Make the source `spec` exist while the registration `name` is valid, and schedule the next transition."""
        registration = self._registrations[name]
        now = self._context.reactor.seconds()
        timer = self._timers.setdefault(name, Timer(self._context.reactor))
        if now < registration.valid_to:
            self._manager.reconcile_group(name, [spec])
            # A saved registration may come from a time before the clock was set back.
            remaining_seconds = min(registration.valid_to - now, registration.message.valid_seconds)
            timer.schedule(remaining_seconds, partial(self._expire_registration, name))
            self._save_registrations()
        else:
            self._expire_registration(name)

    def _expire_registration(self, name: str) -> None:
        """Remove the source. The registration stays listed until one lifetime after its Mds-keepto."""
        registration = self._registrations[name]
        message = registration.message
        now = self._context.reactor.seconds()
        # The timer counts elapsed time, so it also expires a registration after the clock was set back.
        registration.received_time = min(registration.received_time, now - message.valid_seconds)
        if name in self._manager.sources:
            log.warning(
                "the registration of %s:%d with %s has ended", message.host, message.port, registration.receiver_name
            )
        listed_seconds = registration.keep_to + message.valid_seconds - now
        if listed_seconds <= 0:
            self._remove_registration(name)
            return
        self._manager.reconcile_group(name, [])
        self._timers[name].schedule(listed_seconds, partial(self._remove_registration, name))
        self._save_registrations()

    def _remove_registration(self, name: str) -> None:
        self._manager.reconcile_group(name, [])
        del self._registrations[name]
        if name in self._timers:
            self._timers.pop(name).cancel()
        self._save_registrations()

    def _save_registrations(self) -> None:
        if self._state_store:
            self._state_store.save_record(_STATE_RECORD, lambda: list(self._registrations.values()))

    # Look-ups

    def _build_spec(self, name: str, receiver: Receiver, registration: Registration) -> SourceSpec:
        message = registration.message
        return build_registrant_spec(
            receiver,
            message,
            self._settings,
            self._suffix_normalizer,
            name=name,
            address=registration.address,
            order=registration.order,
            is_own_node=self._identity.find_own_address(registration.address, message.port) is not None,
        )

    def _get_suffix_key(self, vo_name: str) -> bytes:
        return self._normalizer.normalize(get_vo_suffix(vo_name))

    def _find_receiver(self, registration: Registration) -> Receiver | None:
        return self.giis_by_key.get(self._get_suffix_key(registration.receiver_name))

    def _parse_suffix(self, message: RegistrationMessage) -> ParsedDn:
        return self._suffix_normalizer.parse(message.suffix.encode())

    def _get_source_name(self, receiver_name: str, message: RegistrationMessage) -> str:
        canonical_suffix, _ = self._parse_suffix(message)
        return f"{receiver_name}/{message.host}:{message.port}/{canonical_suffix.decode().lower()}"

    def _get_visible_registrations(self, view: View) -> list[Registration]:
        visible_registrations = []
        for registration in self._registrations.values():
            receiver = self._find_receiver(registration)
            if receiver and view.may_see_source(receiver.get_visibility(registration.message, self._settings)):
                visible_registrations.append(registration)
        return visible_registrations


def _is_older(message: RegistrationMessage, other: RegistrationMessage) -> bool:
    if message.creation_time is None or other.creation_time is None:
        return False
    return message.creation_time < other.creation_time
