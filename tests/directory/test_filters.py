"""Matching rules and attribute lists by example. These tests need no slapd."""

import pytest

from infosys.directory.loading import Loader
from infosys.ldap import matching_rules, messages
from tests.ldap.search_generator import EDGE_CASE_SITE
from tests.support.files import write_file

MDS2 = b"""
dn: Mds-Host-hn=a.example.org,Mds-Vo-name=local,o=grid
objectClass: MdsHost
GlueHostNetworkAdapterInboundIP: TRUE
Mds-validto: 200110122238.40Z
"""


@pytest.fixture(scope="module")
def view():
    loader = Loader()
    loader.add_ldif("edge cases", EDGE_CASE_SITE.encode() + MDS2)
    return loader.directory.view()


@pytest.fixture(scope="module")
def entries(view):
    attributes = {"vo": "Mds-keepto", "site": "GlueSiteName", "domain": "GLUE2DomainDescription", "host": "Mds-Host-hn"}
    return {name: view.find_entries(filter_text=f"({attribute}=*)")[0] for name, attribute in attributes.items()}


@pytest.mark.parametrize(
    ("entry_name", "filter_text", "expected"),
    [
        ("site", "(GlueCEName=a)", False),
        ("site", "(&)", True),
        ("site", "(|)", False),
        ("site", "(nosuch=*)", None),
        ("site", "(&(nosuch=a)(GlueCEName=a))", False),
        ("site", "(|(nosuch=a)(GlueSiteName=*))", True),
        ("site", "(|(nosuch=a)(GlueCEName=a))", None),
        ("site", "(GlueSiteName;binary=*)", None),
        ("site", "(objectClass=nosuch)", None),
        ("site", "(objectClass=gluetop)", True),
        ("site", "(GlueSiteName= big site  ONE )", True),
        ("site", "(GlueSiteName=big * site*)", True),
        ("site", "(GlueSiteName=*one *)", True),
        ("site", "(GlueSiteName=big site*site one)", False),
        ("site", "(GlueSiteName=é)", None),
        ("site", "(GlueSiteName:caseExactMatch:=Big Site One)", None),
        ("site", "(GlueSiteName:caseExactIA5Match:=big site one)", False),
        ("site", "(GlueSiteOtherInfo=tab here)", False),
        ("site", "(GlueSiteLatitude>=1)", None),
        ("site", "(GlueSchemaVersionMajor<=-3)", True),
        ("site", "(GlueSchemaVersionMajor>=-2)", False),
        ("site", "(GlueSchemaVersionMinor>=12345678901234567890124)", False),
        ("site", "(GlueSchemaVersionMajor=*3)", None),
        *(("site", f"(GlueSchemaVersionMajor={bad})", None) for bad in ("09", "+9", " 9", "1.5")),
        ("site", "(Mds-Vo-name:dn:=odd one)", True),
        ("site", "(GlueSiteUniqueID:dn:=A,B+C=D)", True),
        ("domain", "(objectClass=top)", True),
        ("domain", "(GLUE2EntityName=big site one)", False),
        ("domain", "(GLUE2EntityName~=big site one)", True),
        ("domain", "(GLUE2EntityName~=Bik Sight Won)", False),
        ("domain", "(GLUE2EntityName:2.5.13.2:=big site one)", True),
        ("domain", "(:caseIgnoreMatch:=big site one)", True),
        ("domain", "(GLUE2EntityName:caseExactOrderingMatch:=C)", True),
        ("domain", "(GLUE2EntityName:caseExactOrderingMatch:=Big Site One)", False),
        ("domain", "(GLUE2EntityName=)", None),
        ("domain", "(GLUE2EntityName=\\ff)", None),
        ("domain", "(GLUE2DomainDescription=Universite\u0301*)", True),
        ("domain", "(GLUE2UserDomainLevel=2)", None),
        ("vo", "(Mds-validfrom=202701011300+0100)", True),
        ("vo", "(Mds-validto>=2027010113Z)", True),
        ("vo", "(Mds-validto>=20270101130001Z)", False),
        ("vo", "(Mds-validto>=20270101120000)", None),
        ("vo", "(Mds-Vo-name>=o)", True),
        ("vo", "(objectClass=MdsVo)", True),
        ("host", "(objectClass=MdsVo)", False),
        ("host", "(objectClass=Mds)", True),
        ("host", "(objectClass=mds*)", True),
        ("host", "(Mds-validto=20011012223840Z)", True),
        ("host", "(GlueHostNetworkAdapterInboundIP=TRUE)", True),
        ("host", "(GlueHostNetworkAdapterInboundIP=true)", None),
    ],
)
def test_filter_is_true_false_or_undefined(view, entries, entry_name, filter_text, expected):
    entry = entries[entry_name]
    assert (entry in view.find_entries(filter_text=filter_text)) == (expected is True)
    assert (entry in view.find_entries(filter_text=f"(!{filter_text})")) == (expected is False)


@pytest.mark.parametrize(
    ("requested_names", "expected_names"),
    [
        ("", "objectClass o"),
        ("* o", "objectClass o"),
        ("1.1", ""),
        ("dn nosuch o;binary", ""),
        ("1.1 ORGANIZATIONNAME 2.5.4.10", "o"),
        ("name", "o"),
        ("@organization", "objectClass o"),
        ("* hassubordinates", "objectClass o hasSubordinates"),
    ],
)
def test_attribute_list_selects_attributes(view, requested_names, expected_names):
    projection = view.get_projection(messages.encode_attribute_list(requested_names.split()))
    (encoded,) = projection.encode_all(view.find_entries("o=grid", 0))
    _, attributes = messages.split_entry(encoded[2:])
    assert [messages.decode_attribute(attribute)[0].decode() for attribute in attributes] == expected_names.split()


CONTACT_SCHEMA = f"""
attributetype ( 1.9.1 NAME 'manager' SUP distinguishedName )
attributetype ( 1.9.2 NAME 'phone' EQUALITY telephoneNumberMatch SUBSTR telephoneNumberSubstringsMatch
  SYNTAX {matching_rules.TELEPHONE_NUMBER} )
attributetype ( 1.9.3 NAME 'code' EQUALITY numericStringMatch ORDERING numericStringOrderingMatch
  SUBSTR numericStringSubstringsMatch SYNTAX {matching_rules.NUMERIC_STRING} )
attributetype ( 1.9.4 NAME 'peer' EQUALITY uniqueMemberMatch SYNTAX {matching_rules.NAME_AND_OPTIONAL_UID} )
"""
CONTACT = b"""\
dn: cn=contact
objectClass: top
manager: CN=Ann  Lee, GLUE2GroupID=Ops,mail=a@b
peer: cn=a + sn=b
phone: +44 20-7946 0001
code: 12 345
"""


@pytest.mark.parametrize(
    ("filter_text", "expected"),
    [
        ("(manager=commonName=ann lee,glue2groupid=Ops;MAIL=A@B)", True),
        ("(manager=cn=ann lee,GLUE2GroupID=ops,mail=a@b)", False),
        ("(distinguishedName:distinguishedNameMatch:=2.5.4.3=Ann Lee,GLUE2GroupID=Ops,mail=a@b)", True),
        ("(manager=Ann Lee)", None),
        (f"(manager={'manager=' * 1000}a)", False),
        ("(peer=SN=B+cn=A)", True),
        ("(phone=+442079460001)", True),
        ("(phone=*79-46 00*)", True),
        ("(phone=+442079460002)", False),
        ("(code=1 2345)", True),
        ("(code=*2 3 4*)", True),
        ("(code=012345)", False),
        ("(code>=1 3)", False),
        ("(code=12a)", None),
    ],
    ids=lambda value: str(value)[:60],
)
def test_dn_telephone_and_numeric_values_are_compared_by_their_own_rules(tmp_path, filter_text, expected):
    loader = Loader([write_file(tmp_path / "contact.schema", CONTACT_SCHEMA)])
    loader.add_ldif("contact", CONTACT)
    view = loader.directory.view()
    assert bool(view.find_entries(filter_text=filter_text)) == (expected is True)
    assert bool(view.find_entries(filter_text=f"(!{filter_text})")) == (expected is False)
