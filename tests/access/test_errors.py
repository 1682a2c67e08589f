"""An error in an access rule, or in the data that it depends on, grants no access."""

import pytest

from infosys.config.settings import AccessRuleSettings, Settings
from infosys.directory.access import AccessClause
from infosys.directory.caller import Caller
from infosys.errors import UserError
from infosys.ldap import controls, framing
from infosys.ldap.result import ResultCode
from infosys.security.x509_names import format_slash_dn
from tests.access.rule_builders import build_directory, build_rule, get_common_names, get_readers
from tests.access.support import get_visible_names, run_tls_node
from tests.ldap.fake_transport import FakeLdapClient, FakeLdapNode, encode_search, make_queues_ldif, make_sort_control
from tests.security.pki import append_common_name
from tests.sources.helpers import build_gris_settings, build_provider_settings
from tests.support.files import write_config, write_file
from tests.support.ldif import LOCAL_SUFFIX, build_record
from tests.support.processes import run_infosys

ENTRY_DN = "cn=x,ou=a,o=grid"
ALLOW_ALL = {"by": ["* read"]}
JOSE = Caller(format_slash_dn(append_common_name([], "José")), ("/atlas/Role=NULL/Capability=NULL",))


@pytest.mark.parametrize(("level", "default_level"), [("read", "none"), ("none", "read")])
def test_group_provider_is_refreshed_for_a_search_outside_its_subtree(tmp_path, ca, level, default_level):
    """Alice is removed from a group that grants access, or added to one that denies it."""
    alice = ca.issue_user("Alice")
    groups = f"ou=groups,{LOCAL_SUFFIX}"
    data = f"ou=data,{LOCAL_SUFFIX}"
    group = f"cn=list,{groups}"
    before = alice.subject if level == "read" else "/CN=Other"
    after = "/CN=Other" if level == "read" else alice.subject
    providers = build_gris_settings(
        build_provider_settings(tmp_path, "groups", build_record(group, member=before), subtree=groups, cachetime=0),
        build_provider_settings(tmp_path, "jobs", build_record(f"cn=x,{data}"), subtree=data),
    )
    rule = {"subtree": data, "by": [f"group={group} {level}", f"* {default_level}"], "groups_from": ["groups"]}
    with run_tls_node(tmp_path, ca, ca.issue_host(), gris=providers, access=[rule, ALLOW_ALL]) as node:
        assert get_visible_names(node, alice, LOCAL_SUFFIX) == {"list", "x"}
        write_file(tmp_path / "groups.txt", build_record(group, member=after))
        assert get_visible_names(node, alice, data) == set()


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        (build_rule("aci read", "* read", filter="(cn=x)"), "Mds-Access-rule: subject=/CN=Jos\udce9 read"),
        (build_rule("aci read", "* read", filter="(cn=x)"), "Mds-Access-rule:: * none"),
        (build_rule("self read", filter="(owner=*)"), "owner: /CN=Jos\udce9"),
    ],
    ids=["a rule in Latin-1", "a rule that is not base64", "an owner in Latin-1"],
)
def test_invalid_clause_or_owner_value_grants_nothing(rule, line):
    assert get_readers(build_directory(rule, records_a=[f"{build_record(ENTRY_DN).rstrip()}\n{line}\n\n"])) == ""


@pytest.mark.parametrize("who", ["subject=/CN=José", f"subject={JOSE.subject}", "fqan=/atlas/*"])
def test_denial_applies_to_every_form_of_the_name(who):
    directory = build_directory(
        build_rule(f"{who} none", "* read", filter="(cn=x)"), records_a=[build_record(ENTRY_DN)]
    )
    assert (
        get_common_names(directory, JOSE, "(cn=x)"),
        get_common_names(directory, Caller("/CN=Other"), "(cn=x)"),
    ) == ("", "x")


@pytest.mark.parametrize(
    "who", ['subject="/CN=Alice"', "subject=CN=Alice,O=Grid", "vo=/atlas", "fqan=atlas", "group=uo=groups,o=grid"]
)
def test_name_that_could_match_no_caller_is_rejected(who):
    with pytest.raises(UserError):
        build_directory(build_rule(f"{who} none", "* read", filter="(cn=x)"))


def test_self_matches_an_owner_with_an_accent():
    directory = build_directory(
        build_rule("self read", filter="(owner=*)"), records_a=[build_record(ENTRY_DN, owner="/CN=José")]
    )
    assert get_common_names(directory, JOSE) == "x"


@pytest.mark.parametrize("target", [{"object_class": "GlueSite"}, {"filter": "(cn=x)"}])
def test_rule_shadowed_by_an_earlier_one_is_rejected(target):
    with pytest.raises(UserError, match="never reached"):
        build_directory(
            build_rule("* read", **target), build_rule("vo=ops read", attributes=("description",), **target)
        )


def test_check_rejects_invalid_rules(tmp_path):
    write_file(tmp_path / "grid.ldif", build_record("o=grid"))
    rules = "  - {subtree: 'ou=a,o=grid', by: users read}\n  - {attributes: descripton, by: users read}\n"
    config_file = write_file(tmp_path / "node.yaml", f"ldif: grid.ldif\naccess:\n{rules}")
    process = run_infosys("check", "-c", config_file)
    assert process.returncode == 1
    assert f"{config_file}:4: access rule 2: descripton" in process.stderr
    assert "did you mean description" in process.stderr


@pytest.mark.parametrize("target", [{"attributes": ("Secret",)}, {"object_class": "Private"}])
def test_reload_rejects_the_rules_that_a_start_rejects(target):
    settings = Settings(
        hostname="localhost",
        access=(AccessRuleSettings(by=(), **target), AccessRuleSettings(by=(AccessClause.parse("* read"),))),
    )
    with pytest.raises(UserError, match="access rule 1"):
        FakeLdapNode().node.apply_settings(settings)
    with pytest.raises(UserError, match="access rule 1"):
        FakeLdapNode(build_record("o=grid", "Private", Secret="x").encode()).node.apply_settings(settings)


@pytest.mark.parametrize("clause", ["self read", "group=cn=admins,o=grid read"])
def test_operator_clause_that_depends_on_entries_is_rejected(tmp_path, clause):
    write_file(tmp_path / "grid.ldif", build_record("o=grid"))
    process = run_infosys("check", "-c", write_config(tmp_path / "node.yaml", ldif="grid.ldif", operators=[clause]))
    assert (process.returncode, "depends on entries" in process.stderr) == (1, True)


def test_new_rules_apply_to_a_paged_search_that_is_still_being_sorted():
    fake_node = FakeLdapNode(make_queues_ldif(5))
    client = FakeLdapClient(fake_node)
    request = encode_search()
    sort_control = make_sort_control("GlueCEStateFreeCPUs")
    first_page = controls.build_paging_control(b"", 2)
    client.session.dataReceived(framing.encode_message(9, request, [sort_control, first_page]))
    fake_node.node.apply_settings(Settings(hostname="localhost", access=(AccessRuleSettings(by=()),)))
    client.write()
    next_page = controls.build_paging_control(client.read()[-1].paging_cookie, 2)
    assert client.get_result_code(request, sort_control, next_page) == ResultCode.PROTOCOL_ERROR
