"""The sending side of GRRP: keeps this node registered with one GIIS, site or top."""

import logging

from twisted.internet.defer import CancelledError, Deferred

from infosys.config.settings import RegistrationSettings
from infosys.ldap.result import LdapError
from infosys.runtime.timer import Timer
from infosys.sources.feeds.ldap_client import RemoteServer, connect
from infosys.sources.grrp.messages import encode_registration
from infosys.sources.identity import NodeIdentity
from infosys.sources.refresh_policy import MAX_RETRY_SECONDS
from infosys.sources.spec import SourceContext, SourceError

log = logging.getLogger(__name__)


class Registrant:
    current_attempt: Deferred[None]

    def __init__(
        self, context: SourceContext, settings: RegistrationSettings, identity: NodeIdentity, address: str = ""
    ) -> None:
        """Start to register the node `identity` as `settings` say. `address` replaces a look-up of the receiver."""
        url = settings.giis.parsed
        own_address = identity.find_own_address(url.host, url.port)
        self.is_internal = own_address is not None  # the receiver is this node
        self._context = context
        self._settings = settings
        self._receiver = RemoteServer(url, settings.bindmethod, address or own_address or "")
        self._host = settings.host or identity.get_advertised_host(url.host)
        self._port = settings.port or identity.addresses[0].port
        self._timer = Timer(context.reactor)
        self._logged_error: str | None = None  # empty after a success, and None before the first attempt has ended
        self._retry_seconds = 1.0
        self._start_attempt()

    def stop(self) -> None:
        self.current_attempt.cancel()
        self._timer.cancel()

    def _start_attempt(self) -> None:
        self.current_attempt = Deferred.fromCoroutine(self._run_attempt())

    async def _run_attempt(self) -> None:
        settings = self._settings
        start_time = self._context.reactor.seconds()
        try:
            await self._send_registration()
        except CancelledError:
            return
        except (SourceError, LdapError) as error:
            delay_seconds = min(settings.regperiod, self._retry_seconds)
            self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS)
            if str(error) != self._logged_error:
                log.warning("could not register with %s: %s", settings.giis, error)
            self._logged_error = str(error)
        else:
            delay_seconds = settings.regperiod
            self._retry_seconds = 1
            if self._logged_error != "":
                log.info("registered with %s as %s:%d", settings.giis, self._host, self._port)
            self._logged_error = ""
        # The difference is negative if the clock was set back during the attempt.
        elapsed_seconds = max(self._context.reactor.seconds() - start_time, 0)
        self._timer.schedule(delay_seconds - elapsed_seconds, self._start_attempt)

    async def _send_registration(self) -> None:
        settings = self._settings
        async with connect(self._context, self._receiver, settings.timeout) as connection:
            request = encode_registration(settings, self._host, self._port, self._context.reactor.seconds())
            with connection.limit_time(settings.timeout):
                response = await connection.execute_request(request)
        response.result.raise_for_code()
