"""Makes a GRIS register with each GIIS that has invited it, until the invitation expires."""

from functools import partial
from typing import NamedTuple

from msgspec import Struct

from infosys.config.settings import Dn, GrisSettings, LdapUrl, RegistrationSettings
from infosys.ldap.url import Url
from infosys.runtime.timer import Timer
from infosys.sources.grrp.admission import Admission, MessageOrigin
from infosys.sources.grrp.messages import RegistrationMessage, build_rejection
from infosys.sources.grrp.registrant import Registrant
from infosys.sources.identity import NodeIdentity, get_vo_suffix
from infosys.sources.spec import SourceContext
from infosys.sources.state_store import StateStore

MAX_INVITATIONS = 100
_MAX_PERIOD_SECONDS = 600
_STATE_RECORD = "invitations"


class Invitation(Struct, frozen=True, kw_only=True):
    """The field names are part of the state format."""

    message: RegistrationMessage
    address: str  # of the GIIS, as verified
    expiry_time: float


class _ActiveInvitation(NamedTuple):
    registrant: Registrant
    expiry_timer: Timer


class Invitations:
    _identity: NodeIdentity

    def __init__(self, context: SourceContext, admission: Admission, state_store: StateStore | None) -> None:
        self._context = context
        self._admission = admission
        self._state_store = state_store
        self._gris: GrisSettings | None = None
        self._invitations = (
            state_store.read_record(_STATE_RECORD, dict[str, Invitation]) if state_store else None
        ) or {}
        self._active: dict[str, _ActiveInvitation] = {}

    def apply_settings(self, gris: GrisSettings | None, identity: NodeIdentity) -> None:
        """Register `gris`, on the node `identity`, for each invitation that its policy admits, and end the others."""
        self._gris = gris
        self._identity = identity
        for key, invitation in list(self._invitations.items()):
            if gris and identity.addresses and self._admission.matches_policy(invitation.message, gris.invitations):
                self._start_invitation(key, invitation, gris)
            else:
                self._end_invitation(key)

    async def accept_invitation(self, key: str, message: RegistrationMessage, origin: MessageOrigin) -> None:
        """Start, renew or end the invitation `key`, as `message` from `origin` says. Raises LdapError."""
        gris = self._gris
        if not (gris and self._admission.matches_policy(message, gris.invitations)):
            raise build_rejection(f"the policy in gris.invitations does not admit {message.host}:{message.port}")
        address = await self._admission.verify_address(message, origin, self._identity)
        if key not in self._invitations and len(self._invitations) >= MAX_INVITATIONS:
            raise build_rejection(f"this node already has {MAX_INVITATIONS} invitations")
        expiry_time = self._context.reactor.seconds() + message.valid_seconds
        self._start_invitation(key, Invitation(message=message, address=address, expiry_time=expiry_time), gris)

    def stop(self) -> None:
        for key in list(self._active):
            self._stop_registrant(key)

    def _start_invitation(self, key: str, invitation: Invitation, gris: GrisSettings) -> None:
        message = invitation.message
        remaining_seconds = min(invitation.expiry_time - self._context.reactor.seconds(), message.valid_seconds)
        if remaining_seconds <= 0:
            self._end_invitation(key)
            return
        self._stop_registrant(key)
        settings = RegistrationSettings(
            giis=LdapUrl(str(Url(message.host, message.port, message.suffix))),
            suffix=Dn(get_vo_suffix(gris.name)),
            regperiod=max(min(message.valid_seconds / 2, _MAX_PERIOD_SECONDS), 1),
        )
        expiry_timer = Timer(self._context.reactor)
        expiry_timer.schedule(remaining_seconds, partial(self._end_invitation, key))
        registrant = Registrant(self._context, settings, self._identity, invitation.address)
        self._active[key] = _ActiveInvitation(registrant, expiry_timer)
        self._invitations[key] = invitation
        self._save_invitations()

    def _end_invitation(self, key: str) -> None:
        self._stop_registrant(key)
        if self._invitations.pop(key, None):
            self._save_invitations()

    def _stop_registrant(self, key: str) -> None:
        active = self._active.pop(key, None)
        if active:
            active.registrant.stop()
            active.expiry_timer.cancel()

    def _save_invitations(self) -> None:
        if self._state_store:
            self._state_store.save_record(_STATE_RECORD, self._invitations.copy)
