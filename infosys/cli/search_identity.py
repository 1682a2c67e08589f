"""Chooses how the search commands bind, from their options and the environment."""

import sys
from typing import NamedTuple

from infosys.cli.search_options import GRID_INFO_SEARCH, HOST_SEARCH, SearchOptions
from infosys.client.tls import Credential
from infosys.errors import UserError
from infosys.ldap import messages

# Scripts written for Globus name GSI-GSSAPI to mean "use my certificate".
_CERTIFICATE_MECHANISMS = ("EXTERNAL", "GSI-GSSAPI")


class BindChoice(NamedTuple):
    """The `bind` and `start_tls` arguments for `connect`."""

    request: bytes | None
    start_tls: bool


def choose_bind(program_name: str, options: SearchOptions) -> BindChoice:
    """Return how the command `program_name` binds under `options`. Prompts for the password if -W was given."""
    if options.sasl_mechanism:
        _validate_sasl_options(options)
        return BindChoice(None, start_tls=True)
    password = _prompt_for_password() if options.prompts_for_password else options.password
    if options.is_simple_bind or options.bind_dn or password or options.ldap_version == 2:
        request = messages.encode_simple_bind(options.bind_dn, password, options.ldap_version)
        return BindChoice(request, options.start_tls)
    # The Globus commands authenticate by default. The others do so only if TLS is requested.
    if program_name in (GRID_INFO_SEARCH, HOST_SEARCH):
        if Credential.from_environment():
            return BindChoice(None, start_tls=True)
        print(f"{program_name}: no X509_USER_PROXY or X509_USER_CERT, so searching anonymously (-x)", file=sys.stderr)
    return BindChoice(None, options.start_tls)


def _validate_sasl_options(options: SearchOptions) -> None:
    if options.is_simple_bind:
        raise UserError("-x disables the certificate that -Y requires; give only one of them")
    if options.sasl_mechanism not in _CERTIFICATE_MECHANISMS:
        raise UserError(f"-Y {options.sasl_mechanism}: the only SASL mechanism is EXTERNAL")
    if not Credential.from_environment():
        raise UserError("-Y needs a credential: set X509_USER_PROXY, or X509_USER_CERT and X509_USER_KEY")


def _prompt_for_password() -> str:
    from getpass import getpass

    try:
        return getpass("Password: ")
    except EOFError:
        raise UserError("-W: no password was given") from None
