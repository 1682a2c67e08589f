import pytest

from infosys.errors import UserError
from infosys.glue.access_rules import User, parse_rules
from infosys.glue.addresses import get_host

USERS = {
    "member": User("atlas"),
    "pilot": User(fqan="/atlas/Role=pilot/Capability=NULL"),
    "italian": User(fqan="/atlas/it"),
    "other": User("cms", dn="/DC=org/CN=Someone"),
}
ATLAS = "member pilot italian"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["ALL"], f"{ATLAS} other"),
        (["NONE"], ""),
        ([], ""),
        (["VO:atlas"], ATLAS),
        (["vo: ATLAS"], ATLAS),
        (["atlas"], ATLAS),
        (["VOMS:/atlas"], ATLAS),
        (["VOMS:/atlas/Role=NULL/Capability=NULL"], ATLAS),
        (["VO:atlas2"], ""),
        (["VOMS:/atlas/Role=pilot"], "pilot"),
        (["fqan:/atlas/it"], "italian"),
        (["/atlas/it"], "italian"),
        (["VOMS:/VO=atlas/GROUP=/atlas/ROLE=pilot"], "pilot"),
        (["VOMS:/atlas/*"], "italian"),
        (["VOMS:/*/Role=pilot"], "pilot"),
        (["/DC=org/CN=Someone"], "other"),
        (["dn:/DC=org/CN=someone"], "other"),
        (["VO:atlas", "DENY:/atlas/Role=pilot"], "member italian"),
        (["VOMS:/atlas/Role=pilot", "DENY:/atlas"], ""),
        (["ALL", "deny:VO:atlas"], "other"),
        (["ALL", "DENY:cms"], ATLAS),
        (["ALL", "DENY:/DC=org/CN=Someone"], ATLAS),
        (["DENY:cms"], ""),
    ],
)
def test_rules_admit_expected_users(rules, expected):
    policy = parse_rules(rules).policy
    assert [name for name, user in USERS.items() if policy.admits_user(user)] == expected.split()


@pytest.mark.parametrize("identity", [{"fqan": "atlas"}, {"vo": "a\nb"}, {"vo": "a", "dn": "x" * 1025}])
def test_malformed_user_is_rejected(identity):
    with pytest.raises(UserError, match=list(identity)[-1]):
        User(**identity)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("x-gram://CE.org:2119/jobmanager", "ce.org"),
        ("https://[2001:db8::1]:443/arex", "2001:db8::1"),
        ("[2001:db8::1]:8443/cream-pbs-long", "2001:db8::1"),
        ("ce.org:8443/cream-pbs-long", "ce.org"),
        ("ce.org", "ce.org"),
        ("https://[broken", ""),
    ],
)
def test_host_is_parsed_from_url_or_ce_id(address, expected):
    assert get_host(address) == expected
