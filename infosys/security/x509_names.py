"""The names in a certificate: its subject in the slash form of grid tools, and its host names."""

import re
from ipaddress import ip_address

from cryptography import x509
from cryptography.x509 import NameOID

from infosys.errors import escape_unprintable

# The attributes that OpenSSL labels differently from RFC 4514.
_OPENSSL_LABELS = {
    NameOID.EMAIL_ADDRESS: "emailAddress",
    NameOID.SERIAL_NUMBER: "serialNumber",
    NameOID.STREET_ADDRESS: "street",
    NameOID.SURNAME: "SN",
    NameOID.GIVEN_NAME: "GN",
    NameOID.TITLE: "title",
    NameOID.POSTAL_CODE: "postalCode",
    NameOID.DN_QUALIFIER: "dnQualifier",
    NameOID.BUSINESS_CATEGORY: "businessCategory",
    NameOID.ORGANIZATION_IDENTIFIER: "organizationIdentifier",
    NameOID.UNSTRUCTURED_NAME: "unstructuredName",
}
_UNPRINTABLE_CHARACTER = re.compile(r"[^ -~]")
# "CN=host/ce.example.org" is a common name, so a "/" is escaped only where it would look like a new component.
_AMBIGUOUS_CHARACTER = re.compile(r"[^ -~]|\\|[/+](?=[\w.]+=)")
_NEEDLESSLY_ESCAPED_SLASH = re.compile(r"\\/(?![\w.]+=)")
_HOST_IN_COMMON_NAME = re.compile(r"(?:host/|ldap/)?(?P<host>(?:\*|[a-z0-9-]+)(?:\.[a-z0-9-]+)+)")
_MAX_HOSTS_IN_MESSAGE = 5


def _escape_as_hex(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))


def _format_attribute(attribute: x509.NameAttribute[str | bytes]) -> str:
    label = _OPENSSL_LABELS.get(attribute.oid, attribute.rfc4514_attribute_name)
    value = attribute.value.hex() if isinstance(attribute.value, bytes) else attribute.value
    return f"{label}={_AMBIGUOUS_CHARACTER.sub(_escape_as_hex, value)}"


def format_slash_dn(name: x509.Name) -> str:
    """Return `name` in the form /DC=org/CN=Name. Different names never give the same string."""
    return "".join("/" + "+".join(map(_format_attribute, rdn)) for rdn in name.rdns)


def normalize_subject(subject: str) -> str:
    """Return a form of the slash DN `subject` that does not depend on letter case, escaping or attribute aliases."""
    subject = _UNPRINTABLE_CHARACTER.sub(_escape_as_hex, subject)
    subject = _NEEDLESSLY_ESCAPED_SLASH.sub("/", subject).lower()
    return re.sub("/(e|email)=", "/emailaddress=", subject).replace("/userid=", "/uid=")


def get_certified_hosts(certificate: x509.Certificate) -> set[str]:
    """Return the lowercase DNS names and the IP addresses in `certificate`.

    The common name is used only if there are no such alternative names (RFC 6125, 6.4.4).
    """
    alternative_names = {
        str(name.value).lower()
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    }
    if alternative_names:
        return alternative_names
    common_names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    matches = (_HOST_IN_COMMON_NAME.fullmatch(str(name.value).lower()) for name in common_names)
    return {match["host"] for match in matches if match}


def normalize_ip_address(host: str) -> str | None:
    """Return the canonical form of `host` if it is an IP address, or else None."""
    try:
        return str(ip_address(host))
    except ValueError:
        return None


def matches_host(certified_hosts: set[str], host: str) -> bool:
    """Return whether `host` is one of `certified_hosts`. A wildcard matches the first label of a DNS name."""
    address = normalize_ip_address(host)
    if address:
        return address in certified_hosts
    host = host.lower().removesuffix(".")
    domain = host.partition(".")[2]
    return host in certified_hosts or ("." in domain and f"*.{domain}" in certified_hosts)


def describe_host_mismatch(certificate: x509.Certificate, host: str) -> str | None:
    """Return None if `certificate` is valid for `host`, or else a phrase that names the hosts that it is valid for."""
    certified_hosts = get_certified_hosts(certificate)
    if matches_host(certified_hosts, host):
        return None
    listed_hosts = ", ".join(sorted(certified_hosts)[:_MAX_HOSTS_IN_MESSAGE])
    return f"is for {escape_unprintable(listed_hosts) or 'no host'}"
