"""The verified certificate chain of a TLS peer, split into RFC 3820 proxies and the end-entity certificate."""

import logging
from dataclasses import dataclass
from functools import lru_cache

from cryptography import x509
from OpenSSL import SSL, crypto

from infosys.errors import escape_unprintable
from infosys.security import asn1
from infosys.security.x509_names import get_certified_hosts

log = logging.getLogger(__name__)

_MAX_DEDUPLICATED_LOG_MESSAGES = 1024
_PROXY_CERT_INFO_OID = "1.3.6.1.5.5.7.1.14"
# "Inherit all", and Globus's "limited", which lacks only the right to start jobs.
_INHERITING_POLICY_OIDS = {"1.3.6.1.5.5.7.21.1", "1.3.6.1.4.1.3536.1.1.1.9"}

# `cryptography` is stricter than OpenSSL, and raises these for some certificates that passed the handshake.
MALFORMED_CERTIFICATE_ERRORS = (
    ValueError,
    TypeError,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True, slots=True)
class PeerChain:
    proxies: list[x509.Certificate]  # newest first
    end_entity: x509.Certificate  # the certificate that a CA issued
    path_to_root: list[crypto.X509]  # starts with `end_entity`


@lru_cache(_MAX_DEDUPLICATED_LOG_MESSAGES)
def log_rejection_once(credential_type: str, subject: str, reason: str) -> None:
    """Log that the `credential_type` of the peer `subject` is ignored for `reason`, unless that was logged before."""
    log.info("ignoring the %s of %s: %s", credential_type, subject, escape_unprintable(reason))


def get_extension_der(certificate: x509.Certificate, oid: str) -> bytes | None:
    """Return the encoded value of the extension `oid` in `certificate`, or None if it has no such extension."""
    for extension in certificate.extensions:
        if extension.oid.dotted_string == oid:
            return bytes(extension.value.public_bytes())
    return None


def get_peer_chain(connection: SSL.Connection) -> PeerChain | None:
    """Return the chain of the peer of `connection`.

    Return None if the peer is not authenticated, or if one of its proxies does not inherit the rights of its issuer.
    """
    # Before the Finished message, the chain is verified but the peer has not proved that it has the private key.
    if not connection.get_peer_finished():
        return None
    chain = connection.get_verified_chain() or []
    proxies: list[x509.Certificate] = []
    try:
        for depth, openssl_certificate in enumerate(chain):
            certificate = openssl_certificate.to_cryptography()
            proxy_info = get_extension_der(certificate, _PROXY_CERT_INFO_OID)
            if proxy_info is None:
                return PeerChain(proxies, certificate, chain[depth:])
            policy = asn1.decode(proxy_info, asn1.PROXY_CERT_INFO)["policy"]
            if str(policy["language"]) not in _INHERITING_POLICY_OIDS:
                return None
            proxies.append(certificate)
    except MALFORMED_CERTIFICATE_ERRORS:
        return None
    return None


def get_peer_hosts(connection: SSL.Connection) -> set[str]:
    """Return the host names and addresses that a CA certified for the peer of `connection`. Proxies add none."""
    peer = get_peer_chain(connection)
    return get_certified_hosts(peer.end_entity) if peer else set()
