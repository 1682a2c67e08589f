"""A temporary grid PKI. Only create_grid_proxy and create_voms_proxy need external programs.

ca = CertificateAuthority(tmp_path / "ca")
host = ca.issue_host()
Credentials(host.certificate, host.key, ca.ca_directory, ca.voms_directory)
proxy = ca.issue_user("Alice").create_proxy()
run_command("ldapsearch", "-ZZ", "-Y", "EXTERNAL", ..., env=ca.get_environment(proxy))
"""

import hashlib
import itertools
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from tests.support.files import write_file
from tests.support.processes import run_command

INHERIT_ALL_POLICY = bytes.fromhex("300c300a06082b06010505071501")
INDEPENDENT_POLICY = bytes.fromhex("300c300a06082b06010505071502")
VOMS_HOST = "voms.example.org"
_PROXY_CERT_INFO_OID = "1.3.6.1.5.5.7.1.14"
_KEY_USAGES = [
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
]
_serial_numbers = itertools.count(1000)


def get_time_from_now(hours):
    return datetime.now(UTC) + timedelta(hours=hours)


def build_extension(oid, der):
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), der)


def build_key_usage(*granted_usages):
    return x509.KeyUsage(**{usage: usage in granted_usages for usage in _KEY_USAGES})


def build_alternative_names(*hosts):
    names = []
    for host in hosts:
        is_address = host[0].isdigit() or ":" in host
        names.append(x509.IPAddress(ip_address(host)) if is_address else x509.DNSName(host))
    return x509.SubjectAlternativeName(names)


def append_common_name(parent_name, common_name):
    return x509.Name([*parent_name, x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def compute_subject_hash(name):
    """Return OpenSSL's hash of a short `name`: of its lowercase UTF8String encoding, without the outer header."""
    utf8_type = x509.name._ASN1Type.UTF8String
    attributes = [x509.NameAttribute(attribute.oid, attribute.value.lower(), utf8_type) for attribute in name]
    digest = hashlib.sha1(x509.Name(attributes).public_bytes()[2:]).digest()
    return digest[3::-1].hex()


@dataclass
class Identity:
    certificate: Path
    key: Path  # for a proxy, the same file as `certificate`
    subject: str  # in slash form; for a proxy, the subject of its user

    @property
    def x509(self):
        return x509.load_pem_x509_certificate(self.certificate.read_bytes())

    @property
    def private_key(self):
        return load_pem_private_key(self.key.read_bytes(), None, unsafe_skip_rsa_key_validation=True)

    def create_proxy(self, *extensions, hours=12, policy=INHERIT_ALL_POLICY):
        """Return an RFC 3820 proxy with `extensions` and `policy`. With negative `hours` it has expired."""
        serial_number = next(_serial_numbers)
        subject = append_common_name(self.x509.subject, str(serial_number))
        critical_extensions = [
            build_extension(_PROXY_CERT_INFO_OID, policy),
            build_key_usage("digital_signature", "key_encipherment"),
        ]
        certificate_pem, key_pem = sign_certificate(subject, self, hours, critical_extensions, extensions)
        chain = x509.load_pem_x509_certificates(self.certificate.read_bytes())
        chain_pem = b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)
        path = self.certificate.with_name(f"proxy{serial_number}.pem")
        write_file(path, certificate_pem + key_pem + chain_pem, mode=0o600)
        return Identity(path, path, self.subject)


def sign_certificate(subject, issuer, hours, critical_extensions, other_extensions=()):
    """Return a new certificate and its key in PEM format. If `issuer` is None, it is self-signed."""
    key = rsa.generate_private_key(65537, 2048)
    issuer_name = issuer.x509.subject if issuer else subject
    issuer_key = issuer.private_key if issuer else key
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), next(_serial_numbers), get_time_from_now(-48), get_time_from_now(hours)
    )
    key_identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    ]
    for extension in [*critical_extensions, *other_extensions, *key_identifiers]:
        builder = builder.add_extension(extension, critical=extension in critical_extensions)
    certificate_pem = builder.sign(issuer_key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return certificate_pem, key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())


class CertificateAuthority:
    """A CA. Its certificate, CRL and signing policy are in `ca_directory`, and `voms_directory` starts empty."""

    BASE_NAME = x509.Name.from_rfc4514_string("DC=example,DC=org")

    def __init__(self, directory, name="Test CA", parent=None):
        self.directory = directory
        self.voms_directory = directory / "vomsdir"
        self.ca_directory = parent.ca_directory if parent else directory / "certificates"
        self.voms_directory.mkdir(parents=True, exist_ok=True)
        critical_extensions = [x509.BasicConstraints(True, None), build_key_usage("key_cert_sign", "crl_sign")]
        self.identity = self._issue_certificate(name, parent and parent.identity, 24 * 365, critical_extensions)
        self.subject = self.identity.subject
        self.certificate = self.ca_directory / f"{compute_subject_hash(self.identity.x509.subject)}.0"
        self.crl = self.certificate.with_suffix(".r0")
        self.signing_policy = self.certificate.with_suffix(".signing_policy")
        self._revoked_serial_numbers = []
        write_file(self.certificate, self.identity.certificate.read_bytes())
        write_file(
            self.signing_policy,
            f"access_id_CA X509 '{self.subject}'\npos_rights globus CA:sign\n"
            "cond_subjects globus '\"/DC=org/DC=example/*\"'\n",
        )
        self.write_crl()

    def _issue_certificate(self, name, issuer, hours, critical_extensions, other_extensions=()):
        subject = append_common_name(self.BASE_NAME, name)
        certificate_pem, key_pem = sign_certificate(subject, issuer, hours, critical_extensions, other_extensions)
        certificate_path = write_file(self.directory / f"{next(_serial_numbers)}.pem", certificate_pem)
        key_path = write_file(certificate_path.with_suffix(".key"), key_pem, mode=0o600)
        return Identity(certificate_path, key_path, f"/DC=org/DC=example/CN={name}")

    def issue_user(self, name, *extensions, hours=24 * 30):
        key_usage = build_key_usage("digital_signature", "key_encipherment")
        critical_extensions = [x509.BasicConstraints(False, None), key_usage]
        return self._issue_certificate(name, self.identity, hours, critical_extensions, extensions)

    def issue_host(self, *names, hours=24 * 30):
        names = names or ("localhost", "127.0.0.1", "::1")
        return self.issue_user(names[0], build_alternative_names(*names), hours=hours)

    def revoke(self, identity):
        self._revoked_serial_numbers.append(identity.x509.serial_number)
        self.write_crl()

    def write_crl(self, hours=24 * 7):
        issue_time = get_time_from_now(-48)
        revoked = [
            x509.RevokedCertificateBuilder(serial, issue_time).build() for serial in self._revoked_serial_numbers
        ]
        builder = x509.CertificateRevocationListBuilder(
            self.identity.x509.subject, issue_time, get_time_from_now(hours), revoked_certificates=revoked
        )
        write_file(self.crl, builder.sign(self.identity.private_key, hashes.SHA256()).public_bytes(Encoding.PEM))

    def issue_voms_signer(self, vo):
        """Return a VOMS signer, which is listed for `vo` in `voms_directory`."""
        signer = self.issue_host(VOMS_HOST)
        write_file(self.voms_directory / vo / f"{VOMS_HOST}.lsc", f"{signer.subject}\n{self.subject}\n")
        return signer

    def get_environment(self, identity=None):
        """Return an environment in which the OpenLDAP, Globus and ARC tools trust this CA and present `identity`."""
        variables = {"X509_CERT_DIR": self.ca_directory, "LDAPTLS_CACERT": self.certificate}
        if identity:
            variables |= {"LDAPTLS_CERT": identity.certificate, "LDAPTLS_KEY": identity.key}
            variables |= {"X509_USER_CERT": identity.certificate, "X509_USER_KEY": identity.key}
            if identity.certificate == identity.key:
                variables["X509_USER_PROXY"] = identity.certificate
        return os.environ | {name: str(value) for name, value in variables.items()}

    def create_grid_proxy(self, user, *options):
        return self._run_proxy_program("grid-proxy-init", user, *options)

    def create_voms_proxy(self, user, signer, vo, *fqans, options=()):
        arguments = ["-rfc", "-vomslife", 6, "-voms", vo, "-uri", f"{VOMS_HOST}:15000"]
        arguments += ["-hostcert", signer.certificate, "-hostkey", signer.key]
        for fqan in fqans or [f"/{vo}/Role=NULL/Capability=NULL"]:
            arguments += ["-fqan", fqan]
        return self._run_proxy_program("voms-proxy-fake", user, *arguments, *options)

    def _run_proxy_program(self, program, user, *options):
        path = self.directory / f"proxy{next(_serial_numbers)}.pem"
        file_options = ["-certdir", self.ca_directory, "-cert", user.certificate, "-key", user.key, "-out", path]
        process = run_command(program, *file_options, *options, env=self.get_environment(), cwd=self.directory)
        assert path.exists(), process.stdout + process.stderr
        return Identity(path, path, user.subject)
