"""What `infosys register` and `infosys invite` share: the options for the lifetime, and sending once or repeatedly."""

import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
from msgspec.structs import replace

from infosys.client.grrp import send_add_request
from infosys.client.ldap import ServerUnreachableError
from infosys.config.settings import LdapUrl
from infosys.errors import UserError
from infosys.ldap.result import LdapError
from infosys.ldap.url import Url
from infosys.sources.grrp.messages import MAX_LIFETIME_SECONDS, RegistrationMessage
from infosys.yamlfile import parse_scalar

DEFAULT_TTL_SECONDS = 1200
_RESPONSE_TIMEOUT_SECONDS = 30
_MAX_RETRY_SECONDS = 30
_SECONDS = click.IntRange(1, MAX_LIFETIME_SECONDS)


@dataclass(frozen=True, kw_only=True)
class SendOptions:
    every: int | None
    ttl: int | None
    withdraw: bool
    start_tls: bool

    def get_lifetime_seconds(self) -> int:
        """Raises UserError if the options contradict each other."""
        if self.withdraw:
            if self.every or self.ttl:
                raise UserError("--withdraw cannot be combined with --every or --ttl")
            return 0
        if self.every and self.ttl and self.ttl <= self.every:
            raise UserError(f"--ttl {self.ttl} must be longer than --every {self.every}, or it expires in between")
        return self.ttl or (2 * self.every if self.every else DEFAULT_TTL_SECONDS)


def add_send_options[F: Callable[..., Any]](command: F) -> F:
    """Give `command` a click option for each field of SendOptions."""
    options = [
        click.option(
            "--every", type=_SECONDS, metavar="SECONDS", help="Send it again at this interval, until stopped."
        ),
        click.option(
            "--ttl",
            type=_SECONDS,
            metavar="SECONDS",
            help=f"How long it stays valid (twice --every, or else {DEFAULT_TTL_SECONDS}).",
        ),
        click.option("--withdraw", is_flag=True, help="End it now."),
        click.option("-Z", "--start-tls", is_flag=True, help="Use TLS, and present X509_USER_PROXY or X509_USER_CERT."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def parse_server_url(text: str, default_base: str = "") -> Url:
    """Return the LDAP URL `text`. Without a base it gets `default_base`, or raises UserError if that is empty."""
    url: Url = parse_scalar(text, LdapUrl, "invalid URL").parsed
    if not (url.base.strip() or default_base):
        raise UserError(f"{text!r} has no suffix; write it like ldap://HOST:2135/Mds-Vo-name=site,o=grid")
    return url._replace(base=url.base.strip() or default_base)


def send_message(
    operation: str, receiver: Url, message: RegistrationMessage, options: SendOptions, regtype: str = "mdsreg2"
) -> None:
    """Send `message` to `receiver` as `operation` in the format `regtype`: once, or as often as `options` say."""

    def send_once() -> None:
        request = replace(message, creation_time=time.time()).build_request(operation, receiver.base, regtype)
        try:
            send_add_request(receiver, request, start_tls=options.start_tls, timeout_seconds=_RESPONSE_TIMEOUT_SECONDS)
        except LdapError as error:
            raise _RejectionError(f"{receiver} rejected the message: {error}") from None

    noun = "registration" if operation == "register" else "invitation"
    outcome = "withdrawn" if options.withdraw else f"valid for {message.valid_seconds:.0f} s"
    confirmation = f"{receiver} accepted the {noun} for {message.host}:{message.port}: {outcome}"
    if options.every:
        _repeat_sending(send_once, options.every, confirmation)
    else:
        send_once()
        print(confirmation)


class _RejectionError(UserError):
    pass


def _repeat_sending(send_once: Callable[[], None], period_seconds: int, confirmation: str) -> None:
    """Run until SIGTERM. Print `confirmation` or the error whenever the outcome changes."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    previous_report = ""
    while True:
        start_time = time.monotonic()
        try:
            send_once()
        except (ServerUnreachableError, _RejectionError) as error:
            report = f"{error}; trying again"
            delay_seconds = min(period_seconds, _MAX_RETRY_SECONDS)
        else:
            report = confirmation
            delay_seconds = period_seconds
        if report != previous_report:
            print(report, file=sys.stdout if report == confirmation else sys.stderr, flush=True)
        previous_report = report
        time.sleep(max(start_time + delay_seconds - time.monotonic(), 0))
