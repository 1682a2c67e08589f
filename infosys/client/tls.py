"""The TLS settings of a client, from the X509_* environment variables that grid tools share."""

import os
from typing import TYPE_CHECKING, NamedTuple

from infosys.errors import UserError

if TYPE_CHECKING:
    import ssl

DEFAULT_CA_DIRECTORY = "/etc/grid-security/certificates"


class Credential(NamedTuple):
    """The PEM files of a client certificate and its key. A proxy has both in one file."""

    certificate_path: str
    key_path: str

    @classmethod
    def from_environment(cls) -> Credential | None:
        """Return the credential of X509_USER_PROXY, else of X509_USER_CERT and X509_USER_KEY, else None."""
        proxy_path = os.environ.get("X509_USER_PROXY")
        if proxy_path:
            return cls(proxy_path, proxy_path)
        certificate_path = os.environ.get("X509_USER_CERT")
        if certificate_path:
            return cls(certificate_path, os.environ.get("X509_USER_KEY") or certificate_path)
        return None


def create_tls_context(credential: Credential | None) -> ssl.SSLContext:
    """Return a context that trusts the CAs of X509_CERT_DIR, and presents `credential` if there is one."""
    # Imported here, so that a search in clear text does not spend its start-up time on them.
    import ssl
    from pathlib import Path

    from infosys.paths import is_directory
    from infosys.security.stdlib_tls import create_client_context

    configured_directory = os.environ.get("X509_CERT_DIR")
    ca_directory = Path(configured_directory or DEFAULT_CA_DIRECTORY)
    if is_directory(ca_directory):
        context = create_client_context(ca_directory)
    elif configured_directory:
        raise UserError(f"X509_CERT_DIR is {configured_directory}, which is not a directory")
    else:
        context = create_client_context(None)
    if credential:
        try:
            context.load_cert_chain(credential.certificate_path, credential.key_path)
        except OSError as error:
            cause = "not a PEM certificate with its key" if isinstance(error, ssl.SSLError) else error.strerror
            paths = " and ".join(dict.fromkeys(credential))
            raise UserError(f"cannot use the credential in {paths}: {cause}") from None
    return context
