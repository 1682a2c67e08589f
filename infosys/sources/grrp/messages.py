"""GRRP messages: LDAP add requests that announce a service for a limited time."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self, get_args

from msgspec import Struct, field

from infosys.config.settings import BindMethod, RegistrationSettings
from infosys.ldap import dn, messages
from infosys.ldap.matching_rules import format_generalized_time, parse_generalized_time
from infosys.ldap.result import LdapError, ResultCode

OBJECT_CLASSES = ["Mds", "MdsVoOp", "MdsService", "MdsServiceLdap"]
SUFFIX_ATTRIBUTE = "Mds-Service-Ldap-suffix"
# The attribute of each field in mdsreg2, by its name in mdsreg, the format of MDS 2.0.
_MDSREG2_NAMES = {
    "type": "Mds-Service-type",
    "hn": "Mds-Service-hn",
    "port": "Mds-Service-port",
    "rootdn": SUFFIX_ATTRIBUTE,
    "sizelimit": "Mds-Service-Ldap-sizelimit",
    "timeout": "Mds-Service-Ldap-timeout",
    "cachettl": "Mds-Service-Ldap-cachettl",
    "bindmethod": "Mds-Bind-Method-servers",
}
# Upper bounds on what a registrant may request: its lifetime, and how long a search waits for it.
MAX_LIFETIME_SECONDS = 30 * 86400
MAX_TIMEOUT_SECONDS = 120
DEFAULT_TIMEOUT_SECONDS = 30

type Attributes = dict[str, list[str]]


class AddRequest(NamedTuple):
    dn: str
    attributes: Attributes


class _Lifetime(NamedTuple):
    creation_time: float | None
    valid_seconds: float
    keep_seconds: float


def build_rejection(reason: str) -> LdapError:
    """Return the error with which a GRRP message is rejected for `reason`."""
    return LdapError(ResultCode.UNWILLING_TO_PERFORM, reason)


class RegistrationMessage(Struct, frozen=True, kw_only=True):
    """A registration or an invitation. The encoded field names are part of state format 1."""

    host: str
    port: int
    suffix: str
    size_limit: int = 0
    timeout_seconds: int = field(name="timeout", default=DEFAULT_TIMEOUT_SECONDS)
    cache_seconds: int = 0
    bindmethod: str = "ANONYM-ONLY"
    creation_time: float | None = field(name="made")  # on the sender's clock, so compared only with its other messages
    valid_seconds: float
    keep_seconds: float

    @classmethod
    def from_attributes(cls, encoded_attributes: list[bytes]) -> Self:
        """Decode the `encoded_attributes` of an add request in either format. Raises LdapError."""
        values = {}
        for attribute_name, attribute_values in map(messages.decode_attribute, encoded_attributes):
            if attribute_values:
                values[attribute_name.decode(errors="replace").lower()] = attribute_values[0].strip()
        fields = {name: values.get(new.lower(), values.get(name, b"")) for name, new in _MDSREG2_NAMES.items()}
        for name in "hn", "port", "rootdn":
            if not fields[name]:
                raise build_rejection(f"{_MDSREG2_NAMES[name]} is missing")
        if fields["type"].lower() not in (b"", b"ldap"):
            raise build_rejection(f"Mds-Service-type is {_quote_value(fields['type'])}, but only ldap is supported")
        port = _parse_integer(fields["port"], "port")
        if not re.fullmatch(rb"[\w.:-]{1,253}", fields["hn"]) or not 0 < port < 65536:
            raise build_rejection(f"invalid Mds-Service-hn {_quote_value(fields['hn'])} or Mds-Service-port {port}")
        timeout_seconds = _parse_integer(fields["timeout"] or values.get("timelimit", b""), "timeout")
        is_uncached = values.get("mode", b"").lower() in (b"direct", b"referral")
        lifetime = _parse_lifetime(values)
        return cls(
            host=fields["hn"].decode().lower(),
            port=port,
            suffix=_parse_suffix(fields["rootdn"]),
            size_limit=_parse_integer(fields["sizelimit"], "sizelimit"),
            timeout_seconds=min(timeout_seconds or DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS),
            cache_seconds=0 if is_uncached else _parse_integer(fields["cachettl"], "cachettl"),
            bindmethod=_parse_bindmethod(fields["bindmethod"]),
            creation_time=lifetime.creation_time,
            valid_seconds=lifetime.valid_seconds,
            keep_seconds=lifetime.keep_seconds,
        )

    @classmethod
    def from_settings(cls, settings: RegistrationSettings, host: str, port: int, now: float) -> Self:
        """Return the message that `settings` describe for the service at `host` and `port`, created at `now`."""
        lifetime_seconds = max(round(settings.ttl or 2 * settings.regperiod), 1)
        return cls(
            host=host,
            port=port,
            suffix=settings.suffix,
            size_limit=settings.sizelimit,
            timeout_seconds=max(round(settings.timeout), 1),
            cache_seconds=round(settings.cachettl),
            bindmethod=settings.bindmethod,
            creation_time=now,
            valid_seconds=lifetime_seconds,
            keep_seconds=lifetime_seconds,
        )

    def build_service_attributes(self) -> Attributes:
        """Return the mdsreg2 attributes that describe the service, without the lifetime."""
        attributes = {_MDSREG2_NAMES[name]: values for name, values in self._build_fields().items()}
        return {"objectClass": OBJECT_CLASSES} | attributes

    def build_request(self, operation: str, receiver_suffix: str, regtype: str = "mdsreg2") -> AddRequest:
        """Return the add request for `operation`, register or invite, at `receiver_suffix` in the format `regtype`."""
        if regtype == "mdsreg":
            attributes = self._build_fields()
            del attributes["sizelimit"]
            attributes["ttl"] = [str(round(self.valid_seconds))]
            attributes["mode"] = ["cachedump" if self.cache_seconds else "direct"]
        else:
            start_time = self.creation_time or 0
            attributes = self.build_service_attributes()
            attributes |= {"Mds-Vo-Op-name": [operation], "Mds-Service-protocol": ["0.1"]}
            attributes |= build_time_attributes(
                start_time, start_time + self.valid_seconds, start_time + self.keep_seconds
            )
        return AddRequest(f"Mds-Vo-Op-name={operation},{receiver_suffix}", attributes)

    def _build_fields(self) -> Attributes:
        fields = {
            "type": "ldap",
            "hn": self.host,
            "port": self.port,
            "rootdn": self.suffix,
            "sizelimit": self.size_limit,
            "timeout": self.timeout_seconds,
            "cachettl": self.cache_seconds,
            "bindmethod": self.bindmethod,
        }
        return {name: [str(value)] for name, value in fields.items()}


def encode_registration(settings: RegistrationSettings, host: str, port: int, now: float) -> bytes:
    """Return the encoded add request that registers `host` and `port` as `settings` say, at the time `now`."""
    message = RegistrationMessage.from_settings(settings, host, port, now)
    return messages.encode_add_request(*message.build_request("register", settings.giis.parsed.base, settings.regtype))


def build_time_attributes(valid_from: float, valid_to: float, keep_to: float) -> Attributes:
    """Return the attributes for the times `valid_from`, `valid_to` and `keep_to`, in seconds since the epoch."""
    times = {"Mds-validfrom": valid_from, "Mds-validto": valid_to, "Mds-keepto": keep_to}
    return {name: [format_generalized_time(seconds)] for name, seconds in times.items()}


def _quote_value(value: bytes) -> str:
    return repr(value[:80].decode(errors="replace"))


def _parse_integer(value: bytes, name: str) -> int:
    if not re.fullmatch(rb"\d{0,9}", value):
        raise build_rejection(f"{name} must be an integer of at most 9 digits, not {_quote_value(value)}")
    return int(value or 0)


def _parse_suffix(value: bytes) -> str:
    try:
        dn.parse_rdns(value)
        return value.decode()
    except LdapError, UnicodeError:
        raise build_rejection(f"{SUFFIX_ATTRIBUTE} {_quote_value(value)} is not a DN") from None


def _parse_bindmethod(value: bytes) -> str:
    bindmethod = value.decode(errors="replace").upper() or "ANONYM-ONLY"
    if bindmethod not in get_args(BindMethod):
        raise build_rejection(f"the bind method {_quote_value(value)} is not one of {', '.join(get_args(BindMethod))}")
    return bindmethod


def _parse_lifetime(values: Mapping[str, bytes]) -> _Lifetime:
    """Convert the times to durations, so that the clocks of sender and receiver need not agree."""
    if "mds-validto" not in values and "ttl" in values:
        ttl_seconds = min(_parse_integer(values["ttl"], "ttl"), MAX_LIFETIME_SECONDS)
        return _Lifetime(None, ttl_seconds, ttl_seconds)
    valid_from = parse_generalized_time(values.get("mds-validfrom", b""))
    valid_to = parse_generalized_time(values.get("mds-validto", b""))
    keep_to = parse_generalized_time(values["mds-keepto"]) if "mds-keepto" in values else valid_to
    if valid_from is None or valid_to is None or keep_to is None or not valid_from <= valid_to <= keep_to:
        raise build_rejection("Mds-validfrom, Mds-validto and Mds-keepto must be times, in ascending order")
    return _Lifetime(
        valid_from, min(valid_to - valid_from, MAX_LIFETIME_SECONDS), min(keep_to - valid_from, MAX_LIFETIME_SECONDS)
    )
