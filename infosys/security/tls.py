"""OpenSSL contexts, and the connection creators that pass them to Twisted."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from OpenSSL import SSL, crypto
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator, IOpenSSLServerConnectionCreator
from twisted.protocols.tls import TLSMemoryBIOProtocol
from twisted.python.failure import Failure
from zope.interface import implementer

from infosys.errors import UserError, escape_unprintable
from infosys.paths import is_directory
from infosys.security.peer import MALFORMED_CERTIFICATE_ERRORS
from infosys.security.trust import TrustStore, read_certificates
from infosys.security.x509_names import describe_host_mismatch, normalize_ip_address

_VerifyCode = SSL.X509VerificationCodes
# Each completes the sentence "the certificate of HOST ...".
_VERIFY_ERROR_PHRASES = {
    _VerifyCode.ERR_CERT_HAS_EXPIRED: "has expired",
    _VerifyCode.ERR_CERT_NOT_YET_VALID: "is not valid yet",
    _VerifyCode.ERR_CERT_REVOKED: "is revoked",
    _VerifyCode.ERR_CRL_HAS_EXPIRED: "is from a CA whose CRL has expired; run fetch-crl",
    _VerifyCode.ERR_UNABLE_TO_GET_CRL: "is from a CA whose CRL is unusable; run fetch-crl",
    _VerifyCode.ERR_PROXY_CERTIFICATES_NOT_ALLOWED: "is a proxy",
    _VerifyCode.ERR_DEPTH_ZERO_SELF_SIGNED_CERT: "is not from a trusted CA",
    _VerifyCode.ERR_SELF_SIGNED_CERT_IN_CHAIN: "is not from a trusted CA",
    _VerifyCode.ERR_UNABLE_TO_GET_ISSUER_CERT: "is not from a trusted CA",
    _VerifyCode.ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY: "is not from a trusted CA",
}


@dataclass(frozen=True, eq=False)
class KeyPair:
    """A host, user or proxy certificate, with its chain and its private key."""

    path: Path
    chain: list[x509.Certificate]
    private_key: object

    def check_expiry(self) -> None:
        """Raise UserError if a certificate in the chain has expired."""
        expiry = min(certificate.not_valid_after_utc for certificate in self.chain)
        if expiry.timestamp() < time.time():
            raise UserError(f"{self.path}: expired on {expiry:%Y-%m-%d at %H:%M} UTC; renew it")

    def add_to_context(self, context: SSL.Context) -> None:
        """Make connections that use `context` present this key pair."""
        context.use_certificate(self.chain[0])
        for certificate in self.chain[1:]:
            context.add_extra_chain_cert(certificate)
        context.use_privatekey(self.private_key)  # type: ignore[arg-type]


def read_key_pair(certificate_path: Path, key_path: Path) -> KeyPair:
    """Read the PEM files `certificate_path` and `key_path`. Raise UserError unless they are a usable, current pair."""
    chain = read_certificates(certificate_path)
    try:
        private_key = load_pem_private_key(key_path.read_bytes(), password=None)
    except TypeError:
        raise UserError(f"{key_path}: the key has a pass phrase; use a key without one, or a proxy") from None
    except ValueError, UnsupportedAlgorithm:
        raise UserError(f"{key_path}: not a private key in PEM format") from None
    if private_key.public_key() != chain[0].public_key():
        raise UserError(f"{key_path}: not the key of {certificate_path}")
    key_pair = KeyPair(certificate_path, chain, private_key)
    key_pair.check_expiry()
    try:
        key_pair.add_to_context(_create_base_context())
    except (SSL.Error, TypeError) as error:
        raise UserError(f"{certificate_path}: OpenSSL rejects the certificate or its key: {error}") from None
    return key_pair


def _create_base_context() -> SSL.Context:
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_cipher_list(b"ECDHE+AESGCM:ECDHE+CHACHA20")  # applies to TLS 1.2; all TLS 1.3 suites are allowed
    # A resumed session has no verified chain, and renegotiation could change the peer's identity.
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.set_options(SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION | SSL.OP_NO_COMPRESSION)
    return context


def create_grid_context(trust_store: TrustStore, key_pair: KeyPair | None, *, accept_proxies: bool) -> SSL.Context:
    """Return a context that presents `key_pair` and verifies peers against `trust_store`.

    A peer may present a proxy certificate only if `accept_proxies` is set.
    """
    context = _create_base_context()
    if key_pair:
        key_pair.add_to_context(context)
    x509_store = context.get_cert_store()
    assert x509_store is not None
    trust_store.populate_x509_store(x509_store)
    # CRL_CHECK alone checks only the leaf, and would accept the proxy of a revoked user.
    flags = crypto.X509StoreFlags.CRL_CHECK | crypto.X509StoreFlags.CRL_CHECK_ALL
    if accept_proxies:
        flags |= crypto.X509StoreFlags.ALLOW_PROXY_CERTS
    x509_store.set_flags(flags)

    def verify_certificate(_: SSL.Connection, certificate: crypto.X509, code: int, _depth: int, is_valid: int) -> bool:
        return bool(is_valid) or _is_optional_crl_error(trust_store, certificate, code)

    context.set_verify(SSL.VERIFY_PEER, verify_certificate)
    context.set_app_data(trust_store)
    return context


def _is_optional_crl_error(trust_store: TrustStore | None, certificate: crypto.X509, code: int) -> bool:
    """Return whether the error `code` only reports that the issuer of `certificate` publishes no CRL."""
    if trust_store is None or code != _VerifyCode.ERR_UNABLE_TO_GET_CRL:
        return False
    try:
        return not trust_store.requires_crl(certificate.to_cryptography().issuer)
    except MALFORMED_CERTIFICATE_ERRORS:
        return False


@implementer(IOpenSSLServerConnectionCreator)
@dataclass(frozen=True)
class ServerTls:
    """Creates server connections. It calls `get_context` for each, so reloaded files apply to the next connection."""

    get_context: Callable[[], SSL.Context]

    def serverConnectionForTLS(self, tlsProtocol: TLSMemoryBIOProtocol) -> SSL.Connection:
        return SSL.Connection(self.get_context())


@implementer(IOpenSSLClientConnectionCreator)
class ClientTls:
    """Creates client connections, which fail with a UserError unless the server's certificate is valid for `host`."""

    def __init__(self, host: str, get_context: Callable[[], SSL.Context]) -> None:
        try:
            self._host = host.encode("idna").decode()
        except UnicodeError:
            raise UserError(f"{escape_unprintable(host)} is not a host name") from None
        self._get_context = get_context

    def clientConnectionForTLS(self, tlsProtocol: TLSMemoryBIOProtocol) -> SSL.Connection:
        connection = SSL.Connection(self._get_context())
        connection.set_app_data(tlsProtocol)
        connection.set_verify(SSL.VERIFY_PEER, self._verify_certificate)
        if not normalize_ip_address(self._host):
            connection.set_tlsext_host_name(self._host.removesuffix(".").encode())
        return connection

    def _verify_certificate(
        self, connection: SSL.Connection, certificate: crypto.X509, code: int, depth: int, is_valid: int
    ) -> bool:
        trust_store = connection.get_context().get_app_data()
        if is_valid or _is_optional_crl_error(trust_store, certificate, code):
            error_phrase = self._describe_name_error(trust_store, certificate, is_leaf=depth == 0)
        else:
            error_phrase = _VERIFY_ERROR_PHRASES.get(code, f"fails verification with OpenSSL error {code}")
        if error_phrase is None:
            return True
        error = UserError(f"the certificate of {self._host} {error_phrase}")
        connection.get_app_data().failVerification(Failure(error))
        return False

    def _describe_name_error(
        self, trust_store: TrustStore | None, openssl_certificate: crypto.X509, *, is_leaf: bool
    ) -> str | None:
        if not (is_leaf or trust_store):
            return None
        try:
            certificate = openssl_certificate.to_cryptography()
            is_root = not is_leaf and certificate.subject == certificate.issuer
            if trust_store and not is_root and not trust_store.is_allowed_by_signing_policy(certificate):
                return "has a subject that the signing policy of its CA excludes"
            return describe_host_mismatch(certificate, self._host) if is_leaf else None
        except MALFORMED_CERTIFICATE_ERRORS:
            return "is malformed"


def create_web_client_tls(host: str, cafile: Path | None = None, capath: Path | None = None) -> ClientTls:
    """Return client-side TLS, without a client certificate, for the web server `host`.

    It trusts the CAs in the file `cafile` and the directory `capath`, or the system's CAs if both are None.
    """
    if not (cafile or capath):
        cache_key = (int(time.monotonic()) // 3600, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        return ClientTls(host, lambda: _get_system_context(cache_key))
    context = _create_base_context()
    if capath and not is_directory(capath):
        raise UserError(f"{capath}: not a directory")
    try:
        context.load_verify_locations(cafile and bytes(cafile), capath and bytes(capath))
    except SSL.Error:
        raise UserError(f"{cafile}: not a readable file of CA certificates in PEM format") from None
    return ClientTls(host, lambda: context)


@lru_cache(1)
def _get_system_context(cache_key: object) -> SSL.Context:
    """Loading the system's CAs takes longer than a handshake, so it is repeated only for a new `cache_key`."""
    context = _create_base_context()
    context.set_default_verify_paths()
    return context
