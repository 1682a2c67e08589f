"""Verification of VOMS attribute certificates.

The TLS handshake does not check them, and users sign their own proxies, so their content is untrusted input.
"""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509 import SignatureAlgorithmOID
from OpenSSL import crypto

from infosys.errors import UserError
from infosys.security import asn1
from infosys.security.file_cache import FileCache, read_content_lines
from infosys.security.peer import MALFORMED_CERTIFICATE_ERRORS, PeerChain, get_extension_der, log_rejection_once
from infosys.security.trust import TrustStore
from infosys.security.x509_names import format_slash_dn, normalize_subject

MAX_EXTENSION_BYTES = 32 * 1024  # one VO takes 2 to 5 KiB, and few proxies have a second VO
CLOCK_SKEW_SECONDS = 300  # the validity period starts at the time of issue on the VOMS server's clock
_MAX_LOGGED_REASON_LENGTH = 300

_ATTRIBUTE_CERTIFICATES_OID = "1.3.6.1.4.1.8005.100.100.5"
_FQANS_OID = "1.3.6.1.4.1.8005.100.100.4"
_SIGNER_CHAIN_OID = "1.3.6.1.4.1.8005.100.100.10"
_HASH_ALGORITHMS = {
    SignatureAlgorithmOID.RSA_WITH_SHA256: hashes.SHA256(),
    SignatureAlgorithmOID.RSA_WITH_SHA384: hashes.SHA384(),
    SignatureAlgorithmOID.RSA_WITH_SHA512: hashes.SHA512(),
    SignatureAlgorithmOID.ECDSA_WITH_SHA256: hashes.SHA256(),
    SignatureAlgorithmOID.ECDSA_WITH_SHA384: hashes.SHA384(),
    SignatureAlgorithmOID.ECDSA_WITH_SHA512: hashes.SHA512(),
}
_POLICY_AUTHORITY = re.compile(r"(?P<vo>[^:]+)://(?P<host>[^:]+)(:\d+)?")
_VERIFICATION_ERRORS = (*MALFORMED_CERTIFICATE_ERRORS, LookupError, crypto.Error)


class VomsServer(NamedTuple):
    vo: str
    host: str


# The normalized subject and issuer of each certificate, from the signer towards the root.
type NameChain = list[tuple[str, str]]


def _read_lsc_file(path: Path) -> list[NameChain]:
    name_lists: list[list[str]] = [[]]
    for line_number, line in read_content_lines(path):
        name = line.strip('"')
        if line.startswith("-"):  # "------ NEXT CHAIN ------"
            name_lists.append([])
        elif name.startswith("/"):
            name_lists[-1].append(normalize_subject(name))
        else:
            raise UserError(f"{path}:{line_number}: expected a DN in slash form, such as /O=Grid/CN=voms.example.org")
    if not any(name_lists) or any(len(names) % 2 for names in name_lists):
        raise UserError(f"{path}: expected the VOMS server's subject on one line and its issuer on the next")
    return [list(zip(names[::2], names[1::2], strict=True)) for names in name_lists if names]


def read_voms_directory(file_cache: FileCache, directory: Path) -> dict[VomsServer, list[NameChain]]:
    """Return the trusted signer chains in each file VO/HOST.lsc under `directory`, read through `file_cache`."""
    return {
        VomsServer(vo_directory.name, path.stem.lower()): file_cache.read(_read_lsc_file, path) or []
        for vo_directory in file_cache.list_directory(directory, r"[^.].*")
        if os.path.isdir(vo_directory)
        for path in file_cache.list_directory(vo_directory, r"[^.].*\.lsc")
    }


def _parse_timestamp(generalized_time: Any) -> float:
    return datetime.strptime(bytes(generalized_time).decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC).timestamp()


def _check_signature(attribute_certificate: Any, signer: x509.Certificate) -> None:
    public_key = signer.public_key()
    signature = attribute_certificate["signature"].asOctets()
    signed_bytes = bytes(attribute_certificate["signed"])
    algorithm_oid = str(attribute_certificate["algorithm"]["oid"])
    hash_algorithm = _HASH_ALGORITHMS.get(x509.ObjectIdentifier(algorithm_oid))
    try:
        if hash_algorithm and isinstance(public_key, rsa.RSAPublicKey):
            public_key.verify(signature, signed_bytes, padding.PKCS1v15(), hash_algorithm)
        elif hash_algorithm and isinstance(public_key, ec.EllipticCurvePublicKey):
            public_key.verify(signature, signed_bytes, ec.ECDSA(hash_algorithm))
        else:
            raise ValueError(f"expected an RSA or ECDSA signature with SHA-2, got algorithm {algorithm_oid}")
    except InvalidSignature:
        raise ValueError("the signature is invalid") from None


def _check_holder(info: Any, user_certificate: x509.Certificate) -> None:
    holder = info["holder"]["certificate"]
    # RFC 5755 specifies the holder's issuer here, but VOMS writes the holder's subject.
    accepted_names = (user_certificate.subject.public_bytes(), user_certificate.issuer.public_bytes())
    has_accepted_name = any(bytes(name) in accepted_names for name in holder["names"])
    if int(holder["serial"]) != user_certificate.serial_number or not has_accepted_name:
        raise ValueError("the holder is not the client's certificate")


def _check_validity(info: Any, now: float) -> None:
    start = _parse_timestamp(info["validity"]["start"]) - CLOCK_SKEW_SECONDS
    if not start <= now <= _parse_timestamp(info["validity"]["end"]):
        raise ValueError("the attributes have expired, or are not valid yet")
    for extension in info["extensions"]:
        if extension["critical"].isValue and extension["critical"]:
            raise ValueError(f"the critical extension {extension['oid']} is not supported")


def _find_by_oid(items: Any, oid: str) -> Any:
    for item in items:
        if str(item["oid"]) == oid:
            return item
    raise ValueError(f"the attribute or extension {oid} is missing")


def _decode_attribute_certificates(peer: PeerChain) -> list[Any]:
    """Return the attribute certificates in the newest proxy of `peer` that has any."""
    for proxy in peer.proxies:
        extension = get_extension_der(proxy, _ATTRIBUTE_CERTIFICATES_OID)
        if not extension:
            continue
        if len(extension) > MAX_EXTENSION_BYTES:
            raise ValueError(f"the extension has more than {MAX_EXTENSION_BYTES} bytes")
        return [certificate for group in asn1.decode(extension, asn1.ATTRIBUTE_CERTIFICATES) for certificate in group]
    return []


@dataclass(frozen=True, slots=True)
class VomsVerifier:
    signer_chains: dict[VomsServer, list[NameChain]]
    trust_store: TrustStore

    def get_verified_fqans(self, peer: PeerChain, now: float) -> tuple[str, ...]:
        """Return the FQANs of `peer` that are valid at the time `now`, with the primary FQAN first."""
        subject = format_slash_dn(peer.end_entity.subject)
        try:
            attribute_certificates = _decode_attribute_certificates(peer)
        except _VERIFICATION_ERRORS as error:
            log_rejection_once("VOMS attributes", subject, str(error))
            return ()
        fqans: list[str] = []
        for attribute_certificate in attribute_certificates:
            try:
                fqans += self._verify_attribute_certificate(attribute_certificate, peer.end_entity, now)
            except _VERIFICATION_ERRORS as error:
                log_rejection_once("VOMS attributes", subject, str(error)[:_MAX_LOGGED_REASON_LENGTH])
        return tuple(dict.fromkeys(fqans))

    def _verify_attribute_certificate(
        self, attribute_certificate: Any, user_certificate: x509.Certificate, now: float
    ) -> list[str]:
        info = asn1.decode(attribute_certificate["signed"], asn1.ATTRIBUTE_CERTIFICATE_INFO)
        encoded_values = _find_by_oid(info["attributes"], _FQANS_OID)["values"]
        attribute = asn1.decode(next(iter(encoded_values), b""), asn1.FQANS)
        authority = _POLICY_AUTHORITY.fullmatch("".join(map(str, attribute["authorities"])))
        if not authority:
            raise ValueError("expected a policy authority of the form VO://HOST:PORT")
        server = VomsServer(authority["vo"], authority["host"].lower())
        _check_signature(attribute_certificate, self._verify_signer(info, server, now))
        _check_holder(info, user_certificate)
        _check_validity(info, now)
        fqans = [bytes(value).decode() for value in attribute["values"]]
        if not all(f"{fqan}/".startswith(f"/{server.vo}/") and fqan.isprintable() for fqan in fqans):
            raise ValueError(f"the server of {server.vo} granted an FQAN outside that VO")
        return fqans

    def _verify_signer(self, info: Any, server: VomsServer, now: float) -> x509.Certificate:
        """Return the signer's certificate in `info`. Raise ValueError unless it is trusted for `server`."""
        lsc_name = f"{server.vo}/{server.host}.lsc"
        trusted_chains = self.signer_chains.get(server)
        if not trusted_chains:
            raise ValueError(f"tls.voms_folder has no {lsc_name}")
        extension = _find_by_oid(info["extensions"], _SIGNER_CHAIN_OID)
        encoded_chain = asn1.decode(extension["value"], asn1.CERTIFICATES)["chain"]
        chain = [crypto.load_certificate(crypto.FILETYPE_ASN1, bytes(der)) for der in encoded_chain]
        path = self.trust_store.verify_chain(chain, now)
        signer = path[0]
        name_chain = [_get_normalized_names(certificate) for certificate in path]
        if not any(name_chain[: len(trusted_chain)] == trusted_chain for trusted_chain in trusted_chains):
            raise ValueError(f"the signer {format_slash_dn(signer.subject)} is not listed in {lsc_name}")
        if [bytes(name) for name in info["issuer"]["names"]] != [signer.subject.public_bytes()]:
            raise ValueError("the issuer name is not the subject of the signer")
        return signer


def _get_normalized_names(certificate: x509.Certificate) -> tuple[str, str]:
    subject = normalize_subject(format_slash_dn(certificate.subject))
    issuer = normalize_subject(format_slash_dn(certificate.issuer))
    return subject, issuer
