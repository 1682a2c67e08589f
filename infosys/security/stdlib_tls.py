"""Server verification for the command-line clients, which use the standard library's `ssl` module.

It applies the same checks as a node. `ssl` alone does not match `CN=host/NAME`, and can require a CRL only from all
CAs or from none.
"""

import ssl
import time
from pathlib import Path

from OpenSSL import crypto

from infosys.security.file_cache import FileCache
from infosys.security.peer import MALFORMED_CERTIFICATE_ERRORS
from infosys.security.trust import TrustStore, read_ca_directory
from infosys.security.x509_names import describe_host_mismatch


def create_client_context(ca_directory: Path | None) -> ssl.SSLContext:
    """Return a context that trusts the CAs in `ca_directory`, or the system's CAs if it is None."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    trust_store = None
    if ca_directory:
        context.load_verify_locations(capath=ca_directory)
        trust_store = TrustStore(read_ca_directory(FileCache(), ca_directory))
    else:
        context.load_default_certs()

    class VerifyingSocket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            _verify_server(self, trust_store)

    context.sslsocket_class = VerifyingSocket
    return context


def _verify_server(tls_socket: ssl.SSLSocket, trust_store: TrustStore | None) -> None:
    chain = [crypto.load_certificate(crypto.FILETYPE_ASN1, der) for der in tls_socket.get_verified_chain()]
    try:
        if trust_store:
            trust_store.verify_chain(chain, time.time())
        mismatch = describe_host_mismatch(chain[0].to_cryptography(), tls_socket.server_hostname or "")
        if mismatch:
            raise ValueError(f"it {mismatch}")
    except MALFORMED_CERTIFICATE_ERRORS as cause:
        error = ssl.SSLCertVerificationError(str(cause))
        error.verify_message = str(cause)
        raise error from None
