"""Sends GRRP messages from the command line, through ldap3."""

import ssl
from contextlib import suppress
from typing import Any

import ldap3
from ldap3.core.exceptions import LDAPException

from infosys.client.ldap import ServerUnreachableError
from infosys.client.tls import Credential, create_tls_context
from infosys.errors import escape_unprintable
from infosys.hostname import get_fully_qualified_hostname, is_loopback
from infosys.ldap.result import LdapError
from infosys.ldap.url import Url
from infosys.sources.grrp.messages import AddRequest


class _GridTls(ldap3.Tls):  # type: ignore[misc]  # ldap3 has no annotations
    """Verifies the server as the other commands do. ldap3's own check knows neither grid host names nor CRLs."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(validate=ssl.CERT_REQUIRED)
        self._context = context

    def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
        connection.socket = self._context.wrap_socket(connection.socket, server_hostname=connection.server.host)


def send_add_request(url: Url, request: AddRequest, *, start_tls: bool, timeout_seconds: float) -> None:
    """Send `request` to the server at `url`, waiting at most `timeout_seconds` for each response.

    With `start_tls` or an ldaps URL, the server is verified and the user's credential, if any, is presented. Raises
    LdapError if the server rejects the request, and ServerUnreachableError if there is no valid response.
    """
    uses_tls = start_tls or url.tls
    credential = Credential.from_environment() if uses_tls else None
    server = ldap3.Server(
        url.host,
        url.port,
        use_ssl=url.tls,
        tls=_GridTls(create_tls_context(credential)) if uses_tls else None,
        get_info=ldap3.NONE,
        connect_timeout=timeout_seconds,
    )
    sasl_options = {"authentication": ldap3.SASL, "sasl_mechanism": ldap3.EXTERNAL, "sasl_credentials": ""}
    connection = ldap3.Connection(server, auto_referrals=False, check_names=False, **sasl_options if credential else {})
    attributes = {"objectClass": ["Mds"]} | request.attributes  # ldap3 requires a class, which mdsreg lacks
    server_url = url._replace(base="")
    try:
        connection.open(read_server_info=False)
        connection.socket.settimeout(timeout_seconds)
        if start_tls and not url.tls and not connection.start_tls(read_server_info=False):
            raise ServerUnreachableError(f"{server_url} does not offer TLS")
        if not (connection.bind(read_server_info=False) and connection.add(request.dn, attributes=attributes)):
            raise LdapError(connection.result["result"], escape_unprintable(connection.result["message"]))
    except (LDAPException, OSError, UnicodeError) as error:
        cause = escape_unprintable(connection.last_error or str(error))
        raise ServerUnreachableError(f"{server_url}: {cause}") from None
    except IndexError, KeyError, TypeError, ValueError:
        # ldap3's decoder does not check its input.
        raise ServerUnreachableError(f"{server_url}: the response is not valid LDAP") from None
    finally:
        with suppress(LDAPException, OSError):
            connection.unbind()


def get_default_host(receiver_host: str) -> str:
    """Return the name of this host that resolves to the address from which `receiver_host` sees it connect."""
    if is_loopback(receiver_host):
        return "::1" if ":" in receiver_host else "127.0.0.1"
    return get_fully_qualified_hostname()
