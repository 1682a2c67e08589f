"""ASN.1 types that `cryptography` does not parse: the proxy extension (RFC 3820) and VOMS attributes (RFC 5755)."""

from typing import Any

from pyasn1.codec.der import decoder
from pyasn1.error import PyAsn1Error
from pyasn1.type import char, namedtype, tag, univ, useful


def _define_sequence(*optional_names: str, **field_types: Any) -> Any:
    """Return a SEQUENCE type of `field_types`, in which the fields in `optional_names` are OPTIONAL."""
    components = []
    for name, field_type in field_types.items():
        component_class = namedtype.OptionalNamedType if name in optional_names else namedtype.NamedType
        components.append(component_class(name, field_type))
    return univ.Sequence(componentType=namedtype.NamedTypes(*components))


def _define_sequence_of(item_type: Any) -> Any:
    return univ.SequenceOf(componentType=item_type)


def _tag_implicitly(tag_number: int, base_type: Any) -> Any:
    return base_type.subtype(implicitTag=tag.Tag(tag.tagClassContext, tag.tagFormatSimple, tag_number))


_OID = univ.ObjectIdentifier()
_RAW = univ.Any()
_DIRECTORY_NAMES = _define_sequence_of(
    _RAW.subtype(explicitTag=tag.Tag(tag.tagClassContext, tag.tagFormatConstructed, 4))
)
_ALGORITHM = _define_sequence("parameters", oid=_OID, parameters=univ.Null())
_ISSUER_SERIAL = _define_sequence(names=_DIRECTORY_NAMES, serial=univ.Integer())
_EXTENSION = _define_sequence("critical", oid=_OID, critical=univ.Boolean(), value=univ.OctetString())
# `signed` stays encoded, so that the signature is verified over the same bytes that are decoded afterwards.
_ATTRIBUTE_CERTIFICATE = _define_sequence(signed=_RAW, algorithm=_ALGORITHM, signature=univ.BitString())

PROXY_CERT_INFO = _define_sequence(
    "path_length",
    path_length=univ.Integer(),
    policy=_define_sequence("text", language=_OID, text=univ.OctetString()),
)
ATTRIBUTE_CERTIFICATES = _define_sequence_of(_define_sequence_of(_ATTRIBUTE_CERTIFICATE))
ATTRIBUTE_CERTIFICATE_INFO = _define_sequence(
    "issuer_id",
    version=univ.Integer(),
    holder=_define_sequence(certificate=_tag_implicitly(0, _ISSUER_SERIAL)),
    issuer=_tag_implicitly(0, _define_sequence(names=_DIRECTORY_NAMES)),
    algorithm=_ALGORITHM,
    serial=univ.Integer(),
    validity=_define_sequence(start=useful.GeneralizedTime(), end=useful.GeneralizedTime()),
    attributes=_define_sequence_of(_define_sequence(oid=_OID, values=univ.SetOf(componentType=_RAW))),
    issuer_id=univ.BitString(),
    extensions=_define_sequence_of(_EXTENSION),
)
FQANS = _define_sequence(
    authorities=_tag_implicitly(0, _define_sequence_of(_tag_implicitly(6, char.IA5String()))),
    values=_define_sequence_of(univ.OctetString()),
)
CERTIFICATES = _define_sequence(chain=_define_sequence_of(_RAW))


def decode(der: Any, asn1_type: Any) -> Any:
    """Decode `der` (bytes, or an ASN.1 value that contains bytes) as `asn1_type`. Raise ValueError if it is not one."""
    try:
        value, trailing_bytes = decoder.decode(bytes(der), asn1Spec=asn1_type)
    except (PyAsn1Error, OverflowError, RecursionError) as error:
        raise ValueError("malformed ASN.1") from error
    if trailing_bytes:
        raise ValueError(f"malformed ASN.1: {len(trailing_bytes)} bytes follow the value")
    return value
