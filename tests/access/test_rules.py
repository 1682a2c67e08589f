"""Each form of access rule, on a directory with two sources."""

import pytest

from infosys.directory.access import AccessClause
from infosys.directory.access_validation import validate_rules
from infosys.directory.caller import ANONYMOUS
from infosys.directory.layer import Layer, Visibility
from infosys.errors import UserError
from tests.access.rule_builders import (
    ALICE,
    BOB,
    SCHEMA,
    build_directory,
    build_rule,
    get_common_names,
    get_readers,
    publish_records,
)
from tests.support.ldif import build_record

GROUP = "cn=staff,ou=a,o=grid"


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        (["* read"], "anonymous local alice bob"),
        ([], ""),
        (["anonymous read"], "anonymous local"),
        (["users read"], "alice bob"),
        (["local read"], "local"),
        (["mapped read"], "alice"),
        (["subject=/O=Grid/CN=Alice read"], "alice"),
        (["subject=/O=Grid/CN=Ali read"], ""),
        (["subject=/O=Grid/* read"], "alice bob"),
        (["vo=atlas read"], "alice"),
        (["vo=uk read"], ""),
        (["fqan=/atlas read"], "alice"),
        (["fqan=/atlas/uk read"], ""),
        (["fqan=/atlas/uk/Role=admin read"], "alice"),
        (["fqan=/atlas/* read"], "alice"),
        (["vo=atlas none", "users read"], "bob"),
        (["users read", "vo=atlas none"], "alice bob"),
        (["  VO = atlas   WRITE "], "alice"),
        *(([f"users {level}", "* read"], "anonymous local") for level in ("auth", "compare", "search")),
    ],
)
def test_first_matching_clause_decides(clauses, expected):
    assert (
        get_readers(
            build_directory(build_rule(*clauses, subtree="ou=a,o=grid"), records_a=[build_record("cn=x,ou=a,o=grid")])
        )
        == expected
    )


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"subtree": "OU=A, o=Grid"}, "y"),
        ({"subtree": "ou=c,o=grid"}, "below x y"),
        ({"object_class": "gluece"}, "y"),
        ({"object_class": "GlueCETop"}, "y"),
        ({"filter": "description=closed"}, "below x"),
        ({"filter": "(description=closed)", "subtree": "ou=a,o=grid"}, "below x y"),
        ({"filter": "(description=closed)", "object_class": "GlueCE"}, "below x y"),
    ],
)
def test_rule_hides_its_entries_and_their_descendants(target, expected):
    records_a = [build_record("cn=x,ou=a,o=grid", "GlueCE"), build_record("cn=below,cn=x,ou=a,o=grid")]
    directory = build_directory(
        build_rule("users read", **target),
        records_a=records_a,
        records_b=[build_record("cn=y,ou=b,o=grid", description="closed")],
    )
    assert (get_common_names(directory, ANONYMOUS), get_common_names(directory, BOB)) == (expected, "below x y")


def test_entry_that_no_rule_covers_is_hidden():
    directory = build_directory(
        records_a=[build_record("cn=x,ou=a,o=grid")], records_b=[build_record("cn=y,ou=b,o=grid")]
    )
    directory.set_access_rules([build_rule("* read", subtree="ou=b,o=grid")], ())
    assert get_common_names(directory, ALICE) == "y"


@pytest.mark.parametrize("other_entry_count", [0, 50], ids=["without an index", "from the index"])
@pytest.mark.parametrize(
    "filter_text",
    [
        "(description=*)",
        "(description=secret)",
        "(description=*ecre*)",
        "(description~=SECRET)",
        "(description:caseExactMatch:=secret)",
        "(:caseIgnoreMatch:=secret)",
        "(&(cn=x)(!(!(description=secret))))",
    ],
)
def test_masked_attribute_matches_no_filter(filter_text, other_entry_count):
    records_a = [
        build_record("cn=x,ou=a,o=grid", description="secret"),
        *(build_record(f"cn={number},ou=a,o=grid") for number in range(other_entry_count)),
    ]
    directory = build_directory(build_rule("users read", attributes=("DESCRIPTION",)), records_a=records_a)
    assert (get_common_names(directory, BOB, filter_text), get_common_names(directory, ANONYMOUS, filter_text)) == (
        "x",
        "",
    )
    assert get_common_names(directory, ANONYMOUS, f"(&(cn=x)(!{filter_text}))") == "x"
    assert directory.view().find_entries(filter_text="(cn=x)")[0].get("description") == []


def test_each_entry_of_a_large_result_has_its_own_mask():
    directory = build_directory(
        build_rule("* none", attributes=("description",), filter="(cn=*1*)"),
        build_rule("* none", attributes=("owner",), filter="(cn=*2*)"),
        records_a=[build_record(f"cn={number},ou=a,o=grid", description="d", owner="o") for number in range(1000)],
    )
    entries = directory.view().find_entries(filter_text="(cn=*)")
    results = [(entry.get_first_value("cn"), not entry.get("description"), not entry.get("owner")) for entry in entries]
    assert results == [(name, "1" in name, "2" in name) for name in map(str, range(1000))]


def test_first_rule_for_an_attribute_decides_without_revealing_a_hidden_entry():
    directory = build_directory(
        build_rule("* read", attributes=("description",), filter="(|(cn=x)(cn=z))"),
        build_rule("* none", attributes=("description",)),
        build_rule("* none", subtree="ou=b,o=grid"),
        records_a=[build_record(f"cn={name},ou=a,o=grid", description="d") for name in "xy"],
        records_b=[build_record("cn=z,ou=b,o=grid", description="d")],
    )
    assert (get_common_names(directory, ALICE, "(description=d)"), get_common_names(directory, ALICE)) == ("x", "x y")


@pytest.mark.parametrize(
    ("owner", "expected"),
    [(ALICE.subject, "alice"), ([ALICE.subject, BOB.subject], "alice bob"), ("/O=Grid/CN=\uff21lice", ""), ("*", "")],
)
def test_self_requires_the_exact_owner(owner, expected):
    directory = build_directory(
        build_rule("self read", filter="(owner=*)"), records_a=[build_record("cn=x,ou=a,o=grid", owner=owner)]
    )
    assert get_readers(directory) == expected


@pytest.mark.parametrize(
    ("clauses", "trusted_sources", "own_source_readers", "other_source_readers"),
    [
        ([f"group={GROUP} read"], (), "alice", ""),
        ([f"group={GROUP} read"], ("a",), "alice", "alice"),
        ([f"group={GROUP} read"], ("b",), "alice", ""),
        (["group=cn=nobody,o=grid read"], ("a",), "", ""),
        ([f"group={GROUP} none", "users read"], (), "bob", "bob"),
    ],
)
def test_group_grants_only_its_own_source_unless_trusted(
    clauses, trusted_sources, own_source_readers, other_source_readers
):
    records_a = [build_record(GROUP, "groupOfNames", member=ALICE.subject), build_record("cn=x,ou=a,o=grid")]
    directory = build_directory(
        build_rule(*clauses, filter="(cn=*)", groups_from=trusted_sources),
        records_a=records_a,
        records_b=[build_record("cn=y,ou=b,o=grid")],
    )
    assert (get_readers(directory), get_readers(directory, "y")) == (own_source_readers, other_source_readers)


def test_group_published_by_another_source_grants_nothing():
    directory = build_directory(
        build_rule(f"group={GROUP} read", filter="(cn=x)", groups_from=("a",)),
        records_a=[build_record("cn=x,ou=a,o=grid")],
        records_b=[build_record(GROUP, "groupOfNames", member=BOB.subject)],
    )
    assert get_readers(directory) == ""


@pytest.mark.parametrize(
    ("entry_clauses", "expected"),
    [
        (None, "anonymous local alice bob"),
        (["vo=atlas read"], "alice"),
        (["vo=atlas none", "users read"], "bob"),
        (["self read"], "bob"),
        (["* none"], ""),
        (["aci read"], ""),
        (["vo=atlas nonne", "* read"], ""),
        pytest.param([f"vo=a{' ' * 200_000}b", "* read"], "", id="a long run of spaces"),
    ],
)
def test_entry_with_its_own_clauses_is_decided_by_them_alone(entry_clauses, expected):
    entry = build_record("cn=x,ou=a,o=grid", owner=BOB.subject, Mds_Access_rule=entry_clauses)
    assert (
        get_readers(build_directory(build_rule("aci read", "* read", filter="(cn=*)"), records_a=[entry])) == expected
    )


def test_clauses_of_an_entry_apply_to_no_other_entry():
    """Neither to its descendants nor to an entry that shadows it. They apply only through an `aci` clause."""
    records_b = [
        build_record(dn, Mds_Access_rule="* read")
        for dn in ("cn=x,ou=a,o=grid", "cn=y,ou=b,o=grid", "cn=z,ou=b,o=grid")
    ]
    records_a = [build_record("cn=x,ou=a,o=grid"), build_record("cn=below,cn=y,ou=b,o=grid")]
    directory = build_directory(
        build_rule("* none", filter="(cn=z)"),
        build_rule("aci read", filter="(cn=*)"),
        records_a=records_a,
        records_b=records_b,
    )
    assert get_common_names(directory, ALICE) == "y"


def test_permissions_follow_changes_of_data_and_rules():
    directory = build_directory(build_rule("self read", filter="(owner=*)"))
    layer = Layer("c")
    view = directory.view(ALICE)
    for owner, count in (ALICE, 1), (BOB, 0), (ALICE, 1):
        publish_records(directory, layer, build_record("cn=x,o=grid", owner=owner.subject))
        assert len(view.find_entries(filter_text="(cn=x)")) == count
    directory.set_access_rules([build_rule("* none")], ())
    assert (view.find_entries(), view.get_source_snapshots(), view.count_entries()) == ([], {}, 0)


def test_synthetic_parents_of_hidden_entries_are_hidden():
    directory = build_directory()
    publish_records(
        directory, Layer("c", visibility=Visibility.AUTHENTICATED), build_record("cn=x,cn=parent,ou=b,o=grid")
    )
    assert (get_common_names(directory, ANONYMOUS), get_common_names(directory, BOB)) == ("", "parent x")
    assert directory.view().find_entries(filter_text="(&(ou=b)(hasSubordinates=TRUE))") == []


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"attributes": ("descripton",)}], "did you mean description"),
        ([{"attributes": ("modifyTimestamp",)}], "not an attribute that can be hidden"),
        ([{"attributes": ("objectClass",)}], "hide the entry"),
        ([{"object_class": "GlueCEE"}], "no schema defines"),
        ([{"filter": "(!(descripton=x))"}], "no schema defines"),
        ([{"subtree": "Mds-Vo-nam=x,o=grid"}], "no schema defines"),
        ([{}, {"attributes": ("description",)}], "access rule 2"),
        ([{"subtree": "o=grid"}, {"subtree": "ou=a,o=grid"}], "access rule 2"),
    ],
)
def test_ineffective_rule_is_rejected(rules, message):
    with pytest.raises(UserError, match=message):
        validate_rules([build_rule("users read", **target) for target in rules], SCHEMA)


@pytest.mark.parametrize("text", ["read", "users", "everyone read", "vo= read", "users reed"])
def test_malformed_clause_is_rejected(text):
    with pytest.raises(UserError, match="is not like"):
        AccessClause.parse(text)
