"""The trusted CAs with their CRLs and signing policies, read from a directory in OpenSSL's hashed layout."""

import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from OpenSSL import crypto

from infosys.errors import UserError
from infosys.security.file_cache import FileCache
from infosys.security.peer import MALFORMED_CERTIFICATE_ERRORS
from infosys.security.signing_policy import SigningPolicy, matches_subject_pattern, read_signing_policy
from infosys.security.x509_names import format_slash_dn, normalize_subject

type CertificatesBySubject = dict[x509.Name, list[crypto.X509]]


class CaFiles(NamedTuple):
    """The content of each file in a CA directory. It is None for a file that has never been valid."""

    certificates: dict[Path, CertificatesBySubject | None]
    crls: dict[Path, x509.CertificateRevocationList | None]
    signing_policies: dict[Path, SigningPolicy | None]


def read_certificates(path: Path) -> list[x509.Certificate]:
    """Return the certificates in the PEM file `path`, or raise UserError."""
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except MALFORMED_CERTIFICATE_ERRORS:
        raise UserError(f"{path}: not a certificate in PEM format") from None


def _read_ca_certificates(path: Path) -> CertificatesBySubject:
    certificates: CertificatesBySubject = {}
    for certificate in read_certificates(path):
        certificates.setdefault(certificate.subject, []).append(crypto.X509.from_cryptography(certificate))
    return certificates


def _read_crl(path: Path) -> x509.CertificateRevocationList:
    try:
        return x509.load_pem_x509_crl(path.read_bytes())
    except MALFORMED_CERTIFICATE_ERRORS:
        raise UserError(f"{path}: not a CRL in PEM format; fetch it again") from None


def read_ca_directory(file_cache: FileCache, directory: Path) -> CaFiles:
    """Read the certificates (HASH.0), CRLs (HASH.r0) and signing policies in `directory` through `file_cache`."""
    ca_files = CaFiles({}, {}, {})
    for path in file_cache.list_directory(directory, r"[0-9a-f]{8}\.(r?\d+|signing_policy)"):
        if path.suffix.startswith(".r"):
            ca_files.crls[path] = file_cache.read(_read_crl, path)
        elif not os.path.exists(path):
            continue  # uninstalling a CA's package can leave dangling links, which are not errors
        elif path.suffix == ".signing_policy":
            ca_files.signing_policies[path] = file_cache.read(read_signing_policy, path)
        else:
            ca_files.certificates[path] = file_cache.read(_read_ca_certificates, path)
    return ca_files


class TrustStore:
    """A snapshot of `ca_files`. OpenSSL's own directory lookup would treat a half-written CRL as a missing one."""

    def __init__(self, ca_files: CaFiles) -> None:
        self._certificates: list[crypto.X509] = []
        self._ca_subjects: set[x509.Name] = set()
        self._crls_by_issuer: dict[x509.Name, list[x509.CertificateRevocationList]] = {}
        self._x509_stores_by_crl_issuer: dict[x509.Name | None, crypto.X509Store] = {}
        self._subject_patterns_by_issuer: dict[x509.Name, list[str]] = {}
        hashes_with_crl = {path.stem for path in ca_files.crls}
        for path, certificates_by_subject in ca_files.certificates.items():
            for subject, certificates in (certificates_by_subject or {}).items():
                self._ca_subjects.add(subject)
                self._certificates += certificates
                if path.stem in hashes_with_crl:
                    self._crls_by_issuer[subject] = []
                policy_path = path.with_suffix(".signing_policy")
                if policy_path in ca_files.signing_policies:
                    policy = ca_files.signing_policies[policy_path] or {}
                    patterns = policy.get(normalize_subject(format_slash_dn(subject)), [])
                    self._subject_patterns_by_issuer.setdefault(subject, []).extend(patterns)
        for crl in ca_files.crls.values():
            if crl is not None:
                issuer_crls = self._crls_by_issuer.setdefault(crl.issuer, [])
                if crl not in issuer_crls:  # a CRL is usually installed under both OpenSSL's old and new hash
                    issuer_crls.append(crl)

    def requires_crl(self, issuer: x509.Name) -> bool:
        """Return whether the CA `issuer` has a CRL file, which must then be valid. As in Globus, it need have none."""
        return issuer in self._crls_by_issuer

    def is_allowed_by_signing_policy(self, certificate: x509.Certificate) -> bool:
        """Return whether the issuer of `certificate` may certify its subject. A CA without a policy file may."""
        patterns = self._subject_patterns_by_issuer.get(certificate.issuer)
        if patterns is None:
            return True
        subject = normalize_subject(format_slash_dn(certificate.subject))
        return any(matches_subject_pattern(pattern, subject) for pattern in patterns)

    def populate_x509_store(self, x509_store: crypto.X509Store, crl_issuers: Iterable[x509.Name] | None = None) -> None:
        """Add all CAs to `x509_store`, with the CRLs of `crl_issuers`, or all CRLs if that is None."""
        for certificate in self._certificates:
            x509_store.add_cert(certificate)
        if crl_issuers is None:
            crl_issuers = self._crls_by_issuer
        for issuer in crl_issuers:
            for crl in self._crls_by_issuer[issuer]:
                x509_store.add_crl(crl)

    def verify_chain(self, chain: Sequence[crypto.X509], now: float) -> list[x509.Certificate]:
        """Return the path from `chain[0]` to a trusted root. Raise ValueError if none is valid at the time `now`."""
        openssl_path = self._build_verified_path(chain, None, now)
        path = [certificate.to_cryptography() for certificate in openssl_path]
        for depth, certificate in enumerate(path[:-1]):
            # Outside a handshake there is no callback to accept a CA without a CRL, so check each CRL separately.
            if self.requires_crl(certificate.issuer):
                self._build_verified_path(openssl_path[depth:], certificate.issuer, now)
            if not self.is_allowed_by_signing_policy(certificate):
                raise ValueError(f"the signing policy of {format_slash_dn(certificate.issuer)} excludes the subject")
        return path

    def _build_verified_path(
        self, chain: Sequence[crypto.X509], crl_issuer: x509.Name | None, now: float
    ) -> list[crypto.X509]:
        x509_store = self._get_x509_store(crl_issuer)
        x509_store.set_time(datetime.fromtimestamp(now, UTC))
        try:
            return crypto.X509StoreContext(x509_store, chain[0], chain[1:]).get_verified_chain()
        except crypto.X509StoreContextError as error:
            raise ValueError(str(error)) from None

    def _get_x509_store(self, crl_issuer: x509.Name | None) -> crypto.X509Store:
        """Return a store that checks the leaf against the CRLs of `crl_issuer`, or checks no CRL if that is None."""
        if crl_issuer not in self._x509_stores_by_crl_issuer:
            x509_store = crypto.X509Store()
            if crl_issuer is None:
                self.populate_x509_store(x509_store, crl_issuers=[])
            else:
                self.populate_x509_store(x509_store, crl_issuers=[crl_issuer])
                x509_store.set_flags(crypto.X509StoreFlags.CRL_CHECK)
            self._x509_stores_by_crl_issuer[crl_issuer] = x509_store
        return self._x509_stores_by_crl_issuer[crl_issuer]

    def get_crl_warnings(self, now: float) -> list[str]:
        """Return a warning for each CA whose CRL is missing, or has expired at the time `now`."""
        warnings = []
        for subject in self._ca_subjects:
            name = format_slash_dn(subject)
            if not self.requires_crl(subject):
                warnings.append(f"{name} has no CRL, so its revoked certificates are accepted; run fetch-crl")
            elif all(_has_expired(crl, now) for crl in self._crls_by_issuer[subject]):
                warnings.append(f"{name} has no current CRL, so its certificates are rejected; run fetch-crl")
        return sorted(warnings)


def _has_expired(crl: x509.CertificateRevocationList, now: float) -> bool:
    return crl.next_update_utc is not None and crl.next_update_utc.timestamp() < now
